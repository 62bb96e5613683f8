"""Converts between formats. A matrix's entries are put in order by machine code.

A stable sort by column, then one by row, leaves each row sorted and its duplicates in their given
order. Entries that come by column already, as those of csc do, need only the second.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from sparsenb.driver.operands.counting_ir import counting_sort, duplicate_adder
from sparsenb.driver.stages import Stages
from sparsenb.ir.core import Function
from sparsenb.storage.conversion import convert, coordinates_of, from_coordinates
from sparsenb.storage.formats import CSC, CSR, Format
from sparsenb.storage.index_types import index_type, with_index_types
from sparsenb.storage.packing import parents_of
from sparsenb.storage.shortcuts import is_compact
from sparsenb.storage.sorting import never_falls
from sparsenb.storage.stored import Stored


def converted(stored: Stored, format: Format, threads: int) -> Stored:
    """As `convert`. If `format` is sparse, the entries may also be unsorted or repeated."""
    source = stored.format
    is_reordered = source.dimension_order != format.dimension_order
    needs_sort = not stored.canonical or (is_reordered and source.is_sparse and format.is_sparse)
    if needs_sort and is_compact(stored.shape, len(stored.values)):
        stored = _counted(stored, format, threads)
    elif not stored.canonical:
        return from_coordinates(*coordinates_of(stored), stored.shape, format)
    return convert(stored, format)


def _counted(stored: Stored, format: Format, threads: int) -> Stored:
    """In csr or csc, whichever has the order of `format`. For csc, "rows" are columns."""
    (major, minor), shape = format.dimension_order, stored.shape
    coordinates, values = coordinates_of(stored)
    dtype = index_type(*shape, len(values))
    rows = coordinates[major].astype(dtype, copy=False)
    columns = coordinates[minor].astype(dtype, copy=False)
    del coordinates  # so that each pass frees the arrays of the one before
    sort = _compiled(counting_sort, dtype, values.dtype)
    is_by_column = stored.canonical and not stored.format.is_blocked
    if not is_by_column and not never_falls(columns):
        starts, rows, values = sort(threads, rows, columns, values, shape[minor])
        columns = parents_of(starts, dtype)
    starts, columns, values = sort(threads, columns, rows, values, shape[major])
    if not stored.canonical:
        count = int(_compiled(duplicate_adder, dtype, values.dtype)(1, starts, columns, values))
        columns, values = _first(count, columns), _first(count, values)
    compressed = CSC if major else CSR
    format = format if format.levels == compressed.levels else compressed
    return with_index_types(Stored(format, shape, (None, starts), (None, columns), values))


def _first(count: int, array: np.ndarray) -> np.ndarray:
    """A view keeps the whole array alive, which is fine unless most of it is unused."""
    return array[:count] if 2 * count > len(array) else array[:count].copy()


@cache  # there are only so many types
def _compiled(build: Callable[..., Function], *types: np.dtype) -> Callable[..., Any]:
    return Stages(build(*types), vectorization="none").native.call
