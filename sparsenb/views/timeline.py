"""The timeline of one recorded call: a lane for each thread, and a bar for each thing it did."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, NamedTuple

import numpy as np
from markupsafe import Markup

from sparsenb.backend.processors import processors
from sparsenb.backend.recording import Recording
from sparsenb.backend.records import CALL, CHUNK, MIN_SHARED_WORK, REGION
from sparsenb.compiler.compilation import Compilation, Loop
from sparsenb.ir.core import LoopLabel, Op
from sparsenb.views.canvas import Canvas
from sparsenb.views.figure import Figure
from sparsenb.views.markup import render
from sparsenb.views.numerals import duration, percent
from sparsenb.views.tokens import CHARACTER_WIDTH

# The first three are chunks: of the two kinds of parallel loop, and of loops that users do not see.
Task = Literal["parallel", "parallel+reduce", "housekeeping", "alone", "waiting", "python"]
_UNEVEN = 0.8  # threads that are in chunks for less than this share of a region have idled
_LARGE_CHUNK = 2  # times the mean


class Stint(NamedTuple):
    """Nanoseconds that one thread spent on one task. Only a chunk has the last two fields."""

    task: Task
    thread: int
    start: int
    end: int
    iterations: range | None = None
    entries: int = -1

    @property
    def length(self) -> int:
        return self.end - self.start


@dataclass
class Region:
    """One run of a parallel loop, from the fork to the join."""

    launch: Op
    start: int
    end: int
    chunks: list[Stint] = field(default_factory=list)


class Activity:
    """What each thread did during a call that `asked` for so many threads, as `intervals`.

    It is the fastest of `tries` calls.
    """

    def __init__(self, recording: Recording, asked: int, tries: int = 1) -> None:
        self.recording, self.asked, self.tries = recording, asked, tries
        calls, regions = _calls_and_regions(recording)
        self.runs: dict[Op, list[Region]] = {}  # of each loop that reached the pool
        for region in regions:
            self.runs.setdefault(region.launch, []).append(region)
        chunks = [chunk for region in regions for chunk in region.chunks]
        self.threads = max([min(asked, processors()), *(chunk.thread + 1 for chunk in chunks)])
        forks = [(region.start, region.end) for region in regions]
        own_chunks = [(chunk.start, chunk.end) for chunk in chunks if chunk.thread == 0]
        self.intervals = [
            *_gaps("python", [(0, recording.recorded)], calls),
            *_gaps("alone", calls, forks),
            *_gaps("waiting", forks, own_chunks),
            *chunks,
        ]

    def busy_share(self, thread: int) -> float:
        working = (s for s in self.intervals if s.thread == thread and s.task != "waiting")
        return sum(interval.length for interval in working) / self.recording.recorded


def _calls_and_regions(recording: Recording) -> tuple[list[tuple[int, int]], list[Region]]:
    calls, regions = [], list[Region]()
    for kind, subject, start, end, thread, first, last, entries in recording.events.tolist():
        if kind == CALL:
            calls.append((start, min(end, recording.recorded)))
            launches = recording.launches[subject]
        elif kind == REGION:
            regions.append(Region(launches[subject], start, end))
        elif kind == CHUNK and first < last:
            chunk = Stint(
                _task(regions[-1].launch), thread, start, end, range(first, last), entries
            )
            regions[-1].chunks.append(chunk)
    return calls, regions


def _task(launch: Op) -> Task:
    if not launch.label:
        return "housekeeping"
    return "parallel+reduce" if launch.results else "parallel"


def _gaps(
    task: Task, outer: Sequence[tuple[int, int]], inner: Sequence[tuple[int, int]]
) -> Iterator[Stint]:
    """The calling thread's time in the `outer` periods, but not in the `inner` ones they hold."""
    edges = sorted(edge for interval in (*outer, *inner) for edge in interval)
    pairs = zip(edges[::2], edges[1::2])
    return (Stint(task, 0, start, end) for start, end in pairs if start < end)


def nanoseconds(count: float) -> str:
    return duration(count / 1e9)


def sentences(activity: Activity, compilation: Compilation) -> Iterator[str]:
    """How long the call took, and then what became of each loop that may be shared."""
    yield _summary(activity)
    if activity.threads < activity.asked:
        yield f"It asks for {activity.asked} threads, but gets only one for each processor."
    if activity.threads == 1:
        yield "There is only one thread."
        return
    launches = [op for ops in activity.recording.launches.values() for op in ops if op.label]
    if not launches:
        yield "None of the listed loops is shared among the threads."
    said = (_loop_sentence(op, activity, compilation) for op in launches)
    yield from dict.fromkeys(said)


def _summary(activity: Activity) -> str:
    recording = activity.recording
    ending = "was stopped after" if recording.was_stopped else "took"
    which = f", the fastest of {activity.tries}," * (activity.tries > 1)
    sentence = f"The call{which} {ending} {nanoseconds(recording.duration)}."
    if recording.recorded < recording.duration:
        sentence += (
            f" This shows its first {nanoseconds(recording.recorded)}, which filled the log."
        )
    if activity.runs:
        sentence += " Where there is room, a chunk shows its number of iterations."
    return sentence


def _loop_sentence(launch: Op, activity: Activity, compilation: Compilation) -> str:
    assert launch.label
    runs = activity.runs.get(launch, [])
    name = f"`{_task(launch)} {', '.join(launch.label.indices)}`"
    parent = _parent(launch.label, compilation)
    if parent:
        name += f", inside `{parent.kind} {', '.join(parent.indices)}`,"
    chunks = [chunk for region in runs for chunk in region.chunks]
    if not chunks:
        return f"{name} {_why_unshared(activity.recording, is_nested=parent is not None)}"
    in_regions = sum(region.end - region.start for region in runs)
    share = sum(chunk.length for chunk in chunks) / (activity.threads * in_regions)
    told = (
        _about_many_runs(runs, share)
        if len(runs) > 1
        else _about_one_run(chunks, in_regions, share)
    )
    if len(chunks) > len(runs) and not any(chunk.thread for chunk in chunks):
        told += " Thread 0 ran every chunk, since no other thread was awake and free in time."
    return f"{name} {told}"


