"""Reductions over the elements with an equal label are totals of groups."""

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

SEEDS = int(os.environ.get("SPARSENB_KERNELS", 8))
REDUCTIONS = {"sum": (np.sum, 0), "prod": (np.prod, 1), "max": (np.max, -np.inf)}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_join_agrees_with_the_written_form(seed):
    random, rng = Random(seed), np.random.default_rng(seed)
    name, rows, terms = random.choice(list(REDUCTIONS)), random.randint(1, 9), random.randint(1, 9)
    reduction, identity = REDUCTIONS[name]
    labels = random.choice([[0, 1, 2], [-3, -1, 0], [7, 7 + terms], [-(2**63), 2**63 - 1, -1]])
    g, h = (rng.choice(labels, size) for size in (rows, terms))
    X = rng.normal(size=(terms, 3)) * (rng.random((terms, 3)) < 0.6)
    X[0, 0] = random.choice([1, np.inf, np.nan])
    inputs = {"g": g, "h": h, "X": random.choice([X, sparse.csr_array(X)])}
    with rewriting(always=True), np.errstate(all="ignore"):
        kernel = snb.kernel(
            f"Z: dense\nZ(i,f) = {name}[j](where(g(i) == h(j), X(j,f), {identity}))"
        )
        expected = reduction(np.where((g[:, None] == h)[..., None], X, identity), axis=1)
        assert_allclose(kernel(**inputs), expected)
        compilation = kernel.explain(**inputs)
    assert "Total each group" in plan_view(Scene(compilation))
    assert "linalg.generic" in compilation.text("linalg")


def test_the_modularity_of_a_million_vertices_takes_linear_work():
    rng, n = np.random.default_rng(0), 10**6
    A, g, k = sparse.eye_array(n, k=1, format="csr"), rng.integers(1, 9, n), rng.random(n)
    source = "q = sum[i,j]((A(i,j) - k(i) * k(j) / m) * (g(i) == g(j)))"
    expected = (g[1:] == g[:-1]).sum() - (np.bincount(g, k) ** 2).sum() / n
    assert_allclose(snb.kernel(source)(A=A, g=g, k=k, m=n), expected)
    means = snb.kernel("y(i) = sum[j]((g(i) == g(j)) * k(j)) / sum[j](g(i) == g(j))")(g=g, k=k)
    assert_allclose(means, np.bincount(g, k)[g] / np.bincount(g)[g])
