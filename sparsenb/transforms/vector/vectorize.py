"""The vectorization strategies: which loops run on vector lanes, and how wide.

    none                      no loop
    dense-inner-loop          innermost loops over dense levels
    any-storage-inner-loop    all innermost loops, with gathers and scatters for sparse levels
    auto                      where it pays; also a loop along dense rows that has loops inside,
                              whose sums then stay in registers

A loop is cut into a part that fills several registers at a time, and the rest under a mask.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from sparsenb.analysis.lanes import Lanes
from sparsenb.analysis.merges import as_lane_merge
from sparsenb.analysis.reductions import Reduction, recognize
from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import I32, Vector
from sparsenb.support.decisions import Decision
from sparsenb.transforms.vector.lane_merge import merge_on_lanes, merge_reason
from sparsenb.transforms.vector.prefetch import stream, walked_arrays
from sparsenb.transforms.vector.single_loads import SingleLoads
from sparsenb.transforms.vector.unroll import is_worth_unrolling, unroll
from sparsenb.transforms.vector.widen import Widener, broadcast, horizontal, iota

_REGISTERS = 4  # filled at a time, to hide the latency of an addition
_GATHER_FROM = 16  # a shorter row is quicker one entry at a time
_GATHERED = 8  # lanes, whatever their type
_UNROLLED = 4  # LLVM writes out a loop with a constant count up to this


class Hardware(NamedTuple):
    vector_bits: int
    has_masks: bool
    has_packing: bool
    has_matching: bool


def vectorize(
    function: Function, strategy: str, hardware: Hardware
) -> tuple[Function, list[Decision]]:
    """Works on `for` loops that are marked {independent}."""
    vectorizer = _Vectorizer(function, strategy, hardware)
    return vectorizer.run(function), vectorizer.decisions


class _Vectorizer(Rewriter):
    def __init__(self, function: Function, strategy: str, hardware: Hardware) -> None:
        super().__init__(Builder(function.name))
        self.outermost = set(function.entry.ops)
        self.fibres = _fibres(function) if strategy == "auto" and hardware.has_masks else set()
        self.strategy = strategy
        self.hardware = hardware
        self.decisions: list[Decision] = []

    def rewrite(self, op: Op) -> Sequence[Value]:
        may_merge = "needs" in op.attrs and self.strategy == "auto" and self.hardware.has_packing
        if may_merge and (merge := as_lane_merge(op)):
            self.decide(op, "lanes", merge_reason(merge))
            return merge_on_lanes(self, merge, self.hardware.has_matching)
        if op.name != "for":
            return super().rewrite(op)
        is_innermost = not any(inner.name in {*LOOPS, "launch"} for inner in op.blocks[0].walk())
        refusal = self.passed_over(op, is_innermost)
        lanes = None if refusal else Lanes(op)
        if lanes and not (refusal := lanes.obstacle() or self.not_worth_it(lanes, is_innermost)):
            self.decide(op, "lanes", _explain(lanes, self.width(lanes), is_innermost))
            return self.on_lanes(lanes)
        if is_innermost:
            self.decide(op, "scalar", f"It uses no vector lanes, because {refusal}.")
        if is_innermost and self.strategy == "auto" and is_worth_unrolling(op):
            return unroll(self, op)
        return super().rewrite(op)

    def decide(self, loop: Op, outcome: str, reason: str) -> None:
        if loop.label:
            self.decisions.append(Decision("vector", loop.label, outcome, reason))

    def passed_over(self, loop: Op, is_innermost: bool) -> str:
        if self.strategy == "none":
            return "vectorization is off"
        if not loop.attrs.get("independent"):
            return "its iterations may depend on each other"
        if self.strategy == "dense-inner-loop" and not loop.attrs.get("dense", True):
            return "`dense-inner-loop` leaves loops over sparse levels alone"
        # Counting must round exactly as filling does, or the two could disagree on what is zero.
        if not is_innermost and (self.strategy != "auto" or loop.origin.housekeeping == "count"):
            return "it is not innermost"
        return ""

    def not_worth_it(self, lanes: Lanes, is_innermost: bool) -> str:
        if self.strategy != "auto":
            return ""
        lower, upper = (bound.constant for bound in lanes.loop.operands[:2])
        if lower is not None and upper is not None and upper - lower <= _UNROLLED:
            return "it is short enough to be written out"
        if lanes.scattered("store"):
            return "scattering its writes would be slower"
        if lanes.scattered("load") and not is_innermost:
            return "gathering its operands would be slower"
        return ""

    def width(self, lanes: Lanes) -> int:
        return self.hardware.vector_bits // (8 * max(lanes.widest, 4))

    def on_lanes(self, lanes: Lanes) -> Values:
        lower, upper = self.all_new(lanes.loop.operands[:2])
        totals: Values = self.all_new(lanes.loop.operands[3:])
        width = self.width(lanes)
        if lanes.scattered("load") or lanes.scattered("store"):
            if lanes.loop in self.fibres:
                return self.masked(lanes, lower, upper, totals, width)
            width, least = (_GATHERED, _GATHER_FROM) if self.strategy == "auto" else (width, width)
            lower, totals = self.full_vectors(lanes, lower, upper, totals, width, least)
            return self.one_by_one(lanes, lower, upper, totals)
        wide = _REGISTERS * width
        lower, totals = self.full_vectors(lanes, lower, upper, totals, wide, wide)
        if self.hardware.has_masks:
            return self.masked(lanes, lower, upper, totals, width)
        lower, totals = self.full_vectors(lanes, lower, upper, totals, width, width)
        return self.one_by_one(lanes, lower, upper, totals)

    def one_by_one(self, lanes: Lanes, lower: Value, upper: Value, totals: Values) -> Values:
        def body(*values: Value) -> Values:
            return self.inline(lanes.body, values)

        return self.builder.for_(lower, upper, body, totals, name=lanes.body.arguments[0].name)

    def full_vectors(
        self, lanes: Lanes, lower: Value, upper: Value, totals: Values, width: int, least: int
    ) -> tuple[Value, Values]:
        """Runs as many whole vectors as fit, given `least` iterations. Returns where that ends."""
        b = self.builder
        count = b.sub(upper, lower)

        def run() -> Values:
            end = b.add(lower, b.op("and", count, -width))
            return [end, *self.loop(lanes, lower, end, totals, width, masked=False)]

        end, *results = b.if_(b.op("ge", count, least), run, lambda: [lower, *totals])
        return end, results

    def masked(
        self, lanes: Lanes, lower: Value, upper: Value, totals: Values, width: int
    ) -> Values:
        run = partial(self.loop, lanes, lower, upper, totals, width, masked=True)
        return self.builder.if_(self.builder.op("lt", lower, upper), run, lambda: totals)

    def loop(
        self, lanes: Lanes, lower: Value, upper: Value, totals: Values, width: int, masked: bool
    ) -> Values:
        """Each lane keeps partial results of its own, which are combined at the end."""
        b = self.builder
        verdicts = recognize(lanes.loop)
        kinds = [verdict.kind for verdict in verdicts if isinstance(verdict, Reduction)]
        partials = [b.identity(k, Vector(t.type.element, width)) for k, t in zip(kinds, totals)]

        def body(first: Value, *carried: Value) -> Values:
            mask = None
            if masked:  # few iterations remain, so narrow integers can count them
                remaining = broadcast(b, b.cast(b.sub(upper, first), I32), width)
                mask = b.op("lt", iota(b, width, I32), remaining)
            for array in walked_arrays(lanes.loop, or_dense=lanes.loop in self.outermost):
                stream(b, self.new(array), first, width)
            widener = SingleLoads if self.strategy == "auto" else Widener
            return widener(self, lanes, width, mask).body(first, carried)

        name, label = lanes.body.arguments[0].name, lanes.loop.label
        partials = b.for_(lower, upper, body, partials, width, name, label=label)
        return [b.op(k, t, horizontal(b, k, p)) for k, t, p in zip(kinds, totals, partials)]


def _fibres(function: Function) -> set[Op]:
    """The loops over a tensor's third level and below.

    These tend to be short and uneven. One masked pass costs more than their few entries would,
    but less than mispredicting where each one ends.
    """
    fibres: set[Op] = set()
    for outer in (op for op in function.entry.ops if op.name == "for"):
        for parent in filter(_is_sparse, outer.blocks[0].walk()):
            fibres.update(filter(_is_sparse, parent.blocks[0].ops))
    return fibres


def _is_sparse(op: Op) -> bool:
    return op.name == "for" and not op.attrs.get("dense", True)


def _explain(lanes: Lanes, width: int, is_innermost: bool) -> str:
    means = []
    if not is_innermost:
        means.append("the sums inside it stay in registers")
    if lanes.scattered("load"):
        means.append("operands are gathered")
    if lanes.scattered("store"):
        means.append("results are scattered")
    if lanes.loop.results:
        means.append("the lanes' partial results are combined at the end")
    return f"It runs on {width} vector lanes" + "".join(f"; {part}" for part in means) + "."
