"""A merge lattice as a Hasse diagram: a line joins each point to those just below it."""

from collections.abc import Sequence
from itertools import groupby, pairwise

from sparsenb.notation.tree import Access
from sparsenb.planning.lattice import LatticePoint
from sparsenb.views import links
from sparsenb.views.figure import Figure
from sparsenb.views.graphs.diagram import Diagram, Edge, Node, Style
from sparsenb.views.graphs.painting import diagram_figure
from sparsenb.views.scene import Lattice, Scene
from sparsenb.views.tokens import Token, expression_tokens, length

_MOST_WRITTEN_OUT = 15  # points
_ROW_CHARACTERS, _LINE_CHARACTERS = 68, 44  # what the points of a row share, and the most for one
_WRITTEN_OUT = Style()
_COLUMN = Style(font_size=11, line_height=12, padding=4)


def hasse_figure(scene: Scene, lattice: Lattice) -> Figure:
    """Past a few points, each is a narrow column that only names the operands that are present."""
    operands = list(dict.fromkeys(access for point in lattice.points for access in point.present))
    points = sorted(
        lattice.points, key=lambda p: (-len(p.present), [*map(operands.index, p.present)])
    )
    names = {point: f"point{number}" for number, point in enumerate(points)}
    rows = {size: list(row) for size, row in groupby(points, lambda point: len(point.present))}
    is_small = len(points) <= _MOST_WRITTEN_OUT

    def node(point: LatticePoint) -> Node:
        terms = links.follower(*(links.access(scene.term(a)) for a in point.present))
        classes = f"snb-point {links.source(lattice.key(point))} {terms}"
        if not is_small:
            return Node(_column(scene, point, operands), _COLUMN, classes, point.expression)
        room = min(_ROW_CHARACTERS // len(rows[len(point.present)]), _LINE_CHARACTERS)
        lines = _written_out(scene, lattice.index, point, room)
        return Node(lines, _WRITTEN_OUT, classes, point.expression)

    covers = _covers(points)
    wire = "snb-wire" if is_small else "snb-faint"
    ports = {"tailport": "s", "headport": "n"}
    edges = [Edge(names[a], names[b], classes=wire, hints=ports) for a, b in covers]
    # Where each step down loses one operand, points of one size share a row. Keep those compact.
    is_graded = all(len(upper.present) == len(lower.present) + 1 for upper, lower in covers)
    return diagram_figure(
        Diagram(
            f"The merge lattice of {lattice.index}",
            {names[point]: node(point) for point in points},
            edges,
            {"nodesep": "0.14", "ranksep": "0.5", "splines": "polyline", "ordering": "out"},
            directed=False,
            huddles=[[names[point] for point in row] for row in rows.values() if is_graded],
        )
    )


def _point_name(index: str, point: LatticePoint) -> str:
    return "{" + ", ".join(point.tensors) + "}" if point.present else f"every {index}"


def _written_out(scene: Scene, index: str, point: LatticePoint, room: int) -> list[list[Token]]:
    """The operands that are present, over what is left to compute."""
    heading: list[Token] = [(_point_name(index, point), "snb-keyword")]
    expression = expression_tokens(point.restricted, scene)
    return [heading, *_wrapped(expression, max(room, length(heading)))]


def _wrapped(tokens: list[Token], room: int) -> list[list[Token]]:
    """Breaks an expression between its terms, and inside a term only if that is very long."""
    runs = [
        run
        for term in _split_before(tokens, (" + ", " - "))
        for run in (_split_before(term, (" ",)) if length(term) > _LINE_CHARACTERS else [term])
    ]
    lines = [runs[0]]
    for run in runs[1:]:
        if length(lines[-1]) + length(run) <= room:
            lines[-1] += run
        else:
            (operator, classes), *rest = run
            lines.append([(operator.lstrip(), classes), *rest])
    return lines


def _split_before(tokens: list[Token], operators: tuple[str, ...]) -> list[list[Token]]:
    cuts = [n for n, (text, _) in enumerate(tokens) if n and text.startswith(operators)]
    return [tokens[start:end] for start, end in pairwise([0, *cuts, len(tokens)])]


def _column(scene: Scene, point: LatticePoint, operands: Sequence[Access]) -> list[list[Token]]:
    """Each operand has its own line, so that a glance along a row shows which are absent."""
    return [
        [(access.name, f"snb-keyword snb-hue {scene.palette.of(access.name)}")]
        if access in point.present
        else [("·", "snb-muted")]
        for access in operands
    ]


def _covers(largest_first: list[LatticePoint]) -> list[tuple[LatticePoint, LatticePoint]]:
    """The pairs in which the second is below the first, with no point between them."""
    pairs = []
    for upper in largest_first:
        covered: list[LatticePoint] = []
        for lower in largest_first:
            if lower.absent > upper.absent and not any(lower.absent > c.absent for c in covered):
                covered.append(lower)
        pairs += [(upper, lower) for lower in covered]
    return pairs
