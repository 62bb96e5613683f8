"""Loops that are too short for lanes alone: bands, narrow rows, and a stencil's rows."""

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense, interpreted

rng = np.random.default_rng(0)


def says(kernel, inputs, words):
    return any(words in decision.reason for decision in kernel.explain(**inputs).decisions)


@pytest.mark.parametrize(
    ("source", "expected", "is_written_out"),
    [
        (
            "M(i,j) = 2 * D(i,j) * (i == j) - D(i,j) * (abs(i - j) == 1)",
            lambda D, i, j: 2 * D * (i == j) - D * (abs(i - j) == 1),
            True,
        ),
        (
            "y(i) = D(i,j) * ((j >= i - 3) & (j <= i) & (j >= 2))",
            lambda D, i, j: (D * ((j >= i - 3) & (j <= i) & (j >= 2))).sum(axis=1),
            True,
        ),
        (
            "y(i) = D(i,j) * (abs(i - j) <= 9)",
            lambda D, i, j: (D * (abs(i - j) <= 9)).sum(axis=1),
            False,
        ),
    ],
)
def test_a_band_is_right_at_the_edges_and_between_them(source, expected, is_written_out):
    kernel = snb.kernel(source)
    for shape in [(12, 9), (9, 14), (2, 2)]:
        D = rng.integers(-2, 3, shape).astype(float)
        np.testing.assert_array_equal(dense(kernel(D=D)), expected(D, *np.indices(shape)))
    assert says(kernel, {"D": np.ones((12, 12))}, "are written out") == is_written_out


@pytest.mark.parametrize(("heads", "width"), [(3, 3), (5, 2), (7, 4), (10, 3)])
def test_narrow_rows_share_a_sparse_row(heads, width):
    A = rng.integers(1, 5, (5, 7)) * (rng.random((5, 7)) < np.arange(5)[:, None] / 4)
    X, w = rng.integers(-3, 4, (7, heads, width)).astype(float), np.arange(float(heads))
    kernel = snb.kernel("Y(i,h,k) = w(h) * abs(sum[j](A(i,j) * X(j,h,k)))")
    inputs = {"A": sparse.csr_array(A * 1.0), "X": X, "w": w}
    found = interpreted(kernel, "vectorized", inputs)
    np.testing.assert_array_equal(found, w[:, None] * abs(np.tensordot(A, X, 1)))
    assert says(kernel, inputs, "share each walk")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("C(i,j) = where(i >= j, A(i,j), 0)", np.tril),
        ("C(i,j) = A(i,j) + (i == j)", lambda A: A + np.eye(*A.shape)),
    ],
)
def test_a_stencils_rows_mix_with_others(source, expected):
    A = sum(np.eye(60, 50, k) * rng.integers(-1, 3, (60, 50)) for k in (-7, -1, 0, 1, 7))
    A[20:25] = rng.integers(0, 3, (5, 50))
    C = snb.kernel(source)(A=sparse.csr_array(A))
    np.testing.assert_array_equal(C.toarray(), expected(A))
    assert C.nnz == np.count_nonzero(expected(A))
