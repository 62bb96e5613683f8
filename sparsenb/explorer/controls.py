"""Makes and closes the explorer's widgets. styles/widget.css lays them out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import ipywidgets as widgets
from IPython.core.getipython import get_ipython
from ipywidgets import Widget


def toggles(options: Mapping[str, Any] | Sequence[str], value: Any, label: str = "") -> Any:
    return widgets.ToggleButtons(options=_listed(options), value=value, description=label)


def menu(options: Mapping[str, Any] | Sequence[str], value: Any, label: str) -> Any:
    return widgets.Dropdown(options=_listed(options), value=value, description=label)


def _listed(options: Mapping[str, Any] | Sequence[str]) -> list[Any]:
    """ipywidgets 7 warns of a mapping."""
    return list(options.items() if isinstance(options, Mapping) else options)


def button(label: str, action: Callable[[], None]) -> Any:
    made = widgets.Button(description=label)
    made.on_click(lambda _: action())
    return made


def on_change(control: Any, action: Callable[[Any], None]) -> Any:
    """Calls `action` with each new value."""
    control.observe(lambda _: action(control.value), "value")
    return control


def bar(*children: Any) -> Any:
    return widgets.HBox(children, _dom_classes=["snb-bar"])


def set_visible(widget: Any, visible: bool) -> None:
    widget.layout.display = None if visible else "none"


# Closing widgets that nobody can see any more, since the kernel would keep them for ever

_made_by: dict[str, list[Widget]] = {}  # by the id of a cell
_deleted: list[str] = []  # cells that have widgets, oldest first

# The front end does not say when a cell comes back, as it does after Paste or Undo.
_KEPT_DELETED = 4


def close_all(*widgets: Widget) -> None:
    for part in [part for widget in widgets for part in _parts(widget)]:
        Widget.close(part)


def close_with_cell(widget: Widget) -> None:
    """Closes the widget when the cell that is running now is run again, or is long deleted."""
    shell: Any = get_ipython()
    if cell := _request(shell).get("cellId"):
        _made_by.setdefault(cell, []).append(widget)
        if _before_cell not in shell.events.callbacks["pre_run_cell"]:
            shell.events.register("pre_run_cell", _before_cell)


def _before_cell(info: Any) -> None:
    request = _request(get_ipython())
    running = request.get("cellId")
    gone = dict.fromkeys([*_deleted, *request.get("deletedCells", ())])
    deleted = [cell for cell in gone if cell in _made_by and cell != running]
    _deleted[:] = deleted[-_KEPT_DELETED:]
    for cell in (running, *deleted[:-_KEPT_DELETED]):
        for widget in _made_by.pop(cell or "", ()):
            widget.close()


def _request(shell: Any) -> dict[str, Any]:
    """The metadata that the front end sent with the running cell. A terminal has none."""
    return shell.get_parent().get("metadata", {}) if hasattr(shell, "get_parent") else {}


def _parts(widget: Widget) -> Iterator[Widget]:
    """The widget and all those inside it, including layouts and styles."""
    yield widget
    for inner in (getattr(widget, "layout", None), getattr(widget, "style", None)):
        if inner:
            yield inner
    for child in getattr(widget, "children", ()):
        yield from _parts(child)
