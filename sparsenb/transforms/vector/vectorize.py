"""The vectorization strategies: which loops run on vector lanes, and how wide.

none                      no loop
dense-inner-loop          innermost loops over dense levels
any-storage-inner-loop    all innermost loops, with gathers and scatters for sparse levels
auto                      where it pays; also a loop along dense rows that has loops inside,
                          whose sums then stay in registers
"""

from collections.abc import Sequence

from sparsenb.analysis.aliasing import written_arrays
from sparsenb.analysis.lanes import Uniformity
from sparsenb.analysis.reductions import WHY_ORDER, Reduction, must_keep_order, recognize
from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.merge import MergeOp
from sparsenb.ir.opcodes import LIBRARY_MATH, LOOPS
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import is_sparse_loop, position_read, uncast
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Hardware
from sparsenb.support.process import IMPORTING
from sparsenb.support.widths import Width
from sparsenb.transforms.loops.prefetch import streamed_arrays
from sparsenb.transforms.vector.gathers import (
    ScalarGatherWidener,
    have_even_lengths,
    may_overlap_rows,
)
from sparsenb.transforms.vector.strips import StripMiner
from sparsenb.transforms.vector.widen import (
    Widener,
)


def vectorize(
    function: Function, strategy: str, hardware: Hardware
) -> tuple[Function, list[Decision]]:
    """Puts on lanes the merges, and the {independent} loops, that the strategy chooses."""
    vectorizer = _Vectorizer(function, strategy, hardware)
    return vectorizer.run(function), vectorizer.decisions


