"""Reductions over every coordinate, computed from the stored entries alone."""

import os
import re
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import sparsenb as snb
from sparsenb.execution.binding import bind
from sparsenb.execution.executor import Execution, Executor
from sparsenb.execution.steps import Compute
from tests.random_kernels.checks import rewriting

SEEDS = int(os.environ.get("SPARSENB_KERNELS", 1))
# Each term has the axes i, c and j, and is reduced over j.
TERMS = {
    "(X(i,j) - C(c,j)) ** 2": lambda X, C, u, v: (X - C) ** 2,
    "(X(i,j) - v(j)) * C(c,j)": lambda X, C, u, v: (X - v) * C,
    "(X(i,j) - u(i) * v(j) / 4) * C(c,j)": lambda X, C, u, v: (X - u * v / 4) * C,
    "abs(X(i,j) - C(c,j))": lambda X, C, u, v: abs(X - C),
    "(u(i) - C(c,j)) ** 2 * v(j)": lambda X, C, u, v: (u - C) ** 2 * v,
    "where(stored(X(i,j)), u(i), C(c,j))": lambda X, C, u, v: np.where(X != 0, u, C),
    "(X(i,j) - 2) * v(j) + (1 - X(i,j)) * C(c,j)": lambda X, C, u, v: (X - 2) * v + (1 - X) * C,
    "(X(i,j) - u(i) * C(c,j)) ** 3": lambda X, C, u, v: (X - u * C) ** 3,
    "(u(i) - C(c,j)) ** 4": lambda X, C, u, v: (u - C) ** 4,
}


def hard_operands(seed):
    """A point that is a centre, a column that dwarfs the rest, and perhaps a NaN or an infinity."""
    random, rng = Random(seed), np.random.default_rng(seed)
    dtype = random.choice(["f8", "f8", "f4", "i8"])
    X = rng.normal(size=(9, 30)) * (rng.random((9, 30)) < 0.3)
    C, u, v = rng.normal(size=(4, 30)), rng.normal(size=9), rng.normal(size=30)
    if random.random() < 0.5:
        X[:5, 0] += 1e6
        C[:, 0] += 1e6
        v[0] += 1e6
    if dtype != "i8" and random.random() < 0.3:
        random.choice([X[2], C[1], v])[3] = random.choice([np.nan, np.inf])
    C[0] = X[0]
    scale = 8 if dtype == "i8" else 1
    return {name: (a * scale).astype(dtype) for name, a in zip("XCuv", (X, C, u, v))}


def both(reduction, term, operands):
    """The kernel's result with every rewrite taken, and the written terms."""
    X, C, u, v = operands.values()
    with rewriting(always=True), np.errstate(all="ignore"):
        kernel = snb.kernel(f"Z(i,c) = {reduction}[j]({term})")
        given = operands | {"X": sparse.csr_array(X)}
        result = kernel(**{name: given[name] for name in kernel.program.inputs})
        return result, TERMS[term](X[:, None], C, u[:, None, None], v)


@pytest.mark.parametrize("repeat", range(SEEDS))
@pytest.mark.parametrize("number, term", list(enumerate(TERMS)))
def test_a_sum_agrees_with_its_written_terms(number, term, repeat):
    result, terms = both("sum", term, hard_operands(10 * repeat + number))
    with np.errstate(all="ignore"):
        expected, scale = terms.sum(axis=2, dtype=float), abs(terms).sum(axis=2, dtype=float)
        is_finite = np.isfinite(expected)
        tolerance = 1e-5 if terms.dtype == "f4" else 1e-10
        assert (abs(result - expected) <= tolerance * scale)[is_finite].all()
    assert_array_equal(result[~is_finite], expected[~is_finite])


@pytest.mark.parametrize("repeat", range(SEEDS))
@pytest.mark.parametrize("reduction, number", [("min", 0), ("max", 3), ("max", 5)])
def test_an_extremum_is_one_of_its_written_terms(reduction, number, repeat):
    result, terms = both(reduction, list(TERMS)[number], hard_operands(10 * repeat + number))
    assert_array_equal(result, getattr(terms, reduction)(axis=2))


def test_two_centred_factors_are_multiplied_out():
    T = hard_operands(1)["X"].astype(float)
    kernel = snb.kernel("M(j,k) = sum[i]((T(i,j) - m(j)) * (T(i,k) - m(k)))")
    with rewriting(always=True):
        M = kernel.replace()(T=sparse.csr_array(T), m=T.mean(axis=0))
    centred = T - T.mean(axis=0)
    assert (abs(M - centred.T @ centred) <= 1e-10 * abs(centred).T @ abs(centred)).all()


