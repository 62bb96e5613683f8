"""What each thread did during one recorded call, as stints of time and in sentences."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, NamedTuple

from sparsenb.backend.processors import processors
from sparsenb.backend.recording import Recording
from sparsenb.backend.records import CALL, CHUNK, MIN_SHARED_WORK, REGION
from sparsenb.compiler.compilation import Compilation, Loop
from sparsenb.ir.core import LoopLabel, Op
from sparsenb.views.numerals import duration, percent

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
    """What each thread did during a call that `asked` for so many threads, as `stints`.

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
        self.stints = [
            *_gaps("python", [(0, recording.recorded)], calls),
            *_gaps("alone", calls, forks),
            *_gaps("waiting", forks, own_chunks),
            *chunks,
        ]

    def busy_share(self, thread: int) -> float:
        working = (s for s in self.stints if s.thread == thread and s.task != "waiting")
        return sum(stint.length for stint in working) / self.recording.recorded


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
    edges = sorted(edge for period in (*outer, *inner) for edge in period)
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
