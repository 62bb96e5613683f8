"""Replays recorded events: what the variables and arrays hold, and a sentence on each step."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sparsenb.ir.listing import Line
from sparsenb.ir.pseudocode.folding import Fold
from sparsenb.support.decisions import in_words
from sparsenb.views.numerals import Place, element_name, exact
from sparsenb.views.scene import PointKey
from sparsenb.views.step.recorder import Event, Script, Touch


def steps_of(script: Script, events: Sequence[Event]) -> list[Event]:
    """One event for each line that readers see: a chore's events become one."""
    steps: list[Event] = []
    for event in events:
        item = script.shown[script.place[event.line]]
        if not isinstance(item, Fold):
            steps.append(event)
            continue
        first = script.place.index(script.place[event.line])
        if not steps or steps[-1].line != first:
            steps.append(Event(first))
        steps[-1].writes += event.writes
        steps[-1].arrays |= event.arrays
        steps[-1].sets |= {name: to for name, to in event.sets.items() if to[1] <= item.depth}
        steps[-1].point = steps[-1].point or event.point
    return steps


class Contents:
    """What cards are drawn from. An array is its `start`, under the elements `written` since.

    `marks` has the style of each element that stands out.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.start: dict[str, np.ndarray | None] = dict(arrays)
        self.written: dict[str, dict[Place, Any]] = defaultdict(dict)
        self.variables: dict[str, tuple[Any, int]] = {}  # each with the depth at which it lives
        self.latest: dict[str, Place] = {}  # the element of each array that was touched last
        self.marks: dict[tuple[str, Place], str] = {}

    def element(self, name: str, place: Place) -> Any:
        """An element's value, or None if nothing has been written there yet."""
        start = self.start.get(name)
        return self.written[name].get(place, None if start is None else start[place])

    def cursor(self, name: str) -> int:
        """The position that a variable points at, or -1 outside its scope."""
        return int(self.variables.get(name, (-1, 0))[0])


class State(Contents):
    """The contents after some steps, and how often the loops have been at each lattice point.

    `replaced` has the earlier values of the variables that the last step has set.
    """

    def __init__(self, script: Script, inputs: Mapping[str, Any], steps: Sequence[Event]) -> None:
        super().__init__({name: value for name, value in inputs.items() if np.ndim(value)})
        self.variables = {name: (v, 0) for name, v in inputs.items() if not np.ndim(v)}
        self.script = script
        self.held: dict[str, tuple[Place, int]] = {}  # as `latest`, until its scope ends
        self.active: dict[str, tuple[PointKey, int]] = {}
        self.counts: Counter[PointKey] = Counter()
        for step in steps:
            self._take(step)
        self._mark(steps[-1])

    def _mark(self, last: Event) -> None:
        for name, (place, _) in self.held.items():
            if not name.partition(".")[2].startswith("pos"):
                self.marks[name, place] = "snb-held"
        self.marks |= {(name, place): "snb-read" for name, place, _ in last.reads}
        self.marks |= {(name, place): "snb-written" for name, place, _ in last.writes}

    def _take(self, step: Event) -> None:
        line = self.script.lines[step.line]
        self.variables = {name: v for name, v in self.variables.items() if v[1] <= line.depth}
        self.held = {name: held for name, held in self.held.items() if held[1] <= line.depth}
        self.active = {index: at for index, at in self.active.items() if at[1] <= line.depth}
        self.replaced = {n: self.variables[n][0] for n in step.sets if n in self.variables}
        for name, (value, depth) in step.sets.items():
            self.variables[name] = value, min(depth, self.variables.get(name, (0, depth))[1])
        self.start |= step.arrays
        for name, place, value in step.writes:
            self.written[name][place] = value
        for name, place, _ in () if line.chore else (*step.reads, *step.writes):
            self.latest[name], self.held[name] = place, (place, line.depth)
        if step.point:
            is_header = bool(line.op and line.op.label)
            self.active[step.point[0]] = step.point, line.depth + is_header
            self.counts[step.point] += 1


# Narration

_MOST_NAMED = 4


def narrate(step: Event, line: Line | Fold, replaced: Mapping[str, Any]) -> str:
    """Says what a line has just done, with every digit and the values that it `replaced`."""
    if isinstance(line, Fold):
        return f"Housekeeping ({line.summary})."
    reads = f"reads {_listed(map(_element, step.reads))}" if step.reads else ""
    was = {name: f" (was `{exact(value)}`)" for name, value in replaced.items()}
    effects = [f"`{n} = {exact(value)}`{was.get(n, '')}" for n, (value, _) in step.sets.items()]
    is_loop = bool(line.op and line.op.name in ("for", "parallel"))
    verb = "starts the iteration" if is_loop else "sets"
    parts = [
        reads,
        f"{verb} {_listed(effects)}" if effects else "",
        f"writes {_listed(map(_element, step.writes))}" if step.writes else "",
        f"makes {_listed(f'`{name}`' for name in step.arrays)}" if step.arrays else "",
        _outcome(step, line, is_loop),
    ]
    sentence = ", then ".join(filter(None, parts)) or "runs this line"
    return f"{sentence[0].upper()}{sentence[1:]}.{_widening(step)}"


def _widening(step: Event) -> str:
    """Explains the digits that appear when an f32, such as 0.3, goes into an f64."""
    made = [*(value for value, _ in step.sets.values()), *(value for *_, value in step.writes)]
    if not any(isinstance(value, np.float64) for value in made):
        return ""
    narrow = (value for *_, value in step.reads if isinstance(value, np.float32))
    pairs = ((exact(value), exact(float(value))) for value in narrow)
    told = [f"`{short}` is `{full}`" for short, full in pairs if short != full]
    return f" As an f64, {_listed(told)}." if told else ""


def _outcome(step: Event, line: Line, is_loop: bool) -> str:
    if step.holds is None:
        return ""
    if is_loop:
        return "skips the loop, whose range is empty"
    if line.op and line.op.name == "if":
        return f"the test {'holds' if step.holds else 'fails'}"
    return "goes on with the loop" if step.holds else "leaves the loop"


def _element(touch: Touch) -> str:
    name, place, value = touch
    return f"`{element_name(name, place)} = {exact(value)}`"


def _listed(items: Iterable[str]) -> str:
    names = list(dict.fromkeys(items))
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"]
    return in_words(names)
