"""Shows a widget together with a page that outlives its kernel.

The page is an output of its own, just before the widget's. It is saved with the notebook, and its
style sheet hides it for as long as the widget is connected.
"""

import contextvars
import threading
import uuid
from collections.abc import Callable
from typing import Any

from IPython.display import display, update_display
from markupsafe import Markup

from sparsenb.explorer.pages import Page
from sparsenb.views.markup import render

_WIDGET = "application/vnd.jupyter.widget-view+json"
_SECONDS_TO_SETTLE = 0.2


class SavedOutput:
    """`page` gives the page for the widget's present state."""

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
        """Waits until changes stop coming, as they do in a stream while a slider is dragged."""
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
