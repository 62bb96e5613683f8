"""What the variables and the arrays hold after some of a nest's events."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sparsenb.ir.pseudocode.printer import Fold
from sparsenb.views.step.points import Point
from sparsenb.views.step.recorder import Event, Place
from sparsenb.views.step.script import Script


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
        """None if nothing has been written there yet."""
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
        self.active: dict[str, tuple[Point, int]] = {}
        self.counts: Counter[Point] = Counter()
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
