"""A view inside the widget, with any controls of its own."""

from collections.abc import Callable
from typing import Any

from markupsafe import Markup

from sparsenb.explorer import drawing
from sparsenb.explorer.session import Session

Redraw = Callable[[], None]


class Panel:
    """A view with no controls."""

    def __init__(self, view: str, session: Session, redraw: Redraw) -> None:
        self.view = view
        self.controls: list[Any] = self.make_controls(session, redraw)

    def make_controls(self, session: Session, redraw: Redraw) -> list[Any]:
        return []

    def draw(self, session: Session) -> Markup:
        return drawing.DRAW[self.view](session)
