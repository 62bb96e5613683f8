"""What a running kernel can ask for. Each service returns 0 on success, unless it says otherwise.

A call starts with the GIL. It lets go at its first poll or launch, so a tiny call never does.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import sizeof

from sparsenb.backend.records import (
    LIMITS_KEY,
    MIN_SHARED_WORK,
    REGION,
    SHARED_ADDRESS,
    Context,
    Limits,
    Log,
    LogEvent,
    PoolJob,
    Shared,
    TypeRow,
)
from sparsenb.backend.runtime.words import Operand, Variable, View, Word, WordBuilder

INTERRUPTED = -1  # as `PoolJob.failed`, it comes before every chunk
_SIGNAL_PERIOD_NS = 50_000_000  # long beside the 5 ms that waiting for the GIL can take
_MAX_QUICK_SIZE = 1 << 30


def hold_gil(code: WordBuilder, context: View) -> None:
    state = context.thread_state
    with code.if_(state != 0):
        code.call("PyEval_RestoreThread", state)
        context.thread_state = 0


def release_gil(code: WordBuilder, context: View) -> None:
    with code.if_(context.thread_state == 0):
        context.thread_state = code.call("PyEval_SaveThread")


def poll(code: WordBuilder, address: Word) -> int:
    """Checks for failures, deadlines and interrupts. Gives 1 if this thread should stop."""
    context = code.view(Context, address)
    job = code.view(PoolJob, context.job)
    with code.if_(job.address != 0):
        code.return_if(code.atomic_load(job.address_of("failed")) < context.chunk, 1)
    code.return_if(context.kernel == 0, 0)
    release_gil(code, context)
    limits = code.view(Limits, code.call("PyThread_tss_get", LIMITS_KEY))
    with code.if_(limits.address != 0):
        is_stopped = code.atomic_load(limits.address_of("is_stopped")) != 0
        with code.if_(is_stopped | (clock(code) >= limits.deadline)):
            hold_gil(code, context)
            code.call("PyErr_SetNone", limits.error)
            release_gil(code, context)
            _stop_workers(code, job)
            code.return_(1)

    main_thread = code.view(Shared, SHARED_ADDRESS).main_thread
    code.return_if(code.call("PyThread_get_thread_ident") != main_thread, 0)

    now, due = clock(code), context.signal_time
    code.return_if(now < due, 0)
    context.signal_time = now + _SIGNAL_PERIOD_NS
    code.return_if(due == 0, 0)
    hold_gil(code, context)
    raised = code.call("PyErr_CheckSignals")
    release_gil(code, context)
    code.return_if(raised == 0, 0)
    _stop_workers(code, job)
    return 1


def _stop_workers(code: WordBuilder, job: View) -> None:
    with code.if_(job.address != 0):
        code.atomic("min", job.address_of("failed"), INTERRUPTED)


def clock(code: WordBuilder) -> Word:
    """Reads the clock, in nanoseconds."""
    time = code.stack(8)
    code.call("clock", time)
    return code.load(time)


@contextmanager
def logged(
    code: WordBuilder, log: Word, kind: int, subject: Word, thread: Operand = 0
) -> Iterator[View]:
    """Records the code inside as an `LogEvent`. If `log` is 0, so is the event's address."""
    address = Variable(code, 0)
    with code.if_(log != 0):
        address.set(code.call("sparsenb.begin_event", log, kind, subject, thread))
    event = code.view(LogEvent, address.get())
    yield event
    with code.if_(log != 0):
        event.end = clock(code)


def begin_event(code: WordBuilder, address: Word, kind: Word, subject: Word, thread: Word) -> Word:
    """Gives the address of the log's next event, which starts now."""
    log = code.view(Log, address)
    number = code.atomic("add", log.address_of("count"), 1)
    slot = code.select(number < log.capacity, number, log.capacity + thread)
    event = code.view(LogEvent, log.events + slot * sizeof(LogEvent))
    event.kind, event.subject, event.thread, event.start = kind, subject, thread, clock(code)
    return event.address


def allocate(code: WordBuilder, address: Word, site: Word, shape: Word) -> Word:
    """Gives a new array, which the entry will release, or 0 with an exception set."""
    context = code.view(Context, address)
    row = code.view(TypeRow, context.sites + site * sizeof(TypeRow))
    hold_gil(code, context)
    array = Variable(code, 0)
    with code.if_(_byte_count(code, row, shape) < code.view(Shared, SHARED_ADDRESS).quick_bytes):
        code.call("Py_IncRef", row.dtype)  # NumPy takes this reference
        for function, zeroed in (("PyArray_Empty", 0), ("PyArray_Zeros", 1)):
            with code.if_(row.zeroed == zeroed):
                array.set(code.call(function, row.rank, shape, row.dtype, 0))
    with code.if_(array.get() == 0):
        # Large, absurd and failed requests go to Python code, which can explain a refusal.
        code.call("PyErr_Clear")
        array.set(code.call_method(context.kernel, "allocate", "LL", site, shape))
    code.store(context.arrays + site * 8, array.get())
    return array.get()


def _byte_count(code: WordBuilder, row: View, shape: Word) -> Word:
    """An array's size in bytes. It saturates at a large number if an extent is huge or negative."""
    total = Variable(code, row.itemsize)
    with code.for_(0, row.rank) as axis:
        size = code.load(shape + axis * 8)
        size = code.select(size < 0, _MAX_QUICK_SIZE, code.min(size, _MAX_QUICK_SIZE))
        total.set(code.min(total.get() * code.max(size, 1), _MAX_QUICK_SIZE))
    return total.get()


def launch(code: WordBuilder, address: Word, job: Word) -> Word:
    """Runs a job on the pool, which Python code builds and grows when it is first needed."""
    context, shared = code.view(Context, address), code.view(Shared, SHARED_ADDRESS)
    threads = code.select(code.view(PoolJob, job).work < MIN_SHARED_WORK, 1, context.threads)
    with code.if_(code.atomic_load(shared.address_of("prepared")) < threads):
        hold_gil(code, context)
        none = code.call_method(context.kernel, "prepare_pool", "L", threads)
        code.return_if(none == 0, 1)
        code.call("Py_DecRef", none)
    code.view(PoolJob, job).log = context.log
    with logged(code, context.log, REGION, code.view(PoolJob, job).site):
        return code.call(shared.run_job, address, job, threads)
