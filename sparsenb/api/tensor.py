"""`Tensor`, which is immutable storage of any rank and format, and `read` and `write` for files."""

import math
import operator
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import issparse

from sparsenb.backend.processors import default_threads
from sparsenb.execution.operands.converting import to_scipy
from sparsenb.execution.operands.taking import about, canonical, take, take_spelled
from sparsenb.storage.borrowing import listed
from sparsenb.storage.faults import check_canonical
from sparsenb.storage.formats import Fill, default_format
from sparsenb.storage.memory import explaining_memory_errors, size_text
from sparsenb.storage.packing import check_blocks, coordinates_of, to_dense
from sparsenb.storage.scipy_arrays import SciPyArray
from sparsenb.storage.spelling import format_name, parse_format
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError, TooLargeError
from sparsenb.support.process import IMPORTING
from sparsenb.support.promotion import dtype_name

# `np.asarray` may fill in this many absent entries. More takes an explicit `to_numpy()`.
_MAX_IMPLICIT_FILL = 10**7

PathOrFile = str | os.PathLike[str] | IO[Any]
_Method = Callable[[Any, Any], Any]

if TYPE_CHECKING:
    from sparsenb.storage.files.disk import File
    from sparsenb.views.figure import Figure


def _beside_scipy(function: Callable[[Any, Any], Any]) -> tuple[_Method, _Method]:
    """The method and the reflected method for an operator whose other operand is SciPy's."""

    def operand(tensor: Tensor) -> Any:
        is_sparse = tensor.stored.format.is_sparse and tensor.fill == 0
        return tensor.to_scipy() if is_sparse else np.asarray(tensor)

    def method(tensor: Tensor, other: Any) -> Any:
        return function(operand(tensor), other) if issparse(other) else NotImplemented

    def reflection(tensor: Tensor, other: Any) -> Any:
        return function(other, operand(tensor)) if issparse(other) else NotImplemented

    return method, reflection


