"""Draws an iteration space: a dot for each iteration of a nest, and an arrow for each dependence.

The last loop runs across and the one before it down. Outer loops have a panel for each value. A
square stands for the rest of an outer iteration: what it does outside the loops that are drawn.
"""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise, takewhile

from sparsenb.analysis.tracer import Arrow, LoopTrace, Point
from sparsenb.compiler.compilation import Loop
from sparsenb.ir.core import LoopLabel
from sparsenb.support.caching import cached_property
from sparsenb.views import links
from sparsenb.views.canvas import Canvas, Position
from sparsenb.views.figure import Figure
from sparsenb.views.markup import Palette, kind_class
from sparsenb.views.numerals import element_name
from sparsenb.views.tokens import CHARACTER_WIDTH

Values = tuple[int, ...]  # of the loops' variables; a square has fewer than a dot
Ends = tuple[Values, Values, str]  # of an arrow, with its variable

_SPACING, _RADIUS = 40, 5
_MOST_PANELS, _MOST_ROWS, _MOST_COLUMNS = 3, 8, 8
_MOST_ARROWS = 120  # more would hide each other, so a third as many are drawn
_EXAMPLES = 3  # arrows of each sort for which the grid grows, if it would show none
_LINES = {"flow": "", "anti": "snb-dashed", "output": "snb-dotted"}
_MEANINGS = {
    "flow": "reads what was written",
    "anti": "overwrites what was read",
    "output": "writes again",
}


