"""A diagram as a `graphviz.Digraph`: what Graphviz lays out, and users get as `Figure.graph`."""

from collections.abc import Sequence
from typing import Any

import graphviz

from sparsenb.views.graphs.diagram import Diagram, Edge, Node
from sparsenb.views.graphs.engine import run_graphviz
from sparsenb.views.markup import light_theme
from sparsenb.views.tokens import Token

_POINTS_PER_INCH = 72  # Graphviz sizes nodes in inches, and one of its points is one of our pixels


class Digraph(graphviz.Digraph):
    """A `graphviz.Digraph` that draws itself in a notebook with no `dot` on the PATH."""

    def _repr_mimebundle_(self, *_: Any, **__: Any) -> dict[str, str]:
        return {"image/svg+xml": run_graphviz(self.source, "svg", self.engine)}


def to_graphviz(diagram: Diagram) -> Digraph:
    """The diagram with plain labels and the light theme's colours. Edge n has the id `edge<n>`."""
    font = {"fontname": "Courier", "fontsize": "12", "fontcolor": light_theme()["snb-plain"]}
    graph = Digraph(graph_attr={"tooltip": _literal(diagram.title), **diagram.hints})
    graph.node_attr.update(font, shape="box", style="rounded", margin="0.03")
    graph.edge_attr.update(font, arrowsize="0.7", dir="forward" if diagram.directed else "none")
    for name, node in diagram.nodes.items():
        graph.node(name, **_node_attributes(node))
    for number, names in enumerate(diagram.huddles):
        with graph.subgraph(name=f"cluster{number}") as cluster:
            cluster.attr(peripheries="0", margin="0")
            for name in names:
                cluster.node(name)
    for number, edge in enumerate(diagram.edges):
        graph.edge(edge.tail, edge.head, id=f"edge{number}", **_edge_attributes(edge))
    return graph


def _node_attributes(node: Node) -> dict[str, str | None]:
    width, height = (f"{pixels / _POINTS_PER_INCH:.3f}" for pixels in node.size)
    flush_left = node.style.flush_left
    return {
        "label": _label([*node.lines, []], r"\l") if flush_left else _label(node.lines),
        "tooltip": _literal(node.tooltip) or None,
        "shape": "ellipse" if node.style.is_round else None,
        "fontsize": str(node.style.font_size),
        "width": width,
        "height": height,
        "fixedsize": "true",  # Graphviz can only guess how wide a browser's font is
    }


def _edge_attributes(edge: Edge) -> dict[str, str | None]:
    colour = light_theme()[edge.colour]
    return {
        "label": _label([edge.label]) or None,
        "color": colour,
        "fontcolor": colour if edge.label else None,
        "style": "dashed" if edge.is_dashed else None,
        **edge.hints,
    }


def _label(lines: Sequence[Sequence[Token]], line_break: str = r"\n") -> str:
    texts = (_literal("".join(text for text, _ in line)) for line in lines)
    return graphviz.nohtml(line_break.join(texts))


def _literal(text: str) -> str:
    """Text that Graphviz shows as it is, and reads as neither escapes, entities nor HTML."""
    return graphviz.escape(text.replace("&", "&amp;"))
