"""Paints a diagram where Graphviz placed it, with the classes that themes and hovering need."""

import json
from dataclasses import replace
from typing import Any

from sparsenb.support.process import IMPORTING
from sparsenb.views.canvas import Canvas, Position
from sparsenb.views.figure import Figure
from sparsenb.views.graphs.diagram import Diagram, Edge, Node
from sparsenb.views.graphs.engine import run_graphviz

_CLEARANCE = 2  # between an edge and its label, which an underscore would otherwise touch


def diagram_figure(diagram: Diagram) -> Figure:
    """The drawn diagram. If Graphviz cannot be run, it is a figure that only says why."""
    graph = None
    try:
        with IMPORTING:
            from sparsenb.views.graphs.digraph import to_graphviz

        graph = to_graphviz(diagram)
        layout = json.loads(run_graphviz(graph.source, "json0"))
    except Exception as error:  # a missing package, an unsupported processor, a crash in Graphviz
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        problem = f"{diagram.title} cannot be drawn, because Graphviz failed: {cause}"
        return Figure(diagram.title, graph=graph, problem=problem)
    canvas = Canvas()
    routes = {route.get("id"): route for route in layout.get("edges", ())}
    for number, edge in enumerate(diagram.edges):
        if edge.is_visible:
            _paint_edge(canvas, edge, routes[f"edge{number}"])
    places = {placed["name"]: placed for placed in layout["objects"]}
    for name, node in diagram.nodes.items():
        _paint_node(canvas, node, _position(places[name]["pos"]))
    return replace(canvas.figure(diagram.title), graph=graph)


def _paint_node(canvas: Canvas, node: Node, centre: Position) -> None:
    style, (width, height) = node.style, node.size
    left, top = centre[0] - width / 2, centre[1] - height / 2
    x = left + style.padding if style.flush_left else centre[0]
    classes = "snb-mono" + " snb-small" * (style.font_size < 12)
    classes += "" if style.flush_left else " snb-middle"
    with canvas.group(node.classes, node.tooltip):
        canvas.box(left, top, width, height, "snb-node", height / 2 if style.is_round else 5)
        for number, line in enumerate(node.lines):
            y = centre[1] + (number - len(node.lines) / 2) * style.line_height
            if number in node.marked:
                canvas.box(left + 1, y, width - 2, style.line_height, "snb-mark", 0)
            canvas.text(x, y + style.line_height / 2, line, classes)


def _paint_edge(canvas: Canvas, edge: Edge, route: dict[str, Any]) -> None:
    """A route is a spline's control points, after `e,x,y` if an arrow's tip lies beyond them."""
    points = route["pos"].split()
    tip = _position(points.pop(0)) if points[0].startswith("e,") else None
    curve = list(map(_position, points))
    if not tip:
        canvas.curve(curve, edge.classes)
        return
    with canvas.group(edge.classes):
        dashes = "snb-dashed" if edge.is_dashed else ""
        canvas.arrow([*curve, curve[-1], curve[-1], tip], edge.colour, dashes)
        if edge.label:
            x, y = _position(route["lp"])
            canvas.label(x, y - _CLEARANCE, edge.label)


def _position(text: str) -> Position:
    """Graphviz's y axis points up."""
    *_, x, y = text.split(",")
    return float(x), -float(y)