def test_a_checks_temporaries_are_formed_only_if_an_element_needs_them():
    rng = np.random.default_rng(0)
    T = rng.uniform(1, 2, (3000, 200)) * (rng.random((3000, 200)) < 0.05)
    T[:, 0] = 1e9 + rng.normal(size=3000)
    kernel = snb.kernel("let u(i) = sqrt(v(i))\nt = u(i)\ny(j) = sum[i]((X(i,j) - m(j)) * u(i))")
    passes = []
    for m in -np.ones(200), T.mean(axis=0), -np.ones(200):
        inputs = {"X": sparse.csr_array(T), "m": m, "v": rng.random(3000)}
        terms = (T - m) * np.sqrt(inputs["v"])[:, None]
        y, *again = (kernel(**inputs).y for _ in range(4))
        assert (abs(y - terms.sum(axis=0)) <= 1e-11 * abs(terms).sum(axis=0)).all()
        assert_array_equal(again, [y] * 3)
        execution = Execution(Executor(kernel.compiler), bind(kernel.program, inputs), 1)
        execution.run()
        passes.append(sum("X" in s.reads for s in execution.steps if isinstance(s, Compute)))
    assert passes[0] == passes[2] < passes[1]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_double_sum_is_corrected_in_stages(seed):
    rng = np.random.default_rng(seed)
    T = rng.normal(size=(2000, 1500)) * (rng.random((2000, 1500)) < 0.004)
    T[:, 0] += 1e6
    inputs = {"X": sparse.csr_array(T), "m": T.mean(axis=0), "w": rng.normal(size=1500)}
    kernel = snb.kernel("y(j) = sum[i,k]((X(i,j) - m(j)) * (X(i,k) - m(k)) * w(k))")
    assert "Sum in stages" in kernel.explain(**inputs).plans[0].shortlist.winner.rules
    Z, w = T - inputs["m"], inputs["w"]
    assert (abs(kernel(**inputs) - Z @ w @ Z) <= 1e-10 * abs(Z) @ abs(w) @ abs(Z)).all()


def test_a_slow_function_of_dense_operands_is_computed_once():
    rng = np.random.default_rng(0)
    inputs = {"A": sparse.random_array((3000, 50), density=0.5, rng=rng).tocsr()}
    inputs["P"] = rng.random((4, 50))
    kernel = snb.kernel("L(i,c) = A(i,j) * log(1 - P(c,j))")
    assert re.search(r"table\d*\(...\) = log", str(kernel.explain(**inputs).plan))
    assert_allclose(kernel(**inputs), inputs["A"] @ np.log(1 - inputs["P"]).T)
    weighted = snb.kernel("let n(j) = stored(A(i,j))\nZ(i,j) = A(i,j) * log(len(i) / n(j))")
    assert "table(j) = log" in str(weighted.explain(A=inputs["A"]).plan)
    A = inputs["A"].toarray()
    assert_allclose(weighted(A=inputs["A"]).toarray(), A * np.log(3000 / (A != 0).sum(0)))


N = 10**6
X = sparse.eye_array(N, k=1, format="csr") * 3
RAMP = np.arange(N) / N


def test_a_point_is_at_no_distance_from_itself():
    points = sparse.csr_array(([0.1, 0.7, 1e8, 3.0], ([0, 0, 0, 1], [5, 9, 77, 5])), (10**4, N))
    centres = points[:2].toarray()
    D = snb.kernel("D(i,c) = sqrt(sum[j]((X(i,j) - C(c,j)) ** 2))")(X=points, C=centres)
    assert (D[0, 0], D[1, 1], D[2, 1]) == (0, 0, 3)


