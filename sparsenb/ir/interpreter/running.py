"""Runs the IR of any stage, slowly and with every access checked."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sparsenb.ir.core import Block, Function, Op, Value
from sparsenb.ir.interpreter.evaluation import InterpreterError, evaluator
from sparsenb.ir.merge import MergeIterator, MergeOp, is_satisfied
from sparsenb.ir.opcodes import TERMINATORS
from sparsenb.ir.places import step_operands
from sparsenb.ir.structure import (
    captured_values,
    initial_values,
    loop_ranges,
    share_count,
    successors,
)
from sparsenb.ir.types import MemRef, Vector
from sparsenb.support.errors import SparseError

Element = tuple[int, ...]
ELEMENTS_PER_FUEL = 400  # NumPy handles about as many while one operation is interpreted

# What a run raises if the function fails on its arguments.
FAILURES = (InterpreterError, SparseError)


class Environment(dict[Value, Any]):
    """The latest contents of each value: a NumPy scalar, or an array for a memref or a vector.

    `entered` tells an observer why it is called. It is None when the operation has just run.
    Otherwise it is the block that is about to run, with its arguments set: a loop's body, once
    for each iteration, or the side that an `if` takes.
    """

    entered: Block | None = None
    worker = 0


class Stop(Exception):
    """An observer raises this to end the run, which then has no results."""


Observer = Callable[[Op, Environment], object]


def interpret(
    functions: Sequence[Function],
    *arguments: Any,
    threads: int = 1,
    observer: Observer | None = None,
) -> list[Any]:
    """Runs `functions[0]` and returns its results. Parallel loops run their iterations in order."""
    parameters = functions[0].arguments
    if len(arguments) != len(parameters):
        raise InterpreterError(f"It takes {len(parameters)} arguments, not {len(arguments)}.")
    values = list(map(_accept, parameters, arguments))
    try:
        with np.errstate(all="ignore"):
            return Interpreter(functions, threads, observer).call(functions[0], values)
    except Stop:
        return []


def _accept(parameter: Value, argument: Any) -> Any:
    type = parameter.type
    if isinstance(type, Vector):
        return np.asarray(argument, type.element.dtype)
    if not isinstance(type, MemRef):
        return type.dtype.type(argument)
    fits = isinstance(argument, np.ndarray) and (type.strided or argument.flags.c_contiguous)
    if not fits or (argument.dtype, argument.ndim) != (type.element.dtype, type.rank):
        raise InterpreterError(f"The argument `{parameter.name}` is not a {type}.")
    return argument


class Interpreter:
    """Runs functions. A subclass may define or override `run_<opcode>`."""

    def __init__(
        self, functions: Sequence[Function], threads: int, observer: Observer | None
    ) -> None:
        self.functions = {function.name: function for function in functions}
        self.threads = threads
        self.observer = observer
        self.environment = Environment()
        self.prepared: dict[Block, list[tuple[Op, Callable[..., Any], bool]]] = {}

    def call(self, function: Function, arguments: list[Any]) -> list[Any]:
        block = function.entry
        while True:
            given = self.run(block, arguments)
            if block.terminator.name == "return":
                return given
            untaken = block.terminator.name == "branch" and not given[0]
            block, passed = successors(block.terminator)[1 if untaken else 0]
            arguments = self.read(passed)

    def read(self, values: Sequence[Value]) -> list[Any]:
        return [self.environment[value] for value in values]

    def run(self, block: Block, arguments: Sequence[Any], parent: Op | None = None) -> list[Any]:
        """Returns the operands of the block's terminator."""
        environment, observer = self.environment, self.observer
        environment.update(zip(block.arguments, arguments))
        if observer and parent:
            environment.entered = block
            observer(parent, environment)
            environment.entered = None
        if block not in self.prepared:
            self.prepared[block] = list(map(self.prepare, block.ops))
        fetch = environment.__getitem__
        for op, function, is_control in self.prepared[block]:
            if is_control:
                environment.update(zip(op.results, function(op)))
            else:
                try:
                    result = function(*map(fetch, op.operands))
                except InterpreterError as error:
                    names = ", ".join(value.name or "_" for value in op.operands)
                    raise InterpreterError(f"{op.name}({names}): {error}") from None
                if op.results:
                    environment[op.results[0]] = result
            if observer:
                observer(op, environment)
        return list(map(fetch, block.terminator.operands))

    def prepare(self, op: Op) -> tuple[Op, Callable[..., Any], bool]:
        """Looks up once what runs an operation, and says whether that takes the operation."""
        if op.name in TERMINATORS:
            return op, lambda op: (), True
        method = getattr(self, f"run_{op.name}", None)
        return op, method or evaluator(op), method is not None

    def run_threads(self, op: Op) -> list[Any]:
        return [np.int64(self.threads)]

    def run_worker(self, op: Op) -> list[Any]:
        return [np.int64(self.environment.worker)]

    def run_if(self, op: Op) -> list[Any]:
        return self.run(op.blocks[0 if self.environment[op.operands[0]] else 1], (), op)

    def run_for(self, op: Op) -> list[Any]:
        lower, upper, step, *carried = self.read(op.operands)
        for index in _range(lower, upper, step):
            carried = self.run(op.blocks[0], [np.int64(index), *carried], op)
        return carried

    def run_while(self, op: Op) -> list[Any]:
        carried = self.read(op.operands)
        while True:
            go, *passed = self.run(op.blocks[0], carried)
            if not go:
                return passed
            carried = self.run(op.blocks[1], passed, op)

    def run_merge(self, op: Op) -> list[Any]:
        """Runs it by its definition, with binary searches, so that it can judge the lowerings."""
        merge = MergeOp(op)
        lower, upper = map(int, self.read([merge.lower, merge.upper]))
        conditions, carried = self.read(merge.conditions), self.read(merge.initial)
        segments = list(map(self.segment, merge.iterators))
        candidates: Sequence[int] = range(lower, upper)
        if not is_satisfied(merge.presence, [False] * len(segments) + conditions):
            pairs = zip(merge.iterators, segments)
            candidates = sorted({i for it, (_, own) in pairs for i in (own // it.stride).tolist()})
        for index in candidates:
            if not lower <= index < upper:
                raise InterpreterError(f"A merge over {lower}..{upper} has an entry at {index}.")
            places = []
            for iterator, (first, own) in zip(merge.iterators, segments):
                start, end = first + own.searchsorted(index * iterator.stride + np.arange(2))
                places += [start, start < end, end]
            if is_satisfied(merge.presence, [*map(bool, places[1::3] + conditions)]):
                carried = self.run(merge.body, [np.int64(index), *places, *carried], op)
        return carried

    def segment(self, it: MergeIterator) -> tuple[np.int64, np.ndarray]:
        """An iterator's first position, and its coordinates less its offset."""
        array, first, last, offset = self.read([it.coordinates, it.first, it.last, it.offset])
        if not 0 <= first <= last <= len(array):
            raise InterpreterError(f"The segment {first}..{last} of {it.tensor} is out of bounds.")
        own = array[first:last].astype(np.int64) - offset
        if (np.diff(own) < (0 if it.has_runs else 1)).any():
            raise InterpreterError(f"The coordinates of {it.tensor} are not in order.")
        return first, own

    def run_parallel(self, op: Op) -> list[Any]:
        ranges = [_range(*self.read(axis[1:])) for axis in loop_ranges(op)]
        count, shares = math.prod(map(len, ranges)), share_count(op)
        runs = self.share_out(count, self.environment[shares]) if shares else [range(count)]
        totals, body, points = self.read(initial_values(op)), op.blocks[0], _points(ranges)
        reduce = body.terminator
        for run in runs:
            for point in itertools.islice(points, len(run)):
                contributions = self.run(body, point, op)
                steps = step_operands(reduce.attrs.get("kinds", ()), totals, contributions)
                totals = [self.run(*step)[0] for step in zip(reduce.blocks, steps)]
        return totals

    def run_launch(self, op: Op) -> list[Any]:
        count, _, shares = self.read(op.operands[:3])
        body, captured = self.functions[op.attrs["body"]], self.read(captured_values(op))
        partials = [
            self.call(body, [np.int64(run.start), np.int64(run.stop), *captured])
            for run in self.share_out(int(count), shares or self.threads)
            if run
        ]
        totals, *others = partials or [self.call(body, [np.int64(0), np.int64(0), *captured])]
        for partial in others if op.results else ():
            totals = self.call(self.functions[op.attrs["combine"]], [*totals, *partial])
        return totals

    def share_out(self, count: int, shares: int) -> Iterator[range]:
        """Cuts `count` iterations into runs, and sets `worker` while each one is in hand."""
        if shares > self.threads:
            raise InterpreterError(f"{self.threads} threads cannot run {shares} shares.")
        runs, outer = max(int(shares), 1), self.environment.worker
        for number in range(runs):
            self.environment.worker = number
            yield range(count * number // runs, count * (number + 1) // runs)
        self.environment.worker = outer


def _range(lower: int, upper: int, step: int) -> range:
    if step < 1:
        raise InterpreterError(f"A loop's step is {step}.")
    return range(lower, upper, step)


def _points(ranges: list[range]) -> Iterator[tuple[np.int64, ...]]:
    """Yields the points of a band lazily, so that stopping early in a huge loop costs nothing."""
    if not ranges:
        return iter([()])
    return ((*outer, np.int64(index)) for outer in _points(ranges[:-1]) for index in ranges[-1])


class OutOfFuel(Exception):
    """The run is too long to finish."""


class BadSubscript(InterpreterError):
    def __init__(self, array: str, axis: int, subscript: int) -> None:
        super().__init__(f"The subscript {subscript} is outside axis {axis} of `{array}`.")
        self.array, self.axis, self.subscript = array, axis, subscript


class BoundedInterpreter(Interpreter):
    """An interpreter that gives up when its `fuel` is spent. Each operation costs one unit.

    An array is anything with a shape and subscripts.
    """

    def __init__(self, function: Function, fuel: float, observer: Observer | None = None) -> None:
        super().__init__([function], threads=1, observer=observer)
        self.function, self.fuel = function, fuel

    def start(self, arguments: Sequence[Any]) -> list[Any]:
        """Runs the function, and returns its results."""
        values = [
            given if isinstance(value.type, MemRef) else value.type.element.dtype.type(given)
            for value, given in zip(self.function.arguments, arguments)
        ]
        with np.errstate(all="ignore"):
            return self.call(self.function, values)

    def spend(self, fuel: float) -> None:
        self.fuel -= fuel
        if self.fuel < 0:
            raise OutOfFuel

    def run(self, block: Block, arguments: Sequence[Any], parent: Op | None = None) -> list[Any]:
        self.spend(len(block.ops))
        return super().run(block, arguments, parent)

    def run_alloc(self, op: Op) -> list[Any]:
        sizes = self.read(op.operands)
        self.spend(math.prod(map(int, sizes)) / ELEMENTS_PER_FUEL)
        return [evaluator(op)(*sizes)]

    def run_load(self, op: Op) -> list[Any]:
        array, element = self.locate(op)
        return [array[element]]

    def run_store(self, op: Op) -> list[Any]:
        array, element = self.locate(op)
        array[element] = self.environment[op.operands[0]]
        return []

    def locate(self, access: Op) -> tuple[Any, Element]:
        """The array and the element that a load or a store touches."""
        memref, *subscripts = access.operands[access.name == "store" :]
        array, element = self.environment[memref], tuple(map(int, self.read(subscripts)))
        for axis, (subscript, size) in enumerate(zip(element, array.shape)):
            if not 0 <= subscript < size:
                raise BadSubscript(memref.name, axis, subscript)
        return array, element
