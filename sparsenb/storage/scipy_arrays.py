"""Level arrays as SciPy arrays. This is the only module that knows SciPy's private attributes."""

from dataclasses import replace
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any

import numpy as np
from scipy import sparse

from sparsenb.storage.formats import CSC, CSR, Format, bsr_format, coo_format
from sparsenb.storage.levels import INT32, INT64, index_type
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
    """The tensor as a SciPy array, which shares the arrays that have the index type `dtype`.

    That is by default the narrowest that fits. SciPy's constructors take 12 µs to check what is
    known here, so they are passed by, as long as that makes the same object.
    """
    dtype = dtype or index_type(*stored.shape, len(stored.values))
    array = _assembled(stored, kind, dtype)
    return array if _matches_constructor(kind) else _constructed(array)


def _assembled(stored: Stored, kind: type, dtype: np.dtype) -> SciPyArray:
    """Makes a SciPy array by setting its attributes."""
    shape, values = stored.shape, stored.values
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


def _constructed(array: SciPyArray) -> SciPyArray:
    """Makes an assembled array again, with SciPy's public constructor."""
    kind = type(array)
    indices = [array.coords] if kind is sparse.coo_array else [array.indices, array.indptr]
    return kind((array.data, *indices), shape=shape_of(array))


@cache
def _matches_constructor(kind: type) -> bool:
    """Whether `_assembled` gives a sample the attributes that this SciPy's constructor does."""
    formats = CSR, CSC, bsr_format(1, 1), coo_format(2)
    format = next(format for format in formats if scipy_class(format) is kind)
    ends = [0, 2] if kind is sparse.coo_array else [0, 1, 2]
    indices = [ends if role == "positions" else [0, 1] for role, _ in format.index_arrays]
    sample = Stored.from_arrays(format, (2, 2), [*map(np.array, indices), np.array([3.0, 4.0])])
    ours = _assembled(replace(sample, canonical=False), kind, INT32)
    mine, theirs = vars(ours), vars(_constructed(ours))
    return mine.keys() == theirs.keys() and all(np.array_equal(mine[n], theirs[n]) for n in mine)


def _typed(array: np.ndarray | None, dtype: np.dtype) -> np.ndarray:
    assert array is not None
    return array if array.dtype is dtype else array.astype(dtype, copy=False)
