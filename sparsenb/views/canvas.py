"""Collects SVG shapes, and grows to hold them."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from markupsafe import Markup, escape

from sparsenb.views.figure import Figure
from sparsenb.views.tokens import CHARACTER_WIDTH, Token, length, spans

Position = tuple[float, float]
_MARGIN = 4
_ARROWHEAD = 7
_LINE_HEIGHT = 18


class Canvas:
    def __init__(self) -> None:
        self.shapes: list[str] = []
        self.corners: list[Position] = []

    def figure(self, title: str) -> Figure:
        xs, ys = zip(*(self.corners or [(0, 0)]))
        left, top = min(xs) - _MARGIN, min(ys) - _MARGIN
        body = Markup(
            f'<g transform="translate({-left:.0f} {-top:.0f})">{"".join(self.shapes)}</g>'
        )
        return Figure(title, max(xs) + _MARGIN - left, max(ys) + _MARGIN - top, body, ("drawing",))

    @contextmanager
    def group(self, classes: str, tooltip: str = "") -> Iterator[None]:
        title = f"<title>{escape(tooltip)}</title>" if tooltip else ""
        self.shapes.append(f'<g class="{classes}">{title}')
        yield
        self.shapes.append("</g>")

    def box(
        self, x: float, y: float, width: float, height: float, classes: str, radius: float = 5
    ) -> None:
        self.corners += [(x, y), (x + width, y + height)]
        place = f'x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}"'
        self.shapes.append(f'<rect class="{classes}" {place} rx="{radius:g}"/>')

    def circle(self, x: float, y: float, radius: float, classes: str) -> None:
        self.corners += [(x - radius, y - radius), (x + radius, y + radius)]
        self.shapes.append(f'<circle class="{classes}" cx="{x:.0f}" cy="{y:.0f}" r="{radius:g}"/>')

    def text(
        self,
        x: float,
        y: float,
        text: str | Sequence[Token],
        classes: str = "",
    ) -> None:
        """Draws one line, centred on `y`. Classes `snb-middle` and `snb-end` align it on `x`."""
        tokens = [(text, "")] if isinstance(text, str) else text
        width = length(tokens) * CHARACTER_WIDTH * (11 / 12 if "snb-small" in classes else 1)
        left = x - width * (0.5 if "snb-middle" in classes else "snb-end" in classes)
        self.corners += [(left, y - 8), (left + width, y + 8)]
        content = spans(tokens, "tspan")
        self.shapes.append(f'<text class="{classes}" x="{x:.0f}" y="{y + 4:.0f}">{content}</text>')

    def paragraph(self, x: float, top: float, text: str, columns: int, classes: str = "") -> float:
        """Draws text without its backticks, wrapped at `columns`. Returns the bottom edge."""
        for line in textwrap.wrap(text.replace("`", ""), columns):
            self.text(x, top + _LINE_HEIGHT / 2, line, classes)
            top += _LINE_HEIGHT
        return top

    def label(self, x: float, y: float, tokens: Sequence[Token]) -> None:
        """Draws centred text on a plate, which hides the lines behind it."""
        width = length(tokens) * CHARACTER_WIDTH + 2
        self.box(x - width / 2, y - 6, width, 12, "snb-plate", 3)
        self.text(x, y, tokens, "snb-mono snb-middle")

    def lines(self, segments: Sequence[tuple[Position, Position]], classes: str) -> None:
        self.corners += [end for segment in segments for end in segment]
        path = "".join(f"M{_pair(start)}L{_pair(end)}" for start, end in segments)
        self.shapes.append(f'<path class="{classes}" d="{path}"/>')

    def curve(self, points: Sequence[Position], classes: str) -> None:
        """Draws a straight line through two points, or cubic Bézier curves through more."""
        self.corners += [*points[::3], points[-1], *_along(points)]
        path = f"M{_pair(points[0])}{'C' if points[2:] else 'L'}{' '.join(map(_pair, points[1:]))}"
        self.shapes.append(f'<path class="{classes}" d="{path}"/>')

    def arrow(self, points: Sequence[Position], colour: str, classes: str = "") -> None:
        """A `curve` with a head at its last point."""
        (x, y), before = points[-1], next((p for p in points[::-1] if p != points[-1]), (0, 0))
        angle = math.atan2(y - before[1], x - before[0])
        barbs = (
            (x - _ARROWHEAD * math.cos(angle + turn), y - _ARROWHEAD * math.sin(angle + turn))
            for turn in (-0.42, 0.42)
        )
        self.curve(points, f"snb-arrow {colour} {classes}")
        head = " ".join(map(_pair, [(x, y), *barbs]))
        self.shapes.append(f'<polygon class="snb-solid {colour}" points="{head}"/>')


def _along(points: Sequence[Position]) -> Iterator[Position]:
    """Points on cubic Bézier curves, close enough together to bound them."""
    for controls in zip(points[::3], points[1::3], points[2::3], points[3::3]):
        xs, ys = zip(*controls)
        for t in (n / 8 for n in range(1, 8)):
            weights = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3
            yield math.sumprod(weights, xs), math.sumprod(weights, ys)


def _pair(point: Position) -> str:
    return f"{round(point[0], 1):g},{round(point[1], 1):g}"
