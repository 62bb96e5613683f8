"""Lowers the memory limit for one thread's work, and leaves the other threads' as it is."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ALLOWANCE = ContextVar("allowance", default=sys.maxsize)  # in bytes


@contextmanager
def memory_allowance(size: int) -> Iterator[None]:
    """Inside it, `memory_limit` is at most `size`."""
    token = ALLOWANCE.set(size)
    try:
        yield
    finally:
        ALLOWANCE.reset(token)
