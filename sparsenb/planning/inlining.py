"""Writes a temporary's definition in place of an access to it.

    let t(i) = sum[j](A(i,j))
    y(i) = B(i,j) * t(j)          =>      y(i) = sum[j](B(i,j) * sum[j2](A(j,j2)))

An expression can be absent where the tensor that stores it is not, and the other way round. So
where that could show, the definition goes inside `dense` or `sparse`, which mean "as if stored so".
"""

from collections.abc import Iterable
from dataclasses import replace

from sparsenb.notation.tree import Access, Apply, Coordinate, Expr, Extent, remembered
from sparsenb.notation.types import as_if
from sparsenb.planning.absence import absence
from sparsenb.planning.plan import Sizes
from sparsenb.planning.results import keeping_what_differs
from sparsenb.planning.rewrites.padding import pad_reductions
from sparsenb.planning.tops import has_top
from sparsenb.storage.levels import Compressed, Dense, Singleton

_MOST_NODES = 300

INLINE = (
    "Inline temporaries",
    "Computing each element where it is read costs less than storing them all.",
)


def can_inline(target: Access, value: Expr) -> bool:
    """Whether the value can stand for the tensor. It cannot if the format pads it with entries."""
    levels = target.format.levels
    is_plain = all(type(level) in (Dense, Compressed, Singleton) for level in levels)
    is_exact = is_plain and not target.format.is_blocked and bool(levels) and levels[-1].is_sparse
    has_indices = bool(levels) and set(value.indices) == set(target.indices)
    return has_indices and not has_top(value) and (is_exact or not target.is_sparse)


def fits(target: Access, value: Expr, access: Access, sizes: Sizes) -> bool:
    """Whether the definition can take an access's subscripts in place of its own indices.

    `len(i)` needs a whole index, and a computed subscript can replace only a plain one. A padded
    one reads what no definition gives.
    """
    nodes = list(value.walk_all())
    measured = {node.index for node in nodes if isinstance(node, Extent)}
    unplain = [s for a in value.accesses for s in a.subscripts if not s.plain and not s.computed]
    valued = [node for node in nodes if isinstance(node, Coordinate)]
    in_arithmetic = {index for each in (unplain, valued) for part in each for index in part.indices}
    return not any(
        (index in measured and subscript.plain in (None, *sizes.partial))
        or (index in in_arithmetic and subscript.computed)
        or subscript.pad is not None
        for index, subscript in zip(target.indices, access.subscripts)
    )


def as_stored(target: Access, value: Expr, for_sparse_result: bool) -> Expr:
    """The value, absent just where the tensor `target` would have no entry."""
    padded = pad_reductions(value)
    if not target.is_sparse:
        if for_sparse_result or absence(padded).fill is not None:
            return as_if("dense", value)
    elif (kept := keeping_what_differs(padded, target.format)) is not padded:
        return as_if("sparse", kept)
    elif not absence(padded).annihilates:
        return as_if("sparse", value)
    return replace(value, explicit=True) if isinstance(value, Apply) else value  # as in brackets


def is_too_long(values: Iterable[Expr]) -> bool:
    """Whether to stop inlining. A chain of squares would double in length at each step."""
    return sum(map(_length, values)) > _MOST_NODES


@remembered
def _length(node: Expr) -> int:
    return 1 + sum(map(_length, node.children))
