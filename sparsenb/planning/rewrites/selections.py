"""Keeps out of a sparse result the entries that a selection turns into its fill.

    A(i,j) > 0.9                stores the true entries only
    where(i > j, A(i,j), 0)     stores what A holds below the diagonal, explicit zeros included
    A(i,j) - A(i,j)             selects nothing, so its zeros stay

An element that differs from the fill is always stored. One that equals it is stored if it is
*chosen*: if some stored entry reached it through every condition on the way.
"""

from dataclasses import replace
from itertools import islice
from typing import Any

from sparsenb.notation.tree import (
    Access,
    Apply,
    Expr,
    Guard,
    Literal,
    Present,
    Reduce,
    Top,
    is_apply,
)
from sparsenb.notation.types import apply, chained, literal
from sparsenb.planning.absence import absence, same
from sparsenb.planning.conditions import is_condition
from sparsenb.planning.rewrites.regrouping import factorings
from sparsenb.support.operators import OPERATORS
from sparsenb.support.promotion import DTYPES
from sparsenb.support.stack import recursive

_NEVER, _ALWAYS = (literal(truth, DTYPES["bool"]) for truth in (False, True))


def without_unchosen(value: Expr, fill: Any) -> Expr:
    """The value, made absent wherever a selection gives `fill`."""
    chosen = None if isinstance(value, Access) else _chosen(value, fill)
    is_mask = isinstance(chosen, Present) and absence(chosen).support == absence(value).support
    if chosen is None or is_mask:  # as in where(stored(A(i,j)), x(j), 0), which drops nothing
        return value
    # Dropping the terms leaves one loop nest, but no product to take factors from.
    if isinstance(value, Reduce) and len(set(islice(factorings(value), 2))) == 1:
        return replace(value, body=without_unchosen(value.body, fill))
    if value.dtype.kind == "b":
        chosen = differs(value, fill)
    elif not _is_fill_unless_chosen(value, fill):
        chosen = _or_differs(chosen, value, fill)
    return only_where(apply("and", Present(value), chosen), value, fill)


@recursive
def _is_fill_unless_chosen(node: Expr, fill: Any) -> bool:
    """Whether conditions alone say what is stored, so that counting need not compute the values.

    They do for a `where`, but not for a product with a condition: False times inf is NaN.
    """
    if is_apply(node, "select"):
        return all(_is_fill_unless_chosen(side, fill) for side in node.children[1:])
    if isinstance(node, Guard) and node.only_drops:
        return _is_fill_unless_chosen(node.value, fill)
    return _chosen(node, fill) is None


def only_where(condition: Expr, value: Expr, fill: Any) -> Guard:
    """The value, absent where the condition is false. There it must equal `fill`."""
    return Guard(condition, value, literal(fill, value.dtype), dtype=value.dtype, only_drops=True)


def differs(value: Expr, fill: Any) -> Expr:
    """The test that a value is not the fill, which may be NaN."""
    constant = literal(fill, value.dtype)
    if value.dtype.kind == "b" and not fill:
        return value
    return apply("eq", value, value) if fill != fill else apply("ne", value, constant)


@recursive
def _chosen(node: Expr, fill: Any) -> Expr | None:
    """The condition under which the node is chosen, or None if it holds no selection."""
    if node.dtype.kind == "b" and not isinstance(node, Literal):
        return None if _is_absent_where_false(node) else node
    match node:
        case Reduce(_, over, body):
            chosen = _chosen(body, fill)
            if chosen is None:
                return None
            return Reduce("or", over, apply("and", Present(body), chosen), dtype=chosen.dtype)
        case Apply("dense" | "sparse" | "pair") | Top():  # it has made its own choice
            return None
        case Guard(_, value, _) | Apply("select", (_, _, value), is_lazy=True):
            return _chosen(value, fill)
        case Apply("select", (condition, then, otherwise)):
            tests = [_chosen(side, fill) or _is_entry(side, fill) for side in (then, otherwise)]
            return condition if tests == [_ALWAYS, _NEVER] else apply("select", condition, *tests)
        case Apply("min" | "max") if not same(OPERATORS[node.operator].identity(node.dtype), fill):
            sides = (_chosen(side, fill) or _is_entry(side, fill) for side in node.arguments)
            return _or_differs(_all(list(sides)), node, fill)
        case Apply():
            return _chosen_by_operands(node, fill)
    return None


def _is_absent_where_false(node: Expr) -> bool:
    """Whether it is made of conditions on coordinates, which drop their entries by themselves."""
    if is_apply(node, "and", "or", "mul"):
        return all(map(_is_absent_where_false, node.children))
    return is_condition(node) and absence(node).support == node


def _chosen_by_operands(node: Apply, fill: Any) -> Expr | None:
    """A product is chosen if all its factors are, and a sum if any of its terms is."""
    found = [_chosen(argument, fill) for argument in node.arguments]
    if not any(found) or len(found) == 1:
        return found[0]
    operator, constant = OPERATORS[node.operator], literal(fill, node.dtype).value
    deciding = [c for n, c in enumerate(found) if c and operator.annihilates(n, constant)]
    if deciding:
        return _all(deciding)
    terms = (c or _is_entry(argument, fill) for c, argument in zip(found, node.arguments))
    return apply("or", *terms)


def _is_entry(node: Expr, fill: Any) -> Expr:
    """The test that a value is neither absent, nor a constant that equals the fill."""
    if isinstance(node, Literal):
        return _NEVER if same(node.value, fill) else _ALWAYS
    if not node.indices and not any(access.subscripts for access in node.accesses):
        return differs(node, fill)  # a scalar counts as the constant that it holds
    return Present(node) if same(absence(node).fill, fill) else _ALWAYS


def _all(conditions: list[Expr]) -> Expr:
    return _NEVER if _NEVER in conditions else chained("and", conditions)


def _or_differs(chosen: Expr, value: Expr, fill: Any) -> Expr:
    test = differs(value, fill)
    return test if chosen in (_NEVER, test) else apply("or", chosen, test)
