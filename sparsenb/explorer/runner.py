"""The background runner. Every run but a cell's own is a job here, so the notebook never blocks.

A job's work is an iterator, usually a generator, and each value that it yields is a result:

    def work():
        for variant in variants:
            yield time_of(variant)

    job = submit(work(), budget=10, on_update=lambda job: draw(job.results, job.state))
    job.cancel()                      # what a Cancel button does
    job = finish(work(), budget=2)    # blocks for at most 2 s: for a page with no kernel behind it
    wait()                            # until every job has ended: for tests

Jobs run on one thread, one at a time and in order, so that none disturbs another's timing. The
thread exists only while there are jobs.

Stopping   A job ends when it is cancelled, or `budget` seconds after it started. Machine code
           stops within milliseconds. Python code stops at its next `yield` or
           `backend.stopping.checkpoint()`, and `time_limit` there bounds one step of a job.
Cells      A cell that starts cancels every job, and so has the whole thread pool. Jobs that a cell
           submits start when it ends, or as soon as something waits for one.
Updates    `on_update(job)` is called when the job starts, after each result, and when it ends. It
           runs on the runner's thread, or on the one that cancels. Calls for one job never
           overlap, and the last sees its final state. A job that has ended gets no more results.
Memory     An array of more than a sixteenth of the memory is refused, with `TooLargeError`.
Processes  Exit cancels every job, and a forked child has none.
"""

import atexit
import contextvars
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Literal

from sparsenb.backend.stopping import Stopped, Stopper, checkpoint
from sparsenb.storage.memory import memory_allowance, memory_limit

State = Literal["waiting", "running", "done", "cancelled", "out of time", "failed"]

_MEMORY_SHARE = 16  # a run may hold several arrays, and the user's own data needs the rest
_SECONDS_TO_STOP = 0.25  # machine code is far quicker, and Python code does not hold the pool
_NO_MORE: Any = object()


