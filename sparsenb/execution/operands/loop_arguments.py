"""What a loop nest's arguments are: their types, their layouts, and whether they overlap."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sparsenb.analysis.affine.intervals import SMALL
from sparsenb.ir.types import MemRef, scalar_type
from sparsenb.pyloops.definition import ArgumentType
from sparsenb.pyloops.errors import RangeError
from sparsenb.pyloops.numbers import type_of
from sparsenb.support.errors import SparseError
from sparsenb.support.promotion import DTYPES
from sparsenb.support.source import MAX_RANK

_MAX_OVERLAP_WORK: Any = 10_000
_INTEGERS = (int, np.integer)


def fingerprint(argument: Any) -> object:
    """A cheap cache key, which is equal only for arguments that `describe` cannot tell apart."""
    kind = type(argument)
    if kind is np.ndarray:
        small = 0 < argument.size < SMALL or argument.shape
        return argument.dtype, argument.ndim, argument.flags.num, small
    if isinstance(argument, _INTEGERS):
        return kind, -SMALL < argument < SMALL
    return kind


def describe(name: str, argument: Any, written: bool) -> ArgumentType:
    """The type and properties of the parameter that takes `usable(argument)`."""
    if isinstance(argument, np.ndarray):
        _check_array(name, argument)
        writable = not written or argument.flags.writeable
        return ArgumentType(memref_type(argument), is_large(argument), writable=writable)
    type = type_of(argument)
    if type is None:
        hint = "Convert a sequence with `np.array`, and pass a sparse matrix as its arrays."
        what = argument.__class__.__name__
        raise SparseError(f"`{name}` must be a NumPy array or a number, not {what}.", hint=hint)
    if type.python is int and not -(2**63) <= argument < 2**63:
        raise RangeError(f"`{name}` does not fit in 64 bits.", hint="Pass it as a float.")
    return ArgumentType(type, is_large(argument))


def memref_type(array: np.ndarray) -> MemRef:
    """The type of `usable(array)` in the IR."""
    is_strided = not (array.flags.c_contiguous or needs_copy(array))
    return MemRef(scalar_type(array.dtype), array.ndim, is_strided)


def is_large(argument: Any) -> bool:
    """Whether this is an integer, or an array with a size, that index arithmetic could overflow."""
    if isinstance(argument, np.ndarray):
        return max(argument.shape) >= SMALL
    return isinstance(argument, _INTEGERS) and not -SMALL < argument < SMALL


def _check_array(name: str, array: np.ndarray) -> None:
    if type(array).__getitem__ not in (np.ndarray.__getitem__, np.memmap.__getitem__):
        message = f"`{name}` is a {type(array).__name__}, whose subscripts have their own meaning."
        raise SparseError(message, hint="Pass a plain NumPy array.")
    if array.dtype.kind not in "biufc" or array.dtype.newbyteorder("=") not in DTYPES.values():
        raise SparseError(f"`{name}` holds {array.dtype}, but the types are {', '.join(DTYPES)}.")
    if not 1 <= array.ndim <= MAX_RANK:
        hint = f"Pass the number `{name}[()]`." if array.ndim == 0 else ""
        raise SparseError(f"`{name}` has rank {array.ndim}, not 1 to {MAX_RANK}.", hint=hint)


def needs_copy(array: Any) -> bool:
    """Whether this is an array that machine code cannot read in place."""
    if not isinstance(array, np.ndarray):
        return False
    whole_strides = all(stride % array.itemsize == 0 for stride in array.strides)
    return not (array.dtype.isnative and array.flags.aligned and whole_strides)


def usable(argument: Any) -> Any:
    """The argument as machine code takes it. Only an unaligned or byte-swapped array is copied."""
    if not isinstance(argument, np.ndarray):
        type = type_of(argument)
        return type.make(argument) if type else argument
    if needs_copy(argument):
        return np.array(argument, scalar_type(argument.dtype).dtype, order="C")
    return np.asarray(argument)


def call_on_copies(
    call: Callable[..., Any], arguments: Sequence[Any], written: Sequence[int]
) -> Any:
    """Calls with `usable` arguments, and carries what it writes back into the originals."""
    passed = [usable(argument) for argument in arguments]
    try:
        return call(*passed)
    finally:
        for position in written:
            if needs_copy(arguments[position]) and arguments[position].flags.writeable:
                arguments[position][...] = passed[position]


def overlapping(arguments: Sequence[Any], written: Sequence[int]) -> set[int]:
    """The positions of the arrays in which a write can change some other element."""
    found = set()
    for position in written:
        array = arguments[position]
        if not isinstance(array, np.ndarray):
            continue
        if not array.flags.forc and _overlaps_itself(array):
            found.add(position)
        for other, each in enumerate(arguments):
            if other != position and isinstance(each, np.ndarray) and _may_alias(array, each):
                found |= {position, other}
    return found


def _may_alias(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two arrays have an element in common. A case too hard to decide counts as yes."""
    return np.may_share_memory(one, other, _MAX_OVERLAP_WORK)


def _overlaps_itself(array: np.ndarray) -> bool:
    """Whether two elements may share memory. They cannot if each stride passes all smaller ones."""
    covered = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape)):
        if size > 1 and stride < covered:
            return True
        covered += stride * (size - 1)
    return False
