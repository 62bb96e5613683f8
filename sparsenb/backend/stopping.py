"""Stops a thread's machine code, from another thread or at a deadline.

Every loop polls the runtime now and then (see `codegen.loops`). On a thread that has a `Stopper`,
a poll also reads its `Limits`, and once they are passed it stops the pool's workers and raises
`Stopped` from the call. Python code on that thread calls `checkpoint` between its steps.
"""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sparsenb.backend import cpython
from sparsenb.backend.records import LIMITS_KEY, Limits

_NEVER = 2**63 - 1


class Stopped(BaseException):
    """The work must end. Like an interrupt, it passes through `except Exception`."""


class OutOfTime(Exception):
    """A `time_limit` ran out."""


class _Thread(threading.local):
    stopper: Stopper | None = None


_this_thread = _Thread()


class Stopper:
    """Stops a thread's work. One thread runs code inside `watching`, and any may call `stop`."""

    def __init__(self) -> None:
        self.limits = Limits(deadline=_NEVER, error=id(Stopped))

    def stop(self) -> None:
        """Asks the code to stop, and does not wait for it."""
        self.limits.is_stopped = 1

    def stop_after(self, seconds: float) -> None:
        """Brings the deadline forward to `seconds` from now, unless it is sooner already."""
        due = time.perf_counter_ns() + seconds * 1e9
        self.limits.deadline = int(min(self.limits.deadline, due))

    @property
    def is_due(self) -> bool:
        return bool(self.limits.is_stopped) or time.perf_counter_ns() >= self.limits.deadline

    @contextmanager
    def watching(self) -> Iterator[None]:
        outer = _this_thread.stopper
        try:
            _install(self)
            yield
        finally:
            _install(outer)


def checkpoint() -> None:
    """Raises `Stopped` if this thread's work must end."""
    if _this_thread.stopper and _this_thread.stopper.is_due:
        raise Stopped


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Stops the code inside after `seconds`, with `OutOfTime`. Any limit around it still holds."""
    stopper = _this_thread.stopper or Stopper()
    outer_deadline = stopper.limits.deadline
    try:
        with stopper.watching():
            stopper.stop_after(seconds)
            yield
    except Stopped:
        stopper.limits.deadline = outer_deadline
        checkpoint()
        raise OutOfTime from None
    finally:
        stopper.limits.deadline = outer_deadline


def _install(stopper: Stopper | None) -> None:
    _this_thread.stopper = stopper
    cpython.set_for_thread(LIMITS_KEY, ctypes.addressof(stopper.limits) if stopper else 0)
