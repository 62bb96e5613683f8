"""`top`: each one is a nest of its own, which keeps the largest entries of a row as they come.

    y(i) = top[j](A(i,j), 3) * x(j)      =>      top_j(i,j) = A(i,j), keeping 3 along j
                                                 y(i) = top_j(i,j) * x(j)

Its loops finish one row before they start the next, so a product inside it is never formed whole.
"""

from dataclasses import replace

import numpy as np

from sparsenb.notation.tree import Expr, Reduce, Top, remembered
from sparsenb.notation.types import as_if
from sparsenb.planning.absence import absence, same
from sparsenb.planning.copies import Copies
from sparsenb.planning.goals import Goal
from sparsenb.planning.results import settle_annihilation
from sparsenb.planning.rewrites.padding import pad_reductions, without_empty_reductions


@remembered
def has_top(node: Expr) -> bool:
    return isinstance(node, Top) or any(map(has_top, node.children))


def with_candidates_settled(node: Expr) -> Expr:
    """Says for each `top` whether it passes over the absent entries of its expression.

    It does if they are 0, infinite, or an operand's fill. Those of `exp(A(i,j))` compete as 1s,
    and so does every element of a sum that would be dense as a result of its own.
    """
    if not has_top(node):
        return node
    node = node.map(with_candidates_settled)
    if not isinstance(node, Top):
        return node
    padded = pad_reductions(settle_annihilation(node.body))
    fill, fills = absence(padded).fill, (access.format.fill for access in node.accesses)
    if fill is None:
        return node
    is_usual = np.isinf(fill) or any(same(fill, other) for other in (0, *fills))
    if not is_usual or not absence(padded).annihilates:
        return replace(node, body=as_if("dense", node.body))
    return replace(node, body=padded) if absence(node.body).fill is None else node


def top_goals(goal: Goal, copies: Copies) -> list[Goal]:
    """A goal for each `top`, inner ones first. The last goal makes the original one's target."""
    goals: dict[Top, Goal] = {}

    def read(node: Expr) -> Expr:
        node = node.map(read) if has_top(node) else node
        if isinstance(node, Top):
            return goals.setdefault(node, _ranking(copies.goal(copies.top(node), node))).target
        return node

    value, target = goal.value, goal.target
    is_direct = (
        isinstance(value, Top)
        and target.is_sparse
        and set(value.indices) == set(target.indices)
        and same(absence(value).fill, target.format.fill)
    )
    last = replace(goal, value=value.map(read) if is_direct else read(value))
    return [*goals.values(), _ranking(last) if is_direct else last]


def _ranking(goal: Goal) -> Goal:
    """The goal whose value is a `top`'s expression, and which keeps only its largest entries."""
    top = goal.value
    assert isinstance(top, Top)
    value = without_empty_reductions(top.body, goal.sizes.empty)
    if absence(top.body).fill is None and absence(value).fill is not None:
        value = as_if("dense", value)
    if isinstance(value, Reduce) and top.index in goal.sizes.vast:  # too long for a workspace
        value = as_if("sparse", value) if absence(value).annihilates else value
    rows = tuple(index for index in goal.target.indices if index != top.index)
    return replace(goal, value=value, rows=rows, keeps=top.count)
