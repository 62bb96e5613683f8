"""The Reduce view in the widget. If its trees need earlier statements, a job runs those."""

from typing import Any

from markupsafe import Markup

from sparsenb.explorer import controls, drawing, runner
from sparsenb.explorer.drawing import EarlierResults
from sparsenb.explorer.measuring import ASKED_LIMIT, LIMIT
from sparsenb.explorer.panel import Panel, Redraw
from sparsenb.explorer.session import Session
from sparsenb.views.failures import failure_note


class ReducePanel(Panel):
    def make_controls(self, session: Session, redraw: Redraw) -> list[Any]:
        self.redraw = redraw
        self.session: Session | None = None
        self.job: runner.Job[Markup] | None = None
        self.run = controls.button("Run them", lambda: self._start(ASKED_LIMIT))
        self.cancel = controls.button("Cancel", self._stop)
        return [self.run, self.cancel]

    def draw(self, session: Session) -> Markup:
        if session is not self.session:
            self._stop(forget=True)
            earlier = EarlierResults()
            self.session, self.at_once = session, drawing.draw_trees(session, earlier)
            if earlier.misses:
                self._start(LIMIT)
        job = self.job
        controls.set_visible(self.cancel, bool(job and job.is_active))
        controls.set_visible(self.run, bool(job and job.state in ("cancelled", "out of time")))
        if job is None:
            return self.at_once
        return job.latest or _why_not_yet(job) + self.at_once

    def _start(self, seconds: float) -> None:
        assert self.session
        work = map(drawing.draw_trees, [self.session])
        self.job = runner.submit(work, seconds, self._follow)

    def _follow(self, job: runner.Job[Markup]) -> None:
        if job.state != "cancelled" or job is self.job:
            self.redraw()

    def _stop(self, forget: bool = False) -> None:
        job, self.job = self.job, None if forget else self.job
        if job:
            job.cancel()


def _why_not_yet(job: runner.Job[Markup]) -> Markup:
    if job.error:
        return failure_note("The tree of partial results", job.error)
    endings = {
        "cancelled": "They were cancelled.",
        "out of time": f"They take over {job.budget} s.",
    }
    return drawing.draw_missing_trees(endings.get(job.state, "They are running…"))
