"""Draws one tensor: its pattern of entries beside its level arrays.

Every position of every level has a key for hovering. A cell lights its own, and is lit by those
above and below it in the tree of levels.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sparsenb.storage.faults import trimmed
from sparsenb.storage.packing import coordinates_of
from sparsenb.storage.stored import Stored
from sparsenb.storage.walking import path_to, whole_coordinates
from sparsenb.views import links
from sparsenb.views.canvas import Canvas
from sparsenb.views.cells import (
    SIDE,
    TICK_CHARACTER,
    VOID,
    Cell,
    cell_of,
    cells_figure,
    draw_aside,
    draw_cell,
    draw_grid,
    draw_index,
    draw_row,
    draw_ticks,
    width_for,
)
from sparsenb.views.figure import Figure
from sparsenb.views.header import describe
from sparsenb.views.numerals import Place, element_name, exact, number

_TOP = 34  # of the pattern, below the title
_WIDTH = 690  # what a notebook has room for in a window of 900 pixels
_LABELS = 58  # the room for the arrays' names
_MOST_WHOLE = 128  # elements of an array; a longer one shows its ends, unless its tensor is small
_MOST_LINKED = 96

LevelPosition = tuple[int, int]  # a level's depth, and a position in it


@dataclass(frozen=True)
class Cuts:
    """A parallel loop's chunks, as the coordinates along `dimension` at which they start."""

    dimension: int
    starts: Sequence[int]


def draw_title(canvas: Canvas, name: str, words: str) -> None:
    tokens = [(name, "snb-hue snb-name"), ("\u2002" * bool(name) + words, "snb-muted")]
    canvas.text(0, 6, tokens, "snb-small")


def tensor_figure(
    stored: Stored,
    name: str = "",
    colour: str = "snb-t0",
    cuts: Cuts | None = None,
    width: int = _WIDTH,
) -> Figure:
    """Draws a tensor, wrapped at `width`. Its entries may be unsorted and have repeats."""
    canvas = Canvas()
    with canvas.group(colour):
        draw_title(canvas, name, describe(stored))
        if stored.shape:
            _TensorPainter(canvas, stored, name, width).draw(cuts)
        else:
            cell = cell_of(stored.values.flat[0], "snb-entry")
            draw_cell(canvas, 0, 20, width_for([cell.text]), cell)
    return cells_figure(canvas, f"{name} {describe(stored)}".strip())


