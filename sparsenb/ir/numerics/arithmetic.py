"""NumPy's meaning of each operator, built from the IR's primitives.

Each table holds the operators that need more than the primitive of the same name. The others
stay exactly one operation, which is what the reduction recognizer looks for.
"""

from collections.abc import Callable, Sequence

import numpy as np

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Value
from sparsenb.ir.numerics import complex_arithmetic
from sparsenb.ir.numerics.complex_arithmetic import join, parts
from sparsenb.ir.numerics.formula import Term, unrolled_power, where, whole_power
from sparsenb.ir.types import I64, INDEX, U64, Scalar, scalar_type, with_element
from sparsenb.support.errors import SparseError
from sparsenb.support.operators import OPERATORS

Rules = dict[str, Callable[..., Term]]


def apply(builder: Builder, operator_name: str, arguments: Sequence[Value]) -> Value:
    """The operator on arguments that have the types from `promotion.resolve`."""
    if {INDEX, I64} <= {value.type for value in arguments}:
        arguments = [builder.cast(v, I64) if v.type == INDEX else v for v in arguments]
    if operator_name == "select":
        return builder.select(*arguments)
    first, *others = (Term(builder, value) for value in arguments)
    if others and others[0].dtype != first.dtype:
        return _compare_across_signs(operator_name, first, others[0]).value
    if first.dtype.kind == "b":
        operator_name = ON_TRUTHS.get(operator_name, operator_name)
    rule = _RULES[first.dtype.kind].get(operator_name)
    return (rule(first, *others) if rule else first.op(operator_name, *others)).value


def convert(builder: Builder, value: Value, target: Scalar) -> Value:
    """NumPy's `astype`. A complex number that becomes real loses its imaginary part."""
    if value.type.element == target:
        return value
    if value.constant is not None and target.kind in "fc":
        with np.errstate(over="ignore"):
            number = value.constant if target.kind == "c" else value.constant.real
            return builder.constant(number, with_element(value.type, target))
    term = Term(builder, value)
    if target.kind == "c":
        part_type = scalar_type(np.finfo(target.dtype).dtype)
        sides = parts(term) if term.dtype.kind == "c" else (term, term.like(0))
        return join(*(Term(builder, convert(builder, s.value, part_type)) for s in sides)).value
    if term.dtype.kind != "c":
        return builder.cast(value, target)
    if target.kind == "b":
        return apply(builder, "ne", [value, term.like(0).value])
    return builder.cast(parts(term)[0].value, target)


def _compare_across_signs(name: str, left: Term, right: Term) -> Term:
    """Compares an i64 with a u64. A negative number is less than any unsigned one."""
    builder = left.builder
    signed_first = left.dtype.kind == "i"
    negative = (left if signed_first else right) < 0
    if_negative = OPERATORS[name].fold(*((-1, 0) if signed_first else (0, -1)))
    left, right = (Term(builder, builder.cast(side.value, U64)) for side in (left, right))
    return where(negative, bool(if_negative), left.op(name, right))


def _unsigned_floordiv(a: Term, b: Term) -> Term:
    return where(b.equals(0), 0, a / b.op("max", 1))


def _safe_divisor(b: Term) -> Term:
    """The divisor, or 1 in place of 0 and -1, on which the processor can trap."""
    return where(b.equals(0) | b.equals(-1), 1, b)


def _rounded_up(remainder: Term, b: Term) -> Term:
    """Did a truncating division by `b` round up? Then its remainder has the other sign."""
    if b.value.constant is not None and b.value.constant > 0:
        return remainder < 0
    return remainder.differs(0) & ((remainder ^ b) < 0)


def _signed_floordiv(a: Term, b: Term) -> Term:
    safe = _safe_divisor(b)
    truncated = a / safe
    quotient = where(_rounded_up(a.op("rem", safe), b), truncated - 1, truncated)
    # For the two unsafe divisors, the product is the answer: 0, and -a.
    return quotient if safe.value is b.value else where(safe.equals(b), quotient, a * b)


