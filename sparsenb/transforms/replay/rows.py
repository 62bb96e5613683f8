"""Spares a sparse result's row its symbolic work, if it is the row before it, shifted.

That is so in stencils, bands and regular meshes, wherever each operand's rows are shifted alike.

    inspect   find the shifts of the operands' rows
    count     derive each row's own shift from those. If it has one, it is as long as the last row
    fill      replay the last row if this one has a shift, or else run the loops as they were

Each worker keeps a memo of the last row that it did, so rows may still run in any order.
"""

from collections.abc import Sequence
from functools import partial

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import initial_values, loop_ranges
from sparsenb.ir.types import I64
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Hardware, Tuning
from sparsenb.transforms.replay.merges import MergedRow
from sparsenb.transforms.replay.patterns import Memo, Replacements, ResultRow, RowPattern
from sparsenb.transforms.replay.products import ProductRow
from sparsenb.transforms.replay.shifts import Shifts, inspect

_REASON = "A row that repeats the last one with its coordinates shifted reuses its pattern."


def replay_rows(function: Function, hardware: Hardware) -> tuple[Function, list[Decision]]:
    loops = function.entry.ops
    found = {loop: own for loop in loops if (own := _pattern_in(loop, hardware.tuning))}
    if len(found) != 2:
        return function, []
    count, fill = found.values()
    if count.op.origin.housekeeping != "count" or count.inspected != fill.inspected:
        return function, []
    replayer = _Replayer(Builder(function.name), found, hardware)
    replayer.decide("replay", fill.op, "shifted rows", _REASON)
    return replayer.run(function), replayer.decisions


def _pattern_in(loop: Op, tuning: Tuning) -> RowPattern | None:
    """What finds each row's coordinates, in a loop over the rows of operands that are trusted."""
    if loop.name != "parallel" or len(loop_ranges(loop)) != 1:
        return None
    if any(op.origin.housekeeping == "check" for op in loop.walk() if op.name == "assert"):
        return None
    (body,), (row,) = loop.blocks, loop.blocks[0].arguments
    for op in body.ops:
        if pattern := MergedRow.match(op, row, tuning) or ProductRow.match(op, row, body):
            return pattern
    return None


class _Replayer(DecidingRewriter):
    def __init__(self, builder: Builder, found: dict[Op, RowPattern], hardware: Hardware) -> None:
        super().__init__(builder)
        self.found, self.hardware = found, hardware
        self.replacements: Replacements = {}

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op in self.found:
            with self.builder.at(housekeeping="replay"):
                self.prepare(op, self.found[op])
        return self.replacements.pop(op, partial(super().rewrite, op))()

    def prepare(self, loop: Op, pattern: RowPattern) -> None:
        """Builds what must come before a loop over rows, and says what replaces its pattern."""
        b, ((number, _, rows, _),) = self.builder, loop_ranges(loop)
        is_count = pattern.op.origin.housekeeping == "count"
        if is_count:
            self.inspected = inspect(self, pattern.inspected, self.hardware)
            self.shifts = Shifts(b, self.new(rows))
        build, size = (self.count, Memo.HEAD) if is_count else (self.fill, pattern.memo_size)
        memos = b.alloc(I64, [b.mul(b.threads(), size)], "memos", zeroed=True)

        def replacement() -> Values:
            return build(pattern, ResultRow(self.new(number), self.shifts, Memo(b, memos, size)))

        self.replacements[pattern.op] = replacement

    def count(self, pattern: RowPattern, row: ResultRow) -> Values:
        b, start = self.builder, self.new(initial_values(pattern.op)[0])
        row.shifts[row.number] = pattern.shift(self, row.number, self.inspected)
        (end,) = b.if_(
            row.follows(),
            lambda: [b.add(start, row.memo[Memo.LENGTH])],
            lambda: pattern.plain_copy(self),
        )
        row.remember(b.sub(end, start))
        return [end]

    def fill(self, pattern: RowPattern, row: ResultRow) -> Values:
        self.replacements |= pattern.fill(self, row)
        return self.replacements.pop(pattern.op)()
