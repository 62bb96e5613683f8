"""A dense row in which terms are summed, when a reduction's loop lies outside the last index.

Each worker has its own. Only the elements that a row touches are read or cleared, so a row costs
its own terms however long the workspace is. An element is `seen` if it holds the row's own stamp.
"""

from dataclasses import dataclass
from functools import partial

from sparsenb.emission.loops import Loops
from sparsenb.emission.results.entries import Entries, coordinate_type
from sparsenb.emission.results.sorting import RowSorter
from sparsenb.emission.scope import Scope
from sparsenb.emission.values import combined, total_type
from sparsenb.ir.builder import Values, named
from sparsenb.ir.core import Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.types import I64, INDEX, Scalar
from sparsenb.planning.plan import Nest
from sparsenb.support.operators import OPERATORS

_GAP = 128  # elements between two workers' parts, so that they share no cache line


@dataclass(frozen=True)
class _Row:
    scope: Scope
    base: Value  # where this worker's part of each array starts
    stamp: Value


class Workspace:
    def __init__(self, loops: Loops, nest: Nest) -> None:
        self.loops = loops
        self.nest = nest
        self.builder = b = loops.builder
        *rows, self.index = nest.assembly.indices
        self.inner = nest.loops[len(rows) :]
        self.own = nest.loops[: bool(rows)]  # the loop that workers may share
        assert nest.combine
        self.combine = nest.combine
        self.starts_at_zero = OPERATORS[nest.combine].identity(nest.target.dtype) == 0
        stamps = coordinate_type(nest) if len(rows) < 2 else I64  # each pass takes one for each row
        with b.at(housekeeping="workspace", tensor=nest.name):
            extent = loops.levels.parameters.extent(self.index)
            self.stride = b.add(extent, _GAP)
            self.workers = b.threads() if rows else b.constant(1)
            self.values = self._allocate(
                total_type(nest.combine, nest.target.dtype), "values", zeroed=True
            )
            self.seen = self._allocate(stamps, "seen", zeroed=True)
            self.added = self._allocate(coordinate_type(nest), "added", zeroed=False)
            self.sorter = RowSorter(b, self.added, extent, self.workers, self.own)

    def row(self, scope: Scope, count: Value, entries: Entries | None) -> Value:
        """Sums one row, writes it at `count` unless only counting, and returns the next count."""
        b = self.builder
        worker = named(b.worker(), "worker") if self.own else b.constant(0)
        base = named(b.mul(worker, self.stride), "offset")
        row = _Row(scope, base, self._next_stamp(base))

        def gather(scope: Scope, carried: Values) -> Values:
            found = named(carried[0], "found")
            present = self.loops.evaluator.is_present(self.nest.expression, scope)
            value = self.loops.evaluator.value(self.nest.expression, scope) if entries else None
            return b.if_(present, lambda: [self._add(row, scope, found, value)], lambda: [found])

        (found,) = self.loops.nest(self.inner, self.nest.expression, scope, [b.constant(0)], gather)
        if entries:
            with b.at(housekeeping="sort the row"):
                self.sorter.each(worker, row.base, found, partial(self._move, row, entries, count))
        return b.add(count, found)

    def _next_stamp(self, base: Value) -> Value:
        """The last one is kept just past the row's end."""
        b = self.builder
        with b.at(housekeeping=b.origin.housekeeping or "start the row"):
            place = b.add(base, b.sub(self.stride, _GAP))
            stamp = named(b.add(b.load(self.seen, place), 1), "stamp")
            b.store(stamp, self.seen, place, indices=self.own)
        return stamp

    def _add(self, row: _Row, scope: Scope, found: Value, value: Value | None) -> Value:
        """Lists the coordinate every time, and keeps it only if new: no branch to mispredict."""
        b, coordinate = self.builder, scope.coordinates[self.index]
        with b.at(tensor=self.nest.name, span=self.nest.target.span):
            place = b.add(row.base, coordinate)
            is_new = named(b.op("ne", b.load(self.seen, place), row.stamp), "is_new")
            if value:
                total = combined(b, self.combine, b.load(self.values, place), value)
                if not self.starts_at_zero:
                    total = b.select(is_new, value, total)
                b.store(total, self.values, place, indices=self.own)
                listed = b.cast(coordinate, self.added.type.element)
                b.store(listed, self.added, b.add(row.base, found), indices=self.own)
            b.store(row.stamp, self.seen, place, indices=self.own)
            return b.add(found, b.cast(is_new, INDEX))

    def _move(
        self, row: _Row, entries: Entries, start: Value, rank: Value, coordinate: Value
    ) -> None:
        b = self.builder
        position, place = b.add(start, rank), b.add(row.base, coordinate)
        coordinates = {**row.scope.coordinates, self.index: coordinate}
        total = arithmetic.convert(b, b.load(self.values, place), entries.values.type.element)
        entries.write(position, coordinates, total)
        if self.starts_at_zero:
            b.store(0, self.values, place, indices=self.own)

    def _allocate(self, element: Scalar, name: str, zeroed: bool) -> Value:
        size = self.builder.mul(self.workers, self.stride)
        return self.builder.alloc(element, [size], f"workspace.{name}", zeroed=zeroed)
