"""Loop unrolling and unroll-and-jam, for loops over the entries of a sparse row.

Unrolling writes out several iterations of a short loop that cannot use lanes, such as a scatter.
A short row takes only the second line, in which no branch goes back:

    for p in a..b: body(p)     =>     for p in a..m step 4: body(p); ...; body(p + 3)
                                      if m < b: body(m); if m + 1 < b: body(m + 1); ...

Unroll-and-jam unrolls a loop and fuses the copies of the dense sum inside it. They share the loads
of `U` and the cost of the loop. Each sum keeps its order, and so its bits:

    for p:                                 for p step 4:
      s = sum k: U[i,k] * X[j,k]     =>      s0, ..., s3 = sum k: U[i,k] * X[j0,k], ...
      S[p] = A[p] * s                        S[p] = A[p] * s0; ...
"""

from collections.abc import Sequence

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value, defined_inside
from sparsenb.ir.opcodes import LOOPS, WRITES
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import is_picked_row, is_sparse_loop
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning
from sparsenb.transforms.loops.jam import copies_of, fuse
from sparsenb.transforms.loops.prefetch import prefetch_stream, streamed_arrays


def unroll(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    if tuning.unroll_factor == 1 or not any(_is_short(op, tuning) for op in function.walk()):
        return function, []
    unroller = _Unroller(Builder(function.name), tuning)
    return unroller.run(function), unroller.decisions


def _is_short(loop: Op, tuning: Tuning) -> bool:
    """Whether this is a sparse loop with a short body that has no branches."""
    if not is_sparse_loop(loop) or is_picked_row(loop):
        return False
    ops = loop.blocks[0].ops
    is_straight = len(ops) <= tuning.unroll_max_ops and not any(op.blocks for op in ops)
    return is_straight and bool(streamed_arrays(loop))


class _Unroller(DecidingRewriter):
    def __init__(self, builder: Builder, tuning: Tuning) -> None:
        super().__init__(builder)
        self.tuning = tuning

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not _is_short(op, self.tuning):
            return super().rewrite(op)
        times, least = self.tuning.unroll_factor, self.tuning.unroll_min_trips
        reason = f"Its body is written out {times} times, so that fewer branches are taken."
        self.decide("unroll", op, "unrolled", reason)
        b, (body,) = self.builder, op.blocks
        lower, upper, _, *initial = self.all_new(op.operands)
        name, count = body.arguments[0].name, b.sub(upper, lower)
        # A workspace's terms come from rows here and there, so what follows one is seldom wanted.
        streams = [] if any(each.attrs.get("marks") for each in body.ops) else streamed_arrays(op)

        def several(first: Value, *values: Value) -> Values:
            for array in streams:
                prefetch_stream(b, self.tuning, self.new(array), first, times)
            carried = list(values)
            for offset in range(times):
                carried = self.inline(body, [b.add(first, offset), *carried])
            return carried

        def whole_steps() -> Values:
            end = b.add(lower, b.op("and", count, -times))
            return [end, *b.for_(lower, end, several, initial, times, name, label=op.label)]

        def rest(at: Value, carried: Values, most: int) -> Values:
            def go_on() -> Values:
                return rest(b.add(at, 1), self.inline(body, [at, *carried]), most - 1)

            return b.if_(b.op("lt", at, upper), go_on, lambda: carried) if most else carried

        middle, *carried = b.if_(b.op("ge", count, least), whole_steps, lambda: [lower, *initial])
        return rest(middle, carried, least - 1)


def unroll_and_jam(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    if tuning.jam_factor == 1 or not any(_dense_sum(op, tuning) for op in function.walk()):
        return function, []
    jammer = _Jammer(Builder(function.name), tuning)
    return jammer.run(function), jammer.decisions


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
