"""Python's operators on f64 registers, so that a numerical method reads as its formula."""

from collections.abc import Callable, Sequence
from functools import partialmethod

import numpy as np

from sparsenb.backend.writer import LlvmWriter, Register, lane_count, like, literal
from sparsenb.support.records import record

FRACTION_BITS, BIAS = 52, 1023
ROUNDER = 1.5 * 2.0**FRACTION_BITS  # adding it leaves the nearest integer in the low bits

type Number = Double | float  # a Python number stands for a constant


def bits_of(number: float) -> int:
    return int(np.float64(number).view(np.uint64))


@record(eq=False)
class Double:
    """An f64, or a vector of them. A comparison gives a `Condition`."""

    writer: LlvmWriter
    register: Register

    def like(self, number: Number) -> Double:
        if isinstance(number, Double):
            return number
        return Double(self.writer, literal(self.register.type, f"0x{bits_of(number):016X}"))

    def _binary(self, opcode: str, other: Number) -> Double:
        found = self.writer.binary(opcode, self.register, self.like(other).register)
        return Double(self.writer, found)

    def __add__(self, other: Number) -> Double:
        return self._binary("fadd", other)

    def __sub__(self, other: Number) -> Double:
        return self._binary("fsub", other)

    def __mul__(self, other: Number) -> Double:
        return self._binary("fmul", other)

    def __truediv__(self, other: Number) -> Double:
        return self._binary("fdiv", other)

    def __abs__(self) -> Double:
        return self.call("fabs")

    def test(self, predicate: str, other: Number) -> Condition:
        """One of LLVM's comparisons. Those that start with `o` are false on NaN."""
        holds = self.writer.compare(f"fcmp {predicate}", self.register, self.like(other).register)
        return Condition(self, holds)

    __lt__ = partialmethod(test, "olt")
    __gt__ = partialmethod(test, "ogt")
    equals = partialmethod(test, "oeq")

    def call(self, intrinsic: str, *others: Number) -> Double:
        operands = [self.like(each).register for each in (self, *others)]
        found = self.writer.call(self.register.type, f"@llvm.{intrinsic}", *operands)
        return Double(self.writer, found)

    def times_plus(self, factor: Number, term: Number) -> Double:
        """`self * factor + term`, in one instruction if the processor has one."""
        return self.call("fmuladd", factor, term)

    def clamped(self, least: float, most: float) -> Double:
        """The nearest number in a range. NaN stays NaN."""
        lowered = (self > most).pick(most, self)
        return (lowered < least).pick(least, lowered)

    def on_bits(self, opcode: str, other: Double | int) -> Double:
        """An integer operation on the number's 64 bits."""
        writer, type = self.writer, like(self.register.type, "i64")
        left = writer.convert("bitcast", self.register, type)
        if isinstance(other, Double):
            right = writer.convert("bitcast", other.register, type)
        else:
            right = literal(type, other)
        found = writer.binary(opcode, left, right)
        return Double(writer, writer.convert("bitcast", found, self.register.type))

    def head(self, bits: int) -> Double:
        """The number cut to so many significant bits. Short numbers multiply exactly."""
        return self.on_bits("and", -(1 << FRACTION_BITS + 1 - bits))

    def polynomial(self, coefficients: Sequence[Number]) -> Double:
        """Estrin's scheme, whose steps wait less for each other than Horner's."""
        pairs = zip(coefficients[::2], coefficients[1::2])
        joined = [self.times_plus(high, low) for low, high in pairs]
        rest = [*joined, *coefficients[2 * len(joined) :]]
        return (self * self).polynomial(rest) if rest[1:] else self.like(rest[0])


@record
class Condition:
    """A truth value for each lane of numbers like `subject`."""

    subject: Double
    register: Register

    def __and__(self, other: Condition) -> Condition:
        both = self.subject.writer.binary("and", self.register, other.register)
        return Condition(self.subject, both)

    def pick(self, then: Number, otherwise: Number) -> Double:
        writer = self.subject.writer
        sides = (self.subject.like(side).register for side in (then, otherwise))
        return Double(writer, writer.select(self.register, *sides))

    def rarely(self, then: Callable[[], Double], otherwise: Double) -> Double:
        """Like `pick`, but `then` is computed only if some lane wants it."""
        writer, type = self.subject.writer, otherwise.register.type
        lanes = writer.convert("bitcast", self.register, f"i{lane_count(type) or 1}")
        slot = writer.stack_slot(8 * (lane_count(type) or 1), "rare")
        writer.store(otherwise.register, slot)
        with writer.when(writer.compare("icmp ne", lanes, literal(lanes.type, 0)), rare=True):
            writer.store(self.pick(then(), otherwise).register, slot)
        return Double(writer, writer.load(type, slot))
