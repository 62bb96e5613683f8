"""Walks a plan tree and emits its loops.

    Forall    a merge of the operands that its index runs over
    Where     the producer's loops, and then the consumer
    Assign    whatever the owner of the target does with a value

On the way into a loop, cursors move down the levels whose subscripts are now known. The body runs
only where the operands' patterns allow its value to be present.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from sparsenb.emission.bounds import at_point, split_at, within
from sparsenb.emission.levels import Levels
from sparsenb.emission.merges import Merge, guarded_loop, lattice_loops
from sparsenb.emission.partitions import in_parts, needs_parts
from sparsenb.emission.scope import Scope
from sparsenb.emission.values import Evaluator, combined, total_type
from sparsenb.ir.builder import Values, named
from sparsenb.ir.core import LoopLabel, Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.places import step_operands
from sparsenb.ir.types import scalar_type
from sparsenb.notation.tree import Expr, Present, Reduce
from sparsenb.planning.absence import leaves, live_parts, may_be_present, structure
from sparsenb.planning.lattice import LatticeTooLarge, iterators, points
from sparsenb.planning.plan import Forall, Plan, Where, assignment_of, parts_of, value_of
from sparsenb.support.operators import OPERATORS
from sparsenb.support.stack import recursive

# Emits a part of a plan, in a scope, and returns the next values of what the loops carry.
Visit = Callable[[Plan, Scope, Values], Values]

# Five operands in a sum make 31 points and 211 cases. Six would take LLVM over a second.
MAX_POINTS, MAX_CASES = 31, 700


class LoopEmitter:
    """With `guarded`, each merge is one loop, and not a loop for each lattice point."""

    def __init__(self, levels: Levels, guarded: bool) -> None:
        self.levels = levels
        self.builder = levels.builder
        self.guarded = guarded
        self.evaluator = Evaluator(levels)
        self.rows: dict[Where, Callable[[Scope], Scope]] = {}  # what fills each temporary row
        self.others: dict[str, Value] = {}  # the array for each of the nest's other vectors
        self.cases = 0

    def emit(self, plan: Plan, scope: Scope, carried: Values, assign: Visit) -> Values:
        """Emits all of a plan. `assign` emits its `Assign`."""
        if isinstance(plan, Forall) and plan.tile:
            return self._tiles(plan, scope, assign)
        return self.enter(plan, scope, carried, partial(self.nest, assign=assign))

    def nest(self, plan: Plan, scope: Scope, carried: Values, assign: Visit) -> Values:
        """Emits the rest of a plan that has been entered."""
        if isinstance(plan, Forall):
            return self.forall(plan, scope, carried, partial(self.nest, assign=assign))
        return assign(plan, scope, carried)

    def enter(
        self, plan: Plan, scope: Scope, carried: Values, visit: Visit, assured: bool = False
    ) -> Values:
        """Tests that a plan's value can be present, computes all that it now can, and visits it.

        With `assured`, a merge has already made that test.
        """
        value = value_of(plan)
        scope, searched = self.levels.descend(value, scope)

        def then() -> Values:
            consumer, inner = self.produce(plan, self._knowing_present(value, scope))
            self.evaluator.hoist(value_of(consumer), inner)
            return visit(consumer, inner, carried)

        if assured and not searched:
            return then()
        present = self.evaluator.holds(structure(value), scope)
        return self.builder.if_(present, then, lambda: carried)

    def produce(self, plan: Plan, scope: Scope) -> tuple[Plan, Scope]:
        """Computes the temporaries at the top of a plan, and returns their consumer."""
        while isinstance(plan, Where) and not plan.is_copied_out:
            if plan.whole:
                scope = self.rows[plan](scope)
            elif plan.only_if and plan.holds:
                later = dict.fromkeys(parts_of(plan.holds), partial(self._accumulate, plan))
                scope = replace(scope, deferred={**scope.deferred, **later})
            else:
                self._accumulate(plan, scope)
            plan = plan.consumer
        return plan, scope

    @recursive
    def forall(self, loop: Forall, scope: Scope, carried: Values, visit: Visit) -> Values:
        """Emits one loop, which enters its body and visits it."""

        def inside(scope: Scope, carried: Values, assured: bool) -> Values:
            self.cases += 1
            if self.cases > MAX_CASES and not self.guarded:
                raise LatticeTooLarge
            scope.computed.update(dict.fromkeys(loop.bounds.implied, self.builder.truth(True)))
            return self.enter(loop.body, scope, carried, visit, assured)

        def part(_: Value, scope: Scope, carried: Values) -> Values:
            return self.forall(loop, scope, carried, visit)

        if self.guarded and needs_parts(self.levels, loop, scope):
            return in_parts(self.levels, loop, scope, carried, part)
        value = value_of(loop)
        if loop.place:
            scope, _ = self.levels.descend(loop.place, scope)
            if scope.coordinates:  # it has been checked, so it needs no bounds
                place = self.evaluator.value(loop.place, scope)
                return inside(
                    scope.bound(loop.index, named(place, str(loop.index)), {}), carried, True
                )
        scope = within(self.evaluator, loop.index, loop.bounds, scope)
        drivers = iterators(value, loop.index, scope.coordinates, scope.absent)
        if loop.bounds.is_point:  # one search finds the entry, where a window would take two
            drivers = []
        opened = {access: self.levels.iterator(access, loop.index, scope) for access in drivers}
        merge = Merge(self.levels, loop, value, opened, scope, inside)
        if loop.bounds.is_point and scope.coordinates:
            return at_point(loop.bounds, merge, {}, carried)[1]
        if loop.band:
            return split_at(loop.band, merge, self.evaluator, self._merge, carried)
        return self._merge(merge, carried)

    def _merge(self, merge: Merge, carried: Values) -> Values:
        drivers, absent = list(merge.iterators), merge.scope.absent
        if not drivers:
            return merge.count(self.levels.bounds(merge.index, merge.scope)[0], carried)
        is_strided = any(iterator.stride != 1 for iterator in merge.iterators.values())
        is_single = len(drivers) == 1 and not merge.is_universal
        if is_strided or (self.guarded and not is_single):
            return guarded_loop(merge, carried)
        return lattice_loops(merge, points(merge.expression, drivers, absent, MAX_POINTS), carried)

    def _tiles(self, loop: Forall, scope: Scope, assign: Visit) -> Values:
        """Emits a loop that steps from tile to tile. The loops inside it keep to one tile."""
        b, index, size = self.builder, loop.index, loop.tile
        extent = self.levels.parameters.extent(index)

        def tile(start: Value) -> None:
            stop = named(b.op("min", b.add(start, size), extent), f"{index}_stop")
            inner = replace(scope, ranges={**scope.ranges, index: (start, stop)})
            self.emit(loop.body, inner, [], assign)

        over = f"tiles of {size} values of {index}"
        label = LoopLabel((str(index),), over, steps=(size,), tile=True)
        name = f"{index}_start"
        return b.for_(0, extent, tile, step=size, name=name, index=index, dense=True, label=label)

    def _accumulate(self, where: Where, scope: Scope) -> None:
        """Reduces into numbers that the loops carry, each with a flag for whether it has a term."""
        assert where.holds
        b, nodes = self.builder, [n for n in parts_of(where.holds) if isinstance(n, Reduce)]

        def add_terms(assign: Plan, scope: Scope, carried: Values) -> Values:
            self.store_others(assign, scope)
            totals, flags = _named_totals(nodes, carried)
            terms = [self.evaluator.value(node.body, scope) for node in nodes]
            steps = step_operands([node.operator for node in nodes], totals, terms)
            totals = [self._step(node, *operands) for node, operands in zip(nodes, steps)]
            return [*totals, *(self._flag(node, flag, scope) for node, flag in zip(nodes, flags))]

        with b.at(span=nodes[-1].span):
            identities = (b.identity(n.operator, total_type(n.operator, n.dtype)) for n in nodes)
            state = [*identities, *[b.truth(False)] * len(nodes)]
            live = live_parts(value_of(where.consumer), scope.absent)
            if self.others or any(node in live for node in nodes):
                state = list(self.emit(where.producer, scope, state, add_terms))
            for node, total, flag in zip(nodes, *_named_totals(nodes, state)):
                scope.computed[Present(node)] = flag
                scope.computed[node] = arithmetic.convert(b, total, scalar_type(node.dtype))

    def _step(self, node: Reduce, total: Value, term: Value, *extremes: Value) -> Value:
        """Emits a total with one more term. For a place, the `extremes` decide."""
        b = self.builder
        with b.at(span=node.span):
            if extremes:
                return b.op(node.operator, total, term, *extremes)
            return combined(b, node.operator, total, term)

    def _flag(self, node: Reduce, has_term: Value, scope: Scope) -> Value:
        b = self.builder
        with b.at(span=node.span):
            # Left unfolded even if it is `or True`, so that it still reads as a reduction.
            flags = [has_term, self.evaluator.is_present(node.body, scope)]
            return b.emit("or", flags, [has_term.type], unfolded=True).result

    def store_others(self, assign: Plan, scope: Scope) -> None:
        """Emits the assignments to vectors that share their loop with this one."""
        b = self.builder
        for part in assignment_of(assign).also:
            if (target := part.target).subscripts:
                value, (index,) = self.evaluator.value(part.value, scope), target.indices
                array, element = self.others[target.name], f"{target.name}[{index}]"
                with b.at(tensor=target.name, span=target.span):
                    place = scope.coordinates[index]
                    b.store(value, array, place, indices=(index,), combine=None, element=element)

    def _knowing_present(self, value: Expr, scope: Scope) -> Scope:
        """The scope once `value` is present, and so is each operand that it cannot do without."""
        yes, known = self.builder.truth(True), {}
        for access in leaves(structure(value)):
            cursor = scope.cursors[access]
            is_unsure = cursor.present.constant is None
            if is_unsure and not may_be_present(value, scope.absent | {access}):
                known[access] = replace(cursor, present=yes)
        return scope.moved(known)


def _named_totals(nodes: list[Reduce], carried: Values) -> tuple[Values, Values]:
    """The totals of some reductions, and then their flags."""
    totals = [named(total, OPERATORS[n.operator].reduction) for n, total in zip(nodes, carried)]
    return totals, [named(flag, "has_term") for flag in carried[len(nodes) :]]
