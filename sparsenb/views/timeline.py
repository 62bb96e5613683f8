"""The timeline of one recorded call: a lane for each thread, and a bar for each thing it did."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from sparsenb.compiler.compilation import Compilation
from sparsenb.views.activity import Activity, Stint, Task, iterations, nanoseconds, sentences
from sparsenb.views.canvas import Canvas
from sparsenb.views.figure import Figure
from sparsenb.views.markup import render
from sparsenb.views.tokens import CHARACTER_WIDTH

_TITLE = "Timeline of the threads"
_WIDTH, _LINE = 600, 18
_MOST_BARS = 100  # in a lane; more are drawn as columns
_COLUMN = 4
_MAGNIFIED_REGIONS = 4
_NARROW = 0.06  # of the width; regions that are narrower are also shown magnified

# Each task's colour, and its words in the legend and in tooltips.
_TASKS: dict[Task, tuple[str, str]] = {
    "parallel": ("snb-parallel", "chunk"),
    "parallel+reduce": ("snb-reduce", "chunk of a reduction"),
    "housekeeping": ("snb-t5", "chunk of housekeeping"),
    "alone": ("snb-for snb-pale", "sequential code"),
    "waiting": ("snb-t2 snb-pale", "forking, or waiting to join"),
    "python": ("snb-t0 snb-pale", "Python"),
}


def timeline_view(activity: Activity, compilation: Compilation, name: str) -> Markup:
    """The timeline of the variant `name`, with its sentences as text that wraps."""
    canvas = Canvas()
    _draw(canvas, activity)
    said = sentences(activity, compilation)
    return render("timeline.html", name=name, figure=canvas.figure(_TITLE), sentences=said)


def timeline_figure(activity: Activity, compilation: Compilation) -> Figure:
    """The timeline with its sentences inside it, to stand alone."""
    canvas = Canvas()
    y = _draw(canvas, activity) + _LINE / 2
    for sentence in sentences(activity, compilation):
        y = canvas.paragraph(0, y + 4, sentence, int(_WIDTH / CHARACTER_WIDTH), "snb-mono")
    return canvas.figure(_TITLE)


@dataclass(frozen=True)
class _Lanes:
    """Where the threads' lanes lie, for the nanoseconds from `start` to `end`."""

    threads: int
    start: int
    end: int
    top: float

    @property
    def height(self) -> int:
        return 26 if self.threads <= 8 else 14

    def x(self, time: float) -> int:
        return round(_WIDTH * min(max((time - self.start) / (self.end - self.start), 0), 1))

    def y(self, thread: int) -> float:
        return self.top + thread * (self.height + 4)


def _draw(canvas: Canvas, activity: Activity) -> float:
    """Draws the whole call, then a part magnified if need be, then the legend. Gives its y."""
    whole = _Lanes(activity.threads, 0, activity.recording.recorded, 0)
    y = _draw_lanes(canvas, whole, activity.stints)
    for thread in range(whole.threads):
        share = f"{activity.busy_share(thread):.0%} busy"
        canvas.text(_WIDTH + 8, whole.y(thread) + whole.height / 2, share, "snb-small")
    if window := _magnified(activity):
        part = _Lanes(activity.threads, *window, y + 34)
        left, right, bottom = whole.x(part.start), whole.x(part.end), whole.y(whole.threads)
        canvas.box(left - 1, -3, right - left + 2, bottom + 2, "snb-outline snb-plain", 0)
        ends = ((left, y - 6), (0, y + 14)), ((right, y - 6), (_WIDTH, y + 14))
        canvas.lines(ends, "snb-wire snb-dotted")
        canvas.text(_WIDTH + 8, part.top + part.height / 2, "magnified", "snb-small snb-muted")
        y = _draw_lanes(canvas, part, activity.stints)
        _draw_forks(canvas, part, activity)
    return _draw_legend(canvas, y + 8, {stint.task for stint in activity.stints})


