"""Finds small arguments that suit a loop nest, by guessing and then running it.

A guess goes by each argument's role. A size is about 6, and an offset or a step 2. An array that
bounds loops holds rising positions, and one that gives subscripts holds small coordinates. An axis
whose size the function never asks for is endless, so no subscript can pass its end.
"""

import itertools
import random
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sparsenb.analysis.affine.intervals import SMALL, is_integer
from sparsenb.analysis.affine.nests import array_sizes, parameter_name
from sparsenb.analysis.slices import Slicer, steering
from sparsenb.analysis.tracer import LoopTrace, Tracer
from sparsenb.ir.core import Function, LoopLabel, Op, Value
from sparsenb.ir.interpreter.running import FAILURES, BadSubscript, Element
from sparsenb.ir.types import MemRef

_SIZE, _DEEP_SIZE = 6, 4  # the second is for nests of three loops or more
_FLOATS = (2.0, 3.0, 5.0, 7.0, 11.0, 13.0)  # they differ, since `hi - lo` may be a divisor
_MOST_CONSTANTS, _RANDOM_GUESSES, _MOST_REPAIRS = 3, 24, 6
ENDLESS = SMALL - 1

_DIGITS = np.array([3, 1, 4, 8, 5, 9, 2, 6, 7])
_TABLES = {
    "digits": _DIGITS,
    "fractions": _DIGITS / 10,
    "signed": _DIGITS - 4,
    "flags": np.array([1, 1, 0, 1, 0, 1, 1, 0, 1]),
    "coordinates": np.array([0, 2, 0, 1, 3, 2, 4, 1, 3]),
    "zeros": np.zeros_like(_DIGITS),
}
_POSITIONS = np.array([0, 2, 5, 6, 9, 11, 15, 17, 20, 22])  # rows of one to four entries


