"""Plans one statement: its types, its result's format, and the steps that compute it."""

from collections.abc import Collection, Mapping
from dataclasses import field, replace
from functools import partial
from math import inf

from sparsenb.notation.inference import with_types
from sparsenb.notation.printing import show
from sparsenb.notation.program import Declaration, Statement
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Expr, Scatter, reduced_indices
from sparsenb.notation.types import TensorType, apply
from sparsenb.planning.backgrounds import FillOf, with_fills
from sparsenb.planning.boundaries import with_boundaries
from sparsenb.planning.contraction import contracted, memory_costs, room_for
from sparsenb.planning.copies import Copies
from sparsenb.planning.costs import Costs
from sparsenb.planning.forms import best_temporary, cheapest, update_in_place
from sparsenb.planning.fusion import with_siblings_fused
from sparsenb.planning.goals import Goal, Shortlist, Steps, shortlist
from sparsenb.planning.inlining import INLINE
from sparsenb.planning.laziness import put_off
from sparsenb.planning.options import Options
from sparsenb.planning.plan import Conversion, Nest, Plan, Sizes, Step, tree_of
from sparsenb.planning.refusals import check_empty_reductions, check_order, check_tiles
from sparsenb.planning.results import result_format, settle_annihilation, with_declared_type
from sparsenb.planning.rewrites.bands import bands_in_unions
from sparsenb.planning.rewrites.blocks import converts_blocks, find_splits, split_indices
from sparsenb.planning.rewrites.padding import without_empty_reductions
from sparsenb.planning.rewrites.regrouping import share_sums
from sparsenb.planning.scatters import as_operand, scattering
from sparsenb.planning.search import Search
from sparsenb.planning.tops import has_top, top_goals, with_candidates_settled
from sparsenb.storage.formats import dense_format
from sparsenb.storage.spelling import format_name
from sparsenb.support.caching import cached_property
from sparsenb.support.operators import OPERATORS
from sparsenb.support.promotion import dtype_name
from sparsenb.support.records import record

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
    format = result_format(as_operand(value, declared, sizes), declared, statement.target, old)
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
    search = Search(options, costs, copies, best_temporary)
    steps: Steps = {}
    for each in top_goals(goal, copies) if has_top(value) else [goal]:
        search.effort = 0
        if each.value.computed:
            each = scattering(each, copies, update_in_place(each, statement))
            steps |= search.planned(*each.needs)  # a screen or a transposed copy may read them
        own = replace(statement, update=None) if each.keeps else statement
        steps |= cheapest(search, each, own)
    return shortlist(steps, search.tried, conversions)


def _without_blocks(node: Expr, copies: Copies, conversions: dict[Conversion, None]) -> Expr:
    node = node.map_parts(lambda part: _without_blocks(part, copies, conversions))
    if isinstance(node, Access) and node.format.is_blocked:
        node, conversion = copies.without_blocks(node)
        conversions[conversion] = None
    return node