class _TensorPainter:
    """Draws a tensor. If it is small, `places` has the positions of each place's values."""

    def __init__(self, canvas: Canvas, stored: Stored, name: str, width: int) -> None:
        self.canvas = canvas
        self.stored = stored
        self.name = name
        self.width = width
        self.values = stored.values.reshape(-1)
        self.entries = stored if stored.canonical else trimmed(stored, canonical=False)
        self.is_small = fits(stored.shape) and self.values.size <= MOST_CELLS
        self.places: dict[Place, list[int]] = defaultdict(list)
        self.relatives: dict[LevelPosition, dict[LevelPosition, None]] = defaultdict(dict)
        for position in range(self.entries.values.size * self.is_small):
            self._enter(position)

    def _enter(self, position: int) -> None:
        path = path_to(self.stored, position)
        self.places[whole_coordinates(self.stored, [key for _, key in path])].append(position)
        nodes = [(depth, at) for depth, (at, _) in enumerate(path)]
        for node in nodes if self.stored.format.is_sparse and position < _MOST_LINKED else ():
            self.relatives[node].update(dict.fromkeys(nodes))

    def draw(self, cuts: Cuts | None) -> None:
        stored, right, bottom, caption = self.stored, 0.0, _TOP - 24.0, ""
        width = width_for(self._entry(place).text for place in self.places)
        has_cells = self.is_small and fits(stored.shape, width)
        has_cells &= bool(stored.shape[1:]) or stored.values.size * width <= self.width
        if has_cells:
            right, bottom = draw_cells(
                self.canvas, _TOP, stored.shape, self._entry, width, self.width
            )
        elif stored.format.is_sparse and all(stored.shape):
            right, bottom, caption = draw_bins(self.canvas, _TOP, self.entries)
        if cuts and right and len(stored.shape) < 3:
            right, bottom = self._draw_cuts(cuts, right, bottom)
        if stored.format.is_sparse or not has_cells:
            is_beside = 0 < right < 0.4 * self.width
            x, y = (right + 12 + _LABELS, _TOP) if is_beside else (_LABELS, bottom + 24)
            bottom = max(bottom, self._draw_arrays(x, y))
        if caption:
            self.canvas.text(0, bottom + 14, caption, "snb-small snb-muted")

    def _draw_cuts(self, cuts: Cuts, right: float, bottom: float) -> tuple[float, float]:
        """Marks each chunk with a bar beside the rows, or below the columns."""
        size = self.stored.shape[cuts.dimension]
        is_rows = cuts.dimension + 1 < len(self.stored.shape)
        first, last = (_TOP, bottom) if is_rows else (0, right)
        edges = [first + (last - first) * at / max(size, 1) for at in (*cuts.starts, size)]
        for chunk, (start, end) in enumerate(itertools.pairwise(edges)):
            length, middle = max(end - start - 2, 1), (start + end) / 2
            box = (
                (right + 5, start + 1, 4, length) if is_rows else (start + 1, bottom + 5, length, 4)
            )
            x, y, width, height = box
            self.canvas.box(x, y, width, height, "snb-solid snb-parallel", radius=1)
            if length >= 9:
                place = (right + 19, middle) if is_rows else (middle, bottom + 17)
                self.canvas.text(*place, str(chunk), "snb-tick snb-small snb-middle")
        return (right + 22, bottom) if is_rows else (right, bottom + 22)

    def _draw_arrays(self, x: float, y: float) -> float:
        room = self.width - x
        for label, depth, array in level_arrays(self.stored):
            self.canvas.text(x - 8, y + SIDE / 2, label, "snb-mono snb-hue snb-end")
            cell_at = partial(self._cell, label, depth, array)
            if self.is_small or len(array) <= _MOST_WHOLE:
                cells = [cell_at(at) for at in range(len(array))]
                bottom = draw_whole(self.canvas, x, y, cells, self._aligned(array, room), room)
            else:
                bottom = draw_ends(self.canvas, x, y, array, cell_at, room)
            y = bottom + 22
        return bottom

    def _aligned(self, array: np.ndarray, room: float) -> int:
        """A cell width that puts each coordinate above its value, if they fit on a line."""
        alike = [a for a in self.stored.arrays if a.shape == array.shape == self.values.shape]
        shared = max(map(cell_width, [array, *alike]))
        return shared if shared * len(array) <= room else cell_width(array)

    def _cell(self, label: str, depth: int, array: np.ndarray, at: int) -> Cell:
        if not label.startswith("pos"):
            style = "snb-entry" if label == "values" else "snb-slot"
            return cell_of(array[at], style, self._links(depth, at))
        # A position starts one parent's segment, and ends that of the parent before.
        ending = self.relatives.get((depth - 1, at - 1), ())
        follows = links.follower(*(self._key(node) for node in ending if node[0] >= depth - 1))
        return cell_of(array[at], "snb-slot", f"{self._links(depth - 1, at)} {follows}".strip())

    def _entry(self, place: Place) -> Cell:
        """A cell of the pattern. Where a coordinate is repeated, it has the sum of the values."""
        if not (positions := self.places.get(place)):
            return VOID
        depth, terms = len(self.stored.format.levels) - 1, self.values[positions]
        linked = " ".join(filter(None, (self._links(depth, at) for at in positions)))
        if len(terms) == 1:
            return cell_of(terms[0], "snb-entry", linked)
        with np.errstate(all="ignore"):
            total = np.cumsum(terms, dtype=terms.dtype)[-1]
        cell = cell_of(total, "snb-entry snb-summed", linked)
        return replace(cell, tooltip=f"{' + '.join(map(exact, terms))} = {exact(total)}")

    def _links(self, depth: int, at: int) -> str:
        if (depth, at) not in self.relatives:
            return ""
        others = (self._key(node) for node in self.relatives[depth, at] if node != (depth, at))
        return f"{links.source(self._key((depth, at)))} {links.follower(*others)}".strip()

    def _key(self, node: LevelPosition) -> str:
        return links.key("stored", self.name, node)


# Level arrays, as wrapped rows of cells: all of one, or the two ends of a long one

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


# Patterns: cell by cell if the tensor is small, and otherwise in bins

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
    label_width = round(len(slice_label(slices[-1])) * TICK_CHARACTER) * bool(shape[2:])
    across, down = max(columns * width, label_width) + _BETWEEN, rows * SIDE + _UNDER
    count = min(max(int((room + _BETWEEN) // across), 1), len(slices))
    for n, slice_ in enumerate(slices):

        def at(row: int, column: int, slice_: Place = slice_) -> Cell:
            return cell_at((*slice_, row, column)[-len(shape) :])

        x, top = n % count * across, y + n // count * down
        draw_grid(canvas, x, top, range(rows), range(columns), at, width, bool(shape[1:]) and not x)
        if slice_:
            draw_index(canvas, x, top + rows * SIDE + 9, slice_label(slice_), "")
    return count * across - _BETWEEN, top + rows * SIDE + 14 * bool(shape[2:])


def slice_label(slice_: Place) -> str:
    return element_name("", (*slice_, ":", ":"))


def draw_bins(canvas: Canvas, y: float, stored: Stored) -> tuple[float, float, str]:
    """Draws the density of entries in the first two dimensions. Returns its edges and a caption."""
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
