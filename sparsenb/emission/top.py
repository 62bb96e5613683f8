"""Results that keep only the largest entries of each row.

A row's own part of the result is a binary heap, whose root is the worst entry kept so far. Most
candidates lose to the root at once. When the row is done, heapsort puts it in coordinate order.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sparsenb.emission.entries import Entries
from sparsenb.emission.loops import LoopEmitter
from sparsenb.emission.scope import Scope
from sparsenb.emission.sparse_results import Assembler
from sparsenb.emission.workspace import Workspace
from sparsenb.ir.builder import Builder, Values, named
from sparsenb.ir.core import Value
from sparsenb.ir.places import holds_its_own
from sparsenb.ir.types import F64, I64, INDEX, MemRef
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Guard, Reduce
from sparsenb.planning.plan import Forall, Nest, Plan, Where, value_of
from sparsenb.support.errors import SparseError

_SLACK = 8.0  # times the operands' size may be reserved for full rows, to spare counting them


class TopAssembler(Assembler):
    """Emits a nest that keeps so many entries of each row."""

    def __init__(self, loops: LoopEmitter, nest: Nest, workspace: Workspace | None) -> None:
        super().__init__(loops, nest, workspace)
        b, count = self.builder, nest.assembly.keeps
        assert count
        self.rows, self.index = nest.assembly.indices[:-1], nest.assembly.indices[-1]
        self.wanted = b.cast(loops.evaluator.value(count, loops.levels.roots()), INDEX)
        message = "The count of a `top` cannot be negative."
        b.require(b.op("ge", self.wanted, 0), message, lambda: SparseError(message, count.span))
        length = loops.levels.parameters.extent(self.index)
        self.most = named(b.op("min", self.wanted, length), "most")

    def _reserves(self) -> bool:
        """Whether counting a row would be most of the work of computing it."""
        parts = (part for value in self.nest.values for part in value.walk())
        is_slow = self.nest.rows or any(isinstance(part, Guard | Reduce) for part in parts)
        return bool(is_slow) and len(self.rows) == 1 and self.nest.assembly.dense_first

    def _pass(self, starts: Value | None, entries: Entries | None) -> Value:
        """Takes every row to be full, in place of counting, if that takes little room."""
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

    def _run(self, plan: Plan, scope: Scope, start: Value, entries: Entries | None) -> Value:
        if isinstance(plan, Forall) and plan.index in self.rows:
            return super()._run(plan, scope, start, entries)
        b = self.builder
        if not entries:
            return b.add(start, b.op("min", self._candidates(plan, scope, None), self.most))
        heap = _Heap(entries, self.index, scope, start, self.most)
        (found,) = b.if_(
            b.op("gt", self.wanted, 0),
            lambda: [self._candidates(plan, scope, heap)],
            lambda: [b.constant(0)],
        )
        size = named(b.op("min", found, self.most), "size")
        heap.sort(size)
        return b.add(start, size)

    def _candidates(self, plan: Plan, scope: Scope, heap: _Heap | None) -> Value:
        """Counts a row's entries, and offers each one to the heap, if there is one."""
        b, evaluator = self.builder, self.loops.evaluator
        if isinstance(plan, Where):
            assert self.workspace
            return self.workspace.row(scope, heap.offer if heap else None, in_order=False)

        def visit(assign: Plan, scope: Scope, carried: Values) -> Values:
            found = named(carried[0], "found")
            present = evaluator.is_present(value_of(assign), scope)
            if heap:
                value = evaluator.value(value_of(assign), scope)
                b.if_(present, lambda: heap.offer(found, scope.coordinates[self.index], value))
            return [b.add(found, b.cast(present, INDEX))]

        return self.loops.nest(plan, scope, [b.constant(0)], visit)[0]


def _element_count(b: Builder, array: Value) -> Value:
    assert isinstance(array.type, MemRef)
    return b.combine("mul", [b.dim(array, axis) for axis in range(array.type.rank)])


class _Entry(NamedTuple):
    coordinate: Value
    value: Value


