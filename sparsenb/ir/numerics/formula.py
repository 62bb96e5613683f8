"""Python's operators on IR values, so that a numerical formula reads as one."""

from collections.abc import Callable

import numpy as np

from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Value
from sparsenb.support.records import record


def _binary(opcode: str) -> Callable[[Term, Term | float], Term]:
    return lambda left, right: left.op(opcode, right)


def _reflected(opcode: str) -> Callable[[Term, float], Term]:
    return lambda right, left: right.like(left).op(opcode, right)


@record(eq=False)
class Term:
    """A value, and the builder that operations on it go to. Each operator is one primitive."""

    builder: Builder
    value: Value

    def op(self, opcode: str, *others: Term | float) -> Term:
        operands = [self.like(other).value for other in others]
        return Term(self.builder, self.builder.op(opcode, self.value, *operands))

    def like(self, other: Term | float) -> Term:
        """`other`, which takes this term's type if it is a Python number."""
        if isinstance(other, Term):
            return other
        return Term(self.builder, self.builder.constant(other, self.value.type))

    @property
    def dtype(self) -> np.dtype:
        return self.value.type.element.dtype

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("add", "sub", "mul", "div"))
    __radd__, __rmul__, __rtruediv__ = map(_reflected, ("add", "mul", "div"))
    __and__, __or__, __xor__ = map(_binary, ("and", "or", "xor"))
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("lt", "le", "gt", "ge"))
    equals, differs = map(_binary, ("eq", "ne"))

    def __neg__(self) -> Term:
        return self.op("neg")

    def __abs__(self) -> Term:
        return self.op("abs")

    def __invert__(self) -> Term:
        return self.op("xor", -1)

    def is_nan(self) -> Term:
        return self.differs(self)

    def is_infinite(self) -> Term:
        return abs(self).equals(np.inf)

    def is_finite(self) -> Term:
        return abs(self) < np.inf


def where(condition: Term, then: Term | float, otherwise: Term | float) -> Term:
    """Selects without a branch, so that loops vectorize. One side must be a term."""
    sides = (side.value if isinstance(side, Term) else side for side in (then, otherwise))
    return Term(condition.builder, condition.builder.select(condition.value, *sides))


def unrolled_power(base: Term, exponent: int) -> Term:
    """x ** 5 becomes x * ((x * x) * (x * x))."""
    if exponent <= 1:
        return base if exponent == 1 else base.like(1)
    rest = unrolled_power(base * base, exponent // 2)
    return base * rest if exponent % 2 else rest


def whole_power(base: Term, exponent: Term) -> Term:
    """A power by repeated squaring. `exponent` is an integer that is not negative."""
    if exponent.value.constant is not None:
        return unrolled_power(base, int(exponent.value.constant))
    builder = base.builder

    def step(*carried: Value) -> list[Value]:
        power, square, bits = (Term(builder, value) for value in carried)
        for value, name in zip(carried, ("power", "square", "bits")):
            named(value, name)
        power = where((bits & 1).differs(0), power * square, power)
        return [power.value, (square * square).value, bits.op("shr", 1).value]

    initial = [base.like(1).value, base.value, exponent.value]
    with builder.at(housekeeping=builder.origin.housekeeping or "power"):
        power, _, _ = builder.while_(initial, lambda _p, _s, bits: builder.op("gt", bits, 0), step)
    return Term(builder, power)
