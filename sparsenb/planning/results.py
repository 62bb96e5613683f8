"""A statement's result: its type, its format, which entries it stores, and how they reach it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from sparsenb.notation.program import Declaration
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import (
    Access,
    Apply,
    Coordinate,
    Expr,
    Present,
    Reduce,
    Scatter,
    Top,
    replaced,
)
from sparsenb.notation.types import TensorType, apply, astype, cast, literal
from sparsenb.planning.absence import absence, as_operand, covered, same
from sparsenb.planning.bounds import bands, conditions_of, confined
from sparsenb.planning.plan import Assembly, Sizes
from sparsenb.planning.rewrites.padding import any_present, as_absent, pad_reductions
from sparsenb.planning.rewrites.selections import differs, only_where, without_unchosen
from sparsenb.storage.formats import Format, dense_format, sparse_format, with_dense_levels
from sparsenb.support.errors import SparseError
from sparsenb.support.promotion import dtype_name

_BREADTH = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def result_format(
    value: Expr, declared: Declaration, target: Access, old: TensorType | None
) -> Format:
    """The declared format, or else the natural one. `old` is the target, if the statement reads it.

    A format that names no fill keeps the old target's, or the one that the operands pass on.
    """
    natural = natural_format(value, target.indices)
    if declared.format is None or declared.names_fill or not declared.format.is_sparse:
        return declared.format or natural
    kept = old.format.fill if old and not natural.is_sparse else natural.fill
    is_kept = kept and _holds(value.dtype, kept)
    return replace(declared.format, fill=kept) if is_kept else declared.format


def natural_format(value: Expr, indices: Sequence[Index]) -> Format:
    """The format of an undeclared result: sparse if the operands' patterns bound its entries."""
    if tops := {part: as_operand(part) for part in value.walk() if isinstance(part, Top)}:
        value = replaced(value, dict[Expr, Expr](tops.items()))
    padded = pad_reductions(value)
    fill = absence(padded).fill
    tensors = [access for access in value.accesses if access.subscripts]
    keeps_fill = any(same(fill, access.format.fill) for access in tensors if access.is_sparse)
    keeps_fill |= same(fill, 0) and bool(conditions_of(padded))
    depth = sparse_depth(value, indices, confined(padded))
    if not depth or not keeps_fill:
        return dense_format(len(indices))
    leading = sparse_format(range(depth), depth == 2, 0 if fill == 0 else fill.item())
    return with_dense_levels(leading, range(depth, len(indices)))


def sparse_depth(value: Expr, indices: Sequence[Index], bounded: set[Index]) -> int:
    """How many of a result's leading indices are worth storing sparsely, of those `bounded`.

    One alone is not, if a matrix bounds it: nearly every row of `A(i,k) * X(k,j)` has entries.
    """
    # An operand's dense levels stay dense, unless they come before sparse ones in the result.
    dense = in_dense_levels(value)
    listed = [index for index in indices if index in bounded and index not in dense]
    if len(listed) < 2 or listed == list(indices[: len(listed)]):
        bounded = set(listed)
    depth = len(list(takewhile(bounded.__contains__, indices)))
    if depth != 1:
        return depth
    tensors = [a for a in value.accesses if (a.is_sparse if indices[1:] else a.subscripts)]
    return int(all(access.is_sparse and len(access.subscripts) == 1 for access in tensors))


def in_dense_levels(value: Expr) -> set[Index]:
    """The indices that sparse operands use only in dense levels, below the entries of a matrix."""
    above, below = set[Index](), set[Index]()
    for access in value.accesses:
        format = access.format
        has_block = format.sparse_depth > 1 and not format.is_blocked
        for depth, (_, subscript) in enumerate(access.levels if access.is_sparse else ()):
            is_below = has_block and depth >= format.sparse_depth
            (below if is_below else above).update(subscript.indices)
    return below - above


def covered_first(node: Expr, indices: Sequence[Index]) -> list[Index]:
    """The order of an inner sum's indices in which it is sparsest."""
    bounded = confined(node) - in_dense_levels(node)
    return sorted(indices, key=lambda index: index not in bounded)


def settle_annihilation(node: Expr) -> Expr:
    """Marks the sums that count as absent when they have no terms.

    A sum with no terms is absent only if it would be sparse as a result of its own.

    So `sum[j](A(i,j)) / d(i)` gives NaN for 0 / 0, as it does in two statements, or in SciPy.
    """
    node = node.map(settle_annihilation)
    if isinstance(node, Reduce):
        indices = covered_first(pad_reductions(node), node.indices)
        return replace(node, annihilates=natural_format(node, indices).is_sparse)
    return node


def with_declared_type(value: Expr, declared: Declaration, target: Access) -> Expr:
    """Casts the value to the result's declared type, or to one that holds its fill."""
    match value:
        case Apply("neg", (Scatter(takes_fill=True) as scatter,)):  # negate the terms, not the fill
            terms = scatter if declared.dtype else with_declared_type(scatter, declared, target)
            assert isinstance(terms, Scatter)
            value = replace(terms, body=apply("neg", terms.body))
    dtype = declared.dtype or value.dtype
    if _BREADTH[dtype.kind] < _BREADTH[value.dtype.kind]:
        raise SparseError(
            f"`{target.name}` is declared {dtype_name(dtype)}, "
            f"which cannot hold this statement's {dtype_name(value.dtype)} values.",
            target.span,
        )
    value = cast(value, dtype, checked=True)
    fill = declared.format.fill if declared.format else 0
    if declared.dtype is None and not _holds(dtype, fill):
        return cast(value, np.result_type(dtype, np.min_scalar_type(fill), np.float64))
    if not _holds(dtype, fill):
        message = f"`{target.name}` is declared {dtype_name(dtype)}, which cannot hold its fill."
        raise SparseError(message, declared.span)
    return value


