"""Loop unrolling, for loops over the entries of a sparse row.

It writes out several iterations of a short loop that cannot use lanes, such as a scatter.
A short row takes only the second line, in which no branch goes back:

    for p in a..b: body(p)     =>     for p in a..m step 4: body(p); ...; body(p + 3)
                                      if m < b: body(m); if m + 1 < b: body(m + 1); ...
"""

from collections.abc import Sequence

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import is_picked_row, is_sparse_loop
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning
from sparsenb.transforms.loops.prefetch import prefetch_stream, streamed_arrays


def unroll(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    if tuning.unroll_factor == 1 or not any(_is_short(op, tuning) for op in function.walk()):
        return function, []
    return _Unroller(Builder(function.name), tuning).decided(function)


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
