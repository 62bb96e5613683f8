"""Unroll-and-jam for a sparse loop with a dense sum inside it.

It unrolls the loop and fuses the copies of the sum, which then share the loads of `U` and the cost
of their loop. Each sum keeps its order, and so its bits:

    for p:                                 for p step 4:
      s = sum k: U[i,k] * X[j,k]     =>      s0, ..., s3 = sum k: U[i,k] * X[j0,k], ...
      S[p] = A[p] * s                        S[p] = A[p] * s0; ...
"""

from collections.abc import Sequence

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value, defined_inside
from sparsenb.ir.opcodes import LOOPS, WRITES
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import is_sparse_loop
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning
from sparsenb.transforms.loops.jam import copies_of, fuse
from sparsenb.transforms.loops.prefetch import prefetch_stream, streamed_arrays


def unroll_and_jam(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    if tuning.jam_factor == 1 or not any(_dense_sum(op, tuning) for op in function.walk()):
        return function, []
    return _Jammer(Builder(function.name), tuning).decided(function)


class _Jammer(DecidingRewriter):
    def __init__(self, builder: Builder, tuning: Tuning) -> None:
        super().__init__(builder)
        self.tuning, self.times = tuning, tuning.jam_factor

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (inner := _dense_sum(op, self.tuning)):
            return super().rewrite(op)
        reason = f"Its entries go through the sum inside it {self.times} at a time, sharing loads."
        self.decide("interleave", op, "jammed", reason)
        b, (body,) = self.builder, op.blocks
        lower, upper, _, *initial = self.all_new(op.operands)
        end = b.add(lower, b.op("and", b.sub(upper, lower), -self.times))

        def several(first: Value, *carried: Value) -> Values:
            return self.several(op, inner, first, carried)

        def single(*values: Value) -> Values:
            return self.inline(body, values)

        name = body.arguments[0].name
        carried = b.for_(lower, end, several, initial, self.times, name, **op.attrs)
        return b.for_(end, upper, single, carried, name=name, **op.attrs)

    def several(self, loop: Op, inner: Op, first: Value, carried: Values) -> Values:
        """Builds the iterations from `first` on, with one copy of `inner` for them all."""
        b, (body,) = self.builder, loop.blocks
        place, copies = body.ops.index(inner), copies_of(self, loop, first, self.times)
        for array in streamed_arrays(loop):
            prefetch_stream(b, self.tuning, self.new(array), first, self.times)
        for copy in copies:
            for op in body.ops[:place]:
                copy.visit(op)
        fuse(inner, copies)
        for copy in copies:
            copy.mapping.update(zip(body.arguments[1:], carried))
            for op in body.ops[place + 1 : -1]:
                copy.visit(op)
            carried = copy.all_new(body.terminator.operands)
        return carried


def _dense_sum(loop: Op, tuning: Tuning) -> Op | None:
    """The one loop inside a sparse one, if it is a short sum with fixed bounds."""
    if not is_sparse_loop(loop) or not loop.attrs.get("independent"):
        return None
    (body,), inside = loop.blocks, defined_inside(loop)
    loops = [op for op in body.walk() if op.name in LOOPS]
    if len(loops) != 1 or loops[0] not in body.ops:
        return None
    (inner,) = loops
    is_short_sum = len(inner.results) == 1 and len(inner.blocks[0].ops) <= tuning.jam_max_ops
    if not (is_short_sum and inner.attrs.get("dense") and inner.operands[1].constant is None):
        return None
    # What comes first runs for all the entries before the rest runs for any.
    early = [each for op in body.ops[: body.ops.index(inner) + 1] for each in op.walk()]
    changing = {*body.arguments[1:], *(op.operands[1] for op in body.walk() if op.name in WRITES)}
    must_wait = any(changing.intersection(op.operands) for op in early if op.name != "prefetch")
    return inner if not must_wait and inside.isdisjoint(inner.operands[:3]) else None
