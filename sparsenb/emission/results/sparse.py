"""Sparse results: count the entries, allocate exactly, then fill.

Both passes run the same loops. Each iteration of the outermost one has a slot, whose count tells
it where its own entries start, so the iterations need nothing from one another.
"""

from collections.abc import Sequence

from sparsenb.emission.loops import Loops
from sparsenb.emission.results.entries import Entries, refusal
from sparsenb.emission.results.room import Room, may_outgrow_operands
from sparsenb.emission.results.workspace import Workspace
from sparsenb.emission.scope import Scope
from sparsenb.ir.builder import Values, named
from sparsenb.ir.core import Value
from sparsenb.ir.types import I64, INDEX
from sparsenb.notation.subscript import Index
from sparsenb.planning.absence import may_be_present
from sparsenb.planning.lattice import iterators
from sparsenb.planning.plan import Nest


def emit_assembled(loops: Loops, nest: Nest) -> Values:
    """Returns the positions if the first level is dense, then the coordinates and the values."""
    return _Assembler(loops, nest).emit()


class _Assembler:
    def __init__(self, loops: Loops, nest: Nest) -> None:
        self.loops = loops
        self.nest = nest
        self.builder = loops.builder
        uses_workspace = nest.assembly.mode == "workspace"
        self.workspace = Workspace(loops, nest) if uses_workspace else None
        # The loops outside the workspace, or all of them.
        self.rows = nest.assembly.indices[:-1] if uses_workspace else nest.loops
        if nest.assembly.block:
            self.rows = nest.assembly.indices
        self.room: Room | None = None

    def emit(self) -> Values:
        b, nest, slots = self.builder, self.nest, self._slot_count()
        starts = None
        with b.at(housekeeping="count", tensor=nest.name):
            if slots:
                name, size = f"{nest.name}.starts", b.add(slots, 1)
                starts = b.alloc(I64, [size], name, zeroed=True, error=refusal(nest))
            if may_outgrow_operands(nest):
                self.room = Room(self.loops, nest)
            total = self._pass(starts, None)
            if starts and slots:
                total = self._accumulate(starts, slots)
            if self.room:
                self.room.check(total)
            entries = Entries(b, nest, named(total, "entries"))
        self._pass(starts, entries)
        return [*([starts] if starts and nest.assembly.dense_first else []), *entries.arrays]

    def _slot_count(self) -> Value | None:
        """One for each coordinate, or for each entry of the operand that drives the loop."""
        nest, parameters = self.nest, self.loops.levels.parameters
        drivers = iterators(nest.expression, nest.loops[0], ())
        if not self.rows:
            return None
        if nest.assembly.dense_first or not drivers:
            return parameters.extent(nest.loops[0])
        level, subscript = drivers[0].levels[0]
        is_alone = len(drivers) == 1 and not may_be_present(nest.expression, frozenset(drivers))
        if is_alone and level.unique and subscript.coefficient(nest.loops[0]) == 1:
            return self.builder.dim(parameters.arrays[drivers[0].name].coordinates(0))
        return None

    def _pass(self, starts: Value | None, entries: Entries | None) -> Value:
        """Counts, or with `entries` fills. Without slots, returns the number of entries."""
        b, nest, scope = self.builder, self.nest, self.loops.levels.roots()
        zero = b.constant(0)
        if starts is None:

            def everything(scope: Scope, carried: Values) -> Values:
                return [self._run(self.rows, scope, carried[0], entries)]

            return self.loops.enter(nest.expression, scope, [zero], everything)[0]

        def in_slot(scope: Scope, _: Values) -> Values:
            coordinate = scope.coordinates[nest.loops[0]]
            slot = coordinate if nest.assembly.dense_first else scope.iteration
            assert slot
            start = b.cast(b.load(starts, slot), INDEX) if entries else zero
            count = self._run(self.rows[1:], scope, start, entries)
            if not entries:
                b.store(b.cast(count, I64), starts, b.add(slot, 1), indices=nest.loops[:1])
                if self.room and (self.rows[1:] or self.workspace):
                    self.room.tally(count)
            return []

        self.loops.run(nest.loops[:1], nest.expression, scope, [], in_slot)
        return zero

    def _run(
        self, indices: Sequence[Index], scope: Scope, start: Value, entries: Entries | None
    ) -> Value:
        if not indices:
            add = self.workspace.row if self.workspace else self._append
            return add(scope, named(start, "n"), entries)
        # An innermost loop is about as long as the operands at most, unless its index is vast.
        may_be_long = indices[1:] or self.workspace or indices[0] in self.nest.sizes.vast

        def body(scope: Scope, carried: Values) -> Values:
            count = self._run(indices[1:], scope, carried[0], entries)
            if self.room and may_be_long and not entries:
                self.room.check(count)
            return [count]

        return self.loops.nest(indices[:1], self.nest.expression, scope, [start], body)[0]

    def _append(self, scope: Scope, count: Value, entries: Entries | None) -> Value:
        b, evaluator = self.builder, self.loops.evaluator
        present = evaluator.is_present(self.nest.expression, scope)
        if entries and self.nest.assembly.block:
            entries.write_coordinates(count, scope.coordinates)
            self._fill_block(scope, b.mul(count, entries.block_size), entries)
        elif entries:
            value = evaluator.value(self.nest.expression, scope)
            b.if_(present, lambda: entries.write(count, scope.coordinates, value))
        return b.add(count, b.cast(present, INDEX))

    def _fill_block(self, scope: Scope, start: Value, entries: Entries) -> None:
        b, nest = self.builder, self.nest

        def write(scope: Scope, _: Values) -> Values:
            row, column = (scope.coordinates[index] for index in nest.assembly.block)
            position = b.add(start, b.add(b.mul(row, nest.target.format.block_shape[1]), column))
            value = self.loops.evaluator.value(nest.expression, scope)
            entries.write_value(position, value, nest.assembly.block)
            return []

        self.loops.nest(nest.assembly.block, nest.expression, scope, [], write)

    def _accumulate(self, starts: Value, slots: Value) -> Value:
        """Turns counts into starting positions, and returns the total."""
        b = self.builder

        def running(slot: Value, total: Value) -> Values:
            total = b.add(total, b.load(starts, slot))
            b.store(total, starts, slot)
            return [total]

        (total,) = b.for_(1, b.add(slots, 1), running, [b.constant(0, I64)], name="slot")
        return b.cast(total, INDEX)
