"""Shows a widget together with a page that outlives its kernel.

The page is an output of its own, just before the widget's. It is saved with the notebook, and its
style sheet hides it for as long as the widget is connected.
"""

import uuid
from typing import Any

from IPython.display import display, update_display
from markupsafe import Markup

from sparsenb.explorer.pages import Page
from sparsenb.views.markup import render

_WIDGET = "application/vnd.jupyter.widget-view+json"


class SavedOutput:
    def __init__(self, widget: Any) -> None:
        self.widget = widget
        self.key = uuid.uuid4().hex[:12]  # no other output may have it, from any kernel
        self.is_shown = False
        widget.add_class(f"snb-live-{self.key}")

    def show(self, page: Page) -> None:
        """Displays the page, and then the widget unless it is closed."""
        display(self._bundle(page), raw=True, display_id=self.key)
        self.is_shown = True
        if self.widget.comm:
            view = {"version_major": 2, "version_minor": 0, "model_id": self.widget.model_id}
            display({_WIDGET: view, "text/plain": ""}, raw=True)

    def update(self, page: Page) -> None:
        update_display(self._bundle(page), raw=True, display_id=self.key)

    def _bundle(self, page: Page) -> dict[str, str]:
        html: Markup = render("saved.html", key=self.key, page=page.html)
        return {"text/plain": repr(page), "text/html": str(html)}
