"""Operands stored in blocks. Their loops run over block numbers, then within a block."""

from collections.abc import Mapping, Sequence

from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Expr, Reduce, substitute
from sparsenb.planning.absence import absence, covered, same
from sparsenb.planning.bounds import conditions_of
from sparsenb.planning.plan import Conversion, Forall, Sizes, Step, walk
from sparsenb.planning.rewrites.selections import without_unchosen
from sparsenb.storage.formats import bsr_format


def find_splits(target: Access, value: Expr, sizes: Sizes) -> dict[Index, int] | None:
    """The block size of each index to split, or None if the sparse operands do not agree."""
    block_sizes: dict[Index, set[int]] = {}
    for access in value.accesses:
        if access.is_sparse or access.format.is_blocked:
            levels = access.format.levels
            moduli = {level.dimension: level.modulus for level in levels if level.modulus}
            if moduli and not _has_own_indices(access, sizes):
                return None
            for dimension, subscript in enumerate(access.subscripts):
                for index in subscript.indices:
                    block_sizes.setdefault(index, set()).add(moduli.get(dimension, 0))
    if any(len(choices) > 1 for choices in block_sizes.values()):
        return None
    if target.is_sparse and not _keeps_blocks(target, value):
        return None
    return {index: size for index, (size,) in block_sizes.items() if size}


def converts_blocks(value: Expr, steps: Sequence[Step]) -> bool:
    """Do the loops run over blocks, although an operand has to give its own up to follow them?"""
    blocked = {access.name for access in value.accesses if access.format.is_blocked}
    loops = (node for step in steps for node in walk(step) if isinstance(node, Forall))
    is_split = any(loop.index.block_size for loop in loops)
    return is_split and any(isinstance(s, Conversion) and s.source in blocked for s in steps)


def _keeps_blocks(target: Access, value: Expr) -> bool:
    """Is the result BSR, and is each of its blocks made from its operands' blocks at that place?"""
    format, sparse = target.format, [access for access in value.accesses if access.is_sparse]
    return (
        format.rank == 2
        and format.levels == bsr_format(*format.block_shape).levels
        and same(absence(value).fill, format.fill)
        and covered(value) == set(target.indices)
        and all(access.levels == target.levels for access in sparse)
        and not any(isinstance(node, Reduce) for node in value.walk())
        and not conditions_of(value)
        and without_unchosen(value, format.fill) is value
    )


def _has_own_indices(access: Access, sizes: Sizes) -> bool:
    return all(s.plain and s.plain not in sizes.partial for s in access.subscripts)


def split_indices(node: Expr, splits: Mapping[Index, int]) -> Expr:
    """Writes each of these indices as size * block + within."""
    parts = {i: Subscript(tuple(zip(i.split(size), (size, 1)))) for i, size in splits.items()}
    return substitute(node, parts) if parts else node
