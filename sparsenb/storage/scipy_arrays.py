"""Level arrays as SciPy arrays. This is the only module that knows SciPy's private attributes."""

from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np
from scipy import sparse

from sparsenb.storage.formats import CSC, CSR, Format, bsr_format, coo_format
from sparsenb.storage.levels import INT64, index_type
from sparsenb.storage.stored import Stored

SciPyArray = Any

# The `shape` property of a SciPy matrix costs two Python calls.
SHAPE_ATTRIBUTE = "_shape"
shape_of = attrgetter(SHAPE_ATTRIBUTE)

_MAXPRINT = 50


@lru_cache(maxsize=256)
def scipy_class(format: Format) -> type | None:
    """The SciPy class that has the same levels, if any."""
    classes = {}
    if format.rank >= 2:
        classes[coo_format(format.rank).levels] = sparse.coo_array
    if format.rank == 2:
        classes[CSR.levels] = sparse.csr_array
        classes[CSC.levels] = sparse.csc_array
        classes[bsr_format(*format.block_shape).levels] = sparse.bsr_array
    return classes.get(format.levels)


def as_scipy(stored: Stored, kind: type, dtype: np.dtype | None = None) -> SciPyArray:
    """Shares the arrays that have the index type `dtype`; by default the narrowest that fits.

    SciPy's constructors take 12 µs to check what is known here, so they are passed by.
    """
    shape, values = stored.shape, stored.values
    dtype = dtype or index_type(*shape, len(values))
    array: SciPyArray = object.__new__(kind)
    array._shape = shape
    array.maxprint = _MAXPRINT
    if kind is sparse.coo_array:
        dtype = INT64 if len(shape) > 2 else dtype  # as SciPy's own constructor has it
        array.coords = tuple(_typed(axis, dtype) for axis in stored.coordinates)
        array.has_canonical_format = stored.canonical
    else:
        array.indptr = _typed(stored.positions[1], dtype)
        array.indices = _typed(stored.coordinates[1], dtype)
        if kind is sparse.bsr_array:
            values = values.reshape(-1, *stored.format.block_shape)
    array.data = values
    return array


def _typed(array: np.ndarray | None, dtype: np.dtype) -> np.ndarray:
    assert array is not None
    return array if array.dtype is dtype else array.astype(dtype, copy=False)
