"""Emits what conditions make of a loop: a shorter range, or three parts around a band.

L(i,j) = (i == j) * k(i) - A(i,j)       for the entries before i:  -A(i,j)
                                        at i:                      k(i) - A(i,i)
                                        for the entries after i:   -A(i,j)
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from sparsenb.emission.merges import Merge
from sparsenb.emission.scope import Scope
from sparsenb.emission.values import Evaluator
from sparsenb.ir.builder import Values, named
from sparsenb.ir.core import Value
from sparsenb.ir.merge import Segment
from sparsenb.ir.types import INDEX
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access
from sparsenb.planning.absence import live_accesses, may_be_present
from sparsenb.planning.plan import Band, Bounds, Forall, assignment_of

Emit = Callable[[Merge, Values], Values]
Positions = Mapping[Access, Value]  # one in each iterator's segment
_MOST_SCANNED = 32  # entries


def within(evaluator: Evaluator, index: Index, bounds: Bounds, scope: Scope) -> Scope:
    """The scope in which an index's range is cut down to some bounds."""
    if not any(bounds):
        return scope
    b = evaluator.builder
    start, stop = evaluator.levels.bounds(index, scope)
    lower, upper = (
        [b.cast(evaluator.value(end, scope), INDEX) for end in ends]
        for ends in (bounds.lower, bounds.upper)
    )
    if lower:
        start = named(b.op("min", b.combine("max", [start, *lower]), stop), f"{index}_first")
    if upper:
        last = b.combine("min", [b.sub(stop, 1), *upper])
        stop = named(b.op("max", b.add(last, 1), start), f"{index}_end")
    return replace(scope, ranges={**scope.ranges, index: (start, stop)})


def split_at(
    band: Band,
    merge: Merge,
    evaluator: Evaluator,
    emit: Emit,
    carried: Values,
) -> Values:
    """Emits a merge before a band, on it, and after it. Each part resumes where the last ended.

    A sum needs only two parts, since it can take the term on a diagonal last.
    """
    index, iterators = merge.index, merge.iterators.items()
    on = within(evaluator, index, band.bounds, merge.scope)
    (start, stop), (low, high) = merge.levels.bounds(index, merge.scope), on.ranges[index]
    unmet = merge.scope.unmet.union(band.conditions)

    def off(lower: Value, upper: Value, firsts: Positions, lasts: Positions) -> Values:
        scope = replace(on, ranges={**on.ranges, index: (lower, upper)}, unmet=unmet)
        if not may_be_present(merge.expression, scope.absent):
            return carried
        return emit(_part(merge, scope, firsts, lasts), carried)

    if band.bounds.is_point and len(iterators) == 1 and _is_sum(merge.loop):
        whole = replace(merge, scope=replace(merge.scope, unmet=unmet))
        if may_be_present(merge.expression, whole.scope.absent):
            found, carried = _passing_over(low, high, whole, emit, carried)
            return at_point(band.bounds, replace(merge, scope=on), found, carried)[1]
    begins = {access: _band_start(it.segment, it.stored(low)) for access, it in iterators}
    carried = off(start, low, {access: it.segment.first for access, it in iterators}, begins)
    if band.bounds.is_point:
        ends, carried = at_point(band.bounds, replace(merge, scope=on), begins, carried)
    else:
        ends = {a: it.segment.seek(begins[a], it.stored(high)) for a, it in iterators}
        carried = emit(_part(merge, on, begins, ends), carried)
    return off(high, stop, ends, {access: it.segment.last for access, it in iterators})


def _band_start(segment: Segment, low: Value) -> Value:
    """The first position from `low` on. Where a scan's end is foreseen, it beats bisecting."""
    b = segment.builder
    with b.at(housekeeping="search"):
        is_foreseen = segment.is_short_and_regular(_MOST_SCANNED)
        (found,) = b.if_(is_foreseen, lambda: [segment.scan(low)], lambda: [segment.find(low)])
    return named(found, f"p{segment.tensor}")


def _is_sum(loop: Forall) -> bool:
    """Whether the loop only adds to dense totals, which take their terms in any order."""
    parts = assignment_of(loop).parts
    return all(part.combine == "add" and not part.target.is_sparse for part in parts)


def _passing_over(
    low: Value, high: Value, merge: Merge, emit: Emit, carried: Values
) -> tuple[Positions, Values]:
    """Emits a loop over all entries but the one at `low`. It finds that one without a search."""
    b, ((access, iterator),) = merge.builder, merge.iterators.items()
    point = b.select(b.op("lt", low, high), low, -1)

    def inside(scope: Scope, carried: Values, assured: bool) -> Values:
        found, *others = carried
        return b.if_(
            b.op("eq", scope.coordinates[merge.index], point),
            lambda: [b.op("min", found, scope.cursors[access].position), *others],
            lambda: [named(found, "found"), *merge.inside(scope, others, assured)],
        )

    found, *others = emit(replace(merge, inside=inside), [iterator.segment.last, *carried])
    return {access: found}, others


def _part(merge: Merge, scope: Scope, firsts: Positions, lasts: Positions) -> Merge:
    """The merge of the entries between some positions, for the operands that still matter."""
    live = live_accesses(merge.expression, scope.absent)
    iterators = {
        access: replace(it, segment=replace(it.segment, first=firsts[access], last=lasts[access]))
        for access, it in merge.iterators.items()
        if access in live
    }
    return replace(merge, iterators=iterators, scope=scope)


def at_point(
    bounds: Bounds, merge: Merge, begins: Positions, carried: Values
) -> tuple[Positions, Values]:
    """Emits the body for a range of one value at most. Also returns the positions after it."""
    b, cursors, ends = merge.builder, {}, {}
    is_inside = b.op("lt", *merge.scope.ranges[merge.index])
    # Unlike the range's start, the bound itself is not clamped, so it may count with a loop.
    bound = next(end for end in bounds.lower if end in bounds.upper)
    point = b.cast(merge.levels.evaluate(bound, merge.scope), INDEX)
    for access, it in merge.iterators.items():
        hit = b.op("and", is_inside, it.segment.holds(begins[access], it.stored(point)))
        cursors[access], after = it.step(begins[access], point, named(hit, f"has_{access.name}"))
        ends[access] = b.select(hit, after, begins[access]) if it.has_runs else after
    scope = merge.case(point, cursors)
    scope.computed.update(dict.fromkeys(bounds.implied, b.truth(True)))
    return ends, b.if_(is_inside, lambda: merge.inside(scope, carried, False), lambda: carried)
