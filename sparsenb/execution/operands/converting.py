"""Converts tensors between formats, and to SciPy's and NumPy's arrays.

`convert` is the one entry point. It costs time in proportion to the stored entries, and picks from
three methods:

1. A matrix whose entries must change their order goes through a compiled counting sort. So does a
   tensor of which one level moves to the front.
2. A shortcut reuses most of the arrays, or calls SciPy. Each returns None if it does not apply.
3. Anything else is unpacked, sorted and packed with NumPy, which works for any two formats.
"""

from functools import lru_cache

import numpy as np
from scipy import sparse

from sparsenb.execution.operands.ordering import sort_blocks, sort_by_dimension, sort_matrix
from sparsenb.storage.formats import CSR, Format, coo_format, default_format
from sparsenb.storage.levels import INT64, Compressed, Dense
from sparsenb.storage.memory import allocate, memory_limit
from sparsenb.storage.packing import (
    check_blocks,
    repack,
    to_dense,
)
from sparsenb.storage.scipy_arrays import SciPyArray, as_scipy, scipy_class
from sparsenb.storage.stored import Stored, with_index_types
from sparsenb.support.errors import SparseError

_FEW = 1000  # entries, which NumPy sorts before a counting sort has been compiled


def convert(stored: Stored, format: Format, threads: int = 1) -> Stored:
    """The tensor in another format. It may share arrays with `stored`.

    Between sparse formats, stored entries stay and absent ones take the new fill. From a dense
    format, entries equal to the new fill are dropped. To a dense one, the old fill is written out.
    Unless `stored` is canonical, its entries are sorted and their duplicates added up.
    """
    if not stored.canonical and stored.format.is_blocked and _is_compact(stored):
        stored = sort_blocks(stored, threads)
    if stored.canonical and stored.format == format:
        return stored
    if _needs_sorting(stored, format) and _is_compact(stored):
        stored = sort_matrix(stored, format, threads)
        if stored.format == format:
            return stored
    if _moves_one_level(stored, format):
        return sort_by_dimension(stored, format, threads)
    check_blocks(stored.shape, format)
    for shortcut in _SHORTCUTS if stored.canonical else ():
        if result := shortcut(stored, format):
            return result
    return repack(stored, format)


def _needs_sorting(stored: Stored, format: Format) -> bool:
    is_reordered = stored.format.dimension_order != format.dimension_order
    return not stored.canonical or (is_reordered and stored.format.is_sparse and format.is_sparse)


def _moves_one_level(stored: Stored, format: Format) -> bool:
    """Whether one counting sort converts a tensor: another level comes first, and that is all."""
    old, new = stored.format, format
    if new.rank < 3 or not (stored.canonical and _needs_sorting(stored, format)):
        return False
    first, *others = new.dimension_order
    is_plain = not (old.is_blocked or new.is_blocked) and len(stored.values) > _FEW
    is_stable = others == [dimension for dimension in old.dimension_order if dimension != first]
    return is_plain and is_stable and stored.shape[first] <= 8 * len(stored.values)


def _relabelled(stored: Stored, format: Format) -> Stored | None:
    """Converts between formats with the same levels: only the fill or the index widths change."""
    is_alike = stored.format.levels == format.levels
    return with_index_types(stored.labelled(format)) if is_alike else None


def _is_compact(stored: Stored) -> bool:
    """Whether this is a matrix that can afford time and memory for every row and every column."""
    shape, entries = stored.shape, len(stored.values)
    return len(shape) == 2 and entries > 0 and max(shape) <= 8 * entries + 1000


def _first_level_changed(stored: Stored, format: Format) -> Stored | None:
    """Converts csr to dcsr and back, and their like in any rank: only the empty rows come or go."""
    old, new = stored.format, format
    if old.rank < 2 or old.expressions != new.expressions:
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
    """Converts bsr to csr and back, with SciPy's routines."""
    if stored.format.is_blocked == format.is_blocked:
        return None
    source, target = scipy_class(stored.format), scipy_class(format)
    if source is None or not _is_compact(stored):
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


_SHORTCUTS = (_relabelled, _first_level_changed, _blocks_changed)


def to_scipy(stored: Stored, threads: int = 1) -> SciPyArray:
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
        stored = convert(stored, CSR if by_rows else coo_format(rank), threads)
    return as_scipy(stored, scipy_class(stored.format) or sparse.coo_array)


def export(stored: Stored) -> np.ndarray | np.generic | SciPyArray | Stored:
    """A NumPy array or scalar if dense, a SciPy array if SciPy can hold it, else level arrays.

    The result shares the arrays of `stored`, apart from indices whose width has to change.
    """
    format = stored.format
    if not format.is_sparse:
        return to_dense(stored) if stored.shape else stored.values.reshape(())[()]
    kind = _exported_class(format)
    if format.declares_widths or kind is None:
        stored = with_index_types(stored)
    if kind is None:
        return stored
    is_wide = format.position_bits == 64 or format.coordinate_bits == 64
    return as_scipy(stored, kind, INT64 if is_wide else None)


@lru_cache(maxsize=256)
def _exported_class(format: Format) -> type | None:
    is_narrow = min(format.position_bits or 64, format.coordinate_bits or 64) < 32
    return None if format.fill != 0 or is_narrow else scipy_class(format)
