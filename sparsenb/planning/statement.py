"""Plans one statement: its types, its result's format, and the steps that compute it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import field, replace
from functools import partial
from itertools import product
from math import inf

from sparsenb.notation.inference import with_types
from sparsenb.notation.printing import show
from sparsenb.notation.program import Declaration, Statement
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Expr, Scatter, is_apply, reduced_indices
from sparsenb.notation.types import TensorType, apply, cast
from sparsenb.planning.absence import absence, same
from sparsenb.planning.backgrounds import FillOf, with_fills
from sparsenb.planning.boundaries import with_boundaries
from sparsenb.planning.contraction import contracted, memory_costs, room_for
from sparsenb.planning.copies import Copies
from sparsenb.planning.costs import Costs
from sparsenb.planning.fusion import with_siblings_fused
from sparsenb.planning.goals import Goal, Shortlist, Steps, shortlist
from sparsenb.planning.inlining import INLINE
from sparsenb.planning.laziness import put_off
from sparsenb.planning.options import Options
from sparsenb.planning.plan import Conversion, Nest, Plan, Sizes, Step, tree_of
from sparsenb.planning.refusals import check_empty_reductions, check_order, check_tiles
from sparsenb.planning.results import (
    keeping_what_differs,
    result_format,
    settle_annihilation,
    with_declared_type,
)
from sparsenb.planning.rewrites.bands import bands_in_unions
from sparsenb.planning.rewrites.blocks import converts_blocks, find_splits, split_indices
from sparsenb.planning.rewrites.dense_layouts import transposed
from sparsenb.planning.rewrites.frontiers import following_sums
from sparsenb.planning.rewrites.joins import GROUPS
from sparsenb.planning.rewrites.padding import PAD, pad_reductions, without_empty_reductions
from sparsenb.planning.rewrites.picks import PICKS
from sparsenb.planning.rewrites.regrouping import SHARE, may_make_nan, merge_nested_sums, share_sums
from sparsenb.planning.rewrites.scans import RUNNING_TOTALS
from sparsenb.planning.rewrites.screening import SCREEN, screening
from sparsenb.planning.rewrites.selections import without_unchosen
from sparsenb.planning.rewrites.structure import corrected, distributed, in_stages, multiplied_out
from sparsenb.planning.rewrites.tabulation import tabulated
from sparsenb.planning.scatters import as_operand, scattering, with_every_term
from sparsenb.planning.search import Search
from sparsenb.planning.tops import has_top, top_goals, with_candidates_settled
from sparsenb.storage.formats import dense_format
from sparsenb.storage.spelling import format_name
from sparsenb.support.caching import cached_property
from sparsenb.support.operators import OPERATORS
from sparsenb.support.promotion import dtype_name
from sparsenb.support.records import record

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

IndexSource = tuple[int, Index]  # a statement's number, and one of its indices


@record
class StatementPlan:
    """A statement's plan, with its typed left side, and its right side with explicit sums.

    If it has a `fate`, that says why its own steps do not make its target. `origins` has the
    indices that other statements brought in, and `alone` the plan from before they did.
    """

    statement: Statement
    result: Access
    expression: Expr
    value: Expr  # what the target holds afterwards
    shortlist: Shortlist
    supplied: Access | None = None  # the typed target, if an update continues from it
    fate: str = ""
    origins: Mapping[Index, IndexSource] = field(default_factory=dict)
    alone: StatementPlan | None = None

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return tuple(self.shortlist.winner.steps)

    @cached_property
    def tree(self) -> Plan:
        return tree_of(self.steps)

    def idle(self, demanded: Collection[str] = ()) -> set[Step]:
        """The steps that run only on demand. With a `fate`, other statements read them all."""
        return set() if self.fate else put_off(self.steps, demanded)

    def with_steps(self, steps: Steps) -> StatementPlan:
        return replace(self, shortlist=self.shortlist.with_steps(steps))

    @property
    def sides(self) -> tuple[Access, Expr]:
        """The left side and the right. A scatter has its subscripts on the left, as written."""
        if not isinstance(self.expression, Scatter):
            return self.result, self.expression
        target = replace(self.result, subscripts=self.expression.target.subscripts)
        return target, self.expression.body

    @property
    def assignment(self) -> str:
        update = self.statement.update
        return f"{OPERATORS[update].spelling}=" if update else "="

    def __str__(self) -> str:
        described = f"{format_name(self.result.format)} {dtype_name(self.result.dtype)}"
        target, right = self.sides
        left = "let " * self.statement.is_let + show(target)
        return f"{left} {self.assignment} {show(right)}  # {described}"


def plan_statement(
    statement: Statement,
    types: Mapping[str, TensorType],
    declared: Declaration,
    sizes: Sizes,
    options: Options,
    taken: Collection[str],
) -> StatementPlan:
    """Types a statement, chooses its result's format, and finds its cheapest plan.

    `types` has the target's too, if an update continues from it. New names avoid `taken`.
    """
    written, value = typed_values(statement, types, declared, dict(sizes.fills).get)
    check_empty_reductions(statement, sizes)
    value = with_declared_type(value, declared, statement.target)
    old = types.get(statement.target.name)
    format = result_format(as_operand(value, declared), declared, statement.target, old)
    result = replace(statement.target, format=format, dtype=value.dtype)
    check_tiles(result, value, options)
    found = plan_value(statement, result, value, sizes, options, taken)
    steps = tuple(found.winner.steps)
    check_order(result, value, steps, options)
    if format.plain and isinstance(steps[-1], Nest):  # in C or Fortran order, as suits the loops
        result = replace(result, format=steps[-1].target.format)
    old = types.get(result.name) if statement.update else None
    supplied = replace(result, format=old.format, dtype=old.dtype, weak=old.weak) if old else None
    plan = StatementPlan(statement, result, share_sums(written), value, found, supplied)
    if not options.is_free:
        return plan
    room = room_for(value, result, sizes) if steps[1:] else inf
    return plan.with_steps(with_loops_fused(found.winner.steps, room))


def with_loops_fused(steps: Mapping[Step, float], room: float) -> Steps:
    """The steps, with temporaries kept by rows, and with sibling reductions in one loop."""
    steps = contracted(steps, memory_costs(steps, room)) if len(steps) > 1 else steps
    return {with_siblings_fused(s) if isinstance(s, Nest) else s: cost for s, cost in steps.items()}


def plan_value(
    statement: Statement,
    result: Access,
    value: Expr,
    sizes: Sizes,
    options: Options,
    taken: Collection[str],
    written: Expr | None = None,
) -> Shortlist:
    """The best plans for a typed value, which was `written` before temporaries were inlined."""
    search = partial(_search, statement, result, value, sizes, options, taken, written or value)
    found = search(may_split=not options.tile)
    return search(may_split=False) if converts_blocks(value, tuple(found.winner.steps)) else found


def typed_values(
    statement: Statement, types: Mapping[str, TensorType], declared: Declaration, fill_of: FillOf
) -> tuple[Expr, Expr]:
    """The typed right side, and the target's value after the statement."""
    typed = with_candidates_settled(with_boundaries(_typed(statement, types, declared)))
    if isinstance(typed, Scatter) and declared.names_fill:
        typed = replace(typed, takes_fill=True)
    written = settle_annihilation(with_fills(typed, fill_of))
    return written, with_fills(_new_value(statement, written, types), fill_of)


