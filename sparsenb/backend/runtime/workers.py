"""The thread pool's machine code: it cuts a job into chunks, runs them and merges their results.

The cuts depend only on the job and the thread count. Timing decides which thread runs a chunk,
which cannot be seen in the results, because each chunk has a `ChunkOutcome` of its own.

A caller offers a job to a worker through its mailbox, which is in one of five states:

    ASLEEP <-- IDLE --> OFFERED --> BUSY --> IDLE        the worker starts, and finishes
       |         ^         |          |
       |         +---------+          +--> AWAITED       the caller takes back, or sleeps
       +--> OFFERED, with a wake-up

Whoever waits spins for a while first, since waking a thread takes far longer than a small job.

Every change of state is a sequentially consistent atomic, so plain loads and stores do for the
rest, on any processor. A worker that takes an offer sees the job that was written before it, and a
caller that finds a worker no longer BUSY sees all that the worker wrote.
"""

from collections.abc import Callable
from ctypes import sizeof

from sparsenb.backend.records import (
    CACHE_LINE,
    CHUNK,
    FAILURE,
    FUEL,
    MIN_SHARED_WORK,
    SHARED_ADDRESS,
    ChunkOutcome,
    Context,
    Mailbox,
    PoolJob,
    Shared,
)
from sparsenb.backend.runtime.placement import restore_affinity, steer_away
from sparsenb.backend.runtime.services import clock, hold_gil, logged, release_gil
from sparsenb.backend.runtime.words import Variable, View, Word, WordBuilder

_IDLE, _ASLEEP, _OFFERED, _BUSY, _AWAITED = range(5)
_CHUNKS_PER_THREAD = 8
_ROW_WEIGHT = 8  # starting a row, and guessing wrongly where it ends, cost about so many entries
_MIN_CHUNK_WORK = MIN_SHARED_WORK // 4
_SPINS = 10_000  # a pause takes 10 to 40 ns
_AWAKE_NS = 200_000
_WORTH_WAKING = 1 << 17  # less work is over before a sleeping worker could help
_NAP_MICROSECONDS = 20_000
_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",  # `yield` takes no time on most cores
}


def run_job(code: WordBuilder, address: Word, job_address: Word, threads: Word) -> Word:
    """Runs a job on at most `threads` threads, of which the caller's is one."""
    context, job = code.view(Context, address), code.view(PoolJob, job_address)
    shared = code.view(Shared, SHARED_ADDRESS)
    job.threads = context.threads
    job.failed = job.chunks = chunks = code.call("sparsenb.count_chunks", job_address)
    job.outcome_size = (job.results_size + (sizeof(ChunkOutcome) + CACHE_LINE - 1)) & -CACHE_LINE
    job.outcomes = code.call("PyMem_RawCalloc", chunks, job.outcome_size)
    with code.if_(job.outcomes == 0):
        hold_gil(code, context)
        code.call("PyErr_NoMemory")
        code.return_(1)

    # This thread runs the same chunks alone if another caller has the workers, or if they sleep
    # and the job is short. Short jobs that come in quick succession do wake them.
    job.participants = 1
    wanted = code.min(code.min(threads, chunks), code.atomic_load(shared.address_of("workers")) + 1)
    recent = clock(code) - code.atomic_load(shared.address_of("last_finish")) < _AWAKE_NS
    worthwhile = (wanted > 1) & (recent | (job.work >= _WORTH_WAKING))
    with code.if_(worthwhile), code.if_(code.replace(shared.address_of("busy"), 0, 1)):
        job.participants = wanted
    with code.for_(1, job.participants) as number:
        _offer(code, _mailbox(code, shared, number), job)
    with code.if_(threads > 1):
        release_gil(code, context)

    context.job = job_address
    code.call("sparsenb.run_chunks", address, 0)
    with code.for_(1, job.participants) as number:
        _recall(code, _mailbox(code, shared, number), context)
    context.job = 0
    code.atomic("xchg", shared.address_of("last_finish"), clock(code))
    with code.if_(job.participants > 1):
        code.atomic("xchg", shared.address_of("busy"), 0)
    stopped = code.call("sparsenb.merge_outcomes", address, job_address)
    code.call("PyMem_RawFree", job.outcomes)
    return stopped