class Tensor:
    """Immutable storage of any rank and format, validated once.

    `data` is anything that a kernel takes: a NumPy or SciPy array, nested lists or a `Tensor`.
    `format` is a string such as "csr" or "csf fill=inf"; by default `data` keeps its own.
    """

    __slots__ = ("_stored", "__weakref__")
    _stored: Stored

    @explaining_memory_errors
    def __init__(self, data: Any, format: str | None = None) -> None:
        source = take("data", unwrapped(data))
        changeable = [] if isinstance(data, Tensor) else source.arrays
        self._stored = take_spelled("data", source, format).frozen(changeable)

    @classmethod
    @explaining_memory_errors
    def from_coordinates(
        cls,
        coordinates: Iterable[Any],
        values: Any,
        shape: Iterable[int],
        format: str | None = None,
    ) -> Tensor:
        """`coordinates` holds an array for each dimension. Duplicates add up.

        The format is by default `csr` for a matrix (`dcsr` if nearly all of many millions of rows
        are empty), and has compressed levels for any other rank.
        """
        sizes = _checked_shape(shape)
        axes = list(coordinates) if np.iterable(coordinates) else None
        values = to_dense(canonical("values", take("values", values)))
        if values.ndim != 1:
            raise SparseError(f"`values` must be a vector, but has the shape {values.shape}.")
        try:
            entries = listed(axes, values, sizes)
        except SparseError as error:
            raise about("coordinates", error) from None
        default = default_format(sizes, len(values))
        return cls.wrap(take_spelled("coordinates", entries, format, default), entries.arrays)

    @classmethod
    def wrap(cls, stored: Stored, changeable: Sequence[np.ndarray] = ()) -> Tensor:
        """Adopts canonical arrays with no check, and with no copy unless they are `changeable`."""
        tensor = object.__new__(cls)
        tensor._stored = stored.frozen(changeable)
        return tensor

    @property
    def stored(self) -> Stored:
        """The level arrays, which are read-only."""
        return self._stored

    @property
    def shape(self) -> tuple[int, ...]:
        return self._stored.shape

    @property
    def ndim(self) -> int:
        return len(self._stored.shape)

    @property
    def dtype(self) -> np.dtype:
        return self._stored.values.dtype

    @property
    def nnz(self) -> int:
        """The number of stored entries, explicit zeros and the padding of blocks included."""
        return self._stored.values.size

    @property
    def format(self) -> str:
        return format_name(self._stored.format)

    @property
    def fill(self) -> Fill:
        """The value of an absent entry."""
        return self._stored.format.fill

    @property
    def T(self) -> Tensor:
        """The tensor with its dimensions reversed. It shares the arrays, so csr becomes csc."""
        stored, last = self._stored, self.ndim - 1
        levels = [replace(each, dimension=last - each.dimension) for each in stored.format.levels]
        format = replace(stored.format, levels=tuple(levels))
        return Tensor.wrap(replace(stored, format=format, shape=stored.shape[::-1]))

    def __matmul__(self, other: Any) -> Any:
        return _matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _matmul(other, self)

    # Beside a SciPy array, a Tensor is one too.

    __add__, __radd__ = _beside_scipy(operator.add)
    __sub__, __rsub__ = _beside_scipy(operator.sub)
    __mul__, __rmul__ = _beside_scipy(operator.mul)

    # SciPy's solvers take any object that has a shape and these methods.

    matvec = __matmul__

    def rmatvec(self, other: np.ndarray) -> np.ndarray:
        """The product of this matrix's conjugate transpose with a dense vector or matrix."""
        return _matmul(np.conj(other).T, self).conj().T

    rmatmat = rmatvec

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        """Keeps `array @ tensor` sparse. NumPy's other functions get `np.asarray(tensor)`."""
        if ufunc is np.matmul and method == "__call__" and not keywords:
            return _matmul(*inputs)
        if any(isinstance(each, Tensor) for each in keywords.get("out", ())):
            return NotImplemented
        keywords = {name: _as_numpy(each) for name, each in keywords.items()}
        return getattr(ufunc, method)(*map(_as_numpy, inputs), **keywords)

    @explaining_memory_errors
    def to_numpy(self) -> np.ndarray:
        """A new dense array, in which absent entries have the fill value."""
        return _writable(to_dense(self._stored))

    @explaining_memory_errors
    def to_scipy(self) -> SciPyArray:
        """A new SciPy array: in this format if SciPy has it, else csr or coo."""
        array = to_scipy(self._stored, default_threads()).copy()
        array.has_canonical_format = True  # a copy of a `coo` forgets that
        return array

    def to_coordinates(self) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """New arrays of the stored entries' coordinates and values, in storage order."""
        coordinates, values = coordinates_of(self._stored)
        return tuple(map(_writable, coordinates)), _writable(values)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        if _is_in_scipy_operator(sys._getframe().f_back):
            return np.empty((), object)  # SciPy then defers to the reflected method
        if copy is False:
            raise SparseError("A Tensor cannot become a NumPy array without a copy.")
        size = math.prod(self.shape)
        if size - self.nnz > _MAX_IMPLICIT_FILL:
            raise TooLargeError(
                f"As a NumPy array, {self!r} would take {size_text(size * self.dtype.itemsize)}.",
                hint="If that is what you want, call `to_numpy()`. For SciPy, call `to_scipy()`.",
            )
        return np.asarray(self.to_numpy(), dtype)

    def __sizeof__(self) -> int:
        """The size with the level arrays, which Dask uses to place and to spill data."""
        return object.__sizeof__(self) + sum(array.nbytes for array in self._stored.arrays)

    def __repr__(self) -> str:
        shape = "x".join(map(str, self.shape)) or "scalar"
        return f"<Tensor {shape} {dtype_name(self.dtype)}, {self.format}, {self.nnz:,} stored>"

    @property
    def figure(self) -> Figure:
        """Its pattern beside its level arrays. `save(path)` writes that as SVG."""
        with IMPORTING:
            from sparsenb.views.tensors import tensor_figure  # views load only when wanted

        return tensor_figure(self._stored)

    def _repr_html_(self) -> str:
        with IMPORTING:
            from sparsenb.views.gallery import framed

        return str(framed(self.figure))

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._stored.format.is_sparse:
            return Tensor, (to_dense(self._stored), self.format)
        return _unpickled, (self.format, self.shape, self._stored.arrays)