def _holds(dtype: np.dtype, fill: complex) -> bool:
    if dtype.kind in "fc":
        return dtype.kind == "c" or not isinstance(fill, complex)
    return not isinstance(fill, complex) and same(astype(fill, dtype), fill)


def keeping_what_differs(value: Expr, format: Format, within: Expr | None = None) -> Expr:
    """The value, absent wherever a result of this format stores nothing.

    A fill that is not the value's own is tested against every value. Where `within` is false, they
    are known to be equal.
    """
    fill = literal(format.fill, value.dtype)
    if not format.is_sparse:
        return value
    if same(absence(value).fill, fill.value) and not within and not selects_by_coordinates(value):
        return without_unchosen(value, fill.value)
    is_kept = differs(value, fill.value)
    if same(absence(value).fill, fill.value) and not within and _has_pattern_off_bands(value):
        is_off = apply("not", any_present(bands(value)))
        is_kept = apply("and", Present(value), apply("or", is_off, is_kept))
    return only_where(apply("and", within, is_kept) if within else is_kept, value, fill.value)


def _has_pattern_off_bands(value: Expr) -> bool:
    """Whether, off its bands, it stores just its operands' entries. They then need no test."""
    rest = as_absent(value, bands(value))
    has_entries = rest.accesses and not bands(rest) and covered(rest) >= set(value.indices)
    return bool(has_entries) and without_unchosen(value, absence(value).fill) is value


def selects_by_coordinates(value: Expr) -> bool:
    """Whether a test on coordinates decides where there are entries.

    In `where(i == j, v(i), 0)` a sparse `v` has no say along j: it would keep rows of zeros.
    """
    is_sum = isinstance(value, Reduce) and covered(value)
    uncovered = set(value.indices) - (confined(value) if is_sum else covered(value))
    tests = (node for node in value.walk() if isinstance(node, Apply) and node.dtype.kind == "b")
    return any(
        isinstance(part, Coordinate) and not uncovered.isdisjoint(part.indices)
        for test in tests
        for part in test.walk()
    )


def choose_assembly(
    target: Access,
    loops: tuple[Index, ...],
    whole: Expr,
    sizes: Sizes,
    points: Sequence[Index] = (),
) -> Assembly:
    """Chooses how entries reach the target. `whole` is its value, with all its reductions.

    The loops over `points` run once at most, so a sum over one has no two terms to add up.
    """
    if not target.is_sparse:
        return Assembly()
    support = absence(whole).support
    if isinstance(support, Access) and _has_levels_of(support, target, sizes):
        return Assembly("pattern", like=support)
    if has_split_blocks(target):
        return Assembly("append", loops[:2], dense_first=True, block=loops[2:])
    indices = tuple(index for index in loops if index in target.indices)
    rows = indices[:-1]
    dense_first = _is_dense_first(target, loops)
    if loops == indices:
        is_in_level_order = loops == tuple(subscript.plain for _, subscript in target.levels)
        depth = target.format.sparse_depth if is_in_level_order else len(loops)
        return Assembly("append", loops[:depth], dense_first, block=loops[depth:])
    if set(loops) <= {*indices, *points} and target.format.sparse_depth == len(indices):
        return Assembly("append", indices, dense_first)
    if loops[: len(rows)] == rows and indices[-1] not in sizes.vast:
        return Assembly("workspace", indices, dense_first)
    return Assembly("unordered", indices)


def ranking_assembly(target: Access, loops: tuple[Index, ...], keeps: Expr) -> Assembly:
    """How entries reach the target of a `top`, whose loops finish one row after another."""
    indices = tuple(index for index in loops if index in target.indices)
    assembly = Assembly("append", indices, _is_dense_first(target, loops), keeps=keeps)
    return assembly if loops == indices else replace(assembly, mode="workspace")


def _is_dense_first(target: Access, loops: tuple[Index, ...]) -> bool:
    """Whether the outermost loop counts through the target's rows, which have positions."""
    level, subscript = target.levels[0]
    return len(target.indices) > 1 and not level.is_sparse and subscript.plain == loops[0]


def has_split_blocks(target: Access) -> bool:
    """Is it a sparse result that is written block by block, and not as a list of entries?"""
    return target.is_sparse and len(target.spanning.indices) > len(target.subscripts)


def _has_levels_of(operand: Access, target: Access, sizes: Sizes) -> bool:
    def layout(access: Access) -> list[object]:
        return [(type(level), level.unique, level.is_blocked, s) for level, s in access.levels]

    is_listed = target.format.is_blocked and not has_split_blocks(target)
    whole = not sizes.partial.intersection(target.indices) and not is_listed
    return whole and layout(operand) == layout(target)
