"""Elementary functions as polynomials, which run on vector lanes as a library's calls cannot.

Each one reduces its argument to a short range, sums a Taylor series there, and undoes the
reduction. A scalar takes the same steps as a lane, and so gets the same bits.

An f64 result is within a few units in the last place. An f32 one is computed in f64 to about 12
digits, with fewer terms and no corrections, and is rounded once.
"""

from math import factorial, inf, nan, pi, sqrt

from sparsenb.backend.codegen.doubles import BIAS, FRACTION_BITS, ROUNDER, Double, bits_of
from sparsenb.backend.writer import LlvmWriter, Register, lane_type, like

# Constants as sums of parts. All but the last part are short, so their products are exact.
_LN2 = tuple(map(float.fromhex, ["0x1.62e42ff00p-1", "-0x1.718432a1b0e26p-35"]))
_LOG10_E = tuple(map(float.fromhex, ["0x1.bcb7b1800p-2", "-0x1.6c8d78e6acaa4p-29"]))
_HALF_PI = tuple(
    map(
        float.fromhex,
        ["0x1.921fb5440p+0", "0x1.0b4611a60p-34", "0x1.3198a2e00p-69", "0x1.b839a252049c1p-104"],
    )
)
_TWO_THIRDS = 85 / 128, 1 / 384

_EXP_LIMIT = 750.0  # further from 0, `exp` is 0 or infinite
_FLAT = 40.0  # past this, 1 + exp(-x) is 1
_TINY = 2.0**-54  # nearer to 0, `expm1`, `log1p` and `sin` give their argument
_LARGE_ANGLE = 2.0**20  # past this, the parts of pi / 2 are too few
_LEAST_NORMAL = 2.0**-1022

Pair = tuple[Double, Double]  # a sum of two numbers, for more digits than one holds


def elementary(writer: LlvmWriter, name: str, *operands: Register) -> Register:
    """Writes one of `POLYNOMIAL_MATH`, on floats or on vectors of them."""
    type = operands[0].type
    wide = [Double(writer, writer.convert("fpext", x, like(type, "double"))) for x in operands]
    result = getattr(_Functions(is_f64=lane_type(type) == "double"), name)(*wide)
    return writer.convert("fptrunc", result.register, type)


