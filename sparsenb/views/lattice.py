"""The Lattice view: the iteration graph, and each index's merge lattice as a Hasse diagram."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from markupsafe import Markup

from sparsenb.compiler.compilation import Part
from sparsenb.notation.printing import show
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Expr
from sparsenb.planning.graph import Edge, edges, follows, topological_order
from sparsenb.planning.lattice import LatticePoint, iterators
from sparsenb.planning.laziness import usual
from sparsenb.planning.plan import Conversion, Nest
from sparsenb.planning.statement import StatementPlan
from sparsenb.views import links
from sparsenb.views.boxes import Box, Boxes, CodeLine
from sparsenb.views.equations import with_repeats_named
from sparsenb.views.figure import Figure
from sparsenb.views.graphs import Diagram, DiagramEdge, DiagramNode, NodeStyle, diagram_figure
from sparsenb.views.loops import nest_title
from sparsenb.views.markup import render
from sparsenb.views.scene import MAX_POINTS, Lattice, Scene, point_name
from sparsenb.views.tokens import Token, expression_tokens, length, spans

_MOST_IN_SIGHT = 3  # loops; a nest of so few needs no excerpt


@dataclass(frozen=True)
class PointLoop:
    """A loop's first line and its cases. `key` links it to its point."""

    key: str
    kind: str
    head: Markup
    cases: list[str]


def point_loops(lattice: Lattice, boxes: Boxes) -> list[PointLoop]:
    """Each point's first loop, to show under the lattice while the point is hovered over."""
    found: dict[str, PointLoop] = {}
    keys = {links.source(key): key for key in map(lattice.key, lattice.points)}
    for box in _walk(boxes.items):
        for key in filter(None, map(keys.get, box.head.classes.split())):
            cases = [item.case for item in box.body if isinstance(item, CodeLine) and item.case]
            found.setdefault(key, PointLoop(key, box.note.kind, spans(box.head.tokens), cases))
    return list(found.values()) if len(found) > _MOST_IN_SIGHT else []


def _walk(items: Sequence[Box | CodeLine]) -> Iterator[Box]:
    for item in items:
        if isinstance(item, Box):
            yield item
            yield from _walk(item.body)


# The view


@dataclass(frozen=True)
class Captioned:
    figure: Figure | None
    caption: str
    loops: Sequence[PointLoop] = ()


@dataclass(frozen=True)
class LatticeSection:
    title: Markup
    graphs: list[Captioned]
    lattices: list[tuple[str, Captioned]]
    boxes: Boxes


def lattice_view(scene: Scene) -> Markup:
    return render("lattice.html", sections=list(_sections(scene)))


def lattice_figures(scene: Scene) -> Iterator[tuple[str, Figure]]:
    for section in _sections(scene):
        yield from (("graph", each.figure) for each in section.graphs if each.figure)
        yield from ((f"lattice {i}", each.figure) for i, each in section.lattices if each.figure)


def _sections(scene: Scene) -> Iterator[LatticeSection]:
    for plan in scene.compilation.plans:
        graphs = list(_as_written(scene, plan))
        for part in scene.steps(plan):
            if isinstance(part, Part) and (nest := part.nest) and scene.lattices[nest]:
                title = nest_title(nest, scene) if scene.compilation.parts[1:] else Markup()
                boxes = Boxes(scene, part)
                lattices = [
                    (lattice.index, _lattice(scene, part, lattice, boxes))
                    for lattice in scene.lattices[nest]
                    if not lattice.is_rare
                ]
                yield LatticeSection(title, [*graphs, *_chosen(scene, nest)], lattices, boxes)
                graphs = []


def _as_written(scene: Scene, plan: StatementPlan) -> Iterator[Captioned]:
    """The iteration graph before any conversion, if the plan has a conversion."""
    conversions = [step for step in plan.steps if isinstance(step, Conversion)]
    if not conversions:
        return
    accesses = [*plan.expression.accesses, plan.result]
    looped = (path[-1] for s in plan.steps if isinstance(s, Nest) for path, _ in s.loop_paths())
    written = [index for access in accesses for index in access.indices]
    order = list(dict.fromkeys([*(index for index in looped if index in written), *written]))
    graph = edges(accesses, order)
    cycle = "has a cycle, so no order suits every tensor" if has_cycle(order, graph) else ""
    reasons = " ".join(conversion.reason for conversion in conversions)
    caption = f"As written, the graph {cycle}. {reasons}" if cycle else f"As written. {reasons}"
    yield Captioned(graph_figure(scene, order, graph, "The iteration graph as written"), caption)


