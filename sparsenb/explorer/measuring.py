"""How long a session's call takes, and whether its results agree with sequential loops'.

A cell makes its own `first` call. All the rest is a job on the `runner`: `start_measuring` gives it
to a live explorer, and `measure` waits for it, for a page that cannot change later.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np

from sparsenb.backend.recording import CallRecorder
from sparsenb.backend.stopping import OutOfTime, checkpoint, time_limit
from sparsenb.explorer import runner
from sparsenb.explorer.agreement import Nudge, Reference, Verdict, compare
from sparsenb.explorer.kernel_session import KernelSession
from sparsenb.explorer.loops_session import LoopsSession
from sparsenb.explorer.session import Session
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError
from sparsenb.views.activity import Activity
from sparsenb.views.numerals import duration

SLOW = 0.2  # seconds; a longer call is timed once, and one ten times as long is not checked unasked
LIMIT = 2  # seconds for one run that the user did not ask for, or for one bar of a chart
ASKED_LIMIT = 30  # seconds for one that they did
SECONDS_TO_COMPILE = 10
_MOST_CALLS = 200

TimedCall = tuple[Any, float]  # what a call returned, and its time
CallFactory = Callable[[], Callable[[], Any]]  # does what should not be timed, and gives the call


@dataclass(frozen=True)
class Outcome:
    """A session's time, and whether its results agree with a sequential run's.

    `agrees` is None if there is no verdict. `note` is a sentence that says why not, or where the
    results differ. If `is_over`, the call was stopped after `seconds`.
    """

    seconds: float
    agrees: bool | None = None
    note: str = ""
    is_over: bool = False

    @property
    def time(self) -> str:
        """The time as text, such as "1.2 ms" or "over 2 s"."""
        return f"over {self.seconds:g} s" if self.is_over else duration(self.seconds)


def start_measuring(
    session: Session,
    on_update: Callable[[runner.Job[Outcome]], None],
    first: TimedCall | None = None,
    asked: bool = False,
) -> runner.Job[Outcome]:
    """Times and checks a session in the background. The job's `latest` result is the best.

    It goes on from the `first` call, if that was made. A user who `asked` will wait longer.
    """
    limit = ASKED_LIMIT if asked else LIMIT
    work = outcomes(session, first, limit, asked)
    return runner.submit(work, 3 * limit + SECONDS_TO_COMPILE, on_update)


def measure(
    session: Session, first: TimedCall | None = None, asked: bool = False, budget: float = LIMIT
) -> Outcome | None:
    """Times and checks a session, waiting at most `budget` seconds. It raises the call's error."""
    job = runner.finish(outcomes(session, first, budget, asked), budget)
    if job.error:
        raise job.error
    outcome = job.latest or (Outcome(first[1]) if first else None)
    if outcome and job.state == "out of time" and session.strategy != session.baseline:
        return replace(outcome, note=outcome.note or f"Not checked: that takes over {budget:g} s.")
    return outcome


def outcomes(
    session: Session, first: TimedCall | None, limit: float, asked: bool = False
) -> Iterator[Outcome]:
    """Yields the time, and then the time with a verdict. A run may take `limit` seconds."""
    compile_session(session)
    try:
        with time_limit(limit):
            returned, seconds = first or timed(session.ready())
    except OutOfTime:
        yield Outcome(limit, is_over=True)
        return
    if SLOW < seconds < limit and session.is_small:
        seconds = timed(session.ready())[1]  # the first call also compiled the operands' checks
    if seconds <= SLOW:
        seconds = median(repeat(session.ready, budget=0.01, least=7 if seconds < SLOW / 10 else 1))
    yield Outcome(seconds)
    if session.strategy != session.baseline and (asked or seconds <= 10 * SLOW):
        verdict = _check(session, returned, limit, asked)
        yield Outcome(seconds, verdict.agrees, verdict.note)


def compile_session(session: Session) -> None:
    """Compiles to machine code a stage at a time, so that a job can stop in between."""
    for part in session.scene.compilation.parts:
        for stage in ("lowered", "vectorized", "cfg", "machine", "native"):
            checkpoint()
            getattr(part.stages, stage)


def repeat(ready: CallFactory, budget: float, least: int = 1) -> list[float]:
    """The times of as many calls as fit in `budget` seconds."""
    seconds, deadline = list[float](), time.perf_counter() + budget
    while len(seconds) < least or (len(seconds) < _MOST_CALLS and time.perf_counter() < deadline):
        checkpoint()
        seconds.append(timed(ready())[1])
    return seconds


def timed(call: Callable[[], Any]) -> TimedCall:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def record_threads(session: Session, limit: float) -> Activity:
    """Records a few calls, and returns the fastest, which other programs disturbed least.

    A call is stopped after `limit` seconds.
    """
    compile_session(session)
    recorder = CallRecorder()
    best = recorder.record(session.ready(), limit)  # it may also compile checks and start threads
    tries, deadline = 1, time.perf_counter() + SLOW
    while tries < _MOST_CALLS and not best.was_stopped and time.perf_counter() < deadline:
        checkpoint()
        best = min(best, recorder.record(session.ready(), limit), key=lambda each: each.duration)
        tries += 1
    return Activity(best, session.threads, tries)


def _check(session: Session, returned: Any, limit: float, asked: bool) -> Verdict:
    reference, name = session.reference(), "a sequential run"
    try:
        if reference.is_bulky and not asked:
            return Verdict(None, f"Not checked: {name} is slow to compile.")
        compile_session(reference)
        with time_limit(limit):
            expected = reference.outputs(reference.ready()())
        return compare(session.outputs(returned), _rerunnable(reference, expected))
    except OutOfTime:
        return Verdict(None, f"Not checked: {name} takes over {limit:g} s.")
    except MemoryError:
        return Verdict(None, f"Not checked: {name} needs too much memory.")
    except SparseError as error:
        return Verdict(None, f"Not checked, since {name} fails. {error.message}")


def _rerunnable(session: Session, results: list[Stored]) -> Reference:
    if isinstance(session, KernelSession):
        tensors = {name: stored for name, stored in session.stored.items() if stored.shape}

        def rerun_kernel(nudge: Nudge) -> list[Stored]:
            nudged = {name: replace(t, values=nudge(t.values)) for name, t in tensors.items()}
            return session.outputs(session.kernel(**session.inputs | nudged))

        return Reference(results, [tensor.values for tensor in tensors.values()], rerun_kernel)
    assert isinstance(session, LoopsSession)

    def rerun_loops(nudge: Nudge) -> list[Stored]:
        given = tuple(nudge(np.asarray(v)) if np.ndim(v) else v for v in session.given)
        return session.outputs(replace(session, given=given).ready()())

    return Reference(results, [np.asarray(v) for v in session.given if np.ndim(v)], rerun_loops)
