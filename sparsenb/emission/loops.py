"""Emits the loops over a list of indices, and chooses the form of each merge."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sparsenb.emission.levels import Levels
from sparsenb.emission.merges import Merge, guarded_loop, lattice_loops
from sparsenb.emission.scope import Scope
from sparsenb.emission.values import Evaluator
from sparsenb.ir.builder import Values
from sparsenb.notation.expression import Expr
from sparsenb.notation.subscript import Index
from sparsenb.planning.absence import leaves, may_be_present, structure
from sparsenb.planning.lattice import LatticeTooLarge, iterators, points
from sparsenb.support.stack import recursive

Body = Callable[[Scope, Values], Values]

# Five operands in a sum make 31 points and 211 cases. Six would take LLVM over a second.
MAX_POINTS, MAX_CASES = 31, 700


class Loops:
    """A body runs only where the patterns of its expression's operands allow a value."""

    def __init__(self, levels: Levels, guarded: bool) -> None:
        self.levels = levels
        self.builder = levels.builder
        self.guarded = guarded
        self.evaluator = Evaluator(levels, self.run)
        self.cases = 0

    def run(
        self, indices: Sequence[Index], expression: Expr, scope: Scope, carried: Values, body: Body
    ) -> Values:
        def nested(scope: Scope, carried: Values) -> Values:
            return self.nest(indices, expression, scope, carried, body)

        return self.enter(expression, scope, carried, nested)

    def enter(
        self, expression: Expr, scope: Scope, carried: Values, body: Body, assured: bool = False
    ) -> Values:
        """Moves the cursors, tests presence if it is in doubt, and computes all that it now can."""
        scope, searched = self.levels.descend(expression, scope)

        def then() -> Values:
            inner = self._knowing_present(expression, scope)
            self.evaluator.hoist(expression, inner)
            return body(inner, carried)

        if assured and not searched:
            return then()
        present = self.evaluator.holds(structure(expression), scope)
        return self.builder.if_(present, then, lambda: carried)

    @recursive
    def nest(
        self, indices: Sequence[Index], expression: Expr, scope: Scope, carried: Values, body: Body
    ) -> Values:
        """The loops themselves, in a scope that has been entered."""
        if not indices:
            return body(scope, carried)

        def deeper(scope: Scope, carried: Values) -> Values:
            return self.nest(indices[1:], expression, scope, carried, body)

        def inside(scope: Scope, carried: Values, assured: bool) -> Values:
            self.cases += 1
            if self.cases > MAX_CASES and not self.guarded:
                raise LatticeTooLarge
            return self.enter(expression, scope, carried, deeper, assured)

        drivers = iterators(expression, indices[0], scope.coordinates, scope.absent)
        opened = {access: self.levels.iterator(access, indices[0], scope) for access in drivers}
        merge = Merge(self.levels, indices[0], expression, opened, scope, inside)
        return self._merge(merge, carried)

    def _merge(self, merge: Merge, carried: Values) -> Values:
        drivers, absent = list(merge.iterators), merge.scope.absent
        if not drivers:
            return merge.count(self.levels.bounds(merge.index, merge.scope)[0], carried)
        is_strided = any(iterator.stride > 1 for iterator in merge.iterators.values())
        is_single = len(drivers) == 1 and not merge.is_universal
        if is_strided or (self.guarded and not is_single):
            return guarded_loop(merge, carried)
        return lattice_loops(merge, points(merge.expression, drivers, absent, MAX_POINTS), carried)

    def _knowing_present(self, expression: Expr, scope: Scope) -> Scope:
        """The expression is present, so every operand that it cannot do without is too."""
        yes, known = self.builder.truth(True), {}
        for access in leaves(structure(expression)):
            cursor = scope.cursors[access]
            is_unsure = cursor.present.constant is None
            if is_unsure and not may_be_present(expression, scope.absent | {access}):
                known[access] = replace(cursor, present=yes)
        return scope.moved(known)
