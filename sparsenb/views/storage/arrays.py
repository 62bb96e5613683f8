"""A level array as wrapped rows of cells: all of it, or the two ends of a long one."""

from collections.abc import Callable, Iterator

import numpy as np

from sparsenb.storage.stored import Stored
from sparsenb.views.canvas import Canvas
from sparsenb.views.cells import SIDE, Cell, draw_aside, draw_row, draw_ticks, width_for
from sparsenb.views.numerals import number

_LINE = SIDE + 16  # a row of cells under its positions
_FIRST, _LAST = 24, 3  # the most elements that are shown at the ends of a long array


def level_arrays(stored: Stored) -> Iterator[tuple[str, int, np.ndarray]]:
    """Each array's name and depth, in the order of `Stored.arrays`."""
    for label, array in zip(stored.format.index_arrays, stored.arrays):
        yield label.name, label.depth, array
    yield "values", len(stored.format.levels) - 1, stored.values.reshape(-1)


def cell_width(array: np.ndarray) -> int:
    return width_for(map(number, array))


def draw_whole(
    canvas: Canvas, x: float, y: float, cells: list[Cell], width: int, room: float
) -> float:
    """Draws every cell, in lines that are at most `room` wide. Returns the bottom edge."""
    if not cells:
        draw_aside(canvas, x, y, "empty")
    count = max(int(room // width), 1)
    for line, start in enumerate(range(0, len(cells), count)):
        part = range(len(cells))[start : start + count]
        _draw_part(canvas, x, y + line * _LINE, part, cells.__getitem__, width)
    return y + max(len(cells) - 1, 0) // count * _LINE + SIDE


def draw_ends(
    canvas: Canvas,
    x: float,
    y: float,
    array: np.ndarray,
    cell_at: Callable[[int], Cell],
    room: float,
) -> float:
    """Draws a line of the first and last cells, and says between them how many it leaves out."""
    width = max(cell_width(array[:_FIRST]), cell_width(array[-_LAST:]))
    gap = 6 * len(f"⋯ {len(array):,} more ⋯") + 16
    count = max(int((room - gap) // width), 2)
    last = min(_LAST, count // 3 or 1)
    first = min(_FIRST, count - last)
    _draw_part(canvas, x, y, range(first), cell_at, width)
    x += first * width
    draw_aside(canvas, x + gap / 2, y, f"⋯ {len(array) - first - last:,} more ⋯", "snb-middle")
    _draw_part(canvas, x + gap, y, range(len(array))[-last:], cell_at, width)
    return y + SIDE


def _draw_part(
    canvas: Canvas, x: float, y: float, part: range, cell_at: Callable[[int], Cell], width: int
) -> None:
    draw_ticks(canvas, x, y, part, width)
    draw_row(canvas, x, y, [cell_at(at) for at in part], width)
