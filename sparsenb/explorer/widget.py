"""The live explorer. It only draws: every run is a job on the background runner."""

import contextvars
import threading
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as widgets
from IPython.display import display, update_display
from markupsafe import Markup

from sparsenb.explorer import controls, drawing
from sparsenb.explorer.controls import close_all, close_with_cell
from sparsenb.explorer.measuring import Outcome, TimedCall, start_measuring
from sparsenb.explorer.pages import Drawings, Page
from sparsenb.explorer.panels import PANELS, Panel
from sparsenb.explorer.runner import Job
from sparsenb.explorer.session import Choice, Session
from sparsenb.views.failures import html_or_failure
from sparsenb.views.figure import Figure
from sparsenb.views.gallery import SHEETS
from sparsenb.views.markup import linked, render, style

# The next cell cancels all jobs. So that Run All still times and checks a small kernel, its cell
# waits for a moment.
_MOMENT = 0.5  # seconds
_QUICK = 0.02  # seconds for the first call


class Explorer(widgets.VBox):
    """A kernel's views, with controls that replan, redraw and run it. No variable is changed.

    `controls` holds the option widgets by name, and `views` the buttons that pick a view.
    `first` is the cell's own call, if it made one. Unless it `runs`, only Run times the kernel.
    """

    def __init__(self, session: Session, first: TimedCall | None = None, runs: bool = True) -> None:
        super().__init__(_dom_classes=["snb", "snb-live"])
        self.session = session
        self._runs = runs and session.can_run
        self._is_small = session.is_small or bool(first and first[1] < _QUICK)
        self._is_restoring = False
        self._lock = threading.RLock()  # clicks and jobs redraw from different threads
        self._panels: dict[str, Panel] = {}
        self._saved, self._drawings = SavedOutput(self, self._page), Drawings()
        self._status_bar = bar = StatusBar(session, self._after_job)
        self.status, self.run_button = bar.text, bar.run_button
        self.cancel_button = bar.cancel_button
        self.controls = {choice.name: self._control(choice) for choice in session.choices()}
        self.views = controls.toggles(session.views, session.views[0]).add_class("snb-tabs")
        controls.on_change(self.views, lambda _: self._redraw())
        self.header, self.problem, self.body, self.cell = (
            widgets.HTML(_dom_classes=[f"snb-{role}-area"])
            for role in ("header", "problem", "body", "cell")
        )
        self._view_controls = controls.bar()
        self.children = self._laid_out()
        close_with_cell(self)
        self._draw()
        if self._runs:
            bar.start(first)

    @property
    def outcome(self) -> Outcome | None:
        """The time and the check of the present state, as far as they are known."""
        return self._status_bar.outcome

    @property
    def figures(self) -> dict[str, Figure]:
        """Each drawing of the present state by name. `save(path)` writes one to a file."""
        return drawing.figures(self.session)

    def _laid_out(self) -> tuple[Any, ...]:
        rows = [c for c in self.controls.values() if isinstance(c, widgets.ToggleButtons)]
        menus = [c for c in self.controls.values() if c not in rows]
        return (
            widgets.HTML(style("theme", "widget", *SHEETS), _dom_classes=["snb-sheets"]),
            self.header,
            controls.bar(*rows),
            controls.bar(*menus, self.status, self.run_button, self.cancel_button),
            self.problem,
            self.views,
            self._view_controls,
            self.body,
            self.cell,
        )

    def _control(self, choice: Choice) -> Any:
        make = controls.toggles if choice.as_buttons else controls.menu
        control = make(choice.options, choice.value, choice.label)
        return controls.on_change(control, partial(self._choose, choice.name))

    def _choose(self, name: str, value: Any) -> None:
        """Applies a control's new value. It draws before it runs, so as not to disturb timing."""
        if self._is_restoring:
            return
        try:
            chosen = self.session.choose(name, value)
            chosen.scene  # noqa: B018 - the planner may refuse
        except (Exception, KeyboardInterrupt) as error:  # else it goes to a log that nobody reads
            self.problem.value = drawing.draw_error(error)
            self._restore(name)
            return
        with self._lock:
            self.session, self.problem.value = chosen, ""
            self._status_bar.reset(chosen)
            self._draw()
        self._saved.update()
        if self._runs:
            self._status_bar.start()

    def _restore(self, name: str) -> None:
        """Sets a control back to the session's value, after a choice was refused."""
        self._is_restoring = True
        self.controls[name].value = next(c.value for c in self.session.choices() if c.name == name)
        self._is_restoring = False

    def _after_job(self, error: Exception | None) -> None:
        self.problem.value = drawing.draw_error(error) if error else ""
        self._saved.update()

    def _draw(self) -> None:
        self._draw_view()
        self.header.value = linked(drawing.draw_header(self.session))
        self.cell.value = drawing.draw_cell(self.session)

    def _redraw(self) -> None:
        self._draw_view()
        self._saved.update_soon()

    def _draw_view(self) -> None:
        with self._lock:
            view = self.views.value
            html = html_or_failure(view, lambda: self._panel(view).draw(self.session))
            self._showing = view, html
            self._view_controls.children = getattr(self._panels.get(view), "controls", ())
            frame = Markup('<div data-view="{}" data-strategy="{}">{}</div>')
            self.body.value = linked(frame.format(view, self.session.strategy, html))

    def _panel(self, view: str) -> Panel:
        if view not in self._panels:
            self._panels[view] = PANELS.get(view, Panel)(view, self.session, self._redraw)
        return self._panels[view]

    def _page(self, seconds_to_wait: float = 0) -> Page:
        with self._lock:
            state = self.session, self.outcome
            return Page(
                *state,
                showing=self._showing,
                drawings=self._drawings,
                seconds_to_wait=seconds_to_wait,
            )

    def close(self) -> None:
        if hasattr(self, "_status_bar"):
            self._saved.close()
            self._status_bar.cancel()
        panels = getattr(self, "_panels", {}).values()
        close_all(self, *(control for panel in panels for control in panel.controls))

    def __repr__(self) -> str:
        return drawing.as_text(self.session, self.outcome)

    def _ipython_display_(self, **_: Any) -> None:
        job = self._status_bar.job
        is_checked = job is not None and self._is_small and job.wait(_MOMENT)
        page = self._page(seconds_to_wait=_MOMENT if is_checked else 0)
        self._saved.show(page)
        if page.outcome is not self.outcome:  # a job went on while the page was drawn
            self._saved.update_soon()


