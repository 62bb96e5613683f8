"""Starts the thread pool's workers, which run the machine code of `runtime/workers.py`."""

import ctypes
import threading

import numpy as np

from sparsenb.backend import cpython
from sparsenb.backend.processors import processors
from sparsenb.backend.records import (
    CACHE_LINE,
    MAX_THREADS,
    SHARED,
    SHARED_ADDRESS,
    Mailbox,
    PoolJob,
    Shared,
)
from sparsenb.backend.runtime.build import pool_addresses
from sparsenb.support.process import USING_LLVM


def prepare(threads: int) -> None:
    """Starts workers for a call on `threads` threads; never more than it has processors."""
    with USING_LLVM:
        SHARED.run_job = pool_addresses()["sparsenb.run_job"]
        try:
            while SHARED.workers + 1 < min(threads, processors()):
                _start_worker(SHARED.workers + 1)
        except RuntimeError:
            pass  # No more threads can start. Those that exist will run all the chunks.
        _publish("prepared", max(SHARED.prepared, threads))


def chunk_bounds(
    iterations: int,
    threads: int,
    positions: np.ndarray | None = None,
    work: int | None = None,
    shares: int = 0,
) -> list[int]:
    """Where the pool cuts a loop from 0 to `iterations`, with both ends. It asks the pool's code.

    `work` is the loop's estimate, which is taken to be large if it is not given.
    """
    job = PoolJob(iterations=iterations, threads=min(threads, MAX_THREADS), shares=shares, step=1)
    job.work = 2**62 if work is None else work
    if positions is not None:
        positions = np.ascontiguousarray(positions, np.int64)
        job.positions, job.length = positions.ctypes.data, positions.size
        job.stride = job.itemsize = positions.itemsize
    job.chunks = _pool_function("count_chunks", 1)(ctypes.addressof(job))
    cut = _pool_function("cut", 2)
    return [cut(ctypes.addressof(job), chunk) for chunk in range(job.chunks + 1)]


def _start_worker(number: int) -> None:
    # The padding keeps other data off the cache line that the worker spins on.
    address = cpython.immortal_memory(2 * CACHE_LINE + ctypes.sizeof(Mailbox)) + CACHE_LINE
    mailbox = Mailbox.from_address(address)
    mailbox.number, mailbox.wake, mailbox.done = number, cpython.held_lock(), cpython.held_lock()
    serve = _pool_function("serve", 1)
    thread = threading.Thread(target=serve, args=[address], name=f"sparsenb-{number}", daemon=True)
    thread.start()
    mailbox.thread = thread.native_id
    SHARED.mailboxes[number] = address
    _publish("workers", number)


def _publish(field: str, value: int) -> None:
    """Sets a field of `SHARED`, so that whoever sees it also sees what was stored before.

    A running call reads these without the GIL, and on ARM a plain store may overtake earlier ones.
    """
    _pool_function("publish", 2)(SHARED_ADDRESS + getattr(Shared, field).offset, value)


def _pool_function(name: str, arity: int) -> ctypes._CFunctionType:
    """A function of the pool's machine code. ctypes releases the GIL while it runs."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)
    return prototype(pool_addresses()[f"sparsenb.{name}"])
