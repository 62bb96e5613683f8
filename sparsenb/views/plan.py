"""The Plan view: how each statement was rewritten, the loops that won, and the best that lost."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from markupsafe import Markup

from sparsenb.notation.printing import show
from sparsenb.notation.program import Statement
from sparsenb.notation.tree import Reduce, Scatter, reduced_indices
from sparsenb.planning.derivation import (
    Deduction,
    derive,
    everywhere,
    rivals,
    with_inner_factoring,
)
from sparsenb.planning.goals import Candidate
from sparsenb.planning.inlining import INLINE
from sparsenb.planning.iterations import Estimate, Trips, estimate
from sparsenb.planning.laziness import nodes_of, only_for_checks, rare_nodes, usual
from sparsenb.planning.plan import (
    Assign,
    Conversion,
    Forall,
    Nest,
    Plan,
    Where,
    steps_of,
    tree_of,
    value_of,
    walk,
)
from sparsenb.planning.printing import PlanLine, plan_lines
from sparsenb.planning.statement import StatementPlan
from sparsenb.support.decisions import in_words
from sparsenb.views.equations import equation, keeping_to_entries, shortened
from sparsenb.views.markup import render
from sparsenb.views.numerals import roughly
from sparsenb.views.scene import Scene
from sparsenb.views.tokens import plan_tokens, spans

_MOST_LOSERS = 4
_NOTABLE = 1.5  # a step that changes the iterations by less is not said to change them
_SKIP = {  # each sentence is said if the equation has its sign
    "∈": "What an absent entry gives is known in advance, so the loops keep to the stored ones.",
    "∩": "A product needs an entry in every operand (∩).",
    "∪": "A sum needs an entry in any one operand (∪).",
}
_BOUNDS = "Where a condition on coordinates fails there is nothing to do, so it bounds a loop."
_BAND = (
    "A condition on coordinates holds only on a band. The loop counts through that, and keeps to "
    "the stored entries before and after it."
)


@dataclass(frozen=True)
class DerivationRow:
    """One step of a derivation. `change` compares its iterations with the step's before."""

    rule: str
    reason: str
    equations: list[Markup]
    iterations: float | None = None
    change: str = ""


@dataclass(frozen=True)
class TreeRow:
    """One line of a plan tree, with a note on it, and its iterations if it is a loop."""

    depth: int
    code: Markup
    note: str = ""
    iterations: float | None = None


@dataclass(frozen=True)
class Loser:
    """A plan that lost. `ratio` is its cost over the winner's."""

    description: str
    ratio: float
    iterations: float
    tree: list[TreeRow]


def plan_view(scene: Scene) -> Markup:
    """Draws each statement's derivation, its plan tree, and the best plans that lost."""
    compilation = scene.compilation
    pairs = zip(compilation.plans, compilation.estimates)
    statements = [
        (_unformed if _is_unformed(plan) else _section)(plan, work, scene) for plan, work in pairs
    ]
    is_auto = compilation.options.is_auto
    return render("plan.html", statements=statements, is_auto=is_auto, roughly=roughly)


def _section(plan: StatementPlan, work: Estimate, scene: Scene) -> dict[str, Any]:
    rows = _with_changes(list(_derivation(plan, work, scene)))
    if joined := [f"`{t.name}`" for s in plan.steps if isinstance(s, Nest) for t in s.others]:
        reason = f"{rows[-1].reason} The count now includes the loops of {in_words(joined)}."
        rows[-1] = replace(rows[-1], reason=reason, change="")
    return {
        "derivation": rows,
        "tree": _tree(plan.tree, work, scene),
        "fate": plan.fate,
        "is_checked": _has_lazy_choice(plan.tree),
        "order": _why_this_order(plan, scene),
        "losers": _losers(plan, work, scene),
        "is_nominal": not plan.shortlist.winner.goal.sizes.extents,
    }


def _is_unformed(plan: StatementPlan) -> bool:
    return plan.statement.is_let and bool(plan.fate) and not plan.steps


def _unformed(plan: StatementPlan, work: Estimate, scene: Scene) -> dict[str, Any]:
    """The section of a `let` that has no loops of its own."""
    assert plan.alone
    formed = roughly(round(estimate(plan.alone.steps, work.workload).total))
    fate = f"{plan.fate} On its own it would take about {formed} iterations."
    return {"equation": equation(Assign(plan.result, plan.value), scene), "fate": fate}


