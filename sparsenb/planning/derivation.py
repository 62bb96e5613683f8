"""Retells how a statement became its plan, as a list of equations, each with its cost.

The search records only the rules that it applied. So each form on the way is planned here, as it
stands, and nothing is spent on that unless somebody asks.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from sparsenb.notation.tree import (
    Access,
    Expr,
    Guard,
    Reduce,
    Top,
    reduced_indices,
    remembered,
    replaced,
)
from sparsenb.planning.copies import Copies
from sparsenb.planning.costs import Costs
from sparsenb.planning.goals import Candidate, Goal, Shortlist, Steps
from sparsenb.planning.iterations import Workload, estimate
from sparsenb.planning.laziness import put_off, usual
from sparsenb.planning.options import Options
from sparsenb.planning.plan import Assign, Conversion, Forall, Nest, Step, Where, value_of, walk
from sparsenb.planning.rewrites.dense_layouts import TRANSPOSE
from sparsenb.planning.rewrites.regrouping import FACTOR
from sparsenb.planning.scatters import scattering
from sparsenb.planning.search import Search
from sparsenb.support.operators import PLACES

_TEMPORARY = (
    "Compute beforehand",
    "An inner reduction gets loops of its own, and is kept in a temporary. The loops that read it "
    "then do not compute it again.",
)

_BY_ROWS = (
    "Keep one row",
    "Each row of this matrix is read by only one iteration. It is computed just before that, so "
    "the whole matrix is never stored.",
)
_FUSE = "Fuse loops", "Loops over the same data become one, with several assignments in its body."
_MASK = " A dense temporary cannot say which sums had no terms, so a second one remembers."


class Deduction(NamedTuple):
    """The `equations` that a `rule` gave, and the iterations of their best plan.

    An equation that an earlier deduction has is not repeated.
    """

    rule: str
    reason: str
    equations: tuple[Assign | Conversion, ...]
    iterations: float
    bounded: tuple[Forall, ...] = ()  # the loops of that plan that have bounds, or a band


def derive(shortlist: Shortlist, options: Options, load: Workload) -> list[Deduction]:
    """The deductions from a goal's first form to the steps that reach it. The first has no rule."""
    goal, steps = with_inner_factoring(shortlist.searched).goal, list(shortlist.searched.steps)
    rules = [("", ""), *((step.rule, step.reason) for step in goal.derivation)]
    forms = [*(step.before for step in goal.derivation), goal]
    deductions, told, total = [], put_off(steps), estimate(steps, load).total
    for rule, form in zip(rules, forms):
        helpers = _needed_for(form.value, steps)
        own = steps if form is goal else [*helpers, *_as_it_stands(form, options)]
        new = [_equation(step) for step in helpers if step not in told]
        equation = Assign(form.target, _ranked(form), form.combine)
        work = estimate(own, load)
        loops = (loop for loop in work.loops if not loop.place)
        bounded = tuple(loop for loop in loops if any(loop.bounds) or loop.band)
        deductions.append(Deduction(*rule, (*new, equation), work.total, bounded))
        told.update(helpers)
    deductions += _placements([step for step in steps if step not in told], total)
    return [*_transposing_last(deductions), *_fusions(shortlist.winner.steps, load)]


def _ranked(goal: Goal) -> Expr:
    """A goal's value, inside its `top` if it keeps only the largest entries."""
    if not goal.keeps:
        return goal.value
    (along,) = set(goal.target.indices).difference(goal.rows)
    return Top(along, goal.value, goal.keeps, dtype=goal.value.dtype)


def with_inner_factoring(candidate: Candidate) -> Candidate:
    """The candidate, with a record of any factoring that the search did in its inner sums."""
    goal, steps = candidate.goal, list(candidate.steps)
    whole = _written_out(steps, _needed_for(goal.value, steps))
    if _scopes(whole) == _scopes(goal.value):
        return candidate
    if candidate.rules[-1:] == FACTOR[:1]:
        goal = goal.derivation[-1].before
    return candidate._replace(goal=goal.rewritten(whole, *FACTOR))


def rivals(shortlist: Shortlist, options: Options) -> list[Candidate]:
    """The plans that lost, with the winner's own goal if its inner sums are left unfactored."""
    winner, losers = shortlist.searched, list(map(with_inner_factoring, shortlist.losers))
    if with_inner_factoring(winner) is not winner:
        needed = _needed_for(winner.goal.value, list(winner.steps))
        first = {step: winner.steps[step] for step in needed}
        losers.append(winner._replace(steps=first | _as_it_stands(winner.goal, options)))
    return sorted(losers, key=lambda loser: loser.cost)


def everywhere(assign: Assign, load: Workload) -> float:
    """The iterations of an assignment if it visits every coordinate, as for dense operands."""

    def size(*nodes: Expr) -> float:
        return prod(index.extent(load.extents) for index in {i for n in nodes for i in n.indices})

    def count(node: Expr, own: float) -> float:
        return max(own, sum(count(each.body, size(each.body)) for each in _outermost(node)))

    return count(assign.value, size(assign.target))


@remembered
def _outermost(node: Expr) -> frozenset[Reduce]:
    """The reductions in an expression that lie inside no other."""
    inner = (found for child in node.children for found in _outermost(child))
    return frozenset([node] if isinstance(node, Reduce) else inner)


class _LiteralSearch(Search):
    """Chooses loop orders and temporaries, but rewrites nothing."""

    def _with_bands(self, goal: Goal) -> list[Goal]:
        return [goal]

    def _forms(self, node: Expr) -> list[Expr]:
        return [node]


