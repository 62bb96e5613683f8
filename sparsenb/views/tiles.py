"""The tiles of a nest, numbered and coloured by which may run together."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparsenb.compiler.compilation import Part
from sparsenb.notation.subscript import Index
from sparsenb.views.canvas import Canvas
from sparsenb.views.figure import Figure
from sparsenb.views.markup import HUES
from sparsenb.views.scene import Scene
from sparsenb.views.tokens import CHARACTER_WIDTH

_TILE, _LINE = 30, 16
_MOST_TILES, _MOST_PANELS = 5, 16  # along an axis of a panel, and in all
_PANELS_AN_AXIS = {1: 4, 2: 3}  # by the number of indices that have panels; otherwise 2
_CAPTION_COLUMNS = 42  # so that the caption fits in a phone's window
_EXAMPLE_TILES = 3  # along an axis whose size is not known
_NUMBERS = "Tiles with the same number may run together. Those that write one element run in order."


@dataclass(frozen=True)
class _Axis:
    """A tiled index. `starts` has the first value of each tile."""

    index: str
    is_parallel: bool
    starts: range

    def span(self, tile: int) -> range:
        start = self.starts[tile]
        return range(start, min(start + self.starts.step, self.starts.stop))


_NO_AXIS = _Axis("", True, range(1))


def tile_figure(scene: Scene, part: Part) -> Figure | None:
    """Draws a grid over two tiled indices, with a panel for each tile of the others."""
    extents = scene.compilation.extents_of(part)
    axes = _axes(scene, part, extents)
    if not (axes and part.nest and all(axis.starts for axis in axes)):
        return None
    free = [a for index in part.nest.target.indices for a in axes if a.index == str(index)]
    ranked = list(dict.fromkeys([*free, *axes]))
    rows, columns, *others = ranked if ranked[1:] else [_NO_AXIS, *ranked]
    grid = _Grid(axes, rows, columns)
    bottom = grid.draw_panels(others)
    counts = " × ".join(str(len(axis.starts)) for axis in axes)
    indices = ", ".join(axis.index for axis in axes)
    size = f"{'The data has' if extents else 'This example has'} {counts} tiles over {indices}."
    left, y = min(x for x, _ in grid.canvas.corners), bottom - 8
    for sentence in size, _NUMBERS:
        y = grid.canvas.paragraph(left, y, sentence, _CAPTION_COLUMNS, "snb-muted snb-small")
    return grid.canvas.figure("The tiles")


def _axes(scene: Scene, part: Part, extents: Mapping[Index, int]) -> list[_Axis]:
    """The tiled indices, in the order of their tile loops."""
    loops = scene.loops(part)
    kinds = {index: loop.kind for loop in loops if loop.label.tile for index in loop.indices}
    return [
        _Axis(name, kinds[name] != "for", range(0, extents.get(index, _EXAMPLE_TILES * size), size))
        for index, size in (part.nest.tiles if part.nest else ())
        if (name := str(index)) in kinds
    ]


class _Grid:
    def __init__(self, axes: Sequence[_Axis], rows: _Axis, columns: _Axis) -> None:
        self.canvas, self.rows, self.columns = Canvas(), rows, columns
        self.ordered = [axis for axis in axes if not axis.is_parallel]
        last = math.prod(len(axis.starts) for axis in self.ordered)
        room = len(str(last)) * CHARACTER_WIDTH + 8  # for a tile's number
        self.xs, self.ys = _edges(columns, max(_TILE, room), room), _edges(rows, _TILE, _LINE)

    def turn(self, tiles: Mapping[_Axis, int]) -> int:
        """How many iterations of the sequential tile loops come before this tile's."""
        turn = 0
        for axis in self.ordered:
            turn = turn * len(axis.starts) + tiles[axis]
        return turn

    def draw_panels(self, others: Sequence[_Axis]) -> float:
        """Draws the panels, the last of the other indices across. Returns the bottom edge."""
        most = _PANELS_AN_AXIS.get(len(others), 2)
        counts = [min(len(axis.starts), most) for axis in others]
        places = itertools.islice(itertools.product(*map(range, counts)), _MOST_PANELS)
        panels = [dict(zip(others, place)) for place in places]
        labels = [_heading(self.columns, "→"), *(c for each in panels for c in _captions(each))]
        width = max(self.xs[-1] + 16, max(map(len, labels)) * CHARACTER_WIDTH) + 20
        height = self.ys[-1] + 46 + _LINE * len(others)
        for number, panel in enumerate(panels):
            down, across = divmod(number, counts[-1] if counts else 1)
            self.draw_panel(panel, across * width, down * height)
        return down * height + height - 18

    def draw_panel(self, panel: Mapping[_Axis, int], left: float, top: float) -> None:
        canvas, rows, columns = self.canvas, self.rows, self.columns
        xs, ys = [left + x for x in self.xs], [top + y for y in self.ys]
        for row, (y, below) in enumerate(itertools.pairwise(ys)):
            for column, (x, right) in enumerate(itertools.pairwise(xs)):
                turn = self.turn({**panel, rows: row, columns: column})
                colour = f"snb-cell snb-t{turn % HUES}"
                canvas.box(x + 1, y + 1, right - x - 2, below - y - 2, colour, 2)
                canvas.text((x + right) / 2, (y + below) / 2, str(turn + 1), "snb-small snb-middle")
        canvas.text(left, top - 12, _heading(columns, "→"), "snb-mono snb-muted")
        if rows.index and not left:
            canvas.text(-6, top + _TILE / 2, _heading(rows, "↓"), "snb-mono snb-muted snb-end")
        if columns.starts[_MOST_TILES:]:
            canvas.text(xs[-1] + 4, top + _TILE / 2, "…", "snb-muted")
        if rows.starts[_MOST_TILES:]:
            canvas.text(left + _TILE / 2, ys[-1] + 7, "⋮", "snb-muted snb-middle")
        for number, caption in enumerate(_captions(panel)):
            canvas.text(left, ys[-1] + 22 + number * _LINE, caption, "snb-mono")


def _edges(axis: _Axis, whole: float, least: float) -> list[float]:
    """The tiles' edges along an axis. A ragged last tile is smaller, but fits its number."""
    spans = map(axis.span, range(min(len(axis.starts), _MOST_TILES)))
    lengths = (max(least, whole * len(span) / axis.starts.step) for span in spans)
    return list(itertools.accumulate(lengths, initial=0))


def _heading(axis: _Axis, direction: str) -> str:
    return f"{axis.index} by {axis.starts.step} {direction}"


def _captions(panel: Mapping[_Axis, int]) -> list[str]:
    spans = ((axis.index, axis.span(tile)) for axis, tile in panel.items())
    return [f"{index} in {span.start} .. {span.stop}" for index, span in spans]
