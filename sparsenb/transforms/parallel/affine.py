"""Makes a user's loop parallel if no element and no scalar ties its iterations together.

    r = for i (s = s0)                t = parallel i init (0)
      yield s + a[i]          =>        reduce(a[i]) {+}
                                      r = s0 + t

As in MLIR's `affine.parallel`, a reduction starts from its neutral value, and the initial value
is folded in after the loop.
"""

from collections.abc import Sequence

from sparsenb.analysis.affine.dependences import Dependence, Dependences, Touch, Undecided
from sparsenb.analysis.affine.nests import Nests
from sparsenb.analysis.reductions import WHY_ORDER, NotAReduction, Reduction, recognize
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.opcodes import LOOPS, WRITES
from sparsenb.ir.rewriter import DecidingRewriter, Rewriter
from sparsenb.planning.options import LoopOptions
from sparsenb.support.decisions import Decision, in_words
from sparsenb.support.operators import OPERATORS
from sparsenb.transforms.parallel.products import can_be_checked, may_leave_range
from sparsenb.transforms.parallel.reduce_blocks import to_parallel


def parallelize(
    nests: Nests, options: LoopOptions, overlapping: Sequence[str]
) -> tuple[Function, list[Decision]]:
    """Makes parallel each loop that carries no dependence.

    `overlapping` names the arguments that share memory, which keeps every loop sequential. A
    refusal's evidence is a `Dependence` or a `NotAReduction`. That of a loop with reductions, taken
    or not, is their list. A loop that its source `declared` parallel needs the same proof, but its
    reductions need no option.
    """
    rewriter = _Parallelizer(nests, options, overlapping)
    return rewriter.run(nests.function), rewriter.decisions


class _Parallelizer(DecidingRewriter):
    def __init__(self, nests: Nests, options: LoopOptions, overlapping: Sequence[str]) -> None:
        super().__init__(Builder(nests.function.name))
        self.options, self.overlapping = options, overlapping
        self.dependences = Dependences(nests)
        self.parallel_depth = 0

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name == "while":
            self.decide("parallel", op, "while", _WHY_WHILE)
        if op.name != "for":
            return super().rewrite(op)
        if self.overlapping:
            return self.refuse(op, _why_overlap(self.overlapping))
        dependence = self.dependences.find(op)
        if isinstance(dependence, Dependence):
            return self.refuse(op, _why_dependence(dependence), dependence)

        verdicts, restarting = _verdicts(op)
        if non_reductions := [
            verdict for verdict in verdicts if isinstance(verdict, NotAReduction)
        ]:
            return self.refuse(op, _why_not_reduction(op, non_reductions), non_reductions[0])
        if isinstance(dependence, Undecided):
            return self.refuse(op, dependence.reason)
        reductions = [v for v in verdicts if isinstance(v, Reduction) and v.steps]
        products = [reduction for reduction in reductions if reduction.needs_order]
        if products and not can_be_checked(op, products):
            return self.refuse(op, f"It carries {_reductions(op, products)}, and {WHY_ORDER}.")
        if reductions and not (self.options.parallel_reductions or op.attrs.get("declared")):
            return self.refuse(op, _why_reductions_off(op, reductions), reductions)
        is_free = not restarting and not products
        if self.parallel_depth == self.options.max_nested:
            return self.refuse(op, _why_too_deep(self.parallel_depth), independent=is_free)
        results = self.accept(op, reductions)
        return results if is_free else self.redo_in_doubt(op, results, restarting, products)

    def refuse(
        self, loop: Op, reason: str, evidence: object = None, independent: bool = False
    ) -> Sequence[Value]:
        """Copies the loop as it is. An `independent` one may still run on vector lanes."""
        if loop.attrs.get("declared") and not independent:
            reason = f"The text calls it parallel, but it runs in order. {reason}"
        self.decisions.append(Decision("parallel", loop.label, "for", reason, evidence))
        copied = self.copy(loop)
        copied.attrs["independent"] = independent and "private" not in loop.attrs
        return copied.results

    def accept(self, loop: Op, reductions: list[Reduction]) -> list[Value]:
        kind = "parallel+reduce" if reductions else "parallel"
        reason = _why_parallel(loop, reductions)
        self.decisions.append(Decision("parallel", loop.label, kind, reason, reductions or None))
        self.parallel_depth += 1
        results = to_parallel(self, loop, reductions, fold_initial_after=True)
        self.parallel_depth -= 1
        return results

    def redo_in_doubt(
        self, loop: Op, results: list[Value], positions: list[int], products: list[Reduction]
    ) -> list[Value]:
        """Builds code that runs the loop again, in order, if the parallel one may be wrong.

        That is if a result at these `positions` is NaN, or a part of a product could overflow.
        """
        builder = self.builder
        with builder.at(housekeeping="redo in order"):
            doubts = [builder.op("ne", results[n], results[n]) for n in positions]
            doubts += [may_leave_range(self, loop, products)] if products else []
            plain = _Unlabelled(builder)
            plain.mapping = dict(self.mapping)
            is_doubtful = builder.combine("or", doubts)
            return builder.if_(is_doubtful, lambda: plain.rewrite(loop), lambda: results)


