"""Turns each `parallel` into nested `for` loops.

r = parallel (i, j) init(s)             r = for i carrying a = s
  x = ...                                     t = for j carrying b = a
  reduce(x) {                                       x = ...
    block(p, q): yield p + q                        yield b + x
  }                                           yield t
"""

from collections.abc import Sequence

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import Range, initial_values, loop_ranges


def parallel_to_for(function: Function) -> Function:
    return _ParallelToFor(Builder(function.name)).run(function)


def apply_reduce(
    rewriter: Rewriter, reduce: Op, totals: Sequence[Value], contributions: Sequence[Value]
) -> list[Value]:
    """Inlines the blocks of `reduce`, to combine each total with its contribution."""
    pairs = zip(totals, contributions)
    return [rewriter.inline(block, pair)[0] for block, pair in zip(reduce.blocks, pairs)]


class _ParallelToFor(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name != "parallel":
            return super().rewrite(op)
        return self.nest(op, loop_ranges(op), [], self.all_new(initial_values(op)))

    def nest(
        self, op: Op, ranges: list[Range], ivs: list[Value], totals: Sequence[Value]
    ) -> list[Value]:
        if not ranges:
            (body,) = op.blocks
            return apply_reduce(self, body.terminator, totals, self.inline(body, ivs))
        outer, *inner = ranges
        attrs = {key: value for key, value in op.attrs.items() if key not in ("shares", "threads")}
        attrs.setdefault("independent", True)  # its iterations may still share vector lanes
        return self.builder.for_(
            self.new(outer.lower),
            self.new(outer.upper),
            lambda iv, *carried: self.nest(op, inner, [*ivs, iv], carried),
            totals,
            self.new(outer.step),
            outer.iv.name,
            **attrs,
        )
