"""Draws graphs. A view lists nodes and edges, Graphviz places them, and this paints them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sparsenb.support.process import IMPORTING
from sparsenb.views.canvas import Canvas, Position
from sparsenb.views.figure import Figure
from sparsenb.views.tokens import CHARACTER_WIDTH, Token, length


@dataclass(frozen=True)
class NodeStyle:
    """How a node's lines are set, in pixels."""

    font_size: int = 12
    line_height: int = 16
    padding: int = 7
    flush_left: bool = False
    is_round: bool = False


@dataclass(frozen=True)
class DiagramNode:
    """A box of coloured text. `marked` has the numbers of the lines that get a band of colour."""

    lines: Sequence[Sequence[Token]]
    style: NodeStyle = NodeStyle()
    classes: str = ""
    tooltip: str = ""
    marked: frozenset[int] = frozenset()

    @property
    def size(self) -> tuple[float, float]:
        style = self.style
        width = max(map(length, self.lines)) * CHARACTER_WIDTH * style.font_size / 12
        width, height = width + 2 * style.padding, len(self.lines) * style.line_height + 8
        return (max(width, height), height) if style.is_round else (width, height)


@dataclass(frozen=True)
class DiagramEdge:
    """An edge between two named nodes. `hints` are Graphviz's attributes for its layout."""

    tail: str
    head: str
    colour: str = "snb-for"
    is_dashed: bool = False
    label: Sequence[Token] = ()
    classes: str = ""
    hints: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_visible(self) -> bool:
        return self.hints.get("style") != "invis"


@dataclass(frozen=True)
class Diagram:
    """A graph to draw. The edges of one that is not `directed` are plain lines.

    `hints` are Graphviz's attributes for the whole graph. The nodes of each of the `clusters`
    stay close together.
    """

    title: str
    nodes: Mapping[str, DiagramNode]
    edges: Sequence[DiagramEdge]
    hints: Mapping[str, str]
    directed: bool = True
    clusters: Sequence[Sequence[str]] = ()


# Painting, with the classes that themes and hovering need

_CLEARANCE = 2  # between an edge and its label, which an underscore would otherwise touch


def diagram_figure(diagram: Diagram) -> Figure:
    """Lays a diagram out and draws it. If Graphviz cannot run, the figure only says why."""
    graph = None
    try:
        with IMPORTING:
            from sparsenb.views.dot import run_graphviz, to_graphviz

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


def _paint_node(canvas: Canvas, node: DiagramNode, centre: Position) -> None:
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


def _paint_edge(canvas: Canvas, edge: DiagramEdge, route: dict[str, Any]) -> None:
    """Draws an edge along a spline. Graphviz puts `e,x,y` first if there is an arrow's tip."""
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
    """Reads a point from Graphviz, whose y axis points up."""
    *_, x, y = text.split(",")
    return float(x), -float(y)
