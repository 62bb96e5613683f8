"""Spares a sparse result's row its symbolic work, if it is the row before it, shifted.

That is so in stencils, bands and regular meshes, wherever each operand's rows are shifted alike.

    count, for each i:   shifts[i] = how far row i is from row i - 1, if it repeats that one
                         its length is then the last row's
    fill, for each i:    if it has a shift: replay the last row; else: the loops as they were

Each worker keeps a memo of the last row that it did, so rows may still run in any order.
"""

from collections.abc import Callable, Sequence
from functools import partial

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import initial_values, loop_ranges
from sparsenb.ir.types import I64, INDEX, U8
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Hardware
from sparsenb.transforms.replay.merges import MergedRow
from sparsenb.transforms.replay.products import ProductRow
from sparsenb.transforms.replay.shifts import LENGTH, NEXT_ROW, Memo, Row, RowPattern

_REASON = "A row that repeats the last one with its coordinates shifted reuses its pattern."
_PADDING = 8  # rows with no shift after the last, to look ahead into


def replay_rows(function: Function, hardware: Hardware) -> tuple[Function, list[Decision]]:
    found = {loop: own for loop in function.entry.ops if (own := _pattern_in(loop))}
    if len(found) != 2:
        return function, []
    count, fill = found.values()
    if count.op.origin.housekeeping != "count" or count.matrices != fill.matrices:
        return function, []
    replayer = _Replayer(Builder(function.name), found, hardware)
    replayer.decide("replay", fill.op, "shifted rows", _REASON)
    return replayer.run(function), replayer.decisions


def _pattern_in(loop: Op) -> RowPattern | None:
    """What finds each row's coordinates, in a loop over the rows of operands that are trusted."""
    if loop.name != "parallel" or len(loop_ranges(loop)) != 1:
        return None
    if any(op.origin.housekeeping == "check" for op in loop.walk() if op.name == "assert"):
        return None
    (body,), (row,) = loop.blocks, loop.blocks[0].arguments
    matches = (MergedRow.match(op, row) or ProductRow.match(op, row, body) for op in body.ops)
    return next(filter(None, matches), None)


class _Replayer(DecidingRewriter):
    def __init__(self, builder: Builder, found: dict[Op, RowPattern], hardware: Hardware) -> None:
        super().__init__(builder)
        self.found, self.hardware = found, hardware
        self.shifts: Value | None = None  # for each row, its shift plus 1, or 0 if it has none
        self.replacements: dict[Op, Callable[[], Values]] = {}

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op in self.found:
            self.prepare(op, self.found[op])
        return self.replacements.pop(op, partial(super().rewrite, op))()

    def prepare(self, loop: Op, pattern: RowPattern) -> None:
        """Allocates what the loop over rows needs, and says what will replace its pattern."""
        b, ((row, _, rows, _),) = self.builder, loop_ranges(loop)
        build = self.fill if self.shifts else self.count
        size = pattern.memo_size if self.shifts else Memo.HEAD
        with b.at(housekeeping="replay"):
            memos = b.alloc(I64, [b.mul(b.threads(), size)], "memos", zeroed=True)
            if not self.shifts:
                self.shifts = b.alloc(U8, [b.add(self.new(rows), _PADDING)], "shifts", zeroed=True)
        self.replacements[pattern.op] = lambda: build(pattern, self.new(row), Memo(b, memos, size))

    def count(self, pattern: RowPattern, number: Value, memo: Memo) -> Values:
        assert self.shifts
        b, shift = self.builder, pattern.shift(self, number, self.hardware)
        b.store(b.cast(b.add(shift, 1), U8), self.shifts, number)
        start = self.new(initial_values(pattern.op)[0])
        (end,) = b.if_(
            self.follows(number, shift, memo),
            lambda: [b.add(start, memo.read(LENGTH))],
            lambda: self.copy(pattern.op).results,
        )
        memo.write(NEXT_ROW, b.add(number, 1))
        memo.write(LENGTH, b.sub(end, start))
        return [end]

    def fill(self, pattern: RowPattern, number: Value, memo: Memo) -> Values:
        b = self.builder

        def shift(ahead: int) -> Value:
            assert self.shifts
            return b.sub(b.cast(b.load(self.shifts, b.add(number, ahead)), INDEX), 1)

        def shifts_ahead(rows: int) -> Value:
            return b.op("ge", b.combine("or", [shift(1 + n) for n in range(rows)]), 0)

        own = shift(0)
        row = Row(number, memo, own, self.follows(number, own, memo), shifts_ahead)
        self.replacements |= pattern.fill(self, row)
        return self.replacements.pop(pattern.op)()

    def follows(self, number: Value, shift: Value, memo: Memo) -> Value:
        """Whether the row has a shift, and comes just after the one that the memo is of."""
        b = self.builder
        return b.op("and", b.op("ge", shift, 0), b.op("eq", memo.read(NEXT_ROW), number))
