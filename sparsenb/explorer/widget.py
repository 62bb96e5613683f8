"""The live explorer."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ipywidgets as widgets
from markupsafe import Markup

from sparsenb.explorer import controls, drawing
from sparsenb.explorer.cleanup import close_all, close_with_cell
from sparsenb.explorer.measuring import SLOW, Outcome, measure
from sparsenb.explorer.pages import Drawings, Page
from sparsenb.explorer.panel import Panel
from sparsenb.explorer.panels import PANELS
from sparsenb.explorer.saving import SavedOutput
from sparsenb.explorer.session import Choice, Session
from sparsenb.views.failures import failure_note
from sparsenb.views.figure import Figure
from sparsenb.views.gallery import SHEETS
from sparsenb.views.markup import linked, style


class Explorer(widgets.VBox):
    """A kernel's views, with controls that replan, redraw and run it. No variable is changed.

    `controls` holds the option widgets by name, and `views` the buttons that pick a view.
    """

    def __init__(self, session: Session, outcome: Outcome | None) -> None:
        super().__init__(_dom_classes=["snb", "snb-live"])
        self.session, self.outcome = session, outcome
        self._is_quick = outcome is not None and outcome.seconds <= SLOW
        self._is_restoring = False
        self._panels: dict[str, Panel] = {}
        self._saved, self._drawings, self._shown = SavedOutput(self), Drawings(), Markup()

        self.controls = {choice.name: self._control(choice) for choice in session.choices()}
        self.views = controls.toggles(session.views, session.views[0]).add_class("snb-tabs")
        controls.on_change(self.views, lambda _: self._redraw())
        self.run_button = controls.button("Run", partial(self._run, asked=True))
        self.header, self.status, self.problem, self.body, self.cell = (
            widgets.HTML(_dom_classes=[f"snb-{role}-area"])
            for role in ("header", "status", "problem", "body", "cell")
        )
        self._view_controls = controls.bar()
        rows = [c for c in self.controls.values() if isinstance(c, widgets.ToggleButtons)]
        menus = [c for c in self.controls.values() if c not in rows]
        self.children = (
            widgets.HTML(style("theme", "widget", *SHEETS), _dom_classes=["snb-sheets"]),
            self.header,
            controls.bar(*rows),
            controls.bar(*menus, self.status, self.run_button),
            self.problem,
            self.views,
            self._view_controls,
            self.body,
            self.cell,
        )
        self._draw()
        close_with_cell(self)

    @property
    def figures(self) -> dict[str, Figure]:
        """Each drawing of the present state by name. `save(path)` writes one as SVG."""
        return drawing.figures(self.session)

    def _control(self, choice: Choice) -> Any:
        make = controls.toggles if choice.as_buttons else controls.menu
        control = make(choice.options, choice.value, choice.label)
        return controls.on_change(control, partial(self._choose, choice.name))

    def _choose(self, name: str, value: Any) -> None:
        """Draws first, since compiling to machine code takes longer."""
        if self._is_restoring:
            return
        before = self.session
        with self._showing_errors():
            chosen = before.choose(name, value)
            chosen.scene  # noqa: B018 - the planner may refuse
            self.session, self.outcome = chosen, None
        if self.session is before:
            self._restore(name)
            return
        self._draw()
        if self._is_quick:
            self._run()
        else:
            self._save()

    def _restore(self, name: str) -> None:
        """A refused choice goes back to what is drawn."""
        self._is_restoring = True
        self.controls[name].value = next(c.value for c in self.session.choices() if c.name == name)
        self._is_restoring = False

    def _draw(self) -> None:
        self._draw_view()
        self.header.value = linked(drawing.draw_header(self.session))
        self.cell.value = drawing.draw_cell(self.session)
        self._draw_status()

    def _redraw(self) -> None:
        self._draw_view()
        self._save()

    def _draw_view(self) -> None:
        view = self.views.value
        try:
            if view not in self._panels:
                self._panels[view] = PANELS.get(view, Panel)(view, self.session, self._redraw)
            self._view_controls.children = self._panels[view].controls
            html = self._panels[view].draw(self.session)
        except (Exception, KeyboardInterrupt) as error:
            html = failure_note(view, error)
        self._shown = html
        frame = Markup('<div data-view="{}" data-strategy="{}">{}</div>')
        self.body.value = linked(frame.format(view, self.session.strategy, html))

    def _draw_status(self, waiting: str = "") -> None:
        session, outcome = self.session, self.outcome
        self.status.value = drawing.draw_status(session, outcome, waiting)
        is_unchecked = bool(
            outcome and outcome.agrees is None and session.strategy != session.baseline
        )
        is_offered = not self._is_quick or is_unchecked
        controls.set_visible(self.run_button, session.can_run and is_offered and not waiting)

    def _run(self, asked: bool = False) -> None:
        self._draw_status("running…")
        self.outcome = None
        with self._showing_errors():
            self.outcome = measure(self.session, asked=asked)
        self._is_quick = self.outcome is not None and self.outcome.seconds <= SLOW
        self._draw_status()
        self._save()

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        """What a widget's callback raises would go to a log that nobody reads."""
        self.problem.value = ""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            self.problem.value = drawing.draw_error(error)

    def close(self) -> None:
        hidden = [
            control for panel in getattr(self, "_panels", {}).values() for control in panel.controls
        ]
        close_all(self, *hidden)

    def __repr__(self) -> str:
        return drawing.as_text(self.session, self.outcome)

    def _page(self) -> Page:
        showing = self.views.value, self._shown
        return Page(self.session, self.outcome, showing=showing, drawings=self._drawings)

    def _save(self) -> None:
        if self._saved.is_shown:
            self._saved.update(self._page())

    def _ipython_display_(self, **_: Any) -> None:
        self._saved.show(self._page())
