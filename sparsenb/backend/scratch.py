"""Keeps the large arrays that a call has done with, for the calls that follow.

`malloc` gives large freed blocks back to the system, so a kernel in a loop would fault its
workspaces and temporaries in again on every call, page by page.

An array has one owner at a time: it is kept only if nothing else refers to it, and is forgotten
here once it is taken. Each change to `_spare` is one operation on a dictionary, so threads and
forks need no lock.
"""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

KEPT_BYTES = 1 << 26

_spare: dict[int, np.ndarray] = {}  # by identity, oldest first
_made: ContextVar[list[np.ndarray] | None] = ContextVar("made", default=None)


def new_array(shape: tuple[int, ...], dtype: np.dtype, zeroed: bool) -> np.ndarray:
    """As `np.zeros` or `np.empty`, but takes a spare array if there is one of this kind."""
    array = _take(shape, dtype)
    if array is None:
        array = np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
    elif zeroed:
        array.fill(0)
    made = _made.get()
    if made is not None and _bytes([*made, array]) <= KEPT_BYTES:
        made.append(array)
    return array


def recycling(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The same function, after which the arrays that it made and did not return are spare."""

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
    """Those that only this list holds. A new array shows what their reference count would be."""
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
