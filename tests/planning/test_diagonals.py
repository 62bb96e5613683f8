"""Sparse results that a test on coordinates selects, such as a diagonal or a Laplacian."""

from itertools import cycle

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb

CASES = {
    "i == j": lambda i, j, a, x: i == j,
    "where(i != j, 0, x(i))": lambda i, j, a, x: np.where(i == j, x, 0),
    "where(2*i + 1 == j, v(i), 0)": lambda i, j, a, x: np.where(2 * i + 1 == j, x, 0),
    "2*(i == j) - (i == j + 1)": lambda i, j, a, x: 2 * (i == j) - (i == j + 1),
    "(i == j) * x(i) - A(i,j)": lambda i, j, a, x: np.where(i == j, x, 0) - a,
    "where(j == i + 1, v(i), 0) + A(i,j)": lambda i, j, a, x: np.where(j == i + 1, x, 0) + a,
    "where(i == j, sum[k](A(i,k)), 0) - A(i,j)": lambda i, j, a, x: (
        np.where(i == j, a.sum(axis=1, keepdims=True), 0) - a
    ),
}
SCALED = {
    "(A(i,j) + (i == j)) * x(i)": lambda i, j, a, x: np.where(
        (a != 0) | (i == j), (a + (i == j)) * x, 0
    )
}


def run(expression, format, a, x, strategy="auto"):
    rows, columns = a.shape
    kernel = snb.kernel(f"D: {format} {rows}x{columns}\nD(i,j) = {expression}", strategy=strategy)
    operands = {"A": sparse.csr_array(a), "x": x, "v": snb.Tensor(x, "compressed")}
    return kernel(**{name: operands[name] for name in kernel.program.inputs})


@pytest.mark.parametrize("expression", CASES | SCALED)
@pytest.mark.parametrize(
    "format, shape, strategy",
    [("csr", (5, 8), "auto"), ("csc", (8, 5), "auto"), ("csr", (5, 5), "none")],
)
def test_stores_just_what_differs_from_zero(expression, format, shape, strategy):
    rng = np.random.default_rng(0)
    a = rng.integers(1, 5, shape) * (rng.random(shape) < 0.4) * 1.0
    x = np.resize([2, np.nan, 0, -1], shape[0])
    expected = (CASES | SCALED)[expression](*np.indices(shape), a, x[:, None])
    result = run(expression, format, a, x, strategy)
    np.testing.assert_array_equal(result.toarray(), expected)
    # Off the diagonal, an entry that is multiplied by zero stays stored.
    stays = (a != 0) & ~np.eye(*shape, dtype=bool) & (expression in SCALED)
    assert result.nnz == np.count_nonzero(stays | (expected != 0))


@pytest.mark.parametrize("expression, format", list(zip(CASES, cycle(["csr", "csc"]))))
def test_a_million_rows_are_not_scanned(expression, format):
    n = 10**6
    a, x = sparse.eye_array(n, k=2), np.arange(1.0, n + 1)
    corner = CASES[expression](*np.indices((9, 20)), np.eye(9, 20, 2), x[:9, None])
    result = run(expression, format, a, x)
    np.testing.assert_array_equal(result[:9, :20].toarray(), corner)
    assert n // 2 <= result.nnz <= 2 * n


def test_the_diagonal_of_square_blocks_is_read_in_place():
    a = np.arange(36.0).reshape(6, 6) * (np.arange(6) != 2)[:, None] * (np.arange(6) > 1)
    kernel = snb.kernel("z(i) = A(i,i)")
    for blocks in [(2, 2), (2, 3)]:
        A = sparse.bsr_array(a, blocksize=blocks)
        assert np.array_equal(kernel(A=A), a.diagonal())
        assert ("as csr" in str(kernel.explain(A=A).plan)) == (blocks == (2, 3))
