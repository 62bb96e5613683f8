"""Packs sorted entries into level arrays, and unpacks them again. Any format will do."""

from collections.abc import Sequence

import numpy as np

from sparsenb.storage.formats import Format
from sparsenb.storage.index_types import with_index_types
from sparsenb.storage.levels import Level, LevelData, Shape, index_type
from sparsenb.storage.memory import allocate, check_fits
from sparsenb.storage.sorting import Keys, changes
from sparsenb.storage.stored import Stored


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
    """Builds the levels from the top down, from entries whose keys are sorted and unique."""
    levels, built = format.levels, list[LevelData]()
    slot = index_type(len(values)) if levels[-1].is_sparse else values.dtype
    # Each entry's position in the level just built, which has `length` positions: first, the root.
    places, length = np.zeros(len(values), np.int8), 1
    for group in format.groups:
        parents, own, sharing = places, keys[group.start : group.stop], None
        if levels[group.start].is_sparse and group.stop < len(levels):
            parents, own, sharing = _distinct_nodes(parents, own)
        for depth, key in zip(group, own):
            data, length, nodes = levels[depth].pack(shape, length, parents, key)
            built.append(data)
        if length > len(values):
            check_fits(length * slot.itemsize, len(shape))
        if sharing is not None:
            nodes = np.arange(length, dtype=index_type(length)) if nodes is None else nodes
            places = nodes.repeat(sharing)
        elif nodes is not None:
            places = nodes
    if length > len(values):
        padded = allocate((length,), values.dtype, len(shape), format.fill)
        padded[places] = values
        values = padded
    if not format.is_sparse:
        values = values.reshape([level.size(shape) for level in levels])
    _, positions, coordinates = zip(*built)
    return with_index_types(Stored(format, shape, positions, coordinates, values))


def _distinct_nodes(parents: np.ndarray, keys: Keys) -> tuple[np.ndarray, Keys, np.ndarray]:
    """The parent and keys of each node of an inner level, and how many entries share the node."""
    (starts,) = changes([parents, *keys]).nonzero()
    sharing = np.concatenate((starts[1:], [len(parents)])) - starts
    return parents.take(starts), [key.take(starts) for key in keys], sharing


def unpack(stored: Stored) -> Keys:
    """Each level's coordinate for each value, in the order of the values."""
    if stored.values.size == 0:
        return [np.empty(0, index_type(*stored.shape)) for _ in stored.format.levels]
    keys: list[np.ndarray] = []
    for level, data in stored.levels:
        keys = level.unpack(data, keys)
    return keys
