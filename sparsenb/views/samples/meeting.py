"""Finds coordinates at which a statement's sparse operands meet.

Entries that are picked from each large operand apart hardly ever multiply each other. So the first
entries of each are joined on their indices, as a database joins tables.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from sparsenb.notation.subscript import Index
from sparsenb.storage.packing import dimension_coordinates
from sparsenb.storage.stored import Stored
from sparsenb.views.samples.cutting import segments

_MOST_ROWS = 2**17  # of a table
_MOST_MATCHES = 16  # of one row
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # spreads coordinates over the keys of a join

Table = dict[Index, np.ndarray]  # a column of coordinates for each index


def meetings(
    accesses: Sequence[tuple[Stored, Sequence[Index]]], blocks: Mapping[Index, int]
) -> Table:
    """Values of the indices at which the accesses all have entries, in units of `blocks`.

    An access that meets none of those before it is passed over.
    """
    table: Table = {}
    for stored, indices in accesses:
        entries = _entries(stored, indices, blocks)
        joined = _join(table, entries) if table else entries
        table = joined if len(joined[indices[0]]) else table
    return table


def _entries(stored: Stored, indices: Sequence[Index], blocks: Mapping[Index, int]) -> Table:
    """The first entries that an access reads. One such as `A(i,i)` reads only a diagonal."""
    table: Table = {}
    is_read = np.True_
    for index, axis in zip(indices, _first_coordinates(stored)):
        column = (axis // blocks[index]).astype(np.int64)
        is_read = is_read & (table.setdefault(index, column) == column)
    return {index: column[is_read] for index, column in table.items()}


def _first_coordinates(stored: Stored) -> tuple[np.ndarray, ...]:
    """Climbs from the first positions of the last sparse level, and takes 0 in those below it."""
    levels = stored.levels
    last, count = max((n, len(c)) for n, c in enumerate(stored.coordinates) if c is not None)
    at = np.arange(min(count, _MOST_ROWS))
    keys = [np.zeros_like(at) for _ in levels]
    for depth in range(last, -1, -1):
        level, data = levels[depth]
        keys[depth], at = level.coordinate(data, at), level.parent(data, at)
    return dimension_coordinates(keys, stored.format, stored.shape)


def _join(left: Table, right: Table) -> Table:
    """A sort-merge join on the indices that both tables have."""
    shared = [index for index in left if index in right]
    wanted, offered = _keys(left, shared), _keys(right, shared)
    order = np.argsort(offered, kind="stable")
    firsts, lasts = (np.searchsorted(offered[order], wanted, side) for side in ("left", "right"))
    rows, matches = segments(firsts, np.minimum(lasts, firsts + _MOST_MATCHES))
    rows, matches = rows[:_MOST_ROWS], order[matches[:_MOST_ROWS]]
    return {i: c[matches] for i, c in right.items()} | {i: c[rows] for i, c in left.items()}


def _keys(table: Table, indices: Sequence[Index]) -> np.ndarray:
    """A hash of each row. A false match would only make a window less interesting."""
    keys = np.zeros(len(next(iter(table.values()))), np.uint64)
    for index in indices:
        keys = keys * _MIXER + table[index].astype(np.uint64)
    return keys
