"""Finds the widgets that a cell displayed."""

from ipywidgets.widgets import widget

WIDGET = "application/vnd.jupyter.widget-view+json"
# By their models' ids. ipywidgets 7 and 8 keep them in different places.
OPEN_WIDGETS = widget._instances if hasattr(widget, "_instances") else widget.Widget.widgets
