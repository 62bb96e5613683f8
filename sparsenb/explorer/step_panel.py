"""The Step view's controls, which move through a trace."""

from typing import Any

import ipywidgets as widgets
from markupsafe import Markup

from sparsenb.explorer import controls
from sparsenb.explorer.kernel_session import KernelSession
from sparsenb.explorer.panel import Panel, Redraw
from sparsenb.explorer.session import Session
from sparsenb.views.step.trace import Trace

_MILLISECONDS_A_STEP = 500


class StepPanel(Panel):
    def make_controls(self, session: Session, redraw: Redraw) -> list[Any]:
        self.slider = widgets.IntSlider(description="step", readout=False)
        self.play = widgets.Play(interval=_MILLISECONDS_A_STEP, show_repeat=False)
        self.traced: tuple[Session, Trace] | None = None
        # Linked through the kernel, so that no widget but these has to be closed.
        widgets.link((self.play, "value"), (self.slider, "value"))

        def move(steps: int) -> None:
            self.slider.value += steps

        back = controls.button("Back", lambda: move(-1))
        forward = controls.button("Next", lambda: move(1))
        return [self.play, back, forward, controls.on_change(self.slider, lambda _: redraw())]

    def draw(self, session: Session) -> Markup:
        assert isinstance(session, KernelSession)
        if self.traced is None or self.traced[0] is not session:
            self.traced = session, Trace(session.scene, session.kernel.compiler, session.inputs)
            self.play.playing, self.slider.value = False, 0
            self.play.max = self.slider.max = len(self.traced[1]) - 1
        return self.traced[1].frame(self.slider.value)
