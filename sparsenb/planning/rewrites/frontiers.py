"""Tests a sparse result only where a sum has terms, so that a mask need not be scanned.

    g(j) = any[i](f(i) & A(i,j)) & (level(j) < 0)

The mask is dense, so nothing in the expression is absent, and every `j` would be tested. But where
`any` has no term it is false, and then so is the whole. Its entries can drive the loop.
"""

from dataclasses import replace
from math import inf

from sparsenb.notation.tree import Apply, Expr, Guard, Literal, Present, Reduce, is_apply
from sparsenb.notation.types import apply
from sparsenb.planning.absence import absence, same
from sparsenb.planning.copies import Goal

_RULE = "Follow the frontier"
_REASON = "Where the reduction has no term there is no entry, so only its own entries are tested."


def following_sums(goal: Goal) -> Goal:
    """The goal, with its test for an entry confined to where the reductions have terms."""
    guard = goal.value
    if not isinstance(guard, Guard) or not guard.only_drops:
        return goal
    condition = guard.condition
    for reduction in dict.fromkeys(_zero_without(condition)):
        if reduction.indices and not absence(reduction).annihilates:
            condition = apply("and", Present(reduction), condition)
    return goal.rewritten(replace(guard, condition=condition), _RULE, _REASON)


def _zero_without(node: Expr) -> list[Reduce]:
    """The reductions that each make the node zero or false, just by having no terms."""
    match node:
        case Reduce() if same(absence(node).fill, 0):
            return [node]
        case Apply("cast" | "neg", (inner,)) | Apply("ne", (inner, Literal(value=0))):
            return _zero_without(inner)
        case Apply("and" | "mul", (left, right)):
            pairs = (left, right), (right, left)  # 0 * inf is not zero
            return [r for one, other in pairs if _is_finite(other) for r in _zero_without(one)]
        case Apply("or" | "add" | "sub", (left, right)):
            return [r for r in _zero_without(left) if r in _zero_without(right)]
        case Apply("lt", (Reduce() as least, _)) | Apply("gt", (_, Reduce() as least)) if same(
            absence(least).fill, inf
        ):
            return [least]
    return []


def _is_finite(node: Expr) -> bool:
    """Whether it is a truth or an integer, perhaps converted to a float."""
    source = node.children[0] if is_apply(node, "cast") else node
    return source.dtype.kind in "biu"
