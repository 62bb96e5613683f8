"""NumPy's operators and functions on complex numbers. Only add, sub, mul and neg are primitives.

The elementary functions of z = x + iy take C's values at zeros and infinities.
"""

from collections.abc import Callable

import numpy as np

from sparsenb.ir.core import Value
from sparsenb.ir.numerics.formula import Term, where, whole_power
from sparsenb.ir.types import I32, scalar_type, with_element

# As in NumPy, whole exponents below this size are multiplied out, so that 1j ** 2 is exactly -1.
_SMALL_EXPONENT = 100


def part(z: Term, which: str) -> Term:
    """The "real" or the "imag" part."""
    builder, value = z.builder, z.value
    type = with_element(value.type, scalar_type(np.finfo(z.dtype).dtype))
    if value.constant is not None:
        return Term(builder, builder.constant(getattr(value.constant, which), type))
    if value.op and value.op.name == "complex":
        return Term(builder, value.op.operands[which == "imag"])
    return Term(builder, builder.pure(which, [value], type))


def parts(z: Term) -> tuple[Term, Term]:
    return part(z, "real"), part(z, "imag")


def join(x: Term, y: Term) -> Term:
    """x + iy"""
    type = with_element(x.value.type, scalar_type(np.result_type(x.dtype, np.complex64)))
    return Term(x.builder, x.builder.pure("complex", [x.value, y.value], type))


def larger_and_ratio(x: Term, y: Term) -> tuple[Term, Term]:
    """`larger` and `ratio` with |x + iy| = larger * sqrt(1 + ratio²), where no square overflows."""
    x, y = abs(x), abs(y)
    infinite = x.equals(np.inf) | y.equals(np.inf)
    larger = where(infinite, np.inf, x.op("max", y))
    return larger, where(infinite | larger.equals(0), 0, x.op("min", y) / larger)


def modulus(x: Term, y: Term) -> Term:
    larger, ratio = larger_and_ratio(x, y)
    return larger * (1 + ratio * ratio).op("sqrt")


def sqrt(z: Term) -> Term:
    """The principal root. One part is sqrt((|x| + |z|) / 2), and the other follows from y."""
    x, y = parts(z)
    # Scaling by a power of four is exact, and keeps the sum clear of overflow and underflow.
    large = (abs(x) > 1) | (abs(y) > 1)
    scale = where(large, x.like(0.5), 2.0**30)
    scaled_x, scaled_y = (side * (scale * scale) for side in (x, y))
    major = ((abs(scaled_x) + modulus(scaled_x, scaled_y)) * 0.5).op("sqrt") / scale
    minor = where(major.equals(0), 0, abs(y) / (2 * major))
    major, minor = (where(y.is_infinite(), np.inf, side) for side in (major, minor))
    return join(where(x < 0, minor, major), where(x < 0, major, minor).op("copysign", y))


def _grown(wave: Term, function: str, x: Term) -> Term:
    """wave * function(x) for exp, sinh or cosh, which may overflow where the product does not."""
    growth = x.op(function)
    root = (abs(x) * 0.5).op("exp")
    in_halves = wave * root * (root if function == "exp" else root * 0.5).op("copysign", growth)
    product = where(growth.is_infinite(), in_halves, wave * growth)
    # An exact zero wins over infinity and NaN.
    vanishes = wave.equals(0)
    if function != "cosh":
        vanishes |= x.equals(-np.inf if function == "exp" else 0)
    signed_zero = x.like(0).op("copysign", wave) * x.like(1).op("copysign", growth)
    return where(vanishes, signed_zero, product)


def _real_part(y: Term, function: str, x: Term) -> Term:
    """cos(y) * function(x). An infinite result stays infinite when its angle is unknown."""
    unknown_angle = x.is_infinite() & ~y.is_finite()
    return where(unknown_angle, abs(x.op(function)), _grown(y.op("cos"), function, x))


def exp(z: Term) -> Term:
    x, y = parts(z)
    return join(_real_part(y, "exp", x), _grown(y.op("sin"), "exp", x))


def sin(z: Term) -> Term:
    x, y = parts(z)
    return join(_grown(x.op("sin"), "cosh", y), _real_part(x, "sinh", y))


def cos(z: Term) -> Term:
    x, y = parts(z)
    return join(_real_part(x, "cosh", y), -_grown(x.op("sin"), "sinh", y))


def expm1(z: Term) -> Term:
    """exp(z) - 1, using cos(y) - 1 = -2 sin²(y/2), which keeps its digits near zero."""
    x, y = parts(z)
    half_sine = (y * 0.5).op("sin")
    real = x.op("expm1") * y.op("cos") - 2 * half_sine * half_sine
    return join(real, x.op("exp") * y.op("sin"))


def log(z: Term) -> Term:
    x, y = parts(z)
    larger, ratio = larger_and_ratio(x, y)
    smaller = abs(x).op("min", abs(y))
    anywhere = larger.op("log") + (ratio * ratio).op("log1p") * 0.5
    near_one = ((larger - 1) * (larger + 1) + smaller * smaller).op("log1p") * 0.5
    return join(where((larger > 0.5) & (larger < 2), near_one, anywhere), y.op("atan2", x))


def log1p(z: Term) -> Term:
    x, y = parts(z)
    return log(join(x + 1, y))


