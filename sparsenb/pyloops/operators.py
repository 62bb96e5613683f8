"""Translates operators: as Python's if all the operands are Python numbers, and else as NumPy's.

Python's raise an exception where NumPy's give infinity or NaN.
"""

from functools import partial

import numpy as np

from sparsenb.ir.core import Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.numerics.complex_arithmetic import join, parts
from sparsenb.ir.numerics.formula import Term, where
from sparsenb.ir.opcodes import COMPARISONS
from sparsenb.ir.types import BOOL, F64, I64, INDEX, scalar_type
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.pyloops.errors import DivisionError, RangeError
from sparsenb.pyloops.numbers import (
    COMPLEX,
    FLOAT,
    INT,
    PYTHON_TYPES,
    TRUTH,
    Case,
    Number,
    NumberType,
    by_cases,
    check_fits,
    single,
)
from sparsenb.support.errors import SparseError
from sparsenb.support.operators import OPERATORS
from sparsenb.support.promotion import ValueType, resolve

TOO_BIG = "This Python integer does not fit in 64 bits."
TOO_BIG_HINT = "Use floats, or `np.int64` if it should wrap around."
_BITWISE = ("and", "or", "xor", "not")
_EXACT_IN_FLOAT = 2**53


def operate(name: str, builder: NestBuilder, *operands: Number) -> Number:
    """One of the table's operators, as Python's own sign for it applies it."""
    return by_cases(builder, partial(_operate, builder, name), *operands)


def numpy_function(name: str, builder: NestBuilder, *operands: Number) -> Number:
    """One of the table's operators, as NumPy's function applies it."""
    return by_cases(builder, partial(_numpy_operator, builder, name), *operands)


def _operate(builder: NestBuilder, name: str, *cases: Case) -> Number:
    if [case.type for case in cases] == [COMPLEX, NumberType(F64)]:
        # An `np.float64` is a Python float too, so Python's complex number handles it first.
        cases = cases[0], cases[1]._replace(type=FLOAT)
    if all(case.type.python for case in cases):
        return _python_operator(builder, name, *cases)
    return _numpy_operator(builder, name, *cases)


def _numpy_operator(builder: NestBuilder, name: str, *cases: Case) -> Number:
    types = [_promotion_type(name, case, cases) for case in cases]
    try:
        dtypes, result = resolve(OPERATORS[name], types)
    except TypeError:
        names = " and ".join(case.type.name for case in cases)
        raise builder.refuse(f"`{OPERATORS[name].spelling}` is not defined on {names}.") from None
    targets = [scalar_type(dtype) for dtype in dtypes]
    for case, target in zip(cases, targets):
        if case.type == INT and target.kind in "iu" and name != "select":
            check_fits(builder, case, target)
    operands = [case.to(builder, target) for case, target in zip(cases, targets)]
    if name == "pow" and result.kind == "f":
        value = _float_power(*(Term(builder, operand) for operand in operands)).value
    else:
        value = arithmetic.apply(builder, name, operands)
    return single(builder, NumberType(scalar_type(result)), value)


def _promotion_type(name: str, case: Case, cases: tuple[Case, ...]) -> ValueType:
    if case.type == INT and name in COMPARISONS and case.value.constant is not None:
        # A constant that the other side's type holds is compared in that type.
        for other in cases:
            if other.type.kind in "iu" and not other.type.python:
                limits = np.iinfo(other.type.scalar.dtype)
                if limits.min <= int(case.value.constant) <= limits.max:
                    return other.type.scalar.dtype
    return case.type.python if case.type.python and case.type != TRUTH else case.type.scalar.dtype


def _python_operator(builder: NestBuilder, name: str, *cases: Case) -> Number:
    type = _common_type(name, cases)
    unordered = ("lt", "le", "gt", "ge", "floordiv", "mod")
    if (name in _BITWISE and type.kind in "fc") or (name in unordered and type == COMPLEX):
        raise builder.refuse(f"`{OPERATORS[name].spelling}` is not defined on {type.name}.")
    terms = [Term(builder, case.to(builder, type.scalar)) for case in cases]
    if name in ("div", "floordiv", "mod"):
        nonzero = cases[1].to(builder, BOOL)
        builder.check(nonzero, DivisionError, "This divides a Python number by zero.")

    if name in COMPARISONS and {case.type for case in cases} == {INT, FLOAT}:
        value = _compare_exactly(builder, name, *cases)
    elif type == INT and name not in COMPARISONS:
        value = _integer_operator(builder, name, *terms)
    elif name == "pow":
        value = power(builder, *terms)
    elif name == "div" and type == COMPLEX:
        value = _complex_quotient(*terms).value
    else:
        value = arithmetic.apply(builder, name, [term.value for term in terms])
    return single(builder, next(t for t in PYTHON_TYPES.values() if t.scalar == value.type), value)


def _common_type(name: str, cases: tuple[Case, ...]) -> NumberType:
    type = max((case.type for case in cases), key=list(PYTHON_TYPES.values()).index)
    if type == TRUTH and name not in ("and", "or", "xor"):
        type = INT
    exponent = cases[-1].value.constant
    if name == "pow" and type == INT and exponent is not None and exponent < 0:
        return FLOAT
    return type


