"""`exp`, `log` and `log1p` of f32 numbers, as polynomials that can run on vector lanes.

Each is computed in f64, to about 12 digits, and rounded once. So it needs none of a library's
tables and corrections, and gives the same bits on a scalar as in any lane.
"""

import math
from collections.abc import Sequence

import numpy as np

from sparsenb.backend.writer import LlvmWriter, Register, like, literal

_FRACTION_BITS, _BIAS = 52, 1023
_ROUNDER = 1.5 * 2.0**_FRACTION_BITS  # adding it leaves the nearest integer in the low bits
_EXP_LIMIT = 128.0  # further from 0, `exp` is 0 or infinite in f32
_TINY = 2.0**-29  # nearer to 0, 1 + x is inexact in f64, and log1p(x) is x in f32

Operand = Register | float


def elementary(writer: LlvmWriter, name: str, operand: Register) -> Register:
    """Writes one of `POLYNOMIAL_MATH`, on a float or a vector of them."""
    wide = writer.convert("fpext", operand, like(operand.type, "double"))
    result = getattr(_Doubles(writer, wide.type), name)(wide)
    return writer.convert("fptrunc", result, operand.type)


class _Doubles:
    """Arithmetic on f64 registers of one type. A Python number stands for a constant."""

    def __init__(self, writer: LlvmWriter, type: str) -> None:
        self.writer, self.type, self.bits_type = writer, type, like(type, "i64")

    def exp(self, x: Register) -> Register:
        """With x = k ln 2 + r, it is 2^k exp(r), and r is small enough for Taylor's series."""
        x = self.where("ogt", x, _EXP_LIMIT, _EXP_LIMIT, x)
        x = self.where("olt", x, -_EXP_LIMIT, -_EXP_LIMIT, x)
        rounded = self.op("fadd", self.op("fmul", x, 1 / math.log(2)), _ROUNDER)
        r = self.op("fsub", x, self.op("fmul", self.op("fsub", rounded, _ROUNDER), math.log(2)))
        exponent = self.on_bits("add", self.bits(rounded), _BIAS)
        power = self.from_bits(self.on_bits("shl", exponent, _FRACTION_BITS))
        series = self.polynomial(r, [1 / math.factorial(n) for n in range(10)])
        return self.op("fmul", series, power)

    def log(self, x: Register) -> Register:
        """With x = 2^k m and m near 1, it is k ln 2 + 2 atanh(s), for s = (m - 1) / (m + 1)."""
        least = _bits(math.sqrt(0.5))  # of m
        shifted = self.on_bits("add", self.bits(x), _bits(1) - least)
        fraction = self.on_bits("and", shifted, 2**_FRACTION_BITS - 1)
        m = self.from_bits(self.on_bits("add", fraction, least))
        exponent = self.on_bits("lshr", shifted, _FRACTION_BITS)
        rounded = self.from_bits(self.on_bits("or", exponent, _bits(_ROUNDER)))
        k = self.op("fsub", rounded, _ROUNDER + _BIAS)
        s = self.op("fdiv", self.op("fsub", m, 1), self.op("fadd", m, 1))
        series = self.polynomial(self.op("fmul", s, s), [2 / n for n in range(1, 15, 2)])
        result = self.op("fadd", self.op("fmul", k, math.log(2)), self.op("fmul", s, series))
        result = self.where("olt", x, math.inf, result, x)
        return self.where("ole", x, 0, self.where("olt", x, 0, math.nan, -math.inf), result)

    def log1p(self, x: Register) -> Register:
        size = self.writer.call(self.type, "@llvm.fabs", x)
        return self.where("olt", size, _TINY, x, self.log(self.op("fadd", x, 1)))

    def polynomial(self, x: Register, coefficients: Sequence[Operand]) -> Register:
        """Estrin's scheme, whose steps wait less for each other than Horner's."""
        if len(coefficients) == 1:
            return self.register(coefficients[0])
        pairs = zip(coefficients[::2], coefficients[1::2])
        joined = [self.op("fadd", low, self.op("fmul", x, high)) for low, high in pairs]
        return self.polynomial(self.op("fmul", x, x), [*joined, *coefficients[2 * len(joined) :]])

    def op(self, opcode: str, left: Operand, right: Operand) -> Register:
        return self.writer.binary(opcode, self.register(left), self.register(right))

    def where(self, test: str, x: Register, bound: float, then: Operand, rest: Operand) -> Register:
        holds = self.writer.compare(f"fcmp {test}", x, self.register(bound))
        return self.writer.select(holds, self.register(then), self.register(rest))

    def register(self, value: Operand) -> Register:
        if isinstance(value, Register):
            return value
        return literal(self.type, f"0x{_bits(value):016X}")

    def bits(self, x: Register) -> Register:
        return self.writer.convert("bitcast", x, self.bits_type)

    def from_bits(self, bits: Register) -> Register:
        return self.writer.convert("bitcast", bits, self.type)

    def on_bits(self, opcode: str, bits: Register, number: int) -> Register:
        return self.writer.binary(opcode, bits, literal(self.bits_type, number))


def _bits(number: float) -> int:
    return int(np.float64(number).view(np.uint64))
