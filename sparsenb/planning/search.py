"""Finds the cheapest steps that compute an expression.

A *goal* is an assignment to compute, and its *forms* are the ways to group its products. For each
form and loop order, every operand is read in place or converted, and every nested reduction runs
where it stands or is computed beforehand into a temporary.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import field, replace
from functools import cache

from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import (
    Access,
    Apply,
    Expr,
    Extent,
    Literal,
    Reduce,
    is_apply,
    remembered,
    replaced,
)
from sparsenb.notation.types import extreme_of
from sparsenb.planning.absence import absence, watches
from sparsenb.planning.bounds import conditions_of, searched_operands, single_valued, solving
from sparsenb.planning.concretization import concretize
from sparsenb.planning.copies import Copies
from sparsenb.planning.costs import SLOW, Costs, rare_runs
from sparsenb.planning.goals import Candidate, Goal, Steps
from sparsenb.planning.graph import (
    candidate_orders,
    depth_of,
    follows,
    mlir_order,
    obeys,
    rearranged,
)
from sparsenb.planning.options import Options
from sparsenb.planning.plan import Assembly, Assign, Nest, Path
from sparsenb.planning.results import choose_assembly, has_split_blocks, ranking_assembly
from sparsenb.planning.rewrites.bands import band_forms
from sparsenb.planning.rewrites.inverses import inverse_forms
from sparsenb.planning.rewrites.regrouping import FACTOR, checked_operands, factorings, may_make_nan
from sparsenb.planning.scatters import counted_in_order, with_places
from sparsenb.planning.unordered import barely_read, read_unordered
from sparsenb.support.operators import IN_REGISTERS, PLACES
from sparsenb.support.records import record
from sparsenb.support.stack import recursive

_EFFORT = 30_000  # expressions placed before the search settles for its first choices
_MOST_IN_PLACE = 100  # padding repeats a body, so nested maxima multiply their loops
_REPEATS = 4  # a slow function that would run this often on each value gets a table
_DEMANDED = 0.25  # the share of calls in which some element takes a lazy choice's rare side
_AGAINST_ORDER = 1e100  # under the user's order, a conversion is the last resort


@record
class Place:
    """A place inside the loops `path`. `runs` says how often each depth of them runs."""

    path: Path
    runs: list[float]
    for_sparse_result: bool
    steps: Steps = field(default_factory=dict)  # what has to run beforehand
    reductions: dict[Reduce, Expr] | None = None  # those of a lazy choice, as they are computed
    lane: Index | None = None  # the index whose loop is likely to run on vector lanes
    choice: tuple[Expr, Place] | None = None  # the test and the place of a lazy choice's rare side
    rows: Path = ()  # a temporary that has these indices is to be made one row at a time


class Search:
    """Tries each form of a goal in each loop order, and keeps the cheapest.

    A sparse result's value is never regrouped, since that could change which entries it stores.
    Its dense temporaries may be: `regroup` gives the tensor to read for one, and its steps.
    """

    def __init__(
        self,
        options: Options,
        costs: Costs,
        copies: Copies,
        regroup: Callable[[Search, Goal], tuple[Access, Steps]] | None = None,
    ) -> None:
        self.regroup = cache(regroup) if regroup else None
        self.options = options
        self.costs = costs
        self.copies = copies
        self.tiles = {index: size for index, size in options.tile if size}
        self.is_free = options.is_free
        self.may_regroup = self.is_free and not copies.sizes.extreme
        self.effort = 0
        self.temporaries: dict[Goal, Steps] = {}
        self.tried: list[Candidate] = []

    @recursive
    def best(self, goals: Iterable[Goal]) -> Steps:
        """The cheapest steps that reach any one of the goals."""
        plans = (
            self._tried(goal.rewritten(form, *FACTOR), order)
            for written in goals
            for goal in self._with_bands(written)
            for form in self._within_effort(self._forms(goal.value))
            for order in self._within_effort(_allowed(self._orders(goal, form), goal, form))
        )
        return min(plans, key=lambda steps: sum(steps.values()))

    def _tried(self, goal: Goal, order: Path) -> Steps:
        """The steps of one candidate, which is remembered so that the choice can be explained."""
        steps = self._steps(goal, order)
        self.tried.append(Candidate(goal, steps))
        return steps

    def _within_effort[T](self, choices: Iterable[T]) -> Iterator[T]:
        for choice in choices:
            yield choice
            if self.effort > _EFFORT:
                return

    def _with_bands(self, goal: Goal) -> list[Goal]:
        is_open = self.options.is_auto and not self.tiles and not goal.is_temporary
        forms = band_forms(goal, self.copies) if is_open else [goal]
        if not self.is_free:
            return forms
        return [form for each in forms for form in inverse_forms(each, self.copies)]

    def _forms(self, node: Expr) -> Iterable[Expr]:
        if not self.may_regroup:
            return [node]
        if self.copies.sizes.has_nan and may_make_nan(node):
            return [node]  # that would pass for the data's own
        # Bounds can leave nothing to factor, so that form is weighed before the effort runs out.
        return dict.fromkeys([*[node] * bool(conditions_of(node)), *factorings(node, self.costs)])

    def _orders(self, goal: Goal, form: Expr) -> list[Path]:
        """The loop orders to try: MLIR's for its strategies, and several for `auto`."""
        if has_split_blocks(goal.target):
            return [tuple(subscript.indices[0] for _, subscript in goal.target.levels)]
        top = _top_reduction(form, goal)
        free, reduced = goal.target.indices, top.over if top else ()
        mlir = mlir_order(goal.target, form.accesses, reduced) if free or reduced else None
        if mlir and not self.options.is_auto and obeys(mlir, self.options.order):
            return [mlir]
        orders = candidate_orders(free, reduced, [goal.target, *form.accesses])
        if self.options.is_auto:
            orders += [solving(order, form) for order in orders]
        if mlir and self.tiles:
            orders = [mlir]
        return self._as_asked(orders)

    def _as_asked(self, orders: list[Path]) -> list[Path]:
        """What is left of the orders once they follow the user's `order`."""
        return list(dict.fromkeys(rearranged(order, self.options.order) for order in orders))

    def _steps(self, goal: Goal, order: Path) -> Steps:
        """The steps that reach a goal in one loop order, with their costs."""
        # Place each part of the value, which may call for conversions and temporaries.
        top = _top_reduction(goal.value, goal)
        body = top.body if top else goal.value
        first = self.planned(*goal.needs)
        loops = order[: depth_of(goal.target.indices, order)]
        lane = self.costs.lane(Assign(goal.target, body), loops)
        place = Place(order, self.costs.runs(body, order), goal.target.is_sparse, first, lane=lane)
        body = self._placed(body, replace(place, rows=goal.rows), watched=goal.target.is_sparse)

        # A summed loop outside one of the target's adds into it. The others sum into a number.
        tiles = () if goal.target.is_sparse else self._tiles(loops if _in_registers(top) else order)
        spread = [i for i in (*loops, *dict(tiles)) if i not in goal.target.indices]
        whole = replace(top, body=body) if top else body
        inner_loops = order[len(loops) :]
        value = replace(top, over=inner_loops, body=body) if top and inner_loops else body
        assign = Assign(goal.target, value, top.operator if top and spread else goal.combine)
        points = single_valued(value, loops) if self.options.is_auto else ()
        runs, places = self.costs.runs(assign.value, loops), goal.target.own_computed
        if places:
            points += counted_in_order(goal.target, loops, points)
            assign, loops, runs = with_places(assign, loops, runs)
        assembly = choose_assembly(assign.target, loops, whole, goal.sizes, points)
        if goal.keeps:
            assembly = ranking_assembly(goal.target, loops, goal.keeps)
        elif assembly.mode == "workspace" and self.costs.are_few(runs[-1], loops[-1]):
            assembly = Assembly("unordered", assembly.indices)
        elif assembly.mode == "workspace":
            assembly = replace(assembly, is_disjoint=goal.is_disjoint)
        cost = self.costs.nest(assign, loops, runs, assembly, goal.is_temporary)

        # Build the tree, and note which operands it can read without sorting them.
        unordered = frozenset[str]()
        if not goal.target.is_sparse and not tiles:
            may_scatter = self.is_free and self.options.vectorize in ("auto", "none")
            unordered, assign = read_unordered(assign, goal.sizes, may_scatter)
        is_auto = self.options.is_auto
        plan = concretize(assign, loops, assembly, tiles, goal.initial, is_auto, places)
        subscripts = {a.name for each in (*places, *body.computed) for a in each.accesses}
        unordered -= searched_operands(plan) | subscripts
        modest = self._scanned(body, order)
        entries = self.costs.distinct(assign.target, loops, runs)
        few = frozenset() if tiles else barely_read(body, order, place.runs, self.costs)
        facts = assembly, goal.sizes, unordered, goal.is_temporary, modest, entries
        nest = Nest(plan, *facts, checked_by_row=few - unordered - subscripts, scan=goal.scan)
        return place.steps | {nest: cost}

    def _scanned(self, body: Expr, order: Path) -> frozenset[str]:
        """The operands to scan for huge values, if that costs less than checking each product."""
        names = checked_operands(body)
        pays = names and not self.copies.sizes.not_finite and self.costs.rereads(body, order)
        return names if pays else frozenset()

    def _tiles(self, order: Path) -> tuple[tuple[Index, int], ...]:
        tiled = [index for index in order if index.name in self.tiles]
        if not self.options.order:  # as in MLIR, tile loops come in the order of declaration
            tiled.sort(key=self.copies.declared.index)
        return tuple((index, self.tiles[index.name]) for index in tiled)

    def _placed(self, node: Expr, place: Place, watched: bool) -> Expr:
        """The node as it is computed here. If `watched`, it matters where it is absent."""
        self.effort += 1
        if isinstance(node, Access):
            is_usable = follows(node, place.path) and not self._lists_its_rows(node, place)
            return node if is_usable else self._converted(node, place)
        if isinstance(node, Reduce):
            return self._reduction(node, place, watched)
        if isinstance(node, Apply) and node.is_lazy:
            return self._lazy(node, place)
        if self._is_worth_a_table(node, place):
            goal = self.copies.table(node, place.path, place.lane)
            place.steps.update(self.planned(goal))
            return goal.target
        if isinstance(node, Apply) and self._is_self_checking(node) and not watched:
            return node.map(lambda child: self._placed(child, place, False))
        return node.map(lambda child: self._placed(child, place, watches(node, child, watched)))

    def _is_worth_a_table(self, node: Expr, place: Place) -> bool:
        """Whether the loops would call a slow function on the same dense operands many times."""
        if not self.is_free or self.costs.is_nominal or not _is_slow_and_dense(node):
            return False
        runs = place.runs[depth_of(node.indices, place.path)]
        return runs > _REPEATS * self.costs.size(node.indices)

    def _is_self_checking(self, node: Apply) -> bool:
        """Whether a product's range check would catch an infinity times a sum with no terms.

        If so, an empty sum can pass for a zero, and no mask has to say which sums were empty.
        """
        return node.regrouped and not self.copies.sizes.not_finite

    def _lazy(self, node: Apply, place: Place) -> Expr:
        """Places a lazy choice. Its rare side reuses the reductions that the rest computes."""
        test, rarely, usually = node.arguments
        place = replace(place, reductions={} if place.reductions is None else place.reductions)
        if isinstance(usually, Reduce) and usually.operator in PLACES:
            self._placed(usually, place, False)  # first, since it brings the extreme that is tested
        test, usually = (self._placed(part, place, False) for part in (test, usually))
        seldom = replace(
            place,
            runs=rare_runs(test, place.path, place.runs),
            steps={},
            choice=place.choice or (test, place),
        )
        rarely = self._placed(rarely, seldom, False)
        for step, cost in seldom.steps.items():
            place.steps.setdefault(step, _DEMANDED * cost)
        return node.with_children(test, rarely, usually)

    def _lists_its_rows(self, access: Access, place: Place) -> bool:
        """Whether an operand lists its rows, where a `top` must count through them."""
        if not self.is_free or len(place.rows) != 1 or len(access.levels) != 2:
            return False
        (level, subscript), sizes = access.levels[0], self.copies.sizes
        is_ordinary = place.rows[0] not in sizes.vast | sizes.partial
        return level.is_sparse and subscript.plain == place.rows[0] and is_ordinary

    def _converted(self, access: Access, place: Place) -> Access:
        copy, conversion = self.copies.in_loop_order(access, place.path)
        self.costs.share_entries(conversion)
        penalty = _AGAINST_ORDER if self.options.order else 0
        place.steps[conversion] = self.costs.conversion(access) + penalty
        return copy

    def _reduction(self, node: Reduce, place: Place, watched: bool) -> Expr:
        """Computes a nested reduction where it stands or beforehand, whichever costs less."""
        if place.reductions and node in place.reductions:
            return place.reductions[node]
        if place.choice and node.operator == "run" and place.choice[1].path == place.path:
            # It is not rare: the `argmin` of positive entries needs it for every element.
            place = replace(place, runs=place.choice[1].runs, choice=None)
        if place.choice and set(node.indices) < set(place.choice[0].indices):
            # Many elements share it. As a temporary it is formed once, and only on demand.
            read, steps = self._in_temporary(node, place.choice[1], watched)
            place.steps.update(steps)
            return read
        depth = depth_of(node.indices, place.path)
        here = replace(place, path=place.path[:depth], runs=place.runs[: depth + 1])
        choices = [*self._in_place(node, here, watched), self._in_temporary(node, here, watched)]

        def total(choice: tuple[Expr, Steps]) -> float:
            work = self.costs.work(choice[0], here.path, here.runs, here.lane)
            return work + sum(choice[1].values())

        placed, steps = min(choices, key=total)
        place.steps.update(steps)
        if place.reductions is not None:
            place.reductions[node] = placed
            if node.operator in PLACES and isinstance(placed, Reduce):
                place.reductions[extreme_of(node)] = extreme_of(placed)
        return placed

    def _in_place(self, node: Reduce, here: Place, watched: bool) -> Iterator[tuple[Expr, Steps]]:
        """Each way to run a reduction's loops right here, with the steps that it needs first."""
        if any(index.name in self.tiles for index in node.over):
            return
        if _reductions_in(node) > _MOST_IN_PLACE:
            return
        if here.choice and absence(node.body).fill is None and not _reductions_in(node.body):
            yield node, {}  # it visits every coordinate anyway, so it can search for its entries
        forms = (form for form in self._forms(node) if isinstance(form, Reduce))
        for form in self._within_effort(forms):
            orders = candidate_orders((), form.over, form.accesses)
            orders = [form.over] if form.operator == "run" else self._as_asked(orders)
            for over in self._within_effort(orders):
                path = here.path + over
                if obeys(path, self.options.order):
                    runs = self.costs.runs(form.body, path, here.runs)
                    known = here.reductions and dict(here.reductions)
                    inner = replace(here, path=path, runs=runs, steps={}, reductions=known or None)
                    body = self._placed(form.body, inner, watched)
                    yield replace(form, over=over, body=body), inner.steps

    def _in_temporary(self, node: Reduce, here: Place, watched: bool) -> tuple[Expr, Steps]:
        sparse = (watched and here.for_sparse_result) or self.costs.suits_sparse(node, here.path)
        read, goals = self.copies.temporary(node, here.path, watched, sparse, here.lane)
        rows = here.rows if set(here.rows) < set(node.indices) else ()
        may_regroup = self.may_regroup and here.for_sparse_result and not rows
        if not (self.regroup and may_regroup) or goals[0].target.is_sparse:
            return read, self.planned(*(replace(goal, rows=rows) for goal in goals))
        steps: Steps = {}
        for goal in goals:
            target, own = self.regroup(self, goal)
            read, steps = replaced(read, {goal.target: target}), steps | own
        return read, steps

    def planned(self, *temporaries: Goal) -> Steps:
        """The steps that make some temporaries. Many candidates may ask for the same one."""
        steps: Steps = {}
        for goal in temporaries:
            if goal not in self.temporaries:
                self.temporaries[goal] = self.best([goal])
            steps |= self.temporaries[goal]
        return steps


