"""Rows that run as one."""

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense, interpreted

rng = np.random.default_rng(0)
A = rng.random((300, 200)) * (rng.random((300, 200)) < rng.choice([0, 0.02, 0.9], (300, 1)))
x, w = rng.random(300), rng.random(200)


@pytest.mark.parametrize(
    ("source", "expected", "is_joined"),
    [
        ("S(i,j) = 2.5 * A(i,j)", 2.5 * A, True),
        ("S(i,j) = A(i,j) * w(j)", A * w, True),
        ("S(i,j) = sin(A(i,j))", np.sin(A), True),
        ("S(i,j) = x(i) * A(i,j)", x[:, None] * A, False),
        ("S(i,j) = A(i,j) * (i + 1)", A * np.arange(1, 301)[:, None], False),
        ("y(j) = A(i,j)", A.sum(axis=0), True),
        ("s = A(i,j)", A.sum(), True),
        ("s = max[i,j](A(i,j)) + min[i,j](A(i,j))", A.max(), True),
        (
            "s = sum[i,j](A(i,j) ** 2) - sum[i,j](A(i,j) > 0.5)",
            (A**2).sum() - (A > 0.5).sum(),
            True,
        ),
        ("s = sum[i](sum[j](A(i,j)) ** 2)", (A.sum(axis=1) ** 2).sum(), False),
        ("s = max[i](sum[j](A(i,j)))", A.sum(axis=1).max(), False),
    ],
)
def test_rows_join_unless_the_row_matters(source, expected, is_joined):
    kernel, given = snb.kernel(source, threads=3), {"A": sparse.csr_array(A), "x": x, "w": w}
    inputs = {name: given[name] for name in kernel.program.inputs}
    np.testing.assert_allclose(dense(kernel(**inputs)), expected)
    assert any(d.outcome == "joined" for d in kernel.explain(**inputs).decisions) == is_joined


@pytest.mark.parametrize("threads", [1, 2])
def test_joined_rows_may_repeat_a_column(threads):
    T, X = np.tile([[0, 1.0, 0]], (30_000, 1)), rng.random((3, 40))
    kernel = snb.kernel("y(j) = A(i,j) * abs(sum[k](X(j,k) * A(i,j)))", threads=threads)
    np.testing.assert_allclose(kernel(A=snb.Tensor(T, "csr"), X=X), T.sum(axis=0) * X.sum(axis=1))


def test_a_tensors_fibres_join_and_stay_in_bounds():
    T = A[:12, :20].reshape(3, 4, 20)
    kernel, inputs = snb.kernel("S: csf\nS(i,j,k) = -T(i,j,k)"), {"T": snb.Tensor(T, "csf")}
    np.testing.assert_array_equal(dense(interpreted(kernel, "vectorized", inputs)), -T)
    assert any(d.outcome == "joined" for d in kernel.explain(**inputs).decisions)


@pytest.mark.parametrize("position", [-1, 0, 10**6])
@pytest.mark.parametrize("source", ["s = A(i,j)", "y(j) = A(i,j)"])
def test_the_positions_of_joined_rows_are_still_checked(source, position):
    matrix = sparse.csr_array(A)
    matrix.indptr[150] = position
    with pytest.raises(snb.SparseError, match="indptr"):
        snb.kernel(source)(A=matrix)
