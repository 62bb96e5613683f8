"""An interpreter that gives up after a fixed amount of work, so that nobody waits for it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsenb.ir.core import Block, Function, Op
from sparsenb.ir.interpreter.evaluation import InterpreterError, evaluator
from sparsenb.ir.interpreter.running import Interpreter, Observer
from sparsenb.ir.types import MemRef
from sparsenb.support.errors import SparseError

Element = tuple[int, ...]
ELEMENTS_PER_FUEL = 400  # NumPy handles about as many while one operation is interpreted

# What a run raises if the function fails on its arguments.
FAILURES = (InterpreterError, SparseError)


class OutOfFuel(Exception):
    """The run is too long to finish."""


class BadSubscript(InterpreterError):
    def __init__(self, array: str, axis: int, subscript: int) -> None:
        super().__init__(f"The subscript {subscript} is outside axis {axis} of `{array}`.")
        self.array, self.axis, self.subscript = array, axis, subscript


class BoundedInterpreter(Interpreter):
    """Each operation costs one unit of `fuel`. An array is anything with a shape and subscripts."""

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