# The derivation


def _derivation(plan: StatementPlan, work: Estimate, scene: Scene) -> Iterator[DerivationRow]:
    first, *others = derive(plan.shortlist, scene.compilation.options, work.workload)
    rule, reason = _reading(plan.statement)
    if others and others[0].rule == INLINE[0]:  # until then, the work is shared with the `let`s
        yield DerivationRow(rule, reason, [equation(first.equations[-1], scene)])
        inlined = others.pop(0)
        first = inlined._replace(equations=first.equations[:-1] + inlined.equations)
        rule, reason = INLINE
    yield from _opening(first._replace(rule=rule, reason=reason), work, scene)
    for step in others:
        lines = [line for each in step.equations for line in shortened(each, scene)]
        yield DerivationRow(step.rule, step.reason, lines, step.iterations)


def _opening(first: Deduction, work: Estimate, scene: Scene) -> Iterator[DerivationRow]:
    """The first equations taken literally, and then with their absent entries skipped."""
    assigns = [each for each in first.equations if isinstance(each, Assign)]
    row = DerivationRow(first.rule, first.reason, [equation(each, scene) for each in assigns])
    sparse = [line for each in assigns if (line := keeping_to_entries(each, scene))]
    bounds = dict.fromkeys(plan_lines(loop)[0].text for loop in first.bounded)
    if not sparse and not bounds:
        yield replace(row, iterations=first.iterations)
        return
    reason = f"{row.reason} Taken literally, it visits every coordinate."
    yield replace(row, reason=reason, iterations=sum(everywhere(a, work.workload) for a in assigns))
    said = [sentence for sign, sentence in _SKIP.items() if any(sign in line for line in sparse)]
    said += dict.fromkeys(_BAND if loop.band else _BOUNDS for loop in first.bounded)
    rule = "Skip absent entries" if sparse else "Bound the loops"
    lines = [*sparse, *(spans(plan_tokens(line, scene)) for line in bounds)]
    yield DerivationRow(rule, " ".join(said), lines, first.iterations)


def _reading(statement: Statement) -> tuple[str, str]:
    """The rule and the reason that lead from a statement's text to its first equation."""
    spelled = re.findall(r"\w+", " ".join(re.findall(r"\[(.*?)\]", statement.span.text)))
    right = statement.expression
    names = (i.name for i in reduced_indices(right.body if isinstance(right, Scatter) else right))
    if not (implicit := [f"`{name}`" for name in dict.fromkeys(names) if name not in spelled]):
        combined = "Terms that land on one element are combined."
        return "As written", combined * (isinstance(right, Scatter) and bool(right.over))
    subject = "are not on the left, so they are" if implicit[1:] else "is not on the left, so it is"
    verb = "summed" if statement.update in (None, "add", "sub") else "reduced"
    return "Write out the sums", f"{in_words(implicit)} {subject} {verb}."


def _with_changes(rows: list[DerivationRow]) -> list[DerivationRow]:
    def change(before: float | None, after: float | None) -> str:
        if not before or not after or max(before, after) < _NOTABLE * min(before, after):
            return ""
        word = "fewer" if after < before else "more"
        return f"{roughly(max(before, after) / min(before, after))}× {word}"

    later = (replace(b, change=change(a.iterations, b.iterations)) for a, b in pairwise(rows))
    return [rows[0], *later]


# The tree


def _why_this_order(plan: StatementPlan, scene: Scene) -> str:
    options, order = scene.compilation.options, _loop_order(plan.shortlist.searched)
    if len(order) < 2:
        return ""
    if options.order:
        why = "keeps to the `order` that you gave"
    elif options.is_auto:
        why = "was chosen by cost"
    else:
        why = "follows the storage"
    return f"The loop order `{', '.join(order)}` {why}."


def _tree(plan: Plan, work: Estimate, scene: Scene) -> list[TreeRow]:
    """A plan's lines, without the loops that run only in a rare case."""
    steps = steps_of(plan)
    hidden = rare_nodes(plan) | nodes_of(work.idle)
    lines = plan_lines(plan, lambda value: show(usual(value)))
    lines = [line for line in lines if line.node not in hidden]
    checks = only_for_checks(steps) if _has_lazy_choice(plan) else set()
    return [_row(line, line.node in checks, work, scene) for line in lines]


