"""The parallelization strategies: which `for` loops of a sparse kernel become `parallel`.

    strategy                  a candidate is
    none                      never
    dense-outer-loop          outermost, and over a dense level
    any-storage-outer-loop    outermost
    dense-any-loop            over a dense level
    any-storage-any-loop      any `for`
    auto                      outermost; also for a sparse result, or with private buffers

Unlike MLIR, no strategy takes a candidate whose iterations write the same element.
"""

from collections.abc import Sequence

from sparsenb.analysis.independence import Collision, Independence, independence
from sparsenb.analysis.reductions import WHY_ORDER, needs_order
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, LoopLabel, Op, Value
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning
from sparsenb.support.operators import OPERATORS, PLACES
from sparsenb.transforms.parallel.bands import build_band
from sparsenb.transforms.parallel.privatize import can_privatize, privatize, row_coordinates
from sparsenb.transforms.parallel.reduce_blocks import to_parallel

_SPARSE_RESULT = "MLIR's strategies build a sparse result on one thread, entry after entry."
_IN_PARTS = "A search finds where each part of the range starts, so none waits for another. "
_WOULD_RACE = "In parallel it would race"


def apply_strategy(
    function: Function, strategy: str, sparse_result: bool, tuning: Tuning
) -> tuple[Function, list[Decision]]:
    """Makes the chosen loops parallel. Others that could be get {independent}, for lanes."""
    rewriter = _Strategy(function, strategy, sparse_result, tuning)
    return rewriter.run(function), rewriter.decisions


class _Strategy(DecidingRewriter):
    def __init__(
        self, function: Function, strategy: str, sparse_result: bool, tuning: Tuning
    ) -> None:
        super().__init__(Builder(function.name))
        self.strategy = strategy
        self.sparse_result = sparse_result
        self.tuning = tuning
        self.around: list[Op] = []

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name not in LOOPS:
            return super().rewrite(op)
        if op.name in ("while", "merge") or "index" not in op.attrs:
            self.decide("parallel", op, "while", _why_while(op))
            return self.sequential(op, independent=False)
        facts = independence(op)
        if refusal := self.refusal(op, facts):
            self.decide(
                "parallel", op, "for", refusal, facts.collisions[0] if facts.collisions else None
            )
            return self.sequential(op, facts.holds)
        self.around.append(op)
        results = self.parallel(op, facts)
        self.around.pop()
        return results

    def sequential(self, loop: Op, independent: bool) -> Sequence[Value]:
        self.around.append(loop)
        copied = self.copy(loop)
        copied.attrs["independent"] = independent
        self.around.pop()
        return copied.results

    def refusal(self, loop: Op, facts: Independence) -> str:
        """Why the loop stays sequential, or nothing if it does not."""
        is_auto = self.strategy == "auto"
        if not_candidate := self.not_candidate(loop):
            return _why_not_candidate(not_candidate, loop, facts)
        if self.sparse_result and not is_auto:
            return _SPARSE_RESULT
        if is_auto and _multiplies_floats(facts):
            return f"It runs in order, because {WHY_ORDER}."
        if facts.holds or (is_auto and not self.around and can_privatize(loop)):
            return ""
        return _why_unsafe(loop, facts)

    def not_candidate(self, loop: Op) -> str:
        """Why the strategy does not consider the loop, whether or not it is safe."""
        if self.strategy == "none":
            return "The strategy `none` keeps every loop sequential"
        if _is_tile(loop):
            is_summed = bool(independence(loop).collisions)
            return "The tiles of a summed index run one after another" if is_summed else ""
        if any(map(_is_tile, self.around)):
            return "The loops inside a tile are sequential"
        if self.strategy == "auto":
            return "`auto` gives threads to the outermost loop only" if self.around else ""
        if not loop.label:
            return "MLIR's strategies leave housekeeping alone"
        if self.strategy.endswith("outer-loop") and self.around:
            return f"`{self.strategy}` considers only the outermost loop"
        if self.strategy.startswith("dense") and not loop.label.dense:
            return f"`{self.strategy}` considers only dense levels, not {loop.label.driver}"
        return ""

    def parallel(self, loop: Op, facts: Independence) -> Sequence[Value]:
        if _is_tile(loop):
            label, _ = build_band(self, _parallel_tiles(loop))
            self.decisions.append(Decision("parallel", label, "parallel", _why_band(label)))
            return []
        if facts.collisions:
            self.decide(
                "parallel", loop, "parallel", _why_privatized(loop, facts), facts.collisions[0]
            )
            return privatize(self, loop, facts, self.tuning)
        start = _IN_PARTS if "work" in loop.attrs else ""
        if not loop.results:
            self.decide(
                "parallel", loop, "parallel", start + _why_parallel(loop, self.sparse_result)
            )
            return to_parallel(self, loop, [])
        self.decide(
            "parallel", loop, "parallel+reduce", start + _why_reduction(facts), facts.reductions
        )
        return to_parallel(self, loop, facts.reductions)


