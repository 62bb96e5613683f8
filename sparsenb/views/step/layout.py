"""Gives the cards as much detail as lets them all fit on a laptop's screen, beside the code."""

from collections.abc import Iterator, Sequence

from sparsenb.views.figure import Figure
from sparsenb.views.step.cards import Card, Detail
from sparsenb.views.step.state import Contents

# What is left for a frame at 1366×768, in a browser and JupyterLab with its file list open.
WIDTH, HEIGHT = 900, 400
GAP = 14  # between cards, as in styles/step.css
_CURSOR_ROOM = 34  # a card may pass its width by a cursor that points past an array's end


def detail_for(cards: Sequence[Card], contents: Contents, width: int) -> Detail:
    """The most detail with which the cards fit, or else that which takes the least height."""
    heights = {}
    for detail in _details(width):
        heights[detail] = _height([card.figure(contents, detail) for card in cards], width)
        if heights[detail] <= HEIGHT:
            return detail
    return min(heights, key=heights.__getitem__)


def _details(width: int) -> Iterator[Detail]:
    whole, half, third = ((width + GAP) // n - GAP - _CURSOR_ROOM for n in (1, 2, 3))
    yield Detail(whole, 12, "values")
    yield Detail(whole, 12, "dots")
    yield Detail(whole, 12, "none")
    for rows in (7, 4):
        yield Detail(whole, rows, "dots")
        yield Detail(half, rows, "none")
    yield Detail(half, 2, "none")
    yield Detail(third, 2, "none")


def _height(figures: Sequence[Figure], width: int) -> float:
    """How high the figures stand when they wrap like words, as a browser wraps them."""
    lines, used = [0.0], 0.0
    for figure in figures:
        if used and used + figure.width > width:
            lines.append(0)
            used = 0
        lines[-1], used = max(lines[-1], figure.height), used + figure.width + GAP
    return sum(lines)
