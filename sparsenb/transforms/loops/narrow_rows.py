"""Unroll-and-jam for dense rows that are too narrow to pay for a walk along a sparse row each.

    for h:                                     for h step 4:
      for k in 0..3:                             for k in 0..3:
        s = sum p: A[p] * X[j,h,k]       =>        s0, ..., s3 = sum p: A[p] * X[j,h,k], ...
        C[i,h,k] = s                               C[i,h,k] = s0; ...; C[i,h+3,k] = s3

Each sum keeps its order, and so its bits. The loop over `k` then goes on lanes as before.
"""

from collections.abc import Sequence
from functools import partial

from sparsenb.analysis.lanes import Uniformity
from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.opcodes import LIBRARY_MATH, LOOPS, WRITES
from sparsenb.ir.rewriter import DecidingRewriter, Rewriter
from sparsenb.ir.structure import is_sparse_loop
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning
from sparsenb.support.widths import STEP
from sparsenb.transforms.cleanup.simplify import simplify
from sparsenb.transforms.loops.unroll import jammed


def jam_narrow_rows(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    if not any(map(_row_and_sum, function.walk())):
        return function, []
    jammer = _RowJammer(Builder(function.name), tuning.jammed_rows)
    # The copies must share their reads of the sparse row before prefetches are planned for each.
    return simplify(jammer.run(function)), jammer.decisions


def _row_and_sum(loop: Op) -> tuple[Op, Op] | None:
    """The loop along a narrow row and the sparse sum in it, if every iteration walks one row."""
    if not _is_dense_sweep(loop):
        return None
    loops = [op for op in loop.blocks[0].walk() if op.name in LOOPS]
    if len(loops) != 2 or loops[0] not in loop.blocks[0].ops:
        return None
    row, total = loops
    width = row.attrs.get("width")
    if not (_is_dense_sweep(row) and width and width.most <= STEP and total in row.blocks[0].ops):
        return None
    if not is_sparse_loop(total) or len(total.results) != 1:
        return None
    if Uniformity(loop).varies(*row.operands, *total.operands[:3]):
        return None
    # All that precedes the sums runs for several rows before the rest runs for any.
    late = {op for each in _after(total, row) for op in each.walk()}
    is_early_write = any(op.name in WRITES and op not in late for op in loop.walk())
    is_long = any(op.name in LIBRARY_MATH for op in total.walk())
    return None if is_early_write or is_long or _after(row, loop) else (row, total)


def _is_dense_sweep(op: Op) -> bool:
    """Whether this is a dense `for` whose iterations may run in any order, and carry nothing."""
    is_dense = op.name == "for" and op.attrs.get("dense") and op.operands[2].constant == 1
    return bool(is_dense and op.attrs.get("independent") and not op.results)


def _before(op: Op, loop: Op) -> list[Op]:
    ops = loop.blocks[0].ops
    return ops[: ops.index(op)]


def _after(op: Op, loop: Op) -> list[Op]:
    ops = loop.blocks[0].ops
    return ops[ops.index(op) + 1 : -1]


class _RowJammer(DecidingRewriter):
    def __init__(self, builder: Builder, times: int) -> None:
        super().__init__(builder)
        self.times = times

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (found := _row_and_sum(op)):
            return super().rewrite(op)
        b, (lower, upper, _) = self.builder, self.all_new(op.operands)
        reason = f"Up to {self.times} of its iterations share each walk along the sparse row."
        self.decide("interleave", op, "jammed", reason)
        if (known := op.attrs.get("width")) and known.least == known.most:
            upper = b.constant(known.most)  # so that only one group is built
        end = b.add(lower, b.op("and", b.sub(upper, lower), -self.times))
        name = op.blocks[0].arguments[0].name

        def group(first: Value, count: int = self.times) -> None:
            self.several(op, *found, [b.add(first, offset) for offset in range(count)])

        whole_groups = partial(b.for_, lower, end, group, step=self.times, name=name)
        b.if_(b.op("lt", lower, end), partial(whole_groups, label=op.label))
        for count in range(1, self.times):
            b.if_(b.op("eq", b.sub(upper, end), count), partial(group, end, count))
        return []

    def several(self, loop: Op, row: Op, total: Op, iterations: Values) -> None:
        """Builds some iterations of `loop`, with one copy of `row` and of `total` for them all."""
        b, copies = self.builder, [Rewriter(self.builder) for _ in iterations]
        for copy, iteration in zip(copies, iterations):
            copy.mapping = self.mapping | {loop.blocks[0].arguments[0]: iteration}
            for op in _before(row, loop):
                copy.visit(op)

        def element(column: Value) -> None:
            for copy in copies:
                copy.mapping[row.blocks[0].arguments[0]] = column
                for op in _before(total, row):
                    copy.visit(op)
            for copy, own in zip(copies, jammed(b, total, copies)):
                copy.mapping[total.result] = own
                for op in _after(total, row):
                    copy.visit(op)

        lower, upper, _ = copies[0].all_new(row.operands)
        b.for_(lower, upper, element, name=row.blocks[0].arguments[0].name, **row.attrs)
