"""Finds expressions that vary along some indices only through sparse operands.

Along j, `(A(i,j) - mean(i))**2` has one value wherever A is absent, though not a constant.
"""

from collections.abc import Collection, Iterator
from functools import reduce

from sparsenb.notation.expression import Expr
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Present, Reduce, is_apply
from sparsenb.notation.types import apply, literal
from sparsenb.planning.absence import absence, covered


def sparse_parts(node: Expr, indices: set[Index]) -> list[Expr]:
    """The largest parts that use these indices, if each is sparse in all of them. Else none."""
    if obstacles(node, indices) or _may_raise(node, indices):
        return []
    return list(dict.fromkeys(_parts(node, indices)))


def obstacles(node: Expr, indices: set[Index]) -> set[Index]:
    """Those of the indices that some part uses without being sparse in them all."""
    dense = (part for part in _parts(node, indices) if not indices <= covered(part))
    return indices.intersection(index for part in dense for index in part.indices)


def as_absent(node: Expr, parts: Collection[Expr]) -> Expr:
    if node in parts:
        return literal(absence(node).fill, node.dtype, absence(node).annihilates)
    return node if isinstance(node, Reduce) else node.map(lambda child: as_absent(child, parts))


def any_present(parts: Collection[Expr]) -> Expr:
    return reduce(lambda a, b: apply("or", a, b), list[Expr](map(Present, parts)))


def _parts(node: Expr, indices: set[Index]) -> Iterator[Expr]:
    if indices.isdisjoint(node.indices):
        return
    if indices <= covered(node) or isinstance(node, Reduce) or not node.children:
        yield node
        return
    for child in node.children:
        yield from _parts(child, indices)


def _may_raise(node: Expr, indices: set[Index]) -> bool:
    """The absent value is computed even if nothing is absent, and `2 ** -1` is an error."""
    powers = (part for part in node.walk() if is_apply(part, "pow") and part.dtype.kind == "i")
    return any(indices.intersection(power.children[1].indices) for power in powers)