def _chosen(scene: Scene, nest: Nest) -> Iterator[Captioned]:
    """The iteration graph of a nest, or several if its sums order the same indices differently."""
    paths = [path for path, _ in nest.loop_paths()]
    order = list(dict.fromkeys(path[-1] for path in paths))
    if all(list(path) == sorted(path, key=order.index) for path in paths):
        yield _ordered(scene, nest, order, *nest.values)
        return
    for path, body in nest.loop_paths():
        if not any(path == longer[:-1] for longer in paths):
            yield _ordered(scene, nest, path, body)


def _ordered(scene: Scene, nest: Nest, order: Sequence[Index], *bodies: Expr) -> Captioned:
    graph = edges(dict.fromkeys(access for body in bodies for access in body.accesses), order)
    is_written = set(nest.target.indices) <= set(order)  # or else these loops make a temporary
    # A result that is sorted or transposed afterwards asks nothing of the loops.
    if is_written and nest.assembly.mode != "unordered" and follows(nest.target, order):
        graph += edges([nest.target], order)
    caption = f"The loop order is {', '.join(f'`{index}`' for index in order)}."
    if graph:
        caption += " An arrow says that a tensor stores one index above the other."
    if not all(binds(edge, order) for edge in graph):
        caption += " A dashed one is only a preference of dense storage."
    return Captioned(graph_figure(scene, order, graph, "The iteration graph"), caption)


def _lattice(scene: Scene, part: Part, lattice: Lattice, boxes: Boxes) -> Captioned:
    index = lattice.index
    drivers = [f"`{a.name}`" for a in iterators(lattice.body, lattice.path[-1], lattice.path[:-1])]
    if lattice.is_too_large:
        summary = (
            f"More than {MAX_POINTS} points, too many to draw. One guarded loop merges"
            f" the {len(drivers)} sparse operands: {', '.join(drivers)}."
        )
        return Captioned(None, summary)
    if not lattice.points:
        return Captioned(None, "No point: the expression is absent everywhere.")
    loops = [op for op in part.listed.walk() if op.label and op.label.indices == (index,)]
    if not drivers:
        caption = "No sparse level drives it, so its loop counts."
    elif not lattice.points[1:]:
        caption = f"Only where {' and '.join(drivers)} {'have' if drivers[1:] else 'has'} an entry."
    elif any(loop.attrs.get("guarded") for loop in loops):
        caption = f"{len(lattice.points)} points, merged by one guarded loop."
        if scene.compilation.options.is_auto:
            caption += " The other strategies write a loop for each."
    else:
        caption = f"{len(lattice.points)} points: each is a loop, with a case for each one below."
    if any(lattice.bounds):
        caption += f" It keeps to `{index}` {lattice.bounds}."
    return Captioned(hasse_figure(scene, lattice), caption, point_loops(lattice, boxes))


# The iteration graph. Its indices stand in a row in loop order, so edges should point right.

_ROUND = NodeStyle(line_height=22, is_round=True)
_MOST_ARROWS = 3  # between two indices; more tensors than that share one


def binds(edge: Edge, order: Sequence[Index]) -> bool:
    """Whether an edge constrains the loop order. Dense levels only prefer one."""
    is_harmless = _is_backward(edge, order) and follows(edge.access, order)
    return not edge.access.format.plain and not is_harmless


def _is_backward(edge: Edge, order: Sequence[Index]) -> bool:
    return order.index(edge.outer) > order.index(edge.inner)


def has_cycle(order: Sequence[Index], graph: Sequence[Edge]) -> bool:
    return topological_order((), order, (edge for edge in graph if binds(edge, order))) is None


def graph_figure(scene: Scene, order: Sequence[Index], graph: Sequence[Edge], title: str) -> Figure:
    """Draws an iteration graph: a node for each index, and an arrow for each tensor's order."""
    nodes = {index.symbol: _index_node(str(index)) for index in order}
    between: dict[tuple[Index, Index], dict[str, Edge]] = defaultdict(dict)
    for edge in graph:
        between[edge.outer, edge.inner][edge.access.name] = edge
    arrows: list[DiagramEdge] = []
    neighbours = list(pairwise(order))
    for outer, inner in dict.fromkeys([*neighbours, *between]):
        edges = list(between[outer, inner].values())
        groups = [edges] if len(edges) > _MOST_ARROWS else [[edge] for edge in edges]
        own = [_arrow(scene, group, order) for group in groups]
        arrows += _straightened(outer, inner, own) if (outer, inner) in neighbours else own
    hints = {"rankdir": "LR", "nodesep": "0.24", "ranksep": "0.75"}
    return diagram_figure(Diagram(title, nodes, arrows, hints))


