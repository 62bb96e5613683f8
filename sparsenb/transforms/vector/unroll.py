"""Writes out several iterations of a short sparse loop that cannot use lanes, such as a scatter.

    for p in a..b: body(p)     =>     for p in a..m step 4: body(p); ...; body(p + 3)
                                      if m < b: body(m); if m + 1 < b: body(m + 1); ...

A short row takes only the second line, in which no branch goes back.
"""

from sparsenb.ir.builder import Values
from sparsenb.ir.core import Op, Value
from sparsenb.ir.rewriter import Rewriter
from sparsenb.transforms.vector.prefetch import stream, walked_arrays

_TIMES = 4
_MOST_OPS = 20  # a longer body hides the cost of the loop itself
_FROM = 8  # iterations; for fewer, the loop costs more than it saves
UNROLLED = f"Its body is written out {_TIMES} times, so that fewer branches are taken."


def is_worth_unrolling(loop: Op) -> bool:
    ops = loop.blocks[0].ops
    return bool(walked_arrays(loop)) and len(ops) <= _MOST_OPS and not any(op.blocks for op in ops)


def unroll(rewriter: Rewriter, loop: Op) -> Values:
    b, (body,) = rewriter.builder, loop.blocks
    lower, upper, _, *initial = rewriter.all_new(loop.operands)
    name, count = body.arguments[0].name, b.sub(upper, lower)

    def several(first: Value, *values: Value) -> Values:
        for array in walked_arrays(loop):
            stream(b, rewriter.new(array), first, _TIMES)
        carried = list(values)
        for offset in range(_TIMES):
            carried = rewriter.inline(body, [b.add(first, offset), *carried])
        return carried

    def whole_steps() -> Values:
        end = b.add(lower, b.op("and", count, -_TIMES))
        return [end, *b.for_(lower, end, several, initial, _TIMES, name, label=loop.label)]

    def rest(at: Value, carried: Values, most: int) -> Values:
        def go_on() -> Values:
            return rest(b.add(at, 1), rewriter.inline(body, [at, *carried]), most - 1)

        return b.if_(b.op("lt", at, upper), go_on, lambda: carried) if most else carried

    middle, *carried = b.if_(b.op("ge", count, _FROM), whole_steps, lambda: [lower, *initial])
    return rest(middle, carried, _FROM - 1)