class IterationSpace:
    """The part of a trace that is drawn for `loops`, each of which holds the next."""

    def __init__(self, loops: Sequence[Loop], trace: LoopTrace) -> None:
        self.loops, self.trace = loops, trace
        self.labels = tuple(loop.label for loop in loops)
        self.points = [point.values for point in trace.points if point.loops == self.labels]
        self.is_finished = trace.unfinished.isdisjoint(self.labels)
        self.starts = self._ragged_starts()
        self.all_arrows = self._arrows()
        self.shown = self._first_keys()
        self._show_each_kind_of_arrow()
        self.in_sight = list(filter(self._is_in_sight, self.all_arrows))
        self.arrows = {ends: self.all_arrows[ends] for ends in self._uncrowded(self.in_sight)}
        self.carriers = {arrow.carrier for arrow in self.arrows.values()}

    def shows(self, carriers: Collection[LoopLabel]) -> bool:
        """Whether every loop takes two values, and each of its `carriers` has an arrow."""
        counts = (len(set(column)) for column in zip(*self.points))
        return min(counts) > 1 and self.carriers >= set(carriers).intersection(self.labels)

    def remarks(self) -> Iterator[str]:
        if not self.arrows:
            yield "None of those drawn must wait for another."
        if len(self.arrows) < len(self.in_sight):
            yield "Only the first arrows of each loop and kind are drawn."
        if self.starts:
            yield f"Columns count from each row's first `{self.labels[-1].indices[0]}`."
        if not (self.is_finished and all(map(self.has_place, self.points))):
            yield "There are more iterations than are drawn."

    # What is drawn

    def _ragged_starts(self) -> dict[Values, int]:
        """Each row's first value, if the rows follow on from each other as in a CSR matrix."""
        rows: dict[Values, list[int]] = defaultdict(list)
        for values in self.points:
            rows[values[:-1]].append(values[-1])
        pairs = [(a, b) for a, b in pairwise(rows) if a[:-1] == b[:-1]]
        follow_on = len(pairs) > 1 and all(max(rows[a]) < min(rows[b]) for a, b in pairs)
        is_wide = any(row[1:] for row in rows.values())
        return {key: row[0] for key, row in rows.items()} if follow_on and is_wide else {}

    def _arrows(self) -> dict[Ends, Arrow]:
        """The arrows by their ends and variable. Of several alike, a flow dependence wins."""
        found: dict[Ends, Arrow] = {}
        for arrow in sorted(self.trace.arrows, key=lambda arrow: arrow.kind != "flow"):
            if arrow.carrier in self.labels:
                ends = self._project(arrow.source), self._project(arrow.target)
                found.setdefault((*ends, arrow.variable), arrow)
        return found

    def _project(self, point: Point) -> Values:
        shared = takewhile(lambda pair: pair[0] is pair[1], zip(point.loops, self.labels))
        return point.values[: len(list(shared))]

    def keys(self, values: Values) -> tuple[Values, ...]:
        """An iteration's panel, row and column, as far as its values go."""
        outer = max(len(self.labels) - 2, 0)
        if len(values) == len(self.labels):
            return values[:outer], values[outer:-1], (values[-1] - self.starts.get(values[:-1], 0),)
        return (values[:outer], values[outer:]) if len(values) > outer else (values,)

    def in_order(self, axis: int, keys: Iterable[Values]) -> list[Values]:
        """Sorts panels (axis 0), rows (1) or columns (2) in the order in which their loops run."""
        signs = self._signs[max(len(self.labels) - 3 + axis, 0) if axis else 0 :]
        return sorted(set(keys), key=lambda key: tuple(map(operator.mul, key, signs)))

    @cached_property
    def _signs(self) -> list[int]:
        """For each loop, -1 if it counts down."""
        signs = [1] * len(self.labels)
        for earlier, later in pairwise(self.points):
            depth = next(n for n, (a, b) in enumerate(zip(earlier, later)) if a != b)
            signs[depth] = 1 if earlier[depth] < later[depth] else -1
        return signs

    def _first_keys(self) -> list[set[Values]]:
        """The first few panels, the first rows of those, and the first columns of those."""
        ends = (end for source, target, _ in self.all_arrows for end in (source, target))
        places, shown = [self.keys(values) for values in (*self.points, *ends)], []
        for axis, most in enumerate((_MOST_PANELS, _MOST_ROWS, _MOST_COLUMNS)):
            places = [keys for keys in places if keys[axis:]]
            shown.append(set(self.in_order(axis, (keys[axis] for keys in places))[:most]))
            places = [keys for keys in places if keys[axis] in shown[axis]]
        return shown

    def has_place(self, values: Values) -> bool:
        return all(key in shown for key, shown in zip(self.keys(values), self.shown))

    def _is_in_sight(self, ends: Ends) -> bool:
        return self.has_place(ends[0]) and self.has_place(ends[1])

    def _by_kind(self, arrows: Iterable[Ends]) -> Iterable[list[Ends]]:
        """Groups arrows by their loop, variable and kind."""
        sorts = defaultdict(list)
        for ends in arrows:
            arrow = self.all_arrows[ends]
            sorts[arrow.carrier, arrow.variable, arrow.kind].append(ends)
        return sorts.values()

    def _show_each_kind_of_arrow(self) -> None:
        for arrows in self._by_kind(self.all_arrows):
            if not any(map(self._is_in_sight, arrows)):
                for source, target, _ in arrows[:_EXAMPLES]:
                    for keys in map(self.keys, (source, target)):
                        for key, shown in zip(keys, self.shown):
                            shown.add(key)

    def _uncrowded(self, arrows: list[Ends]) -> list[Ends]:
        if len(arrows) <= _MOST_ARROWS:
            return arrows
        sorts = list(self._by_kind(arrows))
        return [ends for sort in sorts for ends in sort[: max(_MOST_ARROWS // 3 // len(sorts), 1)]]

    def figure(self, palette: Palette) -> Figure:
        return _SpacePainter(self, palette).draw()


class _SpacePainter:
    def __init__(self, space: IterationSpace, palette: Palette) -> None:
        self.space, self.palette, self.canvas = space, palette, Canvas()
        self.panels, self.rows, self.columns = map(space.in_order, range(3), space.shown)
        self.dots = list(filter(space.has_place, space.points))
        ends = (end for source, target, _ in space.arrows for end in (source, target))
        self.squares = [end for end in dict.fromkeys(ends) if len(end) < len(space.loops)]
        longest = max(len(str(value)) for (value,) in self.columns)
        self.spacing = max(_SPACING, longest * CHARACTER_WIDTH + 14)
        across = (len(self.columns) + bool(self.squares) + 0.6) * self.spacing
        titles = (_heading(space.loops[-1], "→"), *map(self.title, self.panels))
        self.width = max(across, max(map(len, titles)) * CHARACTER_WIDTH + 16)

    def draw(self) -> Figure:
        canvas = self.canvas
        for number, panel in enumerate(self.panels):
            self.label_columns(number * self.width, panel)
        self.label_rows()
        between: Counter[tuple[Values, Values]] = Counter()
        for (source, target, _), arrow in self.space.arrows.items():
            self.arrow(arrow, self.place(source), self.place(target), between[source, target])
            between[source, target] += 1
        for values in (*self.dots, *self.squares):
            with canvas.group("snb-iteration", self.title(values)):
                self.mark(*self.place(values), is_dot=len(values) == len(self.space.loops))
        self.legend((len(self.rows) - 1) * _SPACING + 42)
        return canvas.figure("The iteration space")

    def title(self, values: Values) -> str:
        return _name(Point(self.space.labels, values))

    def place(self, values: Values) -> Position:
        """An iteration's position. A square stands after the last column, or above the rows."""
        panel, *rest = self.space.keys(values)
        row = self.rows.index(rest[0]) if rest else -0.6
        column = self.columns.index(rest[1]) if rest[1:] else len(self.columns)
        return self.panels.index(panel) * self.width + column * self.spacing, row * _SPACING

    def mark(self, x: float, y: float, is_dot: bool) -> None:
        if is_dot:
            self.canvas.circle(x, y, _RADIUS, "snb-solid snb-plain")
        else:
            self.canvas.box(x - _RADIUS, y - _RADIUS, 2 * _RADIUS, 2 * _RADIUS, "snb-cell", 1)

    def label_columns(self, left: float, panel: Values) -> None:
        loop, ticks = self.space.loops[-1], "snb-small snb-muted snb-middle"
        if panel:
            self.canvas.text(left - 4, -68, self.title(panel), "snb-mono")
        self.canvas.text(left - 4, -49, _heading(loop, "→"), _heading_classes(loop))
        for number, (value,) in enumerate(self.columns):
            text = f"{value:+}" if self.space.starts else str(value)
            self.canvas.text(left + number * self.spacing, -30, text, ticks)
        for number in self.gaps(2, self.columns):
            self.canvas.text(left + (number - 0.5) * self.spacing, -30, "⋯", ticks)

    def label_rows(self) -> None:
        if not self.space.loops[1:]:
            return
        loop, ticks = self.space.loops[-2], "snb-small snb-muted snb-end"
        top = -87 if any(self.panels) else -68
        self.canvas.text(-34, top, _heading(loop, "↓"), _heading_classes(loop))
        for number, (value,) in enumerate(self.rows):
            self.canvas.text(-24, number * _SPACING, str(value), ticks)
        for number in self.gaps(1, self.rows):
            self.canvas.text(-24, (number - 0.5) * _SPACING, "⋮", ticks)

    def gaps(self, axis: int, shown: list[Values]) -> list[int]:
        """The places in `shown` that come after rows or columns that are left out."""
        keys = (self.space.keys(values)[axis] for values in self.space.points)
        every = self.space.in_order(axis, (*keys, *shown))
        steps = enumerate(pairwise(map(every.index, shown)), 1)
        return [number for number, (earlier, later) in steps if later > earlier + 1]

    def arrow(self, arrow: Arrow, start: Position, end: Position, earlier: int) -> None:
        """Draws an arrow, bent to miss the dots and the `earlier` arrows with the same ends."""
        dx, dy = end[0] - start[0], end[1] - start[1]
        distance = math.hypot(dx, dy)
        bend = min(20, distance / 5) * (distance > 1.5 * self.spacing) - 10 * earlier

        def along(way: float, aside: float) -> Position:
            return (
                start[0] + (dx * way + dy * aside) / distance,
                start[1] + (dy * way - dx * aside) / distance,
            )

        gap = _RADIUS + 2
        middle = along(distance / 3, bend), along(distance * 2 / 3, bend)
        curve = [along(gap, bend / 6), *middle, along(distance - gap, bend / 6)]
        source, target = map(_name, (arrow.source, arrow.target))
        element = element_name(arrow.variable, arrow.element)
        tooltip = f"{element}: {arrow.kind}, from {source} to {target}"
        classes = f"snb-dependence {links.follower(links.tensor(arrow.variable))}"
        with self.canvas.group(classes, tooltip):
            self.canvas.arrow(curve, self.colour(arrow.variable), _LINES[arrow.kind])

    def colour(self, variable: str) -> str:
        return self.palette.classes.get(variable.partition(".")[0], "snb-reduce")

    def legend(self, y: float) -> None:
        x = -34 if self.space.loops[1:] else -4
        for variable, kind in dict.fromkeys(
            (a.variable, a.kind) for a in self.space.arrows.values()
        ):
            self.canvas.arrow([(x, y), (x + 26, y)], self.colour(variable), _LINES[kind])
            self.canvas.text(x + 34, y, f"{variable}: {kind}, {_MEANINGS[kind]}", "snb-small")
            y += 18
        if self.squares:
            self.mark(x + 13, y, is_dot=False)
            self.canvas.text(x + 34, y, "the rest of an outer iteration", "snb-small")


def _name(point: Point) -> str:
    return ", ".join(f"{loop.indices[0]} = {value}" for loop, value in zip(*point))


def _heading(loop: Loop, direction: str) -> str:
    return f"{loop.kind} {loop.indices[0]} {direction}"


def _heading_classes(loop: Loop) -> str:
    return f"snb-mono snb-keyword snb-hue {kind_class(loop.kind)}"
