"""Scatters to which absent entries matter, such as `M(label(i), j) max= A(i,j)`.

Visiting those entries would scan the operand as if it were dense. As in `padding.py`, they all
give one term, so it is enough to know how many of them land on each element:

    size(label(i)) = 1                      the terms of each group
    count(label(i), j) = stored(A(i,j))     and how many of those are stored
    M(r,j) = where(count(r,j) < size(r), max(the stored terms' maximum, 0), their maximum)

A histogram has the sparse operand in its subscript, and so its absent terms all land together:

    c(L(i,j)) = 1       =>      c(L(i,j)) = stored(L(i,j)),  and then  c(0) += the number of others
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from sparsenb.notation.digits import may_collide
from sparsenb.notation.subscript import Subscript
from sparsenb.notation.tree import Computed, Expr, Literal, Present, Reduce, Scatter
from sparsenb.notation.types import (
    I64,
    alike,
    apply,
    cast,
    chained,
    identity,
    integer,
    literal,
    term_where,
    true_where,
)
from sparsenb.planning.absence import absence, absent_value, same, skips_absent
from sparsenb.planning.copies import Copies
from sparsenb.planning.goals import Goal
from sparsenb.planning.plan import Sizes
from sparsenb.planning.rewrites.padding import (
    any_missing,
    any_present,
    as_absent,
    is_idempotent,
    pad_reductions,
    repeated,
)
from sparsenb.planning.rewrites.selections import only_where
from sparsenb.storage.formats import Fill

COUNT = (
    "Count the absent terms",
    "Absent entries matter to this scatter, but they all give the same term. So the stored terms "
    "are combined and counted, and the size of each group tells how many others there are.",
)


class Counted(NamedTuple):
    """A scatter, as a `value` whose scatters skip absent terms, and the tables it `needs`."""

    value: Expr
    needs: tuple[Goal, ...] = ()


def with_absent_terms_counted(
    scatter: Scatter, untouched: Fill, goal: Goal, copies: Copies
) -> Counted | None:
    """The scatter without a visit to each absent term. None if those do not matter, or are few.

    An element on which no term lands holds `untouched`.
    """
    is_neutral = same(untouched, identity(scatter.operator, scatter.dtype).value)
    if is_neutral and not goal.sizes.empty and (histogram := _histogram(scatter, copies)):
        return histogram
    if not _has_countable_terms(scatter):
        return None
    term, operator, dtype = pad_reductions(scatter.body), scatter.operator, scatter.dtype
    stored = replace(scatter, body=term_where(Present(term), term, operator))
    count = _tally(scatter, scatter.target.subscripts, term_where(Present(term), integer(1)))
    sizes = [_tally(scatter, group, integer(1)) for group in _groups(scatter)]
    size, fill = chained("mul", sizes), literal(absence(term).fill, dtype)
    rest: Expr = fill
    if repeat := {"add": "mul", "mul": "pow"}.get(operator):
        rest = alike(repeat, rest, cast(alike("sub", size, count), dtype))
    value = apply("select", apply("lt", count, size), alike(operator, stored, rest), stored)

    # If absent terms alone give what no term does, the result follows the stored terms.
    is_idle = same(fill.value, untouched) and is_idempotent(operator, fill.value)
    if not is_neutral:
        is_untouched = apply("eq", count if is_idle else size, integer(0))
        value = apply("select", is_untouched, literal(untouched, dtype), value)
    if is_idle or not goal.target.is_sparse or pooled_fill(scatter, goal.sizes) is None:
        return Counted(value)
    # Otherwise it differs from `fill` in the groups that have no members too, so those are listed.
    empty = tuple(_empty_groups(size, copies) for size in sizes)
    is_listed = any_present([count, *(listing.target for listing in empty)])
    return Counted(only_where(is_listed, value, fill.value), empty)


def pooled_fill(scatter: Scatter, sizes: Sizes) -> Fill | None:
    """An operand's fill, if absent terms matter and give that fill however many land together.

    A vast dimension has none, since nearly all of its groups are empty.
    """
    is_vast = any(place.index in sizes.vast for place in scatter.target.own_computed)
    if is_vast or not _has_countable_terms(scatter):
        return None
    fill = absence(pad_reductions(scatter.body)).fill
    is_kept = any(same(fill, a.format.fill) for a in scatter.body.accesses if a.is_sparse)
    return (fill.item() or 0) if is_kept and is_idempotent(scatter.operator, fill) else None


def _has_countable_terms(scatter: Scatter) -> bool:
    """Whether absent terms matter, and the groups' sizes are quicker to find than those terms."""
    term = pad_reductions(scatter.body)
    fill, neutral = absence(term).fill, identity(scatter.operator, scatter.dtype).value
    if fill is None or same(fill, neutral) or not term.indices or not may_collide(scatter):
        return False
    return list(map(len, _groups(scatter))) != [len(scatter.indices)]


def _empty_groups(size: Expr, copies: Copies) -> Goal:
    listing = copies.listing("empty", *size.indices, of=size)
    return copies.goal(listing, true_where(apply("eq", size, integer(0))))


def _histogram(scatter: Scatter, copies: Copies) -> Counted | None:
    """A scatter whose subscripts read sparse operands, as two: the entries and the rest."""
    arrays = [a for a in scatter.target.accesses[1:] if a.is_sparse and not a.computed]
    if not arrays:
        return None
    widest = set(max(arrays, key=lambda array: len(array.indices)).indices)
    parts = [array for array in arrays if set(array.indices) == widest]

    def absent(node: Expr) -> Expr:
        node = absent_value(node) if node in parts else node.map_parts(absent)
        return absent_value(node) if absence(node).support is False and not node.indices else node

    target, term = scatter.target.map_parts(absent), as_absent(scatter.body, parts)
    over = tuple(i for i in parts[0].indices if i not in (*target.indices, *term.indices))
    others, stored = Reduce(scatter.operator, over, term, dtype=scatter.dtype), any_present(parts)
    if not over or skips_absent(others) or copies.sizes.vast & widest.difference(over):
        return None
    total = Reduce("add", over, term_where(stored, integer(1)), dtype=I64, span=scatter.span)
    count = copies.table(total, total.indices, word="count")
    is_needed = any_missing(others, count.target)

    def if_needed(place: Expr) -> Expr:
        """Where nothing is absent, an absent entry's subscript may be out of range."""
        assert isinstance(place, Computed)
        if (value := absent(place.value)) == place.value:
            return place
        is_safe = isinstance(value, Literal) and value.value == 0 and not total.indices
        value = value if is_safe else apply("select", is_needed, value, integer(0))
        return replace(place, value=value, written=place)

    rest = term_where(is_needed, repeated(term, others, count.target), scatter.operator)
    first = replace(scatter, body=term_where(stored, scatter.body, scatter.operator))
    second = replace(scatter, target=scatter.target.map_parts(if_needed), body=rest)
    return Counted(alike(scatter.operator, first, second), (count,))


def _groups(scatter: Scatter) -> Iterator[tuple[Subscript, ...]]:
    """The subscripts in sets that share no index, leaving out those that are just an index."""
    waiting = list(scatter.target.subscripts)
    while waiting:
        group = [waiting.pop(0)]
        for member in group:
            group += (linked := [s for s in waiting if set(s.indices) & set(member.indices)])
            waiting = [subscript for subscript in waiting if subscript not in linked]
        if any(subscript.computed for subscript in group):
            yield tuple(group)


def _tally(scatter: Scatter, subscripts: tuple[Subscript, ...], ones: Expr) -> Expr:
    return Scatter("add", replace(scatter.target, subscripts=subscripts), ones, dtype=ones.dtype)
