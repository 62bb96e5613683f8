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
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.opcodes import LIBRARY_MATH, LOOPS, WRITES
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import is_dense_loop, is_sparse_loop
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning
from sparsenb.support.widths import STEP
from sparsenb.transforms.cleanup.simplify import simplify
from sparsenb.transforms.loops.jam import copies_of, jam


def jam_narrow_rows(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    if not any(map(_has_narrow_sums, function.walk())):
        return function, []
    jammer = _NarrowRowJammer(Builder(function.name), tuning.jammed_rows)
    # The copies must share their reads of the sparse row before prefetches are planned for each.
    return simplify(jammer.run(function)), jammer.decisions


def _has_narrow_sums(loop: Op) -> bool:
    """Whether each iteration sums a narrow dense row over one and the same sparse row."""
    if not _is_dense_sweep(loop):
        return False
    loops = [op for op in loop.blocks[0].walk() if op.name in LOOPS]
    if len(loops) != 2 or loops[0] not in loop.blocks[0].ops:
        return False
    row, total = loops
    width = row.attrs.get("width")
    if not (_is_dense_sweep(row) and width and width.most <= STEP and total in row.blocks[0].ops):
        return False
    if not is_sparse_loop(total) or len(total.results) != 1:
        return False
    if Uniformity(loop).varies(*row.operands, *total.operands[:3]):
        return False
    # All that precedes the sums runs for several rows before the rest runs for any.
    ops = row.blocks[0].ops
    late = {op for each in ops[ops.index(total) + 1 :] for op in each.walk()}
    is_early_write = any(op.name in WRITES and op not in late for op in loop.walk())
    return not is_early_write and not any(op.name in LIBRARY_MATH for op in total.walk())


def _is_dense_sweep(op: Op) -> bool:
    """Whether this is a dense `for` whose iterations may run in any order, and carry nothing."""
    return is_dense_loop(op) and bool(op.attrs.get("independent")) and not op.results


class _NarrowRowJammer(DecidingRewriter):
    def __init__(self, builder: Builder, times: int) -> None:
        super().__init__(builder)
        self.times = times

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not _has_narrow_sums(op):
            return super().rewrite(op)
        b, (lower, upper, _) = self.builder, self.all_new(op.operands)
        reason = f"Up to {self.times} of its iterations share each walk along the sparse row."
        self.decide("interleave", op, "jammed", reason)
        if (known := op.attrs.get("width")) and known.least == known.most:
            upper = b.constant(known.most)  # so that only one group is built
        end = b.add(lower, b.op("and", b.sub(upper, lower), -self.times))
        name = op.blocks[0].arguments[0].name

        def group(first: Value, count: int = self.times) -> None:
            jam(op.blocks[0], copies_of(self, op, first, count))

        whole_groups = partial(b.for_, lower, end, group, step=self.times, name=name)
        b.if_(b.op("lt", lower, end), partial(whole_groups, label=op.label))
        for count in range(1, self.times):
            b.if_(b.op("eq", b.sub(upper, end), count), partial(group, end, count))
        return []
