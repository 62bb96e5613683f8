"""Clocks."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

# Short calls are timed in batches of about this many seconds, far above the clock's own cost.
BATCH = 2e-4


@dataclass(frozen=True)
class Entry:
    """One way to do a job. Only `call` is timed; `read` turns its result into NumPy or SciPy."""

    call: Callable
    read: Callable = lambda result: result


def once(call):
    """The seconds that a call takes, and its result."""
    start = perf_counter()
    result = call()
    return perf_counter() - start, result


def fastest(call, seconds):
    """The least time of a call, its result's release included, in about `seconds` of trying."""
    timer, deadline = timeit.Timer(call), perf_counter() + seconds
    best = timer.timeit(1)
    # The first call finds the caches full of another process's data, and may stall on fresh memory.
    owed = 0 if best > 1 else 1 if best > 0.02 else 3
    while owed > 0 or perf_counter() < deadline:
        count = max(1, int(BATCH / max(best, 1e-7)))
        best, owed = min(best, timer.timeit(count) / count), owed - 1
    return best
