"""Translates a function of affine or scf loops to sequential loops in the IR.

values        what a value of the text stands for: a number, an array or a sparse tensor
translator    blocks, calls and scalar operations, and the table of the other operations' rules
arrays        the rules for memrefs, and for the tensors that MLIR's sparsifier leaves
control_flow  the rules for scf
affine        the rules for affine
translate     a whole function: its parameters and its results
"""
