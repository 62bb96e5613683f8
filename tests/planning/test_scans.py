"""Reductions over a triangle are running totals."""

import os
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import sparsenb as snb
from sparsenb.views.plan import plan_view
from sparsenb.views.scene import Scene
from tests.random_kernels.checks import rewriting

SEEDS = int(os.environ.get("SPARSENB_KERNELS", 10))
CONDITIONS = ["j <= i", "j < i", "i <= j", "j > i + 2", "i - j >= -3", "j <= i - w", "i + w < j"]
CONDITIONS += ["j <= p(i)", "j > p(i) + w", "2 * j < i", "j >= 9 - i"]
REDUCTIONS = {
    "sum": (np.sum, 0),
    "prod": (np.prod, 1),
    "max": (np.max, -np.inf),
    "min": (np.min, np.inf),
}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_scan_agrees_with_the_written_form(seed):
    random, rng = Random(seed), np.random.default_rng(seed)
    condition, name = random.choice(CONDITIONS), random.choice(list(REDUCTIONS))
    (reduction, identity), w = REDUCTIONS[name], random.randint(-4, 12)
    rows, terms = random.randint(1, 12), random.randint(1, 12)
    X = rng.normal(size=(3, terms)) * (rng.random((3, terms)) < 0.6)
    X[0, -1] = random.choice([1, np.inf, np.nan])
    X, u = X.astype(random.choice(["f4", "f8"])), rng.normal(size=rows)
    source = f"Z(r,i) = u(i) + {name}[j](where({condition}, X(r,j), {identity}))"
    p = rng.integers(-2, terms + 2, rows)
    given = {"X": random.choice([X, sparse.csr_array(X)]), "u": u, "w": w, "p": p}
    with rewriting(always=True), np.errstate(all="ignore"):
        kernel = snb.kernel(source)
        inputs = {name: given[name] for name in kernel.program.inputs}
        i, j = np.indices((rows, terms))
        holds = eval(condition, {"i": i, "j": j, "w": w, "p": p.take})
        expected = u + reduction(np.where(holds, X[:, None], identity), axis=2)
        assert_allclose(kernel(**inputs), expected, rtol=1e-5, atol=1e-6)
        compilation = kernel.explain(**inputs)
    assert "running" in str(compilation.plan)
    assert "Keep a running total" in plan_view(Scene(compilation))
    assert "linalg.index" in compilation.text("linalg")


def test_an_infinity_times_an_empty_sum_is_still_no_term():
    u, x = np.full(500, np.inf), np.ones(500)
    y = snb.kernel("y(i) = sum[j](u(i) * (j < i) * x(j))")(u=u, x=x)
    assert y[0] == 0 and np.isinf(y[1:]).all()
    p = np.arange(500) % 7
    y = snb.kernel("y(i) = sum[j](u(i) * (j < p(i)) * x(j))")(u=u, x=x, p=p)
    assert np.array_equal(y, np.where(p, np.inf, 0))


def test_a_million_prefix_sums_take_linear_work():
    x = np.random.default_rng(0).random(10**6)
    assert_allclose(snb.kernel("y: 1000000\ny(i) = (j <= i) * x(j)")(x=x), np.cumsum(x))
    p = np.random.default_rng(1).permutation(10**6)
    assert_allclose(snb.kernel("y(i) = (j <= p(i)) * x(j)")(x=x, p=p), np.cumsum(x)[p])
    pairs = snb.kernel("q = sum[i,j]((i < j) * x(i) * x(j))")(x=x)
    assert_allclose(pairs, (x.sum() ** 2 - x @ x) / 2)


def test_causal_linear_attention_takes_linear_work():
    Q, K, V = np.random.default_rng(0).random((3, 300_000, 3))
    kernel = snb.kernel("Y(i,f) = sum[j]((j <= i) * sum[e](Q(i,e) * K(j,e)) * V(j,f))")
    state = np.cumsum(K[:, :, None] * V[:, None], axis=0)
    assert_allclose(kernel(Q=Q, K=K, V=V), np.einsum("ie,ief->if", Q, state))
