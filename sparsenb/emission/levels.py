"""Generates the IR that reads levels: an emitter for each kind in `storage/levels.py`.

    kind         children of the parent at p        locate a coordinate      iterate
    dense        p * size + coordinate              directly                 (the loop counts)
    compressed   positions[p] to positions[p + 1]   by searching             its segment
    singleton    the parent's own run               by searching             its segment

`Levels` uses the emitters to move each access's cursor down its levels as loops bind indices.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from sparsenb.emission.checks import check_coordinate, check_segment
from sparsenb.emission.parameters import Parameters
from sparsenb.emission.scope import Cursor, Scope
from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Value
from sparsenb.ir.types import INDEX
from sparsenb.notation.expression import Expr
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access
from sparsenb.planning.absence import live_accesses
from sparsenb.planning.plan import Nest
from sparsenb.storage.levels import Compressed, Dense, Level, Singleton


@dataclass(frozen=True)
class Segment:
    """The sorted coordinates that a sparse level holds under one parent: `first` to `last`.

    A load that may fall past the end goes to position 0 and is ignored, which needs no branch. The
    caller of a kernel sees to it that no array is empty.
    """

    builder: Builder
    tensor: str
    coordinates: Value
    first: Value
    last: Value

    def at(self, position: Value) -> Value:
        """The coordinate at a position."""
        with self.builder.at(tensor=self.tensor):
            stored = self.builder.load(self.coordinates, position, role="coordinates")
            return self.builder.cast(stored, INDEX)

    def peek(self, position: Value) -> tuple[Value, Value]:
        """Whether the position is in the segment, and if so its coordinate."""
        inside = self.builder.op("lt", position, self.last)
        return inside, self.at(self.builder.select(inside, position, 0))

    def holds(self, position: Value, target: Value) -> Value:
        """Whether the position is in the segment and has the coordinate `target`."""
        inside, coordinate = self.peek(position)
        return self.builder.op("and", inside, self.builder.op("eq", coordinate, target))

    def run_end(self, position: Value, target: Value) -> Value:
        """The first position from here whose coordinate is not `target`."""
        with self.builder.at(housekeeping="end of run"):
            (end,) = self.builder.while_(
                [position], lambda p: self.holds(p, target), lambda p: [self.builder.add(p, 1)]
            )
        end.name = f"end_{self.tensor}"
        return end

    def seek(self, position: Value, target: Value) -> Value:
        """The first position from here whose coordinate is at least `target`.

        Doubling the stride, then bisecting, costs the logarithm of the distance. That keeps an
        intersection as cheap as its shorter side.
        """
        b = self.builder

        def still_before(low: Value, stride: Value) -> Value:
            inside, coordinate = self.peek(b.add(low, b.sub(stride, 1)))
            return b.op("and", inside, b.op("lt", coordinate, target))

        def bisect(low: Value, high: Value) -> list[Value]:
            middle = b.op("shr", b.add(low, high), 1)
            before = b.op("lt", self.at(middle), target)
            return [b.select(before, b.add(middle, 1), low), b.select(before, high, middle)]

        with b.at(housekeeping="search"):
            low, stride = b.while_(
                [position, b.constant(1)], still_before, lambda p, n: [b.add(p, n), b.add(n, n)]
            )
            high = b.op("min", b.add(low, b.sub(stride, 1)), self.last)
            found, _ = b.while_([low, high], lambda low, high: b.op("lt", low, high), bisect)
        return named(found, f"p{self.tensor}")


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
        position = segment.seek(segment.first, coordinate)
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
        return first, last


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


@dataclass(frozen=True)
class Iterator:
    """Walks a segment for a loop. It stores the coordinate `stride * index + offset`.

    `has_runs` says that equal coordinates must be taken together.
    """

    access: Access
    depth: int
    segment: Segment
    offset: Value
    stride: int
    has_runs: bool

    def stored(self, index: Value) -> Value:
        """The coordinate that the level stores for this value of the index."""
        b = self.segment.builder
        return b.add(b.mul(index, self.stride), self.offset)

    def index(self, stored: Value) -> Value:
        """The first value of the index that is not before this stored coordinate."""
        b = self.segment.builder
        return b.op("div", b.add(b.sub(stored, self.offset), self.stride - 1), self.stride)

    def step(self, position: Value, index: Value, hit: Value) -> tuple[Cursor, Value]:
        """The cursor on this entry, and the position to go on from."""
        b = self.segment.builder
        if self.has_runs:
            following = self.segment.run_end(position, self.stored(index))
        else:
            following = b.add(position, b.cast(hit, INDEX))
        return Cursor(self.depth + 1, position, hit, following), following


class Levels:
    """Moves the cursors of a nest's accesses, by locating a coordinate or by iterating."""

    def __init__(self, builder: Builder, parameters: Parameters, nest: Nest) -> None:
        self.builder = builder
        self.parameters = parameters
        self.nest = nest

    def roots(self) -> Scope:
        """The scope outside all loops, with each sparse access's cursor at its root."""
        root = Cursor(0, self.builder.constant(0), self.builder.truth(True))
        return Scope({access: root for access in self.nest.expression.accesses if access.is_sparse})

    def subscript(self, subscript: Subscript, scope: Scope, without: Index | None = None) -> Value:
        """A subscript's value, leaving out the term of the index `without`."""
        b = self.builder
        terms = [(scope.coordinates[index], n) for index, n in subscript.terms if index != without]
        terms += [(self.parameters.integer(name), n) for name, n in subscript.inputs]
        return b.combine("add", [*(b.mul(v, n) for v, n in terms), b.constant(subscript.offset)])

    def bounds(self, index: Index, scope: Scope) -> tuple[Value, Value]:
        """The range of an index: its current tile, or else its whole extent."""
        return scope.tiles.get(index) or (self.builder.constant(0), self.parameters.extent(index))

    def iterator(self, access: Access, index: Index, scope: Scope) -> Iterator:
        """An iterator over the access's next level, for the loop over `index`."""
        depth = scope.cursors[access].depth
        level, subscript = access.levels[depth]
        emitter = self._emitter(access, depth)
        assert isinstance(emitter, SparseEmitter)
        segment = emitter.segment(scope.cursors[access])
        offset = self.subscript(subscript, scope, without=index)
        has_runs = not level.unique and access.name not in self.nest.unordered
        whole = Iterator(access, depth, segment, offset, subscript.coefficient(index), has_runs)
        if index not in self.nest.sizes.partial and index not in scope.tiles:
            return whole
        # The loop covers only a window of the dimension.
        lower, upper = self.bounds(index, scope)
        first = segment.first
        if whole.stored(lower).constant != 0:
            first = segment.seek(first, whole.stored(lower))
        last = segment.seek(first, self.builder.add(whole.stored(self.builder.sub(upper, 1)), 1))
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
        moved, searched = {}, False
        for access in live_accesses(expression, scope.absent):
            cursor = scope.cursors.get(access)
            for level, subscript in access.levels[cursor.depth :] if cursor else ():
                if cursor is None or any(i not in scope.coordinates for i in subscript.indices):
                    break
                locate = self._emitter(access, cursor.depth).locate
                moved[access] = cursor = locate(cursor, self.subscript(subscript, scope))
                searched |= level.is_sparse
        return scope.moved(moved), searched

    def _emitter(self, access: Access, depth: int) -> LevelEmitter:
        return EMITTERS[type(access.format.levels[depth])](self.parameters, access, depth)