def _verdicts(loop: Op) -> tuple[list[Reduction | NotAReduction], list[int]]:
    """The verdicts, and the positions whose verdict holds only if the data has no NaN.

    Python's `max(x, s)` starts afresh at each NaN, which no parallel reduction does. But with one
    such step in each iteration, any NaN reaches the parallel result. A loop that writes nothing
    can then simply be run again, in order. One that is declared parallel has no order to keep.
    """
    if loop.attrs.get("declared"):
        return recognize(loop, nan_free=True), []
    verdicts = recognize(loop)
    refused = [verdict.position for verdict in verdicts if isinstance(verdict, NotAReduction)]
    if not refused or any(op.name in WRITES for op in loop.walk()):
        return verdicts, []
    without_nan = recognize(loop, nan_free=True)
    repeated = {op for inner in loop.blocks[0].walk() if inner.name in LOOPS for op in inner.walk()}
    for verdict in (without_nan[position] for position in refused):
        if (
            isinstance(verdict, NotAReduction)
            or len(verdict.steps) > 1
            or verdict.steps[0] in repeated
        ):
            return verdicts, []
    return without_nan, refused


class _Unlabelled(Rewriter):
    """Copies loops as housekeeping, which `Compilation.loops` leaves out."""

    def rewrite(self, op: Op) -> Sequence[Value]:
        with self.builder.at(housekeeping="redo in order"):
            copied = self.copy(op)
        for key in ("label", "combines"):
            copied.attrs.pop(key, None)
        return copied.results


# The sentences that explain each loop

_WHY_WHILE = "Each iteration of a `while` decides whether there is another."


def _why_overlap(names: Sequence[str]) -> str:
    arrays = in_words(f"`{name}`" for name in names)
    verb = "overlap" if names[1:] else "overlaps itself"
    return f"In this call {arrays} {verb} in memory, so every loop runs in order."


def _why_too_deep(depth: int) -> str:
    return f"It could be parallel, but `max_nested` is {depth}."


def _why_dependence(found: Dependence) -> str:
    verb = "overwrite" if found.second.writes else "read"
    action = f"may {verb}" if found.unknowns else f"{verb}s"
    element = f"`{found.array}[{', '.join(map(str, found.element))}]`"
    earlier = f"{_iteration(found.first)} {'wrote' if found.first.writes else 'read'}"
    sentence = f"iteration {_iteration(found.second)} {action} {element}, which iteration {earlier}"
    if found.unknowns:
        return f"Depending on {in_words(found.unknowns[:2])}, {sentence}."
    if found.parameters:
        return f"When {in_words(f'{n} = {v}' for n, v in found.parameters.items())}, {sentence}."
    return f"I{sentence[1:]}."


def _iteration(touch: Touch) -> str:
    names, values = (", ".join(map(str, column)) for column in zip(*touch.iteration))
    return f"({names}) = ({values})" if len(touch.iteration) > 1 else f"{names} = {values}"


def _why_not_reduction(loop: Op, verdicts: Sequence[NotAReduction]) -> str:
    """Says why a carried value is no reduction, without naming the compiler's own flags."""
    extra_slots = loop.attrs["extra_slots"]
    own = [verdict.reason for verdict in verdicts if _name(loop, verdict) not in extra_slots]
    clauses = [extra_slots[name] for v in verdicts if (name := _name(loop, v)) in extra_slots]
    if not own:
        return f"{clauses[0]}, depending on the iterations before."
    mixed = [clause for clause in clauses if not clause.endswith("unassigned")]
    return f"{own[0][:-1]}; note that {mixed[0]}." if mixed else own[0]


def _why_reductions_off(loop: Op, reductions: Sequence[Reduction]) -> str:
    return f"It carries {_reductions(loop, reductions)}, and `parallel_reductions` is off."


def _why_parallel(loop: Op, reductions: Sequence[Reduction]) -> str:
    private = loop.attrs.get("private", ())
    stored = (op.operands[1].name for op in loop.walk() if op.name == "store")
    written = dict.fromkeys(f"`{name}`" for name in stored if name not in private)
    memory = "It writes no array" + " but those that it allocates" * bool(private)
    if written:
        memory = f"No iteration touches an element of {in_words(written, 'or')} that another writes"
    if not reductions:
        return f"{memory}, and it carries no scalar."
    again = " It runs again in order if a part of a product could overflow or vanish."
    has_product = any(reduction.needs_order for reduction in reductions)
    return f"{memory}, and it carries only {_reductions(loop, reductions)}.{again * has_product}"


def _name(loop: Op, verdict: Reduction | NotAReduction) -> str:
    return loop.blocks[0].arguments[1 + verdict.position].name


def _reductions(loop: Op, reductions: Sequence[Reduction]) -> str:
    shown = [r for r in reductions if _name(loop, r) not in loop.attrs["extra_slots"]] or reductions
    each = [f"`{_name(loop, r)}` (by `{OPERATORS[r.kind].spelling}`)" for r in shown]
    return f"the reduction{'s' * (len(each) > 1)} {in_words(each)}"
