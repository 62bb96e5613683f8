"""Takes the arguments of an MLIR function of loops, in the types that it declares."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparsenb.execution.operands.taking import about, canonical, take
from sparsenb.importer.loops.translate import sparse_format
from sparsenb.importer.tree import MlirType, ShapedType
from sparsenb.notation.program import Declaration
from sparsenb.storage.formats import dense_format
from sparsenb.storage.stored import Stored
from sparsenb.storage.values import cast, value_type
from sparsenb.support.errors import SparseError


def taken(name: str, value: Any, type: MlirType, is_written: bool, threads: int) -> Any:
    """An argument in its declared type: a NumPy scalar, an array, or a `Stored` if it is sparse.

    A memref that the function writes is the caller's own array. A tensor is a value, so one that
    it writes is a copy.
    """
    dtype = type.element.dtype()
    if not isinstance(type, ShapedType):
        return _number(name, value, dtype)
    if type.kind == "memref":
        array = _memref(name, value, dtype, is_written)
        _check_shape(name, array.shape, type)
        return array
    stored = take(name, value)
    _check_shape(name, stored.shape, type)
    format = sparse_format(type)
    declared = Declaration(format or dense_format(type.rank), dtype=dtype)
    stored = canonical(name, take(name, stored, declared, threads), threads)
    if format and stored.format.fill != 0:
        raise SparseError(f"`{name}` has the fill {stored.format.fill}, but MLIR's is always 0.")
    values = stored.values.copy() if is_written else stored.values
    return replace(stored, values=values) if format else values


def pieces_of(argument: Any) -> list[Any]:
    """What the IR takes for an argument that has been `taken`."""
    if isinstance(argument, Stored):
        *indices, values = argument.arrays
        return [*indices, values.reshape(-1), *(data.size for _, data in argument.levels)]
    is_cell = isinstance(argument, np.ndarray) and not argument.ndim
    return [argument.reshape(1) if is_cell else argument]


def _number(name: str, value: Any, dtype: np.dtype) -> np.generic:
    if type(value) is dtype.type:
        return value
    if not isinstance(value, int | float | complex | np.generic | np.ndarray) or np.ndim(value):
        raise SparseError(f"`{name}` must be a number, not {type(value).__name__}.")
    return _converted(name, np.asarray(value).reshape(1), dtype)[0]


def _memref(name: str, value: Any, dtype: np.dtype, is_written: bool) -> np.ndarray:
    if is_written and not (isinstance(value, np.ndarray) and value.flags.writeable):
        what = "read-only" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
        raise SparseError(
            f"`{name}` is changed in place, but it is {what}.", hint="Pass a NumPy array."
        )
    if isinstance(value, np.ma.MaskedArray) or not isinstance(
        value, np.ndarray | list | tuple | np.generic | int | float | complex
    ):
        hint = "Pass a sparse matrix as its arrays: `indptr`, `indices` and `data`."
        raise SparseError(f"`{name}` must be a NumPy array, not {type(value).__name__}.", hint=hint)
    try:
        array = np.asarray(value)
    except ValueError:
        raise SparseError(f"`{name}` has rows of different lengths.") from None
    own = array.dtype.newbyteorder("=")
    if own == dtype:
        return array
    if array.dtype == _unsigned(dtype):
        return array.view(dtype)
    if is_written:
        message = f"`{name}` is changed in place, so it must hold {dtype}, not {array.dtype}."
        raise SparseError(message)
    return _converted(name, array.reshape(-1), dtype).reshape(array.shape)


def _unsigned(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}") if dtype.kind == "i" else dtype


def _converted(name: str, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The values in another type. An integer is signless, so it may be given as unsigned."""
    try:
        values = values.astype(value_type(values.dtype), copy=False)
        is_unsigned = values.dtype.kind in "iu" and dtype.kind == "i" and (values >= 0).all()
        return cast(values, _unsigned(dtype) if is_unsigned else dtype).view(dtype)
    except SparseError as error:
        raise about(name, SparseError(error.message)) from None


def _check_shape(name: str, shape: Sequence[int], type: ShapedType) -> None:
    fits = len(shape) == type.rank and all(n in (None, m) for n, m in zip(type.shape, shape))
    if not fits:
        raise SparseError(f"`{name}` has shape {tuple(shape)}, but it is declared `{type}`.")
