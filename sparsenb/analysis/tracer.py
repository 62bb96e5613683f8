"""Traces the dependences of a loop nest by running it."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sparsenb.analysis.affine.nests import loop_variable
from sparsenb.analysis.slices import Slicer, steering
from sparsenb.ir.core import Function, LoopLabel, Op, Value
from sparsenb.ir.interpreter.evaluation import evaluator
from sparsenb.ir.interpreter.running import BoundedInterpreter, Element, OutOfFuel
from sparsenb.ir.opcodes import MATH, TERMINATORS
from sparsenb.ir.types import MemRef


class Point(NamedTuple):
    """An iteration: the value of each loop's variable, outermost first."""

    loops: tuple[LoopLabel, ...] = ()
    values: tuple[int, ...] = ()


class Arrow(NamedTuple):
    """A dependence that was seen, from `source` to `target`, carried by the loop `carrier`."""

    source: Point
    target: Point
    kind: str  # "flow", "anti" or "output"
    variable: str
    element: Element  # empty for a scalar
    carrier: LoopLabel


@dataclass
class LoopTrace:
    """The iterations of every loop, in order. Those in `unfinished` were cut short or not run."""

    points: list[Point] = field(default_factory=list)
    arrows: dict[Arrow, None] = field(default_factory=dict)
    unfinished: set[LoopLabel] = field(default_factory=set)
    is_finite: bool = True  # no quotient or function of the data gave an infinity or a NaN

    @property
    def carriers(self) -> set[LoopLabel]:
        return {arrow.carrier for arrow in self.arrows}


