"""The vectorization strategies: which loops run on vector lanes, and how wide.

none                      no loop
dense-inner-loop          innermost loops over dense levels
any-storage-inner-loop    all innermost loops, with gathers and scatters for sparse levels
auto                      where it pays; also a loop along dense rows that has loops inside,
                          whose sums then stay in registers
"""

from collections.abc import Sequence

from sparsenb.analysis.lanes import Lanes
from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.merge import MergeOp
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import is_sparse_loop
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Hardware
from sparsenb.transforms.loops.prefetch import streamed_arrays
from sparsenb.transforms.vector.lane_merge import LaneMerge, suits_lanes
from sparsenb.transforms.vector.single_loads import SingleLoads
from sparsenb.transforms.vector.strips import Strips
from sparsenb.transforms.vector.widen import Widener


def vectorize(
    function: Function, strategy: str, hardware: Hardware
) -> tuple[Function, list[Decision]]:
    """Works on `for` loops that are marked {independent}, and on merges."""
    vectorizer = _Vectorizer(function, strategy, hardware)
    return vectorizer.run(function), vectorizer.decisions


class _Vectorizer(DecidingRewriter):
    def __init__(self, function: Function, strategy: str, hardware: Hardware) -> None:
        super().__init__(Builder(function.name))
        self.outermost = set(function.entry.ops)
        self.fibres = _fibres(function) if strategy == "auto" and hardware.has_masks else set()
        self.strategy = strategy
        self.hardware, self.tuning = hardware, hardware.tuning

    def rewrite(self, op: Op) -> Sequence[Value]:
        may_merge = op.name == "merge" and self.strategy == "auto" and self.hardware.has_packing
        if may_merge and suits_lanes(merge := MergeOp(op)):
            on_lanes = LaneMerge(self, merge, self.hardware)
            self.decide("vector", op, "lanes", on_lanes.reason())
            return on_lanes.build()
        if op.name != "for":
            return super().rewrite(op)
        is_innermost = not any(inner.name in {*LOOPS, "launch"} for inner in op.blocks[0].walk())
        refusal = self.passed_over(op, is_innermost)
        lanes = None if refusal else Lanes(op)
        if lanes and not (refusal := lanes.obstacle() or self.not_worth_it(lanes, is_innermost)):
            self.decide("vector", op, "lanes", self.explain(lanes, is_innermost))
            return self.on_lanes(lanes)
        if is_innermost:
            self.decide("vector", op, "scalar", f"It uses no vector lanes, because {refusal}.")
        return super().rewrite(op)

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
        if lower is not None and upper is not None and upper - lower <= self.tuning.short_trips:
            return "it is short enough to be written out"
        if lanes.scattered("store"):
            return "scattering its writes would be slower"
        if lanes.scattered("load") and not is_innermost:
            return "gathering its operands would be slower"
        return ""

    def explain(self, lanes: Lanes, is_innermost: bool) -> str:
        means = [f"It runs on {self.width(lanes)} vector lanes"]
        if self.loads_singly(lanes):
            means[0] += f", given {self.tuning.gather_min_trips} iterations or more"
        if not is_innermost:
            means.append("the sums inside it stay in registers")
        if lanes.scattered("load"):
            means.append("operands are gathered")
        if lanes.scattered("store"):
            means.append("results are scattered")
        if lanes.loop.results:
            means.append("the lanes' partial results are combined at the end")
        return "; ".join(means) + "."

    def width(self, lanes: Lanes) -> int:
        if self.loads_singly(lanes):
            return min(self.tuning.gather_entries, self.tuning.gather_bytes // lanes.widest)
        return self.hardware.vector_bits // (8 * max(lanes.widest, 4))

    def loads_singly(self, lanes: Lanes) -> bool:
        gathers = lanes.scattered("load") and lanes.loop not in self.fibres
        return self.strategy == "auto" and bool(gathers)

    def on_lanes(self, lanes: Lanes) -> Values:
        arrays = streamed_arrays(lanes.loop, or_dense=lanes.loop in self.outermost)
        width, singly = self.width(lanes), self.loads_singly(lanes)
        widener = SingleLoads if singly else Widener
        strips = Strips(self, lanes, widener, self.all_new(arrays), self.tuning)
        if singly:
            vectors = self.tuning.gather_entries // width
            return strips.whole_vectors(width, vectors, self.tuning.gather_min_trips).one_by_one()
        if lanes.scattered("load") or lanes.scattered("store"):
            is_fibre = lanes.loop in self.fibres
            return strips.masked(width) if is_fibre else strips.whole_vectors(width).one_by_one()
        strips.whole_vectors(self.tuning.accumulators * width)
        if not self.hardware.has_masks:
            return strips.whole_vectors(width).one_by_one()
        if any(op.name in LOOPS for op in lanes.ops):  # each pass would repeat them
            return strips.masked_once(width, self.tuning.accumulators * width)
        return strips.masked(width)


def _fibres(function: Function) -> set[Op]:
    """The loops over a tensor's third level and below.

    These tend to be short and uneven. One masked pass costs more than their few entries would,
    but less than mispredicting where each one ends.
    """
    fibres: set[Op] = set()
    for outer in (op for op in function.entry.ops if op.name == "for"):
        for parent in filter(is_sparse_loop, outer.blocks[0].walk()):
            fibres.update(filter(is_sparse_loop, parent.blocks[0].ops))
    return fibres