def _why_unshared(recording: Recording, is_nested: bool) -> str:
    if recording.was_stopped or recording.recorded < recording.duration:
        return "was not shared among the threads in this time."
    return (
        f"was left to thread 0, since {'each run of it' if is_nested else 'it'} has too little work"
        f" to share. A fork pays only from about {round(MIN_SHARED_WORK, -3):,} inner iterations."
    )


def _about_many_runs(runs: list[Region], share: float) -> str:
    typical = nanoseconds(median(region.end - region.start for region in runs))
    return (
        f"forked and joined the threads {len(runs):,} times, for about {typical} each time."
        f" They spent {share:.0%} of that in chunks, and the rest starting and waiting."
    )


def _about_one_run(chunks: list[Stint], length: int, share: float) -> str:
    if len(chunks) == 1:
        return "ran as one chunk, so it kept only one thread busy."
    told = (
        f"ran as {len(chunks):,} chunks. From its fork to its join, the threads spent {share:.0%}"
        " of their time in them."
    )
    longest = max(chunks, key=lambda chunk: chunk.length)
    entries = sum(chunk.entries for chunk in chunks)
    # Entries tell an uneven matrix from a thread that the system paused.
    size = (
        longest.entries / entries if entries > 0 else longest.length / sum(c.length for c in chunks)
    )
    if share > _UNEVEN or size < min(_LARGE_CHUNK / len(chunks), 0.7):
        return told
    holds = f" holds {percent(size)} of the entries and" if entries > 0 else ""
    return (
        f"{told} The longest, {iterations(longest)},{holds} lasted for"
        f" {percent(longest.length / length)} of the loop. No other thread can help with a chunk."
    )


def iterations(chunk: Stint) -> str:
    """Names a chunk's iterations, such as "iterations 0 to 99"."""
    assert chunk.iterations
    first, last = chunk.iterations[0], chunk.iterations[-1]
    return f"iteration {first:,}" if first == last else f"iterations {first:,} to {last:,}"


def _parent(label: LoopLabel, compilation: Compilation) -> Loop | None:
    """The listed loop around a loop, or around the band that it was fused into."""
    fused: Iterable[object] = (d.subject for d in compilation.decisions if d.evidence is label)
    labels = {label, *fused}
    around = (p for p in compilation.loops if any(child.label in labels for child in p.children))
    return next((parent for parent in around if parent.label not in labels), None)


# Drawing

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
    y = _draw_lanes(canvas, whole, activity.intervals)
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
        y = _draw_lanes(canvas, part, activity.intervals)
        _draw_forks(canvas, part, activity)
    return _draw_legend(canvas, y + 8, {interval.task for interval in activity.intervals})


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


def _draw_lanes(canvas: Canvas, lanes: _Lanes, intervals: Sequence[Stint]) -> float:
    """Draws a lane for each thread, and the axis. Returns the bottom edge."""
    by_thread = defaultdict(list)
    for interval in intervals:
        if interval.end > lanes.start and interval.start < lanes.end:
            by_thread[interval.thread].append(interval)
    is_crowded = any(len(each) > _MOST_BARS for each in by_thread.values())
    for thread in range(lanes.threads):
        y = lanes.y(thread)
        with canvas.group("snb-lane"):
            canvas.text(-8, y + lanes.height / 2, f"thread {thread}", "snb-small snb-end")
            canvas.box(0, y, _WIDTH, lanes.height, "snb-idle", 0)
            (_draw_columns if is_crowded else _draw_bars)(canvas, lanes, y, by_thread[thread])
    return _draw_axis(canvas, lanes)


def _draw_bars(canvas: Canvas, lanes: _Lanes, y: float, intervals: Sequence[Stint]) -> None:
    """Draws a bar for each interval. A chunk shows its number of iterations, if they fit."""
    for interval in intervals:
        left, right = lanes.x(interval.start), lanes.x(interval.end)
        if left == right and not interval.iterations:
            continue
        colour, words = _TASKS[interval.task]
        with canvas.group(colour, _tooltip(interval, words)):
            shape = "snb-chunk" if interval.iterations else "snb-solid"
            canvas.box(left, y, max(right - left, 1), lanes.height, shape, 0)
            label = f"{len(interval.iterations):,}" if interval.iterations else ""
            if label and len(label) * CHARACTER_WIDTH + 4 < right - left:
                canvas.text(
                    (left + right) / 2, y + lanes.height / 2, label, "snb-inverse snb-middle"
                )


def _tooltip(interval: Stint, words: str) -> str:
    facts = [nanoseconds(interval.length)]
    facts += [iterations(interval)] if interval.iterations else []
    facts += [f"{interval.entries:,} entries"] if interval.entries >= 0 else []
    return f"{words}: {', '.join(facts)}"


def _draw_columns(canvas: Canvas, lanes: _Lanes, y: float, intervals: Sequence[Stint]) -> None:
    """Stacks each task's share of each short interval, for intervals too many to tell apart."""
    edges = np.linspace(lanes.start, lanes.end, _WIDTH // _COLUMN + 1)
    filled = np.zeros(len(edges) - 1)
    floors = np.full(len(filled), y + lanes.height)
    for task, (colour, _) in _TASKS.items():
        own = sorted((s.start, s.end) for s in intervals if s.task == task)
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
