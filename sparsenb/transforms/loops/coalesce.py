"""Loop coalescing: runs consecutive rows as one loop, if an entry's work does not use its row.

    for i in a..b:                            for p in pos[a]..pos[b]:
      for p in pos[i]..pos[i+1]:      =>        S[p] = 2 * A[p]
        S[p] = 2 * A[p]

Short rows then fill whole vectors, and no branch has to guess where a row ends. A total of all
the rows' totals becomes one total, and what else the rows do moves to a loop of its own.
"""

from collections.abc import Sequence

from sparsenb.analysis.reductions import Reduction, continued_totals, recognize
from sparsenb.ir.builder import Values
from sparsenb.ir.core import Function, Op, Value, defined_inside
from sparsenb.ir.opcodes import POLYNOMIAL_MATH, PURE
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import is_unit_for, position_read
from sparsenb.ir.types import INDEX
from sparsenb.support.decisions import Decision


def coalesce_loops(function: Function) -> tuple[Function, list[Decision]]:
    applies = any(map(_row_loop, function.walk()))
    return _Coalescer.apply(function) if applies else (function, [])


class _Coalescer(DecidingRewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (found := _row_loop(op)):
            return super().rewrite(op)
        b, (row, positions) = self.builder, found
        self.decide("rows", op, "joined", "Its rows run as one, since nothing depends on the row.")
        lower, upper, _, *initial = self.all_new(op.operands)
        continued = continued_totals(op, row)

        def joined() -> Values:
            totals = self.without_row(op, row, continued)
            for bound, at in zip(row.operands, (lower, upper)):
                self.mapping[bound] = b.cast(b.load(self.new(positions), at), INDEX)
            with b.at(**vars(row.origin)):
                whole = self.copy(row)
            whole.attrs["independent"] = _stays_independent(row)
            whole.operands[3:] = [totals[total.position] for total in continued]
            for total, result in zip(continued, whole.results):
                totals[total.position] = result
            return totals

        return b.if_(b.op("lt", lower, upper), joined, lambda: initial)

    def without_row(self, loop: Op, row: Op, continued: list[Reduction]) -> list[Value]:
        """Builds a loop for all else that the rows do, such as checking and counting."""
        b, (body,) = self.builder, loop.blocks
        steps = {total.steps[0]: total.partials[0] for total in continued}

        def rest(*arguments: Value) -> Values:
            self.mapping.update(zip(body.arguments, arguments))
            for op in body.ops[:-1]:
                if op in steps:
                    self.mapping[op.result] = self.new(steps[op])
                elif op is not row:
                    self.visit(op)
            return self.all_new(body.terminator.operands)

        lower, upper, _, *initial = self.all_new(loop.operands)
        if len(continued) == len(initial) and all(op.name != "assert" for op in body.ops):
            return initial
        is_reduction = all(isinstance(verdict, Reduction) for verdict in recognize(loop))
        return b.for_(lower, upper, rest, initial, independent=is_reduction)


def _row_loop(loop: Op) -> tuple[Op, Value] | None:
    """The inner loop and its positions array, if `loop` can be coalesced with it."""
    if not is_unit_for(loop):
        return None
    (body,) = loop.blocks
    rows = [op for op in body.ops[:-1] if not _may_run_early(op)]
    if len(rows) != 1 or not is_unit_for(rows[0]):
        return None
    (row,), iv = rows, body.arguments[0]
    first, last = map(position_read, row.operands[:2])
    if not (first and last and first.operands == [last.operands[0], iv]):
        return None
    if not _is_successor(last.operands[1], iv):
        return None
    if len(continued_totals(loop, row)) < len(row.results):
        return None
    is_long = any(op.name in POLYNOMIAL_MATH for op in row.walk())
    if is_long and row.attrs.get("independent") and not _stays_independent(row):
        return None  # lanes matter more than the ends of rows
    used = {value for op in row.blocks[0].walk() for value in op.operands}
    of_this_row = defined_inside(loop) - defined_inside(row)
    return (row, first.operands[0]) if used.isdisjoint(of_this_row) else None


def _may_run_early(op: Op) -> bool:
    """Whether it may run before earlier rows. An assertion that reports where it failed may not."""
    return op.name in PURE or op.name == "load" or (op.name == "assert" and len(op.operands) == 1)


def _stays_independent(row: Op) -> bool:
    """Whether joined rows may go on lanes. Only its position tells an entry from other rows'."""
    stores = (op for op in row.walk() if op.name == "store")
    is_apart = all(store.operands[2:] == row.blocks[0].arguments[:1] for store in stores)
    return is_apart and row.attrs.get("independent", False)


def _is_successor(value: Value, iv: Value) -> bool:
    step = value.op if value.op and value.op.name == "add" else None
    return bool(step and step.operands[0] is iv and step.operands[1].constant == 1)