class _Functions:
    """The functions, to the precision of f64 or else of f32."""

    def __init__(self, is_f64: bool) -> None:
        self.is_f64 = is_f64

    # Exponentials

    def exp(self, x: Double) -> Double:
        """With x = k ln 2 + r, it is 2^k exp(r)."""
        rounded, r = self._in_octaves(x.clamped(-self._exp_limit, self._exp_limit))
        return self._scaled(self._expm1_past_first_term(r) + r + 1, rounded)

    def expm1(self, x: Double) -> Double:
        half = self._half_expm1(x.clamped(-_FLAT, 710.0))
        return (abs(x) < _TINY).pick(x, half + half)

    def tanh(self, x: Double) -> Double:
        """It is e / (e + 2), for e = expm1(2x)."""
        size = abs(x)
        half = self._half_expm1((size + size).clamped(0, _FLAT))
        return (size < _TINY).pick(x, (half / (half + 1)).call("copysign", x))

    @property
    def _exp_limit(self) -> float:
        return _EXP_LIMIT if self.is_f64 else 128.0

    def _half_expm1(self, x: Double) -> Double:
        """Half of 2^k expm1(r) + (2^k - 1). Halving keeps 2^k finite."""
        rounded, r = self._in_octaves(x)
        power = _power_of_two(rounded.on_bits("add", BIAS - 1))
        return power.times_plus(self._expm1_past_first_term(r) + r, power - 0.5)

    def _in_octaves(self, x: Double) -> Pair:
        """Finds k and r for x = k ln 2 + r. It gives k + ROUNDER, whose low bits are k."""
        rounded = x.times_plus(1 / sum(_LN2), ROUNDER)
        return rounded, self._reduced(x, rounded - ROUNDER, _LN2 if self.is_f64 else (sum(_LN2),))

    def _reduced(self, x: Double, count: Double, parts: tuple[float, ...]) -> Double:
        """Cody and Waite's reduction: x less a multiple of a constant, a part at a time."""
        for part in parts:
            x = count.times_plus(-part, x)
        return x

    def _expm1_past_first_term(self, r: Double) -> Double:
        last = 13 if self.is_f64 else 9
        return r.polynomial([1 / factorial(n) for n in range(2, last + 1)]) * (r * r)

    def _scaled(self, value: Double, rounded: Double) -> Double:
        """value * 2^k. For f64 it takes two factors, since 2^k itself may be out of range."""
        if not self.is_f64:
            return value * _power_of_two(rounded.on_bits("add", BIAS))
        both = rounded.on_bits("add", 2 * BIAS)
        first = both.on_bits("lshr", 1)
        return value * _power_of_two(first) * _power_of_two(both.on_bits("sub", first))

    # Logarithms

    def log(self, x: Double) -> Double:
        """With x = 2^k (1 + f), it is k ln 2 + log(1 + f)."""
        return _log_or_special(x, self._finite_log(x))

    def log1p(self, x: Double) -> Double:
        """The logarithm of 1 + x, corrected for what that addition rounded away."""
        u = x + 1
        if not self.is_f64:
            return (abs(x) < 2.0**-29).pick(x, self.log(u))
        found = _log_or_special(u, self._finite_log(u) + (x - (u - 1)) / u)
        return (abs(x) < _TINY).pick(x, found)

    def log2(self, x: Double) -> Double:
        k, f = self._exponent_and_fraction(x)
        return _log_or_special(x, self._log1p_near_zero(f).times_plus(1 / sum(_LN2), k))

    def log10(self, x: Double) -> Double:
        """It is found to extra digits, so that a power of ten gives a whole number."""
        if not self.is_f64:
            return self.log(x) * sum(_LOG10_E)
        (high, low), (first, rest) = self._long_log(x), _LOG10_E
        return _log_or_special(x, high * first + (high * rest + low * (first + rest)))

    def _finite_log(self, x: Double) -> Double:
        k, f = self._exponent_and_fraction(x)
        found = self._log1p_near_zero(f)
        for part in reversed(_LN2) if self.is_f64 else [sum(_LN2)]:
            found = k.times_plus(part, found)
        return found

    def _exponent_and_fraction(self, x: Double) -> Pair:
        """Finds k and f for x = 2^k (1 + f), with 1 + f from sqrt(1/2) to sqrt(2)."""
        offset: Double | float = ROUNDER + BIAS
        if self.is_f64:  # an f32 is never subnormal once it is widened
            is_subnormal = x < _LEAST_NORMAL
            x = is_subnormal.pick(x * 2.0**54, x)
            offset = is_subnormal.pick(ROUNDER + BIAS + 54, offset)
        least = bits_of(sqrt(0.5))
        shifted = x.on_bits("add", bits_of(1) - least)
        mantissa = shifted.on_bits("and", 2**FRACTION_BITS - 1).on_bits("add", least)
        rounded = shifted.on_bits("lshr", FRACTION_BITS).on_bits("or", bits_of(ROUNDER))
        return rounded - offset, mantissa - 1

    def _log1p_near_zero(self, f: Double) -> Double:
        """It is 2 atanh(s) for s = f / (2 + f). The first term, 2s, is taken as f - s f."""
        s = f / (f + 2)
        square, last = s * s, 21 if self.is_f64 else 13
        series = square.polynomial([2 / n for n in range(3, last + 1, 2)])
        return s.times_plus(square * series - f, f)

    def _long_log(self, x: Double) -> Pair:
        """The logarithm to about 63 bits, as a first part of 26 bits and the rest.

        The first two terms of 2 atanh(s) are exact for s0, the first 15 bits of s = s0 + s1.
        """
        k, f = self._exponent_and_fraction(x)
        inverse = x.like(1) / (f + 2)
        s0, f0 = (f * inverse).head(15), f.head(38)
        s1 = (f - (s0 + s0) - s0 * f0 - s0 * (f - f0)) * inverse
        s, cube = s0 + s1, s0 * s0 * s0
        square = s * s
        small = square.polynomial([2 / n for n in range(5, 25, 2)]) * (square * square * s)
        small += s1 * (s0.times_plus(s + s0, square) * (2 / 3)) + cube * _TWO_THIRDS[1]
        small += k.times_plus(_LN2[1], s1 + s1)
        total, first_error = _exact_sum(k * _LN2[0], s0 + s0)
        total, second_error = _exact_sum(total, cube * _TWO_THIRDS[0])
        small += first_error + second_error
        high = (total + small).head(26)
        return high, total - high + small

    # Powers

    def pow(self, x: Double, y: Double) -> Double:
        """It is exp(y log |x|), with C's signs and special values."""
        size = abs(x)
        found = self._long_pow(size, y) if self.is_f64 else self.exp(y * self.log(size))
        is_whole = y.call("floor").equals(y)
        is_odd = is_whole & (y * 0.5).call("floor").test("one", y * 0.5)
        found = is_odd.pick(found.call("copysign", x), found)
        found = ((x < 0) & (x > -inf)).pick(is_whole.pick(found, nan), found)
        is_one = size.equals(1) & abs(y).equals(inf)
        return y.equals(0).pick(1, x.equals(1).pick(1, is_one.pick(1, found)))

    def _long_pow(self, x: Double, y: Double) -> Double:
        """A power of x >= 0. Extra digits keep it exact wherever the true result is an f64."""
        high, low = self._long_log(x)
        modest = y.clamped(-(2.0**70), 2.0**70)  # further out, every power is 0, 1 or infinite
        first = modest.head(26)
        product, rest = first * high, (modest - first).times_plus(high, modest * low)
        rest = (abs(product) < _EXP_LIMIT).pick(rest, 0)
        product = product.clamped(-_EXP_LIMIT, _EXP_LIMIT)

        rounded = product.times_plus(1 / sum(_LN2), ROUNDER)
        k = rounded - ROUNDER
        r, rest = k.times_plus(-_LN2[0], product), k.times_plus(-_LN2[1], rest)
        total, error = _exact_sum(x.like(1), r)
        found = total + (error + rest + self._expm1_past_first_term(r + rest))
        limit = y * _special_log(x)  # infinite or NaN
        return ((x > 0) & (x < inf)).pick(self._scaled(found, rounded), (limit < 0).pick(0, limit))

    # Angles

    def sin(self, x: Double) -> Double:
        found = (abs(x) > _LARGE_ANGLE).rarely(lambda: x.call("sin"), self._sine(x, quarters=0))
        return (abs(x) < _TINY).pick(x, found)

    def cos(self, x: Double) -> Double:
        return (abs(x) > _LARGE_ANGLE).rarely(lambda: x.call("cos"), self._sine(x, quarters=1))

    def _sine(self, x: Double, quarters: int) -> Double:
        """The sine of x plus so many quarter turns. With x = k pi/2 + r, it is ±sin r or ±cos r."""
        rounded = x.times_plus(2 / pi, ROUNDER)
        parts = _HALF_PI if self.is_f64 else (_HALF_PI[0], sum(_HALF_PI[1:]))
        r = self._reduced(x, rounded - ROUNDER, parts)
        square, last = r * r, 17 if self.is_f64 else 13
        odd, even = (
            square.polynomial([(-1) ** (n // 2) / factorial(n) for n in range(first, last + 1, 2)])
            for first in (3, 2)
        )
        turns = rounded.on_bits("add", quarters)
        is_odd = turns.on_bits("shl", 63).on_bits("or", bits_of(1)) < 0
        found = is_odd.pick(square.times_plus(even, 1), (r * square).times_plus(odd, r))
        return found.on_bits("xor", turns.on_bits("lshr", 1).on_bits("shl", 63))


def _power_of_two(exponent: Double) -> Double:
    """The power of two whose biased exponent is in this number's low bits."""
    return exponent.on_bits("shl", FRACTION_BITS)


def _exact_sum(large: Double, small: Double) -> Pair:
    """Dekker's sum: the rounded sum, and exactly what rounding lost. `large` may also be 0."""
    total = large + small
    return total, large - total + small


def _log_or_special(x: Double, found: Double) -> Double:
    return ((x > 0) & (x < inf)).pick(found, _special_log(x))


def _special_log(x: Double) -> Double:
    """The logarithm of a number that is not both positive and finite."""
    return x.equals(0).pick(-inf, (x < 0).pick(nan, x))