def serve(code: WordBuilder, address: Word) -> None:
    """A worker's main loop: waits for a job, runs chunks of it, and waits again."""
    mailbox, context = code.view(Mailbox, address), code.view(Context, code.stack(sizeof(Context)))
    state = mailbox.address_of("state")
    with code.while_(lambda: code.word(0) == 0):
        spun_out = _spin_while(code, lambda: code.atomic_load(state) == _IDLE)
        with code.if_(spun_out), code.if_(code.replace(state, _IDLE, _ASLEEP)):
            code.call("PyThread_acquire_lock", mailbox.wake, 1)
            restore_affinity(code, mailbox)
        with code.if_(code.replace(state, _OFFERED, _BUSY)):
            context.job = mailbox.job
            context.threads = code.view(PoolJob, mailbox.job).threads
            context.fuel = FUEL
            code.call("sparsenb.run_chunks", context.address, mailbox.number)
            with code.if_(code.atomic("xchg", state, _IDLE) == _AWAITED):
                code.call("PyThread_release_lock", mailbox.done)


def publish(code: WordBuilder, address: Word, value: Word) -> None:
    """An atomic store, which Python cannot make itself."""
    code.atomic("xchg", address, value)


def _mailbox(code: WordBuilder, shared: View, number: Word) -> View:
    return code.view(Mailbox, code.load(shared.address_of("mailboxes") + number * 8))


def _offer(code: WordBuilder, mailbox: View, job: View) -> None:
    mailbox.job = job.address
    with code.if_(code.atomic("xchg", mailbox.address_of("state"), _OFFERED) == _ASLEEP):
        steer_away(code, mailbox)
        code.call("PyThread_release_lock", mailbox.wake)


def _recall(code: WordBuilder, mailbox: View, context: View) -> None:
    """Takes the offer back, or waits for the worker while listening for interrupts."""
    state = mailbox.address_of("state")
    code.replace(state, _OFFERED, _IDLE)
    _spin_while(code, lambda: code.atomic_load(state) == _BUSY)

    def times_out() -> Word:
        return code.call("PyThread_acquire_lock_timed", mailbox.done, _NAP_MICROSECONDS, 0) == 0

    with code.if_(code.replace(state, _BUSY, _AWAITED)), code.while_(times_out):
        code.call("sparsenb.poll", context.address)


def _spin_while(code: WordBuilder, waiting: Callable[[], Word]) -> Word:
    """Spins for a limited time while `waiting` holds. Returns whether it gave up."""
    spins = Variable(code, 0)
    with code.while_(lambda: waiting() & (spins.get() < _SPINS)):
        if code.module.architecture in _PAUSES:
            code.writer.do(_PAUSES[code.module.architecture])
        spins.set(spins.get() + 1)
    return spins.get() == _SPINS


