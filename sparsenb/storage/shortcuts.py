"""Conversions that need no general sort. Each returns None where it does not apply."""

import numpy as np
from scipy import sparse

from sparsenb.storage.formats import Format
from sparsenb.storage.index_types import with_index_types
from sparsenb.storage.levels import Compressed, Dense
from sparsenb.storage.memory import allocate, memory_limit
from sparsenb.storage.scipy_arrays import SciPyArray, as_scipy, scipy_class
from sparsenb.storage.stored import Stored


def shortcut(stored: Stored, format: Format) -> Stored | None:
    if stored.format.is_blocked != format.is_blocked:
        return _blocks_changed(stored, format)
    return _first_level_changed(stored, format)


def is_compact(shape: tuple[int, ...], entries: int) -> bool:
    """Whether this is a matrix that can afford time and memory for every row and every column."""
    return len(shape) == 2 and entries > 0 and max(shape) <= 8 * entries + 1000


def _first_level_changed(stored: Stored, format: Format) -> Stored | None:
    """csr to dcsr and back, and their like in any rank: only the empty rows come or go."""
    old, new = stored.format, format
    if old.expressions != new.expressions or old.rank < 2:
        return None
    kinds = {type(old.levels[0]), type(new.levels[0])}, type(old.levels[1])
    if kinds != ({Dense, Compressed}, Compressed) or old.levels[1:] != new.levels[1:]:
        return None
    (_, first), (_, second), *_ = stored.levels
    rows, starts = first.coordinates, second.positions
    top = None
    if rows is None:
        rows = np.flatnonzero(starts[1:] != starts[:-1])
        top, starts = np.array([0, len(rows)]), np.append(starts.take(rows), starts[-1])
    else:
        ends = starts[1:]
        starts = allocate((new.levels[0].size(stored.shape) + 1,), starts.dtype, new.rank)
        starts[1:][rows] = ends
        np.maximum.accumulate(starts, out=starts)
        rows = None
    positions, coordinates = (top, starts, *stored.positions[2:]), (rows, *stored.coordinates[1:])
    return with_index_types(Stored(format, stored.shape, positions, coordinates, stored.values))


def _blocks_changed(stored: Stored, format: Format) -> Stored | None:
    """bsr to csr and back, by SciPy."""
    source, target = scipy_class(stored.format), scipy_class(format)
    if source is None or not is_compact(stored.shape, len(stored.values)):
        return None
    if source is sparse.bsr_array and target is sparse.csr_array:
        return _adopted(as_scipy(stored, source).tocsr(), format)
    if source is sparse.csr_array and target is sparse.bsr_array and format.fill == 0:
        rows, columns = format.block_shape
        fits = 1 < rows * columns < memory_limit() // max(1, 2 * stored.values.nbytes)
        if fits and not _has_negative_zero(stored.values):  # SciPy adds each entry to a zero
            blocks = as_scipy(stored, source).tobsr(format.block_shape)
            blocks.sort_indices()
            return _adopted(blocks, format)
    return None


def _has_negative_zero(values: np.ndarray) -> bool:
    parts = (values.real, values.imag) if values.dtype.kind == "c" else (values,)
    return any(np.signbit(part[part == 0]).any() for part in parts)


def _adopted(matrix: SciPyArray, format: Format) -> Stored:
    inner = (None,) * (len(format.levels) - 2)
    positions, coordinates = (None, matrix.indptr, *inner), (None, matrix.indices, *inner)
    values = matrix.data.reshape(-1)
    return with_index_types(Stored(format, matrix.shape, positions, coordinates, values))
