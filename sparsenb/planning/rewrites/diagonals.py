"""Equalities between coordinates, read as sparse operands so that a loop can go straight to them.

A vector with one entry, at 0, is stored exactly where its subscript is 0:

    i == j        ->  origin(j - i)
    j != 2*i + 1  ->  ~origin(j - 2*i - 1)
"""

from collections import Counter
from dataclasses import replace

from sparsenb.notation.expression import Expr
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Apply, Coordinate, Literal, Reduce, is_apply
from sparsenb.notation.types import apply, literal, true_where
from sparsenb.planning.absence import annihilators
from sparsenb.support.promotion import DTYPES

_CONSTANT = Index("")  # the key of a sum's constant term
_LARGEST = 2**20  # with factors up to this, a subscript cannot overflow

Sum = Counter[Index]


def origin_value(origin: Access) -> Expr:
    """What the vector is computed from."""
    index = Coordinate(origin.subscripts[0], dtype=DTYPES["i64"])
    return true_where(apply("eq", index, literal(0, index.dtype)))


def with_diagonals(value: Expr, origin: Access, index: Index) -> Expr:
    """`value` with each equality that fixes `index` read from `origin`, if that means the same."""
    marked = _marked(value, origin, index)
    # In (A(i,j) + (i == j)) * x(i) the sum was never absent, so it must not annihilate a NaN.
    floats = (node for node in marked.walk() if isinstance(node, Apply) and node.dtype.kind in "fc")
    absorbing = (part for node in floats for part in annihilators(node))
    return value if any(a.name == origin.name for p in absorbing for a in p.accesses) else marked


def _marked(node: Expr, origin: Access, index: Index) -> Expr:
    if is_apply(node, "eq", "ne") and (subscript := _difference(node, index)):
        equal = replace(origin, subscripts=(subscript,), annihilates=False)
        return equal if is_apply(node, "eq") else apply("not", equal)
    return node if isinstance(node, Reduce) else node.map(lambda n: _marked(n, origin, index))


def _difference(equality: Expr, index: Index) -> Subscript | None:
    """One side minus the other, rising with `index`."""
    left, right = map(_as_sum, equality.children)
    if left is None or right is None or left[index] == right[index]:
        return None
    total = _combined(left, right, -1) if left[index] > right[index] else _combined(right, left, -1)
    if any(abs(factor) > _LARGEST for factor in total.values()):
        return None
    terms = tuple((i, factor) for i, factor in total.items() if i != _CONSTANT and factor)
    return Subscript(terms, offset=total[_CONSTANT])


def _as_sum(node: Expr) -> Sum | None:
    if node.dtype != DTYPES["i64"]:
        return None
    match node:
        case Literal():
            return Counter({_CONSTANT: int(node.value)})
        case Coordinate(subscript) if not subscript.inputs:
            return Counter({**dict(subscript.terms), _CONSTANT: subscript.offset})
        case Apply("add" | "sub" | "mul" as operator, arguments):
            left, right = map(_as_sum, arguments)
            if left is None or right is None:
                return None
            if operator != "mul":
                return _combined(left, right, 1 if operator == "add" else -1)
            for constant, other in ((left, right), (right, left)):
                if set(constant) == {_CONSTANT}:
                    return _combined(Counter(), other, constant[_CONSTANT])
    return None


def _combined(left: Sum, right: Sum, factor: int) -> Sum:
    return Counter({name: left[name] + factor * right[name] for name in (*left, *right)})