class _Zeros(dict[Element, Any]):
    """A new array that holds only what is written to it, so any shape costs nothing."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype

    def __missing__(self, element: Element) -> Any:
        return self.dtype.type(0)


class Tracer(BoundedInterpreter):
    """Runs a user's sequential loops, and records their iterations and dependences.

    The outermost loops share the fuel equally. One that runs out is abandoned, and what it writes
    is *stale*. Later loops are still traced, unless something stale would steer them.
    """

    def __init__(self, function: Function, fuel: int) -> None:
        super().__init__(function, math.inf)  # each outermost operation gets its allowance
        self.trace, self.point = LoopTrace(), Point()
        self.writers: dict[tuple[str, Element], Point] = {}
        self.readers: dict[tuple[str, Element], list[Point]] = {}
        self.assigners: dict[Value, Point] = {}  # of the scalar variables
        self.stale: set[Value] = set()
        self.slicer = Slicer(function)
        self.outermost = set(function.entry.ops)
        nests = sum(any(inner.label for inner in op.walk()) for op in self.outermost)
        self.allowance, self.spent = fuel / max(nests, 1), 0.0
        loops = [op for op in function.walk() if op.label]
        self.private = {loop.label: loop.attrs.get("private", ()) for loop in loops}
        self.hidden = {name for loop in loops for name in loop.attrs["extra_slots"]}

    def prepare(self, op: Op) -> tuple[Op, Callable[..., Any], bool]:
        _, function, is_control = super().prepare(op)
        if op.name in TERMINATORS:
            return op, function, True
        used = {"for": op.operands[:3], "while": []}.get(op.name, op.operands)

        def traced(op: Op) -> Sequence[Any]:
            for value in used:
                self.use(value)
            if is_control:
                return function(op)
            result = function(*self.read(op.operands))
            if op.name == "div" or op.name in MATH:
                self.trace.is_finite &= bool(np.isfinite(result))
            return [result]

        if op in self.outermost:
            return op, lambda op: self.run_outermost(op, traced), True
        return op, traced, True

    def run_outermost(self, op: Op, run: Callable[[Op], Sequence[Any]]) -> Sequence[Any]:
        inside, results = list(op.walk()), None
        if not (self.stale and self.stale & self.slicer.slice(steering(inside))):
            self.fuel, self.point = self.allowance, Point()
            try:
                results = run(op)
            except OutOfFuel:
                pass
            finally:
                self.spent += self.allowance - self.fuel
        if results is None:
            self.trace.unfinished.update(inner.label for inner in inside if inner.label)
            self.stale.update(op.results, (o.operands[1] for o in inside if o.name == "store"))
            return [_zero(result) for result in op.results]
        return results

    def run_for(self, op: Op) -> list[Any]:
        lower, upper, step, *carried = self.read(op.operands)
        outer, body, sources = self.point, op.blocks[0], op.operands[3:]
        self.assign(sources, body.arguments[1:])
        for counter in map(np.int64, range(lower, upper, step)):
            self.enter(outer, op, self.variable(op, counter))
            carried = self.run(body, [counter, *carried])
            self.assign(body.terminator.operands, body.arguments[1:], overwrites=True)
        self.point = outer
        self.assign(body.arguments[1:], op.results)
        return carried

    def run_while(self, op: Op) -> list[Any]:
        """Numbers the iterations from 0. Each one begins with its test."""
        outer, (before, after), carried = self.point, op.blocks, self.read(op.operands)
        self.assign(op.operands, before.arguments)
        for number in itertools.count():
            self.enter(outer, op, number)
            go, *passed = self.run(before, carried)
            if not go:
                break
            self.assign(before.terminator.operands[1:], after.arguments)
            carried = self.run(after, passed)
            self.assign(after.terminator.operands, before.arguments, overwrites=True)
        self.point = outer
        self.assign(before.terminator.operands[1:], op.results)
        return passed

    def enter(self, outer: Point, loop: Op, value: int) -> None:
        self.point = Point((*outer.loops, loop.attrs["label"]), (*outer.values, value))
        self.trace.points.append(self.point)

    def run_alloc(self, op: Op) -> list[Any]:
        return [_Zeros(tuple(map(int, self.read(op.operands))), op.result.type.element.dtype)]

    def variable(self, loop: Op, counter: np.int64) -> int:
        """The source's loop variable, which the first operations of the body may compute."""
        body, variable = loop.blocks[0], loop_variable(loop)
        self.environment[body.arguments[0]] = counter
        for op in body.ops[: body.ops.index(variable.op) + 1] if variable.op else ():
            self.environment[op.result] = evaluator(op)(*self.read(op.operands))
        return int(self.environment[variable])

    def run_if(self, op: Op) -> list[Any]:
        taken = op.blocks[not self.environment[op.operands[0]]]
        results = self.run(taken, ())
        self.assign(taken.terminator.operands, op.results)
        return results

    # Scalars

    def assign(
        self, sources: Sequence[Value], targets: Sequence[Value], overwrites: bool = False
    ) -> None:
        """Hands values on. A variable that only keeps its value is neither read nor written."""
        points = []
        for source, target in zip(sources, targets):
            is_kept = source in self.assigners and source.name == target.name
            if not is_kept:
                self.use(source)
            points.append(self.assigners[source] if is_kept else self.point)
        for target, point in zip(targets, points):
            if overwrites:
                self.connect(self.assigners[target], point, "output", target.name)
            self.assigners[target] = point

    def use(self, value: Value) -> None:
        if value in self.assigners:
            self.connect(self.assigners[value], self.point, "flow", value.name)

    # Elements

    def locate(self, access: Op) -> tuple[Any, Element]:
        array, element = super().locate(access)
        writes = access.name == "store"
        key = access.operands[writes].name, element
        if key in self.writers:
            self.connect(self.writers[key], self.point, "output" if writes else "flow", *key)
        if writes:
            for reader in self.readers.pop(key, ()):
                self.connect(reader, self.point, "anti", *key)
            self.writers[key] = self.point
        else:
            self.readers.setdefault(key, []).append(self.point)
        return array, element

    def connect(
        self, source: Point, target: Point, kind: str, variable: str, element: Element = ()
    ) -> None:
        carrier = _carrier(source, target)
        if carrier and variable not in self.hidden and variable not in self.private[carrier]:
            self.trace.arrows[Arrow(source, target, kind, variable, element, carrier)] = None


def _zero(value: Value) -> Any:
    """What stands for a value that was not computed. An array of it has no elements."""
    dtype = value.type.element.dtype
    return (
        _Zeros((0,) * value.type.rank, dtype) if isinstance(value.type, MemRef) else dtype.type(0)
    )


def _carrier(source: Point, target: Point) -> LoopLabel | None:
    """The outermost loop that holds both points, in different iterations."""
    for loop, other, earlier, later in zip(
        source.loops, target.loops, source.values, target.values
    ):
        if loop is not other:
            break
        if earlier != later:
            return loop
    return None
