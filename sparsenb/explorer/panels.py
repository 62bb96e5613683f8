"""A panel is a view inside the widget, with its own controls. It is made when first opened."""

import copy
import threading
from collections.abc import Callable, Iterator
from typing import Any

import ipywidgets as widgets
from markupsafe import Markup

from sparsenb.explorer import comparison, controls, drawing, runner
from sparsenb.explorer.comparison import is_in_scipy
from sparsenb.explorer.controls import close_all
from sparsenb.explorer.drawing import EarlierResults
from sparsenb.explorer.kernel_session import KernelSession
from sparsenb.explorer.measuring import ASKED_LIMIT, LIMIT, SECONDS_TO_COMPILE
from sparsenb.explorer.session import Session
from sparsenb.views.code import code_view, stage_before
from sparsenb.views.compare import Timing, chart_view
from sparsenb.views.failures import failure_note
from sparsenb.views.step.view import Stepper


class Panel:
    """A view with no controls."""

    def __init__(self, view: str, session: Session, redraw: Callable[[], None]) -> None:
        self.view, self.redraw = view, redraw
        self.controls: list[Any] = self.make_controls(session)

    def make_controls(self, session: Session) -> list[Any]:
        return []

    def draw(self, session: Session) -> Markup:
        return drawing.DRAW[self.view](session)


class CodePanel(Panel):
    """The Code view's controls: the stage, and whether its changes are marked."""

    def make_controls(self, session: Session) -> list[Any]:
        self.stage = controls.toggles(session.scene.compilation.stages, "parallel")
        self.diff = widgets.Checkbox(description="mark changes", indent=False)
        return [
            controls.on_change(each, lambda _: self.redraw()) for each in (self.stage, self.diff)
        ]

    def draw(self, session: Session) -> Markup:
        compilation, stage = session.scene.compilation, self.stage.value
        self.diff.disabled = stage_before(compilation, stage) is None
        return code_view(compilation, stage, self.diff.value)


_MILLISECONDS_A_STEP = 500


class StepPanel(Panel):
    """The Step view's controls, which move through the frames."""

    def make_controls(self, session: Session) -> list[Any]:
        self.stepped: tuple[Session, Stepper] | None = None
        self.bar = controls.bar().add_class("snb-step-controls")
        return [self.bar]

    def draw(self, session: Session) -> Markup:
        assert isinstance(session, KernelSession)
        if self.stepped is None or self.stepped[0] is not session:
            self.stepped = session, Stepper(session.scene, session.kernel.compiler, session.inputs)
            self._renew_controls(len(self.stepped[1]) - 1)
        return self.stepped[1].frame(self.slider.value)

    def _renew_controls(self, last: int) -> None:
        """Makes new controls, since the End key keeps to a slider's first maximum."""
        self.slider = slider = widgets.IntSlider(description="step", max=last, readout=False)
        play = widgets.Play(interval=_MILLISECONDS_A_STEP, max=last, show_repeat=False)
        # Linked through the kernel, so that no widget but these has to be closed.
        widgets.link((play, "value"), (slider, "value"))

        def mover(label: str, steps: int) -> Any:
            return controls.button(label, lambda: setattr(slider, "value", slider.value + steps))

        old = self.bar.children
        buttons = mover("Back", -1), mover("Next", 1), mover("End", last)
        self.bar.children = play, *buttons, controls.on_change(slider, lambda _: self.redraw())
        close_all(*old)


class ReducePanel(Panel):
    """The Reduce view. If its trees need the results of earlier statements, a job runs those."""

    def make_controls(self, session: Session) -> list[Any]:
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


_SECONDS_A_VARIANT = SECONDS_TO_COMPILE + 4 * LIMIT