@dataclass(frozen=True)
class SampleArray:
    """A made-up array whose elements are worked out as they are read, so any shape costs nothing.

    `contents` names a table that repeats, or is "positions", which rise for ever from 0. Arrays
    with different `offset`s start at different places. Subscripts are integers, or arrays of them.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    contents: str
    offset: int = 0
    written: dict[Element, Any] = field(default_factory=dict)

    def __getitem__(self, element: tuple[Any, ...]) -> Any:
        place = sum(element) + sum(element[:-1]) + self.offset
        rounds, place = divmod(place, len(_DIGITS))
        if self.contents == "positions":
            first = (rounds * _POSITIONS[-1] + _POSITIONS[place]).astype(self.dtype)
        else:
            first = _TABLES[self.contents][place].astype(self.dtype)
        if not first.ndim:
            return self.written.get(element, first)
        return (
            np.array(list(map(self.written.get, zip(*element), first))) if self.written else first
        )

    def __setitem__(self, element: tuple[Any, ...], value: Any) -> None:
        self.written.update(zip(zip(*element), value) if value.ndim else [(element, value)])


@dataclass(frozen=True)
class Guess:
    """Arguments to try. `numbers` has each scalar, and each size that is read."""

    numbers: Mapping[str, Any]
    data: str = "digits"
    subscripts: str = "coordinates"


@dataclass(frozen=True)
class Sample:
    """A guess on which the function runs without an error, as far as `trace` goes."""

    guess: Guess
    trace: LoopTrace


def best_sample(
    function: Function, carriers: Collection[LoopLabel], hints: Sequence[Guess], fuel: int
) -> Sample | None:
    """The first sample on which every loop runs, and each of the `carriers` carries a dependence.

    Its arithmetic must stay finite too. Failing that, it is the one that comes nearest.
    `hints` are tried early.
    """
    sampler, best, most = Sampler(function), None, (0, 0, False)
    first, *others = sampler.guesses()
    hinted = (replace(hint, numbers={**first.numbers, **hint.numbers}) for hint in hints)
    guesses = [first, *others[:_MOST_CONSTANTS], *hinted, *others[_MOST_CONSTANTS:]]
    for sample in sampler.samples(guesses, fuel, 3 * fuel):
        runs = Counter(point.loops[-1] for point in sample.trace.points)
        carried = len(sample.trace.carriers & set(carriers))
        score = sum(min(n, 2) for n in runs.values()), carried, sample.trace.is_finite
        if score > most:
            best, most = sample, score
        if score == (2 * len(sampler.loops), len(carriers), True):
            break
    return best


class Sampler:
    """Guesses arguments for a function, and runs it on them."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.loops = [op for op in function.walk() if op.label]
        self.sizes = array_sizes(function)
        scalars = (value for value in function.arguments if not isinstance(value.type, MemRef))
        self.numbers = [*scalars, *self.sizes.values()]
        slicer = Slicer(function)
        self.steering = slicer.slice(steering(function.walk()))
        counted = [loop for loop in self.loops if loop.name != "while"]
        self.steps = slicer.slice(loop.operands[2] for loop in counted)
        self.signs: dict[Value, set[int]] = {}
        for loop in counted:
            self.note_sign(loop.operands[0], -1)
            self.note_sign(loop.operands[1], 1)
        for op in function.walk():
            for size in op.operands if op.name == "alloc" else ():
                self.note_sign(size, 1)
            for start in op.operands if op.name == "while" else ():
                self.note_sign(start, 1)  # it is likely a position

    def note_sign(self, value: Value, sign: int) -> None:
        """Notes in `signs` whether a larger value makes some loop longer (1) or shorter (-1)."""
        pending = [(value, sign)]
        while pending:
            value, sign = pending.pop()
            if sign not in self.signs.setdefault(value, set()):
                self.signs[value].add(sign)
                pending += self.signed_operands(value.op, sign) if value.op else ()

    def signed_operands(self, op: Op, sign: int) -> Iterator[tuple[Value, int]]:
        """What an operation's result grows with, or with the opposite sign shrinks with."""
        operands = {"load": op.operands[:1], "dim": []}.get(op.name, op.operands)
        if op.name == "select":  # a choice by the sign of a step takes its first side
            test = op.operands[0].op
            operands = operands[1:2] if test and self.steps & {*test.operands[:1]} else operands[1:]
        for operand in operands:
            is_opposed = op.name in ("sub", "neg", "div") and operand is op.operands[-1]
            yield operand, -sign if is_opposed else sign

    def guesses(self) -> Iterator[Guess]:
        """Yields guesses, the likeliest first: by role, then past its constants, then at random."""
        is_deep = any(_depth(loop) > 2 for loop in self.loops)
        size = _DEEP_SIZE if is_deep else _SIZE
        plain = Guess(self.by_role(size))
        yield plain
        constants = {abs(int(v.constant)) for v in self.steering if is_integer(v) and v.constant}
        for constant in sorted(c for c in constants if 2 < c < SMALL // 4)[-_MOST_CONSTANTS:]:
            yield Guess(self.by_role(2 * constant + size))
        yield from (Guess(self.by_role(size, small)) for small in (1, 0))
        yield from (replace(plain, data=data) for data in ("fractions", "signed"))
        pick = random.Random(0).choice
        for _ in range(_RANDOM_GUESSES):
            numbers = {
                parameter_name(value): pick(_alternatives(value, size)) for value in self.numbers
            }
            yield Guess(numbers, pick(["digits", "fractions", "signed"]))

    def by_role(self, size: int, small: int = 2) -> dict[str, Any]:
        floats = itertools.cycle(_FLOATS)

        def number(value: Value) -> Any:
            signs = self.signs.get(value, set())
            if not is_integer(value):
                return next(floats)
            if value.op:
                return size if signs != {-1} else size // 2
            if 1 not in signs or value in self.steps:
                return small if value.type.element.kind != "b" else bool(small)
            return size // 2 if -1 in signs else size

        return {parameter_name(value): number(value) for value in self.numbers}

    def samples(self, guesses: Sequence[Guess], fuel: int, budget: float) -> Iterator[Sample]:
        """Yields the guesses that run without an error, each on `fuel`, within the `budget`."""
        tried: list[Guess] = []
        for guess in guesses:
            for _ in range(_MOST_REPAIRS):
                if budget <= 0 or guess in tried:
                    break
                tried.append(guess)
                tracer = Tracer(self.function, fuel)
                try:
                    tracer.start(self.arguments(guess))
                    yield Sample(guess, tracer.trace)
                except BadSubscript as error:
                    guess = _lengthened(guess, error)
                except (*FAILURES, OverflowError):  # the last: a guess does not fit its type
                    pass
                budget -= tracer.spent + len(self.function.entry.ops)

    def arguments(self, guess: Guess) -> list[Any]:
        arguments, earlier = [], Counter[str]()
        for value in self.function.arguments:
            if not isinstance(value.type, MemRef):
                arguments.append(guess.numbers[value.name])
                continue
            sizes = (self.sizes.get((value, axis)) for axis in range(value.type.rank))
            shape = tuple(guess.numbers[parameter_name(s)] if s else ENDLESS for s in sizes)
            contents = self.contents(value, guess)
            arguments.append(
                SampleArray(shape, value.type.element.dtype, contents, earlier[contents])
            )
            earlier[contents] += 1
        return arguments

    def contents(self, array: Value, guess: Guess) -> str:
        kind = array.type.element.kind
        if kind in "fc":
            return guess.data
        if kind == "b":
            return "flags"
        if array in self.signs:
            return "positions"
        return guess.subscripts if array in self.steering else "digits"


def describe(function: Function, arguments: Sequence[Any], only: Collection[Value]) -> list[str]:
    """Spells out the sample's value for each argument in `only`, and each size."""
    words = []
    sized = {array for (array, _), size in array_sizes(function).items() if size in only}
    for value, given in zip(function.arguments, arguments):
        if not isinstance(given, SampleArray):
            words += [f"`{value.name} = {given}`"] * (value in only)
        elif value in only and len(given.shape) == 1:
            first = [f"{given[n,] + 0:g}" for n in range(min(given.shape[0], _SIZE + 2))]
            rest = ["…"] * (given.shape[0] > len(first))
            length = f" of length {given.shape[0]}" * (len(first) < given.shape[0] < ENDLESS)
            words.append(f"`{value.name} = [{', '.join(first + rest)}]`{length}")
        elif value in sized:
            sizes = ((axis, size) for axis, size in enumerate(given.shape) if size < ENDLESS)
            words += [f"`{value.name}.shape[{axis}] = {size}`" for axis, size in sizes]
    return words


def _depth(loop: Op) -> int:
    return 1 + max((_depth(op) for op in loop.blocks[0].walk() if op.label), default=0)


def _alternatives(value: Value, size: int) -> Sequence[Any]:
    if not is_integer(value):
        return 0.0, 0.5, 1.0, 10.0, -1.0
    return (size, size, 3, 2 * size) if value.op else (0, 1, 2, 3, size, size, 2 * size, -1)


def _lengthened(guess: Guess, error: BadSubscript) -> Guess:
    """The guess with room for the subscript, if a longer axis gives that."""
    name = f"{error.array}.shape[{error.axis}]"
    if name not in guess.numbers or error.subscript < 0:
        return guess
    size = guess.numbers[name]
    # One more element often does, as for the end of the last row. After that, it doubles.
    longer = max(error.subscript + 1, size + 1 if size <= _SIZE else 2 * size)
    return replace(guess, numbers={**guess.numbers, name: longer})
