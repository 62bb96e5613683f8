"""The Code view's controls: the stage, and whether its changes are marked."""

from typing import Any

import ipywidgets as widgets
from markupsafe import Markup

from sparsenb.explorer import controls
from sparsenb.explorer.panel import Panel, Redraw
from sparsenb.explorer.session import Session
from sparsenb.views.code import code_view, stage_before


class CodePanel(Panel):
    def make_controls(self, session: Session, redraw: Redraw) -> list[Any]:
        self.stage = controls.toggles(session.scene.compilation.stages, "parallel")
        self.diff = widgets.Checkbox(description="mark changes", indent=False)
        return [controls.on_change(each, lambda _: redraw()) for each in (self.stage, self.diff)]

    def draw(self, session: Session) -> Markup:
        compilation, stage = session.scene.compilation, self.stage.value
        self.diff.disabled = stage_before(compilation, stage) is None
        return code_view(compilation, stage, self.diff.value)
