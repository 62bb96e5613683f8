"""Watches the interpreter, and notes what each line of pseudocode reads and writes.

Pseudocode writes an expression out where it is used, which may be later than the IR computes it.
So the events of a block are collected as they come, and put in the order of the lines at its end.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparsenb.ir.core import Block, Op, Value
from sparsenb.ir.interpreter.running import Environment, Stop
from sparsenb.ir.opcodes import LOOPS
from sparsenb.support.caching import cached_property
from sparsenb.views.step.points import Point, PointFinder
from sparsenb.views.step.script import Script

Place = tuple[int, ...]
Touch = tuple[str, Place, Any]  # an array's name, an element, and its value


@dataclass
class Event:
    """One run of a line. `sets` has each variable's new value, and the depth at which it lives."""

    line: int
    reads: list[Touch] = field(default_factory=list)
    writes: list[Touch] = field(default_factory=list)
    sets: dict[str, tuple[Any, int]] = field(default_factory=dict)
    arrays: dict[str, np.ndarray | None] = field(default_factory=dict)  # None: not yet written
    holds: bool | None = None  # the outcome of its test
    point: Point | None = None  # of the iteration that it starts
    inner: list["Event"] = field(default_factory=list)


class Recorder:
    """`arrays` has every array by name, and `cursors` the variables that point into each.

    `numbers` has the function's other arguments.
    """

    def __init__(self, script: Script, arguments: list[Any], budget: int) -> None:
        self.script = script
        self.budget = budget
        self.arrays: dict[str, np.ndarray] = {}
        self.numbers: dict[str, Any] = {}
        self.owners: dict[str, str] = {}  # the tensor that each array is part of
        self.pending: dict[Block, dict[int, Event]] = {}
        self.runs: dict[Op, list[Event]] = defaultdict(list)
        self.finders: dict[Op, PointFinder] = {}
        self.pointing: dict[tuple[str, Op, Value], bool] = {}
        for parameter, argument in zip(script.function.arguments, arguments):
            if isinstance(argument, np.ndarray) and argument.ndim:
                self._register(parameter, argument)
            else:
                self.numbers[script.names.get(parameter, parameter.name)] = argument

    def events(self) -> list[Event]:
        """In running order. After an early stop, that includes the blocks that are still open."""
        for op in reversed(list(self.script.function.walk())):
            for block in (block for block in op.blocks if block in self.pending):
                self.runs[op] += self._flush(block)
            if self.runs.get(op):
                self._close(op)
        return self._flush(self.script.function.entry)

    @cached_property
    def cursors(self) -> dict[str, list[str]]:
        found: dict[str, dict[str, None]] = defaultdict(dict)
        for (array, _, variable), always in self.pointing.items():
            if always:
                found[array][self.script.show.code(variable)] = None
        return {array: list(names) for array, names in found.items()}

    def __call__(self, op: Op, environment: Environment) -> None:
        self.budget -= 1
        if self.budget < 0:
            raise Stop
        if environment.entered:
            self._enter(op, environment.entered, environment)
        elif op.blocks and op.name != "reduce":
            self._move(op, environment)
            self._close(op)
        elif op is self.script.block_of[op].terminator:
            self._leave(op, environment)
        elif op in self.script.lines_of:
            self._note(op, environment)

    def _event(self, block: Block, line: int) -> Event:
        events = self.pending.setdefault(block, {})
        return events.get(line) or events.setdefault(line, Event(line))

    def _event_of(self, op: Op) -> Event:
        return self._event(self.script.block_of[op], self.script.lines_of[op][0])

    def _depth(self, line: int) -> int:
        return self.script.lines[line].depth

    def _note(self, op: Op, environment: Environment) -> None:
        event, names = self._event_of(op), self.script.names
        if op.name == "alloc":
            array = environment[op.result]
            name = self._register(op.result, array)
            zeros = np.broadcast_to(array.dtype.type(0), array.shape)
            event.arrays[name] = zeros if op.attrs.get("zeroed") else None
        elif op.name == "copy":
            event.arrays[self._name(op.operands[1], environment)] = environment[op.operands[0]]
        elif op.name in ("load", "store"):
            self._touch(op, event, environment)
        if op.results and op.result in names and np.ndim(environment[op.result]) == 0:
            event.sets[names[op.result]] = environment[op.result], self._depth(event.line)

    def _register(self, memref: Value, array: np.ndarray) -> str:
        name = self.script.names.get(memref, memref.name)
        self.arrays[name], self.owners[name] = array, memref.name.partition(".")[0]
        return name

    def _name(self, memref: Value, environment: Environment) -> str:
        """A variable may stand for either of two arrays, and two names for the same one."""
        if (name := self.script.names.get(memref, memref.name)) in self.arrays:
            return name
        return next(name for name, array in self.arrays.items() if array is environment[memref])

    def _touch(self, op: Op, event: Event, environment: Environment) -> None:
        is_store = op.name == "store"
        memref, *subscripts = op.operands[is_store:]
        if any(_is_dummy(subscript, environment) for subscript in subscripts):
            return
        name = self._name(memref, environment)
        place = tuple(int(environment[subscript]) for subscript in subscripts)
        touches = event.writes if is_store else event.reads
        touches.append((name, place, environment[memref][place]))
        if len(place) == 1 and not self.script.lines[event.line].chore:
            for variable in self.script.cursors[op]:
                key, is_there = (name, op, variable), environment[variable] == place[0]
                self.pointing[key] = self.pointing.get(key, True) and is_there

    def _enter(self, op: Op, block: Block, environment: Environment) -> None:
        if op.name == "if":
            self._event_of(op).holds = block is op.blocks[0]
        elif op.name != "while":
            header = self._event(block, self.script.lines_of[op][0])
            count = 1 if op.name == "for" else len(block.arguments)
            for variable in block.arguments[:count]:
                value = environment[variable], self._depth(header.line) + 1
                header.sets[self.script.names[variable]] = value

    def _move(self, op: Op, environment: Environment) -> None:
        """Values that a block hands on belong to the scope around it."""
        for line, name, source in self.script.moves.get(op, ()):
            depth = self._depth(line) - (op.name not in LOOPS)
            self._event(self.script.block_of[op], line).sets[name] = environment[source], depth

    def _leave(self, end: Op, environment: Environment) -> None:
        block = self.script.block_of[end]
        parent = self.script.parent_of.get(block)
        self._move(end, environment)
        if parent is None:
            return
        if parent.name == "reduce":
            self._reduced(parent, block, environment)
            return
        if end.name == "condition":
            line = (self.script.lines_of.get(end) or self.script.lines_of[parent])[0]
            self._event(block, line).holds = bool(environment[end.operands[0]])
        for line in self.script.lines_of.get(end, ()) if end.name == "reduce" else ():
            self._event(block, line)
        events = self._flush(block)
        if events and parent.label and parent.origin.point and end.name != "condition":
            if parent not in self.finders:
                self.finders[parent] = PointFinder(parent)
            events[0].point = self.finders[parent].point(environment)
        self.runs[parent] += events

    def _reduced(self, reduce: Op, block: Block, environment: Environment) -> None:
        """The block runs after the iteration has ended, so its line is already among the runs."""
        loop = self.script.parent_of[self.script.block_of[reduce]]
        number = reduce.blocks.index(block)
        line = self.script.lines_of[reduce][number]
        total = environment[block.terminator.operands[0]]
        event = next(event for event in reversed(self.runs[loop]) if event.line == line)
        event.sets[self.script.names[loop.results[number]]] = total, self._depth(line) - 1

    def _close(self, op: Op) -> None:
        event, runs = self._event_of(op), self.runs.pop(op, [])
        event.inner += runs
        if op.name in LOOPS and not runs:
            event.holds = False

    def _flush(self, block: Block) -> list[Event]:
        """A loop's own event, which read its bounds, joins that of its first iteration."""
        ordered = []
        for _, event in sorted(self.pending.pop(block, {}).items()):
            inner, event.inner = event.inner, []
            if inner and inner[0].line == event.line:
                inner[0].reads[:0] = event.reads
            elif self.script.lines[event.line].code != "while True:":
                ordered.append(event)
            ordered += inner
        return ordered


def _is_dummy(subscript: Value, environment: Environment) -> bool:
    """Where there is no entry, a merge loads element 0 and ignores it."""
    choice = subscript.op
    if not choice or choice.name != "select" or choice.operands[2].constant != 0:
        return False
    return not environment[choice.operands[0]]
