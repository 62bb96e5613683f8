"""Takes the part of a tensor that lies at given coordinates, without a pass over all of it."""

from collections.abc import Sequence

import numpy as np

from sparsenb.execution.operands.converting import convert
from sparsenb.storage.formats import dense_format
from sparsenb.storage.levels import Level
from sparsenb.storage.packing import dimension_coordinates, from_coordinates, to_dense
from sparsenb.storage.stored import Stored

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
