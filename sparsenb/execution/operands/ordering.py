"""Puts a tensor's entries in order, with the compiled sorts of `counting_sort`.

A stable sort by column, then one by row, leaves each row sorted and its duplicates in their given
order. Entries that come by column already, as those of csc do, need only the second, and so does
a triangle followed by its mirror image. Short rows that are together already are each sorted in
the cache instead.
"""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from sparsenb.compiler.pipeline import compile_routine
from sparsenb.execution.operands.counting_sort import counting_sort, duplicate_adder, rank_sort
from sparsenb.execution.operands.validation import Validity, validate
from sparsenb.ir.core import Function
from sparsenb.storage.formats import CSC, CSR, Format, coo_format, coordinate_format
from sparsenb.storage.levels import index_type
from sparsenb.storage.packing import coordinates_of, pack
from sparsenb.storage.sorting import never_falls
from sparsenb.storage.stored import Stored, with_index_types

_SHORT_ROW = 128  # entries. At twice this, ranking takes as long as two passes of counting.
_LONG_LIST = 2**17  # entries, from which it pays to check whether one pass was enough
_GLANCE = 1000  # entries


def sort_matrix(stored: Stored, format: Format, threads: int) -> Stored:
    """Sorts a matrix into csr or csc, whichever has the order of `format`, and adds duplicates."""
    major, has_ties = format.dimension_order[0], not stored.canonical
    compressed, is_sorted = CSC if major else CSR, _comes_by(stored, 1 - major)
    if is_sorted or _starts_in_order(stored):
        stored = _grouped(stored, major, threads)
        if has_ties and len(stored.values) > _LONG_LIST:
            has_ties = validate(stored, threads) is not Validity.CANONICAL
            is_sorted |= not has_ties
    if is_sorted:
        starts, keys, values = stored.arrays
    elif stored.format.levels == compressed.levels and _has_short_rows(stored.positions[1]):
        starts, keys, values, has_ties = _ranked(stored, threads)
    else:
        starts, keys, values = _grouped(_grouped(stored, 1 - major, threads), major, threads).arrays
    if has_ties:
        count = int(_compiled(duplicate_adder, keys.dtype, values.dtype)(1, starts, keys, values))
        keys, values = _truncated(count, keys), _truncated(count, values)
    format = format if format.levels == compressed.levels else compressed
    return with_index_types(Stored(format, stored.shape, (None, starts), (None, keys), values))


def sort_blocks(stored: Stored, threads: int) -> Stored:
    """Sorts bsr by whole blocks, unless some are repeated. SciPy's `tobsr` leaves it unsorted."""
    blocks = stored.values.reshape(-1, math.prod(stored.format.block_shape))
    grid = tuple(map(operator.floordiv, stored.shape, stored.format.block_shape))
    numbers = np.arange(len(blocks))
    pattern = Stored(CSR, grid, stored.positions[:2], stored.coordinates[:2], numbers, False)
    pattern = sort_matrix(pattern, CSR, threads)
    if len(pattern.values) < len(blocks):
        return stored
    levels = (*pattern.positions, None, None), (*pattern.coordinates, None, None)
    values = blocks.take(pattern.values, axis=0).reshape(-1)
    return with_index_types(Stored(stored.format, stored.shape, *levels, values))


def sort_by_dimension(stored: Stored, format: Format, threads: int) -> Stored:
    """Converts sorted entries to a format whose levels differ only in which one comes first."""
    coordinates, values = coordinates_of(stored)
    first, *others = format.dimension_order
    dtype, size = index_type(*stored.shape, len(values)), stored.shape[first]
    keys, second, *rest = (coordinates[d].astype(dtype, copy=False) for d in (first, *others))
    sort = _compiled(counting_sort, *[dtype] * len(others), values.dtype)
    starts, *listed, values = sort(threads, second, keys, *rest, values, size, False)
    if format.levels != coordinate_format(format.dimension_order, dense_first=True).levels:
        keys = np.arange(size, dtype=dtype).repeat(np.diff(starts))
        return pack([keys, *listed], values, stored.shape, format)
    positions = None, starts, *[None] * len(others[1:])
    return with_index_types(Stored(format, stored.shape, positions, (None, *listed), values))


def _has_short_rows(positions: Any) -> bool:
    """Whether the average entry's row is short."""
    lengths = np.diff(positions).astype(float)
    return np.square(lengths).sum() <= _SHORT_ROW * lengths.sum()


def _comes_by(stored: Stored, dimension: int) -> bool:
    """Whether a matrix's entries are known to be in the order of this coordinate."""
    source = stored.format
    if source.is_blocked:
        return False
    if stored.canonical or source.levels in (CSR.levels, CSC.levels):
        return source.dimension_order[0] == dimension
    return never_falls(_coordinates(stored)[dimension])


def _starts_in_order(stored: Stored) -> bool:
    """Whether a long list starts sorted, as a triangle followed by its mirror image does."""
    is_long = stored.format is coo_format(2) and len(stored.values) > _LONG_LIST
    return is_long and any(never_falls(axis[:_GLANCE]) for axis in _coordinates(stored))


def _coordinates(stored: Stored) -> Any:
    return stored.coordinates if stored.format is coo_format(2) else coordinates_of(stored)[0]


def _grouped(stored: Stored, by: int, threads: int) -> Stored:
    """One pass of counting sort: csr or csc, in whose rows the entries keep their order."""
    shape, values, format = stored.shape, stored.values, CSC if by else CSR
    dtype = index_type(*shape, len(values))
    if is_compressed := stored.format.levels == (CSR if by else CSC).levels:
        others, keys, _ = stored.arrays
    else:
        keys, others = operator.itemgetter(by, 1 - by)(_coordinates(stored))
    others, keys = others.astype(dtype, copy=False), keys.astype(dtype, copy=False)
    sort = _compiled(counting_sort, dtype, values.dtype)
    starts, keys, values = sort(threads, others, keys, values, shape[by], is_compressed)
    return Stored(format, shape, (None, starts), (None, keys), values, canonical=False)


def _ranked(stored: Stored, threads: int) -> tuple[Any, Any, Any, bool]:
    """The arrays of csr or csc with each row sorted by ranks, and whether any key is repeated."""
    dtype, values = index_type(*stored.shape, len(stored.values)), stored.values
    starts, keys = stored.arrays[0].astype(dtype), stored.arrays[1].astype(dtype, copy=False)
    keys, values, ties = _compiled(rank_sort, dtype, values.dtype)(threads, starts, keys, values)
    return starts, keys, values, bool(ties)


def _truncated(count: int, array: np.ndarray) -> np.ndarray:
    """The first `count` elements. They are copied if a view would keep mostly waste alive."""
    return array[:count] if 2 * count > len(array) else array[:count].copy()


@cache  # there are only so many types
def _compiled(build: Callable[..., Function], *types: np.dtype) -> Callable[..., Any]:
    return compile_routine(build(*types), "auto" if build is rank_sort else "none")
