"""Bands: perfectly nested parallel loops as one `parallel` of several dimensions.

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
from sparsenb.ir.rewriter import DecidingRewriter, Rewriter
from sparsenb.ir.structure import initial_values, is_identity, loop_ranges
from sparsenb.support.decisions import Decision


def build_band(rewriter: Rewriter, loops: Sequence[Op]) -> tuple[LoopLabel, list[Value]]:
    """Builds one `parallel` for nested loops, outermost first, and returns its label and results.

    They are `parallel` loops, or tile loops that carry nothing. What stands between them moves into
    the band's body.
    """
    builder, end = rewriter.builder, loops[-1].blocks[0].terminator
    ivs, *bounds = zip(*(axis for loop in loops for axis in loop_ranges(loop)))
    with builder.inside(block_like(ivs)) as body:
        rewriter.mapping.update(zip(ivs, body.arguments))
        for op in (op for loop in loops for op in loop.blocks[0].ops[:-1] if op not in loops):
            rewriter.visit(op)
        if end.name == "reduce":
            rewriter.visit(end)
        else:
            builder.emit("reduce", kinds=())
    labels = [loop.label for loop in loops if loop.label]
    operands = rewriter.all_new(chain(*bounds, initial_values(loops[0])))
    types, label = [result.type for result in loops[0].results], _band_label(labels)
    band = builder.emit("parallel", operands, types, [body], label=label if labels else None)
    if "private" in loops[-1].attrs:  # a thread has one copy of those arrays, and no lane has any
        band.attrs["independent"] = False
    return label, band.results


def _band_label(labels: Sequence[LoopLabel]) -> LoopLabel:
    is_tile = any(label.tile for label in labels)
    return LoopLabel(
        tuple(index for label in labels for index in label.indices),
        (" and " if is_tile else " × ").join(label.driver for label in labels),
        steps=tuple(step for label in labels for step in label.steps),
        tile=is_tile,
    )


def fuse_bands(function: Function) -> tuple[Function, list[Decision]]:
    """Makes a band of each perfect nest. A decision's evidence is the band's own label."""
    return _Fuser.apply(function)


class _Fuser(DecidingRewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name != "parallel":
            return super().rewrite(op)
        loops, inside = [op], defined_inside(op)
        while inner := _only_child(loops[-1], inside):
            loops.append(inner)
        if len(loops) == 1:
            return super().rewrite(op)
        band, results = build_band(self, loops)
        name = f"({', '.join(band.indices)})"
        reason = f"The loops {name} are parallel and perfectly nested, so they form one band."
        for loop in loops:
            self.decide("band", loop, name, reason, band)
        return results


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
    if not all(map(is_identity, initial_values(inner), kinds)):
        return None
    return None if inside_band.intersection(inner.operands) else inner
