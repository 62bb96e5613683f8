"""Emits the loops over one index: one for each lattice point, or a single guarded one.

The lattice's loops are the classic form. Each resumes where the last one stopped:

    while pa < end_a and pb < end_b:      point {a, b}, with a case for each point below it
        i = min(a.crd[pa], b.crd[pb])
        if both are at i: ...  elif a is: ...  elif b is: ...
    for pa in pa .. end_a: ...            point {a}
    for pb in pb .. end_b: ...            point {b}

A guarded loop is a `merge` operation. Its one body selects each operand's value or its fill, so
its size grows with the number of operands, and not with the number of their subsets.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sparsenb.emission.levels import Iterator, Levels
from sparsenb.emission.scope import Cursor, Scope
from sparsenb.ir.builder import Builder, Values, named
from sparsenb.ir.core import LoopLabel, Value
from sparsenb.ir.merge import Presence, emit_merge
from sparsenb.notation.printing import show
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Expr
from sparsenb.planning.absence import Support, conditional_structure, evaluate, may_be_present
from sparsenb.planning.lattice import Point
from sparsenb.planning.plan import Forall
from sparsenb.support.decisions import in_words
from sparsenb.support.records import record

# Emits what is inside a loop, and returns the next carried values. With `assured`, the merge has
# made sure that the expression's operands are present.
Inside = Callable[[Scope, Values, bool], Values]


@record
class Merge:
    levels: Levels
    loop: Forall
    expression: Expr
    iterators: dict[Access, Iterator]
    scope: Scope
    inside: Inside

    @property
    def builder(self) -> Builder:
        return self.levels.builder

    @property
    def index(self) -> Index:
        return self.loop.index

    @property
    def name(self) -> str:
        return str(self.index)

    @property
    def is_universal(self) -> bool:
        """Can there be a value where no iterator has an entry?"""
        return may_be_present(self.expression, self.scope.absent.union(self.iterators))

    @property
    def is_whole(self) -> bool:
        """Does the range end where each dimension that the index alone subscripts does?"""
        partial = {index.written for index in self.levels.nest.sizes.partial}
        return self.index not in self.scope.ranges and self.index.written not in partial

    def point(self, present: list[Access]) -> tuple[str, tuple[str, ...]]:
        return self.name, tuple(map(show, present))

    def attributes(self, drivers: list[Access], universal: bool = False) -> dict[str, Any]:
        """A loop's index, whether it is over a dense level, and its label unless it is a chore."""
        attributes: dict[str, Any] = {"index": self.index, "dense": not drivers}
        if not self.builder.origin.housekeeping:
            over = self._over(drivers, universal)
            attributes["label"] = LoopLabel((self.name,), over, dense=not drivers)
        return attributes

    def _over(self, drivers: list[Access], universal: bool) -> str:
        every = f"every remaining {self.name}" if self.iterators else f"every {self.name}"
        if not drivers:
            return f"{every} {self.loop.bounds}".rstrip()
        owners = in_words(dict.fromkeys(access.name for access in drivers))
        return f"every {self.name}, and " * universal + f"the stored coordinates of {owners}"

    def case(self, coordinate: Value, cursors: dict[Access, Cursor]) -> Scope:
        """The scope at a coordinate. An iterator that gets no cursor is absent."""
        nowhere = self.builder.truth(False)
        absent = {a: replace(self.scope.cursors[a], present=nowhere) for a in self.iterators}
        return self.scope.bound(self.index, named(coordinate, self.name), absent | cursors)

    def count(self, lower: Value, carried: Values) -> Values:
        """A `for` over the coordinates from `lower` on, where no iterator has an entry."""

        def body(coordinate: Value, *carried: Value) -> Values:
            scope = replace(self.case(coordinate, {}), iteration=coordinate)
            return self.inside(scope, carried, not self.iterators)

        _, upper = self.levels.bounds(self.index, self.scope)
        with self.builder.at(point=self.point([])):
            attributes = self.attributes([]) | {"whole": self.is_whole}
            return self.builder.for_(lower, upper, body, carried, name=self.name, **attributes)

    def walk(self, iterator: Iterator, first: Value, carried: Values) -> Values:
        """A `for` over one iterator's entries from the position `first` on."""
        b, access = self.builder, iterator.access

        def body(position: Value, *carried: Value) -> Values:
            coordinate = self.levels.read(iterator, position, self.index)
            cursor, _ = iterator.step(position, coordinate, b.truth(True))
            scope = replace(self.case(coordinate, {access: cursor}), iteration=position)
            return self.inside(scope, carried, False)

        with b.at(point=self.point([access])):
            is_listed = access.name in self.levels.nest.unordered
            if is_listed and access.format.levels[iterator.depth].is_branchless:
                return body(first, *carried)  # taken one entry at a time, so there is just one
            last, attributes = iterator.segment.last, self.attributes([access])
            return b.for_(first, last, body, carried, name=f"p{access.name}", **attributes)