def unwrapped(value: Any) -> Any:
    """A `Tensor`'s level arrays, or any other operand as it is."""
    return value.stored if isinstance(value, Tensor) else value


def _matmul(left: Any, right: Any) -> Any:
    with IMPORTING:
        from sparsenb.api.einsum import matmul  # which needs this module first

    return matmul(left, right)


def _is_in_scipy_operator(frame: FrameType | None) -> bool:
    """Whether this code runs for a SciPy array's `@` or `*`.

    Those heed neither `__array_priority__` nor `__array_ufunc__`. They ask any other operand for
    its dense form, and give way only if that is no array of numbers.
    """
    while frame and str(frame.f_globals.get("__name__")).startswith("scipy.sparse._"):
        if frame.f_code.co_name in ("__matmul__", "__mul__"):
            return True
        frame = frame.f_back
    return False


def _as_numpy(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Tensor) else value


def _writable(array: np.ndarray) -> np.ndarray:
    """The array, or a copy if it is read-only, as a view of a Tensor's own arrays is."""
    return array if array.flags.writeable else array.copy("K")


def _checked_shape(shape: Iterable[int]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        sizes = ()
    if not sizes or not all(0 <= size < 2**63 for size in sizes):
        raise SparseError(f"The shape {shape!r} is not a tuple of sizes from 0 to 2^63 - 1.")
    return sizes


def _unpickled(spelling: str, shape: tuple[int, ...], arrays: list[np.ndarray]) -> Tensor:
    """Rebuilds a pickled Tensor and validates it again, because kernels trust its arrays."""
    format = parse_format(spelling, len(shape))
    own = [array.astype(array.dtype.newbyteorder("=")) for array in arrays]
    stored = Stored.from_arrays(format, _checked_shape(shape), own)
    check_blocks(stored.shape, format)
    check_canonical(stored)
    return Tensor.wrap(stored)


def read(path: PathOrFile, format: str | None = None, *, base: int | None = None) -> Tensor:
    """The tensor in a Matrix Market, `.ttx` or `.tns` file, given by its path or already open.

    A path may end in `.gz`, `.bz2` or `.xz`. Without a format, an array file is dense, and any
    other is as in `Tensor.from_coordinates`. `base` says whether coordinates count from 0 or 1.
    """
    with IMPORTING:
        from sparsenb.execution.operands.plain_text import count_plain_lines
        from sparsenb.storage.files.disk import name_of, read_file

    if base not in (None, 0, 1):
        raise SparseError(f"`base` is 0 or 1, not {base!r}.")
    file = _checked_file(path, "read")
    stored = read_file(file, None if base is None else int(base), count_plain_lines)
    default = default_format(stored.shape, stored.values.size) if stored.format.is_sparse else None
    return Tensor.wrap(take_spelled(name_of(file) or "file", stored, format, default))


def write(path: PathOrFile, tensor: Any, *, kind: str | None = None) -> None:
    """Writes a `Tensor`, or anything that one can be made from, to a path or an open file.

    `kind` is "mtx", "ttx" or "tns". By default it is the ending of the file's name, or Matrix
    Market for an open file without one. If writing to a path fails, its old file is kept.
    """
    with IMPORTING:
        from sparsenb.storage.files.disk import WRITERS, write_file

    if kind not in (None, *WRITERS):
        raise SparseError(f'`kind` is "mtx", "ttx" or "tns", not {kind!r}.')
    file = _checked_file(path, "write")
    write_file(file, take_spelled("tensor", take("tensor", unwrapped(tensor)), None), kind)


def _checked_file(path: Any, method: str) -> File:
    """The argument as a path, or else as an open file if it has this method."""
    if isinstance(path, str | bytes | os.PathLike) and "\0" not in os.fsdecode(path):
        return Path(os.path.expanduser(os.fsdecode(path)))
    if hasattr(path, method):
        return path
    what = type(path).__name__
    raise SparseError(f"The first argument must be a path or an open file, not this {what}.")
