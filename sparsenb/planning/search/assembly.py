"""Chooses how a nest builds its result."""

from sparsenb.notation.expression import Expr
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access
from sparsenb.planning.absence import absence
from sparsenb.planning.plan import Assembly, Sizes


def choose_assembly(
    target: Access, loops: tuple[Index, ...], whole: Expr, sizes: Sizes
) -> Assembly:
    """`whole` is the target's value, with all of its reductions."""
    if not target.is_sparse:
        return Assembly()
    support = absence(whole).support
    if isinstance(support, Access) and _has_levels_of(support, target, sizes):
        return Assembly("pattern", like=support)
    if has_split_blocks(target):
        return Assembly("append", loops[:2], dense_first=True, block=loops[2:])
    indices = tuple(index for index in loops if index in target.indices)
    rows = indices[:-1]
    level, subscript = target.levels[0]
    has_positions = not level.is_sparse and subscript.plain == loops[0]
    dense_first = bool(rows) and loops[0] == rows[0] and has_positions
    if loops == indices:
        return Assembly("append", indices, dense_first)
    if loops[: len(rows)] == rows and indices[-1] not in sizes.vast:
        return Assembly("workspace", indices, dense_first)
    return Assembly("unordered", indices)


def has_split_blocks(target: Access) -> bool:
    """Is it a sparse result that is written block by block, and not as a list of entries?"""
    return target.is_sparse and len(target.indices) > len(target.subscripts)


def _has_levels_of(operand: Access, target: Access, sizes: Sizes) -> bool:
    def layout(access: Access) -> list[object]:
        return [(type(level), level.unique, level.is_blocked, s) for level, s in access.levels]

    is_listed = target.format.is_blocked and not has_split_blocks(target)
    whole = not sizes.partial.intersection(target.indices) and not is_listed
    return whole and layout(operand) == layout(target)
