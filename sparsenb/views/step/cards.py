"""Draws each tensor of a run as a card, whose size stays the same from frame to frame."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from sparsenb.storage.formats import Format
from sparsenb.storage.packing import coordinates_of
from sparsenb.storage.stored import Stored
from sparsenb.views.canvas import Canvas
from sparsenb.views.cells import (
    SIDE,
    TICK_CHARACTER,
    VOID,
    Cell,
    cell_of,
    cells_figure,
    draw_aside,
    draw_grid,
    draw_index,
    draw_row,
    draw_ticks,
    marked_last,
    width_for,
)
from sparsenb.views.figure import Figure
from sparsenb.views.header import describe
from sparsenb.views.numerals import Place
from sparsenb.views.step.state import Contents
from sparsenb.views.tensors import (
    cell_width,
    draw_cells,
    draw_title,
    fits,
    level_arrays,
    slice_label,
)
from sparsenb.views.tokens import CHARACTER_WIDTH

_TOP = 29  # of the cells, below the title and the positions
_BETWEEN = 16  # an array and the next
_CUT = 14  # the room for the mark at the side on which an array goes on
_MARGINS = 10  # that a canvas leaves around its shapes
_TITLE_CHARACTER = 6.7
_DOT = 11  # the side of a cell in a pattern without values
_MEASURED = 1024  # elements of an operand's array, which set the width of its cells


@dataclass(frozen=True)
class Detail:
    """How much a card shows: at most `width` pixels, and `rows` rows of a dense tensor."""

    width: int
    rows: int
    pattern: Literal["values", "dots", "none"]


@dataclass(frozen=True)
class ArrayLayout:
    """One array of a card. `width` is that of its cells, and `cursors` point into it."""

    name: str
    shape: Place
    width: int
    cursors: Sequence[str] = ()

    @property
    def label(self) -> str:
        return self.name.partition(".")[2]

    @property
    def holds_values(self) -> bool:
        return not self.label or self.label.startswith(("values", "copies"))


@dataclass(frozen=True)
class Card:
    """The picture of one tensor. `words` describe it if there is room, and a `caveat` always.

    A small sparse operand also has its `shape`, and the position of the entry at each place.
    """

    name: str
    words: str
    colour: str
    arrays: Sequence[ArrayLayout]
    caveat: str = ""
    shape: Place = ()
    places: Mapping[Place, int] = field(default_factory=dict)

    def figure(self, contents: Contents, detail: Detail) -> Figure:
        canvas = Canvas()
        with canvas.group(self.colour):
            with canvas.group("", self.words):
                draw_title(canvas, self.name, self._title(detail.width))
            _CardPainter(canvas, self, contents, detail).draw()
        return cells_figure(canvas, self.name)

    def _title(self, width: int) -> str:
        choices = self.words, self.words.rpartition(", ")[0]
        titles = (", ".join(filter(None, [words, self.caveat])) for words in choices)
        room = width / _TITLE_CHARACTER - len(self.name) - 1
        return next((title for title in titles if len(title) <= room), self.caveat)


def arrays_of(name: str, stored: Stored) -> dict[str, Any]:
    """A tensor's arrays, under the names that they have in pseudocode."""
    if not stored.format.is_sparse:
        return {name: stored.values}
    return {f"{name}.{label}": array for label, _, array in level_arrays(stored)}


def card_of(
    name: str, stored: Stored, colour: str, cursors: Mapping[str, Sequence[str]] | None = None
) -> Card:
    """The card of a tensor that does not change."""
    arrays = [
        ArrayLayout(label, a.shape, cell_width(a.flat[:_MEASURED]), (cursors or {}).get(label, ()))
        for label, a in arrays_of(name, stored).items()
    ]
    card = Card(name, describe(stored), colour, arrays, transposition(stored.format))
    if not (stored.format.is_sparse and stored.shape[1:] and fits(stored.shape)):
        return card
    coordinates, _ = coordinates_of(stored)
    places = {place: n for n, place in enumerate(zip(*(axis.tolist() for axis in coordinates)))}
    return replace(card, shape=stored.shape, places=places)


def transposition(format: Format) -> str:
    """The caveat for a dense tensor that the code indexes, and a card draws, in another order."""
    order = format.dimension_order
    return "held transposed" if not format.is_sparse and list(order) != sorted(order) else ""