def _integer_operator(builder: NestBuilder, name: str, *terms: Term) -> Value:
    if name == "div":
        return _quotient(builder, *terms)
    known = terms[-1].value.constant
    if name in ("floordiv", "mod") and (known is None or known <= 0):
        a, b = terms
        if name == "floordiv":
            fits = a.differs(-(2**63)) | b.differs(-1)
            builder.check(fits.value, RangeError, TOO_BIG, TOO_BIG_HINT)
        return _wrapping(builder, name, a, b)
    if name == "pow" and (known is None or known > 63):
        return _integer_power(builder, *terms)
    # A case that does not hold has a stale value, which must not overflow.
    live = [builder.select(builder.assumption, term.value, 1) for term in terms]
    if name in ("floordiv", "mod", "pow"):
        live[1] = terms[1].value
    return arithmetic.apply(builder, name, live)


def _wrapping(builder: NestBuilder, name: str, *terms: Term) -> Value:
    """Applies an operator in wrapping i64, for formulas whose inner steps overflow harmlessly."""
    operands = [builder.cast(term.value, I64) for term in terms]
    return builder.cast(arithmetic.apply(builder, name, operands), INDEX)


def _integer_power(builder: NestBuilder, base: Term, exponent: Term) -> Value:
    message = "A Python integer to a negative power is a float, but this power is an integer."
    builder.check((exponent >= 0).value, SparseError, message, "Make the base a float.")
    wrapped = _wrapping(builder, "pow", base, exponent)
    estimate = builder.op("pow", *(builder.cast(t.value, F64) for t in (base, exponent)))
    builder.check(has_not_wrapped(Term(builder, wrapped), estimate), RangeError, TOO_BIG)
    return wrapped


def has_not_wrapped(wrapped: Term, estimate: Value) -> Value:
    """Whether an integer result is close to its estimate in floats. Wrapping moves it by 2**64."""
    as_float = Term(wrapped.builder, wrapped.builder.cast(wrapped.value, F64))
    return (abs(as_float - Term(wrapped.builder, estimate)) < 2.0**63).value


def _quotient(builder: NestBuilder, a: Term, b: Term) -> Value:
    """Divides two integers. Python rounds once, which floats do only if they hold both exactly."""
    exact = (a >= -_EXACT_IN_FLOAT) & (a <= _EXACT_IN_FLOAT)
    exact &= (b >= -_EXACT_IN_FLOAT) & (b <= _EXACT_IN_FLOAT)
    message = "`/` on Python integers beyond 2**53 cannot be rounded as Python does."
    builder.check(exact.value, RangeError, message, "Convert one side with `float(…)`.")
    return builder.op("div", *(arithmetic.convert(builder, t.value, F64) for t in (a, b)))


def _compare_exactly(builder: NestBuilder, name: str, *cases: Case) -> Value:
    """Compares an integer with a float without rounding the integer, as Python does."""
    a, b = (Term(builder, case.to(builder, F64)) for case in cases)
    known = [case.value.constant for case in cases if case.value.constant is not None]
    if any(abs(float(number)) < _EXACT_IN_FLOAT for number in known):
        return a.op(name, b).value
    whole_a, whole_b = (Term(builder, builder.cast(case.value, I64)) for case in cases)
    if_beyond = OPERATORS[name].fold(*(case.type == FLOAT for case in cases))
    tie = where(a >= 2.0**63, bool(if_beyond), whole_a.op(name, whole_b))
    return where(a.equals(b), tie, a.op(name, b)).value


def power(builder: NestBuilder, base: Term, exponent: Term) -> Value:
    """Raises a Python float or complex number to a power, with Python's errors."""
    if base.dtype.kind == "c":
        real, imaginary = parts(exponent)
        defined = Term(builder, arithmetic.convert(builder, base.value, BOOL))
        defined |= (real >= 0) & imaginary.equals(0)
        builder.check(defined.value, DivisionError, "Zero has no negative or complex power.")
        return arithmetic.apply(builder, "pow", [base.value, exponent.value])
    result = _float_power(base, exponent)
    pole = base.equals(0) & (exponent < 0) & exponent.is_finite()
    builder.check((~pole).value, DivisionError, "Zero has no negative power.")
    ordinary = base.is_finite() & exponent.is_finite()
    message = "A negative Python float to a fractional power is not a real number."
    builder.check((~(ordinary & result.is_nan())).value, SparseError, message)
    fits = ~(ordinary & result.is_infinite())
    builder.check(fits.value, RangeError, "This power is too large for a float.")
    return result.value


def _float_power(base: Term, exponent: Term) -> Term:
    """Raises a float to a power with `pow`, as scalars do. A square needs only a product."""
    return base * base if exponent.value.constant == 2 else base.op("pow", exponent)


def _complex_quotient(numerator: Term, denominator: Term) -> Term:
    """Divides by Smith's method, as Python does. NumPy multiplies by the scale's inverse."""
    (a, b), (c, d) = parts(numerator), parts(denominator)
    wide = abs(c) >= abs(d)
    ratio = where(wide, d / c, c / d)
    scale = where(wide, c + d * ratio, c * ratio + d)
    real = where(wide, a + b * ratio, a * ratio + b)
    imaginary = where(wide, b - a * ratio, b * ratio - a)
    return join(real / scale, imaginary / scale)
