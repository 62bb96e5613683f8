"""Temporary matrices of which each worker keeps only the row at hand.

The consumer reads one as it would the whole matrix. Only its arrays differ:

    the matrix would be         a worker keeps                  an element is at
    dense                       values                          start + coordinate
    on an operand's pattern     values                          start + position - row's first
    any other sparse one        coordinates, values, two ends   a position from start on
"""

from abc import ABC, abstractmethod
from dataclasses import replace

from sparsenb.emission.dense_results import starting_value
from sparsenb.emission.entries import coordinate_type
from sparsenb.emission.loops import LoopEmitter
from sparsenb.emission.parameters import Arrays
from sparsenb.emission.scope import Cursor, Scope
from sparsenb.emission.values import combined
from sparsenb.emission.workspace import GAP, Workspace
from sparsenb.ir.builder import Values, named
from sparsenb.ir.core import Value
from sparsenb.ir.types import I64, INDEX, Scalar, scalar_type
from sparsenb.planning.plan import Plan, Where, value_of
from sparsenb.storage.formats import IndexArray


def keep_rows(loops: LoopEmitter, where: Where) -> None:
    """Allocates the rows of a temporary, and tells the loops how to fill one."""
    assert where.whole
    kinds = {"dense": DenseRow, "pattern": PatternRow}
    row = kinds.get(where.whole.assembly.mode, ListedRow)(loops, where)
    loops.levels.parameters.arrays[row.name] = Arrays(row.indices, row.values, checked=False)
    loops.rows[where] = row.fill


class Row(ABC):
    """The arrays and the code for one `Where` that keeps a row."""

    def __init__(self, loops: LoopEmitter, where: Where) -> None:
        assert where.whole
        self.loops, self.builder = loops, loops.builder
        self.producer, self.whole, self.name = where.producer, where.whole, where.whole.name
        self.row, self.column = (s.indices[0] for _, s in self.whole.target.levels)
        self.length = loops.levels.parameters.extent(self.column)
        self.stride = self.builder.add(self.length, GAP)
        self.values = self.allocate(scalar_type(self.whole.target.dtype), "values")
        self.indices = self.index_arrays()

    def index_arrays(self) -> dict[IndexArray, Value]:
        return {}

    @abstractmethod
    def fill(self, scope: Scope) -> Scope:
        """Computes the row at hand, and returns the scope in which to read it."""

    def allocate(self, element: Scalar, suffix: str, zeroed: bool = False) -> Value:
        b = self.builder
        with b.at(housekeeping="workspace", tensor=self.name):
            size = b.mul(b.threads(), self.stride)
            return b.alloc(element, [size], f"{self.name}.{suffix}", zeroed=zeroed)

    def start(self) -> Value:
        """Where this worker's part of each array starts."""
        b = self.builder
        return named(b.mul(named(b.worker(), "worker"), self.stride), f"{self.name}_start")

    def store(self, value: Value, array: Value, place: Value, by_column: bool = False) -> None:
        """Emits a store. With `by_column`, different columns never share a place."""
        b, indices = self.builder, (self.row, *[self.column] * by_column)
        with b.at(tensor=self.name, span=self.whole.target.span):
            b.store(b.cast(value, array.type.element), array, place, indices=indices)

    def at(self, scope: Scope, cursor: Cursor) -> Scope:
        """The scope in which each access to the matrix has this cursor."""
        return scope.moved({a: cursor for a in scope.cursors if a.name == self.name})


class DenseRow(Row):
    def fill(self, scope: Scope) -> Scope:
        b, start, combine = self.builder, self.start(), self.whole.assignment.combine

        def assign(plan: Plan, inner: Scope, _: Values) -> Values:
            value = self.loops.evaluator.value(value_of(plan), inner)
            place = b.add(start, inner.coordinates[self.column])
            if combine:
                value = combined(b, combine, b.load(self.values, place), value)
            self.store(value, self.values, place, by_column=True)
            return []

        if (first := starting_value(self.whole)) is not None:
            self._clear(start, b.constant(first, self.values.type.element))
        self.loops.emit(self.producer, scope, [], assign)
        return replace(scope, shifts={**scope.shifts, self.name: start})

    def _clear(self, start: Value, value: Value) -> None:
        b = self.builder

        def clear(column: Value) -> None:
            self.store(value, self.values, b.add(start, column), by_column=True)

        with b.at(housekeeping=b.origin.housekeeping or "start the row"):
            b.for_(0, self.length, clear, name="n", index=self.column, dense=True)


class PatternRow(Row):
    """A row that has the entries of an operand's row, and so shares its index arrays."""

    def index_arrays(self) -> dict[IndexArray, Value]:
        assert self.whole.assembly.like
        self.like = self.whole.assembly.like
        return self.loops.levels.parameters.arrays[self.like.name].indices

    def fill(self, scope: Scope) -> Scope:
        b, levels = self.builder, self.loops.levels
        scope, _ = levels.descend(self.like, scope)
        first = levels.iterator(self.like, self.column, scope).segment.first
        shift = named(b.sub(self.start(), first), f"{self.name}_shift")

        def assign(plan: Plan, inner: Scope, _: Values) -> Values:
            value = self.loops.evaluator.value(value_of(plan), inner)
            place = b.add(inner.cursors[self.like].position, shift)
            self.store(value, self.values, place, by_column=True)
            return []

        self.loops.emit(self.producer, scope, [], assign)
        scope = self.at(scope, scope.cursors[self.like])
        return replace(scope, shifts={**scope.shifts, self.name: shift})


class ListedRow(Row):
    """A row whose entries are appended as they come, or else summed in a workspace first."""

    def index_arrays(self) -> dict[IndexArray, Value]:
        self.workspace = Workspace.of(self.loops, self.producer, self.whole.assembly)
        self.ends = self.allocate(I64, "pos1")
        # Loops read ahead of a row's end to prefetch, so all the coordinates must be valid.
        self.coordinates = self.allocate(coordinate_type(self.loops.levels.nest), "crd1", True)
        return dict(zip(self.whole.target.format.index_arrays, [self.ends, self.coordinates]))

    def fill(self, scope: Scope) -> Scope:
        b, evaluator, start = self.builder, self.loops.evaluator, self.start()

        def write(rank: Value, coordinate: Value, value: Value) -> None:
            self.store(coordinate, self.coordinates, b.add(start, rank))
            self.store(value, self.values, b.add(start, rank))

        def append(plan: Plan, inner: Scope, carried: Values) -> Values:
            if self.workspace:
                return [self.workspace.row(inner, write)]
            # To spare a branch, every entry is written, but counted only if it is present.
            count, value = named(carried[0], "n"), value_of(plan)
            write(count, inner.coordinates[self.column], evaluator.value(value, inner))
            return [b.add(count, b.cast(evaluator.is_present(value, inner), INDEX))]

        (count,) = self.loops.emit(self.producer, scope, [b.constant(0)], append)
        self.store(start, self.ends, start)
        self.store(b.add(start, count), self.ends, b.add(start, 1))
        return self.at(scope, Cursor(1, start, b.truth(True)))
