"""From one type of number to another, with the checks that Python and NumPy make."""

from typing import Any

import numpy as np

from sparsenb.ir.core import Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.numerics.formula import Term
from sparsenb.ir.types import BOOL, F64, I64, INDEX, U64, Scalar, scalar_type
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.pyloops.errors import RangeError
from sparsenb.pyloops.number_types import PYTHON_TYPES, NumberType
from sparsenb.pyloops.numbers import Case, Number, single, whichever
from sparsenb.support.promotion import DTYPES


def type_of(number: Any) -> NumberType | None:
    """None if it is not a number that the compiler has a type for."""
    if isinstance(number, np.generic):
        return NumberType(scalar_type(number.dtype)) if number.dtype in DTYPES.values() else None
    return next((t for t in PYTHON_TYPES.values() if isinstance(number, t.python or ())), None)


def constant(builder: NestBuilder, number: Any) -> Number:
    type = type_of(number)
    assert type
    if type.python is int and not -(2**63) <= number < 2**63:
        hint = "Write it as a float."
        raise RangeError("This integer does not fit in 64 bits.", builder.origin.span, hint)
    return single(builder, type, builder.constant(number, type.scalar))


def truth(builder: NestBuilder, number: Number) -> Value:
    return whichever(builder, [(case.holds, case.to(builder, BOOL)) for case in number.cases])


def as_index(builder: NestBuilder, number: Number, role: str) -> Value:
    for type in number.types:
        if type.kind not in "iu":
            hint = "Divide with `//`, or convert it with `int(…)`."
            raise builder.refuse(f"{role} must be an integer, but this can be {type.name}.", hint)
    return converted(builder, number, INDEX)


def converted(builder: NestBuilder, number: Number, target: Scalar) -> Value:
    """What an array of type `target` would hold if the number were assigned to an element."""
    options = []
    for case in number.cases:
        with builder.assuming(case.holds):
            options.append((case.holds, convert(builder, case, target)))
    return whichever(builder, options)


def convert(builder: NestBuilder, case: Case, target: Scalar) -> Value:
    if case.type.kind == "c" and target.kind not in "bc":
        raise builder.refuse(
            f"A complex number cannot become {target.dtype.name}.",
            "Take its `.real`, its `.imag` or its `abs`.",
        )
    # NumPy lets its own scalars wrap around into unsigned types, and checks the rest.
    if target.kind == "i" or (target.kind == "u" and case.type.python):
        check_fits(builder, case, target)
    if case.type.kind == "f" and target.kind == "u":
        wrapped = builder.cast(builder.cast(case.value, I64), target)
        huge = builder.op("ge", case.value, 2.0**63) if target == U64 else builder.truth(False)
        return builder.select(huge, builder.cast(case.value, target), wrapped)
    return case.to(builder, target)


def check_fits(builder: NestBuilder, case: Case, target: Scalar) -> None:
    """Raises unless the number, without its fraction, lies in the integer type's range."""
    if case.type.kind != "f" and np.can_cast(case.type.scalar.dtype, target.dtype):
        return
    limits = np.iinfo(target.dtype)
    if case.type.kind == "f":
        x = Term(builder, arithmetic.convert(builder, case.value, F64))
        below = min(limits.min - 1.0, np.nextafter(float(limits.min), -np.inf))
        fits = (x > below) & (x < limits.max + 1.0)
    else:
        x, own = Term(builder, case.value), np.iinfo(case.type.scalar.dtype)
        fits = (x >= max(limits.min, own.min)) & (x <= min(limits.max, own.max))
    builder.check(fits.value, RangeError, f"This number does not fit in {target.dtype.name}.")
