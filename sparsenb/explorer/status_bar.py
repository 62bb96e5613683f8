"""The widget's time and check, with the Run and Cancel buttons of the job that finds them."""

import threading
from collections.abc import Callable
from functools import partial

import ipywidgets as widgets

from sparsenb.explorer import controls, drawing
from sparsenb.explorer.measuring import First, Outcome, start_measuring
from sparsenb.explorer.runner import Job
from sparsenb.explorer.session import Session

_FIRST_CALL = "First call only."  # it may also have compiled the checks of its operands


class StatusBar:
    """Calls `on_end` with a job's error, or None, when the job ends in something new to show."""

    def __init__(self, session: Session, on_end: Callable[[Exception | None], None]) -> None:
        self.text = widgets.HTML(_dom_classes=["snb-status-area"])
        self.run_button = controls.button("Run", partial(self.start, asked=True))
        self.cancel_button = controls.button("Cancel", self.cancel)
        self.job: Job[Outcome] | None = None
        self._cancelled: Job[Outcome] | None = None  # by the button, rather than by a cell
        self._on_end = on_end
        self._lock = threading.RLock()  # the runner reports from its own thread
        self.reset(session)

    def reset(self, session: Session, outcome: Outcome | None = None) -> None:
        """Turns to another session, and drops the job of the one before."""
        with self._lock:
            job, self.job = self.job, None
            self.session, self.outcome = session, outcome
            self._draw()
        if job:
            job.cancel()

    def start(self, first: First | None = None, asked: bool = False) -> None:
        """Times and checks the session in the background, going on from a `first` call."""
        known = Outcome(first[1], note=_FIRST_CALL) if first else self.outcome
        self.reset(self.session, known)
        with self._lock:
            self.job = start_measuring(self.session, self._follow, first, asked)
            self._draw()

    def cancel(self) -> None:
        if job := self.job:
            self._cancelled = job
            job.cancel()

    def _follow(self, job: Job[Outcome]) -> None:
        with self._lock:
            if job is not self.job:
                return
            self.outcome = job.latest or self.outcome
            self._draw()
        if not job.is_active and (job.results or job.error):
            self._on_end(job.error)

    def _draw(self) -> None:
        job, outcome, session = self.job, self.outcome, self.session
        is_active = bool(job and job.is_active)
        self.text.value = drawing.draw_status(outcome, self._activity())
        is_complete = (
            outcome is not None
            and not outcome.is_over
            and (outcome.agrees is not None or session.strategy == session.baseline)
            and bool(job and job.state == "done")
        )
        controls.set_visible(self.cancel_button, is_active)
        controls.set_visible(self.run_button, session.can_run and not is_active and not is_complete)

    def _activity(self) -> str:
        """What the job is doing, or why it stopped short."""
        match job := self.job:
            case Job(is_active=True):
                return "Checking…" if job.results else "Timing…"
            case Job(state="cancelled"):
                return "Cancelled" if job is self._cancelled else "Stopped for another cell"
            case Job(state="out of time"):
                return "Out of time"
        return ""
