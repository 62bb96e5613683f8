"""Dense matrices whose columns a sparse operand picks out, as `V(k,j)` in `A(i,j) * V(k,j)`.

Each pick then touches a cache line for every element. Stored the other way round, it reads one
row, on vector lanes. So `auto` weighs transposing them first, and writing such a result that way.
"""

from dataclasses import replace

from sparsenb.notation.tree import Access, replaced
from sparsenb.planning.copies import Copies
from sparsenb.planning.goals import Goal

TRANSPOSE = (
    "Transpose",
    "A sparse operand picks out columns of a dense matrix. Stored by columns, each pick touches "
    "neighbouring elements.",
)


def transposed(goal: Goal, copies: Copies, may_turn_result: bool) -> tuple[Goal, list[Goal]]:
    """The goal on transposed matrices, and the goals that make them."""
    accesses = goal.value.accesses
    picked = {index for access in accesses if access.is_sparse for index in access.indices}

    def is_by_column(access: Access) -> bool:
        indices = [subscript.plain for _, subscript in access.levels]
        if not access.format.plain or len(indices) != 2 or None in indices:
            return False
        is_whole = goal.sizes.partial.isdisjoint(indices)
        return is_whole and indices[0] not in picked and indices[1] in picked

    turned = {a: copies.renamed(_turned(a), "transposed") for a in filter(is_by_column, accesses)}
    goals = [copies.goal(copy, access) for access, copy in turned.items()]
    target = goal.target
    if may_turn_result and is_by_column(target):
        target = _turned(target)
    value = replaced(goal.value, dict(turned.items()))
    return goal.rewritten(value, *TRANSPOSE, target=target), goals


def _turned(access: Access) -> Access:
    return replace(access, format=replace(access.format, levels=access.format.levels[::-1]))
