"""Arranges the cards in columns, with as much detail as lets them all fit on a laptop's screen."""

from collections.abc import Sequence

from sparsenb.views.figure import Figure
from sparsenb.views.step.cards import Card, Detail
from sparsenb.views.step.state import Contents

# What is left for a frame at 1366×768, in a browser and JupyterLab with its file list open.
WIDTH, HEIGHT = 900, 415
BESIDE_CODE = 560  # the cards' share of the width
GAP = 14  # between columns, as in styles/step.css

Column = list[tuple[Card, Detail]]


def arrange(cards: Sequence[Card], contents: Contents, width: int) -> list[Column]:
    """Of one, two or three columns, those that fit and show the most cells."""

    def faults(columns: list[Column]) -> tuple[float, int]:
        drawn = draw_columns(columns, contents)
        across = sum(max(figure.width for figure in column) + GAP for column in drawn) - GAP
        down = max((sum(figure.height for figure in column) for column in drawn), default=0)
        cells = sum(figure.body.count("<rect") for column in drawn for figure in column)
        return max(across - width, 0) + max(down - HEIGHT, 0), -cells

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
