"""The f32 functions that are polynomials, against NumPy's in f64."""

import numpy as np
import pytest

import sparsenb as snb
from sparsenb.ir.opcodes import POLYNOMIAL_MATH

rng = np.random.default_rng(0)
EDGES = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, 2**-29, 88.72283, 88.72284, -103.97, -104]
NUMBERS = np.concatenate(
    [
        np.array(EDGES, "f4"),
        rng.integers(0, 2**32, 100_000, "u4").view("f4"),
        rng.uniform(-110, 110, 20_000).astype("f4"),
        rng.uniform(-1, 2, 20_000).astype("f4"),
    ]
)


@pytest.mark.parametrize("name", sorted(POLYNOMIAL_MATH))
def test_results_are_rounded_well_and_are_the_same_on_lanes(name):
    source = f"y(i) = {name}(x(i))"
    on_lanes, scalar = (snb.kernel(source, vectorize=how) for how in ("auto", "none"))
    assert "lanes" in {decision.outcome for decision in on_lanes.explain(x=NUMBERS).decisions}
    result = on_lanes(x=NUMBERS)
    np.testing.assert_array_equal(result, scalar(x=NUMBERS), strict=True)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(NUMBERS.astype("f8"))
        rounded = exact.astype("f4")
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    result, exact, rounded = result[finite], exact[finite], rounded[finite]
    assert (abs(result - exact) <= 0.501 * np.spacing(abs(rounded)).astype("f8")).all()
    np.testing.assert_array_equal(np.signbit(result), np.signbit(rounded))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_library_functions_come_from_a_sound_c_runtime(dtype):
    x = np.array([-1500, -1e30, 0.5, 1e22], dtype)
    found = snb.kernel("a(i) = exp(x(i))\nb(i) = sin(x(i))\nc(i) = 2 ** x(i)")(x=x)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(found, [np.exp(x), np.sin(x), 2**x], rtol=1e-6)