class _Vectorizer(DecidingRewriter):
    def __init__(self, function: Function, strategy: str, hardware: Hardware) -> None:
        super().__init__(Builder(function.name))
        self.outermost = set(function.entry.ops)
        self.fibres = _fibre_loops(function) if strategy == "auto" else set()
        self.function, self.strategy = function, strategy
        self.hardware, self.tuning = hardware, hardware.tuning
        self.entry = self.builder.block
        self.read_only = set(function.arguments) - written_arrays(function)

    def rewrite_merge(self, op: Op) -> Sequence[Value]:
        with IMPORTING:  # many kernels have no merge
            from sparsenb.transforms.vector.lane_merge import LaneMerge, suits_lanes
            from sparsenb.transforms.vector.merge_loops import MergeLoops, is_plain

        if not is_plain(merge := MergeOp(op)):
            return super().rewrite(op)
        on_lanes = None
        if self.strategy == "auto" and suits_lanes(merge, self.hardware):
            on_lanes = LaneMerge(self, self.function, merge, self.hardware)
            self.decide("vector", op, "lanes", on_lanes.reason())
        return MergeLoops(self, self.function, merge, self.hardware).build(on_lanes)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name == "merge":
            return self.rewrite_merge(op)
        if op.name != "for":
            return super().rewrite(op)
        is_innermost = not any(inner.name in {*LOOPS, "launch"} for inner in op.blocks[0].walk())
        refusal = self.strategy_refusal(op, is_innermost)
        lanes = None if refusal else Uniformity(op)
        if lanes and not (refusal := lanes.obstacle() or self.cost_refusal(lanes, is_innermost)):
            self.decide("vector", op, "lanes", self.explain(lanes, is_innermost))
            return self.on_lanes(lanes)
        if is_innermost:
            self.decide("vector", op, "scalar", f"It uses no vector lanes, because {refusal}.")
        return super().rewrite(op)

    def strategy_refusal(self, loop: Op, is_innermost: bool) -> str:
        """Why the strategy does not consider this loop, or "" if it does."""
        if self.strategy == "none":
            return "vectorization is off"
        if must_keep_order(loop):
            return WHY_ORDER
        if not loop.attrs.get("independent"):
            return "its iterations may depend on each other"
        if self.strategy == "dense-inner-loop" and not loop.attrs.get("dense", True):
            return "`dense-inner-loop` leaves loops over sparse levels alone"
        # Counting must round exactly as filling does, or the two could disagree on what is zero.
        if not is_innermost and (self.strategy != "auto" or loop.origin.housekeeping == "count"):
            return "it is not innermost"
        return ""

    def cost_refusal(self, lanes: Uniformity, is_innermost: bool) -> str:
        """Why lanes would not pay here, or "" if they would."""
        if self.strategy != "auto":
            return ""
        lower, upper = (bound.constant for bound in lanes.loop.operands[:2])
        if lower is not None and upper is not None and upper - lower <= self.tuning.short_trips:
            return "it is short enough to be written out"
        if lanes.scattered("store") and not (is_innermost and _is_long(lanes)):
            return "scattering its writes would be slower"
        if lanes.scattered("load") and not is_innermost:
            return "gathering its operands would be slower"
        if self.tuning.avoids_masks and _gathers_conditionally(lanes) and not _is_long(lanes):
            return "a gather under a condition would branch for each lane"
        return ""

    def explain(self, lanes: Uniformity, is_innermost: bool) -> str:
        means = [f"It runs on {self.width(lanes)} vector lanes"]
        if self.gathers_by_scalar_loads(lanes):
            means[0] += f", given {self.tuning.gather_min_trips} iterations or more"
            means[0] += "" if _stores(lanes) else ", or rows of uneven lengths"
        if known := _known_width(lanes):
            means.append(f"it is compiled for a width of {known}")
        if not is_innermost:
            means.append("the sums inside it stay in registers")
        if lanes.scattered("load"):
            means.append("operands are gathered")
        if lanes.scattered("store"):
            means.append("results are scattered")
        if lanes.loop.results:
            means.append("the lanes' partial results are combined at the end")
        return "; ".join(means) + "."

    def width(self, lanes: Uniformity) -> int:
        """How many lanes the loop gets."""
        if self.gathers_by_scalar_loads(lanes):
            is_short_sum = lanes.loop in self.fibres and not _stores(lanes)
            return self.tuning.fibre_entries if is_short_sum else self.tuning.gather_lanes
        whole = self.hardware.vector_bits // (8 * max(lanes.widest, 4))
        known = _known_width(lanes)
        return min(whole, 1 << known.least.bit_length() - 1) if known else whole

    def gathers_by_scalar_loads(self, lanes: Uniformity) -> bool:
        gathers = lanes.scattered("load") and not self.is_all_masked(lanes)
        return self.strategy == "auto" and bool(gathers)

    def is_all_masked(self, lanes: Uniformity) -> bool:
        """Whether a mask in every step costs less than a remainder: in a fibre, or a scatter."""
        scatters = self.strategy == "auto" and bool(lanes.scattered("store"))
        return scatters or (lanes.loop in self.fibres and not self.tuning.avoids_masks)

    def shortest_on_lanes(self, loop: Op) -> Value:
        """The least length of a gathering row that goes on lanes.

        Short rows are quicker one entry at a time, but only if a branch can foresee their ends.
        """
        b, least, read = self.builder, self.tuning.gather_min_trips, position_read(loop.operands[0])
        if not read or read.operands[0] not in self.read_only:
            return b.constant(least)
        with b.inside(self.entry):  # the loop around this one is added to it later
            return b.select(have_even_lengths(b, self.new(read.operands[0])), least, 1)

    def on_lanes(self, lanes: Uniformity) -> Values:
        """Builds the vector loops that replace a loop, and returns their results."""
        is_sweep = lanes.loop in self.outermost and not lanes.scattered("load")
        is_wanted = self.tuning.prefetches_whole_arrays or not is_sweep
        arrays = streamed_arrays(lanes.loop, or_dense=is_sweep) if is_wanted else []
        width, by_scalar_loads = self.width(lanes), self.gathers_by_scalar_loads(lanes)
        widener = ScalarGatherWidener if by_scalar_loads else Widener
        strips = StripMiner(self, lanes, widener, self.all_new(arrays), self.tuning)
        if by_scalar_loads:
            if _stores(lanes):
                return strips.whole_vectors(width, self.tuning.gather_min_trips).scalar_remainder()
            least = self.shortest_on_lanes(lanes.loop)
            may_overlap = may_overlap_rows(lanes, self.read_only)
            return strips.padded_last_step(width, least, may_overlap, self.hardware.has_masks)
        if lanes.scattered("load") or lanes.scattered("store"):
            if self.is_all_masked(lanes):
                return strips.masked(width)
            return strips.whole_vectors(width).scalar_remainder()
        # A polynomial's steps keep the processor busy, and each copy of them takes time to compile.
        most = lanes.loop.attrs.get("registers")
        registers = most or (2 if _is_long(lanes) else self.tuning.accumulators)
        if known := _known_width(lanes):
            may_overlap = not _adds_to_one_row_again(lanes.loop, self.function)
            return strips.known_width(known, width, most or 2 * registers, may_overlap)
        strips.whole_vectors(registers * width)
        if self.strategy == "auto" and self.tuning.avoids_masks and _only_finds_extremes(lanes):
            return strips.scalar_remainder()  # combining the lanes would cost more than it saves
        if not self.hardware.has_masks:
            return strips.whole_vectors(width).scalar_remainder()
        if any(op.name in LOOPS for op in lanes.ops):  # each pass would repeat them
            if self.tuning.avoids_masks and not lanes.loop.results and _loads_in_loops(lanes):
                return strips.overlapped_once(width, registers)
            return strips.masked_once(width, registers * width)
        if self.tuning.avoids_masks and _stores(lanes) and lanes.loop not in self.outermost:
            strips.whole_vectors(width)
        return strips.masked(width)


