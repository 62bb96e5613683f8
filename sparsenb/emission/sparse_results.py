"""Sparse results: count the entries, allocate exactly, then fill.

Both passes run the same loops. Each iteration of the outermost one has a slot, whose count tells
it where its own entries start, so the iterations need nothing from one another.

Counting a band of sums exactly would compute each sum twice, only to leave out the rare one that
is zero. So the count *reserves* the whole band, and any gaps are closed after the fill.
"""

from functools import partial

from sparsenb.emission.entries import Entries
from sparsenb.emission.loops import LoopEmitter
from sparsenb.emission.memory_budget import MemoryBudget, may_outgrow_operands
from sparsenb.emission.partitions import in_parts, part_count
from sparsenb.emission.refusals import refusal
from sparsenb.emission.scope import Scope
from sparsenb.emission.workspace import Workspace
from sparsenb.ir.builder import Values, named
from sparsenb.ir.core import Value
from sparsenb.ir.types import I64, INDEX
from sparsenb.notation.tree import Guard, is_apply, reduced_indices
from sparsenb.planning.absence import may_be_present
from sparsenb.planning.bounds import is_narrow
from sparsenb.planning.lattice import iterators
from sparsenb.planning.plan import Forall, Nest, Plan, Where, spine, value_of


class Assembler:
    """Emits a nest whose result is sparse, with a `workspace` if its rows are summed in one."""

    def __init__(self, loops: LoopEmitter, nest: Nest, workspace: Workspace | None) -> None:
        self.loops = loops
        self.nest = nest
        self.builder = loops.builder
        self.workspace = workspace
        # The loops outside the workspace or the block, or else all of them.
        self.rows = nest.assembly.indices if nest.assembly.block else nest.loops
        if workspace:
            self.rows = nest.assembly.indices[:-1]
        self.budget: MemoryBudget | None = None
        self.has_parts = False  # whether a slot is a part of an outermost merge
        self.kept: Value | None = None  # if slots are reserved, how many entries each one got

    def emit(self) -> Values:
        """Returns the positions if the first level is dense, the coordinates, and the values."""
        b, nest, slots = self.builder, self.nest, self._slot_count()
        starts = None
        with b.at(housekeeping="count", tensor=nest.name):
            if slots:
                name, size = f"{nest.name}.starts", b.add(slots, 1)
                starts = b.alloc(I64, [size], name, zeroed=True, error=refusal(nest))
                if self._reserves():
                    self.kept = b.alloc(I64, [size], f"{nest.name}.kept", zeroed=True)
            if may_outgrow_operands(nest):
                self.budget = MemoryBudget(self.loops, nest)
            total = self._pass(starts, None)
            if starts and slots:
                total = self._prefix_sum(starts, slots)
            if self.budget:
                self.budget.check(total)
            entries = Entries(b, nest, named(total, "entries"), self._block_shape())
        self._pass(starts, entries)
        arrays: Values = entries.arrays
        if starts and slots and self.kept:
            with b.at(housekeeping="close gaps", tensor=nest.name):
                arrays, starts = self._without_gaps(entries, starts, self.kept, slots), self.kept
        return [*([starts] if starts and nest.assembly.dense_first else []), *arrays]

    def _reserves(self) -> bool:
        """Whether the count may give a slot more room than it will fill."""
        return _is_band_of_sums(self.nest)

    def _without_gaps(self, reserved: Entries, starts: Value, kept: Value, slots: Value) -> Values:
        """The arrays, or exact copies if some slot is not full. `kept` becomes their positions."""
        b, total = self.builder, self._prefix_sum(kept, slots)

        def copies() -> Values:
            exact = Entries(b, self.nest, total, [])

            def move_slot(slot: Value) -> None:
                places = (starts, slot), (kept, slot), (kept, b.add(slot, 1))
                old, first, last = (b.cast(b.load(*place), INDEX) for place in places)

                def move(position: Value) -> None:
                    for source, target in zip(reserved.arrays, exact.arrays):
                        value = b.load(source, b.add(old, b.sub(position, first)))
                        b.store(value, target, position)

                b.for_(first, last, move, name="n")

            b.for_(0, slots, move_slot, name="slot")
            return exact.arrays

        return b.if_(b.op("lt", total, reserved.count), copies, lambda: reserved.arrays)

    def _block_shape(self) -> Values:
        """The extents of the dense levels below each entry."""
        b, nest = self.builder, self.nest
        if nest.assembly.block and nest.target.format.is_blocked:
            return [b.constant(size) for size in nest.target.format.block_shape]
        return [self.loops.levels.parameters.extent(index) for index in nest.assembly.block]

    def _slot_count(self) -> Value | None:
        """How many iterations the outermost loop has, or None if that is not known beforehand."""
        nest, parameters = self.nest, self.loops.levels.parameters
        drivers = iterators(value_of(nest.body), nest.loops[0], ())
        if not self.rows:
            return None
        if nest.assembly.dense_first or not drivers:
            return parameters.extent(nest.loops[0])
        level, subscript = drivers[0].levels[0]
        is_alone = len(drivers) == 1 and not may_be_present(value_of(nest.body), frozenset(drivers))
        if is_alone and level.unique and subscript.coefficient(nest.loops[0]) == 1:
            return self.builder.dim(parameters.arrays[drivers[0].name].coordinates(0))
        is_sorted = all(driver.name not in nest.unordered for driver in drivers)
        self.has_parts = self.loops.guarded and nest.is_partitioned and is_sorted
        return part_count(self.loops.levels) if self.has_parts else None

    def _pass(self, starts: Value | None, entries: Entries | None) -> Value:
        """Counts, or with `entries` fills. Without slots, returns the number of entries."""
        b, nest, zero = self.builder, self.nest, self.builder.constant(0)

        def in_one_run(plan: Plan, scope: Scope, carried: Values) -> Values:
            return [self._run(plan, scope, carried[0], entries)]

        def by_slots(loop: Plan, scope: Scope, _: Values) -> Values:
            assert isinstance(loop, Forall)
            if self.has_parts:
                return in_parts(self.loops.levels, loop, scope, [], partial(in_slot, loop))
            return self.loops.forall(loop, scope, [], in_iteration)

        def in_iteration(plan: Plan, scope: Scope, _: Values) -> Values:
            coordinate = scope.coordinates[nest.loops[0]]
            slot = coordinate if nest.assembly.dense_first else scope.iteration
            assert slot
            return in_slot(plan, slot, scope, [])

        def in_slot(plan: Plan, slot: Value, scope: Scope, _: Values) -> Values:
            assert starts
            start = b.cast(b.load(starts, slot, role="starts"), INDEX) if entries else zero
            count = self._run(plan, scope, start, entries)
            if not entries:
                b.store(b.cast(count, I64), starts, b.add(slot, 1), indices=nest.loops[:1])
                if self.budget and (self.rows[1:] or self.workspace):
                    self.budget.tally(count)
            elif self.kept:
                with b.at(housekeeping="count"):
                    kept = b.cast(b.sub(count, start), I64)
                    b.store(kept, self.kept, b.add(slot, 1), indices=nest.loops[:1])
            return []

        if starts is None:
            return self.loops.enter(nest.body, self.loops.levels.roots(), [zero], in_one_run)[0]
        self.loops.enter(nest.body, self.loops.levels.roots(), [], by_slots)
        return zero

    def _run(self, plan: Plan, scope: Scope, start: Value, entries: Entries | None) -> Value:
        """Emits a part of the plan whose entries begin at `start`, and returns where they end."""
        if isinstance(plan, Where):
            return self._copy_out(scope, named(start, "n"), entries)
        if not isinstance(plan, Forall) or plan.index not in self.rows:
            return self._append(plan, scope, named(start, "n"), entries)
        # An innermost loop is about as long as the operands at most, unless its index is vast.
        is_innermost = plan.index == self.rows[-1] and not self.workspace
        may_be_long = not is_innermost or plan.index in self.nest.sizes.vast

        def body(inner: Plan, scope: Scope, carried: Values) -> Values:
            count = self._run(inner, scope, carried[0], entries)
            if self.budget and may_be_long and not entries:
                self.budget.check(count)
            return [count]

        return self.loops.forall(plan, scope, [start], body)[0]

    def _copy_out(self, scope: Scope, count: Value, entries: Entries | None) -> Value:
        """Sums one row in the workspace, and appends it."""
        b, index = self.builder, self.nest.assembly.indices[-1]

        def write(rank: Value, coordinate: Value, total: Value) -> None:
            assert entries
            entries.write(b.add(count, rank), {**scope.coordinates, index: coordinate}, total)

        assert self.workspace
        return b.add(count, self.workspace.row(scope, write if entries else None))

    def _append(self, plan: Plan, scope: Scope, count: Value, entries: Entries | None) -> Value:
        """Appends one entry if it is present. If `plan` still has loops, the entry is a block."""
        b, evaluator, expression = self.builder, self.loops.evaluator, value_of(plan)
        present = b.truth(True) if self.kept and not entries else self._is_present(plan, scope)
        if entries and self.nest.assembly.block:
            b.if_(present, lambda: self._write_block(plan, scope, count, entries))
        elif entries:
            value = evaluator.value(expression, scope)
            b.if_(present, lambda: entries.write(count, scope.coordinates, value))
        return b.add(count, b.cast(present, INDEX))

    def _is_present(self, plan: Plan, scope: Scope) -> Value:
        """Whether an entry is stored. Dense levels are, if any of their elements is present."""
        b, evaluator = self.builder, self.loops.evaluator
        if not self.nest.assembly.block or self.nest.target.format.is_blocked:
            return evaluator.is_present(value_of(plan), scope)

        def look(assign: Plan, scope: Scope, found: Values) -> Values:
            return [b.op("or", found[0], evaluator.is_present(value_of(assign), scope))]

        with b.at(housekeeping="count"):
            return self.loops.nest(plan, scope, [b.truth(False)], look)[0]

    def _write_block(self, plan: Plan, scope: Scope, entry: Value, entries: Entries) -> None:
        b, nest, block = self.builder, self.nest, self.nest.assembly.block
        entries.write_coordinates(entry, scope.coordinates)
        if not nest.target.format.is_blocked:  # the loops may skip some of its elements
            entries.clear_block(entry)

        def write(assign: Plan, scope: Scope, _: Values) -> Values:
            position = entry
            for index, extent in zip(block, entries.block):
                position = b.add(b.mul(position, extent), scope.coordinates[index])
            value = self.loops.evaluator.value(value_of(assign), scope)
            entries.write_value(position, value, block)
            return []

        self.loops.nest(plan, scope, [], write)

    def _prefix_sum(self, starts: Value, slots: Value) -> Value:
        """Turns counts into starting positions, and returns the total."""
        b = self.builder

        def running(slot: Value, total: Value) -> Values:
            total = b.add(total, b.load(starts, slot))
            b.store(total, starts, slot)
            return [total]

        (total,) = b.for_(1, b.add(slots, 1), running, [b.constant(0, I64)], name="slot")
        return b.cast(total, INDEX)


def _is_band_of_sums(nest: Nest) -> bool:
    """Whether the result is a band of sums over dense operands, less those that come to zero."""
    guard, assembly = value_of(nest.body), nest.assembly
    if assembly.mode != "append" or assembly.block or not isinstance(guard, Guard):
        return False
    loops = (node for node in spine(nest.body) if isinstance(node, Forall))
    is_band = any(loop.index == nest.loops[-1] and is_narrow(loop.bounds) for loop in loops)
    # Sparse operands, and selections by value, may leave out most of the band.
    thins = any(access.is_sparse for access in guard.accesses) or any(
        is_apply(node, "min", "max") or (node.dtype.kind == "b" and node.accesses)
        for node in guard.value.walk()
    )
    return guard.only_drops and is_band and bool(reduced_indices(guard.value)) and not thins
