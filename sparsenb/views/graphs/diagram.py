"""What a view says about a graph: its nodes and edges, with coloured labels, but no places."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sparsenb.views.tokens import CHARACTER_WIDTH, Token, length


@dataclass(frozen=True)
class Style:
    """How a node's lines are set, in pixels."""

    font_size: int = 12
    line_height: int = 16
    padding: int = 7
    flush_left: bool = False
    is_round: bool = False


@dataclass(frozen=True)
class Node:
    """`marked` has the numbers of the lines that get a band of colour."""

    lines: Sequence[Sequence[Token]]
    style: Style = Style()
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
class Edge:
    """`tail` and `head` are names of nodes, and `hints` are Graphviz's attributes for layout."""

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

    `hints` are Graphviz's attributes for the whole graph. The nodes of each of the `huddles`
    stay close together.
    """

    title: str
    nodes: Mapping[str, Node]
    edges: Sequence[Edge]
    hints: Mapping[str, str]
    directed: bool = True
    huddles: Sequence[Sequence[str]] = ()