def _multiplies_floats(facts: Independence) -> bool:
    """Whether a product of floats spans the iterations, in a register or in the result."""
    stores = (collision.store for collision in facts.collisions)
    return any(reduction.needs_order for reduction in facts.reductions) or any(
        needs_order(store.attrs.get("combine", ""), store.operands[0]) for store in stores
    )


def _parallel_tiles(loop: Op) -> list[Op]:
    """This tile loop, and those nested in it for as long as they are independent."""
    inner = next(filter(_is_tile, loop.blocks[0].ops), None)
    return [loop, *(_parallel_tiles(inner) if inner and independence(inner).holds else ())]


def _is_tile(loop: Op) -> bool:
    return loop.label is not None and loop.label.tile


# The sentences that explain each loop


def _why_while(loop: Op) -> str:
    if not loop.label:
        return ""
    is_merge = " and " in loop.label.driver or loop.name == "merge"
    action = "It merges" if is_merge else "It takes runs of equal values among"
    return f"{action} {loop.label.driver}, so each step starts where the last one ended."


def _why_not_candidate(not_candidate: str, loop: Op, facts: Independence) -> str:
    if not facts.collisions or _writes_in_order(facts):
        return f"{not_candidate}."
    return f"{not_candidate}; besides, {_collision(loop, facts.collisions[0])}."


def _why_unsafe(loop: Op, facts: Independence) -> str:
    if _writes_in_order(facts):
        return "Each entry of the result goes after the last one, so the iterations run in order."
    if facts.collisions:
        return f"{_WOULD_RACE}: {_collision(loop, facts.collisions[0])}."
    return facts.non_reductions[0].reason


def is_refused_race(decision: Decision) -> bool:
    """Is it about a loop that the strategy wanted in parallel, but whose iterations collide?"""
    return decision.reason.startswith(_WOULD_RACE)


def _why_privatized(loop: Op, facts: Independence) -> str:
    collision = facts.collisions[0]
    unless = (
        " Sorted entries need no copies: each thread takes whole rows."
        if row_coordinates(loop)
        else ""
    )
    return (
        f"Since {_collision(loop, collision)}, each thread fills a private copy of "
        f"`{collision.tensor}`, and the copies are combined afterwards.{unless}"
    )


def _why_parallel(loop: Op, sparse_result: bool) -> str:
    stores = [op for op in loop.walk() if op.name == "store"]
    if not stores:
        return "Its iterations write nothing, so they cannot collide."
    if sparse_result:
        return (
            f"Each `{_index(loop)}` knows beforehand where its own entries of "
            f"`{_result(stores)}` go, so no two iterations collide."
        )
    return f"Each `{_index(loop)}` writes its own `{_element(stores[-1])}`, so none collide."


def _why_reduction(facts: Independence) -> str:
    if kind := next((r.kind for r in facts.reductions if r.kind in PLACES), None):
        return (
            f"Its `{kind}` carries two values, the {PLACES[kind]}imum and its place. The first of "
            "equals wins, so the pairs can be combined in any order."
        )
    spelling = OPERATORS[facts.reductions[0].kind].spelling
    return f"It carries only a reduction by `{spelling}`, whose parts can be combined in any order."


def _why_band(band: LoopLabel) -> str:
    indices = " or ".join(f"`{index}`" for index in band.indices)
    return f"Tiles that differ in {indices} write different elements."


def _writes_in_order(facts: Independence) -> bool:
    return bool(facts.non_reductions and facts.collisions)


def _collision(loop: Op, collision: Collision) -> str:
    index, element = _index(loop), _element(collision.store)
    if index in element.partition("[")[2].rstrip("]").split(","):
        return f"entries that repeat a value of `{index}` would write the same `{element}`"
    return f"different values of `{index}` write the same `{element}`"


def _index(loop: Op) -> str:
    return loop.label.indices[0] if loop.label else str(loop.attrs["index"])


def _result(stores: list[Op]) -> str:
    return next((op.origin.tensor for op in reversed(stores) if op.origin.tensor), "the result")


def _element(store: Op) -> str:
    return store.attrs.get("element", store.origin.tensor)