_FIRST_CALL = "First call only."  # it may also have compiled the checks of its operands


class StatusBar:
    """Shows the time and the check, with the Run and Cancel buttons of the job that finds them.

    It calls `on_end` with a job's error, or None, when the job ends with something new to show.
    """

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
        """Switches to another session, and cancels the job of the one before."""
        with self._lock:
            job, self.job = self.job, None
            self.session, self.outcome = session, outcome
            self._draw()
        if job:
            job.cancel()

    def start(self, first: TimedCall | None = None, asked: bool = False) -> None:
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


_WIDGET = "application/vnd.jupyter.widget-view+json"
_SECONDS_TO_SETTLE = 0.2


class SavedOutput:
    """Displays a static page before the widget, so that a saved notebook still shows something.

    The page is an output of its own. Its style sheet hides it while the widget is connected.
    `page` gives the page for the widget's present state.
    """

    def __init__(self, widget: Any, page: Callable[[], Page]) -> None:
        self.widget, self.page = widget, page
        self.key = uuid.uuid4().hex[:12]  # no other output may have it, from any kernel
        self._is_following = False
        self._timer: threading.Timer | None = None
        self._updating = threading.Lock()
        widget.add_class(f"snb-live-{self.key}")

    def show(self, page: Page) -> None:
        """Displays the page, and then the widget unless it is closed."""
        display(self._bundle(page), raw=True, display_id=self.key)
        if self.widget.comm:
            view = {"version_major": 2, "version_minor": 0, "model_id": self.widget.model_id}
            display({_WIDGET: view, "text/plain": ""}, raw=True)
            self._is_following = True

    def update(self) -> None:
        """Replaces the page wherever it is displayed."""
        self._stop_timer()
        with self._updating:
            if self._is_following:
                update_display(self._bundle(self.page()), raw=True, display_id=self.key)

    def update_soon(self) -> None:
        """Updates the page once changes pause, as after a slider has been dragged."""
        self._stop_timer()
        if self._is_following:
            run = contextvars.copy_context().run
            self._timer = timer = threading.Timer(_SECONDS_TO_SETTLE, run, [self.update])
            timer.daemon = True
            timer.start()

    def close(self) -> None:
        self._is_following = False
        self._stop_timer()

    def _stop_timer(self) -> None:
        if timer := self._timer:
            timer.cancel()

    def _bundle(self, page: Page) -> dict[str, str]:
        html: Markup = render("saved.html", key=self.key, page=page.html)
        return {"text/plain": repr(page), "text/html": str(html)}
