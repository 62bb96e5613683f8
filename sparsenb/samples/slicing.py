"""Slices and joins large tensors, without a pass over all of their entries."""

from collections.abc import Mapping, Sequence

import numpy as np

from sparsenb.execution.operands.converting import convert
from sparsenb.notation.subscript import Index
from sparsenb.storage.formats import dense_format
from sparsenb.storage.levels import Level
from sparsenb.storage.packing import dimension_coordinates, from_coordinates, to_dense
from sparsenb.storage.stored import Stored

_SEARCHED = 2**16  # elements among which to look for two that are equal

Labels = range | list[int]  # sorted coordinates; a range may be far too long to list


def part_of(stored: Stored, labels: Sequence[Labels]) -> Stored:
    """The tensor at these coordinates, as with `np.ix_`. They must make up whole blocks."""
    format, shape = stored.format, tuple(map(len, labels))
    if not format.is_sparse:
        values = np.ascontiguousarray(to_dense(stored)[np.ix_(*map(_listed, labels))])
        return convert(Stored.dense(dense_format(len(shape)), shape, values), format)
    keys, positions = _descend(stored, labels)
    renumbered = [
        axis - kept.start if isinstance(kept, range) else np.searchsorted(kept, axis)
        for kept, axis in zip(labels, dimension_coordinates(keys, format, stored.shape))
    ]
    return from_coordinates(renumbered, stored.values[positions], shape, format)


def _descend(stored: Stored, labels: Sequence[Labels]) -> tuple[list[np.ndarray], np.ndarray]:
    """The entries at the coordinates: their keys in each level, and their values' positions.

    It goes down the levels, and looks only at the children of the positions that it has kept.
    """
    keys, parents = list[np.ndarray](), np.zeros(1, np.int64)
    for level, data in stored.levels:
        wanted = _keys_of(level, labels[level.dimension])
        firsts, lasts = level.children(data, parents)
        if level.is_sparse:
            owners, children = segments(firsts, lasts)
            is_wanted = _is_among(level.coordinate(data, children), wanted)
            owners, children = owners[is_wanted], children[is_wanted]
        else:
            owners = np.repeat(np.arange(len(parents)), len(wanted))
            children = firsts[owners] + np.tile(_listed(wanted), len(parents))
        own = level.coordinate(data, children)
        keys, parents = [*(key[owners] for key in keys), own], children
    return keys, parents


def _keys_of(level: Level, kept: Labels) -> Labels:
    if level.modulus:
        return range(level.modulus)
    if isinstance(kept, range):
        return range(kept.start // level.divisor, kept.stop // level.divisor)
    return [at // level.divisor for at in kept[:: level.divisor]]


def segments(firsts: np.ndarray, lasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every position in these segments, the number of its segment and the position itself."""
    lengths = (lasts - firsts).astype(np.int64)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    skipped = firsts.astype(np.int64) - (np.cumsum(lengths) - lengths)
    return owners, np.arange(len(owners)) + skipped[owners]


def _is_among(keys: np.ndarray, wanted: Labels) -> np.ndarray:
    if isinstance(wanted, range):
        return (keys >= wanted.start) & (keys < wanted.stop)
    return np.isin(keys, wanted)


def _listed(labels: Labels) -> np.ndarray:
    if isinstance(labels, range):
        return np.arange(labels.start, labels.stop)
    return np.array(labels, np.int64)


def colliding_rows(array: np.ndarray) -> list[int]:
    """The first two rows of an array that share a value, if any do. They are what a race needs."""
    values = array.flat[:_SEARCHED]
    rows = np.arange(len(values)) // (array[:1].size or 1)
    _, firsts, groups = np.unique(values, return_index=True, return_inverse=True)
    earlier = rows[firsts[groups]]
    repeats = np.flatnonzero(earlier != rows)
    return [int(earlier[repeats[0]]), int(rows[repeats[0]])] if len(repeats) else []


# Joins. Entries that are picked from each large operand apart hardly ever multiply each other.
# So the first entries of each are joined on their indices, as a database joins tables.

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
    """The coordinates of a tensor's first entries, with 0 in any trailing dense levels."""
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
    wanted, offered = _row_hashes(left, shared), _row_hashes(right, shared)
    order = np.argsort(offered, kind="stable")
    firsts, lasts = (np.searchsorted(offered[order], wanted, side) for side in ("left", "right"))
    rows, matches = segments(firsts, np.minimum(lasts, firsts + _MOST_MATCHES))
    rows, matches = rows[:_MOST_ROWS], order[matches[:_MOST_ROWS]]
    return {i: c[matches] for i, c in right.items()} | {i: c[rows] for i, c in left.items()}


def _row_hashes(table: Table, indices: Sequence[Index]) -> np.ndarray:
    """A hash of each row. A false match would only make a window less interesting."""
    keys = np.zeros(len(next(iter(table.values()))), np.uint64)
    for index in indices:
        keys = keys * _MIXER + table[index].astype(np.uint64)
    return keys
