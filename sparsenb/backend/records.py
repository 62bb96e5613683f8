"""The records that Python, kernels and the runtime share. Every field is a 64-bit word.

Generated functions return 0, or 1 if the call must stop. Their signatures are:

    main(context, slots)     a slot for each argument, then for each result: an array object,
                             or a scalar's bytes
    body(context, captured, first, last, results)
    combine(context, totals, partials)
"""

import ctypes
import os
import threading

from sparsenb.backend.cpython import immortal_memory, thread_key

SLOT_BYTES = 16
FUEL = 1 << 15  # loop iterations between two polls
MIN_SHARED_WORK = 1 << 14  # a loop with less is over before another thread could help
AFFINITY_BYTES = 128  # of C's `cpu_set_t`, which has a bit for each processor
MAX_THREADS = 1024
CACHE_LINE = 128  # or a pair of lines that are fetched together
FAILURE = ("site", "detail0", "detail1", "detail2")  # which `assert` failed, and on what
CALL, REGION, CHUNK = range(3)  # the kinds of `LogEvent`


def _words(*names: str) -> list[tuple[str, type]]:
    return [(name, ctypes.c_int64) for name in names]


class Context(ctypes.Structure):
    """The state of one thread during one call."""

    _fields_ = _words(
        "fuel",  # iterations left until the next poll
        "threads",
        "worker",
        "job",  # the job and chunk being run, if any
        "chunk",
        *FAILURE,
        # Only the calling thread has the rest.
        "kernel",  # the Python object that makes errors and unusual arrays
        "sites",  # a Row for each `alloc`
        "arrays",  # what each `alloc` has made
        "thread_state",  # Python's, while the GIL is released
        "signal_time",  # when to look for signals next
        "log",  # the `Log` that records this call, or 0
    )


class PoolJob(ctypes.Structure):
    """One run of a `launch`."""

    _fields_ = _words(
        "site",  # its number among the kernel's launches
        "body",
        "combine",
        "captured",
        "results",
        "results_size",
        "iterations",
        "work",
        "shares",
        "positions",  # the data of the array that guides the cuts, or 0
        "length",
        "stride",
        "itemsize",
        "lower",
        "step",
        # The pool fills in the rest.
        "threads",
        "participants",
        "chunks",
        "outcomes",
        "outcome_size",
        "failed",  # chunks after this one must stop
        "log",
    )


class ChunkOutcome(ctypes.Structure):
    """Whether a chunk was taken, and whether it failed. Its results follow in memory."""

    _fields_ = _words("claimed", *FAILURE)


class TypeRow(ctypes.Structure):
    """The type of an argument, a result or an allocation."""

    _fields_ = _words(
        "dtype",
        "kind",
        "itemsize",
        "rank",  # -1 for a scalar
        "flags",  # those that an array must have
        "zeroed",
        "numpy_type",  # the two classes of scalar that need no conversion
        "python_type",
        "lowest",  # the range of an integer; empty for other kinds
        "highest",
    )


class KernelTable(ctypes.Structure):
    """A kernel, as the call entry sees it. Its rows are arguments, then results, then sites."""

    _fields_ = _words("main", "rows", "arguments", "results", "sites")


class Mailbox(ctypes.Structure):
    """Passes jobs from a caller to one worker. Each of them sleeps on one of the locks."""

    _fields_ = [
        *_words("state", "job", "number", "wake", "done", "thread", "is_steered"),
        ("affinity", ctypes.c_char * AFFINITY_BYTES),  # the worker's own, while it `is_steered`
        ("narrowed", ctypes.c_char * AFFINITY_BYTES),
    ]


class Limits(ctypes.Structure):
    """When one thread's calls must stop. `stopping` gives a thread its own."""

    _fields_ = _words(
        "is_stopped",
        "deadline",  # as `time.perf_counter_ns` counts
        "error",  # the class of exception to raise
    )


class LogEvent(ctypes.Structure):
    """A stretch of one thread's time: a call, a parallel region in it, or a chunk of that."""

    _fields_ = _words(
        "kind",
        "subject",  # the address of a call's `main`, a region's site, or a chunk's number
        "start",  # as `time.perf_counter_ns` counts
        "end",
        # Only a chunk has the rest.
        "thread",
        "first",  # its iterations are `range(first, last)`
        "last",
        "entries",  # how many they span in the positions that guide the cuts, or -1
    )


class Log(ctypes.Structure):
    """Where one thread's calls put their `LogEvent`s. `recording` gives a thread its own."""

    _fields_ = _words(
        "events",
        "capacity",  # after these come spare slots, one for each thread, that take any more
        "count",  # of the events that began, even if they found no room
    )


class Shared(ctypes.Structure):
    """The state of the whole process."""

    _fields_ = [
        *_words(
            "main_thread",  # the only one that handles signals
            "quick_bytes",  # larger arrays are allocated by Python code
            "run_job",  # the pool's entry, once it is compiled
            "prepared",  # the most threads that the pool was asked for
            "workers",
            "busy",
            "last_finish",  # the time at which a job last ended
        ),
        ("mailboxes", ctypes.c_int64 * MAX_THREADS),
    ]


# There is one `Shared` record, and its address is built into the runtime's code.
SHARED_ADDRESS = immortal_memory(ctypes.sizeof(Shared))
SHARED = Shared.from_address(SHARED_ADDRESS)
SHARED.main_thread = threading.main_thread().ident
LIMITS_KEY = thread_key()  # for the address of a thread's `Limits`, if it has any
LOG_KEY = thread_key()  # and likewise its `Log`


def _forget_other_threads() -> None:
    """Only the thread that forked lives on in the child, and it becomes the main thread."""
    SHARED.main_thread = threading.get_ident()
    SHARED.prepared = SHARED.workers = SHARED.busy = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