class ComparePanel(Panel):
    """The Compare view's controls: what to vary, Measure and Timeline. Each run is a job.

    Results arrive in `measured`, a widget of its own, so that no drawing disturbs a timing. `jobs`
    has the latest of each kind: "chart", "timeline" and "nests".
    """

    def make_controls(self, session: Session) -> list[Any]:
        self.jobs: dict[str, runner.Job[Any]] = {}
        self.compared, self.baseline = set[str](), ""
        self._lock = threading.RLock()  # jobs report from the runner's thread
        stored = session.stored if isinstance(session, KernelSession) else {}
        formats = {f"the format of {name}": name for name in stored if stored[name].shape}
        self.varied = controls.menu({"the strategy": "", **formats}, "", "vary")
        self.measure = controls.button("Measure", self._measure)
        self.timeline = controls.button("Timeline", self._record)
        self.recorded = controls.menu([], None, "of").add_class("snb-attached")
        self.cancel = controls.button("Cancel", self._cancel)
        self.measured = widgets.HTML(_dom_classes=["snb-measured-area"])
        controls.on_change(self.varied, lambda _: self.redraw())
        controls.on_change(self.recorded, lambda _: self._record_again())
        controls.set_visible(self.varied, bool(formats))
        runs = [self.measure, self.timeline, self.recorded]
        for control in runs:
            controls.set_visible(control, session.can_run)
        return [self.varied, *runs, self.cancel, self.measured]

    def draw(self, session: Session) -> Markup:
        """Draws the variants, and keeps their timings while the same ones are compared."""
        operand = self.varied.value or None
        variants, baseline = comparison.variants(session, operand)
        compared = {variant.cell() for variant in variants.values()}
        if compared != self.compared:
            self._drop("chart", "timeline")
            self.recorded.options = list(variants)
        if (compared, baseline) != (self.compared, self.baseline):
            self._drop("nests")
            self.nests = Markup()
        self.session, self.variants = session, variants
        self.compared, self.baseline = compared, baseline
        if "timeline" not in self.jobs:
            self.recorded.value = baseline if operand else session.strategy
        results = Markup('<div class="snb-if-saved">{}</div>').format(self._show())
        return results + self._nests(operand)

    def _nests(self, operand: str | None) -> Markup:
        """Draws the variants' loops. A job does it if a large operand must be converted."""
        if operand and not self.session.is_small:
            if "nests" not in self.jobs:
                self._start("nests", map(drawing.draw_compare, [self.session], [operand]))
            job = self.jobs["nests"]
            return job.latest or _no_result(job, "The loops", "converting to each format…")
        self.nests = self.nests or drawing.draw_compare(self.session, operand)
        return self.nests

    def _measure(self) -> None:
        self.rows = [*self.variants, *["SciPy"] * is_in_scipy(self.session)]
        self._start("chart", comparison.timings(self.session, self.varied.value or None))

    def _record(self) -> None:
        name = self.recorded.value
        variant = copy.copy(self.variants[name])
        self._start("timeline", map(drawing.draw_timeline, [name], [variant]))

    def _record_again(self) -> None:
        if "timeline" in self.jobs:
            self._record()

    def _start(self, kind: str, work: Iterator[Any]) -> None:
        budget = ASKED_LIMIT + _SECONDS_A_VARIANT * len(self.variants)
        self._drop(kind)
        with self._lock:
            self.jobs[kind] = runner.submit(work, budget, self._follow)
        self._show()

    def _cancel(self) -> None:
        for job in reversed(list(self.jobs.values())):
            job.cancel()

    def _drop(self, *kinds: str) -> None:
        for kind in kinds:
            if job := self.jobs.pop(kind, None):
                job.cancel()

    def _follow(self, job: runner.Job[Any]) -> None:
        with self._lock:
            jobs = list(self.jobs.values())
        if job in jobs:
            self._show()
            if not job.is_active and (job is self.jobs.get("nests") or not self._is_busy()):
                self.redraw()

    def _is_busy(self) -> bool:
        return any(job.is_active for job in list(self.jobs.values()))

    def _show(self) -> Markup:
        """Brings the results and the buttons up to date, and gives the results."""
        with self._lock:
            html = Markup()
            if chart := self.jobs.get("chart"):
                html += _chart(chart, self.rows)
            if timeline := self.jobs.get("timeline"):
                html += timeline.latest or _no_result(timeline, "The timeline", "recording…")
            self.measured.value = html
            controls.set_visible(self.measured, bool(html))
            controls.set_visible(self.cancel, self._is_busy())
            return html


def _chart(job: runner.Job[Timing], names: list[str]) -> Markup:
    """Draws the timings so far, and a placeholder for each name that is still to come."""
    state, rows = job.state, list(job.results)
    had_turns = set(names) if state == "done" else {row.name for row in rows}
    pending = [name for name in names if name not in had_turns]
    for number, name in enumerate(pending):
        is_next = state == "running" and number == 0
        note = "timing…" if is_next else "waiting" if state in ("waiting", "running") else state
        rows.append(Timing(name, note=note))
    return chart_view(rows) + (failure_note("The chart", job.error) if job.error else "")


def _no_result(job: runner.Job[Markup], what: str, activity: str) -> Markup:
    if job.error:
        return failure_note(what, job.error)
    return Markup('<p class="snb-muted">{}: {}</p>').format(
        what, activity if job.is_active else job.state
    )


PANELS: dict[str, type[Panel]] = {
    "Code": CodePanel,
    "Compare": ComparePanel,
    "Reduce": ReducePanel,
    "Step": StepPanel,
}
