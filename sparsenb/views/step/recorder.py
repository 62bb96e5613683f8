"""Records what each line of pseudocode reads and writes while the interpreter runs the IR.

Pseudocode writes an expression out where it is used, which may be later than the IR computes it.
So the events of a block are collected as they come, and put in the order of the lines at its end.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparsenb.ir.core import Block, Function, Op, Value
from sparsenb.ir.interpreter.running import Environment
from sparsenb.ir.listing import Line
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.pseudocode.folding import Fold, folded, without_checks
from sparsenb.ir.pseudocode.printer import PseudocodePrinter
from sparsenb.support.caching import cached_property
from sparsenb.views.numerals import Place
from sparsenb.views.running import BoundedObserver
from sparsenb.views.scene import PointKey


class Script(PseudocodePrinter):
    """A function's pseudocode, with the lines of each operation.

    `shown` is what readers see, in which a chore is one item. `place` maps lines to its items. A
    move is an assignment that stands for a carried value. `moves` lists, under the loop or the
    terminator that passes the value, each one's line, variable and source.
    """

    def __init__(self, function: Function) -> None:
        self.function = without_checks(function)
        self.moves: dict[Op, list[tuple[int, str, Value]]] = defaultdict(list)
        super().__init__(self.function)
        self.shown: list[Line | Fold] = list(folded(self.lines))
        self.place = [
            number
            for number, item in enumerate(self.shown)
            for _ in (item.lines if isinstance(item, Fold) else [item])
        ]
        moved = {line for moves in self.moves.values() for line, _, _ in moves}
        self.lines_of: dict[Op, list[int]] = defaultdict(list)
        for number, line in enumerate(self.lines):
            is_own = line.op and not (number in moved and line.op.name in ("yield", "condition"))
            for op in [line.op, *line.inlined] if line.op and is_own else line.inlined:
                self.lines_of[op].append(number)
        self.block_of: dict[Op, Block] = dict.fromkeys(self.function.entry.ops, self.function.entry)
        self.parent_of: dict[Block, Op] = {}
        for op in self.function.walk():
            for block in op.blocks:
                self.parent_of[block] = op
                self.block_of.update(dict.fromkeys(block.ops, block))

    def print_moves(self, op: Op) -> None:
        start = len(self.lines)
        super().print_moves(op)
        for number, line in enumerate(self.lines[start:], start):
            targets = line.code.partition("=")[0].replace(",", " ").split()
            for target, source in self.real_moves(op):
                if self.names[target] in targets:
                    self.moves[op].append((number, self.names[target], source))

    @cached_property
    def cursors(self) -> dict[Op, list[Value]]:
        accesses = (op for op in self.lines_of if op.name in ("load", "store"))
        return {op: self._cursors_of(op) for op in accesses}

    def _cursors_of(self, access: Op) -> list[Value]:
        """The variables that may be the position in a load or store of a vector."""
        position = plain_subscript(access.operands[-1])
        op = None if position in self.names else position.op
        parts = op.operands if op and op.name == "add" else [position]
        return [part for part in map(plain_subscript, parts) if self.show.code(part).isidentifier()]


def plain_subscript(value: Value) -> Value:
    """Strips a subscript of casts, and of the choice of element 0 for an absent entry."""
    while (op := value.op) and not value.name:
        if op.name == "cast":
            value = op.operands[0]
        elif op.name == "select" and op.operands[2].constant == 0:
            value = op.operands[1]
        else:
            break
    return value


# Recording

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
    point: PointKey | None = None  # of the iteration that it starts
    inner: list[Event] = field(default_factory=list)


class Recorder(BoundedObserver):
    """Watches the interpreter, and records an `Event` for each run of a line.

    `arrays` has every array by name, `cursors` the variables that point into each, and `numbers`
    the function's other arguments.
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
        """The events in running order. After an early stop, those of open blocks are included."""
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

    def observe(self, op: Op, environment: Environment) -> None:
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
        """The name under which an array was registered, whichever variable now holds it."""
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
        """Records the values that a block hands on, which belong to the scope around it."""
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
        """Adds a reduce block's result to its line's event, in the iteration just ended."""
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
        """Takes a block's events in line order. A loop's own joins that of its first iteration."""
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
    """Whether a subscript is the 0 that a merge loads, and ignores, where there is no entry."""
    choice = subscript.op
    if not choice or choice.name != "select" or choice.operands[2].constant != 0:
        return False
    return not environment[choice.operands[0]]


# Lattice points


class PointFinder:
    """Tells which lattice point an iteration of a loop is at, from the names of its values.

    A merge over `i` names its coordinate `i`, that of A `i_A`, and A's hit, if kept, `has_A`.
    """

    def __init__(self, loop: Op) -> None:
        assert loop.origin.point
        self.index, self.drivers = loop.origin.point
        values = [v for block in loop.blocks for v in _own_values(block)] * (loop.name == "while")
        self.coordinate = next((value for value in values if value.name == self.index), None)
        self.tests: dict[str, tuple[Value | None, Value | None]] = {}
        for access in self.drivers:
            tensor = access.partition("(")[0]
            hit, head = (
                _take(values, name) for name in (f"has_{tensor}", f"{self.index}_{tensor}")
            )
            self.tests[access] = hit, head

    def point(self, environment: Environment) -> PointKey:
        """The point of the iteration that is just ending."""

        def is_present(hit: Value | None, head: Value | None) -> bool:
            if hit:
                return bool(environment[hit])
            return (
                not (head and self.coordinate) or environment[head] == environment[self.coordinate]
            )

        return self.index, tuple(a for a in self.drivers if is_present(*self.tests[a]))


def _own_values(block: Block) -> Iterator[Value]:
    yield from block.arguments
    for op in block.ops:
        yield from op.results


def _take(values: list[Value], name: str) -> Value | None:
    """Removes and returns the first value of this name. Each access of a tensor has its own."""
    found = next((value for value in values if value.name == name), None)
    if found:
        values.remove(found)
    return found
