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

from sparsenb.analysis.independence import Independence, independence
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning
from sparsenb.transforms.parallel import strategy_reasons as reasons
from sparsenb.transforms.parallel.bands import build_band
from sparsenb.transforms.parallel.private_buffers import can_privatize, privatize
from sparsenb.transforms.parallel.reduce_blocks import to_parallel


def apply_strategy(
    function: Function, strategy: str, sparse_result: bool, tuning: Tuning
) -> tuple[Function, list[Decision]]:
    """A loop that could be parallel and is not keeps {independent}, for the vectorizer."""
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
            self.decide("parallel", op, "while", reasons.merging(op))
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
        if passed_over := self.passed_over(loop):
            return reasons.also_unsafe(passed_over, loop, facts)
        if self.sparse_result and not is_auto:
            return reasons.SPARSE_RESULT
        if facts.holds or (is_auto and not self.around and can_privatize(loop)):
            return ""
        return reasons.unsafe(loop, facts)

    def passed_over(self, loop: Op) -> str:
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
            self.decisions.append(Decision("parallel", label, "parallel", reasons.tiles(label)))
            return []
        if facts.collisions:
            self.decide(
                "parallel", loop, "parallel", reasons.private(loop, facts), facts.collisions[0]
            )
            return privatize(self, loop, facts, self.tuning)
        if not loop.results:
            self.decide("parallel", loop, "parallel", reasons.own_writes(loop, self.sparse_result))
            return to_parallel(self, loop, [])
        self.decide("parallel", loop, "parallel+reduce", reasons.reduces(facts), facts.reductions)
        return to_parallel(self, loop, facts.reductions)


def _parallel_tiles(loop: Op) -> list[Op]:
    """This tile loop, and those nested in it for as long as they are independent."""
    inner = next(filter(_is_tile, loop.blocks[0].ops), None)
    return [loop, *(_parallel_tiles(inner) if inner and independence(inner).holds else ())]


def _is_tile(loop: Op) -> bool:
    return loop.label is not None and loop.label.tile
