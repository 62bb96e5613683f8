"""Allocates a kernel's large arrays, and recycles those that a call has done with.

`malloc` gives large freed blocks back to the system, so a kernel in a loop would fault its
workspaces and temporaries in again on every call, page by page.

An array has one owner at a time: it is kept only if nothing else refers to it, and is forgotten
here once it is taken. Each change to `_spare` is one operation on a dictionary, so threads and
forks need no lock.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from sparsenb.backend.records import SHARED
from sparsenb.ir.core import Op
from sparsenb.storage.memory import memory_limit, scratch_too_large

Allocator = Callable[[tuple[int, ...], np.dtype, bool], np.ndarray]  # (shape, dtype, zeroed)

_QUICK_BYTES = 1 << 18  # smaller blocks stay with `malloc`, so they need no recycling
SHARED.quick_bytes = _QUICK_BYTES
KEPT_BYTES = 1 << 26

_spare: dict[int, np.ndarray] = {}  # by identity, oldest first
_made: ContextVar[list[np.ndarray] | None] = ContextVar("made", default=None)


@contextmanager
def using_allocator(allocator: Allocator) -> Iterator[None]:
    """Has every `alloc` in the process call `allocator`, for a new C-contiguous array."""
    _allocators.append(allocator)
    SHARED.quick_bytes = 0
    try:
        yield
    finally:
        _allocators.pop()
        SHARED.quick_bytes = _QUICK_BYTES if len(_allocators) == 1 else 0


def allocate(op: Op, shape: tuple[int, ...]) -> np.ndarray:
    """Makes the array for an `alloc` too large for the runtime's quick path, or refuses it."""
    dtype = op.result.type.element.dtype
    # A negative size is one that overflowed.
    size = math.prod(extent % 2**64 for extent in shape) * dtype.itemsize
    if size <= memory_limit():
        try:
            return _allocators[-1](shape, dtype, bool(op.attrs.get("zeroed")))
        except MemoryError, ValueError:
            pass
    error = op.attrs.get("error")
    raise error(size) if error else scratch_too_large(op.result.name, size)


def new_array(shape: tuple[int, ...], dtype: np.dtype, zeroed: bool) -> np.ndarray:
    """Makes an array as `np.zeros` or `np.empty` does, or takes a spare one of this kind."""
    array = _take(shape, dtype)
    if array is None:
        array = np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
    elif zeroed:
        array.fill(0)
    made = _made.get()
    if made is not None and _bytes([*made, array]) <= KEPT_BYTES:
        made.append(array)
    return array


_allocators: list[Allocator] = [new_array]


def recycling(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wraps a function so that the arrays that it makes, and does not return, are used again."""

    def recycled(argument: Any) -> Any:
        made: list[np.ndarray] = []
        outer = _made.set(made)
        try:
            result = function(argument)
        finally:
            _made.reset(outer)
        if made:
            _keep(_unreferenced(made))
        return result

    return recycled


def _take(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
    for key, array in _spare.copy().items():
        if array.shape == shape and array.dtype == dtype and _spare.pop(key, None) is array:
            return array
    return None


def _unreferenced(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """The arrays that only this list holds. A new array shows what their reference count is."""
    arrays.append(np.empty(0))
    *counts, alone = map(sys.getrefcount, arrays)
    return [a for a, count in zip(arrays, counts) if count == alone and a.flags.writeable]


def _keep(arrays: list[np.ndarray]) -> None:
    """Adds spare arrays, and drops the oldest until the rest are within the bound."""
    _spare.update({id(array): array for array in arrays})
    while _bytes(kept := list(_spare.copy().values())) > KEPT_BYTES:
        _spare.pop(id(kept[0]), None)


def _bytes(arrays: list[np.ndarray]) -> int:
    return sum(array.nbytes for array in arrays)
