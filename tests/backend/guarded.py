"""Arrays that touch a page which may not be read or written, so that a stray access crashes."""

import ctypes
import math
import mmap
import sys

import numpy as np

POISON = 0xA5
_PAGE_NOACCESS = 1


def guarded_empty(shape, dtype, zeroed=False, at_start=False):
    """Fits `allocation.using_allocator`. The array ends at the guard, or starts at it."""
    count, page = math.prod(shape), mmap.PAGESIZE
    size = count * np.dtype(dtype).itemsize
    usable = -(-size // page) * page
    memory = mmap.mmap(-1, usable + 2 * page)
    address = np.frombuffer(memory, np.uint8).ctypes.data
    for guard in (address, address + page + usable):
        _forbid(ctypes.c_void_p(guard), ctypes.c_size_t(page))
    array = np.frombuffer(memory, dtype, count, page + (0 if at_start else usable - size))
    array.view(np.uint8).fill(0 if zeroed else POISON)
    return array.reshape(shape)


def _forbid(address, size):
    if sys.platform == "win32":
        before = ctypes.byref(ctypes.c_ulong())
        assert ctypes.windll.kernel32.VirtualProtect(address, size, _PAGE_NOACCESS, before)
    else:
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0


def guarded_copy(array, at_start=False):
    copy = guarded_empty(array.shape, array.dtype, at_start=at_start)
    copy[...] = array
    return copy
