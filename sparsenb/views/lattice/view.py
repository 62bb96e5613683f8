"""The Lattice view: how the storage fixes the loop order, and how the operands are merged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from sparsenb.compiler.compilation import Part
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Expr
from sparsenb.planning.graph import edges, follows
from sparsenb.planning.lattice import iterators
from sparsenb.planning.plan import Conversion, Nest
from sparsenb.planning.statement import StatementPlan
from sparsenb.views.figure import Figure
from sparsenb.views.lattice.hasse import hasse_figure
from sparsenb.views.lattice.iteration_graph import binds, graph_figure, has_cycle
from sparsenb.views.lattice.point_loops import PointLoop, point_loops
from sparsenb.views.loops.boxes import Boxes
from sparsenb.views.loops.view import nest_title
from sparsenb.views.markup import render
from sparsenb.views.scene import MAX_POINTS, Lattice, Scene


@dataclass(frozen=True)
class Captioned:
    figure: Figure | None
    caption: str
    loops: Sequence[PointLoop] = ()


@dataclass(frozen=True)
class Section:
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


def _sections(scene: Scene) -> Iterator[Section]:
    for plan in scene.compilation.plans:
        graphs = list(_as_written(scene, plan))
        for part in scene.steps(plan):
            if isinstance(part, Part) and (nest := part.nest) and scene.lattices[nest]:
                title = nest_title(nest, scene) if scene.compilation.parts[1:] else Markup()
                boxes = Boxes(scene, part)
                lattices = [
                    (lattice.index, _lattice(scene, part, lattice, boxes))
                    for lattice in scene.lattices[nest]
                ]
                yield Section(title, [*graphs, *_chosen(scene, nest)], lattices, boxes)
                graphs = []


def _as_written(scene: Scene, plan: StatementPlan) -> Iterator[Captioned]:
    """The graph before any conversion, if there is one."""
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
    """One graph, unless two sums visit the same indices in different orders."""
    paths = [path for path, _ in nest.loop_paths()]
    order = list(dict.fromkeys(path[-1] for path in paths))
    if all(list(path) == sorted(path, key=order.index) for path in paths):
        yield _ordered(scene, nest, order, nest.assignment.value)
        return
    for path, body in nest.loop_paths():
        if not any(path == longer[:-1] for longer in paths):
            yield _ordered(scene, nest, path, body)


def _ordered(scene: Scene, nest: Nest, order: Sequence[Index], body: Expr) -> Captioned:
    graph = edges(body.accesses, order)
    # A result that is sorted or transposed afterwards asks nothing of the loops.
    if nest.assembly.mode != "unordered" and follows(nest.target, order):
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
    return Captioned(hasse_figure(scene, lattice), caption, point_loops(lattice, boxes))
