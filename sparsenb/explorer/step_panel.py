"""The Step view's controls, which move through a trace."""

from typing import Any

import ipywidgets as widgets
from markupsafe import Markup

from sparsenb.explorer import controls
from sparsenb.explorer.cleanup import close_all
from sparsenb.explorer.kernel_session import KernelSession
from sparsenb.explorer.panel import Panel, Redraw
from sparsenb.explorer.session import Session
from sparsenb.views.step.trace import Trace

_MILLISECONDS_A_STEP = 500


class StepPanel(Panel):
    def make_controls(self, session: Session, redraw: Redraw) -> list[Any]:
        self.redraw = redraw
        self.traced: tuple[Session, Trace] | None = None
        self.bar = controls.bar().add_class("snb-step-controls")
        return [self.bar]

    def draw(self, session: Session) -> Markup:
        assert isinstance(session, KernelSession)
        if self.traced is None or self.traced[0] is not session:
            self.traced = session, Trace(session.scene, session.kernel.compiler, session.inputs)
            self._renew_controls(len(self.traced[1]) - 1)
        return self.traced[1].frame(self.slider.value)

    def _renew_controls(self, last: int) -> None:
        """Each trace gets a new slider, since the End key keeps to a slider's first maximum."""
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