def tanh(z: Term) -> Term:
    """The hyperbolic tangent by Kahan's formula, or ±1 where its squares would overflow."""
    x, y = parts(z)
    tangent, sinh = y.op("tan"), x.op("sinh")
    secant_squared = 1 + tangent * tangent
    denominator = 1 + secant_squared * sinh * sinh
    real = where(x.equals(0), x, secant_squared * x.op("cosh") * sinh / denominator)
    imag = where(y.equals(0), y, tangent / denominator)
    far = x.is_infinite() | (y.is_finite() & (abs(x) > -float(np.log(np.finfo(x.dtype).eps))))
    far_imag = where(y.is_finite(), 4 * tangent / secant_squared * (-2 * abs(x)).op("exp"), 0)
    return join(where(far, x.like(1).op("copysign", x), real), where(far, far_imag, imag))


def _equal(z: Term, w: Term) -> Term:
    (a, b), (c, d) = parts(z), parts(w)
    return a.equals(c) & b.equals(d)


def _ordered(strict: str, on_tie: str) -> Callable[[Term, Term], Term]:
    """A comparison by real parts, then by imaginary ones. NaN anywhere makes it false."""

    def compare(z: Term, w: Term) -> Term:
        (a, b), (c, d) = parts(z), parts(w)
        return (a.op(strict, c) & b.equals(b) & d.equals(d)) | (a.equals(c) & b.op(on_tie, d))

    return compare


def _extreme(keeps_first: str) -> Callable[[Term, Term], Term]:
    return lambda z, w: where(~_equal(z, z) | RULES[keeps_first](z, w), z, w)


def _divide(z: Term, w: Term) -> Term:
    """Divides by Smith's method, which scales by the divisor's larger part and squares nothing."""
    (a, b), (c, d) = parts(z), parts(w)
    wide = abs(c) >= abs(d)
    larger, smaller = where(wide, c, d), where(wide, d, c)
    ratio = smaller / larger
    scale = 1 / (larger + smaller * ratio)
    real = where(wide, a + b * ratio, a * ratio + b) * scale
    imag = where(wide, b - a * ratio, b * ratio - a) * scale
    by_zero = wide & larger.equals(0)
    return join(where(by_zero, a / 0, real), where(by_zero, b / 0, imag))


def _sign(z: Term) -> Term:
    """z / |z|, or the direction of the one part that is infinite."""
    x, y = parts(z)
    size = modulus(x, y)

    def direction(own: Term, other: Term) -> Term:
        axis = where(own.is_infinite(), own.like(1).op("copysign", own), 0)
        at_infinity = where(own.is_infinite() & other.is_infinite(), np.nan, axis)
        finite = where(size.equals(0), 0, own / size)
        return where(own.is_infinite() | other.is_infinite(), at_infinity, finite)

    return join(direction(x, y), direction(y, x))


def _small_power(base: Term, exponent: Term) -> Term:
    """A power whose `exponent` is an integer of either sign."""
    power = whole_power(base, exponent.op("max", -exponent))
    negative = exponent < 0
    if negative.value.constant is np.False_:
        return power
    return where(negative, _divide(base.like(1), power), power)


def _power(base: Term, exponent: Term) -> Term:
    builder = base.builder
    x, y = parts(exponent)
    known = x.value.constant

    def multiplied() -> list[Value]:
        count = builder.cast(x.value, I32) if known is None else builder.constant(known, I32)
        return [_small_power(base, Term(builder, count)).value]

    def by_logarithm() -> list[Value]:
        return [exp(exponent * log(base)).value]

    whole = x.op("floor") if known is None else x.like(np.floor(known))
    small = y.equals(0) & x.equals(whole) & (x < _SMALL_EXPONENT) & (x > -_SMALL_EXPONENT)
    (power,) = builder.if_(small.value, multiplied, by_logarithm)
    if known is not None and known > 0 and small.value.constant:
        return Term(builder, power)
    undefined = Term(builder, builder.constant(complex(np.nan, np.nan), base.value.type))
    zero = base.like(0)
    at_zero = _equal(base, zero) & ~_equal(exponent, zero)
    return where(at_zero, where(x > 0, zero, undefined), Term(builder, power))


def _rotated(function: Callable[[Term], Term], z: Term) -> Term:
    """f(iz) / i, which makes tan of tanh, and sinh of sin."""
    x, y = parts(function(_times_i(z)))
    return join(y, -x)


def _times_i(z: Term) -> Term:
    x, y = parts(z)
    return join(-y, x)


RULES: dict[str, Callable[..., Term]] = {
    "div": _divide,
    "pow": _power,
    "eq": _equal,
    "ne": lambda z, w: ~_equal(z, w),
    "lt": _ordered("lt", "lt"),
    "le": _ordered("lt", "le"),
    "gt": _ordered("gt", "gt"),
    "ge": _ordered("gt", "ge"),
    "min": _extreme("le"),
    "max": _extreme("ge"),
    "abs": lambda z: modulus(*parts(z)),
    "sign": _sign,
    "conj": lambda z: join(part(z, "real"), -part(z, "imag")),
    "real": lambda z: part(z, "real"),
    "imag": lambda z: part(z, "imag"),
    "sqrt": sqrt,
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "log2": lambda z: join(*(side * float(np.log2(np.e)) for side in parts(log(z)))),
    "log10": lambda z: join(*(side * float(np.log10(np.e)) for side in parts(log(z)))),
    "round": lambda z: join(*(side.op("round") for side in parts(z))),
    "isnan": lambda z: ~_equal(z, z),
    "isinf": lambda z: part(z, "real").is_infinite() | part(z, "imag").is_infinite(),
    "sin": sin,
    "cos": cos,
    "tanh": tanh,
    "tan": lambda z: _rotated(tanh, z),
    "sinh": lambda z: _rotated(sin, z),
    "cosh": lambda z: cos(_times_i(z)),
}