def _row(line: PlanLine, is_check: bool, work: Estimate, scene: Scene) -> TreeRow:
    row = TreeRow(line.depth, spans(plan_tokens(line.text, scene)))
    match line.node:
        case Forall() as loop if loop in work.loops:
            return replace(
                row, note=_domain(loop, work.loops[loop]), iterations=work.loops[loop].in_all
            )
        case Conversion(name, cause=cause):
            return replace(row, note=cause, iterations=work.entries[name])
        case Where(whole=Nest() as whole):
            return replace(row, note=f"`{whole.name}` is never stored whole")
        case Where(holds=None):
            return replace(row, note="these run first")
        case Where(holds=Reduce("run")) as where:
            return replace(row, note=f"`{where.temporary.name}` is where the first absent entry is")
        case Where() as where:
            kind = "is a sparse row" if where.temporary.subscripts else "is a number"
            kind = "are numbers" if where.totals[1:] else kind
            names = in_words(f"`{total.name}`" for total in where.totals)
            return replace(row, note=f"{names} {kind}, computed first")
    return replace(row, note="only for the check") if is_check else row


def _domain(loop: Forall, trips: Trips) -> str:
    """Which values of its index a loop takes, and how many each time."""
    owners = dict.fromkeys(f"`{access.name}`" for access in trips.drivers)
    if trips.is_full:
        which = f"every `{loop.index}`" + ", stored or not" * bool(owners)
    elif loop.band:
        which = in_words([*(f"the entries of {owner}" for owner in owners), "the band"])
    elif loop.place:
        return "where the term lands"
    elif any(loop.bounds):
        which = "within its bounds"
    else:
        which = f"the entries of {in_words(owners)}" if owners else f"some `{loop.index}`"
    return which if trips.each == trips.in_all else f"{which}: {roughly(trips.each)} each time"


def _has_lazy_choice(plan: Plan) -> bool:
    values = (value_of(node) for node in walk(plan) if isinstance(node, Assign))
    return any(usual(value) != value for value in values)


def _loop_order(candidate: Candidate) -> list[str]:
    """The indices of a plan's last nest, outermost first."""
    *_, nest = candidate.steps
    assert isinstance(nest, Nest)
    inner = reduced_indices(usual(nest.assignment.value))
    return list(dict.fromkeys(map(str, (*nest.loops, *inner))))


# The plans that lost


def _losers(plan: StatementPlan, work: Estimate, scene: Scene) -> list[Loser]:
    """The cheapest plans that lost, preferring one of each derivation to several of the same."""
    winner, distinct = with_inner_factoring(plan.shortlist.searched), dict[str, Candidate]()
    for loser in (winner, *rivals(plan.shortlist, scene.compilation.options)):
        distinct.setdefault(str(tree_of(tuple(loser.steps))), loser)
    _, *losers = distinct.values()
    leaders = {loser.rules: loser for loser in reversed(losers)}
    losers.sort(key=lambda loser: leaders[loser.rules] is not loser)
    shown = sorted(losers[:_MOST_LOSERS], key=lambda loser: loser.cost)
    return [_loser(loser, winner, work, scene) for loser in shown]


def _loser(loser: Candidate, winner: Candidate, work: Estimate, scene: Scene) -> Loser:
    own = estimate(loser.steps, work.workload)
    tree = _tree(tree_of(tuple(loser.steps)), own, scene)
    return Loser(_description(loser, winner), loser.cost / (winner.cost or 1), own.total, tree)


def _description(loser: Candidate, winner: Candidate) -> str:
    """What sets a plan apart: its loop order, its rewritings, and the tensors that it makes."""
    shared = {step.name for step in winner.steps}
    earlier = [step for step in list(loser.steps)[:-1] if step.name not in shared]
    added = [f"“{rule}”" for rule in loser.rules if rule not in winner.rules]
    lacking = [f"“{rule}”" for rule in winner.rules if rule not in loser.rules]
    converted = [f"`{step.source}`" for step in earlier if isinstance(step, Conversion)]
    made = [f"`{show(step.target)}`" for step in earlier if isinstance(step, Nest)]
    phrases = {"with": added, "without": lacking, "converts": converted, "forms": made}
    facts = [f"{word} {in_words(dict.fromkeys(items))}" for word, items in phrases.items() if items]
    order = ", ".join(_loop_order(loser))
    return " · ".join([f"Loops `{order}`" if order else "No loops", *facts])
