"""Scatters to which absent entries matter, such as `M(label(i), j) max= A(i,j)`.

Visiting those entries would scan the operand as if it were dense. As in `padding.py`, they all
give one term, so it is enough to know how many of them land on each element:

    size(label(i)) = 1                      the terms of each group
    count(label(i), j) = stored(A(i,j))     and how many of those are stored
    M(r,j) = where(count(r,j) < size(r), max(the stored terms' maximum, 0), their maximum)
"""

from cmath import isfinite
from collections.abc import Iterator
from dataclasses import replace

from sparsenb.notation.digits import may_collide
from sparsenb.notation.subscript import Subscript
from sparsenb.notation.tree import Expr, Guard, Literal, Present, Reduce, Scatter
from sparsenb.notation.types import (
    alike,
    apply,
    cast,
    chained,
    coordinate_of,
    identity,
    integer,
    literal,
    term_count,
    term_where,
)
from sparsenb.planning.absence import absence, same
from sparsenb.planning.rewrites.padding import pad_reductions
from sparsenb.storage.formats import Fill

COUNT = (
    "Count the absent terms",
    "Absent entries matter to this scatter, but they all give the same term. So the stored terms "
    "are combined and counted, and the size of each group tells how many others there are.",
)
_NONE, _ONE = (integer(number) for number in (0, 1))


def with_absent_terms_counted(scatter: Scatter, untouched: Fill) -> Expr | None:
    """The scatter as several that skip absent terms. None if those do not matter, or are few.

    An element on which no term lands holds `untouched`.
    """
    term, dtype = pad_reductions(scatter.body), scatter.dtype
    neutral = identity(scatter.operator, dtype).value
    if same(untouched, neutral) and (histogram := _sparse_histogram(scatter)):
        return histogram
    fill, groups = absence(term).fill, list(_groups(scatter))
    if fill is None or same(fill, neutral) or not may_collide(scatter):
        return None
    if not term.indices or list(map(len, groups)) == [len(scatter.indices)]:
        return None  # to find the sizes would take as long
    stored = replace(scatter, body=term_where(Present(term), term, scatter.operator))
    one_each = term_where(Present(term), _ONE)
    count = _tally(scatter, scatter.target.subscripts, one_each)
    sizes = [_tally(scatter, group, _ONE) for group in groups]
    size = chained("mul", sizes)
    rest: Expr = literal(fill, dtype)
    if repeat := {"add": "mul", "mul": "pow"}.get(scatter.operator):
        rest = alike(repeat, rest, cast(alike("sub", size, count), dtype))
    value = apply("select", apply("lt", count, size), alike(scatter.operator, stored, rest), stored)
    if same(untouched, neutral):
        return value
    # If absent terms alone give what no term does, the result follows the stored terms.
    is_idle = same(fill, untouched) and (not repeat or same(fill, 0))
    is_untouched = apply("eq", count if is_idle else size, _NONE)
    return apply("select", is_untouched, literal(untouched, dtype), value)


def _sparse_histogram(scatter: Scatter) -> Expr | None:
    """A count such as `c(L(i,j)) = 1`, in which each absent entry of `L` adds to `c(0)`."""
    term, (first, *others) = scatter.body, scatter.target.subscripts
    if others or not first.computed or scatter.operator != "add" or not isinstance(term, Literal):
        return None
    place = first.computed.value
    if not place.indices or not same(absence(place).fill, 0) or not isfinite(term.value):
        return None
    nothing = literal(0, scatter.dtype)
    stored = replace(scatter, body=Guard(Present(place), term, nothing, dtype=scatter.dtype))
    one_each = term_where(Present(place), _ONE)
    count = Reduce("add", scatter.over, one_each, dtype=_ONE.dtype)
    absent = cast(alike("sub", term_count(count, _ONE.dtype), count), scatter.dtype)
    is_first = apply("eq", coordinate_of(first.spanned), _NONE)
    return alike("add", stored, apply("select", is_first, alike("mul", absent, term), nothing))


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
