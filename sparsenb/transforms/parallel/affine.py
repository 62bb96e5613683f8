"""Makes a user's loop parallel if no element and no scalar ties its iterations together.

    r = for i (s = s0)                t = parallel i init (0)
      yield s + a[i]          =>        reduce(a[i]) {+}
                                      r = s0 + t

As in MLIR's `affine.parallel`, a reduction starts from its neutral value, and the initial value
is folded in after the loop.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sparsenb.analysis.affine.dependences import Dependences, Undecided
from sparsenb.analysis.affine.nests import Nests
from sparsenb.analysis.affine.witnesses import Dependence
from sparsenb.analysis.reductions import Reduction, Spoiled, recognize
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.opcodes import LOOPS, WRITES
from sparsenb.ir.rewriter import DecidingRewriter, Rewriter
from sparsenb.support.decisions import Decision
from sparsenb.transforms.parallel import affine_reasons as reasons
from sparsenb.transforms.parallel.reduce_blocks import to_parallel


@dataclass(frozen=True)
class LoopOptions:
    parallel_reductions: bool = False
    max_nested: int | None = None


def parallelize(
    function: Function, options: LoopOptions, large: Collection[str], overlapping: Sequence[str]
) -> tuple[Function, list[Decision]]:
    """`overlapping` names arguments that share memory, which keeps every loop sequential.

    A refusal's evidence is a `Dependence` or a `Spoiled`, and that of a loop with reductions,
    taken or not, is their list.
    """
    rewriter = _Parallelizer(Nests(function, large), options, overlapping)
    return rewriter.run(function), rewriter.decisions


class _Parallelizer(DecidingRewriter):
    def __init__(self, nests: Nests, options: LoopOptions, overlapping: Sequence[str]) -> None:
        super().__init__(Builder(nests.function.name))
        self.options, self.overlapping = options, overlapping
        self.dependences = Dependences(nests)
        self.parallel_depth = 0

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name != "for":
            return super().rewrite(op)
        if self.overlapping:
            return self.refuse(op, reasons.overlap(self.overlapping))
        dependence = self.dependences.find(op)
        if isinstance(dependence, Dependence):
            return self.refuse(op, reasons.dependence(dependence), dependence)

        verdicts, restarting = _verdicts(op)
        if spoiled := [verdict for verdict in verdicts if isinstance(verdict, Spoiled)]:
            return self.refuse(op, reasons.spoiled(op, spoiled), spoiled[0])
        if isinstance(dependence, Undecided):
            return self.refuse(op, dependence.reason)
        reductions = [v for v in verdicts if isinstance(v, Reduction) and v.steps]
        if reductions and not self.options.parallel_reductions:
            return self.refuse(op, reasons.reductions_off(op, reductions), reductions)
        if self.parallel_depth == self.options.max_nested:
            return self.refuse(op, reasons.capped(self.parallel_depth), independent=not restarting)
        results = self.accept(op, reductions)
        return self.redo_after_nan(op, results, restarting) if restarting else results

    def refuse(
        self, loop: Op, reason: str, evidence: object = None, independent: bool = False
    ) -> Sequence[Value]:
        """An `independent` loop may still run on vector lanes."""
        self.decisions.append(Decision("parallel", loop.label, "for", reason, evidence))
        copied = self.copy(loop)
        copied.attrs["independent"] = independent
        return copied.results

    def accept(self, loop: Op, reductions: list[Reduction]) -> list[Value]:
        kind = "parallel+reduce" if reductions else "parallel"
        reason = reasons.parallel(loop, reductions)
        self.decisions.append(Decision("parallel", loop.label, kind, reason, reductions or None))
        self.parallel_depth += 1
        results = to_parallel(self, loop, reductions, fold_initial_after=True)
        self.parallel_depth -= 1
        return results

    def redo_after_nan(self, loop: Op, results: list[Value], positions: list[int]) -> list[Value]:
        builder = self.builder
        with builder.at(housekeeping="redo in order"):
            nans = [builder.op("ne", results[n], results[n]) for n in positions]
            plain = _Unlabelled(builder)
            plain.mapping = dict(self.mapping)
            met_nan = builder.combine("or", nans)
            return builder.if_(met_nan, lambda: plain.rewrite(loop), lambda: results)


def _verdicts(loop: Op) -> tuple[list[Reduction | Spoiled], list[int]]:
    """The verdicts, and the positions whose verdict holds only if the data has no NaN.

    Python's `max(x, s)` starts afresh at each NaN, which no parallel reduction does. But with one
    such step in each iteration, any NaN reaches the parallel result. A loop that writes nothing
    can then simply be run again, in order.
    """
    verdicts = recognize(loop)
    doubtful = [verdict.position for verdict in verdicts if isinstance(verdict, Spoiled)]
    if not doubtful or any(op.name in WRITES for op in loop.walk()):
        return verdicts, []
    hopeful = recognize(loop, nan_free=True)
    repeated = {op for inner in loop.blocks[0].walk() if inner.name in LOOPS for op in inner.walk()}
    for verdict in (hopeful[position] for position in doubtful):
        if isinstance(verdict, Spoiled) or len(verdict.steps) > 1 or verdict.steps[0] in repeated:
            return verdicts, []
    return hopeful, doubtful


class _Unlabelled(Rewriter):
    """Copies loops as housekeeping, which `Compilation.loops` leaves out."""

    def rewrite(self, op: Op) -> Sequence[Value]:
        with self.builder.at(housekeeping="redo in order"):
            copied = self.copy(op)
        for key in ("label", "combines"):
            copied.attrs.pop(key, None)
        return copied.results
