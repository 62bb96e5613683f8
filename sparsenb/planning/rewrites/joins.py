"""Joins by equality: a reduction over the elements with the same label is a group's total.

    sum[j]((g(i) == g(j)) * x(j))  =  group(g(i)),  where  group(g(j)) += x(j)

The table has a slot for each `j`, and a label takes the slot that it equals modulo their number.
Labels that spread wider than that could share a slot, so then the sum is computed as written.
"""

from dataclasses import replace
from functools import partial

from sparsenb.notation.subscript import Subscript, unused_twin
from sparsenb.notation.tree import (
    Access,
    Computed,
    Expr,
    Reduce,
    is_apply,
    reduced_indices,
    replaced,
)
from sparsenb.notation.types import I64, apply, cast, integer, length_of, literal, unless
from sparsenb.planning.absence import absence, skips_absent
from sparsenb.planning.conditions import is_condition
from sparsenb.planning.copies import Copies
from sparsenb.planning.rewrites.padding import as_absent
from sparsenb.planning.rewrites.tabulation import Lookup, Tabulator
from sparsenb.planning.scatters import scatter_goal
from sparsenb.storage.formats import dense_format, sparse_format
from sparsenb.support.promotion import DTYPES, total_dtype

_NEVER = Access("", format=sparse_format((0,), dense_first=False), dtype=DTYPES["bool"])


def _equalities(body: Expr) -> list[Expr]:
    """The tests that two integer labels from dense arrays are equal."""
    return [
        node
        for node in body.walk()
        if is_apply(node, "eq")
        and len({side.dtype for side in node.children}) == 1
        and all(side.dtype.kind in "biu" and side.indices for side in node.children)
        and not any(access.is_sparse for access in node.accesses)
        and not is_condition(node)
    ]


def _by_groups(node: Reduce, equality: Expr, watched: bool, copies: Copies) -> Lookup | None:
    """Reads a reduction from its group's total, if only equal labels give it terms."""
    own, wanted = sorted(equality.children, key=lambda side: side.indices[0] not in node.over)
    term = replaced(node.body, {equality: literal(True, equality.dtype)})
    is_parted = set(own.indices) <= set(node.over) and set(wanted.indices) <= set(node.indices)
    if not is_parted or set(wanted.indices) & set(term.indices) or not _needs(node, equality):
        return None
    if watched and absence(node).fill is not None:  # a dense table would forget the empty groups
        return None

    own, wanted = cast(own, I64), cast(wanted, I64)
    slot = unused_twin(own.indices[0], {*node.body.indices, *reduced_indices(node)})
    others = [Subscript.of(index) for index in term.indices if index not in node.over]
    wide = total_dtype(node.operator, node.dtype)
    name, format = copies.listing("group", of=node).name, dense_format(1 + len(others))

    def at(label: Expr) -> Access:
        place = apply("mod", label, length_of(slot))
        first = Subscript(computed=Computed(place, slot, name, 0, dtype=I64, span=node.span))
        return Access(name, (first, *others), format, dtype=wide, span=node.span)

    term = cast(term, wide)
    if rest := tuple(index for index in node.over if index not in own.indices):
        term = replace(node, over=rest, body=term, dtype=wide)
    totals = scatter_goal(at(own), node.operator, term, copies)
    may_collide = _spread_wider(own, wanted, length_of(slot))
    return Lookup(unless(may_collide, node, cast(at(wanted), node.dtype)), [totals])


def _needs(node: Reduce, equality: Expr) -> bool:
    """Whether a term changes nothing where the labels differ."""
    unequal = as_absent(replaced(node.body, {equality: _NEVER}), [_NEVER])
    return absence(unequal).support is False and skips_absent(replace(node, body=unequal))


def _spread_wider(first: Expr, second: Expr, slots: Expr) -> Expr:
    """The test that some two labels lie `slots` apart or more. A vast gap wraps below zero."""

    def extreme(operator: str) -> Expr:
        each = partial(Reduce, operator, annihilates=False, dtype=I64, span=first.span)
        return apply(operator, each(first.indices, first), each(second.indices, second))

    gap = apply("sub", extreme("max"), extreme("min"))
    return apply("or", apply("lt", gap, integer(0)), apply("ge", gap, slots))


GROUPS = Tabulator(
    "Total each group",
    "Elements with the same label have the same reduction. Each term is scattered to its label "
    "once, and the totals are then looked up.",
    _equalities,
    _by_groups,
)
