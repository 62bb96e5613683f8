"""The iteration graph, with its indices in a row in loop order, so edges should point right."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from sparsenb.notation.subscript import Index
from sparsenb.planning.graph import Edge, follows, topological_order
from sparsenb.views import links
from sparsenb.views.figure import Figure
from sparsenb.views.graphs import diagram
from sparsenb.views.graphs.painting import diagram_figure
from sparsenb.views.scene import Scene
from sparsenb.views.tokens import Token

_ROUND = diagram.Style(line_height=22, is_round=True)
_MOST_ARROWS = 3  # between two indices; more tensors than that share one


def binds(edge: Edge, order: Sequence[Index]) -> bool:
    """Dense levels can be read in any order. An edge that only they ask for is a preference."""
    is_harmless = _is_backward(edge, order) and follows(edge.access, order)
    return not edge.access.format.plain and not is_harmless


def _is_backward(edge: Edge, order: Sequence[Index]) -> bool:
    return order.index(edge.outer) > order.index(edge.inner)


def has_cycle(order: Sequence[Index], graph: Sequence[Edge]) -> bool:
    return topological_order((), order, (edge for edge in graph if binds(edge, order))) is None


def graph_figure(scene: Scene, order: Sequence[Index], graph: Sequence[Edge], title: str) -> Figure:
    """A node for each index of `order`, and an arrow for each tensor that orders two of them."""
    nodes = {index.symbol: _index_node(str(index)) for index in order}
    between: dict[tuple[Index, Index], dict[str, Edge]] = defaultdict(dict)
    for edge in graph:
        between[edge.outer, edge.inner][edge.access.name] = edge
    arrows: list[diagram.Edge] = []
    neighbours = list(pairwise(order))
    for outer, inner in dict.fromkeys([*neighbours, *between]):
        edges = list(between[outer, inner].values())
        groups = [edges] if len(edges) > _MOST_ARROWS else [[edge] for edge in edges]
        own = [_arrow(scene, group, order) for group in groups]
        arrows += _straightened(outer, inner, own) if (outer, inner) in neighbours else own
    hints = {"rankdir": "LR", "nodesep": "0.24", "ranksep": "0.75"}
    return diagram_figure(diagram.Diagram(title, nodes, arrows, hints))


def _straightened(outer: Index, inner: Index, arrows: list[diagram.Edge]) -> list[diagram.Edge]:
    """Holds two neighbours in a row: by their middle arrow, or else by an invisible one."""
    arrows = arrows or [diagram.Edge(outer.symbol, inner.symbol, hints={"style": "invis"})]
    middle = arrows[len(arrows) // 2]
    heavy = replace(middle, hints={**middle.hints, "weight": "100"})
    return [heavy if arrow is middle else arrow for arrow in arrows]


def _index_node(index: str) -> diagram.Node:
    classes = f"snb-index {links.source(links.loop(index))}"
    return diagram.Node([[(index, "snb-keyword")]], _ROUND, classes)


def _arrow(scene: Scene, edges: list[Edge], order: Sequence[Index]) -> diagram.Edge:
    """One arrow for all of `edges`. A cross marks one that the loop order breaks."""
    names = [edge.access.name for edge in edges]
    is_binding = any(binds(edge, order) for edge in edges)
    is_backward = _is_backward(edges[0], order)
    label: list[Token] = [
        (f"{' ' * (number > 0)}{name}", f"snb-hue {scene.palette.of(name)}")
        for number, name in enumerate(names)
    ]
    label += [(" ✗", "snb-hue snb-bad")] if is_binding and is_backward else []
    tensors = links.follower(*(links.tensor(scene.original(name)) for name in names))
    return diagram.Edge(
        edges[0].outer.symbol,
        edges[0].inner.symbol,
        colour="snb-plain" if names[1:] else scene.palette.of(names[0]),
        is_dashed=not is_binding,
        label=label,
        classes=f"snb-edge {tensors}",
        hints={"constraint": "false"} if is_backward else {},
    )
