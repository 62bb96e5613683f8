"""The inspector: it finds each row of a matrix that is the row before it, *shifted*.

    row 7    2  6  7  8  12
    row 8    3  7  8  9  13         shifted by 1, as in a stencil or a band
    row 9    3  7  8  9  13         shifted by 0, as where a mesh's node has several unknowns

One comparison on vector lanes runs on through all the rows that have the same length and shift.
It gives up early on a block of irregular rows, so those cost next to nothing.
An empty row never has a shift, and nor does a very long one.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Value
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import position_read, uncast
from sparsenb.ir.types import I32, I64, INDEX, U8, U64
from sparsenb.support.hardware import Hardware
from sparsenb.support.records import record
from sparsenb.transforms.vector.lane_moves import bits_of, load_whole
from sparsenb.transforms.vector.widen import broadcast

_BLOCK, _PATIENCE = 512, 16  # a block of so many rows is left after so many in turn have no shift
_PADDING = 8  # rows with no shift after the last, to look ahead into


class Matrix(NamedTuple):
    """The index arrays of a compressed level."""

    positions: Value
    coordinates: Value

    def position(self, b: Builder, row: Value) -> Value:
        return b.cast(b.load(self.positions, row), INDEX)

    def coordinate(self, b: Builder, position: Value) -> Value:
        return b.cast(b.load(self.coordinates, position), INDEX)


def matrix_of(coordinates: Value, ends: Values, row: Value) -> Matrix | None:
    """The operand of which the coordinates between two `ends` are this row, if there is one."""
    start, end = map(position_read, ends)
    if not start or not end or start.operands[1] is not row or coordinates.op:
        return None
    after = uncast(end.operands[1])
    is_next = after and after.name == "add" and after.operands[0] is row
    return Matrix(start.operands[0], coordinates) if is_next else None


class Shifts:
    """An array with each row's shift, which is below `LIMIT`, or -1 if it has none."""

    LIMIT = 255  # a byte holds the shift plus 1, so a new array has none

    def __init__(self, builder: Builder, rows: Value) -> None:
        self.builder = builder
        self.array = builder.alloc(U8, [builder.add(rows, _PADDING)], "shifts", zeroed=True)

    def __getitem__(self, row: Value) -> Value:
        b = self.builder
        return b.sub(b.cast(b.load(self.array, row), INDEX), 1)

    def __setitem__(self, row: Value, shift: Value) -> None:
        b = self.builder
        b.store(b.cast(b.add(shift, 1), U8), self.array, row)


def inspect(
    rewriter: Rewriter, matrices: Iterable[Matrix], hardware: Hardware
) -> dict[Matrix, Shifts]:
    """Builds a parallel loop that finds the shifts of some of the old function's matrices."""
    b, inspectors = rewriter.builder, {}
    for old in dict.fromkeys(matrices):
        matrix = Matrix(*rewriter.all_new(old))
        rows = b.sub(b.dim(matrix.positions), 1)
        inspectors[old] = _Inspector(b, matrix, rows, Shifts(b, rows), hardware)

    def block(number: Value) -> None:
        for inspector in inspectors.values():
            inspector.block(b.mul(number, _BLOCK))

    rows = b.combine("max", [inspector.rows for inspector in inspectors.values()])
    b.parallel(b.add(b.op("div", rows, _BLOCK), 1), block, "block")
    b.block.ops[-1].attrs["work"] = 4 * _BLOCK
    return {old: inspector.shifts for old, inspector in inspectors.items()}


@record
class _Inspector:
    builder: Builder
    matrix: Matrix
    rows: Value
    shifts: Shifts
    hardware: Hardware

    def block(self, first: Value) -> None:
        b = self.builder
        end = b.op("min", b.add(first, _BLOCK), self.rows)

        def step(row: Value, stop: Value) -> Values:
            after = self.run(row, end)
            later = b.select(
                b.op("gt", after, row), b.op("min", b.add(after, _PATIENCE), end), stop
            )
            return [b.op("max", after, b.add(row, 1)), later]

        initial = [b.op("max", first, 1), b.op("min", b.add(first, _PATIENCE), end)]
        b.while_(initial, partial(b.op, "lt"), step, brief=True)

    def run(self, row: Value, end: Value) -> Value:
        """Notes the rows from this one on that have one shift, and returns the next row."""
        b, matrix = self.builder, self.matrix
        before, first, last = (matrix.position(b, b.add(row, n)) for n in (-1, 0, 1))
        length = b.sub(last, first)

        def noted() -> Values:
            shift = b.sub(matrix.coordinate(b, first), matrix.coordinate(b, before))
            limit = b.select(b.op("below", shift, Shifts.LIMIT), matrix.position(b, end), first)
            matched = self.matching_end(first, limit, length, shift)

            def matches(row: Value, last: Value) -> Value:
                is_next = b.op("eq", matrix.position(b, b.op("min", b.add(row, 1), end)), last)
                return b.op("and", is_next, b.op("le", last, matched))

            def note(row: Value, last: Value) -> Values:
                self.shifts[row] = shift
                return [b.add(row, 1), b.add(last, length)]

            return b.while_([row, last], matches, note, brief=True)[:1]

        is_alike = b.op("eq", length, b.sub(first, before))
        fits = b.op("below", b.sub(length, 1), self.hardware.tuning.replay_max_length)
        return b.if_(b.op("and", is_alike, fits), noted, lambda: [row])[0]

    def matching_end(self, first: Value, limit: Value, back: Value, shift: Value) -> Value:
        """The first position whose coordinate is not `shift` more than the one so far `back`.

        It stops near the `limit`, and short of the last register in the array.
        """
        b, coordinates = self.builder, self.matrix.coordinates
        dtype = coordinates.type.element.dtype
        type = I32 if dtype == I32.dtype or dtype.itemsize < 4 else I64  # holds any difference
        lanes = self.hardware.vector_bits // (8 * type.dtype.itemsize)
        wanted = broadcast(b, b.cast(shift, type), lanes)
        limit = b.op("min", limit, b.sub(b.dim(coordinates), lanes))

        def goes_on(position: Value, differing: Value) -> Value:
            return b.op("and", b.op("lt", position, limit), b.op("eq", differing, 0))

        def compare(position: Value, _: Value) -> Values:
            places = position, b.sub(position, back)
            new, old = (b.cast(load_whole(b, coordinates, at, lanes), type) for at in places)
            return [b.add(position, lanes), bits_of(b, b.op("ne", b.sub(new, old), wanted))]

        end, differing = b.while_([first, b.constant(0, U64)], goes_on, compare, brief=True)
        matched = b.cast(b.op("trailing_zeros", b.op("or", differing, 1 << lanes)), INDEX)
        return b.add(b.sub(end, lanes), matched)
