"""Translates a function on tensors into index notation.

The function is run on symbols. A scalar is a formula, and a tensor is a name. An operation that
makes a tensor adds a statement to a draft, which is then spelled as a kernel's source.

formulas     scalars, and where they are present
draft        tensors, statements, and the checks that a call must make
sharing      temporaries for the parts of a long formula
bodies       the operations on scalars, those of `sparse_tensor` included
nests        `linalg.generic`
reductions   the reduction in its body
named        the operations that stand for a generic
layouts      reshapes, slices and concatenation
translate    the function's own operations
source       a draft as text
"""
