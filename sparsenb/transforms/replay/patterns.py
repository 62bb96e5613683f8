"""What the kinds of row that can be replayed have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Op, Value
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import I64, INDEX
from sparsenb.transforms.replay.shifts import Matrix, Shifts

Replacements = dict[Op, Callable[[], Values]]  # what to build in place of some operations


class Memo:
    """A worker's notes on the last row that it did, in its own part of an array."""

    NEXT_ROW, LENGTH, DISTANCE = range(3)  # their places
    HEAD = 16  # elements, so that workers share no cache line

    def __init__(self, builder: Builder, array: Value, size: int) -> None:
        self.builder, self.array = builder, array
        self.start = builder.mul(builder.worker(), size)

    def __getitem__(self, place: Value | int) -> Value:
        b = self.builder
        return b.cast(b.load(self.array, b.add(self.start, place)), INDEX)

    def __setitem__(self, place: Value | int, value: Value) -> None:
        b = self.builder
        b.store(b.cast(value, I64), self.array, b.add(self.start, place))


class ResultRow(NamedTuple):
    """The result's row at hand, with the shifts of all its rows."""

    number: Value
    shifts: Shifts
    memo: Memo

    def follows(self) -> Value:
        """Whether it has a shift, and the memo is of the row before it."""
        b = self.memo.builder
        is_next = b.op("eq", self.memo[Memo.NEXT_ROW], self.number)
        return b.op("and", b.op("ge", self.shifts[self.number], 0), is_next)

    def remember(self, length: Value) -> None:
        self.memo[Memo.NEXT_ROW] = self.memo.builder.add(self.number, 1)
        self.memo[Memo.LENGTH] = length


class RowPattern(ABC):
    """The loop `op` finds the coordinates of a result's row, and gives the count of entries.

    They come from rows of the `inspected` matrices. Shifting those alike would shift them too.
    """

    op: Op
    inspected: Sequence[Matrix]
    memo_size = Memo.HEAD

    def plain_copy(self, rewriter: Rewriter) -> Values:
        """A copy of the loop that later passes leave alone, so that it is quick to compile."""
        copy = rewriter.copy(self.op)
        for op in copy.walk():
            if op.name == "merge":
                op.attrs["brief"] = True
            op.attrs.pop("dense", None)
        return copy.results

    @abstractmethod
    def shift(self, rewriter: Rewriter, row: Value, shifts: Mapping[Matrix, Shifts]) -> Value:
        """Builds the shift of the result's row, or -1 if it may have none."""

    @abstractmethod
    def fill(self, rewriter: Rewriter, row: ResultRow) -> Replacements:
        """Builds nothing but tests, and says how to fill the row."""
