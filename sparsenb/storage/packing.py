"""Packs a list of entries or a dense array into level arrays of any format, and unpacks them.

An entry has a *coordinate* in each dimension, and a *key* in each level. The two differ only in
their order, unless the format has blocks. Every index here is known to be in range.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from sparsenb.storage.formats import CSR, Fill, Format, dense_format
from sparsenb.storage.levels import INT64, Level, LevelData, Shape, index_type
from sparsenb.storage.memory import allocate, check_fits, fill_value
from sparsenb.storage.scipy_arrays import as_scipy
from sparsenb.storage.sorting import Keys, changes, increases, sorted_entries
from sparsenb.storage.stored import Stored, with_index_types
from sparsenb.support.errors import SparseError

Entries = tuple[tuple[np.ndarray, ...], np.ndarray]


def from_coordinates(
    coordinates: Sequence[np.ndarray],
    values: np.ndarray,
    shape: Shape,
    format: Format,
    *,
    combine: np.ufunc = np.add,
) -> Stored:
    """A tensor from one array of coordinates for each dimension. It may share these arrays.

    Duplicates are combined in their given order.
    """
    check_blocks(shape, format)
    dtype = index_type(*shape)
    coordinates = [np.ascontiguousarray(axis, dtype) for axis in coordinates]
    values = np.ascontiguousarray(values)
    if not shape:
        total = combine.accumulate(values, dtype=values.dtype)[-1] if len(values) else format.fill
        return Stored(format, (), (), (), np.array(total, values.dtype))
    keys = _level_keys(coordinates, format)
    if not increases(keys):
        sizes = [level.size(shape) for level in format.levels]
        keys, values = sorted_entries(keys, sizes, values, combine)
    return pack(keys, values, shape, format)


def coordinates_of(stored: Stored) -> Entries:
    """The stored entries in storage order: an array for each dimension, and the values."""
    coordinates = dimension_coordinates(unpack(stored), stored.format, stored.shape)
    return coordinates, stored.values.reshape(-1)


def repack(stored: Stored, format: Format) -> Stored:
    """The general method of conversion: unpacks the entries, sorts them and packs them again."""
    source = stored.format
    if stored.canonical and not format.is_sparse:
        return _from_dense(to_dense(stored), format)
    keys, values = (
        (unpack(stored), stored.values)
        if source.is_sparse
        else _entries_other_than(stored, format.fill)
    )
    if stored.canonical and source.expressions == format.expressions:
        return pack(keys, values, stored.shape, format)
    coordinates = dimension_coordinates(keys, source, stored.shape)
    return from_coordinates(coordinates, values, stored.shape, format)


def check_blocks(shape: Shape, format: Format) -> None:
    """Raises an error unless the format's blocks divide the shape."""
    if format.is_blocked and any(
        size % block or block > max(size, 2**30) for size, block in zip(shape, format.block_shape)
    ):
        blocks, sizes = ("x".join(map(str, sizes)) for sizes in (format.block_shape, shape))
        raise SparseError(
            f"Blocks of {blocks} do not divide the shape {sizes}.",
            hint="Choose a block that divides it, or pad the tensor.",
        )


def to_dense(stored: Stored) -> np.ndarray:
    """The tensor as a NumPy array. For a dense format it is a view, if possible."""
    format, shape = stored.format, stored.shape
    if format is dense_format(len(shape)):
        return stored.values.view()
    if not format.is_sparse:
        return stored.values.transpose(_dimension_axes(format)).reshape(shape)
    if format == CSR and stored.values.size:
        check_fits(shape[0] * shape[1] * stored.values.itemsize, rank=2)
        return as_scipy(stored, sparse.csr_array).toarray()
    dense = allocate(shape, stored.values.dtype, len(shape), format.fill)
    (offsets, *others), values = coordinates_of(stored)
    offsets = offsets.astype(INT64)
    for axis, size in zip(others, shape[1:]):
        offsets *= size
        offsets += axis
    dense.reshape(-1)[offsets] = values
    return dense


def _dimension_axes(format: Format) -> list[int]:
    """The levels sorted by dimension, with a block's number before the place inside it."""
    levels = format.levels
    return sorted(range(len(levels)), key=lambda at: (levels[at].dimension, levels[at].modulus))


def _from_dense(array: np.ndarray, format: Format) -> Stored:
    """Lays out a NumPy array in a format whose levels are all dense."""
    axes = _dimension_axes(format)
    split = array.reshape([format.levels[axis].size(array.shape) for axis in axes])
    values = np.asarray(split.transpose(np.argsort(axes).tolist()), order="C")
    return Stored.dense(format, array.shape, values)


def _entries_other_than(stored: Stored, fill: Fill) -> tuple[Keys, np.ndarray]:
    """The entries of a dense tensor that differ from `fill`, with a coordinate for each level."""
    sizes, values = stored.values.shape, stored.values.ravel()
    differs = ~np.isnan(values) if fill != fill else values != fill_value(fill, values.dtype)
    (offsets,) = differs.nonzero()
    keys = (
        np.unravel_index(offsets, sizes)
        if len(sizes) > 1 and len(offsets)
        else [offsets] * len(sizes)
    )
    dtype = index_type(*sizes)
    return [key.astype(dtype) for key in keys], values.take(offsets)


def _level_keys(coordinates: Sequence[np.ndarray], format: Format) -> Keys:
    """Turns the entries' coordinates in each dimension into their keys in each level."""

    def key(level: Level, whole: np.ndarray) -> np.ndarray:
        if level.modulus:
            return whole % level.modulus
        return whole // level.divisor if level.divisor > 1 else whole

    return [key(level, coordinates[level.dimension]) for level in format.levels]


def dimension_coordinates(keys: Keys, format: Format, shape: Shape) -> tuple[np.ndarray, ...]:
    """Turns the entries' keys in each level into their coordinates in each dimension."""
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
    places, length = np.broadcast_to(np.int8(0), len(values)), 1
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