def lattice_loops(merge: Merge, lattice: list[Point], carried: Values) -> Values:
    positions = {access: iterator.segment.first for access, iterator in merge.iterators.items()}
    universal = merge.levels.bounds(merge.index, merge.scope)[0] if frozenset() in lattice else None
    for point in lattice:
        drivers = [access for access in merge.iterators if access in point]
        if universal and not drivers:
            carried = merge.count(universal, carried)
        elif not universal and len(drivers) == 1 and not merge.iterators[drivers[0]].has_runs:
            carried = merge.walk(merge.iterators[drivers[0]], positions[drivers[0]], carried)
        else:
            cases = [below for below in lattice if below <= point]
            state = [*(positions[a] for a in drivers), *([universal] if universal else [])]
            results = _coiterate(merge, drivers, cases, state, carried)
            positions |= dict(zip(drivers, results))
            universal = results[len(drivers)] if universal else None
            carried = results[len(state) :]
    return carried


def _coiterate(
    merge: Merge, drivers: list[Access], cases: list[Point], state: Values, carried: Values
) -> Values:
    """`state` is each driver's position, and then the universal index if there is one."""
    b, iterators = merge.builder, [merge.iterators[access] for access in drivers]
    is_universal = len(state) > len(drivers)

    def all_remain(*values: Value) -> Value:
        names = [*(f"p{access.name}" for access in drivers), merge.name]
        for value, name in zip(values[: len(state)], names):
            value.name = name
        remaining = [b.op("lt", p, it.segment.last) for it, p in zip(iterators, values)]
        return b.combine("and", remaining)

    def body(*values: Value) -> Values:
        heads = [merge.levels.read(it, p, merge.index) for it, p in zip(iterators, values)]
        coordinate = values[len(drivers)] if is_universal else b.combine("min", heads)
        hits, cursors, following = {}, {}, []
        for access, iterator, position, head in zip(drivers, iterators, values, heads):
            if head is not coordinate:
                named(head, f"{merge.name}_{access.name}")
            hits[access] = b.truth(True) if head is coordinate else b.op("eq", head, coordinate)
            cursor, after = iterator.step(position, coordinate, hits[access])
            cursors[access] = replace(cursor, present=b.truth(True))
            following.append(after)
        results = _first_case(merge, cases, coordinate, hits, cursors, values[len(state) :])
        return [*following, *([b.add(coordinate, 1)] if is_universal else []), *results]

    with b.at(point=merge.point(drivers)):
        attributes = merge.attributes(drivers, is_universal)
        return b.while_([*state, *carried], all_remain, body, **attributes)


def _first_case(
    merge: Merge,
    cases: list[Point],
    coordinate: Value,
    hits: dict[Access, Value],
    cursors: dict[Access, Cursor],
    carried: Values,
) -> Values:
    """Runs the highest point whose operands all have an entry at this coordinate."""
    if not cases:
        return carried
    b, present = merge.builder, [access for access in hits if access in cases[0]]

    def then() -> Values:
        with b.at(point=merge.point(present)):
            scope = merge.case(coordinate, {access: cursors[access] for access in present})
            return merge.inside(scope, carried, False)

    def otherwise() -> Values:
        return _first_case(merge, cases[1:], coordinate, hits, cursors, carried)

    return b.if_(b.combine("and", [b.truth(True), *(hits[a] for a in present)]), then, otherwise)


def guarded_loop(merge: Merge, carried: Values) -> Values:
    """A `merge` operation, whose presence formula is the structure of the expression."""
    b, drivers = merge.builder, list(merge.iterators)
    bounds, conditions = merge.levels.bounds(merge.index, merge.scope), []

    def leaf(part: Support) -> Presence:
        if isinstance(part, Access) and part in drivers:
            return drivers.index(part)
        # An operand that does not move with this index is present or absent throughout.
        cursor = merge.scope.cursors[part] if isinstance(part, Access) else None
        may_hold = bool(part) and part not in merge.scope.unmet
        conditions.append(cursor.present if cursor else b.truth(may_hold))
        return len(drivers) + len(conditions) - 1

    def join(operator: str, parts: list[Presence]) -> Presence:
        return operator, tuple(parts)

    def body(coordinate: Value, places: list[Values], carried: Values) -> Values:
        pairs = zip(merge.iterators.values(), places)
        cursors = {it.access: Cursor(it.depth + 1, *place) for it, place in pairs}
        return merge.inside(merge.case(coordinate, cursors), carried, True)

    presence = evaluate(conditional_structure(merge.expression), leaf, join)
    iterators = list(merge.iterators.values())
    with b.at(point=merge.point(drivers)):
        attributes = merge.attributes(drivers, merge.is_universal)
        attributes["narrow"] = not merge.levels.nest.sizes.wide
        return emit_merge(b, bounds, iterators, conditions, presence, carried, body, **attributes)
