"""Operators: Python's meaning if all the operands are Python's numbers, and NumPy's otherwise."""

import numpy as np

from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.numerics.formula import Term
from sparsenb.ir.opcodes import COMPARISONS
from sparsenb.ir.types import F64, scalar_type
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.pyloops.conversions import check_fits
from sparsenb.pyloops.number_types import COMPLEX, FLOAT, INT, TRUTH, NumberType
from sparsenb.pyloops.numbers import Case, Number, by_cases, single
from sparsenb.pyloops.python_arithmetic import float_power, python_operator
from sparsenb.support.operators import OPERATORS
from sparsenb.support.promotion import ValueType, resolve


def operate(builder: NestBuilder, name: str, *operands: Number) -> Number:
    return by_cases(builder, lambda _, *cases: _operate(builder, name, *cases), *operands)


def numpy_function(builder: NestBuilder, name: str, *operands: Number) -> Number:
    return by_cases(builder, lambda _, *cases: _numpy_operator(builder, name, *cases), *operands)


def _operate(builder: NestBuilder, name: str, *cases: Case) -> Number:
    if [case.type for case in cases] == [COMPLEX, NumberType(F64)]:
        # An `np.float64` is a Python float too, so Python's complex number handles it first.
        cases = cases[0], cases[1]._replace(type=FLOAT)
    if all(case.type.python for case in cases):
        return python_operator(builder, name, *cases)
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
        value = float_power(*(Term(builder, operand) for operand in operands)).value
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
