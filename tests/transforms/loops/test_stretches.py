"""Products of matrices whose rows are stretches of consecutive coordinates, or nearly so."""

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense, interpreted

PRODUCT, SIZE = "C(i,k) = A(i,j) * B(j,k)", 90


def operands(seed, rows=SIZE):
    """B's rows overlap, touch and lie apart in any order. Every fourth one has a gap."""
    rng, columns = np.random.default_rng(seed), np.arange(SIZE)
    starts, lengths = rng.integers(0, SIZE, (SIZE, 1)), rng.integers(0, 45, (SIZE, 1))
    B = ((starts <= columns) & (columns < starts + lengths)) * rng.uniform(1, 2, (SIZE, SIZE))
    B[::4] *= columns != starts[::4] + 7
    return (rng.random((rows, SIZE)) < 0.06) * rng.uniform(1, 2, (rows, SIZE)), B


def largest_products(A, B):
    return (A[:, :, None] * B).max(axis=1)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (PRODUCT, np.matmul),
        ("C(i,k) = A(i,j) * B(j,k) * (k + 1)", lambda A, B: A @ B * np.arange(1, SIZE + 1)),
        ("C: csr\nC(i,k) = max[j](A(i,j) * B(j,k))", largest_products),
    ],
)
def test_values_and_patterns_are_those_of_the_plain_loop(source, expected):
    kernel, plain = snb.kernel(source), snb.kernel(source, vectorize="none")
    for seed in range(20):
        A, B = operands(seed)
        inputs = {"A": sparse.csr_array(A), "B": sparse.csr_array(B)}
        result, same = kernel(**inputs), plain(**inputs)
        np.testing.assert_allclose(dense(result), expected(A, B))
        np.testing.assert_array_equal(result.indices, same.indices)
        np.testing.assert_array_equal(result.data, same.data)
    assert "stretch" in {decision.topic for decision in kernel.explain(**inputs).decisions}


def test_stretches_stay_in_bounds():
    A, B = operands(0, rows=6)
    inputs = {"A": sparse.csr_array(A), "B": sparse.csr_array(B)}
    np.testing.assert_allclose(dense(interpreted(snb.kernel(PRODUCT), "vectorized", inputs)), A @ B)
