"""Arrays as rows of cells and tensors as grids, for the Step, race and Storage pictures."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparsenb.views.canvas import Canvas
from sparsenb.views.figure import Figure
from sparsenb.views.numerals import exact, number
from sparsenb.views.tokens import Token

SIDE = 22  # of a cell that holds up to two characters
TICK_CHARACTER = 6.2  # the width of a digit in a position's label
_CHARACTER = 6.7


@dataclass(frozen=True)
class Cell:
    """One box of a row or grid. `style` is its class, and `links` those of the group around it."""

    text: str = ""
    style: str = "snb-slot"
    links: str = ""
    tooltip: str = ""


VOID = Cell(style="snb-void")


def cell_of(value: Any, style: str, links: str = "") -> Cell:
    """A cell that holds a value. If that has to be rounded, hovering shows all its digits."""
    text = number(value)
    return Cell(text, style, links, exact(value) if text.startswith("≈") else "")


def width_for(texts: Iterable[str]) -> int:
    return max(SIDE, round(max(map(len, texts), default=0) * _CHARACTER + 7))


def draw_cell(canvas: Canvas, x: float, y: float, width: int, cell: Cell) -> None:
    if cell.links or cell.tooltip:
        with canvas.group(cell.links, cell.tooltip):
            draw_cell(canvas, x, y, width, replace(cell, links="", tooltip=""))
        return
    canvas.box(x, y, width, SIDE, cell.style, radius=0)
    if cell.text:
        is_dark = "snb-written" in cell.style
        canvas.text(
            x + width / 2,
            y + SIDE / 2,
            cell.text,
            "snb-digits snb-small snb-middle" + " snb-inverse" * is_dark,
        )


def draw_index(
    canvas: Canvas, x: float, y: float, text: str | Sequence[Token], anchor: str = "snb-middle"
) -> None:
    canvas.text(x, y, text, f"snb-tick snb-small {anchor}")


def draw_ticks(
    canvas: Canvas,
    x: float,
    y: float,
    positions: Sequence[int],
    width: int,
    hidden: Container[int] = (),
) -> None:
    """Labels the cells of a row from above, as often as there is room, but for `hidden` ones."""
    label = len(str(max(positions, default=0))) * TICK_CHARACTER + 4
    for offset in range(0, len(positions), int(-(-label // width))):
        if positions[offset] not in hidden:
            draw_index(canvas, x + (offset + 0.5) * width, y - 7, str(positions[offset]))


def draw_row(canvas: Canvas, x: float, y: float, cells: Sequence[Cell], width: int) -> None:
    for offset, cell in marked_last(list(enumerate(cells))):
        draw_cell(canvas, x + offset * width, y, width, cell)


def draw_aside(canvas: Canvas, x: float, y: float, words: str, anchor: str = "") -> None:
    """Draws words in place of cells, in italics and with no box, unlike any value."""
    canvas.text(x, y + SIDE / 2, words, f"snb-in-words snb-small snb-muted {anchor}".strip())


def draw_grid(
    canvas: Canvas,
    x: float,
    y: float,
    rows: Sequence[int],
    columns: Sequence[int],
    cell_at: Callable[[int, int], Cell],
    width: int,
    numbered: bool = True,
) -> None:
    draw_ticks(canvas, x, y, columns, width)
    for down, row in enumerate(rows if numbered else ()):
        draw_index(canvas, x - 4, y + (down + 0.5) * SIDE, str(row), "snb-end")
    cells = [
        ((x + across * width, y + down * SIDE), cell_at(row, column))
        for down, row in enumerate(rows)
        for across, column in enumerate(columns)
    ]
    for (left, top), cell in marked_last(cells):
        draw_cell(canvas, left, top, width, cell)


def marked_last(cells: list[tuple[Any, Cell]]) -> list[tuple[Any, Cell]]:
    """Puts cells in drawing order. Neighbours share a border, and the stronger one goes on top."""
    strength = {"snb-void": 0, "snb-slot": 1, "snb-entry": 2}
    return sorted(cells, key=lambda item: strength.get(item[1].style, 3))


def cells_figure(canvas: Canvas, title: str) -> Figure:
    """The canvas as a figure, with the style sheets that cells need."""
    return replace(canvas.figure(title), sheets=("drawing", "cells"))
