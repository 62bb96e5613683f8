"""Reads MLIR's text into a tree of operations.

scanner      tokens
attributes   types, attributes and affine maps
reader       operations, regions and the names of values
literals     the values of numbers and of constant tensors
syntax       the table of each operation's own syntax, to which the `…_syntax` files add
modules      a whole text, as its functions
"""
