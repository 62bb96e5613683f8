"""Converts between formats. A matrix's entries are put in order by machine code.

A stable sort by column, then one by row, leaves each row sorted and its duplicates in their given
order. Entries that come by column already, as those of csc do, need only the second.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from sparsenb.compiler.stages import compile_routine
from sparsenb.execution.operands.counting_ir import counting_sort, duplicate_adder
from sparsenb.ir.core import Function
from sparsenb.storage.conversion import convert, coordinates_of, from_coordinates
from sparsenb.storage.formats import CSC, CSR, Format, coo_format
from sparsenb.storage.index_types import with_index_types
from sparsenb.storage.levels import index_type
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
    """In csr or csc, whichever has the order of `format`."""
    shape, major, values = stored.shape, format.dimension_order[0], stored.values
    dtype = index_type(*shape, len(values))
    sort = _compiled(counting_sort, dtype, values.dtype)
    by, others, keys, is_compressed = _first_pass(stored, major)
    others, keys = others.astype(dtype, copy=False), keys.astype(dtype, copy=False)
    starts, keys, values = sort(threads, others, keys, values, shape[by], is_compressed)
    if by != major:
        starts, keys, values = sort(threads, starts, keys, values, shape[major], True)
    if not stored.canonical:
        count = int(_compiled(duplicate_adder, dtype, values.dtype)(1, starts, keys, values))
        keys, values = _first(count, keys), _first(count, values)
    compressed = CSC if major else CSR
    format = format if format.levels == compressed.levels else compressed
    return with_index_types(Stored(format, shape, (None, starts), (None, keys), values))


def _first_pass(stored: Stored, major: int) -> tuple[int, Any, Any, bool]:
    """The dimension to sort by first, then `others`, `keys` and `compressed` for that sort."""
    source, minor = stored.format, 1 - major
    if source.levels in (CSR.levels, CSC.levels):
        return source.dimension_order[1], stored.positions[1], stored.coordinates[1], True
    coordinates: Any = stored.coordinates if source is coo_format(2) else coordinates_of(stored)[0]
    is_by_minor = stored.canonical and not source.is_blocked
    by = major if is_by_minor or never_falls(coordinates[minor]) else minor
    return by, coordinates[1 - by], coordinates[by], False


def _first(count: int, array: np.ndarray) -> np.ndarray:
    """A view keeps the whole array alive, which is fine unless most of it is unused."""
    return array[:count] if 2 * count > len(array) else array[:count].copy()


@cache  # there are only so many types
def _compiled(build: Callable[..., Function], *types: np.dtype) -> Callable[..., Any]:
    return compile_routine(build(*types), vectorization="none")
