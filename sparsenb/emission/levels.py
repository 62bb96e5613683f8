"""Generates the IR that reads levels: an emitter for each kind in `storage/levels.py`.

    kind         children of the parent at p        locate a coordinate      iterate
    dense        p * size + coordinate              directly                 (the loop counts)
    compressed   positions[p] to positions[p + 1]   by searching             its segment
    singleton    the parent's own run               by searching             its segment

CSR is a dense level of rows over a compressed level, whose `positions` are SciPy's `indptr` and
whose coordinates are its `indices`. A *segment* is then one row. In COO, a *run* is the entries
that repeat one row's coordinate.

`Levels` uses the emitters to move each access's cursor down its levels as loops bind indices.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from sparsenb.emission.checks import check_coordinate, check_segment
from sparsenb.emission.parameters import Parameters
from sparsenb.emission.scope import Cursor, Scope
from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Value
from sparsenb.ir.merge import Segment, SegmentIterator
from sparsenb.ir.types import BOOL, INDEX
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Expr
from sparsenb.planning.absence import live_accesses
from sparsenb.planning.plan import Nest
from sparsenb.storage.levels import Compressed, Dense, Level, Singleton
from sparsenb.support.errors import NotFormed
from sparsenb.support.records import record


class LevelEmitter(ABC):
    """Generates the code that reads one level of one access."""

    def __init__(self, parameters: Parameters, access: Access, depth: int) -> None:
        self.builder = parameters.builder
        self.parameters = parameters
        self.access = access
        self.depth = depth
        self.arrays = parameters.arrays[access.name]

    @abstractmethod
    def locate(self, parent: Cursor, coordinate: Value) -> Cursor:
        """The cursor on the parent's child that has this coordinate."""


class DenseEmitter(LevelEmitter):
    """Locates by arithmetic. Nothing iterates over a dense level: the loop just counts."""

    def locate(self, parent: Cursor, coordinate: Value) -> Cursor:
        position = coordinate
        if self.depth:
            size = self.parameters.level_size(self.access, self.depth)
            position = self.builder.add(self.builder.mul(parent.position, size), coordinate)
        return Cursor(self.depth + 1, position, parent.present)


class SparseEmitter(LevelEmitter):
    """Iterates over a parent's segment, and locates by searching it."""

    @abstractmethod
    def children(self, parent: Cursor) -> tuple[Value, Value]:
        """The position of the parent's first child, and the one after its last.

        A parent that is not `present` has no valid position, and must get an empty range.
        """

    def segment(self, parent: Cursor) -> Segment:
        coordinates = self.arrays.coordinates(self.depth)
        return Segment(self.builder, self.access.name, coordinates, *self.children(parent))

    def locate(self, parent: Cursor, coordinate: Value) -> Cursor:
        segment = self.segment(parent)
        position = segment.find(coordinate)
        found = named(segment.holds(position, coordinate), f"has_{self.access.name}")
        is_unique = self.access.format.levels[self.depth].unique
        end = None if is_unique else segment.run_end(position, coordinate)
        return Cursor(self.depth + 1, position, found, end)


class CompressedEmitter(SparseEmitter):
    def children(self, parent: Cursor) -> tuple[Value, Value]:
        b, name, positions = self.builder, self.access.name, self.arrays.positions(self.depth)
        with b.at(tensor=name):  # an absent parent reads positions[0] twice
            first, last = (
                b.cast(b.load(positions, at, role="positions"), INDEX)
                for at in (b.select(parent.present, b.add(parent.position, n), 0) for n in (0, 1))
            )
        if self.arrays.checked:
            check_segment(b, name, first, last, self.arrays.coordinates(self.depth))
            if name in self.parameters.nest.checked_by_row:
                self._check_sorted(first, last)
        return first, last

    def _check_sorted(self, first: Value, last: Value) -> None:
        """Stops the nest unless a segment's coordinates rise and are in range."""
        b, name = self.builder, self.access.name
        size = self.parameters.level_size(self.access, self.depth)

        def check(position: Value, before: Value) -> list[Value]:
            coordinate = b.cast(b.load(self.arrays.coordinates(self.depth), position), INDEX)
            is_next = b.op("and", b.op("lt", before, coordinate), b.op("lt", coordinate, size))
            b.require(is_next, "the row is sorted and in range", partial(NotFormed, name))
            return [coordinate]

        with b.at(housekeeping="check", tensor=name):
            b.for_(first, last, check, [b.constant(-1)], name="p")


class SingletonEmitter(SparseEmitter):
    def children(self, parent: Cursor) -> tuple[Value, Value]:
        """The parent stands for a run of equal coordinates, each of which has one child."""
        assert parent.end is not None
        return parent.position, parent.end


EMITTERS: dict[type[Level], type[LevelEmitter]] = {
    Dense: DenseEmitter,
    Compressed: CompressedEmitter,
    Singleton: SingletonEmitter,
}


