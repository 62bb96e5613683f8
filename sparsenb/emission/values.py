"""Computes an expression's value, and whether it is present, once its indices are known."""

from functools import partial

import numpy as np

from sparsenb.emission.boundaries import fold_known_subscripts, load_padded
from sparsenb.emission.checks import check_range, check_subscript
from sparsenb.emission.levels import Levels
from sparsenb.emission.scope import Scope
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.types import F64, INDEX, Scalar, scalar_type
from sparsenb.notation.boundaries import pad_of
from sparsenb.notation.tree import (
    Access,
    Apply,
    Computed,
    Coordinate,
    Expr,
    Extent,
    Guard,
    Present,
    Reduce,
    is_apply,
    is_implicit_cast,
)
from sparsenb.planning.absence import (
    Support,
    absence,
    annihilators,
    evaluate,
    is_structural,
    may_be_present,
)
from sparsenb.planning.conditions import Saturating
from sparsenb.planning.lattice import without_absent_term
from sparsenb.planning.laziness import always_read, rarely_read
from sparsenb.planning.rewrites.regrouping import checked_operands
from sparsenb.support.errors import NotFormed, SparseError
from sparsenb.support.operators import OPERATORS
from sparsenb.support.promotion import dtype_name, total_dtype
from sparsenb.support.stack import recursive


