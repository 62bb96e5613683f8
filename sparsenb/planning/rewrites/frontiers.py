"""Tests a sparse result only where a sum has terms, so that a mask need not be scanned.

    g(j) = any[i](f(i) & A(i,j)) & (level(j) < 0)

The mask is dense, so nothing in the expression is absent, and every `j` would be tested. But where
`any` has no term it is false, and then so is the whole. Its entries can drive the loop.
"""

from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from sparsenb.notation.tree import Apply, Expr, Guard, Literal, Present, Reduce, is_apply
from sparsenb.notation.types import apply, literal
from sparsenb.planning.absence import absence, same
from sparsenb.planning.goals import Goal
from sparsenb.support.stack import recursive

_RULE = "Follow the frontier"
_REASON = "Where the reduction has no term there is no entry, so only its own entries are tested."
# The operations to which the sign of a zero makes no difference, as it does to a quotient.
_FOLDED = (
    "cast", "neg", "abs", "add", "sub", "mul", "min", "max",
    "not", "and", "or", "eq", "ne", "lt", "le", "gt", "ge",
)  # fmt: skip


def following_sums(goal: Goal) -> Goal:
    """The goal, with its test for an entry confined to where the reductions have terms."""
    guard = goal.value
    if not isinstance(guard, Guard) or not guard.only_drops:
        return goal
    condition = guard.condition
    for total in guard.condition.walk():
        if _is_unfollowed(total) and same(_without(total, guard.condition), False):
            condition = apply("and", Present(total), condition)
    return goal.rewritten(replace(guard, condition=condition), _RULE, _REASON)


def _is_unfollowed(node: Expr) -> bool:
    """Whether it is a reduction whose absence does not already pass through products."""
    if not isinstance(node, Reduce) or not node.indices:
        return False
    return absence(node).fill is not None and not absence(node).annihilates


@recursive
def _without(total: Expr, node: Expr) -> Any:
    """The constant that `node` is where the reduction `total` has no terms, or else None."""
    if node == total or isinstance(node, Literal):
        return absence(node).fill
    if not isinstance(node, Apply | Guard):
        return None
    known = [_without(total, child) for child in node.children]
    if isinstance(node, Guard) or is_apply(node, "select"):
        test, then, otherwise = [*known, node.otherwise.value] if isinstance(node, Guard) else known
        if test is None:
            return then if same(then, otherwise) else None
        return then if test else otherwise
    if is_apply(node, "dense", "sparse"):
        return known[0]
    if is_apply(node, *_FOLDED) and all(value is not None for value in known):
        literals = (literal(value, child.dtype) for value, child in zip(known, node.children))
        folded = absence(node.with_children(*literals)).fill
        return folded if folded == folded else None  # an absent factor may annihilate a NaN
    return _fixed_by_one(node, known)


def _fixed_by_one(node: Apply, known: list[Any]) -> Any:
    """The value of an operation that one known argument fixes, whatever the other is."""
    if is_apply(node, "and", "mul"):  # but 0 * inf is not zero
        others = (child for child, value in zip(node.children, known) if not same(value, 0))
        return node.dtype.type(0) if all(map(_is_finite, others)) and 0 in known else None
    if is_apply(node, "lt", "gt"):
        lesser, greater = known if node.operator == "lt" else reversed(known)
        return np.False_ if same(lesser, inf) or same(greater, -inf) else None
    return None


def _is_finite(node: Expr) -> bool:
    """Whether it is a truth or an integer, perhaps converted to a float."""
    source = node.children[0] if is_apply(node, "cast") else node
    return source.dtype.kind in "biu"