class Job[Result]:
    """Work for the background. `results` grows as it yields them, and `error` is what it raised."""

    def __init__(
        self, work: Iterator[Result], budget: float, on_update: Callable[[Job[Result]], None]
    ) -> None:
        self.budget = budget
        self.state: State = "waiting"
        self.results: tuple[Result, ...] = ()
        self.error: Exception | None = None
        self._work, self._on_update = work, on_update
        self._stopper, self._context = Stopper(), contextvars.copy_context()
        self._changing, self._reporting = threading.Lock(), threading.Lock()
        self._is_unreported = False

    @property
    def is_active(self) -> bool:
        return self.state in ("waiting", "running")

    @property
    def latest(self) -> Result | None:
        return self.results[-1] if self.results else None

    def cancel(self) -> None:
        """Ends the job at once, unless it has ended. Its results so far are kept."""
        self._stopper.stop()
        self._change("cancelled")

    def wait(self, timeout: float | None = None) -> bool:
        """Blocks until the job has ended and said so. False if `timeout` seconds pass first."""
        return _runner.wait(lambda jobs: self not in jobs, timeout)

    def _run(self) -> None:
        self._stopper.stop_after(self.budget)
        self._change("running")
        try:
            while self.is_active and (result := self._next()) is not _NO_MORE:
                self._change("running", result)
            self._change("done")
        except Stopped:
            self._change("cancelled" if self._stopper.limits.is_stopped else "out of time")
        except Exception as error:
            self.error = error.with_traceback(None)  # its frames would keep the run's arrays
            self._change("failed")
        finally:
            self._work = iter(())

    def _next(self) -> Result:
        """Computes one result under the time and memory limits. `on_update` is free of them."""
        with self._stopper.watching(), memory_allowance(memory_limit() // _MEMORY_SHARE):
            checkpoint()
            return next(self._work, _NO_MORE)

    def _change(self, state: State, *results: Result) -> None:
        with self._changing:
            if not self.is_active:
                return
            self.state, self.results = state, self.results + results
        self._report()

    def _report(self) -> None:
        """Calls `on_update`, or leaves that to a thread that is in it already, so neither waits."""
        self._is_unreported = True
        while self._is_unreported and self._reporting.acquire(blocking=False):
            try:
                self._is_unreported = False
                self._on_update(self)
            except Exception:
                logging.getLogger(__name__).exception("A job's update could not be shown.")
            finally:
                self._reporting.release()


def submit[Result](
    work: Iterator[Result],
    budget: float,
    on_update: Callable[[Job[Result]], None] = lambda job: None,
) -> Job[Result]:
    """Queues `work` for the background, where it may run for `budget` seconds."""
    job = Job(work, budget, on_update)
    _follow_cells()
    _runner.add(job)
    return job


def finish[Result](work: Iterator[Result], budget: float) -> Job[Result]:
    """Runs `work` and waits for it, for at most `budget` seconds. The job has then ended."""
    job = submit(work, budget)
    try:
        if not job.wait(budget):
            job._change("out of time")
    finally:
        job.cancel()
    return job


def wait(timeout: float | None = None) -> bool:
    """Blocks until there are no jobs. False if `timeout` seconds pass first."""
    return _runner.wait(lambda jobs: not jobs, timeout)


def cancel_all() -> None:
    """Cancels every job, and gives the one that is running a moment to leave the thread pool."""
    for job in reversed(_runner.jobs.copy()):  # the running one last, or the next would start
        job.cancel()
    wait(_SECONDS_TO_STOP)


class _Runner:
    """The queue and its thread. A job stays first in `jobs` while it runs."""

    def __init__(self) -> None:
        self.jobs: deque[Job[Any]] = deque()
        self.is_in_cell = False
        self._has_thread = False
        self._waiters = 0
        self._changed = threading.Condition()

    def add(self, job: Job[Any]) -> None:
        with self._changed:
            self.jobs.append(job)
            self.resume()

    def wait(self, until: Callable[[deque[Job[Any]]], bool], timeout: float | None) -> bool:
        with self._changed:
            self._waiters += 1
            try:
                self.resume()
                return self._changed.wait_for(lambda: until(self.jobs), timeout)
            finally:
                self._waiters -= 1

    def resume(self) -> None:
        """Starts the thread, if there is a job that may run."""
        with self._changed:
            if self._may_run() and not self._has_thread:
                threading.Thread(target=self._serve, name="sparsenb-runner", daemon=True).start()
                self._has_thread = True

    def _may_run(self) -> bool:
        return bool(self.jobs) and (self._waiters > 0 or not self.is_in_cell)

    def _serve(self) -> None:
        while job := self._next_job():
            job._context.run(job._run)
            with self._changed:
                self.jobs.popleft()
                self._changed.notify_all()

    def _next_job(self) -> Job[Any] | None:
        with self._changed:
            self._has_thread = self._may_run()
            return self.jobs[0] if self._has_thread else None


def ipython_shell() -> Any:
    """IPython's shell, or None if there is none. It never imports IPython."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def _follow_cells() -> None:
    """Registers with IPython, if it is running, to hear of each cell's start and end."""
    shell = ipython_shell()
    if shell is not None and _before_cell not in shell.events.callbacks["pre_run_cell"]:
        shell.events.register("pre_run_cell", _before_cell)
        shell.events.register("post_run_cell", _after_cell)
        _runner.is_in_cell = shell.displayhook.exec_result is not None


def _before_cell(info: object) -> None:
    _runner.is_in_cell = True
    cancel_all()


def _after_cell(result: object) -> None:
    _runner.is_in_cell = False
    _runner.resume()


def _forget_jobs() -> None:
    """Resets a forked child, which lacks the thread and may have inherited taken locks."""
    global _runner
    for job in _runner.jobs:
        job.state = "cancelled"
        job._changing = threading.Lock()
    _runner = _Runner()


_runner = _Runner()
atexit.register(cancel_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_jobs)