@record
class Iterator(SegmentIterator):
    """The iterator over the level at `depth` of an access."""

    access: Access
    depth: int

    def step(self, position: Value, index: Value, hit: Value) -> tuple[Cursor, Value]:
        """The cursor on this entry, and the position to go on from."""
        following = self.after(position, index, hit)
        return Cursor(self.depth + 1, position, hit, following), following


class Levels:
    """Moves the cursors of a nest's accesses, by locating a coordinate or by iterating."""

    evaluate: Callable[[Expr, Scope], Value]  # for computed subscripts; the evaluator sets it

    def __init__(self, builder: Builder, parameters: Parameters, nest: Nest) -> None:
        self.builder = builder
        self.parameters = parameters
        self.nest = nest

    def roots(self) -> Scope:
        """The scope outside all loops, with each sparse access's cursor at its root."""
        root = Cursor(0, self.builder.constant(0), self.builder.truth(True))
        return Scope({a: root for value in self.nest.values for a in value.accesses if a.is_sparse})

    def subscript(self, subscript: Subscript, scope: Scope, without: Index | None = None) -> Value:
        """A subscript's value, leaving out the term of the index `without`."""
        b = self.builder
        if subscript.computed:
            return self.evaluate(subscript.computed, scope)
        terms = [(scope.coordinates[index], n) for index, n in subscript.terms if index != without]
        terms += [(self.parameters.integer(name), n) for name, n in subscript.inputs]
        total = b.combine("add", [*(b.mul(v, n) for v, n in terms), b.constant(0)])
        return b.op("add" if subscript.offset > 0 else "sub", total, abs(subscript.offset))

    def bounds(self, index: Index, scope: Scope) -> tuple[Value, Value]:
        """The range of an index: its current tile or bounds, or else its whole extent."""
        return scope.ranges.get(index) or (self.builder.constant(0), self.parameters.extent(index))

    def iterator(self, access: Access, index: Index, scope: Scope) -> Iterator:
        """An iterator over the access's next level, for the loop over `index`."""
        depth = scope.cursors[access].depth
        level, subscript = access.levels[depth]
        emitter = self._emitter(access, depth)
        assert isinstance(emitter, SparseEmitter)
        segment = emitter.segment(scope.cursors[access])
        offset = self.subscript(subscript, scope, without=index)
        has_runs = not level.unique and access.name not in self.nest.unordered
        whole = Iterator(segment, offset, subscript.coefficient(index), has_runs, access, depth)
        is_whole = subscript.pad is None and index not in self.nest.sizes.partial
        if is_whole and index not in scope.ranges:
            return whole
        # The loop covers only a window of the dimension.
        lower, upper = self.bounds(index, scope)
        ends = whole.stored(lower), whole.stored(self.builder.sub(upper, 1))
        least, greatest = ends if whole.stride > 0 else reversed(ends)
        first = segment.first if least.constant == 0 else segment.seek(segment.first, least)
        last = segment.seek(first, self.builder.add(greatest, 1))
        return replace(whole, segment=replace(segment, first=first, last=last))

    def read(self, iterator: Iterator, position: Value, index: Index) -> Value:
        """The loop index at a position that is known to be in the segment."""
        coordinate = iterator.index(iterator.segment.at(position))
        if self.parameters.arrays[iterator.access.name].checked:
            extent = self.parameters.extent(index)
            check_coordinate(self.builder, iterator.access.name, coordinate, extent)
        return coordinate

    def descend(self, expression: Expr, scope: Scope) -> tuple[Scope, bool]:
        """Locates each level whose subscript is now known. Also says whether that took a search."""
        moved, searched = dict[Access, Cursor](), False
        for access in live_accesses(expression, scope.absent):
            if any(inner.is_sparse for inner in access.accesses[1:]):  # its subscripts come first
                for computed in access.own_computed:
                    scope, moved = self.descend(computed, scope.moved(moved))[0], {}
            cursor = scope.cursors.get(access)
            for level, subscript in access.levels[cursor.depth :] if cursor else ():
                if cursor is None or any(i not in scope.coordinates for i in subscript.indices):
                    break
                locate = self._emitter(access, cursor.depth).locate
                coordinate = self.subscript(subscript, scope)
                if subscript.pad is not None and not level.is_sparse:  # absent beyond its ends
                    is_inside = self.is_inside(access, cursor.depth, coordinate)
                    cursor = replace(
                        cursor, present=self.builder.op("and", cursor.present, is_inside)
                    )
                moved[access] = cursor = locate(cursor, coordinate)
                searched |= level.is_sparse or subscript.pad is not None
        return scope.moved(moved), searched

    def is_inside(self, access: Access, depth: int, coordinate: Value) -> Value:
        """Emits the test that a padded subscript has not left its level."""
        operands = [coordinate, self.parameters.level_size(access, depth)]
        return self.builder.emit("below", operands, [BOOL], boundary=True).result

    def _emitter(self, access: Access, depth: int) -> LevelEmitter:
        return EMITTERS[type(access.format.levels[depth])](self.parameters, access, depth)
