"""Users' arrays as level arrays, with no copy where their layout allows.

Only what takes constant time is checked here. Errors say "it", and the caller adds the name.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sparsenb.storage import formats
from sparsenb.storage.formats import Format
from sparsenb.storage.levels import INT32, INT64, index_type
from sparsenb.storage.memory import check_fits
from sparsenb.storage.neighbours import Translated, translator
from sparsenb.storage.scipy_arrays import SciPyArray, shape_of
from sparsenb.storage.stored import Stored
from sparsenb.storage.values import laid_out, value_type
from sparsenb.support.errors import SparseError
from sparsenb.support.source import MAX_RANK

_INDEX_TYPES = frozenset({INT32, INT64})


def borrow(value: Any) -> Stored:
    """A user's array as an unchecked `Stored`, which shares its memory if possible."""
    if type(value) is np.ndarray:
        return _dense(value)
    if isinstance(value, Stored):
        return value
    if isinstance(value, sparse.sparray | sparse.spmatrix):
        return _BORROWERS[value.format](value)
    if translate := translator(value.__class__):
        return _neighbour(translate, value)
    return _dense(as_array(value))


def _neighbour(translate: Callable[[Any], Translated], value: Any) -> Stored:
    """Borrows another library's tensor."""
    try:
        array, fill = translate(value)
    except SparseError, MemoryError:
        raise
    except Exception as error:  # whatever that library raises
        raise SparseError(f"Its entries cannot be read: {error}") from None
    stored = borrow(array)
    return stored.labelled(replace(stored.format, fill=fill)) if fill != 0 else stored


def listed(axes: Any, values: Any, shape: tuple[int, ...]) -> Stored:
    """Makes an unchecked `coo` tensor from each dimension's coordinates, and the values."""
    values = _data(values)
    rank, count = len(shape), len(values)
    check_rank(rank)
    if not isinstance(axes, tuple | list) or len(axes) != rank:
        raise malformed(f"coords does not hold {rank} arrays, one for each dimension")
    coordinates = tuple([_indices(axes[at], f"coords[{at}]", count) for at in range(rank)])
    positions = np.array((0, count), index_type(count)), *(None,) * (rank - 1)
    return Stored(formats.coo_format(rank), shape, positions, coordinates, values, False)


def as_array(value: Any) -> np.ndarray:
    """`np.asarray`, except that it never drops a mask."""
    is_nested = isinstance(value, list | tuple) and len(value) > 0 and not np.isscalar(value[0])
    if any(isinstance(part, np.ma.MaskedArray) for part in (value if is_nested else [value])):
        raise SparseError("It is a masked array.", hint="Use `.filled(0)` to say what is masked.")
    try:
        return np.asarray(value)
    except Exception as error:  # whatever the object's own `__array__` raises
        raise SparseError(f"It is not a rectangular array of numbers: {error}") from None


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise SparseError(f"It has {rank} dimensions, and the limit is {MAX_RANK}.")


def _dense(array: np.ndarray) -> Stored:
    shape, rank, flags = array.shape, array.ndim, array.flags
    check_rank(rank)
    if flags.f_contiguous and not flags.c_contiguous:
        format, array = formats.fortran_format(rank), array.T
    else:
        format = formats.dense_format(rank)
    return Stored.dense(format, shape, laid_out(array, value_type(array.dtype)))


def malformed(problem: str) -> SparseError:
    return SparseError(f"It is malformed: {problem}.")


def _part(array: Any, name: str, rank: int) -> np.ndarray:
    """Checks the rank of one of a SciPy object's arrays, which users may have replaced."""
    if type(array) is not np.ndarray:
        array = as_array(array)
    if array.ndim != rank:
        raise malformed(f"{name} has {array.ndim} dimensions, not {rank}")
    return array


