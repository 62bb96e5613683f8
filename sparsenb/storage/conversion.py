"""Converts between formats, at a cost that follows the stored entries.

Every index here is known to be in range: SciPy's routines, which do some of the work, never check.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from sparsenb.storage.formats import CSR, Fill, Format, coo_format, default_format, dense_format
from sparsenb.storage.index_types import with_index_types
from sparsenb.storage.levels import INT64, Shape, index_type
from sparsenb.storage.memory import allocate, check_fits, fill_value
from sparsenb.storage.packing import dimension_coordinates, level_keys, pack, unpack
from sparsenb.storage.scipy_arrays import SciPyArray, as_scipy, scipy_class
from sparsenb.storage.shortcuts import shortcut
from sparsenb.storage.sorting import Keys, increases, sorted_entries
from sparsenb.storage.stored import Stored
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
    keys = level_keys(coordinates, format)
    if not increases(keys):
        sizes = [level.size(shape) for level in format.levels]
        keys, values = sorted_entries(keys, sizes, values, combine)
    return pack(keys, values, shape, format)


def coordinates_of(stored: Stored) -> Entries:
    """The stored entries in storage order: an array for each dimension, and the values."""
    coordinates = dimension_coordinates(unpack(stored), stored.format, stored.shape)
    return coordinates, stored.values.reshape(-1)


def convert(stored: Stored, format: Format) -> Stored:
    """The tensor in another format. It may share arrays with `stored`.

    Between sparse formats, stored entries stay and absent ones take the new fill. From a dense
    format, entries equal to the new fill are dropped. To a dense one, the old fill is written out.
    """
    source = stored.format
    if source == format:
        return stored
    check_blocks(stored.shape, format)
    if source.levels == format.levels:
        return with_index_types(stored.labelled(format))
    if not format.is_sparse:
        return _from_dense(to_dense(stored), format)
    if quick := source.is_sparse and shortcut(stored, format):
        return quick
    keys, values = (
        (unpack(stored), stored.values) if source.is_sparse else _kept(stored, format.fill)
    )
    if source.expressions == format.expressions:
        return pack(keys, values, stored.shape, format)
    coordinates = dimension_coordinates(keys, source, stored.shape)
    return from_coordinates(coordinates, values, stored.shape, format)


def check_blocks(shape: Shape, format: Format) -> None:
    if format.is_blocked and any(
        size % block or block > max(size, 2**30) for size, block in zip(shape, format.block_shape)
    ):
        blocks, sizes = ("x".join(map(str, sizes)) for sizes in (format.block_shape, shape))
        raise SparseError(
            f"Blocks of {blocks} do not divide the shape {sizes}.",
            hint="Choose a block that divides it, or pad the tensor.",
        )


def to_dense(stored: Stored) -> np.ndarray:
    """With its axes in the order of the dimensions; a view if the format is dense, if possible."""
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


def to_scipy(stored: Stored, converter: Callable[[Stored, Format], Stored] = convert) -> SciPyArray:
    """In the same format if SciPy has it, else csr or coo. It may share arrays with `stored`."""
    if stored.format.fill != 0 and stored.format.is_sparse:
        raise SparseError(
            f"SciPy's absent entries are 0, but this tensor's are {stored.format.fill}.",
            hint="Use `to_numpy()`, or `Tensor(tensor, 'coo fill=0')` for the stored entries.",
        )
    rank = len(stored.shape)
    if rank == 0:
        raise SparseError("SciPy has no sparse scalars.", hint="Use `to_numpy()`.")
    if scipy_class(stored.format) is None:
        by_rows = default_format(stored.shape, stored.values.size) == CSR
        stored = converter(stored, CSR if by_rows else coo_format(rank))
    return as_scipy(stored, scipy_class(stored.format) or sparse.coo_array)


def _dimension_axes(format: Format) -> list[int]:
    """The levels sorted by dimension, with a block's number before the place inside it."""
    levels = format.levels
    return sorted(range(len(levels)), key=lambda at: (levels[at].dimension, levels[at].modulus))


def _from_dense(array: np.ndarray, format: Format) -> Stored:
    axes = _dimension_axes(format)
    split = array.reshape([format.levels[axis].size(array.shape) for axis in axes])
    values = np.asarray(split.transpose(np.argsort(axes)), order="C")
    return Stored.dense(format, array.shape, values)


def _kept(stored: Stored, fill: Fill) -> tuple[Keys, np.ndarray]:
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
