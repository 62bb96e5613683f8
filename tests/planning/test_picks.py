"""Reductions over picked rows, and regrouped reductions inside a sparse result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import sparsenb as snb

N = 600


def operands():
    """Points with labels. No point picks the centre that is NaN, and one equals its own."""
    rng = np.random.default_rng(0)
    A = sparse.random_array((N, N), density=0.005, format="csr", rng=rng)
    K, c = rng.normal(size=(4, N)), rng.integers(0, 3, N)
    K[c[0]], K[3] = A[[0]].toarray(), np.nan
    return {"A": A, "K": K, "c": c, "x": rng.normal(size=N), "g": rng.integers(0, 90, N)}


def linear(source):
    """The kernel's result, which must cost far less than a visit to every coordinate."""
    kernel, given = snb.kernel(source), operands()
    inputs = {name: given[name] for name in kernel.program.inputs}
    assert kernel.explain(**inputs).cost < N * N / 10
    return kernel(**inputs), inputs


@pytest.mark.parametrize(
    ("left", "reduction", "expected"),
    [
        ("y(i)", "sum[j]", lambda terms: terms.sum(axis=1)),
        ("y(j)", "sum[i]", lambda terms: terms.sum(axis=0)),
        ("y", "sum[i,j]", np.sum),
        ("y", "max[i,j]", np.max),
    ],
)
def test_distances_from_own_centres_follow_the_entries(left, reduction, expected):
    y, given = linear(f"{left} = {reduction}((A(i,j) - K(c(i),j)) ** 2)")
    assert_allclose(y, expected((given["A"].toarray() - given["K"][given["c"]]) ** 2))


@pytest.mark.parametrize("source", ["y(i) = sum[j](K(c(i),j))", "y(j) = sum[i](K(c(i),j))"])
@pytest.mark.parametrize("stray", [-1, 4])
def test_a_stray_pick_names_the_users_array(source, stray):
    given = operands()
    given["c"][7] = stray
    with pytest.raises(IndexError, match="`K`"):
        snb.kernel(source)(K=given["K"], c=given["c"])


@pytest.mark.parametrize(
    "factor",
    [
        "sum[k]((A(i,k) - x(k)) ** 2)",
        "sum[k]((k < j) * x(k))",
        "sum[k](where(g(i) == g(k) + 9, x(k), 0))",
    ],
)
def test_a_sparse_result_has_its_inner_sums_regrouped(factor):
    source = f"C(i,j) = A(i,j) * {factor}"
    C, inputs = linear(source)
    written = snb.kernel(source, strategy="none")(**inputs)
    assert_array_equal(C.indices, written.indices)
    assert_allclose(C.toarray(), written.toarray())