@pytest.mark.parametrize(
    "source, expected",
    [
        ("y(i) = sum[j]((X(i,j) - v(i) * v(j)) * v(j))", X @ RAMP - RAMP * (RAMP @ RAMP)),
        ("y(i) = max[j](X(i,j) - v(j))", np.append(3 - RAMP[1:], 0)),
        ("y(i) = any[j](X(i,j) > v(j) + 2.5)", np.append(RAMP[1:] < 0.5, False)),
        ("y = sum[i,j]((v(i) - v(j)) ** 2)", 2 * N * N * RAMP.var()),
        ("y(i) = sum[j](exp(v(i) - v(j)))", np.exp(RAMP) * np.exp(-RAMP).sum()),
        (
            "y(i) = sum[j]((1 - stored(X(i,j))) * (i != j) * v(j))",
            RAMP.sum() - RAMP - X @ RAMP / 3,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_million_rows_take_linear_work(source, expected):
    kernel = snb.kernel(source)
    y = kernel(**{name: {"X": X, "v": RAMP}[name] for name in kernel.program.inputs})
    assert_allclose(y, expected, rtol=1e-9, atol=1e-6)


def test_a_column_that_dwarfs_the_rest_costs_no_scan():
    """Every distance cancels seven digits, and as written there would be 10¹¹ terms."""
    rng, n = np.random.default_rng(0), 10**5
    years = rng.normal(2000, 1, n)
    points = sparse.csr_array((years, np.zeros(n, int), np.arange(n + 1)), (n, N))
    centres = np.full((2, N), 1e-4)
    centres[:, 0] = 2000, 2001
    D = snb.kernel("D(i,c) = sum[j]((X(i,j) - C(c,j)) ** 2)")(X=points, C=centres)
    assert_allclose(D, (years[:, None] - centres[:, 0]) ** 2 + (N - 1) * 1e-8, rtol=1e-11)


@pytest.mark.parametrize(
    "source, expected",
    [
        ("y = sum[i,j]((v(i) - v(j)) ** 2)", lambda v: 2 * N * N * v.var()),
        ("y(i) = sum[j](((i == j) - 1e-6) * v(j)) + 0 * v(i)", lambda v: v - v.mean()),
        ("y(i) = sum[j](1 / sqrt(v(i) * v(j)))", lambda v: (v**-0.5).sum() * v**-0.5),
        ("y(i) = sum[j]((v(i) * v(j)) ** -2)", lambda v: (v**-2).sum() * v**-2),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_offset_costs_no_scan(source, expected):
    assert_allclose(snb.kernel(source)(v=RAMP + 1e5), expected(RAMP + 1e5), rtol=1e-9, atol=1e-6)


def test_a_root_of_two_negative_numbers_is_not_parted():
    v = -1 - RAMP[:3000]
    y = snb.kernel("y(i) = sum[j](sqrt(v(i) * v(j)))")(v=v)
    assert_allclose(y, np.sqrt(np.outer(v, v)).sum(axis=1))


@pytest.mark.parametrize("dtype, offset", [("f8", 0), ("f8", 800), ("f8", -720), ("f4", 95)])
@pytest.mark.parametrize("first", [0.0, np.nan, -np.inf])
def test_an_exponential_is_parted_only_while_its_factors_are_in_range(dtype, offset, first):
    u, v, w = np.random.default_rng(0).normal(size=(3, 300))
    u, v, w = (a.astype(dtype) for a in (np.append(first, u[1:]) + offset, v + offset, w))
    terms = np.exp(u[:, None] - v) * w
    y = snb.kernel("y(i) = sum[j](exp(u(i) - v(j)) * w(j))")(u=u, v=v, w=w)
    assert_allclose(y, terms.sum(axis=1), atol=300 * np.finfo(dtype).eps * np.nanmax(terms))


def margins():
    rng = np.random.default_rng(0)
    X = sparse.random_array((400, 400), density=0.005, format="csr", rng=rng)
    return {"X": X, "u": rng.random(400) + 0.1, "v": rng.random(400) + 0.1}


def as_written(reduction, term, X, u, v):
    names = {"X": X.toarray(), "u": u[:, None], "v": v, "sqrt": np.sqrt, "exp": np.exp}
    return getattr(eval(re.sub(r"\([ij,]+\)", "", term), names), reduction)(axis=1)


@pytest.mark.parametrize(
    ("reduction", "term"),
    [
        ("sum", "(X(i,j) - u(i) * v(j) / 9) ** 2 / (u(i) * v(j) / 9)"),
        ("sum", "(X(i,j) - 1) / sqrt(u(i) * v(j) / 9)"),
        ("sum", "(X(i,j) - u(i) / v(j)) ** 2"),
        ("sum", "(X(i,j) - exp(u(i) + v(j))) ** 2"),
        ("min", "X(i,j) - u(i) - v(j)"),
    ],
)
def test_residuals_from_margins_follow_the_entries(reduction, term):
    kernel, inputs = snb.kernel(f"y(i) = {reduction}[j]({term})"), margins()
    assert kernel.explain(**inputs).cost < 20_000
    assert_allclose(kernel(**inputs), as_written(reduction, term, **inputs))


@pytest.mark.parametrize(
    ("term", "scales"),
    [
        ("(X(i,j) - 1) / sqrt(u(i) * v(j))", (-1, -1)),
        ("(X(i,j) - 1) * u(i) / v(j) + u(i) / v(j) / 2", (1e-300, 1e-310)),
    ],
)
def test_a_nan_in_the_data_does_not_hide_one_that_factoring_makes(term, scales):
    inputs = margins()
    inputs["u"][5] = np.nan
    inputs["u"] *= scales[0]
    inputs["v"] *= scales[1] * (-1) ** (np.arange(400) * (scales[1] > 0))
    y = snb.kernel(f"y(i) = sum[j]({term})")(**inputs)
    assert_allclose(y, as_written("sum", term, **inputs))