class Evaluator:
    """Emits expressions. An absent one gives its fill, and a reduction its temporary's value."""

    def __init__(self, levels: Levels) -> None:
        self.levels = levels
        self.builder = levels.builder
        levels.evaluate = self.value

    @recursive
    def hoist(self, node: Expr, scope: Scope) -> None:
        """Computes the largest parts that no deeper loop can change."""
        if all(index in scope.coordinates for index in node.indices):
            self.value(node, scope)
        elif isinstance(node, Access) and not node.is_sparse and pad_of(node) is not None:
            fold_known_subscripts(self.levels, node, scope)
        elif may_be_present(node, scope.absent):
            for part in node.parts:
                self.hoist(part, scope)

    def holds(self, support: Support, scope: Scope) -> Value:
        """Emits the test that a support holds at the current coordinates."""

        def leaf(part: Support) -> Value:
            if isinstance(part, Access):
                return scope.cursors[part].present
            if isinstance(part, Apply | Guard):
                return self.value(part.condition if isinstance(part, Guard) else part, scope)
            if isinstance(part, Reduce):
                self.value(part, scope)
                return scope.computed[Present(part)]
            return self.builder.truth(bool(part))

        return evaluate(support, leaf, self.builder.combine)

    def is_present(self, body: Expr, scope: Scope) -> Value:
        """Emits the test that a nest's value is present, beyond what its loops have tested."""
        support = absence(body).support
        return self.builder.truth(True) if is_structural(support) else self.holds(support, scope)

    def value(self, node: Expr, scope: Scope) -> Value:
        if node in scope.deferred and node not in scope.computed:
            scope.deferred[node](scope)
        if node not in scope.computed:
            with self.builder.at(span=node.span):
                is_absent = not may_be_present(node, scope.absent)
                scope.computed[node] = self._fill(node) if is_absent else self._compute(node, scope)
        return scope.computed[node]

    def _fill(self, node: Expr) -> Value:
        return self.builder.constant(absence(node).fill, scalar_type(node.dtype))

    @recursive
    def _compute(self, node: Expr, scope: Scope) -> Value:
        b, type = self.builder, scalar_type(node.dtype)
        match node:
            case Access():
                return self._load(node, scope)
            case Coordinate(subscript):
                return b.cast(self.levels.subscript(subscript, scope), type)
            case Computed():
                return self._place(node, scope)
            case Extent(index):
                return b.cast(self.levels.parameters.extent(index), type)
            case Present(operand):
                return self.holds(absence(operand).support, scope)
            case Guard(condition, value, otherwise):
                holds = self.value(condition, scope)
                return b.select(holds, self.value(value, scope), b.constant(otherwise.value, type))
            case Apply("select", (test, rarely, usually), is_lazy=True):
                return self._lazily(
                    self.value(test, scope), rarely, self.value(usually, scope), scope
                )
        assert isinstance(node, Apply)
        return self._apply(node, scope)

    def _place(self, node: Computed, scope: Scope) -> Value:
        """Emits a computed subscript, as an index, and the check that it is in range."""
        value = self.value(
            node.value.children[0] if is_implicit_cast(node.value) else node.value, scope
        )
        if value.op and value.op.name == "load":
            value.op.attrs["role"] = "subscripts"
        place, size = self.builder.cast(value, INDEX), self.levels.parameters.extent(node.index)
        check_subscript(
            self.builder, node, place, size, [scope.coordinates[i] for i in node.indices]
        )
        return place

    def _lazily(self, is_needed: Value, rarely: Expr, usually: Value, scope: Scope) -> Value:
        """Emits a branch that computes `rarely`, with its loops, only where it is needed."""
        b = self.builder

        def compute() -> list[Value]:
            with b.at(is_rare=True):
                for name in sorted(always_read(rarely) & rarely_read(self.levels.nest)):
                    is_formed = self.levels.parameters.is_formed(name)
                    b.require(is_formed, f"{name} has been formed", partial(NotFormed, name))
                return [self.value(rarely, scope.moved({}))]

        return b.if_(is_needed, compute, lambda: [usually])[0]

    def _load(self, access: Access, scope: Scope) -> Value:
        """Emits the read of an element, which gives the fill if it is absent."""
        b, parameters = self.builder, self.levels.parameters
        if not access.subscripts:
            return parameters.scalar(access)
        values, shift = parameters.arrays[access.name].values, scope.shifts.get(access.name)
        with b.at(tensor=access.name):
            if not access.is_sparse and pad_of(access) is not None:
                return load_padded(self.levels, access, scope)
            if not access.is_sparse:
                place = [self.levels.subscript(s, scope) for _, s in access.levels]
                return b.load(values, *([b.add(shift, place[-1])] if shift else place))
            cursor = scope.cursors[access]
            position = b.add(cursor.position, shift) if shift else cursor.position
            stored = b.load(values, b.select(cursor.present, position, 0))
            return b.select(cursor.present, stored, self._fill(access))

    def _apply(self, node: Apply, scope: Scope) -> Value:
        kept = without_absent_term(node, scope.absent)
        if kept and not self._changes_a_zero(node, kept):
            return self.value(kept, scope)
        arguments = [self.value(argument, scope) for argument in node.arguments]
        if node.operator == "fit":
            self._require_fit(node, arguments[0])
        if node.operator not in OPERATORS:
            return arithmetic.convert(self.builder, arguments[0], scalar_type(node.dtype))
        if isinstance(node, Saturating):
            return _saturated(self.builder, node.operator, arguments)
        result = arithmetic.apply(self.builder, node.operator, arguments)
        present = self.builder.truth(True)
        if node.dtype.kind in "fc" and annihilators(node):  # 0 * inf would be NaN
            present = self.holds(absence(node).support, scope)
            result = self.builder.select(present, result, self._fill(node))
        if node.regrouped and not self._is_checked_elsewhere(node):
            has_nan = self.levels.nest.sizes.has_nan
            check_range(self.builder, node.operator, arguments, result, present, has_nan)
        return result

    def _is_checked_elsewhere(self, product: Apply) -> bool:
        """Whether a later pass checks a product's range, or a scan of its operands does."""
        operands = checked_operands(product)
        is_scanned = bool(operands) and operands <= self.levels.nest.modest
        return is_scanned or self.builder.origin.housekeeping == "count"

    def _changes_a_zero(self, node: Apply, kept: Expr) -> bool:
        """Whether dropping an absent 0.0 could change a zero's sign, and so a quotient."""
        if node.dtype.kind not in "fc" or not is_apply(node, "add", "sub"):
            return False
        parts = (part for value in self.levels.nest.values for part in value.walk())
        divides = any(is_apply(part, "div", "floordiv", "pow") for part in parts)
        return divides or kept not in node.arguments

    def _require_fit(self, node: Apply, value: Value) -> None:
        b, source, wanted = self.builder, np.iinfo(node.arguments[0].dtype), np.iinfo(node.dtype)
        not_below = b.op("ge", value, max(source.min, wanted.min))
        fits = b.op("and", not_below, b.op("le", value, min(source.max, wanted.max)))
        message = f"This integer does not fit in {dtype_name(node.dtype)}."
        b.require(fits, message, lambda: SparseError(message, node.span, "Use a wider type."))


def _saturated(b: Builder, operator: str, arguments: list[Value]) -> Value:
    """Arithmetic on i64 that stops at its ends. The same on floats tells where it would wrap."""
    rough, ends = b.op(operator, *(b.cast(value, F64) for value in arguments)), np.iinfo(np.int64)
    result = b.select(b.op("lt", rough, float(ends.max)), b.op(operator, *arguments), ends.max)
    return b.select(b.op("gt", rough, float(ends.min)), result, ends.min)


def total_type(operator: str | None, dtype: np.dtype) -> Scalar:
    """The type of a reduction's running total."""
    return scalar_type(total_dtype(operator, dtype))


def combined(b: Builder, operator: str, total: Value, term: Value) -> Value:
    """A running total with one more term, which may be of a narrower type."""
    return arithmetic.apply(b, operator, [total, arithmetic.convert(b, term, total.type.element)])
