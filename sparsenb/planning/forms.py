"""Offers the search each form of a statement that may be cheaper, and keeps the best.

The files in `rewrites/` each make some forms. Those that undo the user's own grouping are taken
only if they save a loop's worth of work.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

from sparsenb.notation.program import Statement
from sparsenb.notation.tree import Access, Expr, is_apply
from sparsenb.notation.types import apply, cast
from sparsenb.planning.absence import absence, same
from sparsenb.planning.copies import Copies
from sparsenb.planning.goals import Goal, Steps
from sparsenb.planning.results import keeping_what_differs
from sparsenb.planning.rewrites.dense_layouts import transposed
from sparsenb.planning.rewrites.frontiers import following_sums
from sparsenb.planning.rewrites.joins import GROUPS
from sparsenb.planning.rewrites.padding import PAD, pad_reductions
from sparsenb.planning.rewrites.picks import PICKS
from sparsenb.planning.rewrites.regrouping import SHARE, may_make_nan, merge_nested_sums, share_sums
from sparsenb.planning.rewrites.scans import RUNNING_TOTALS
from sparsenb.planning.rewrites.screening import SCREEN, screening
from sparsenb.planning.rewrites.selections import without_unchosen
from sparsenb.planning.rewrites.structure import corrected, distributed, in_stages, multiplied_out
from sparsenb.planning.rewrites.tabulation import tabulated
from sparsenb.planning.scatters import with_every_term
from sparsenb.planning.search import Search
from sparsenb.support.operators import OPERATORS

_WORTH_REGROUPING = 4  # how many times cheaper a plan must be to undo the user's grouping

_IN_PLACE = "Update in place", "The result starts as a copy, and only stored terms change it."
_MERGES = "As one sum, the factors can be grouped in other ways."
_CORRECTS = (
    "The reduction is its value where the sparse operands are absent, corrected at their entries. "
    "An element that cancels is computed again as written."
)
_DISTRIBUTES = (
    "Multiplied out, each product can move its own factors out of the sum. "
    "An element that cancels is computed again as written."
)


def cheapest(search: Search, template: Goal, statement: Statement) -> Steps:
    """The cheapest steps. `auto` may screen a sparse result, or transpose dense matrices."""
    copies = search.copies
    may_screen = search.options.is_auto and not template.keeps and not template.combine
    if may_screen and (screen := screening(template, copies)):
        before = {step: 0.0 for goal in screen.before for step in search.best([goal])}
        search.costs.entries |= {step.name: 1.0 for step in before}  # few rows should be full
        goal = _goal(template, statement, lambda node: node, screen.within)
        return before | search.best([goal])
    steps = _best_grouping(search, template, statement)
    if not search.is_free:
        return steps
    may_turn_result = template.target.format.plain and not statement.update
    other, first = transposed(template, copies, may_turn_result)
    if other == template:
        return steps
    turned = {step: cost for goal in first for step, cost in search.best([goal]).items()}
    return min(steps, turned | _best_grouping(search, other, statement), key=_total)


def _total(steps: Steps) -> float:
    return sum(steps.values())


def _best_grouping(search: Search, template: Goal, statement: Statement) -> Steps:
    """The cheapest steps over the ways to group the sums, and to spell an update."""
    if not search.is_free:
        return search.best([_goal(template, statement, share_sums)])
    spellings = statement, replace(statement, update=None)

    def best(goal: Goal, *groupings: Callable[[Expr], Expr]) -> Steps:
        goals = [_goal(goal, spelling, how) for spelling in spellings for how in groupings]
        return search.best(dict.fromkeys([*goals, *map(following_sums, goals)]))

    steps = best(template, share_sums, lambda node: node)
    for goal in _regrouped(template, search.copies) if search.may_regroup else ():
        search.effort = 0
        other = best(goal, lambda node: node)
        steps = other if _WORTH_REGROUPING * _total(other) < _total(steps) else steps
    return steps


def best_temporary(search: Search, goal: Goal) -> tuple[Access, Steps]:
    """The cheapest steps for a dense temporary over the ways to regroup it, and what they make."""
    target, steps, effort = goal.target, search.planned(goal), search.effort
    # A regrouped form may fall back on the written one, so the two need different names.
    renamed = replace(goal, target=search.copies.renamed(target, "regrouped"))
    for form in _regrouped(renamed, search.copies):
        search.effort = 0
        other = search.best([form.rewritten(pad_reductions(form.value), *PAD)])
        if _WORTH_REGROUPING * _total(other) < _total(steps):
            target, steps = form.target, other
    search.effort = effort
    return target, steps


def _regrouped(goal: Goal, copies: Copies) -> list[Goal]:
    """The other forms of a goal that may save a loop, by undoing the user's own grouping."""
    if goal.sizes.has_nan and may_make_nan(goal.value):
        return []
    forms = [goal.rewritten(merge_nested_sums(goal.value), "Merge sums", _MERGES)]
    if not goal.target.is_sparse or (goal.keeps and absence(goal.value).fill is None):
        forms.append(goal.rewritten(corrected(goal.value), "Correct a background", _CORRECTS))
        if not goal.sizes.vast and not goal.sizes.partial:
            forms.append(goal.rewritten(distributed(goal.value), "Distribute", _DISTRIBUTES))
            if (expanded := multiplied_out(goal.value)) != goal.value:
                forms += in_stages(goal, copies)
                forms.append(goal.rewritten(expanded, "Multiply out", _DISTRIBUTES))
            groupings = product(dict.fromkeys([goal, *forms]), (RUNNING_TOTALS, GROUPS, PICKS))
            forms += (tabulated(grouping, copies, kind) for grouping, kind in groupings)
    return [form for form in dict.fromkeys(forms) if form != goal]


def _goal(
    template: Goal,
    statement: Statement,
    rewrite: Callable[[Expr], Expr],
    within: Expr | None = None,
) -> Goal:
    """What the statement's last nest must compute.

    `rewrite` groups the sums. A sparse result has no entries where `within` is false.
    """

    def prepared(goal: Goal) -> Goal:
        goal = goal.rewritten(rewrite(goal.value), *SHARE)
        return goal.rewritten(pad_reductions(goal.value), *PAD)

    if template.target.computed:
        return with_every_term(prepared(template))
    if parts := update_in_place(template, statement):
        initial, combine, change = parts
        goal = prepared(template.rewritten(change, *_IN_PLACE, combine=combine, initial=initial))
        fill = absence(goal.value).fill
        if fill is None or same(fill, OPERATORS[combine].identity(change.dtype)):
            return goal
    goal = prepared(template)
    if goal.keeps:  # every entry competes, even one that equals the result's fill
        fill = absence(goal.value).fill
        return goal if fill is None else replace(goal, value=without_unchosen(goal.value, fill))
    value = keeping_what_differs(goal.value, goal.target.format, within)
    return goal.rewritten(value, *SCREEN) if within else replace(goal, value=value)


def update_in_place(template: Goal, statement: Statement) -> tuple[Access, str, Expr] | None:
    """Reads `y + e` as: start from a copy of the dense `y`, and add `e` where it is present."""
    value, target = template.value, template.target
    if not statement.update or target.is_sparse or not is_apply(value, statement.update):
        return None
    old, change = value.children
    while is_apply(old, "cast"):
        (old,) = old.children
    if not isinstance(old, Access) or old.is_sparse or old.format.is_blocked:
        return None
    if (old.name, old.subscripts) != (target.name, target.subscripts):
        return None
    if statement.update == "sub":
        return old, "add", apply("neg", change)
    return old, statement.update, cast(change, value.dtype)
