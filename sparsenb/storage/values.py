"""Value types: which ones a tensor may have, and casts that lose nothing but rounding."""

import numpy as np

from sparsenb.storage.formats import Fill
from sparsenb.storage.memory import allocate
from sparsenb.support.errors import SparseError
from sparsenb.support.promotion import DTYPES, dtype_name

_VALUE_TYPES = frozenset(DTYPES.values())


def value_type(dtype: np.dtype) -> np.dtype:
    """The supported type, in native byte order, for values of this type."""
    if dtype in _VALUE_TYPES:
        return dtype
    if dtype.kind in "biufc":
        name = "f32" if dtype.char == "e" else dtype_name(dtype)
        if name in DTYPES:
            return DTYPES[name]
    what = {"O": "Python objects", "U": "strings", "S": "strings"}.get(dtype.kind, f"{dtype}")
    raise SparseError(
        f"It holds {what}, which kernels cannot compute with.",
        hint="Use bool, integers, floats or complex numbers of up to 64 bits a part.",
    )


def laid_out(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The array made contiguous, aligned and of this type; a copy only if it is not so already."""
    flags = array.flags
    if array.dtype == dtype and flags.c_contiguous and flags.aligned:
        return array
    copy = allocate(array.shape, dtype, array.ndim)  # a broadcast array may stand for a vast one
    copy[...] = array
    return copy


def cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The values in another type. Losing more than rounding is an error."""
    if values.dtype == dtype:
        return values
    converted, lost = _try_cast(values, dtype)
    if lost.any():
        raise SparseError(
            f"The type {dtype_name(dtype)} cannot hold the value {values[lost].flat[0]}.",
            hint=f"Declare {dtype_name(values.dtype)}, or convert the values first.",
        )
    return converted


def holds(dtype: np.dtype, fill: Fill) -> bool:
    return fill == 0 or not _try_cast(np.array([fill]), dtype)[1].any()


def check_fill(dtype: np.dtype, fill: Fill) -> None:
    """Raises an error if a declared type cannot hold the fill."""
    if not holds(dtype, fill):
        raise SparseError(
            f"The type {dtype_name(dtype)} cannot hold the fill {fill}.",
            hint=f"Declare {dtype_name(type_holding(dtype, fill))}, or another fill.",
        )


def type_holding(dtype: np.dtype, fill: Fill) -> np.dtype:
    """`dtype` if it holds the fill, else the type that it is promoted to."""
    if holds(dtype, fill):
        return dtype
    weakly = np.result_type(dtype, fill)
    return weakly if holds(weakly, fill) else np.promote_types(dtype, np.min_scalar_type(fill))


def _try_cast(values: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The values in the new type, and which of them it does not hold."""
    if np.can_cast(values.dtype, dtype):
        return values.astype(dtype), np.zeros((), bool)
    drops_imaginary = values.dtype.kind == "c" and dtype.kind != "c"
    kept = values.real if drops_imaginary else values
    with np.errstate(all="ignore"):
        converted = kept.astype(dtype, order="C")
    if dtype.kind in "fc":
        lost = np.isinf(converted)
        lost = lost & ~np.isinf(kept) if lost.any() else lost
    else:
        lost = converted != kept
        if dtype.kind != "b" and kept.dtype.kind == "f":  # some processors clamp 2.0**63
            lost = lost | (kept >= np.iinfo(dtype).max + 1)
    return converted, (lost | (values.imag != 0) if drops_imaginary else lost)
