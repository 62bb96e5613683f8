"""Packs sorted entries into level arrays, and unpacks them again. Any format will do."""

from collections.abc import Sequence

import numpy as np

from sparsenb.storage.formats import Format, Level
from sparsenb.storage.index_types import INT64, index_type, with_index_types
from sparsenb.storage.memory import allocate, check_fits
from sparsenb.storage.sorting import Keys, changes
from sparsenb.storage.stored import Stored

Shape = tuple[int, ...]


def level_keys(coordinates: Sequence[np.ndarray], format: Format) -> Keys:
    """From a coordinate for each dimension to one for each level."""

    def key(level: Level, whole: np.ndarray) -> np.ndarray:
        if level.modulus:
            return whole % level.modulus
        return whole // level.divisor if level.divisor > 1 else whole

    return [key(level, coordinates[level.dimension]) for level in format.levels]


def dimension_coordinates(keys: Keys, format: Format, shape: Shape) -> tuple[np.ndarray, ...]:
    """The inverse of `level_keys`."""
    found: dict[int, np.ndarray] = {}
    dtype = index_type(*shape)
    for level, key in zip(format.levels, keys):
        part = key.astype(dtype, copy=False)
        part = part * level.divisor if level.divisor > 1 else part
        found[level.dimension] = found[level.dimension] + part if level.dimension in found else part
    return tuple(map(found.__getitem__, range(len(shape))))


def pack(keys: Keys, values: np.ndarray, shape: Shape, format: Format) -> Stored:
    """Builds the levels from the top down. The keys are sorted and unique.

    `places` holds each entry's position in the level just built, which has `count` positions.
    """
    levels = format.levels
    positions: list[np.ndarray | None] = [None] * len(levels)
    coordinates: list[np.ndarray | None] = [None] * len(levels)
    places: np.ndarray | None = None  # above the first level, every entry is at the root
    count = 1
    for group in format.groups:
        first = group[0]
        if levels[first].kind == "dense":
            size = levels[first].size(shape)
            count *= size
            slot = values.dtype if levels[-1].kind == "dense" else index_type(len(values))
            check_fits(count * slot.itemsize, len(shape))
            places = keys[first] if places is None else places.astype(INT64) * size + keys[first]
            continue
        own, parents = keys[first : group.stop], places
        if group.stop < len(levels):  # several entries may share a position
            opens = changes(own if places is None else [places, *own])
            (starts,) = opens.nonzero()
            own = [key.take(starts) for key in own]
            parents = None if places is None else places.take(starts)
            lengths = np.concatenate((starts[1:], [len(values)])) - starts
            places = np.arange(len(starts), dtype=index_type(len(starts))).repeat(lengths)
        positions[first] = _positions(parents, count, len(own[0]), len(shape))
        coordinates[first : group.stop] = own
        count = len(own[0])
    if levels[-1].kind == "dense":
        padded = allocate((count,), values.dtype, len(shape), format.fill)
        padded[places] = values
        values = padded
    if not format.is_sparse:
        values = values.reshape([level.size(shape) for level in levels])
    return with_index_types(Stored(format, shape, tuple(positions), tuple(coordinates), values))


def _positions(parents: np.ndarray | None, count: int, children: int, rank: int) -> np.ndarray:
    """Where the children of each of `count` parents start, given each child's parent."""
    if parents is None:
        return np.array((0, children), index_type(children))
    positions = allocate((count + 1,), index_type(children), rank)
    if children:
        (ends,) = (parents[1:] != parents[:-1]).nonzero()
        positions[1:][parents.take(ends)] = ends + 1
        positions[1:][parents[-1]] = children
        if len(ends) + 1 < count:  # a parent with no children ends where the one before it does
            np.maximum.accumulate(positions, out=positions)
    return positions


def unpack(stored: Stored) -> Keys:
    """Each level's coordinate for each value, in the order of the values."""
    shape, levels = stored.shape, stored.format.levels
    dtype = index_type(*shape)
    if stored.values.size == 0:
        return [np.empty(0, dtype) for _ in levels]
    keys: list[np.ndarray] = []
    for level, positions, coordinates in zip(levels, stored.positions, stored.coordinates):
        if coordinates is None:
            size = level.size(shape)
            coordinates = np.arange(size, dtype=dtype)
            if keys:
                coordinates = np.tile(coordinates, len(keys[0]))
                keys = [key.repeat(size) for key in keys]
        elif positions is not None and keys:
            lengths = positions[1:] - positions[:-1]
            keys = [key.repeat(lengths) for key in keys]
        keys.append(coordinates)
    return keys