def _stores(lanes: Uniformity) -> bool:
    return any(op.name == "store" for op in lanes.ops)


def _adds_to_one_row_again(row: Op, function: Function) -> bool:
    """Whether an innermost loop adds to a row that neighbouring entries share, as COO's do."""
    if row.results or any(op.name in LOOPS for op in row.blocks[0].walk()):
        return False
    stores = (op for op in row.walk() if op.name == "store" and op.attrs.get("combine"))
    # A private copy adds its offset to the row.
    terms = [term for store in stores for at in store.operands[2:-1] for term in _terms(at)]
    for loop in filter(is_sparse_loop, function.walk() if terms else ()):
        reads = (op for op in loop.walk() if op.attrs.get("role") == "coordinates")
        own = [read for read in reads if read.operands[1] is loop.blocks[0].arguments[0]]
        if own[1:] and own[0] in map(uncast, terms):
            return True
    return False


def _terms(value: Value) -> list[Value]:
    return value.op.operands if value.op and value.op.name == "add" else [value]


def _only_finds_extremes(lanes: Uniformity) -> bool:
    """Whether its body is short, and seeks the least or greatest of some floats, or its place."""
    totals = zip(recognize(lanes.loop), lanes.loop.results)
    floats = (verdict for verdict, total in totals if total.type.element.kind == "f")
    kinds = {verdict.kind for verdict in floats if isinstance(verdict, Reduction)}
    is_short = not _is_long(lanes) and not any(op.name in LOOPS for op in lanes.ops)
    return is_short and bool(kinds) and kinds <= {"min", "max"}


def _is_long(lanes: Uniformity) -> bool:
    """Whether the body has a function such as `exp`, which outweighs its loads and stores."""
    return any(op.name in LIBRARY_MATH for op in lanes.ops)


def _gathers_conditionally(lanes: Uniformity) -> bool:
    branches = (op for op in lanes.ops if op.name == "if" and lanes.varies(op.operands[0]))
    inside = {op for branch in branches for op in branch.walk()}
    return not inside.isdisjoint(lanes.scattered("load"))


def _known_width(lanes: Uniformity) -> Width | None:
    """The class of the loop's length, if it has one and touches only neighbouring elements."""
    is_scattered = lanes.scattered("load") or lanes.scattered("store")
    return None if is_scattered else lanes.loop.attrs.get("width")


def _loads_in_loops(lanes: Uniformity) -> bool:
    """Whether an inner loop loads a vector, and so would need a mask in each iteration."""
    inner = (op for loop in lanes.ops if loop.name in LOOPS for op in loop.walk())
    return any(op.name == "load" and lanes.varies(op.result) for op in inner)


def _fibre_loops(function: Function) -> set[Op]:
    """The loops over a tensor's third level and below.

    These tend to be short and uneven. One padded step costs more than their few entries would,
    but less than mispredicting where each one ends.
    """
    fibres: set[Op] = set()
    for outer in (op for op in function.entry.ops if op.name == "for"):
        for parent in filter(is_sparse_loop, outer.blocks[0].walk()):
            fibres.update(filter(is_sparse_loop, parent.blocks[0].ops))
    return fibres
