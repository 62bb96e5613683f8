"""The Compare view's controls: what to vary, and Measure."""

from typing import Any

import ipywidgets as widgets
from markupsafe import Markup

from sparsenb.explorer import comparison, controls, drawing
from sparsenb.explorer.kernel_session import KernelSession
from sparsenb.explorer.panel import Panel, Redraw
from sparsenb.explorer.session import Session
from sparsenb.views.compare import Timing, chart_figure
from sparsenb.views.markup import render


class ComparePanel(Panel):
    def make_controls(self, session: Session, redraw: Redraw) -> list[Any]:
        stored = session.stored if isinstance(session, KernelSession) else {}
        formats = {f"the format of {name}": name for name in stored if stored[name].shape}
        self.varied = controls.menu({"the strategy": "", **formats}, "", "vary")
        self.progress = widgets.IntProgress()
        self.measured: tuple[Session, str, list[Timing]] | None = None
        self.is_asked = False

        def ask() -> None:
            self.is_asked = True
            redraw()

        measure = controls.button("Measure", ask)
        controls.set_visible(self.varied, bool(formats))
        controls.set_visible(measure, session.can_run)
        controls.set_visible(self.progress, False)
        return [controls.on_change(self.varied, lambda _: redraw()), measure, self.progress]

    def draw(self, session: Session) -> Markup:
        operand = self.varied.value
        if self.is_asked:
            self.is_asked = False
            self.measured = session, operand, self._measure(session, operand or None)
        nests = drawing.draw_compare(session, operand or None)
        if self.measured and self.measured[:2] == (session, operand) and self.measured[2]:
            return render("chart.html", chart=chart_figure(self.measured[2])) + nests
        return nests

    def _measure(self, session: Session, operand: str | None) -> list[Timing]:
        found: list[Timing] = []
        self.progress.value = 0
        self.progress.max = len(comparison.variants(session, operand)[0]) + 1
        controls.set_visible(self.progress, True)
        try:
            for timings in comparison.timings(session, operand):
                found += timings
                self.progress.value += 1
        finally:
            controls.set_visible(self.progress, False)
        return found
