"""Records what the threads do during a call: which chunk each one runs, and when.

The runtime writes the events, so a kernel runs the same machine code whether or not it is recorded.
A parallel loop that is all one chunk never reaches the runtime, and has no events.
"""

import ctypes
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from sparsenb.backend import cpython
from sparsenb.backend.native import launches_of
from sparsenb.backend.records import CALL, CHUNK, LOG_KEY, MAX_THREADS, Log, LogEvent
from sparsenb.backend.stopping import OutOfTime, time_limit
from sparsenb.ir.core import Op

CAPACITY = 1 << 16  # events


@dataclass(frozen=True)
class Recording:
    """One call. Times are in nanoseconds from its start.

    `events` has the fields of `LogEvent`. A region follows its call, and a chunk its region. They
    are complete up to `recorded`, which is less than `duration` if the log filled up. `launches`
    has those of each kernel that ran, by the subject of its events.
    """

    events: np.ndarray
    recorded: int
    duration: int
    was_stopped: bool
    launches: dict[int, list[Op]]


class CallRecorder:
    """Records calls. It reuses one log, so that they follow each other as closely as timed ones."""

    def __init__(self) -> None:
        # Filled now, so that no page is first touched in the middle of a call.
        self._events = np.ones(CAPACITY + MAX_THREADS, np.dtype(LogEvent))
        self._log = Log(events=self._events.ctypes.data, capacity=CAPACITY)

    def record(self, call: Callable[[], object], limit: float) -> Recording:
        """Runs `call` on this thread, and stops it after `limit` seconds."""
        self._log.count, was_stopped = 0, True
        with suppress(OutOfTime), time_limit(limit):
            start = time.perf_counter_ns()
            try:
                cpython.set_for_thread(LOG_KEY, ctypes.addressof(self._log))
                call()
                was_stopped = False
            finally:
                duration = time.perf_counter_ns() - start
                cpython.set_for_thread(LOG_KEY, 0)
        events = self._events[: min(self._log.count, CAPACITY)].copy()
        events["start"] -= start
        events["end"] -= start
        recorded = duration
        if self._log.count > CAPACITY:
            last = np.flatnonzero(events["kind"] != CHUNK)[-1]  # some of its chunks may be missing
            events, recorded = events[:last], int(events["start"][last])
        kernels = events["subject"][events["kind"] == CALL].tolist()
        launches = {address: launches_of(address) for address in kernels}
        return Recording(events, recorded, duration, was_stopped, launches)
