"""The functions that a loop nest may call, known by identity and not by their names."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.numerics.complex_arithmetic import join
from sparsenb.ir.numerics.formula import Term
from sparsenb.ir.types import BOOL, F64, INDEX, scalar_type
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.pyloops.errors import RangeError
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
    choose,
    constant,
    convert_case,
    convert_number,
    single,
    truth,
)
from sparsenb.pyloops.operators import numpy_function, operate, power
from sparsenb.support.errors import SparseError
from sparsenb.support.operators import ATOM, OPERATORS
from sparsenb.support.promotion import DTYPES


class KnownFunction(NamedTuple):
    """How to compile a call. `build` takes `arity` numbers, or more if it is `variadic`."""

    build: Callable[..., Number]
    arity: int = 1
    variadic: bool = False


def function_for(callee: Any) -> KnownFunction | None:
    return _FUNCTIONS.get(id(callee))


def _extremum(beats: str, builder: NestBuilder, best: Number, *others: Number) -> Number:
    """Python's `min` or `max`. The first stays unless beaten, so a NaN wins only there."""
    for other in others:
        best = choose(builder, truth(builder, operate(beats, builder, other, best)), other, best)
    return best


def _relu(builder: NestBuilder, x: Number) -> Number:
    return numpy_function("max", builder, x, constant(builder, 0))


def _sigmoid(builder: NestBuilder, x: Number) -> Number:
    one = constant(builder, 1)
    decay = numpy_function("div", builder, one, numpy_function("exp", builder, x))
    return numpy_function("div", builder, one, numpy_function("add", builder, one, decay))


def _construct(type: NumberType, builder: NestBuilder, number: Number) -> Number:
    def rule(case: Case) -> Number:
        wraps = not type.python and not case.type.python and case.type.kind in "iu"
        value = case.to(builder, type.scalar) if wraps else convert_case(builder, case, type.scalar)
        return single(builder, type, value)

    return by_cases(builder, rule, number)


def _complex(builder: NestBuilder, *numbers: Number) -> Number:
    if numbers[2:]:
        raise builder.refuse("`complex` takes one number, or its two parts.")
    if not numbers[1:]:
        return _construct(COMPLEX, builder, *numbers)
    return single(builder, COMPLEX, join(*_floats(builder, *numbers)).value)


def _floats(builder: NestBuilder, *numbers: Number) -> list[Term]:
    return [Term(builder, convert_number(builder, number, F64)) for number in numbers]


_DOMAINS: dict[str, Callable[[Term], Term]] = {
    "sqrt": lambda x: ~(x < 0),
    **dict.fromkeys(("log", "log2", "log10"), lambda x: ~(x <= 0)),
    "log1p": lambda x: ~(x <= -1),
    **dict.fromkeys(("sin", "cos", "tan"), lambda x: ~x.is_infinite()),
}


def _math(name: str, builder: NestBuilder, *numbers: Number) -> Number:
    x, *others = _floats(builder, *numbers)
    if name in _DOMAINS:
        message = f"This number is outside the domain of `math.{name}` (math domain error)."
        builder.check(_DOMAINS[name](x).value, SparseError, message, f"`np.{name}` allows it.")
    result = x.op(name, *others)
    if name in ("exp", "expm1", "sinh", "cosh"):
        fits = ~(result.is_infinite() & x.is_finite())
        builder.check(fits.value, RangeError, f"`math.{name}` of this is too large for a float.")
    return single(builder, FLOAT, result.value)


def _math_power(builder: NestBuilder, base: Number, exponent: Number) -> Number:
    return single(builder, FLOAT, power(builder, *_floats(builder, base, exponent)))


def _round(name: str, builder: NestBuilder, number: Number) -> Number:
    """`math.floor`, `math.ceil` or `round`. Only the last takes NumPy's integers as they are."""

    def rule(case: Case) -> Number:
        if case.type != INT and not (name == "round" and case.type.kind in "iu"):
            rounded = builder.op(name, convert_case(builder, case, F64))
            case = Case(FLOAT, case.holds, rounded, rounded)
        return single(builder, INT, convert_case(builder, case, INDEX))

    return by_cases(builder, rule, number)


def _classify(
    test: Callable[[Term], Term], type: NumberType, builder: NestBuilder, number: Number
) -> Number:
    return single(builder, type, test(*_floats(builder, number)).value)


def part(name: str, builder: NestBuilder, number: Number) -> Number:
    """`.real` or `.imag`, which `np.real` and `np.imag` merely look up."""

    def rule(case: Case) -> Number:
        if case.type.python:
            return operate(name, builder, single(builder, case.type, case.value))
        value = arithmetic.apply(builder, name, [case.value])
        return single(builder, NumberType(value.type.element), value)

    return by_cases(builder, rule, number)


def _table() -> dict[Any, KnownFunction]:
    primitives = (o for o in OPERATORS.values() if o.arity and not o.shorthand)
    table = {
        o.function: KnownFunction(partial(numpy_function, o.name), o.arity) for o in primitives
    }
    table[OPERATORS["relu"].function] = KnownFunction(_relu)
    table[OPERATORS["sigmoid"].function] = KnownFunction(_sigmoid)
    table[abs] = KnownFunction(partial(operate, "abs"))
    table[pow] = KnownFunction(partial(operate, "pow"), 2)
    table[min] = KnownFunction(partial(_extremum, "lt"), 2, variadic=True)
    table[max] = KnownFunction(partial(_extremum, "gt"), 2, variadic=True)
    for name in ("real", "imag"):
        table[getattr(np, name)] = KnownFunction(partial(part, name))
    for type in (*PYTHON_TYPES.values(), *(NumberType(scalar_type(d)) for d in DTYPES.values())):
        table[type.python or type.scalar.dtype.type] = KnownFunction(partial(_construct, type))
    table[complex] = KnownFunction(_complex, variadic=True)
    table[round] = KnownFunction(partial(_round, "round"))

    for name in (*_DOMAINS, "exp", "expm1", "sinh", "cosh", "tanh"):
        table[getattr(math, name)] = KnownFunction(partial(_math, name))
    for name in ("atan2", "copysign"):
        table[getattr(math, name)] = KnownFunction(partial(_math, name), 2)
    for name in ("floor", "ceil"):
        table[getattr(math, name)] = KnownFunction(partial(_round, name))
    table[math.fabs] = KnownFunction(partial(_math, "abs"))
    table[math.pow] = KnownFunction(_math_power, 2)
    tests = {"isnan": Term.is_nan, "isinf": Term.is_infinite, "isfinite": Term.is_finite}
    for name, test in tests.items():
        table[getattr(math, name)] = KnownFunction(partial(_classify, test, TRUTH))
    table[np.isfinite] = KnownFunction(partial(_classify, Term.is_finite, NumberType(BOOL)))
    return table


_FUNCTIONS = {id(callee): function for callee, function in _table().items()}

# What the names of index notation mean where nothing else defines them.
NOTATION = {o.spelling: o.function for o in OPERATORS.values() if o.precedence == ATOM and o.arity}
