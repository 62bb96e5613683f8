"""Moves cursors down the levels. Each kind of level keeps a small contract:

kind         children of the parent at p        locate a coordinate      iterate
dense        p * size + coordinate              directly                 (the loop counts)
compressed   positions[p] to positions[p + 1]   by searching             its segment
singleton    the parent's own run               by searching             its segment
"""

from dataclasses import dataclass, replace

from sparsenb.emission.checks import check_coordinate, check_segment
from sparsenb.emission.parameters import Parameters
from sparsenb.emission.scope import Cursor, Scope
from sparsenb.emission.segments import Segment
from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Value
from sparsenb.ir.types import INDEX
from sparsenb.notation.expression import Expr
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access
from sparsenb.planning.absence import live_accesses
from sparsenb.planning.plan import Nest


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
    def __init__(self, builder: Builder, parameters: Parameters, nest: Nest) -> None:
        self.builder = builder
        self.parameters = parameters
        self.nest = nest

    def roots(self) -> Scope:
        root = Cursor(0, self.builder.constant(0), self.builder.truth(True))
        return Scope({access: root for access in self.nest.expression.accesses if access.is_sparse})

    def subscript(self, subscript: Subscript, scope: Scope, without: Index | None = None) -> Value:
        b = self.builder
        terms = [(scope.coordinates[index], n) for index, n in subscript.terms if index != without]
        terms += [(self.parameters.integer(name), n) for name, n in subscript.inputs]
        return b.combine("add", [*(b.mul(v, n) for v, n in terms), b.constant(subscript.offset)])

    def bounds(self, index: Index, scope: Scope) -> tuple[Value, Value]:
        return scope.tiles.get(index) or (self.builder.constant(0), self.parameters.extent(index))

    def iterator(self, access: Access, index: Index, scope: Scope) -> Iterator:
        depth = scope.cursors[access].depth
        level, subscript = access.levels[depth]
        segment = self._segment(access, scope.cursors[access])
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
        """Takes cursors through the levels whose subscripts are known. Did any need a search?"""
        moved, searched = {}, False
        for access in live_accesses(expression, scope.absent):
            cursor = scope.cursors.get(access)
            for level, subscript in access.levels[cursor.depth :] if cursor else ():
                if cursor is None or any(i not in scope.coordinates for i in subscript.indices):
                    break
                locate = self._search if level.is_sparse else self._locate
                moved[access] = cursor = locate(access, cursor, self.subscript(subscript, scope))
                searched |= level.is_sparse
        return scope.moved(moved), searched

    def _locate(self, access: Access, parent: Cursor, coordinate: Value) -> Cursor:
        position = coordinate
        if parent.depth:
            size = self.parameters.level_size(access, parent.depth)
            position = self.builder.add(self.builder.mul(parent.position, size), coordinate)
        return Cursor(parent.depth + 1, position, parent.present)

    def _search(self, access: Access, parent: Cursor, coordinate: Value) -> Cursor:
        segment = self._segment(access, parent)
        position = segment.seek(segment.first, coordinate)
        found = named(segment.holds(position, coordinate), f"has_{access.name}")
        is_unique = access.format.levels[parent.depth].unique
        end = None if is_unique else segment.run_end(position, coordinate)
        return Cursor(parent.depth + 1, position, found, end)

    def _segment(self, access: Access, parent: Cursor) -> Segment:
        b, arrays = self.builder, self.parameters.arrays[access.name]
        coordinates = arrays.coordinates[parent.depth]
        if parent.depth not in arrays.positions:
            assert parent.end is not None
            return Segment(b, access.name, coordinates, parent.position, parent.end)
        # An absent parent reads positions[0] twice, which makes an empty segment.
        with b.at(tensor=access.name):
            first, last = (
                b.cast(b.load(arrays.positions[parent.depth], at, role="positions"), INDEX)
                for at in (b.select(parent.present, b.add(parent.position, n), 0) for n in (0, 1))
            )
        if arrays.checked:
            check_segment(b, access.name, first, last, coordinates)
        return Segment(b, access.name, coordinates, first, last)
