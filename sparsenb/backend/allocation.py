"""Allocates the arrays that are too large for the runtime's quick path, or refuses them."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from sparsenb.backend.runtime.state import SHARED
from sparsenb.backend.scratch import new_array
from sparsenb.ir.core import Op
from sparsenb.storage.memory import memory_limit, scratch_too_large

Allocator = Callable[[tuple[int, ...], np.dtype, bool], np.ndarray]  # (shape, dtype, zeroed)

_QUICK_BYTES = 1 << 18  # smaller blocks stay with `malloc`, so `scratch` need not see them
SHARED.quick_bytes = _QUICK_BYTES

_allocators: list[Allocator] = [new_array]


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
    dtype = op.result.type.element.dtype
    # A negative size is one that overflowed.
    size = math.prod(extent % 2**64 for extent in shape) * dtype.itemsize
    if size <= memory_limit():
        try:
            return _allocators[-1](shape, dtype, bool(op.attrs.get("zeroed")))
        except (MemoryError, ValueError):
            pass
    error = op.attrs.get("error")
    raise error(size) if error else scratch_too_large(op.result.name, size)
