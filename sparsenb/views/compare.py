"""The Compare view: the nests of several settings side by side, and a chart of their times."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median, median_low
from typing import Literal

from markupsafe import Markup

from sparsenb.compiler.compilation import Loop
from sparsenb.views.loops import with_subject
from sparsenb.views.markup import render
from sparsenb.views.numerals import duration
from sparsenb.views.scene import Scene

_OUTLIER = 5  # a bar is cut short if it is so many times as long as the middle one
_WHOLE = 0.88  # of the chart's width, for the longest whole bar, so that cut ones are longer


@dataclass(frozen=True)
class LoopShape:
    """A loop, reduced to what tells one setting from another."""

    kind: str
    indices: str
    runs_on: tuple[str, ...]
    children: tuple[LoopShape, ...]


@dataclass(frozen=True)
class Timing:
    """The times of a row's calls. If `is_over`, its one call was stopped after that time.

    A row that has no times says why in its `note`.
    """

    name: str
    seconds: Sequence[float] = ()
    role: Literal["kernel", "peer", "conversion"] = "kernel"
    is_over: bool = False
    note: str = ""

    @property
    def is_finished(self) -> bool:
        return bool(self.seconds) and not self.is_over


@dataclass(frozen=True)
class ChartRow:
    """A timing as it is drawn. `length` and `whisker` are shares of the chart's width."""

    timing: Timing
    time: str = ""
    length: float = 0
    whisker: tuple[float, float] | None = None
    is_cut: bool = False
    is_fastest: bool = False
    ratio: str = ""  # to the fastest


def compare_view(variants: Mapping[str, Scene | str], baseline: str) -> Markup:
    """Draws the variants' loops side by side. One that was refused is its error's message."""
    groups: dict[tuple[tuple[LoopShape, ...], tuple[str, ...]], list[str]] = {}
    for name, variant in variants.items():
        groups.setdefault(_summary(variant), []).append(name)
    first = _summary(variants[baseline])[0]
    return render("compare.html", groups=groups, baseline=baseline, first=first)


def _summary(scene: Scene | str) -> tuple[tuple[LoopShape, ...], tuple[str, ...]]:
    if isinstance(scene, str):
        return (), (scene,)
    compilation = scene.compilation
    loops = (loop for part in compilation.parts for loop in compilation.loop_tree(part))
    remarks = [f"Converts `{step.source}` first." for step in scene.conversions]
    remarks += [with_subject(d) for d in compilation.decisions if d.topic == "mlir"]
    return tuple(_shape(scene, loop) for loop in loops), tuple(dict.fromkeys(remarks))


def _shape(scene: Scene, loop: Loop) -> LoopShape:
    outcomes = (d.outcome for d in scene.decisions[loop.label])
    runs_on = tuple(dict.fromkeys(o for o in outcomes if o in ("threads", "lanes")))
    children = tuple(_shape(scene, child) for child in loop.children)
    return LoopShape(loop.kind, ", ".join(loop.indices), runs_on, children)


def chart_view(timings: Sequence[Timing]) -> Markup:
    """Draws a bar to each median time, and a whisker over the middle half of the calls."""
    return render("chart.html", rows=chart_rows(timings))


def chart_rows(timings: Sequence[Timing]) -> list[ChartRow]:
    """Scales the bars so that an outlier is cut short, and does not flatten the others."""
    finished = [timing for timing in timings if timing.is_finished]
    rivals = {median(timing.seconds) for timing in finished if timing.role != "conversion"}
    longest = _OUTLIER * median_low(rivals) if rivals else math.inf
    reach = max((m for t in finished if (m := median(t.seconds)) <= longest), default=0)
    return [_chart_row(timing, reach, min(rivals, default=0)) for timing in timings]


def _chart_row(timing: Timing, reach: float, fastest: float) -> ChartRow:
    """Scales one timing. `reach` is the time of the longest bar that is not cut short."""
    if not timing.seconds:
        return ChartRow(timing)
    middle = median(timing.seconds)
    if timing.is_over:
        return ChartRow(timing, f"over {middle:g} s", 1, is_cut=True)
    row = ChartRow(timing, duration(middle), 1, is_cut=True)
    if middle <= reach:
        low, high = (min(_WHOLE * seconds / reach, 1) for seconds in _quartiles(timing.seconds))
        whisker = (low, high) if low < high else None
        row = ChartRow(timing, row.time, _WHOLE * middle / reach, whisker)
    if timing.role == "conversion":
        return row
    ratio = middle / fastest
    return replace(row, is_fastest=ratio == 1, ratio=f"{ratio:,.{int(ratio < 9.95)}f}×")


def _quartiles(seconds: Sequence[float]) -> tuple[float, float]:
    ordered = sorted(seconds)
    return ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]