def _signed_mod(a: Term, b: Term) -> Term:
    remainder = a.op("rem", _safe_divisor(b))
    return where(_rounded_up(remainder, b), remainder + b, remainder)


def _signed_power(base: Term, exponent: Term) -> Term:
    builder = base.builder
    span = builder.origin.span
    message = "An integer cannot be raised to a negative integer power."
    hint = "Make the base a float, for example by multiplying it by 1.0."
    builder.require((exponent >= 0).value, message, lambda: SparseError(message, span, hint))
    return whole_power(base, exponent)


def _float_rounded_up(remainder: Term, b: Term) -> Term:
    return remainder.differs(0) & ((b < 0) ^ (remainder < 0))


def _float_floordiv(a: Term, b: Term) -> Term:
    """Floor division as in Python. floor(a / b) would make 1 // 0.1 ten, when it is nine."""
    remainder = a.op("rem", b)
    nearly_whole = (a - remainder) / b
    nearly_whole = where(_float_rounded_up(remainder, b), nearly_whole - 1, nearly_whole)
    floor = nearly_whole.op("floor")
    whole = where(nearly_whole - floor > 0.5, floor + 1, floor)
    ratio = a / b
    whole = where(nearly_whole.equals(0), a.like(0).op("copysign", ratio), whole)
    return where(b.equals(0), ratio, whole)


def _float_mod(a: Term, b: Term) -> Term:
    remainder = a.op("rem", b)
    return where(_float_rounded_up(remainder, b), remainder + b, remainder).op("copysign", b)


def _float_power(base: Term, exponent: Term) -> Term:
    """A power, with NumPy's short cuts for the exponents -1, 0, 0.5, 1 and 2."""
    known = exponent.value.constant
    if known in (0, 1, 2):
        return unrolled_power(base, int(known))
    if known == -1:
        return 1 / base
    return base.op("sqrt") if known == 0.5 else base.op("pow", exponent)


def _same(x: Term) -> Term:
    return x


_REAL: Rules = {"conj": _same, "real": _same, "imag": lambda x: x.like(0)}
_WHOLE: Rules = _REAL | {
    **dict.fromkeys(("floor", "ceil", "round"), _same),
    **dict.fromkeys(("isnan", "isinf"), lambda x: Term(x.builder, x.builder.truth(False))),
    "not": lambda x: ~x,
    "run": lambda run, number: where(number.equals(run + 1), number, run),
}
ON_TRUTHS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_BOOL: Rules = _WHOLE | {
    "lt": lambda a, b: ~a & b,
    "le": lambda a, b: ~a | b,
    "gt": lambda a, b: a & ~b,
    "ge": lambda a, b: a | ~b,
    "abs": _same,
}
_UNSIGNED: Rules = _WHOLE | {
    "floordiv": _unsigned_floordiv,
    **dict.fromkeys(("mod", "rem"), lambda a, b: a.op("rem", b.op("max", 1))),
    "pow": whole_power,
    "abs": _same,
    "sign": lambda x: x.op("min", 1),
}
_SIGNED: Rules = _WHOLE | {
    "floordiv": _signed_floordiv,
    "mod": _signed_mod,
    "rem": lambda a, b: a.op("rem", _safe_divisor(b)),
    "pow": _signed_power,
    "abs": lambda x: where(x < 0, -x, x),
    "sign": lambda x: x.op("min", 1).op("max", -1),
}
_FLOAT: Rules = _REAL | {
    "floordiv": _float_floordiv,
    "mod": _float_mod,
    "pow": _float_power,
    "complex": join,
    "isnan": Term.is_nan,
    "isinf": Term.is_infinite,
    # What is left for abs is a zero, which loses its sign, or NaN.
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, abs(x))),
}
_RULES = {"b": _BOOL, "u": _UNSIGNED, "i": _SIGNED, "f": _FLOAT, "c": complex_arithmetic.RULES}
