"""A tensor's entries in their places: cell by cell if it is small, and in bins if it is not."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from sparsenb.storage.packing import coordinates_of
from sparsenb.storage.stored import Stored
from sparsenb.views.canvas import Canvas
from sparsenb.views.cells import SIDE, TICK_CHARACTER, Cell, draw_grid, draw_index

Place = tuple[int, ...]
MOST_CELLS = 512
_MOST_ROWS, _MOST_COLUMNS, _MOST_WIDTH = 16, 26, 860
_BETWEEN, _UNDER = 12, 32  # the gaps between slices
_BINS, _PIXELS = 48, 192
_SHADES = 4


def fits(shape: Place, width: int = SIDE) -> bool:
    """Whether a tensor can be drawn cell by cell, with cells of this width."""
    rows, columns = (1, 1, *shape)[-2:]
    is_narrow = columns <= _MOST_COLUMNS and columns * width <= _MOST_WIDTH
    return bool(shape) and 0 < math.prod(shape) <= MOST_CELLS and rows <= _MOST_ROWS and is_narrow


def draw_cells(
    canvas: Canvas,
    y: float,
    shape: Place,
    cell_at: Callable[[Place], Cell],
    width: int,
    room: float,
) -> tuple[float, float]:
    """Draws the slices of the last two dimensions side by side, in lines that are `room` wide.

    Returns the right and the bottom edge.
    """
    rows, columns = (1, *shape)[-2:]
    slices = list(itertools.product(*map(range, shape[:-2])))
    label_width = round(len(_slice_label(slices[-1])) * TICK_CHARACTER) * bool(shape[2:])
    across, down = max(columns * width, label_width) + _BETWEEN, rows * SIDE + _UNDER
    count = min(max(int((room + _BETWEEN) // across), 1), len(slices))
    for number, slice_ in enumerate(slices):

        def at(row: int, column: int, slice_: Place = slice_) -> Cell:
            return cell_at((*slice_, row, column)[-len(shape) :])

        x, top = number % count * across, y + number // count * down
        draw_grid(canvas, x, top, range(rows), range(columns), at, width, bool(shape[1:]) and not x)
        if slice_:
            draw_index(canvas, x, top + rows * SIDE + 9, _slice_label(slice_), "")
    return count * across - _BETWEEN, top + rows * SIDE + 14 * bool(shape[2:])


def _slice_label(slice_: Place) -> str:
    return f"[{', '.join(map(str, slice_))}, :, :]"


def draw_bins(canvas: Canvas, y: float, stored: Stored) -> tuple[float, float, str]:
    """The first two dimensions, stronger where there are more entries. Also returns a caption."""
    shape = (1, *stored.shape)[-2:] if len(stored.shape) < 3 else stored.shape[:2]
    spans = [max(1, -(-size // _BINS)) for size in shape]
    counts = _binned(stored, shape, spans)
    width, height = box_of(stored.shape)
    across, down = (pixels * s / max(n, 1) for pixels, s, n in zip((height, width), spans, shape))
    shades = np.ceil(_SHADES * np.log1p(counts) / np.log1p(max(counts.max(initial=0), 1)))
    for shade in range(1, _SHADES + 1):
        path = "".join(_runs(shades == shade))
        canvas.shapes.append(
            f'<svg y="{y:.0f}" width="{width}" height="{height}">'
            f'<path class="snb-solid" d="{path}" opacity="{(shade / _SHADES) ** 1.3:.2f}" '
            f'transform="scale({down:.4f} {across:.4f})"/></svg>'
        )
    canvas.box(0, y, width, height, "snb-wire", radius=0)
    draw_index(canvas, 0, y - 7, "0", "")
    draw_index(canvas, width, y - 7, _size(shape[1]), "snb-end")
    if stored.shape[1:]:
        draw_index(canvas, -4, y + 5, "0", "snb-end")
        draw_index(canvas, -4, y + height - 5, _size(shape[0]), "snb-end")
    side = "×".join(map(_size, spans[-len(stored.shape) :]))
    caption = f"Each bin covers {side} coordinates; the fullest holds {counts.max(initial=0):,}."
    caption = "Each mark is one coordinate." if max(spans) == 1 else caption
    return (
        width,
        y + height,
        "Seen along its first two dimensions. " * bool(stored.shape[2:]) + caption,
    )


def box_of(shape: Place) -> tuple[int, int]:
    """The width and height of a binned picture, which keeps proportions up to 1 to 3."""
    if not shape[1:]:
        return _PIXELS, SIDE
    longest = max(*shape[:2], 1)
    height, width = (max(_PIXELS * size // longest, _PIXELS // 3) for size in shape[:2])
    return width, height


def _binned(stored: Stored, shape: Sequence[int], spans: Sequence[int]) -> np.ndarray:
    rows, columns = (-(-size // span) for size, span in zip(shape, spans))
    coordinates, _ = coordinates_of(stored)
    bins = [
        (axis // span).astype(np.int16)
        for axis, span in zip(coordinates, spans[-len(coordinates) :])
    ]
    flat = bins[0] * columns + bins[1] if bins[1:] else bins[0]
    return np.bincount(flat, minlength=rows * columns).reshape(rows, columns)


def _runs(marked: np.ndarray) -> list[str]:
    edges = np.diff(marked.astype(np.int8), axis=1, prepend=0, append=0)
    (rows, starts), (_, ends) = np.nonzero(edges > 0), np.nonzero(edges < 0)
    return [f"M{a} {row}h{b - a}v1h{a - b}z" for row, a, b in zip(rows, starts, ends)]


def _size(size: int) -> str:
    return f"{size:,}" if size < 10**9 else f"{size:.2g}".replace("e+", "e")
