"""Unroll and jam: several entries of a sparse row go through one dense sum together.

    for p:                                 for p step 4:
      s = sum k: U[i,k] * X[j,k]     =>      s0, ..., s3 = sum k: U[i,k] * X[j0,k], ...
      S[p] = A[p] * s                        S[p] = A[p] * s0; ...

They share the loads of `U` and the cost of the loop. Each sum keeps its order, and so its bits.
"""

from collections.abc import Sequence

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value, defined_inside
from sparsenb.ir.opcodes import LOOPS, WRITES
from sparsenb.ir.rewriter import DecidingRewriter, Rewriter
from sparsenb.support.decisions import Decision
from sparsenb.transforms.vector.prefetch import stream, walked_arrays

_TIMES = 4
_MOST_OPS = 12  # a longer sum hides the cost of its loop, and needs the registers


def interleave_entries(function: Function) -> tuple[Function, list[Decision]]:
    applies = any(map(_dense_sum, function.walk()))
    return _Interleaver.apply(function) if applies else (function, [])


class _Interleaver(DecidingRewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (inner := _dense_sum(op)):
            return super().rewrite(op)
        reason = f"Its entries go through the sum inside it {_TIMES} at a time, sharing loads."
        self.decide("interleave", op, "jammed", reason)
        b, (body,) = self.builder, op.blocks
        lower, upper, _, *initial = self.all_new(op.operands)
        end = b.add(lower, b.op("and", b.sub(upper, lower), -_TIMES))

        def several(first: Value, *carried: Value) -> Values:
            return self.several(op, inner, first, carried)

        def single(*values: Value) -> Values:
            return self.inline(body, values)

        name = body.arguments[0].name
        carried = b.for_(lower, end, several, initial, _TIMES, name, **op.attrs)
        return b.for_(end, upper, single, carried, name=name, **op.attrs)

    def several(self, loop: Op, inner: Op, first: Value, carried: Values) -> Values:
        b, (body,) = self.builder, loop.blocks
        place, copies = body.ops.index(inner), [Rewriter(b) for _ in range(_TIMES)]
        for array in walked_arrays(loop):
            stream(b, self.new(array), first, _TIMES)
        for number, copy in enumerate(copies):
            copy.mapping = self.mapping | {body.arguments[0]: b.add(first, number)}
            for op in body.ops[:place]:
                copy.visit(op)
        for copy, total in zip(copies, _jammed(b, inner, copies)):
            copy.mapping.update(zip([inner.result, *body.arguments[1:]], [total, *carried]))
            for op in body.ops[place + 1 : -1]:
                copy.visit(op)
            carried = copy.all_new(body.terminator.operands)
        return carried


def _jammed(b: Builder, loop: Op, copies: list[Rewriter]) -> Values:
    """One loop that carries each copy's sum."""
    (body,) = loop.blocks

    def together(iv: Value, *sums: Value) -> Values:
        return [copy.inline(body, [iv, own])[0] for copy, own in zip(copies, sums)]

    lower, upper, step = copies[0].all_new(loop.operands[:3])
    initial = [copy.new(loop.operands[3]) for copy in copies]
    return b.for_(lower, upper, together, initial, step, body.arguments[0].name, **loop.attrs)


def _dense_sum(loop: Op) -> Op | None:
    """The one loop inside a sparse one, if it is a short sum with fixed bounds."""
    if loop.name != "for" or loop.attrs.get("dense", True) or not loop.attrs.get("independent"):
        return None
    (body,), inside = loop.blocks, defined_inside(loop)
    loops = [op for op in body.walk() if op.name in LOOPS]
    if len(loops) != 1 or loops[0] not in body.ops:
        return None
    (inner,) = loops
    is_short_sum = len(inner.results) == 1 and len(inner.blocks[0].ops) <= _MOST_OPS
    if not (is_short_sum and inner.attrs.get("dense") and inner.operands[1].constant is None):
        return None
    # What comes first runs for all the entries before the rest runs for any.
    early = [each for op in body.ops[: body.ops.index(inner) + 1] for each in op.walk()]
    changing = {*body.arguments[1:], *(op.operands[1] for op in body.walk() if op.name in WRITES)}
    must_wait = any(changing.intersection(op.operands) for op in early if op.name != "prefetch")
    return inner if not must_wait and inside.isdisjoint(inner.operands[:3]) else None
