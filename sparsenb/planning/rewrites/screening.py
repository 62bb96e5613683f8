"""Sparse results whose absent value is known only at run time, as in `Z(i,j) = A(i,j) > limit`.

Testing every element against Z's fill would scan A as if it were dense. But a row's absent
entries all give one value, so that is tested first, and only rows where it differs are scanned:

    full(i) = 0 > limit
    Z(i,j) = A(i,j) > limit        wherever stored(A(i,j)) | stored(full(i))
"""

from typing import NamedTuple

from sparsenb.notation.tree import Expr
from sparsenb.notation.types import true_where
from sparsenb.planning.absence import structure
from sparsenb.planning.bounds import bands
from sparsenb.planning.copies import Copies
from sparsenb.planning.goals import Goal
from sparsenb.planning.rewrites.padding import any_present, as_absent, pad_reductions, sparse_parts
from sparsenb.planning.rewrites.selections import differs

SCREEN = (
    "Screen the result",
    "The result stores only what differs from its fill. A cheap test first lists where that can "
    "happen with no operand stored, so the other coordinates are skipped.",
)


class Screen(NamedTuple):
    """Once the goals `before` have run, a result has entries only `within`."""

    before: list[Goal]
    within: Expr


def screening(goal: Goal, copies: Copies) -> Screen | None:
    """Lists the rows whose absent entries do not give the fill, so that only those are scanned."""
    value, target = pad_reductions(goal.value), goal.target
    if not target.is_sparse or structure(value) is not True:
        return None
    own = [band for band in bands(value) if set(band.indices) == set(target.indices)]
    value = as_absent(value, own)
    if structure(value) is not True:
        return None
    for index in (target.indices[d] for d in target.format.dimension_order):
        parts = sparse_parts(value, set(target.indices) - {index})
        is_alike = parts or (own and {index}.issuperset(value.indices))
        if is_alike and index not in goal.sizes.vast:
            full = copies.listing("full", index)
            is_full = differs(as_absent(value, parts), target.format.fill)
            rows = copies.goal(full, true_where(is_full))
            return Screen([rows], any_present([*parts, *own, full]))
    return None
