"""Other libraries' tensors as NumPy's or SciPy's, at the cost of their stored entries.

A library is known by the names of its classes, so none of them is ever imported.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sparsenb.storage.formats import CSR, Fill, default_format
from sparsenb.storage.scipy_arrays import SciPyArray
from sparsenb.storage.values import type_holding, value_type


class Translated(NamedTuple):
    """A NumPy or SciPy array, and what its absent entries stand for."""

    array: np.ndarray | SciPyArray
    fill: Fill = 0


@lru_cache(maxsize=64)
def translator(kind: type) -> Callable[[Any], Translated] | None:
    """The function that translates objects of this class, if it is a neighbour's."""
    names = ((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)
    return next((_TRANSLATORS[name] for name in names if name in _TRANSLATORS), None)


def _values(array: np.ndarray, fill: Fill = 0) -> np.ndarray:
    """The values in a type that kernels have, and that holds the fill."""
    return array.astype(type_holding(value_type(array.dtype), fill), copy=False)


def _coo(values: np.ndarray, coordinates: Sequence[np.ndarray], shape: Sequence[int]) -> SciPyArray:
    return sparse.coo_array((values, tuple(coordinates)), shape=tuple(shape))


# PyTorch


def _torch(tensor: Any) -> Translated:
    tensor, shape = tensor.detach(), tuple(tensor.shape)
    layout = str(tensor.layout).removeprefix("torch.")
    if not layout.startswith("sparse") or not shape:
        return Translated(_torch_array(tensor.to_dense()))
    if layout in _TORCH_MATRICES and len(shape) == 2:
        kind, *indices = _TORCH_MATRICES[layout]
        arrays = (_torch_array(getattr(tensor, name)()) for name in ("values", *indices))
        return Translated(kind(tuple(arrays), shape=shape))
    tensor = tensor.to_sparse_coo().coalesce()
    return Translated(_spread(_torch_array(tensor.values()), _torch_array(tensor.indices()), shape))


_TORCH_MATRICES = {
    "sparse_csr": (sparse.csr_array, "col_indices", "crow_indices"),
    "sparse_csc": (sparse.csc_array, "row_indices", "ccol_indices"),
    "sparse_bsr": (sparse.bsr_array, "col_indices", "crow_indices"),
}


def _torch_array(tensor: Any) -> np.ndarray:
    """A dense tensor on any device. NumPy lacks most floats that are narrower than 32 bits."""
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_narrow else tensor).numpy(force=True)


def _spread(blocks: np.ndarray, places: np.ndarray, shape: tuple[int, ...]) -> SciPyArray:
    """Lists the entries of a hybrid tensor, which has a dense block at each stored place."""
    if blocks.ndim == 1:
        return _coo(blocks, list(places), shape)
    size = math.prod(blocks.shape[1:])
    inside = np.indices(blocks.shape[1:]).reshape(blocks.ndim - 1, size)
    coordinates = [*np.repeat(places, size, axis=1), *np.tile(inside, len(blocks))]
    return _coo(blocks.ravel(), coordinates, shape)


# pydata/sparse


def _pydata(array: Any) -> Translated:
    if not array.shape:
        return Translated(array.todense())
    fill = array.fill_value.item()
    if array.format == "gcxs" and array.ndim == 2:
        kind = sparse.csr_array if tuple(array.compressed_axes) == (0,) else sparse.csc_array
        arrays = _values(array.data), array.indices, array.indptr
        return Translated(kind(arrays, shape=array.shape), fill)
    array = array.asformat("coo")
    return Translated(_coo(_values(array.data), array.coords, array.shape), fill)


# python-graphblas


def _graphblas(tensor: Any) -> Translated:
    """A matrix or a vector, or an expression that gives one."""
    if not tensor.shape:
        return Translated(np.asarray(tensor))
    if default_format(tensor.shape, tensor.nvals) == CSR:
        starts, columns, values = tensor.to_csr()
        return Translated(sparse.csr_array((_values(values), columns, starts), tensor.shape))
    *coordinates, values = tensor.to_coo()
    return Translated(_coo(_values(values), coordinates, tensor.shape))


# pandas


def _frame(frame: Any) -> Translated:
    """A frame with any sparse column is a `csc` matrix, with the fill that most of them have."""
    fills = [_fill_of(dtype) for dtype in frame.dtypes if hasattr(dtype, "fill_value")]
    if not fills:
        array = np.asarray(frame)
        if array.dtype == object and array.size:  # as for columns of numbers beside ones of bools
            array = np.column_stack([_values(np.asarray(column)) for _, column in frame.items()])
        return Translated(array)
    ((fill, _),) = Counter(fills).most_common(1)
    rows, values = zip(*(_entries(column.array, fill) for _, column in frame.items()))
    starts = np.cumsum([0, *map(len, rows)])
    arrays = _values(np.concatenate(values), fill), np.concatenate(rows), starts
    return Translated(sparse.csc_array(arrays, shape=frame.shape), fill)


def _series(series: Any) -> Translated:
    if not hasattr(series.dtype, "fill_value"):
        return Translated(np.asarray(series))
    return _sparse_column(series.array)


def _sparse_column(column: Any) -> Translated:
    fill = _fill_of(column.dtype)
    rows, values = _entries(column, fill)
    return Translated(_coo(_values(values, fill), [rows], column.shape), fill)


def _fill_of(dtype: Any) -> Fill:
    """A sparse column's fill. Every NaN gives the same object, so that they count as one."""
    fill = np.asarray(dtype.fill_value)
    value_type(fill.dtype)  # refuses what is no number, such as `pd.NA`
    return math.nan if np.isnan(fill) else fill.item()


def _entries(column: Any, fill: Fill) -> tuple[np.ndarray, np.ndarray]:
    """The rows and values that a column must store, where absent entries stand for `fill`."""
    if hasattr(column, "sp_index") and _fill_of(column.dtype) in (fill,):
        return column.sp_index.to_int_index().indices, _values(column.sp_values)
    return np.arange(len(column)), _values(np.asarray(column))


_TRANSLATORS: dict[tuple[str, str], Callable[[Any], Translated]] = {
    ("torch", "Tensor"): _torch,
    ("sparse", "SparseArray"): _pydata,
    ("graphblas", "BaseType"): _graphblas,
    ("graphblas", "TransposedMatrix"): _graphblas,
    ("graphblas", "BaseExpression"): _graphblas,
    ("graphblas", "InfixExprBase"): _graphblas,
    ("graphblas", "AmbiguousAssignOrExtract"): _graphblas,  # a slice
    ("pandas", "DataFrame"): _frame,
    ("pandas", "Series"): _series,
    ("pandas", "SparseArray"): _sparse_column,
}