def count_chunks(code: WordBuilder, address: Word) -> Word:
    """The number of chunks to cut a job into."""
    job = code.view(PoolJob, address)
    threads = job.threads
    code.return_if(job.shares != 0, job.shares)
    code.return_if((threads == 1) | (job.work < MIN_SHARED_WORK), 1)
    # Starting a chunk takes a third of a microsecond, so a short job has one for each thread.
    each = code.min(job.work // (threads * MIN_SHARED_WORK), _CHUNKS_PER_THREAD)
    chunks = code.select(each > 0, each * threads, code.min(job.work // _MIN_CHUNK_WORK, threads))
    return code.max(code.min(chunks, job.iterations), 1)


def cut(code: WordBuilder, address: Word, chunk: Word) -> Word:
    """The first iteration of a chunk: the first at which its share of the weight has gone by.

    A binary search gives answers that rise with its goal even if the array is out of order, so
    corrupt positions still give a partition.
    """
    job = code.view(PoolJob, address)
    iterations, chunks = job.iterations, job.chunks
    code.return_if(chunk == 0, 0)
    code.return_if(chunk == chunks, iterations)
    code.return_if(job.positions == 0, _share(code, iterations, chunk, chunks))
    start = code.call("sparsenb.weight", address, 0)
    total = code.max(code.call("sparsenb.weight", address, iterations) - start, 0)
    goal = _share(code, total, chunk, chunks)
    low, high = Variable(code, 0), Variable(code, iterations)
    with code.while_(lambda: low.get() < high.get()):
        middle = low.get() + (high.get() - low.get()) // 2
        reached = code.call("sparsenb.weight", address, middle) - start >= goal
        high.set(code.select(reached, middle, high.get()))
        low.set(code.select(reached, low.get(), middle + 1))
    return low.get()


def _share(code: WordBuilder, total: Word, part: Word, parts: Word) -> Word:
    """total * part / parts, without overflow."""
    return total // parts * part + total % parts * part // parts


def weight(code: WordBuilder, address: Word, iteration: Word) -> Word:
    """The work before an iteration, counted in stored entries."""
    job = code.view(PoolJob, address)
    code.return_if(job.length == 0, iteration)
    row, position = _segment(code, job, iteration)
    return position + row * _ROW_WEIGHT


def _segment(code: WordBuilder, job: View, iteration: Word) -> tuple[Word, Word]:
    """The number of the segment that an iteration walks, and the position at which it starts."""
    at = code.max(code.min(job.lower + iteration * job.step, job.length - 1), 0)
    position = Variable(code, 0)
    for size in (1, 2, 4, 8):
        with code.if_(job.itemsize == size):
            position.set(code.load(job.positions + at * job.stride, size))
    return at, position.get()


def run_chunks(code: WordBuilder, address: Word, participant: Word) -> None:
    """Runs this thread's own stretch of chunks, then helps the others from their far ends.

    So while the threads keep pace, each meets the same data in its cache on every call.
    """
    context = code.view(Context, address)
    job = code.view(PoolJob, context.job)
    chunks, participants = job.chunks, job.participants
    start, end = (number * chunks // participants for number in (participant, participant + 1))
    with code.for_(0, chunks) as turn:
        chunk = code.select(turn < end - start, start + turn, (end + chunks - 1 - turn) % chunks)
        outcome = _outcome(code, job, chunk)
        wanted = code.atomic_load(job.address_of("failed")) > chunk
        free = code.atomic_load(outcome.address_of("claimed")) == 0
        with code.if_(wanted & free), code.if_(code.replace(outcome.address_of("claimed"), 0, 1)):
            context.chunk = chunk
            context.worker = code.select(job.shares != 0, chunk, participant)
            first, last = (code.call("sparsenb.cut", job.address, n) for n in (chunk, chunk + 1))
            results = outcome.address + sizeof(ChunkOutcome)
            with logged(code, job.log, CHUNK, chunk, participant) as event:
                stopped = code.call(job.body, address, job.captured, first, last, results)
            with code.if_(job.log != 0):
                _describe_chunk(code, event, job, first, last)
            with code.if_(stopped != 0):
                _copy_failure(outcome, context)
                code.atomic("min", job.address_of("failed"), chunk)
    context.chunk = context.worker = 0


def _describe_chunk(code: WordBuilder, event: View, job: View, first: Word, last: Word) -> None:
    event.first, event.last, event.entries = first, last, -1
    with code.if_(job.positions != 0), code.if_((job.length != 0) & (job.step == 1)):
        event.entries = _segment(code, job, last)[1] - _segment(code, job, first)[1]


def merge_outcomes(code: WordBuilder, address: Word, job_address: Word) -> int:
    """Combines the results in order, or reports the failure that one thread would meet first."""
    context, job = code.view(Context, address), code.view(PoolJob, job_address)
    failed = job.failed
    with code.if_(failed < job.chunks):
        _copy_failure(context, _outcome(code, job, code.max(failed, 0)))
        code.return_(1)
    code.return_if(job.combine == 0, 0)
    code.copy(job.results, job.outcomes + sizeof(ChunkOutcome), job.results_size)
    with code.for_(1, job.chunks) as chunk:
        partials = _outcome(code, job, chunk).address + sizeof(ChunkOutcome)
        code.return_if(code.call(job.combine, address, job.results, partials) != 0, 1)
    return 0


def _outcome(code: WordBuilder, job: View, chunk: Word) -> View:
    return code.view(ChunkOutcome, job.outcomes + chunk * job.outcome_size)


def _copy_failure(target: View, source: View) -> None:
    for name in FAILURE:
        setattr(target, name, getattr(source, name))
