"""Cuts a job into chunks, runs them and merges their results.

The cuts depend only on the job and the thread count. Timing decides which thread runs a chunk,
which cannot be seen in the results, because each chunk has an `Outcome` of its own.
"""

from ctypes import sizeof

from sparsenb.backend.records import CHUNK, FAILURE, MIN_SHARED_WORK, Context, Job, Outcome
from sparsenb.backend.runtime.services import logged
from sparsenb.backend.runtime.words import Code, Variable, View, Word

_CHUNKS_PER_THREAD = 8
_ROW_WEIGHT = 12  # starting a row, and guessing wrongly where it ends, cost about so many entries
_MIN_CHUNK_WORK = MIN_SHARED_WORK // 4


def count_chunks(code: Code, address: Word) -> Word:
    job = code.view(Job, address)
    threads = job.threads
    code.return_if(job.shares != 0, job.shares)
    code.return_if((threads == 1) | (job.work < MIN_SHARED_WORK), 1)
    # Starting a chunk takes a third of a microsecond, so a short job has one for each thread.
    each = code.min(job.work // (threads * MIN_SHARED_WORK), _CHUNKS_PER_THREAD)
    chunks = code.select(each > 0, each * threads, code.min(job.work // _MIN_CHUNK_WORK, threads))
    return code.max(code.min(chunks, job.iterations), 1)


def cut(code: Code, address: Word, chunk: Word) -> Word:
    """The first iteration of a chunk: the first at which its share of the weight has gone by.

    A binary search gives answers that rise with its goal even if the array is out of order, so
    corrupt positions still give a partition.
    """
    job = code.view(Job, address)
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


def _share(code: Code, total: Word, part: Word, parts: Word) -> Word:
    """total * part / parts, without overflow."""
    return total // parts * part + total % parts * part // parts


def weight(code: Code, address: Word, iteration: Word) -> Word:
    """The work before an iteration, counted in stored entries."""
    job = code.view(Job, address)
    code.return_if(job.length == 0, iteration)
    row, position = _segment(code, job, iteration)
    return position + row * _ROW_WEIGHT


def _segment(code: Code, job: View, iteration: Word) -> tuple[Word, Word]:
    """The number of the segment that an iteration walks, and the position at which it starts."""
    at = code.max(code.min(job.lower + iteration * job.step, job.length - 1), 0)
    position = Variable(code, 0)
    for size in (1, 2, 4, 8):
        with code.if_(job.itemsize == size):
            position.set(code.load(job.positions + at * job.stride, size))
    return at, position.get()


def run_chunks(code: Code, address: Word, participant: Word) -> None:
    """Runs this thread's own stretch of chunks, then helps the others from their far ends.

    So while the threads keep pace, each meets the same data in its cache on every call.
    """
    context = code.view(Context, address)
    job = code.view(Job, context.job)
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
            results = outcome.address + sizeof(Outcome)
            with logged(code, job.log, CHUNK, chunk, participant) as event:
                stopped = code.call(job.body, address, job.captured, first, last, results)
            with code.if_(job.log != 0):
                _describe_chunk(code, event, job, first, last)
            with code.if_(stopped != 0):
                _copy_failure(outcome, context)
                code.atomic("min", job.address_of("failed"), chunk)
    context.chunk = context.worker = 0


def _describe_chunk(code: Code, event: View, job: View, first: Word, last: Word) -> None:
    event.first, event.last, event.entries = first, last, -1
    with code.if_(job.positions != 0), code.if_((job.length != 0) & (job.step == 1)):
        event.entries = _segment(code, job, last)[1] - _segment(code, job, first)[1]


def merge_outcomes(code: Code, address: Word, job_address: Word) -> int:
    """Combines the results in order, or reports the failure that one thread would meet first."""
    context, job = code.view(Context, address), code.view(Job, job_address)
    failed = job.failed
    with code.if_(failed < job.chunks):
        _copy_failure(context, _outcome(code, job, code.max(failed, 0)))
        code.return_(1)
    code.return_if(job.combine == 0, 0)
    code.copy(job.results, job.outcomes + sizeof(Outcome), job.results_size)
    with code.for_(1, job.chunks) as chunk:
        partials = _outcome(code, job, chunk).address + sizeof(Outcome)
        code.return_if(code.call(job.combine, address, job.results, partials) != 0, 1)
    return 0


def _outcome(code: Code, job: View, chunk: Word) -> View:
    return code.view(Outcome, job.outcomes + chunk * job.outcome_size)


def _copy_failure(target: View, source: View) -> None:
    for name in FAILURE:
        setattr(target, name, getattr(source, name))
