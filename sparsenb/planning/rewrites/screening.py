"""Sparse results whose absent value is known only at run time, as in `Z(i,j) = A(i,j) > limit`.

Testing every element against Z's fill would scan A as if it were dense. But a row's absent
entries all give one value, so that is tested first, and only rows where it differs are scanned:

    full(i) = 0 > limit
    Z(i,j) = A(i,j) > limit        wherever stored(A(i,j)) | stored(full(i))

A test such as `i == j` is first read as a sparse operand, so a diagonal is not scanned for either.
The vector `origin` has one entry, at 0, so it is stored exactly where its subscript is 0:

    i == j        ->  origin(j - i)
    j != 2*i + 1  ->  ~origin(j - 2*i - 1)
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Access,
    Apply,
    Coordinate,
    Expr,
    Literal,
    Present,
    Reduce,
    is_apply,
)
from sparsenb.notation.types import apply, literal, true_where
from sparsenb.planning.absence import absence, annihilators, same
from sparsenb.planning.copies import Copies, Goal
from sparsenb.planning.results import selects_by_coordinates
from sparsenb.planning.rewrites.padding import any_present, as_absent, pad_reductions, sparse_parts
from sparsenb.planning.rewrites.selections import differs
from sparsenb.support.promotion import DTYPES

SCREEN = (
    "Screen the result",
    "The result stores only what differs from its fill. A cheap test first lists where that can "
    "happen with no operand stored, so the other coordinates are skipped.",
)


class Screen(NamedTuple):
    """A plan to screen a result: once the goals `before` have run, `goal` has entries only
    `within`.
    """

    before: list[Goal]
    within: Expr
    goal: Goal
    innermost: Index | None = None  # the index that a diagonal gives, once the others are known


def screening(goal: Goal, copies: Copies) -> Screen | None:
    """A way to avoid testing every element of a sparse result, if there is one."""
    value, target = pad_reductions(goal.value), goal.target
    has_fill = absence(value).fill is not None
    if not target.is_sparse or (has_fill and not selects_by_coordinates(value)):
        return None
    order = [target.indices[d] for d in target.format.dimension_order]
    if not has_fill and (screen := _by_rows(goal, value, order, copies)):
        return screen
    if len(order) < 2 or any(index.block_size for node in value.accesses for index in node.indices):
        return None
    screens = (_by_diagonals(goal, value, order, inner, copies) for inner in reversed(order))
    return next(filter(None, screens), None)


def _by_rows(goal: Goal, value: Expr, order: list[Index], copies: Copies) -> Screen | None:
    """Lists the rows whose absent entries do not give the fill, so that only those are scanned."""
    for index in order:
        parts = sparse_parts(value, set(goal.target.indices) - {index})
        if parts and index not in goal.sizes.vast:
            full = copies.listing("full", index)
            is_full = differs(as_absent(value, parts), goal.target.format.fill)
            rows = copies.goal(full, true_where(is_full))
            return Screen([rows], any_present([*parts, full]), goal)
    return None


def _by_diagonals(
    goal: Goal, value: Expr, order: list[Index], inner: Index, copies: Copies
) -> Screen | None:
    """Lets a test such as `i == j` say which values of `inner` to visit."""
    origin = copies.listing("origin", min(order, key=lambda index: index in goal.sizes.vast))
    marked = with_diagonals(value, origin, inner)
    if marked is value:
        return None
    if same(absence(marked).fill, goal.target.format.fill):
        screen: Screen | None = Screen([], Present(marked), goal)
    else:
        screen = _by_rows(goal, marked, [index for index in order if index != inner], copies)
    if screen is None:
        return None
    one_entry = copies.goal(origin, origin_value(origin))
    sizes = replace(goal.sizes, partial=goal.sizes.partial | {inner})
    return Screen([one_entry, *screen.before], screen.within, replace(goal, sizes=sizes), inner)


_CONSTANT = Index("")  # the key of a sum's constant term
_LARGEST = 2**20  # with factors up to this, a subscript cannot overflow

Sum = Counter[Index]


def origin_value(origin: Access) -> Expr:
    """The value of the vector `origin`: true at 0, and absent elsewhere."""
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
    """The multiple of each index in an affine expression, or None if it is not affine."""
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