def _as_it_stands(goal: Goal, options: Options) -> Steps:
    """The best steps for a goal in just this form, once what it reads has been made."""
    indices = [*goal.target.indices, *reduced_indices(goal.value)]
    names = [access.name for access in (goal.target, *goal.value.accesses)]
    splits = {index.whole: index.block_size for index in indices if index.block_size}
    costs = Costs(goal.value, goal.sizes, splits, lanes=options.vectorize == "auto")
    copies = Copies(names, goal.sizes, indices, options.is_auto)
    goal = scattering(replace(goal, needs=()), copies, None)
    return _LiteralSearch(options, costs, copies).best([goal])


def _fusions(steps: Collection[Step], load: Workload) -> Iterator[Deduction]:
    """What was done to the loops after the search."""
    nodes, total = [node for step in steps for node in walk(step)], estimate(steps, load).total
    if rows := [node.whole for node in nodes if isinstance(node, Where) and node.whole]:
        yield Deduction(*_BY_ROWS, tuple(map(_equation, rows)), total)
    assignments = (node.parts for node in nodes if isinstance(node, Assign))
    if any(sum(part.combine not in PLACES for part in parts) > 1 for parts in assignments):
        yield Deduction(*_FUSE, (), total)


def _placements(steps: Sequence[Step], total: float) -> Iterator[Deduction]:
    """The temporaries and conversions that the loop order calls for."""
    read = usual(_equation_of(steps[-1]).value)
    needed = _needed_for(read, steps, usually=True)
    if nests := [step for step in needed if isinstance(step, Nest)]:
        rule, reason = _TEMPORARY
        reason += _MASK * any(map(_is_masked, read.walk()))
        yield Deduction(rule, reason, tuple(map(_equation, (*nests, steps[-1]))), total)
    if conversions := [step for step in steps if isinstance(step, Conversion)]:
        reasons = " ".join(conversion.reason for conversion in conversions)
        yield Deduction("Convert", reasons, tuple(conversions), total)


def _transposing_last(deductions: list[Deduction]) -> list[Deduction]:
    """Tells of transposed copies at the end, since they serve the loops that the others lead to."""
    if not (turn := next((each for each in deductions if each.rule == TRANSPOSE[0]), None)):
        return deductions
    copies = turn.equations[:-1]
    originals: dict[Expr, Expr] = {c.target: c.value for c in copies if isinstance(c, Assign)}

    def restored(equation: Assign | Conversion) -> Assign | Conversion:
        if isinstance(equation, Conversion):
            return equation
        return replace(equation, value=replaced(equation.value, originals))

    others = (d._replace(equations=tuple(map(restored, d.equations))) for d in deductions)
    last = turn._replace(equations=copies, iterations=deductions[-1].iterations)
    return [*(each for each in others if each.rule != turn.rule), last]


def _is_masked(node: Expr) -> bool:
    return isinstance(node, Guard) and all(isinstance(part, Access) for part in node.children)


def _needed_for(value: Expr, steps: Sequence[Step], usually: bool = False) -> list[Step]:
    """The earlier steps that make what a value reads, or only what it `usually` reads."""
    names, found = {access.name for access in value.accesses}, list[Step]()
    for step in reversed(steps[:-1]):
        if step.name in names:
            found.insert(0, step)
            if isinstance(step, Nest):
                read = value_of(step.body)
                names |= {access.name for access in (usual(read) if usually else read).accesses}
    return found


def _equation(step: Step) -> Assign | Conversion:
    return step if isinstance(step, Conversion) else _equation_of(step)


def _equation_of(nest: Step) -> Assign:
    """What a nest computes, with its reducing loops written as a reduction."""
    assert isinstance(nest, Nest)
    if nest.scan:
        return Assign(nest.target, nest.scan.total)
    value, combine = nest.assignment.value, nest.assignment.combine
    target = nest.written_target
    left = {*target.indices, *nest.target.indices}
    if combine and (over := tuple(index for index in nest.loops if index not in left)):
        if isinstance(value, Reduce) and value.operator == combine:
            over, value = over + value.over, value.body
        value = Reduce(combine, over, value, dtype=value.dtype)
    if count := nest.assembly.keeps:
        value = Top(nest.assembly.indices[-1], value, count, dtype=value.dtype)
    return Assign(target, value, combine if nest.initial or nest.places else None)


def _written_out(steps: Sequence[Step], kept: Sequence[Step]) -> Expr:
    """The last step's value, with the temporaries and copies written out, but for those `kept`."""
    makers = {step.name: step for step in steps[:-1] if step not in kept}

    def expanded(node: Expr) -> Expr:
        match node:
            case Guard(Access(mask), value) if _is_masked(node) and mask in makers:
                return expanded(value)
            case Access(name) if isinstance(maker := makers.get(name), Conversion):
                return expanded(replace(node, name=maker.source))
            case Access(name) if name in makers and not _equation_of(makers[name]).target.computed:
                return expanded(_equation_of(makers[name]).value)
        return node.map(expanded)

    value = _equation_of(steps[-1]).value
    return expanded(value.body if isinstance(value, Top) else value)


def _scopes(value: Expr) -> set[tuple[object, str]]:
    """Which tensors each index is reduced over. Factoring changes that, and reordering does not."""
    reductions = (node for node in usual(value).walk() if isinstance(node, Reduce))
    return {(i, access.name) for node in reductions for i in node.over for access in node.accesses}
