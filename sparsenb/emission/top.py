"""Results that keep only the largest entries of each row.

A row's candidates pass through a `Reservoir` in the order of their coordinates. Those in a
workspace have no order, so they are screened first, and only the few that pass are sorted.
"""

from functools import partial

from sparsenb.emission.entries import Entries
from sparsenb.emission.loops import LoopEmitter
from sparsenb.emission.reservoir import Reservoir
from sparsenb.emission.scope import Scope
from sparsenb.emission.sparse_results import Assembler
from sparsenb.emission.workspace import Workspace
from sparsenb.ir.builder import Builder, Values, named
from sparsenb.ir.core import Value
from sparsenb.ir.types import F64, I64, INDEX, MemRef
from sparsenb.notation.tree import Guard, Reduce
from sparsenb.planning.plan import Forall, Nest, Plan, value_of
from sparsenb.support.errors import SparseError

_SLACK = 8.0  # times the operands' size may be reserved for full rows, to spare counting them
_ROOM, _SPARE = 4, 64  # a reservoir has room for so many times what it keeps, and so many more
_KEEPING = "keep the largest"


class TopAssembler(Assembler):
    """Emits a nest that keeps so many entries of each row."""

    def __init__(self, loops: LoopEmitter, nest: Nest, workspace: Workspace | None) -> None:
        super().__init__(loops, nest, workspace)
        b, count = self.builder, nest.assembly.keeps
        assert count
        self.rows, self.index = nest.assembly.indices[:-1], nest.assembly.indices[-1]
        wanted = b.cast(loops.evaluator.value(count, loops.levels.roots()), INDEX)
        message = "The count of a `top` cannot be negative."
        b.require(b.op("ge", wanted, 0), message, lambda: SparseError(message, count.span))
        self.length = loops.levels.parameters.extent(self.index)
        self.most = named(b.op("min", wanted, self.length), "most")

    def _reserves(self) -> bool:
        """Whether counting a row would be most of the work of computing it."""
        parts = (part for value in self.nest.values for part in value.walk())
        is_slow = self.nest.rows or any(isinstance(part, Guard | Reduce) for part in parts)
        return bool(is_slow) and len(self.rows) == 1 and self.nest.assembly.dense_first

    def _pass(self, starts: Value | None, entries: Entries | None) -> Value:
        """Takes every row to be full, in place of counting, if that takes little room."""
        if entries:
            self.reservoir = self._reservoir(entries)
        if entries or not starts or not self.kept:
            return super()._pass(starts, entries)
        b, parameters = self.builder, self.loops.levels.parameters
        rows = parameters.extent(self.rows[0])
        arrays = (parameters.arrays.get(name) for name in self.nest.operands)
        sizes = [rows, *(_element_count(b, each.values) for each in arrays if each)]
        room = b.mul(b.cast(b.combine("add", sizes), F64), _SLACK)

        def reserve(slot: Value) -> None:
            b.store(b.cast(self.most, I64), starts, b.add(slot, 1))

        def count() -> None:
            Assembler._pass(self, starts, None)

        fits = b.op("le", b.mul(b.cast(rows, F64), b.cast(self.most, F64)), room)
        b.if_(fits, lambda: b.for_(0, rows, reserve, name="slot"), count)
        return b.constant(0)

    def _reservoir(self, entries: Entries) -> Reservoir:
        """Allocates the lists. One that follows a workspace has room for a whole row of ties."""
        b = self.builder
        most = named(b.op("min", self.most, entries.count), "wanted")
        room = b.add(self.length, 1)
        if not self.workspace:
            room = b.op("min", room, b.add(b.mul(most, _ROOM), _SPARE))
        with b.at(housekeeping=_KEEPING):
            return Reservoir(b, entries.values.type.element, most, room, self.rows[:1])

    def _run(self, plan: Plan, scope: Scope, start: Value, entries: Entries | None) -> Value:
        if isinstance(plan, Forall) and plan.index in self.rows:
            return super()._run(plan, scope, start, entries)
        b = self.builder
        if not entries:
            return b.add(start, b.op("min", self._count(plan, scope), self.most))

        start = named(start, "start")

        def write(number: Value) -> None:
            coordinate, value = self.reservoir.at(number)
            entries.write(
                b.add(start, number), {**scope.coordinates, self.index: coordinate}, value
            )

        def select() -> Values:
            listed = self._list(plan, scope)
            with b.at(housekeeping=_KEEPING):
                size = self.reservoir.finish(listed)
            b.for_(0, size, write, name="n")
            return [b.add(start, size)]

        return b.if_(b.op("gt", self.reservoir.most, 0), select, lambda: [start])[0]

    def _count(self, plan: Plan, scope: Scope) -> Value:
        """Counts a row's candidates."""
        b, evaluator = self.builder, self.loops.evaluator
        if self.workspace:
            return self.workspace.row(scope, None)

        def visit(assign: Plan, scope: Scope, carried: Values) -> Values:
            present = evaluator.is_present(value_of(assign), scope)
            return [b.add(named(carried[0], "found"), b.cast(present, INDEX))]

        return self.loops.nest(plan, scope, [b.constant(0)], visit)[0]

    def _list(self, plan: Plan, scope: Scope) -> Value:
        """Lists in order those of a row's candidates that may be kept, and counts them."""
        b, evaluator = self.builder, self.loops.evaluator
        if self.workspace:
            return self.workspace.row(scope, self.reservoir.put, self.reservoir.screen)

        def visit(assign: Plan, scope: Scope, state: Values) -> Values:
            present = evaluator.is_present(value_of(assign), scope)
            value = evaluator.value(value_of(assign), scope)
            offer = partial(self.reservoir.offer, state, scope.coordinates[self.index], value)
            with b.at(housekeeping=_KEEPING):
                return b.if_(present, offer, lambda: state)

        return self.loops.nest(plan, scope, self.reservoir.start(), visit)[0]


def _element_count(b: Builder, array: Value) -> Value:
    assert isinstance(array.type, MemRef)
    return b.combine("mul", [b.dim(array, axis) for axis in range(array.type.rank)])
