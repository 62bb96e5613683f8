"""Puts a tensor's entries in order, with the compiled sorts of `counting_sort`.

A stable sort by column, then one by row, leaves each row sorted and its duplicates in their given
order. Entries that come by column already, as those of csc do, need only the second. Short rows
that are together already are each sorted in the cache instead.
"""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from sparsenb.compiler.pipeline import compile_routine
from sparsenb.execution.operands.counting_sort import counting_sort, duplicate_adder, rank_sort
from sparsenb.ir.core import Function
from sparsenb.storage.formats import CSC, CSR, Format, coo_format, coordinate_format
from sparsenb.storage.levels import index_type
from sparsenb.storage.packing import coordinates_of, pack
from sparsenb.storage.sorting import never_falls
from sparsenb.storage.stored import Stored, with_index_types

_SHORT_ROW = 128  # entries. At twice this, ranking takes as long as two passes of counting.


def sort_matrix(stored: Stored, format: Format, threads: int) -> Stored:
    """Sorts a matrix into csr or csc, whichever has the order of `format`, and adds duplicates."""
    shape, major, values = stored.shape, format.dimension_order[0], stored.values
    dtype = index_type(*shape, len(values))
    compressed, has_ties = CSC if major else CSR, not stored.canonical
    if stored.format.levels == compressed.levels and _has_short_rows(stored.positions[1]):
        starts, keys = (array.astype(dtype, copy=False) for array in stored.arrays[:2])
        ranked = _compiled(rank_sort, dtype, values.dtype)(threads, starts, keys, values)
        starts, (keys, values, has_ties) = starts.copy(), ranked
    else:
        starts, keys, values = _counted(stored, major, dtype, threads)
    if has_ties:
        count = int(_compiled(duplicate_adder, dtype, values.dtype)(1, starts, keys, values))
        keys, values = _truncated(count, keys), _truncated(count, values)
    format = format if format.levels == compressed.levels else compressed
    return with_index_types(Stored(format, shape, (None, starts), (None, keys), values))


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


def _counted(stored: Stored, major: int, dtype: np.dtype, threads: int) -> tuple[Any, Any, Any]:
    """A matrix's positions, coordinates and values, after one or two passes of counting sort."""
    sort = _compiled(counting_sort, dtype, stored.values.dtype)
    by, others, keys, is_compressed = _first_pass(stored, major)
    others, keys = others.astype(dtype, copy=False), keys.astype(dtype, copy=False)
    arrays = sort(threads, others, keys, stored.values, stored.shape[by], is_compressed)
    return arrays if by == major else sort(threads, *arrays, stored.shape[major], True)


def _first_pass(stored: Stored, major: int) -> tuple[int, Any, Any, bool]:
    """The dimension to sort by first, then `others`, `keys` and `compressed` for that sort."""
    source, minor = stored.format, 1 - major
    if source.levels in (CSR.levels, CSC.levels):
        return source.dimension_order[1], stored.positions[1], stored.coordinates[1], True
    coordinates: Any = stored.coordinates if source is coo_format(2) else coordinates_of(stored)[0]
    is_by_minor = stored.canonical and not source.is_blocked
    by = major if is_by_minor or never_falls(coordinates[minor]) else minor
    return by, coordinates[1 - by], coordinates[by], False


def _truncated(count: int, array: np.ndarray) -> np.ndarray:
    """The first `count` elements. They are copied if a view would keep mostly waste alive."""
    return array[:count] if 2 * count > len(array) else array[:count].copy()


@cache  # there are only so many types
def _compiled(build: Callable[..., Function], *types: np.dtype) -> Callable[..., Any]:
    return compile_routine(build(*types), "auto" if build is rank_sort else "none")
