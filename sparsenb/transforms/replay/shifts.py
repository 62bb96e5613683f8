"""Tests whether a row is an earlier one *shifted*, with one number added to each coordinate.

    row 7    2  6  7  8  12
    row 8    3  7  8  9  13         shifted by 1, as in a stencil or a band
    row 9    3  7  8  9  13         shifted by 0, as where a mesh's node has several unknowns

The coordinates are compared a whole register at a time, so rows at an array's very end never count.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Op, Value
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import position_read, uncast
from sparsenb.ir.types import I32, I64, INDEX
from sparsenb.support.hardware import Hardware
from sparsenb.transforms.vector.lane_moves import bits_of, load_whole, low_bits
from sparsenb.transforms.vector.widen import broadcast

SHIFT_BITS = 7  # so that a shift and a flag fit in one byte


class Matrix(NamedTuple):
    """The index arrays of a compressed level."""

    positions: Value
    coordinates: Value


def matrix_of(coordinates: Value, ends: Values, row: Value) -> Matrix | None:
    """The operand of which the coordinates between two `ends` are this row, if there is one."""
    start, end = map(position_read, ends)
    if not start or not end or start.operands[1] is not row or coordinates.op:
        return None
    after = uncast(end.operands[1])
    is_next = after and after.name == "add" and after.operands[0] is row
    return Matrix(start.operands[0], coordinates) if is_next else None


@dataclass(frozen=True)
class RowPair:
    """A row of a matrix and an earlier one, as ranges of its coordinates."""

    builder: Builder
    coordinates: Value
    first: Value
    last: Value
    old_first: Value
    old_last: Value

    @staticmethod
    def of(rewriter: Rewriter, matrix: Matrix, row: Value, old: Value | None = None) -> RowPair:
        """Without an `old` row, it is the one before, which for row 0 is empty."""
        b, (positions, coordinates) = rewriter.builder, rewriter.all_new(matrix)
        before = (old, b.add(old, 1)) if old else (b.op("max", b.sub(row, 1), 0), row)
        ends = (b.cast(b.load(positions, at), INDEX) for at in (row, b.add(row, 1), *before))
        return RowPair(b, coordinates, *ends)

    @property
    def length(self) -> Value:
        return self.builder.sub(self.last, self.first)

    @property
    def growth(self) -> Value:
        """How much longer the row is than the old one."""
        return self.builder.sub(self.length, self.builder.sub(self.old_last, self.old_first))

    def at(self, position: Value) -> Value:
        return self.builder.cast(self.builder.load(self.coordinates, position), INDEX)

    def last_shift(self) -> Value:
        """How far apart the rows' last coordinates are. It is arbitrary if they have none."""
        b = self.builder
        new, old = (self.at(b.op("max", b.sub(end, 1), 0)) for end in (self.last, self.old_last))
        return b.sub(new, old)

    def mismatches(self, shift: Value, hardware: Hardware) -> Value:
        """Zero if the row is the old one shifted by this much."""
        b, length, dtype = self.builder, self.length, self.coordinates.type.element.dtype
        type = I32 if dtype == I32.dtype or dtype.itemsize < 4 else I64  # holds any difference
        lanes = hardware.vector_bits // (8 * type.dtype.itemsize)
        wanted = broadcast(b, b.cast(shift, type), lanes)

        def compare(done: Value, found: Value) -> Values:
            new, old = (
                b.cast(load_whole(b, self.coordinates, b.add(first, done), lanes), type)
                for first in (self.first, self.old_first)
            )
            inside = low_bits(b, b.op("min", b.sub(length, done), lanes))
            differing = b.op("and", bits_of(b, b.op("ne", b.sub(new, old), wanted)), inside)
            return [b.op("or", found, b.cast(differing, INDEX))]

        reach = b.add(b.op("max", self.last, self.old_last), lanes)
        overruns = b.op("shr", b.sub(b.dim(self.coordinates), reach), 63)
        refused = b.op("or", self.growth, overruns)
        count = b.select(b.op("eq", refused, 0), length, 0)
        return b.for_(0, count, compare, [refused], lanes, "done", brief=True)[0]


def shift_if(b: Builder, shift: Value, hints: Values, mismatches: Callable[[], Value]) -> Value:
    """The shift if it is small, and if the `hints` and then the `mismatches` are zero. Else -1.

    The hints are cheap, and make one branch, which irregular rows all take alike.
    """
    doubts = b.combine("or", [b.op("shr", shift, SHIFT_BITS), *hints])

    def compared() -> Values:
        return [b.select(b.op("eq", mismatches(), 0), shift, -1)]

    return b.if_(b.op("eq", doubts, 0), compared, lambda: [b.constant(-1)])[0]


class Memo:
    """A worker's notes on the last row that it did, in its own part of an array."""

    HEAD = 16  # elements, so that workers share no cache line

    def __init__(self, builder: Builder, array: Value, size: int) -> None:
        self.builder, self.array = builder, array
        self.start = builder.mul(builder.worker(), size)

    def read(self, place: Value | int) -> Value:
        b = self.builder
        return b.cast(b.load(self.array, b.add(self.start, place)), INDEX)

    def write(self, place: Value | int, value: Value) -> None:
        b = self.builder
        b.store(b.cast(value, I64), self.array, b.add(self.start, place))


NEXT_ROW, LENGTH, DISTANCE = range(3)  # places in a memo


class Row(NamedTuple):
    """The row at hand. It `follows` if it has a shift, and the memo is of the row before it."""

    number: Value
    memo: Memo
    shift: Value
    follows: Value
    shifts_ahead: Callable[[int], Value]  # whether so many rows after it all have one


class RowPattern(ABC):
    """The loop `op` finds the coordinates of a result's row, from some rows of `matrices`.

    Its one result is a count of entries. Shifting all those rows alike would shift its row.
    """

    op: Op
    matrices: Sequence[Matrix]
    memo_size = Memo.HEAD

    @abstractmethod
    def shift(self, rewriter: Rewriter, row: Value, hardware: Hardware) -> Value:
        """Builds the shift from the row before, or -1 if this one does not repeat it."""

    @abstractmethod
    def fill(self, rewriter: Rewriter, row: Row) -> dict[Op, Callable[[], Values]]:
        """What to build in place of each operation that fills the row."""
