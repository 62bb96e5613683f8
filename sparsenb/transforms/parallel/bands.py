"""Fuses perfectly nested parallel loops into one band, reductions included.

    r = parallel i in 0..n init(s)
      t = parallel j in 0..m init(0)              r = parallel (i, j) in 0..n, 0..m init(s)
        reduce(a[i, j]) {+}               =>        reduce(a[i, j]) {+}
      reduce(t) {+}

The inner loop stays the last dimension, which is the one that is vectorized.
"""

from collections.abc import Sequence
from itertools import chain

from sparsenb.ir.core import Function, LoopLabel, Op, Value, block_like, defined_inside
from sparsenb.ir.opcodes import PURE
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import initial_values, loop_ranges
from sparsenb.support.decisions import Decision
from sparsenb.support.operators import OPERATORS


def fuse_bands(function: Function) -> tuple[Function, list[Decision]]:
    """Each fused loop gets a "band" decision, whose evidence is the band's own label."""
    return _Fuser.apply(function)


class _Fuser(DecidingRewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name != "parallel":
            return super().rewrite(op)
        loops, inside = [op], defined_inside(op)
        while inner := _only_child(loops[-1], inside):
            loops.append(inner)
        return self.fuse(loops) if len(loops) > 1 else super().rewrite(op)

    def fuse(self, loops: list[Op]) -> list[Value]:
        outer, *_, innermost = loops
        ivs, *bounds = zip(*(range_ for loop in loops for range_ in loop_ranges(loop)))
        operands = self.all_new(chain(*bounds, initial_values(outer)))
        with self.builder.inside(block_like(ivs)) as body:
            self.mapping.update(zip(ivs, body.arguments))
            for op in (op for loop in loops[:-1] for op in loop.blocks[0].ops[:-2]):
                self.visit(op)
            for op in innermost.blocks[0].ops:
                self.visit(op)
        types = [result.type for result in outer.results]
        attrs = {**outer.attrs, "label": self.label([loop.label for loop in loops if loop.label])}
        return self.builder.emit("parallel", operands, types, [body], **attrs).results

    def label(self, labels: list[LoopLabel]) -> LoopLabel | None:
        indices = tuple(index for label in labels for index in label.indices)
        steps = tuple(step for label in labels for step in label.steps)
        band = LoopLabel(indices, " × ".join(label.driver for label in labels), steps=steps)
        name = f"({', '.join(indices)})"
        reason = f"The loops {name} are parallel and perfectly nested, so they form one band."
        self.decisions += [Decision("band", label, name, reason, band) for label in labels]
        return band if labels else None


def _only_child(loop: Op, inside_band: set[Value]) -> Op | None:
    """The parallel loop that is all of this one's work, if it can join the band."""
    *before, reduce = loop.blocks[0].ops
    if not before or before[-1].name != "parallel":
        return None
    inner = before.pop()
    # Arithmetic on subscripts is cheap enough to repeat in every iteration of the band.
    if not all(op.name in PURE and op.result.type.element.kind in "biu" for op in before):
        return None
    kinds = reduce.attrs["kinds"]
    if reduce.operands != inner.results or inner.blocks[0].terminator.attrs["kinds"] != kinds:
        return None
    for kind, start in zip(kinds, initial_values(inner)):
        identity = OPERATORS[kind].identity(start.type.element.dtype)
        if start.constant is None or start.constant != identity:
            return None
    return None if inside_band.intersection(inner.operands) else inner
