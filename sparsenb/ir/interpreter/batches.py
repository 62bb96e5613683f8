"""Runs many iterations of a parallel loop at once, with a NumPy array for each value.

Each iteration is a *lane*. An `if` splits the lanes, a sequential loop steps them together until
each is done, and a parallel loop gives each of its own iterations a lane.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sparsenb.ir.core import Block, Op, Value
from sparsenb.ir.interpreter.evaluation import InterpreterError, evaluator
from sparsenb.ir.interpreter.running import ELEMENTS_PER_FUEL, BadSubscript, BoundedInterpreter
from sparsenb.ir.opcodes import ELEMENTWISE, TERMINATORS
from sparsenb.ir.structure import initial_values, share_count
from sparsenb.ir.types import MemRef
from sparsenb.support.operators import OPERATORS, PLACES

_MOST_LANES = 2**15
_SIMPLE = {*ELEMENTWISE, *TERMINATORS, "constant", "dim", "load", "store", "assert"}
_CALL_FUEL = 3  # for an operation on arrays, however short
_FMA_FUEL = 10  # for each lane, since it is worked out in fractions


def can_batch(loop: Op) -> bool:
    """Whether each parallel loop in it has one index, and no thread has memory of its own."""
    return not any(map(_finds_a_place, loop.blocks[0].walk())) and all(
        len(op.blocks[0].arguments) == 1 and not share_count(op)
        if op.name == "parallel"
        else op.name in _SIMPLE or op.name in ("if", "for", "while")
        for op in loop.walk()
    )


def _finds_a_place(op: Op) -> bool:
    """Whether it is a parallel loop with an `argmax`, which no NumPy function can accumulate."""
    kinds = op.blocks[0].terminator.attrs["kinds"] if op.name == "parallel" else ()
    return not PLACES.keys().isdisjoint(kinds)


def contributions(
    interpreter: BoundedInterpreter, loop: Op, iterations: range
) -> Iterator[list[np.ndarray]]:
    """Runs the iterations, a batch at a time, and yields what they give to each reduction."""
    for first in range(0, len(iterations), _MOST_LANES):
        some = iterations[first : first + _MOST_LANES]
        counter = np.arange(some.start, some.stop, some.step)
        yield _Batch(interpreter, len(some)).run(loop.blocks[0], [counter])


class _Batch:
    """Some iterations that run together. `lanes` are their places in the `outer` batch.

    Values that all lanes share stay scalars.
    """

    def __init__(
        self,
        interpreter: BoundedInterpreter,
        size: int,
        outer: _Batch | None = None,
        lanes: Any = None,
    ) -> None:
        self.interpreter, self.size, self.outer, self.lanes = interpreter, size, outer, lanes
        self.values: dict[Value, Any] = {}

    def __getitem__(self, value: Value) -> Any:
        if value not in self.values:
            found = (self.outer or self.interpreter.environment)[value]
            varies = not isinstance(value.type, MemRef) and found.ndim
            self.values[value] = found[self.lanes] if varies else found
        return self.values[value]

    def spread(self, values: Sequence[Value]) -> list[np.ndarray]:
        """Each value as an array with an element for every lane."""
        found = (self[value] for value in values)
        return [each if each.ndim else np.full(self.size, each) for each in found]

    def only(self, lanes: np.ndarray) -> _Batch:
        return _Batch(self.interpreter, len(lanes), self, lanes)

    def run(self, block: Block, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Returns the operands of the block's terminator."""
        self.interpreter.spend((len(block.ops) + 1) * (_CALL_FUEL + self.size / ELEMENTS_PER_FUEL))
        self.values.update(zip(block.arguments, arguments))
        for op in block.ops[:-1]:
            run = getattr(self, f"run_{op.name}", self.compute)
            self.values.update(zip(op.results, run(op)))
        return self.spread(block.terminator.operands)

    def compute(self, op: Op) -> list[Any]:
        operands = [self[value] for value in op.operands]
        if op.name in ELEMENTWISE and any(each.ndim for each in operands):
            self.interpreter.spend(_FMA_FUEL * self.size * (op.name == "fma"))
            operands = self.spread(op.operands)
        return [evaluator(op)(*operands)]

    def run_assert(self, op: Op) -> list[Any]:
        holds, *details = self.spread(op.operands)
        lane = holds.argmin()
        evaluator(op)(holds[lane], *(detail[lane] for detail in details))
        return []

    def run_load(self, op: Op) -> list[Any]:
        array, element = self.locate(*op.operands)
        return [array[element]]

    def run_store(self, op: Op) -> list[Any]:
        array, element = self.locate(*op.operands[1:])
        (stored,) = self.spread(op.operands[:1])
        array[element] = stored if element else stored[-1]
        return []

    def locate(self, memref: Value, *subscripts: Value) -> tuple[Any, tuple[np.ndarray, ...]]:
        array, element = self[memref], tuple(self.spread(subscripts))
        if not isinstance(array, np.ndarray):  # it may handle one element at a time
            self.interpreter.spend(self.size / 10)
        for axis, (places, size) in enumerate(zip(element, array.shape)):
            for extreme in (places.min(), places.max()):
                if not 0 <= extreme < size:
                    raise BadSubscript(memref.name, axis, extreme)
        return array, element

    def run_if(self, op: Op) -> list[Any]:
        (condition,) = self.spread(op.operands)
        results = [np.empty(self.size, result.type.element.dtype) for result in op.results]
        for block, lanes in zip(op.blocks, map(np.flatnonzero, (condition, ~condition))):
            if len(lanes):
                _scatter(results, lanes, self.only(lanes).run(block, ()))
        return results

    def run_for(self, op: Op) -> list[Any]:
        counter, upper, step, *carried = map(np.array, self.spread(op.operands))
        _check(step)
        lanes = np.flatnonzero(counter < upper)
        while len(lanes):
            arguments = [each[lanes] for each in (counter, *carried)]
            _scatter(carried, lanes, self.only(lanes).run(op.blocks[0], arguments))
            counter[lanes] += step[lanes]
            lanes = lanes[counter[lanes] < upper[lanes]]
        return carried

    def run_while(self, op: Op) -> list[Any]:
        results = [np.empty(self.size, result.type.element.dtype) for result in op.results]
        lanes, carried = np.arange(self.size), self.spread(op.operands)
        while True:
            go, *passed = self.only(lanes).run(op.blocks[0], carried)
            _scatter(results, lanes, passed)
            if not len(lanes := lanes[go]):
                return results
            carried = self.only(lanes).run(op.blocks[1], [each[go] for each in passed])

    def run_parallel(self, op: Op) -> list[Any]:
        lower, upper, step = self.spread(op.operands[:3])
        _check(step)
        counts = np.maximum(-((lower - upper) // step), 0)
        ends, body = np.cumsum(counts), op.blocks[0]
        origins = lower - (ends - counts) * step
        totals = list(map(np.array, self.spread(initial_values(op))))
        for first in range(0, ends[-1], _MOST_LANES):
            places = np.arange(first, min(first + _MOST_LANES, ends[-1]))
            self.interpreter.spend(4 * len(places) / ELEMENTS_PER_FUEL)
            lanes = np.searchsorted(ends, places, side="right")
            terms = self.only(lanes).run(body, [origins[lanes] + places * step[lanes]])
            for kind, total, term in zip(body.terminator.attrs["kinds"], totals, terms):
                combiner(kind).at(total, lanes, term)
        return totals


def combiner(kind: str) -> np.ufunc:
    """The NumPy function for a kind of reduction."""
    function = OPERATORS[kind].function
    assert isinstance(function, np.ufunc)
    return function


def _scatter(arrays: Sequence[np.ndarray], lanes: np.ndarray, parts: Sequence[np.ndarray]) -> None:
    for array, part in zip(arrays, parts):
        array[lanes] = part


def _check(step: np.ndarray) -> None:
    if step.min() < 1:
        raise InterpreterError(f"A loop's step is {step.min()}.")