def _typed(statement: Statement, types: Mapping[str, TensorType], declared: Declaration) -> Expr:
    """The typed right side. It is computed in the result's declared type, if that is wider."""
    if declared.dtype is not None and statement.update not in ("and", "or"):
        wide = with_types(statement.expression, types, declared.dtype)
        if declared.dtype.kind in "fc" or wide.dtype.kind in "iu":  # i64 and u64 make a float
            return wide
    return with_types(statement.expression, types)


def _new_value(statement: Statement, written: Expr, types: Mapping[str, TensorType]) -> Expr:
    """The target's value after the statement. An update with no target starts from the identity."""
    if statement.update and statement.target.name in types:
        return apply(statement.update, with_types(statement.target, types), written, at=written)
    if statement.update == "sub":
        return apply("neg", written)
    if statement.update:
        apply(statement.update, written, written)  # raises where NumPy would
    return written


def _search(
    statement: Statement,
    result: Access,
    value: Expr,
    sizes: Sizes,
    options: Options,
    taken: Collection[str],
    written: Expr,
    may_split: bool,
) -> Shortlist:
    """The best plans that compute `value`. Indices are split for blocks if allowed."""
    is_inlined = written != value
    copies = Copies(taken, sizes, [*result.indices, *reduced_indices(value)], options.is_auto)
    value = without_empty_reductions(value, sizes.empty)
    # The nest writes an ordinary array, or a list of entries. Blocks are made from that afterwards.
    target = result
    if result.format.is_blocked and not result.is_sparse:
        target = replace(result, format=dense_format(len(result.subscripts)))

    conversions: dict[Conversion, None] = {}
    may_split &= not has_top(value) and not (options.is_auto and bands_in_unions(value))
    splits = find_splits(target, value, sizes) if may_split and not value.computed else None
    if splits is None:
        value, splits = _without_blocks(value, copies, conversions), {}
    if splits:
        blocks = (index.split(size)[0] for index, size in splits.items() if index in sizes.vast)
        copies.sizes = sizes = replace(sizes, vast=sizes.vast.union(blocks))
    split_target = split_indices(target, splits)
    assert isinstance(split_target, Access)
    value = split_indices(value, splits)
    costs = Costs(value, sizes, splits, lanes=options.vectorize == "auto")
    for conversion in conversions:
        costs.share_entries(conversion)
    goal = Goal(split_target, value, sizes)
    if is_inlined and not splits and not conversions and not has_top(value):
        goal = replace(goal, value=written).rewritten(value, *INLINE)
    search = Search(options, costs, copies, _best_temporary)
    steps: Steps = {}
    for each in top_goals(goal, copies) if has_top(value) else [goal]:
        search.effort = 0
        if each.value.computed:
            each = scattering(each, copies, _update_in_place(each, statement))
            steps |= search.planned(*each.needs)  # a screen or a transposed copy may read them
        steps |= _cheapest(
            search, each, replace(statement, update=None) if each.keeps else statement
        )
    return shortlist(steps, search.tried, conversions)


def _cheapest(search: Search, template: Goal, statement: Statement) -> Steps:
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


def _best_temporary(search: Search, goal: Goal) -> tuple[Access, Steps]:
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


def _without_blocks(node: Expr, copies: Copies, conversions: dict[Conversion, None]) -> Expr:
    node = node.map_parts(lambda part: _without_blocks(part, copies, conversions))
    if isinstance(node, Access) and node.format.is_blocked:
        node, conversion = copies.without_blocks(node)
        conversions[conversion] = None
    return node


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
    if parts := _update_in_place(template, statement):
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


def _update_in_place(template: Goal, statement: Statement) -> tuple[Access, str, Expr] | None:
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