def _allowed(orders: list[Path], goal: Goal, form: Expr) -> list[Path]:
    """The orders, each with those loops moved to the front that have to be there.

    An `argmax` runs inside all of the target's loops, and a `run` also keeps its own order.
    """
    top = _top_reduction(form, goal)
    if goal.leading:
        return list(dict.fromkeys(tuple(dict.fromkeys(goal.leading + order)) for order in orders))
    along = set(goal.target.indices).difference(goal.rows)
    is_too_long = goal.keeps and along <= goal.sizes.vast  # for a workspace
    free = goal.target.indices if _in_registers(top) or is_too_long else ()
    if not free and not goal.rows and not _in_registers(top):
        return orders
    moved = [sorted(order, key=lambda i: (i not in goal.rows, i not in free)) for order in orders]
    if top and top.operator == "run":
        moved = [[*order[: len(free)], *top.over] for order in moved]
    return list(dict.fromkeys(map(tuple, moved)))


def _in_registers(node: Reduce | None) -> bool:
    return node is not None and node.operator in IN_REGISTERS


def _top_reduction(expression: Expr, goal: Goal) -> Reduce | None:
    """The reduction whose loops may mix with the target's, because it can sum into the target."""
    if isinstance(expression, Reduce) and goal.combine in (None, expression.operator):
        return expression
    return None


@remembered
def _reductions_in(node: Expr) -> int:
    return isinstance(node, Reduce) + sum(map(_reductions_in, node.children))


@remembered
def _is_slow_and_dense(node: Expr) -> bool:
    """Whether it calls the math library on floats from dense arrays, and cannot fail."""
    if node.dtype.kind != "f" or not node.indices or not isinstance(node, Apply):
        return False
    parts = list(node.walk())
    calls = (part for part in parts if is_apply(part, *SLOW) and part.indices)
    is_plain = all(
        isinstance(part, Literal | Extent)
        or (isinstance(part, Access) and not part.is_sparse)
        or (isinstance(part, Apply) and part.dtype.kind == "f")
        for part in parts
    )
    return is_plain and any(calls) and not any(index.block_size for index in node.indices)
