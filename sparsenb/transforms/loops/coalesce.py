"""Loop coalescing: runs consecutive rows as one loop, if an entry's work does not use its row.

    for i in a..b:                            for p in pos[a]..pos[b]:
      for p in pos[i]..pos[i+1]:      =>        S[p] = 2 * A[p]
        S[p] = 2 * A[p]

Short rows then fill whole vectors, and no branch has to guess where a row ends.
"""

from collections.abc import Sequence

from sparsenb.ir.core import Function, Op, Value, defined_inside
from sparsenb.ir.opcodes import POLYNOMIAL_MATH, PURE
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import position_read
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
        lower, upper = self.all_new(op.operands[:2])

        def joined() -> None:
            for bound, at in zip(row.operands, (lower, upper)):
                self.mapping[bound] = b.cast(b.load(self.new(positions), at), INDEX)
            with b.at(**vars(row.origin)):
                self.copy(row).attrs["independent"] = _stays_independent(row)

        return b.if_(b.op("lt", lower, upper), joined)


def _row_loop(loop: Op) -> tuple[Op, Value] | None:
    """The inner loop and its positions array, if `loop` can be coalesced with it."""
    if not _is_simple_for(loop):
        return None
    (body,), outside = loop.blocks, {"load", *PURE}
    rows = [op for op in body.ops[:-1] if op.name not in outside]
    if len(rows) != 1 or not _is_simple_for(rows[0]):
        return None
    (row,), (iv,) = rows, body.arguments
    first, last = map(position_read, row.operands[:2])
    if not (first and last and first.operands == [last.operands[0], iv]):
        return None
    if not _is_successor(last.operands[1], iv):
        return None
    is_long = any(op.name in POLYNOMIAL_MATH for op in row.walk())
    if is_long and row.attrs.get("independent") and not _stays_independent(row):
        return None  # lanes matter more than the ends of rows
    used = {value for op in row.blocks[0].walk() for value in op.operands}
    of_this_row = defined_inside(loop) - defined_inside(row)
    return (row, first.operands[0]) if used.isdisjoint(of_this_row) else None


def _stays_independent(row: Op) -> bool:
    """Whether joined rows may go on lanes. Only its position tells an entry from other rows'."""
    stores = (op for op in row.walk() if op.name == "store")
    is_apart = all(store.operands[2:] == row.blocks[0].arguments for store in stores)
    return is_apart and row.attrs.get("independent", False)


def _is_simple_for(loop: Op) -> bool:
    return loop.name == "for" and not loop.results and loop.operands[2].constant == 1


def _is_successor(value: Value, iv: Value) -> bool:
    step = value.op if value.op and value.op.name == "add" else None
    return bool(step and step.operands[0] is iv and step.operands[1].constant == 1)