def _indices(array: Any, name: str, length: int) -> np.ndarray:
    array = _part(array, name, 1)
    if len(array) != length:
        raise malformed(f"{name} has {len(array)} entries, not {length}")
    dtype = array.dtype
    if dtype not in _INDEX_TYPES:
        if dtype.kind not in "iu" and length:
            raise malformed(f"{name} holds {dtype}, not integers")
        dtype = INT64
    return laid_out(array, dtype)


def _data(array: Any, rank: int = 1) -> np.ndarray:
    array = _part(array, "data", rank)
    return laid_out(array, value_type(array.dtype))


def _compressed(matrix: SciPyArray, format: Format, major: int) -> Stored:
    shape, values = shape_of(matrix), _data(matrix.data)
    indices = _indices(matrix.indices, "indices", len(values))
    if len(shape) == 1:
        indptr = _indices(matrix.indptr, "indptr", 2)
        return Stored(formats.coo_format(1), shape, (indptr,), (indices,), values, False)
    indptr = _indices(matrix.indptr, "indptr", shape[major] + 1)
    return Stored(format, shape, (None, indptr), (None, indices), values, False)


def _csr(matrix: SciPyArray) -> Stored:
    return _compressed(matrix, formats.CSR, 0)


def _csc(matrix: SciPyArray) -> Stored:
    return _compressed(matrix, formats.CSC, 1)


def _bsr(matrix: SciPyArray) -> Stored:
    shape, blocks = shape_of(matrix), _data(matrix.data, rank=3)
    count, rows, columns = blocks.shape
    if rows == 0 or columns == 0 or shape[0] % rows or shape[1] % columns:
        raise malformed(f"blocks of {rows}x{columns} do not divide the shape {shape[0]}x{shape[1]}")
    positions = None, _indices(matrix.indptr, "indptr", shape[0] // rows + 1), None, None
    coordinates = None, _indices(matrix.indices, "indices", count), None, None
    format = formats.bsr_format(rows, columns)
    return Stored(format, shape, positions, coordinates, blocks.reshape(-1), False)


def _coo(matrix: SciPyArray) -> Stored:
    return listed(matrix.coords, matrix.data, shape_of(matrix))


def _dia(matrix: SciPyArray) -> Stored:
    """Converts SciPy's `dia` to csr. As in SciPy, a zero on a diagonal is padding."""
    (rows, columns), diagonals = shape_of(matrix), _data(matrix.data, rank=2)
    offsets = _indices(matrix.offsets, "offsets", len(diagonals))
    check_fits(INT64.itemsize * rows, rank=2)
    inside = (offsets > -rows) & (offsets < columns)
    checked = (diagonals, offsets) if inside.all() else (diagonals[inside], offsets[inside])
    return _csr(_by_scipy(lambda: sparse.dia_array(checked, shape=(rows, columns)).tocsr()))


def _lil(matrix: SciPyArray) -> Stored:
    lengths = []
    for name in ("rows", "data"):
        lists = _part(getattr(matrix, name), name, 1)
        if len(lists) != shape_of(matrix)[0] or not set(map(type, lists)) <= {list}:
            raise malformed(f"{name} does not hold a list for each row")
        lengths.append(list(map(len, lists)))
    if lengths[0] != lengths[1]:
        row = int(np.not_equal(lengths[0], lengths[1]).argmax())
        raise malformed(f"row {row} has {lengths[0][row]} columns but {lengths[1][row]} values")
    return _csr(_by_scipy(matrix.tocsr))


def _dok(matrix: SciPyArray) -> Stored:
    return _coo(_by_scipy(matrix.tocoo))


def _by_scipy(conversion: Callable[[], SciPyArray]) -> SciPyArray:
    try:
        return conversion()
    except (ValueError, TypeError, OverflowError, IndexError) as error:
        raise malformed(str(error).rstrip(".")) from None


_BORROWERS = {
    "csr": _csr, "csc": _csc, "bsr": _bsr, "coo": _coo, "dia": _dia, "lil": _lil, "dok": _dok,
}  # fmt: skip