class _CardPainter:
    def __init__(self, canvas: Canvas, card: Card, contents: Contents, detail: Detail) -> None:
        self.canvas = canvas
        self.card = card
        self.contents = contents
        self.detail = detail

    def draw(self) -> None:
        arrays, (left, y) = self.card.arrays, self._pattern()
        longest = max(len(array.label) for array in arrays)
        x = round(left + (longest * CHARACTER_WIDTH + _CUT) * bool(longest))
        for array in arrays:
            if array.label:
                self.canvas.text(x - _CUT, y + SIDE / 2, array.label, "snb-mono snb-hue snb-end")
            is_flat = len(array.shape) == 1 or not all(array.shape)
            y = (self._strip(array, x, y) if is_flat else self._grid(array, x, y)) + _BETWEEN

    def _pattern(self) -> tuple[float, float]:
        """Draws a sparse operand's entries in their places. Returns where its arrays go."""
        shape, width, room = self.card.shape, self.card.arrays[-1].width, self.detail.width
        if shape and self.detail.pattern == "values" and shape[-1] * width <= room:
            right, bottom = draw_cells(self.canvas, _TOP, shape, self._entry, width, room)
            return (right + 14, _TOP) if right < 0.4 * room else (0, bottom + _BETWEEN)
        if len(shape) == 2 and self.detail.pattern != "none":
            dots = [((i, j), self._entry((i, j))) for i in range(shape[0]) for j in range(shape[1])]
            for (i, j), cell in marked_last(dots):
                self.canvas.box(j * _DOT, _TOP + i * _DOT, _DOT, _DOT, cell.style, radius=0)
            return shape[1] * _DOT + 14, _TOP
        return 0, _TOP

    def _cell(self, array: ArrayLayout, place: Place) -> Cell:
        value = self.contents.element(array.name, place)
        plain = "snb-entry" if array.holds_values else "snb-slot"
        style = self.contents.marks.get((array.name, place), plain)
        return VOID if value is None else cell_of(value, style)

    def _entry(self, place: Place) -> Cell:
        position = self.card.places.get(place)
        return VOID if position is None else self._cell(self.card.arrays[-1], (position,))

    def _focus(self, array: ArrayLayout) -> Place:
        return self.contents.latest.get(array.name, (0,) * len(array.shape))

    def _grid(self, array: ArrayLayout, x: float, y: float) -> float:
        """Draws a dense tensor, or else the part of it around the element that was touched last."""
        shape, room, focus = array.shape, self.detail.width - x - 2 * _CUT, self._focus(array)
        lines = -(-math.prod(shape[:-2]) // max(room // (max(shape[-1] * array.width, 70) + 12), 1))
        is_whole = lines * (shape[-2] + 1.5) <= self.detail.rows + 1.5
        if not x and is_whole and fits(shape) and shape[-1] * array.width <= room:
            cell_at = partial(self._cell, array)
            return draw_cells(self.canvas, y, shape, cell_at, array.width, room)[1]
        rows = _page(shape[-2], self.detail.rows, focus[-2])
        columns = _page(shape[-1], int(room // array.width), focus[-1])
        cells = {(i, j): self._cell(array, (*focus[:-2], i, j)) for i in rows for j in columns}
        x += round(len(str(shape[-2] - 1)) * TICK_CHARACTER) + 8  # room for the rows' numbers
        width = _fitting(array, list(cells.values()))
        draw_grid(self.canvas, x, y, rows, columns, lambda *place: cells[place], width)
        bottom = y + len(rows) * SIDE
        if len(cells) == math.prod(shape):
            return bottom
        words = f"part of {slice_label(focus[:-2])}"
        draw_aside(
            self.canvas,
            x,
            bottom - 2,
            words if shape[2:] else f"{len(rows)}×{len(columns)} of its cells",
        )
        return bottom + 12

    def _strip(self, array: ArrayLayout, x: float, y: float) -> float:
        """Draws a vector, or else the part of it around the element that was touched last."""
        if not (length := math.prod(array.shape)):
            draw_aside(self.canvas, x, y, "empty")
            return y + SIDE
        # A cursor may point just past the end, and the card must not grow when it does.
        x, margin = max(x, _CUT), max(_name_width(array.cursors) + 10, _CUT)
        room = self.detail.width - x - margin - _MARGINS
        part = _page(length, int(room // array.width), self._focus(array)[0])
        cells = [self._cell(array, (at,)) for at in part]
        width = _fitting(array, cells)
        draw_row(self.canvas, x, y, cells, width)
        self._draw_positions(array, x, y, part, width)
        right = x + len(part) * width
        for at, more in ((x - _CUT / 2, part.start), (right + _CUT / 2, length - part.stop)):
            if more:
                with self.canvas.group("", f"{more:,} more"):
                    draw_aside(self.canvas, at, y, "⋯", "snb-middle")
        self.canvas.corners.append((right + margin, y))
        return y + SIDE

    def _draw_positions(
        self, array: ArrayLayout, x: float, y: float, part: range, width: int
    ) -> None:
        """Labels the cells with their positions, and with the cursors that point at them."""
        pointing: dict[int, list[str]] = {}
        for name in array.cursors:
            if part.start <= (at := self.contents.cursor(name)) <= part.stop:
                pointing.setdefault(at, []).append(name)
        covered, free = set[int](), -math.inf
        for at, names in sorted(pointing.items()):
            left = max(x + (at - part.start) * width + 1, free)
            free = left + _name_width(names) + 10
            tokens = [("▼", "snb-hue"), (",".join(names), "")]
            draw_index(self.canvas, left, y - 7, tokens, "snb-cursor")
            covered.update(range(at, part.start + math.ceil((free - x) / width - 0.3)), [at])
        draw_ticks(self.canvas, x, y, part, width, covered)


def _page(length: int, count: int, focus: int) -> range:
    """About `count` positions that include `focus`. They turn like pages, and do not creep."""
    count = min(length, max(count, 2))
    stride = max(count - 1, 1)
    start = min(focus // stride * stride, length - count)
    return range(start, start + count)


def _fitting(array: ArrayLayout, cells: Sequence[Cell]) -> int:
    """The width of the cells, which grows only for a value that was not measured beforehand."""
    return max(array.width, width_for(cell.text for cell in cells))


def _name_width(names: Sequence[str]) -> float:
    return len(",".join(names)) * TICK_CHARACTER


# Layout: columns of cards, with as much detail as lets them all fit on a laptop's screen

# What is left for a frame at 1366×768, in a browser and JupyterLab with its file list open.
WIDTH, HEIGHT = 900, 415
BESIDE_CODE = 560  # the cards' share of the width
GAP = 14  # between columns, as in styles/step.css

Column = list[tuple[Card, Detail]]


def arrange(cards: Sequence[Card], contents: Contents, width: int, spare: int = 0) -> list[Column]:
    """Lays the cards out in one, two or three columns: whichever fits and shows the most cells.

    They take `spare` pixels more than `width` rather than run off the bottom of the screen.
    """

    def faults(columns: list[Column]) -> tuple[float, float, int]:
        drawn = draw_columns(columns, contents)
        across = sum(max(figure.width for figure in column) + GAP for column in drawn) - GAP
        down = max((sum(figure.height for figure in column) for column in drawn), default=0)
        cells = sum(figure.body.count("<rect") for column in drawn for figure in column)
        unseen = max(across - width - spare, 0) + max(down - HEIGHT, 0)
        return unseen, max(across - width, 0), -cells

    return min((_fit(cards, contents, (width + GAP) // n - GAP, n) for n in (1, 2, 3)), key=faults)


def draw_columns(columns: Sequence[Column], contents: Contents) -> list[list[Figure]]:
    return [[card.figure(contents, detail) for card, detail in column] for column in columns]


def _fit(cards: Sequence[Card], contents: Contents, width: int, count: int) -> list[Column]:
    """Takes detail from the tallest card of the tallest column, until that one is low enough."""
    options = [_options(card, contents, width) for card in cards]
    while True:
        heights = [each[0][0] for each in options]
        columns = _deal(heights, count)
        tallest = max(columns, key=lambda column: sum(heights[n] for n in column))
        shrinkable = [n for n in tallest if options[n][1:]]
        if not shrinkable or sum(heights[n] for n in tallest) <= HEIGHT:
            return [[(cards[n], options[n][0][1]) for n in column] for column in columns if column]
        options[max(shrinkable, key=heights.__getitem__)].pop(0)


def _options(card: Card, contents: Contents, width: int) -> list[tuple[float, Detail]]:
    """The ways to draw a card, with their heights. Each is lower than the one before."""
    # In a narrow column, a pattern would leave no room for the arrays.
    details = [Detail(width, 12, "values"), Detail(width, 12, "dots")] if width > 400 else []
    options = list[tuple[float, Detail]]()
    for detail in details + [Detail(width, rows, "none") for rows in (12, 7, 4, 2)]:
        height = card.figure(contents, detail).height
        if not options or height < options[-1][0]:
            options.append((height, detail))
    return options


def _deal(heights: Sequence[float], count: int) -> list[list[int]]:
    """Puts the number of each card in turn into the column that is lowest so far."""
    columns: list[list[int]] = [[] for _ in range(count)]
    for number in range(len(heights)):
        min(columns, key=lambda column: sum(heights[n] for n in column)).append(number)
    return columns