_Order = Callable[[_Entry, _Entry], Value]  # whether the first belongs nearer to the root


class _Heap:
    """The entries of one row, from the position `start` on. It has room for the `most` it keeps."""

    def __init__(
        self, entries: Entries, index: Index, scope: Scope, start: Value, most: Value
    ) -> None:
        self.builder, self.entries = entries.builder, entries
        self.index, self.scope, self.start, self.most = index, scope, start, most
        self.arrays = entries.coordinates[index], entries.values

    def offer(self, number: Value, coordinate: Value, value: Value) -> None:
        """Keeps the row's `number`th candidate if there is room, or if it beats the worst."""
        b = self.builder
        entry = _Entry(b.cast(coordinate, self.arrays[0].type.element), value)

        def add() -> None:
            place = {**self.scope.coordinates, self.index: coordinate}
            self.entries.write(b.add(self.start, number), place, value)
            self._sift_up(number, entry)

        def replace_worst() -> None:
            sift = partial(self._sift_down, b.constant(0), entry, self.most, self._is_worse)
            b.if_(self._is_worse(self._at(b.constant(0)), entry), sift)

        with b.at(housekeeping="keep the largest"):
            b.if_(b.op("lt", number, self.most), add, replace_worst)

    def sort(self, size: Value) -> None:
        """Heapsort by coordinate. The first steps make a new heap, and the others empty it."""
        b, last = self.builder, self.builder.sub(size, 1)

        def step(number: Value) -> None:
            parent = b.sub(b.sub(b.op("shr", size, 1), number), 1)
            is_building = b.op("ge", parent, 0)
            hole, end = b.op("max", parent, 0), b.op("min", b.add(size, parent), size)
            taken = b.select(is_building, hole, end)
            entry = self._at(taken)
            self._put(taken, self._at(hole))
            self._sift_down(hole, entry, end, lambda x, y: b.op("gt", x.coordinate, y.coordinate))

        with b.at(housekeeping="sort the row"):
            b.for_(0, b.add(b.op("shr", size, 1), last), step, name="n")

    def _is_worse(self, entry: _Entry, other: _Entry) -> Value:
        """NaN is the largest value, and the first of equals wins."""
        b = self.builder
        holds = holds_its_own(b, "argmax", entry.value, other.value)
        other_holds = holds_its_own(b, "argmax", other.value, entry.value)
        is_later = b.op("gt", entry.coordinate, other.coordinate)
        return b.op("and", other_holds, b.op("or", b.negate(holds), is_later))

    def _sift_up(self, hole: Value, entry: _Entry) -> None:
        b = self.builder

        def rises(hole: Value) -> Values:
            parent = named(b.op("shr", b.op("max", b.sub(named(hole, "hole"), 1), 0), 1), "parent")
            return [
                b.op("and", b.op("gt", hole, 0), self._is_worse(entry, self._at(parent))),
                parent,
            ]

        self._put(b.while_([hole], rises, self._move)[0], entry)

    def _sift_down(self, hole: Value, entry: _Entry, size: Value, precedes: _Order) -> None:
        b = self.builder

        def sinks(hole: Value) -> Values:
            first = b.add(b.mul(named(hole, "hole"), 2), 1)
            left, right = (b.op("min", b.add(first, n), b.sub(size, 1)) for n in (0, 1))
            child = named(b.select(precedes(self._at(right), self._at(left)), right, left), "child")
            return [b.op("and", b.op("lt", first, size), precedes(self._at(child), entry)), child]

        self._put(b.while_([hole], sinks, self._move)[0], entry)

    def _move(self, hole: Value, source: Value) -> Values:
        """Fills the hole from another place, which becomes the hole."""
        self._put(hole, self._at(source))
        return [source]

    def _at(self, place: Value) -> _Entry:
        b = self.builder
        return _Entry(*(b.load(array, b.add(self.start, place)) for array in self.arrays))

    def _put(self, place: Value, entry: _Entry) -> None:
        for part, array in zip(entry, self.arrays):
            self.entries.store(part, array, self.builder.add(self.start, place))
