"""Sparse results whose absent value is known only at run time, as in `Z(i,j) = A(i,j) > limit`.

Testing every element against Z's fill would scan A as if it were dense. But a row's absent
entries all give one value, so that is tested first, and only rows where it differs are scanned:

    full(i) = 0 > limit
    Z(i,j) = A(i,j) > limit        wherever stored(A(i,j)) | stored(full(i))

A test such as `i == j` is first read as a sparse operand, so a diagonal is not scanned for either.
"""

from dataclasses import replace
from typing import NamedTuple

from sparsenb.notation.expression import Expr
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Present
from sparsenb.notation.types import true_where
from sparsenb.planning.absence import absence, same
from sparsenb.planning.copies import Copies
from sparsenb.planning.plan import Nest
from sparsenb.planning.results import selects_by_coordinates
from sparsenb.planning.rewrites.diagonals import origin_value, with_diagonals
from sparsenb.planning.rewrites.padding import pad_reductions
from sparsenb.planning.rewrites.selections import differs
from sparsenb.planning.rewrites.variation import any_present, as_absent, sparse_parts


class Screen(NamedTuple):
    """Once the goals `before` have run, `goal` can have entries only `within`."""

    before: list[Nest]
    within: Expr
    goal: Nest
    innermost: Index | None = None  # the index that a diagonal gives, once the others are known


def screening(goal: Nest, copies: Copies) -> Screen | None:
    value, target = pad_reductions(goal.expression), goal.target
    has_fill = absence(value).fill is not None
    if not target.is_sparse or (has_fill and not selects_by_coordinates(value)):
        return None
    order = [target.indices[d] for d in target.format.dimension_order]
    if not has_fill and (screen := _by_rows(goal, value, order, copies)):
        return screen
    if len(order) < 2 or goal.splits:
        return None
    screens = (_by_diagonals(goal, value, order, inner, copies) for inner in reversed(order))
    return next(filter(None, screens), None)


def _by_rows(goal: Nest, value: Expr, order: list[Index], copies: Copies) -> Screen | None:
    for index in order:
        parts = sparse_parts(value, set(goal.target.indices) - {index})
        if parts and index not in goal.sizes.vast:
            full = copies.listing("full", index)
            is_full = differs(as_absent(value, parts), goal.target.format.fill)
            rows = replace(goal, target=full, expression=true_where(is_full), is_temporary=True)
            return Screen([rows], any_present([*parts, full]), goal)
    return None


def _by_diagonals(
    goal: Nest, value: Expr, order: list[Index], inner: Index, copies: Copies
) -> Screen | None:
    """A test such as `i == j` says which values of `inner` to visit."""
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
    one_entry = replace(goal, target=origin, expression=origin_value(origin), is_temporary=True)
    sizes = replace(goal.sizes, partial=goal.sizes.partial | {inner})
    return Screen([one_entry, *screen.before], screen.within, replace(goal, sizes=sizes), inner)
