"""Interval analysis: the least and greatest value of each integer, and what cannot wrap."""

import itertools
import math
import operator
from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

import numpy as np

from sparsenb.analysis.reductions import Reduction, recognize
from sparsenb.ir.core import Block, Function, Op, Value
from sparsenb.ir.structure import initial_values, loop_ranges
from sparsenb.ir.types import INDEX, Scalar

# Code is compiled for integer arguments and dimensions below this, unless it is told otherwise.
# Then `i * n + j` fits in 64 bits, and ordinary loops need no check for overflow.
SMALL = 2**31
MAY_WRAP = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")}

# These are least and greatest at the ends of their operands' intervals.
_MONOTONE: dict[str, Callable[..., int]] = {**MAY_WRAP, "min": min, "max": max, "cast": int}
_LOGIC = {name: getattr(operator, f"__{name}__") for name in ("lt", "le", "gt", "ge", "and", "or")}


class Interval(NamedTuple):
    least: int
    greatest: int

    @property
    def magnitude(self) -> int:
        return max(-self.least, self.greatest)

    def within(self, other: Interval) -> bool:
        return other.least <= self.least and self.greatest <= other.greatest


def hull(*numbers: int) -> Interval:
    return Interval(min(numbers), max(numbers))


@cache
def type_range(type: Scalar) -> Interval:
    if type.kind == "b":
        return Interval(0, 1)
    return Interval(int(np.iinfo(type.dtype).min), int(np.iinfo(type.dtype).max))


def is_integer(value: Value) -> bool:
    return isinstance(value.type, Scalar) and value.type.kind in "biu"


class Intervals:
    """The interval of each integer in a function. `large` names arguments that may reach `SMALL`.

    `exact` holds the results of integer operations, and of sums over a loop, that never wrap.
    """

    def __init__(self, function: Function, large: Collection[str]) -> None:
        self._large = large
        self._known: dict[Value, Interval] = {}
        self._repeats: dict[Op, int] = {}  # at most how often an operation runs in one call
        self.exact: set[Value] = set()
        for argument in function.arguments:
            if is_integer(argument) and argument.name not in large:
                least, greatest = self[argument]
                self._known[argument] = Interval(max(least, 1 - SMALL), min(greatest, SMALL - 1))
        self._block(function.entry, 1)

    def __getitem__(self, value: Value) -> Interval:
        if value.constant is not None:
            return hull(int(value.constant))
        return self._known.get(value) or type_range(value.type.element)

    def _block(self, block: Block, repeats: int) -> None:
        for op in block.ops:
            self._repeats[op] = repeats
            if op.name in ("for", "parallel"):
                self._loop(op, repeats)
            elif op.name == "if":
                self._branches(op, repeats)
            elif op.name == "while":
                for inner in op.blocks:
                    self._block(inner, repeats * 2**64)
            elif op.name == "worker":
                self._known[op.result] = Interval(0, SMALL - 1)
            elif op.name == "dim":
                limit = 2**63 if op.operands[0].name in self._large else SMALL
                self._known[op.result] = Interval(0, limit - 1)
            elif op.operands and len(op.results) == 1 and not op.blocks:
                whole = all(map(is_integer, op.operands + op.results))
                if whole and (found := self._elementwise(op)):
                    self._record(op.result, found)

    def _record(self, value: Value, interval: Interval) -> bool:
        fits = interval.within(type_range(value.type.element))
        if fits:
            self._known[value] = interval
            self.exact.add(value)
        return fits

    def _elementwise(self, op: Op) -> Interval | None:
        sides = [self[operand] for operand in op.operands]
        on_truths = op.result.type.element.kind == "b"
        if function := _MONOTONE.get(op.name) or (on_truths and _LOGIC.get(op.name)):
            return hull(*(int(function(*corner)) for corner in itertools.product(*sides)))
        first, last = sides[0], sides[-1]
        match op.name:
            case "select":
                return hull(*sides[1], *last)
            case "div" if last.least > 0:
                least, greatest = hull(0, *first)
                return Interval(-(-least // last.least), greatest // last.least)
            case "div":
                return Interval(-first.magnitude, first.magnitude)
            case "rem":
                limit = max(last.magnitude - 1, 0)
                return Interval(-limit * (first.least < 0), limit)
            case "and" if first.least >= 0 or last.least >= 0:
                return Interval(0, min(side.greatest for side in sides if side.least >= 0))
        return None

    def _branches(self, op: Op, repeats: int) -> None:
        for block in op.blocks:
            self._block(block, repeats)
        for result, *sides in zip(op.results, *(block.terminator.operands for block in op.blocks)):
            if is_integer(result):
                self._record(result, hull(*self[sides[0]], *self[sides[1]]))

    def _loop(self, loop: Op, repeats: int) -> None:
        counts = []
        for iv, lower, upper, _ in loop_ranges(loop):
            first = self[lower].least
            self._known[iv] = Interval(first, max(first, self[upper].greatest - 1))
            counts.append(self[iv].greatest - first + 1)
        trips, body = math.prod(counts), loop.blocks[0]
        self._block(body, repeats * trips)
        if not any(result.type == INDEX for result in loop.results):
            return
        initial = initial_values(loop)
        if loop.name == "for":
            for verdict in recognize(loop):
                result, start = loop.results[verdict.position], initial[verdict.position]
                if isinstance(verdict, Reduction) and (verdict.kind, result.type) == ("add", INDEX):
                    self._sum(loop, result, start, verdict.steps)
            return
        reduce = body.terminator
        for result, start, part, kind in zip(
            loop.results, initial, reduce.operands, reduce.attrs["kinds"]
        ):
            if (kind, result.type) == ("add", INDEX):
                self._total(result, start, trips * self[part].magnitude)

    def _sum(self, loop: Op, result: Value, start: Value, steps: tuple[Op, ...]) -> None:
        """Bounds a sum over a loop by all its contributions together."""
        if all(step in self._repeats for step in steps):
            # The partial sum is the unbounded operand of each step.
            parts = {step: min(self[x].magnitude for x in step.operands) for step in steps}
            growth = sum(parts[s] * self._repeats[s] for s in steps) // self._repeats[loop]
            if self._total(result, start, growth):
                self.exact.update(step.result for step in steps)

    def _total(self, result: Value, start: Value, growth: int) -> bool:
        least, greatest = self[start]
        return self._record(result, Interval(least - growth, greatest + growth))