def _straightened(outer: Index, inner: Index, arrows: list[DiagramEdge]) -> list[DiagramEdge]:
    """Keeps two neighbours in a row, by weighting their middle arrow or adding an invisible one."""
    arrows = arrows or [DiagramEdge(outer.symbol, inner.symbol, hints={"style": "invis"})]
    middle = arrows[len(arrows) // 2]
    heavy = replace(middle, hints={**middle.hints, "weight": "100"})
    return [heavy if arrow is middle else arrow for arrow in arrows]


def _index_node(index: str) -> DiagramNode:
    classes = f"snb-index {links.source(links.loop(index))}"
    return DiagramNode([[(index, "snb-keyword")]], _ROUND, classes)


def _arrow(scene: Scene, edges: list[Edge], order: Sequence[Index]) -> DiagramEdge:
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
    return DiagramEdge(
        edges[0].outer.symbol,
        edges[0].inner.symbol,
        colour="snb-plain" if names[1:] else scene.palette.of(names[0]),
        is_dashed=not is_binding,
        label=label,
        classes=f"snb-edge {tensors}",
        hints={"constraint": "false"} if is_backward else {},
    )


# The Hasse diagram. A line joins each point to those just below it.

_MOST_WRITTEN_OUT = 15  # points
_ROW_CHARACTERS, _LINE_CHARACTERS = 68, 44  # what the points of a row share, and the most for one
_WRITTEN_OUT = NodeStyle()
_COLUMN = NodeStyle(font_size=11, line_height=12, padding=4)


def hasse_figure(scene: Scene, lattice: Lattice) -> Figure:
    """Draws a merge lattice. Past a few points, each only names the operands that are present."""
    operands = list(dict.fromkeys(access for point in lattice.points for access in point.present))
    points = sorted(
        lattice.points, key=lambda p: (-len(p.present), [*map(operands.index, p.present)])
    )
    names = {point: f"point{number}" for number, point in enumerate(points)}
    rows = {size: list(row) for size, row in groupby(points, lambda point: len(point.present))}
    is_small = len(points) <= _MOST_WRITTEN_OUT

    def node(point: LatticePoint) -> DiagramNode:
        terms = links.follower(*(links.access(scene.term(a)) for a in point.present))
        classes = f"snb-point {links.source(lattice.key(point))} {terms}"
        title = show(usual(point.restricted))
        if not is_small:
            return DiagramNode(_column(scene, point, operands), _COLUMN, classes, title)
        room = min(_ROW_CHARACTERS // len(rows[len(point.present)]), _LINE_CHARACTERS)
        lines = _written_out(scene, lattice.index, point, room)
        return DiagramNode(lines, _WRITTEN_OUT, classes, title)

    covers = _covers(points)
    wire = "snb-wire" if is_small else "snb-faint"
    ports = {"tailport": "s", "headport": "n"}
    edges = [DiagramEdge(names[a], names[b], classes=wire, hints=ports) for a, b in covers]
    # Where each step down loses one operand, points of one size share a row. Keep those compact.
    is_graded = all(len(upper.present) == len(lower.present) + 1 for upper, lower in covers)
    return diagram_figure(
        Diagram(
            f"The merge lattice of {lattice.index}",
            {names[point]: node(point) for point in points},
            edges,
            {"nodesep": "0.14", "ranksep": "0.5", "splines": "polyline", "ordering": "out"},
            directed=False,
            clusters=[[names[point] for point in row] for row in rows.values() if is_graded],
        )
    )


def _written_out(scene: Scene, index: str, point: LatticePoint, room: int) -> list[list[Token]]:
    """A point's label: the operands that are present, over what is left to compute."""
    heading: list[Token] = [(point_name(index, [*map(show, point.present)]), "snb-keyword")]
    expression = expression_tokens(with_repeats_named(usual(point.restricted)), scene)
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
    """A point's narrow label: a line for each operand, with a dot where it is absent."""
    return [
        [(access.name, f"snb-keyword snb-hue {scene.palette.of(access.name)}")]
        if access in point.present
        else [("·", "snb-muted")]
        for access in operands
    ]


def _covers(largest_first: list[LatticePoint]) -> list[tuple[LatticePoint, LatticePoint]]:
    """The covering relation: pairs whose second point is below the first, with none between."""
    pairs = []
    for upper in largest_first:
        covered: list[LatticePoint] = []
        for lower in largest_first:
            if lower.absent > upper.absent and not any(lower.absent > c.absent for c in covered):
                covered.append(lower)
        pairs += [(upper, lower) for lower in covered]
    return pairs
