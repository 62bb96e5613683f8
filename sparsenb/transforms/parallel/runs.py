"""Cuts a parallel loop over COO's entries only between rows, so that no two threads share a row.

    rows   0 0 1 | 1 2 2         parallel for share in 0..shares:
           0 0 1 1 | 2 2           for p from this share's cut to the next one's: ...

Each even cut moves on to the end of the run of equal coordinates that it falls in.
"""

from collections.abc import Sequence

from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Block, Function, Op, Value
from sparsenb.ir.merge import Segment
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import leading_coordinate
from sparsenb.ir.types import INDEX


def cut_between_runs(function: Function) -> Function:
    """Writes out the cuts of each loop that is marked {keeps_runs}."""
    if not any(op.attrs.get("keeps_runs") for op in function.walk()):
        return function
    return _RunCutter(Builder(function.name)).run(function)


class _RunCutter(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if not op.attrs.get("keeps_runs") or not (read := leading_coordinate(op)):
            return super().rewrite(op)
        b, (body,) = self.builder, op.blocks
        first, last, step, shares = self.all_new(op.operands)
        segment = Segment(b, read.origin.tensor, self.new(read.operands[0]), first, last)

        def cut(share: Value) -> Value:
            even = b.add(first, b.op("div", b.mul(b.sub(last, first), share), shares))

            def moved() -> list[Value]:
                return [segment.run_end(even, segment.at(b.sub(even, 1)))]

            return b.if_(b.op("gt", even, first), moved, lambda: [even])[0]

        def iteration(position: Value) -> None:
            self.inline(body, [position])

        with b.inside(Block([share := Value(INDEX, "share")])) as block:
            ends = named(cut(share), "start"), named(cut(b.add(share, 1)), "end")
            attrs = {key: op.attrs[key] for key in ("label", "index", "dense")}
            b.for_(*ends, iteration, name=body.arguments[0].name, one_share=True, **attrs)
            b.emit("reduce", kinds=())
        operands = [b.constant(0), shares, step, shares]
        b.emit("parallel", operands, (), [block], label=op.label, shares=True, independent=False)
        return []
