"""Refuses arrays that cannot fit in memory, before anything is written to them."""

import ctypes
import math
import mmap
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path

import numpy as np

from sparsenb.support.errors import TooLargeError
from sparsenb.support.process import control_groups

if sys.platform != "win32":
    import resource

_ALLOWANCE = ContextVar("allowance", default=sys.maxsize)  # in bytes
_UNITS = ("bytes", "kB", "MB", "GB", "TB", "PB", "EB")


def memory_limit() -> int:
    """The most bytes that an array may take. The system may grant more, and then thrash or kill."""
    if sys.platform == "win32":
        return min(_installed(), _ALLOWANCE.get())
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    return min(address_space if address_space >= 0 else sys.maxsize, _installed(), _ALLOWANCE.get())


@cache
def _installed() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX: its own size, then the total
        ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status)
        return status[1]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *container_caps(Path("/"))])


def container_caps(root: Path) -> Iterator[int]:
    """The memory caps of this process's control groups, and of the groups around them."""
    for group in control_groups("memory", root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # the other version's file, or it says "max"
                yield int((group / name).read_text())


def sparsest_format(rank: int) -> str:
    """The name of a format that takes no memory for what is absent."""
    return {1: "compressed", 2: "dcsr"}.get(rank, "csf")


def too_large(subject: str, hint: str, size: int) -> TooLargeError:
    """The error for an array that would take `size` bytes."""
    message = f"{subject} would take {size_text(size)}, which does not fit in memory."
    return TooLargeError(message, hint=hint)


def _tensor_too_large(size: int, rank: int) -> TooLargeError:
    hint = f"Keep it in a sparse format, such as `{sparsest_format(rank)}`."
    return too_large("The tensor", hint, size)


def scratch_too_large(name: str, size: int) -> TooLargeError:
    hint = "Each thread has a part of it, so use fewer `threads`, or compute a part at a time."
    return too_large(f"The scratch array `{name}`", hint, size)


def explaining_memory_errors[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorates a function so that NumPy's and SciPy's `MemoryError`s become `TooLargeError`s."""

    @wraps(function)
    def explaining(*arguments: P.args, **keywords: P.kwargs) -> R:
        try:
            return function(*arguments, **keywords)
        except TooLargeError:
            raise
        except MemoryError as error:
            raise TooLargeError(f"Memory ran out. {error}".strip()) from None

    return explaining


def size_text(size: int) -> str:
    rounded = round(size, 3 - len(str(size)))  # 999,999 bytes are 1 MB
    power = min((len(str(rounded)) - 1) // 3, len(_UNITS) - 1)
    return f"{size / 1000**power:.3g} {_UNITS[power]}"


def check_fits(size: int, rank: int) -> None:
    if size > memory_limit():
        raise _tensor_too_large(size, rank)


def allocate(shape: tuple[int, ...], dtype: np.dtype, rank: int, fill: complex = 0) -> np.ndarray:
    """An array full of `fill`, for a tensor of this rank."""
    check_fits(math.prod(shape) * dtype.itemsize, rank)
    try:
        return np.full(shape, fill_value(fill, dtype)) if fill else np.zeros(shape, dtype)
    except MemoryError, ValueError:  # NumPy also refuses a vast shape that holds nothing
        raise _tensor_too_large(math.prod(filter(None, shape)) * dtype.itemsize, rank) from None


def unbacked_zeros(like: np.ndarray) -> np.ndarray:
    """Zeros in a mapping of their own, which takes no memory as long as nothing writes to it."""
    pages = mmap.mmap(-1, like.nbytes + 1, access=mmap.ACCESS_COPY)  # none may be empty
    return np.ndarray(like.shape, like.dtype, pages)


def fill_value(fill: complex, dtype: np.dtype) -> np.generic:
    """The fill in a type that holds it."""
    return dtype.type(fill if dtype.kind == "c" else fill.real)


@contextmanager
def memory_allowance(size: int) -> Iterator[None]:
    """Lowers this thread's `memory_limit` to `size` bytes, and leaves other threads' as it is."""
    token = _ALLOWANCE.set(size)
    try:
        yield
    finally:
        _ALLOWANCE.reset(token)