def _magnified(activity: Activity) -> tuple[int, int] | None:
    """A few successive regions of the longest listed loop, if they are too short to be seen."""
    listed = [regions for launch, regions in activity.runs.items() if launch.label]
    if not listed:
        return None
    regions = max(listed, key=lambda each: sum(r.end - r.start for r in each))
    size = min(_MAGNIFIED_REGIONS, len(regions))
    windows = [(first.start, last.end) for first, last in zip(regions, regions[size - 1 :])]
    start, end = sorted(windows, key=lambda w: w[1] - w[0])[len(windows) // 2]  # a typical one
    if end - start > size * _NARROW * activity.recording.recorded:
        return None
    margin = (end - start) // 40 + 1
    return max(start - margin, 0), min(end + margin, activity.recording.recorded)


def _draw_forks(canvas: Canvas, lanes: _Lanes, activity: Activity) -> None:
    """A line across the lanes where each region starts, as far as there is room for labels."""
    starts = sorted(region.start for regions in activity.runs.values() for region in regions)
    free = 0
    for x in (lanes.x(start) for start in starts if lanes.start <= start < lanes.end):
        if x >= free:
            canvas.lines([((x, lanes.top - 14), (x, lanes.y(lanes.threads)))], "snb-arrow snb-t2")
            canvas.text(x + 4, lanes.top - 9, "fork", "snb-small snb-hue snb-t2")
            free = x + 36


def _draw_lanes(canvas: Canvas, lanes: _Lanes, stints: Sequence[Stint]) -> float:
    """Draws a lane for each thread, and the axis. Returns the bottom edge."""
    by_thread = defaultdict(list)
    for stint in stints:
        if stint.end > lanes.start and stint.start < lanes.end:
            by_thread[stint.thread].append(stint)
    is_crowded = any(len(each) > _MOST_BARS for each in by_thread.values())
    for thread in range(lanes.threads):
        y = lanes.y(thread)
        with canvas.group("snb-lane"):
            canvas.text(-8, y + lanes.height / 2, f"thread {thread}", "snb-small snb-end")
            canvas.box(0, y, _WIDTH, lanes.height, "snb-idle", 0)
            (_draw_columns if is_crowded else _draw_bars)(canvas, lanes, y, by_thread[thread])
    return _draw_axis(canvas, lanes)


def _draw_bars(canvas: Canvas, lanes: _Lanes, y: float, stints: Sequence[Stint]) -> None:
    """Draws a bar for each stint. A chunk shows its number of iterations, if they fit."""
    for stint in stints:
        left, right = lanes.x(stint.start), lanes.x(stint.end)
        if left == right and not stint.iterations:
            continue
        colour, words = _TASKS[stint.task]
        with canvas.group(colour, _tooltip(stint, words)):
            shape = "snb-chunk" if stint.iterations else "snb-solid"
            canvas.box(left, y, max(right - left, 1), lanes.height, shape, 0)
            label = f"{len(stint.iterations):,}" if stint.iterations else ""
            if label and len(label) * CHARACTER_WIDTH + 4 < right - left:
                canvas.text(
                    (left + right) / 2, y + lanes.height / 2, label, "snb-inverse snb-middle"
                )


def _tooltip(stint: Stint, words: str) -> str:
    facts = [nanoseconds(stint.length)]
    facts += [iterations(stint)] if stint.iterations else []
    facts += [f"{stint.entries:,} entries"] if stint.entries >= 0 else []
    return f"{words}: {', '.join(facts)}"


def _draw_columns(canvas: Canvas, lanes: _Lanes, y: float, stints: Sequence[Stint]) -> None:
    """Stacks each task's share of each short period, for stints too many to tell apart."""
    edges = np.linspace(lanes.start, lanes.end, _WIDTH // _COLUMN + 1)
    filled = np.zeros(len(edges) - 1)
    floors = np.full(len(filled), y + lanes.height)
    for task, (colour, _) in _TASKS.items():
        own = sorted((s.start, s.end) for s in stints if s.task == task)
        if not own:
            continue
        filled += np.diff(_time_before(edges, own)) / np.diff(edges)
        tops = y + np.round(lanes.height * (1 - filled))
        with canvas.group(colour):
            x = 0
            for (top, floor), run in itertools.groupby(zip(tops, floors)):
                width = _COLUMN * len(list(run))
                if top < floor:
                    canvas.box(x, top, width, floor - top, "snb-solid", 0)
                x += width
        floors = tops


def _time_before(moments: np.ndarray, periods: Sequence[tuple[int, int]]) -> np.ndarray:
    """How much of the periods, which are sorted and apart, has gone by at each moment."""
    edges = np.array(periods)
    lengths = edges[:, 1] - edges[:, 0]
    totals = np.cumsum(lengths)
    return np.interp(moments, edges.ravel(), np.column_stack([totals - lengths, totals]).ravel())


def _draw_axis(canvas: Canvas, lanes: _Lanes) -> float:
    """Draws ticks at round times from the lanes' own start."""
    y, length = lanes.y(lanes.threads), lanes.end - lanes.start
    power = 10 ** max(math.floor(math.log10(length / 8)), 2)
    step = next(power * n for n in (1, 2, 5, 10) if power * n * 8 >= length)
    for time in range(0, length + 1, step):
        x = lanes.x(lanes.start + time)
        canvas.lines([((x, y - 3), (x, y + 2))], "snb-wire")
        label = nanoseconds(time).replace(".0 ", " ") if time else "0"
        canvas.text(x, y + 11, label, "snb-small snb-muted snb-middle")
    return y + 26


def _draw_legend(canvas: Canvas, y: float, tasks: set[Task]) -> float:
    keys = [(f"snb-solid {_TASKS[task][0]}", _TASKS[task][1]) for task in _TASKS if task in tasks]
    x = 0.0
    for classes, words in [*keys, ("snb-idle", "idle")]:
        width = 24 + len(words) * 6
        if x + width > _WIDTH + 60:
            x, y = 0, y + _LINE
        canvas.box(x, y - 6, 12, 12, classes, 0)
        canvas.text(x + 17, y, words, "snb-small")
        x += width + 6
    return y + 4
