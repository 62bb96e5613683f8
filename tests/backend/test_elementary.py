"""The functions that are polynomials, against NumPy's in a wider type."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import sparsenb as snb
from sparsenb.ir.opcodes import POLYNOMIAL_MATH

rng = np.random.default_rng(0)
EDGES = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, 2**-29, 88.72283, 88.72284, -103.97, -104]
EDGES += [5e-324, -5e-324, 2**-54, 709.78, 709.79, -745.1, -745.2, 2**20, 2**20 + 1, 1.7e308]
# In units in the last place. Where a long double is only a double, it may be off by one itself.
TOLERANCE = {"f4": 0.501, "f8": 3 if np.finfo(np.longdouble).nmant > 52 else 4}


def numbers(dtype):
    count = 20_000
    spread = [
        EDGES,
        rng.uniform(-750, 750, count),
        rng.uniform(-110, 110, count),
        rng.uniform(-1, 2, count),
        np.arange(count) * 31 * np.pi / 2,
    ]
    any_bits = rng.integers(0, 256, 40 * count, "u1").view(dtype)
    return np.concatenate([np.concatenate(spread).astype(dtype), any_bits])


def assert_near(result, exact):
    rounded = exact.astype(result.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    result, exact, rounded = result[finite], exact[finite], rounded[finite]
    unit = np.spacing(np.nextafter(abs(rounded), 0)).astype(exact.dtype)
    unit = np.fmax(unit, np.nan_to_num(np.spacing(abs(rounded)), posinf=0))
    assert (abs(result - exact) <= TOLERANCE[result.dtype.str[1:]] * unit).all()
    np.testing.assert_array_equal(np.signbit(result), np.signbit(rounded))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", sorted(POLYNOMIAL_MATH))
@np.errstate(all="ignore")
def test_results_are_rounded_well_and_are_the_same_on_lanes(name, dtype):
    source, inputs = f"y(i) = {name}(x(i))", {"x": numbers(dtype)}
    if name == "pow":  # with exponents that take the results over their whole range
        source, x = "y(i) = x(i) ** p(i)", inputs["x"]
        reach = 1.1 * np.log(np.finfo(dtype).max)
        inputs["p"] = (rng.uniform(-reach, reach, len(x)) / np.log(abs(x))).astype(dtype)
        inputs["p"][::2] = inputs["p"][::2].round()
    on_lanes, scalar = (snb.kernel(source, vectorize=how) for how in ("auto", "none"))
    assert "lanes" in {decision.outcome for decision in on_lanes.explain(**inputs).decisions}
    result = on_lanes(**inputs)
    np.testing.assert_array_equal(result, scalar(**inputs), strict=True)
    wide = "f8" if dtype == "f4" else np.longdouble
    assert_near(result, getattr(np, name)(*(each.astype(wide) for each in inputs.values())))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@np.errstate(all="ignore")
def test_powers_have_the_special_values_of_c(dtype):
    sizes = [0, 5e-324, 1e-45, 0.5, 1, 2, 3, 2.5, 2**24 - 1, 2**53 - 1, 2**53, 1e300, np.inf]
    special = np.array([*sizes, *(-np.array(sizes)), np.nan]).astype(dtype)
    x, p = np.array(list(product(special, special))).T
    exact = np.power(x.astype(np.longdouble), p.astype(np.longdouble))
    assert_near(snb.kernel("y(i) = x(i) ** p(i)")(x=x, p=p), exact)


def test_results_that_a_float_can_hold_are_exact():
    pairs = product([*range(2, 400), 0.5, 1.5, 0.375, 2**26 - 1], range(-60, 1024))
    powers = [(x, p, Fraction(x) ** p) for x, p in pairs if abs(p) < 40 or x in (2, 0.5)]
    x, p, exact = np.array([t for t in powers if t[2] < 1e308 and float(t[2]) == t[2]], float).T
    np.testing.assert_array_equal(snb.kernel("y(i) = x(i) ** p(i)")(x=x, p=p), exact)
    np.testing.assert_array_equal(snb.kernel("y(i) = x(i) ** p(i)")(x=x * x, p=0.5 + 0 * x), x)
    tens, twos = np.arange(-300, 300), np.arange(-1074, 1024)
    found = snb.kernel("y(i) = log10(x(i))")(x=np.array([float(f"1e{n}") for n in tens]))
    np.testing.assert_array_equal(found, tens)
    np.testing.assert_array_equal(snb.kernel("y(i) = log2(x(i))")(x=np.ldexp(1.0, twos)), twos)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_library_functions_come_from_a_sound_c_runtime(dtype):
    x = np.array([-1500, -1e30, 0.5, 1e22], dtype)
    found = snb.kernel("a(i) = exp(x(i))\nb(i) = sin(x(i))\nc(i) = 2 ** x(i)")(x=x)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(found, [np.exp(x), np.sin(x), 2**x], rtol=1e-6)
