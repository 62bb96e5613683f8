"""A row's last step reads other entries too, and nothing of them may show."""

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.backend.guarded import guarded_copy
from tests.kernels import dense, interpreted

rng = np.random.default_rng(0)
SIZE = 24


def uneven(first_lengths, dtype="f8"):
    """A matrix of small integers whose rows have every length, in no order."""
    lengths = np.array([*first_lengths, *rng.permutation(SIZE)])[:, None]
    pattern = rng.permuted(np.arange(SIZE) < lengths, axis=1)
    return (pattern * rng.integers(1, 5, pattern.shape)).astype(dtype)


@pytest.mark.parametrize("first_lengths", [(), (1, 1, 1, 1), (0, 3), (2, 5, 1), (7, 1)])
def test_nothing_is_read_before_the_arrays_and_no_neighbour_counts(first_lengths):
    A, x = sparse.csr_array(uneven(first_lengths)), rng.integers(-4, 5, SIZE).astype(float)
    A.data[A.indptr[1::3] - 1] = np.inf
    x[3] = np.nan
    A.data, A.indices = (guarded_copy(array, at_start=True) for array in (A.data, A.indices))
    np.testing.assert_array_equal(snb.kernel("y(i) = A(i,j) * x(j)")(A=A, x=x), A @ x)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_fibres_of_every_length(dtype):
    T = uneven((1, 2, 0, 3, 1, 6), dtype).reshape(5, 6, SIZE)
    x = rng.integers(-4, 5, SIZE).astype(dtype)
    inputs = {"T": snb.Tensor(T, "csf"), "x": x}
    np.testing.assert_array_equal(dense(snb.kernel("S(i,j) = T(i,j,k) * x(k)")(**inputs)), T @ x)
    largest = snb.kernel("S(i,j) = max[k](T(i,j,k) * x(k))")(**inputs)
    np.testing.assert_array_equal(dense(largest), (T * x).max(axis=2))


def test_a_subscript_that_depends_on_the_row_is_not_computed_from_a_neighbour():
    A, x = np.triu(uneven(())[:SIZE]), rng.integers(-4, 5, SIZE).astype(float)
    inputs = {"A": sparse.csr_array(A), "x": x}
    kernel = snb.kernel("x: pad=0\ny(i) = A(i,j) * x(j - i)")
    expected = [row[i:] @ x[: SIZE - i] for i, row in enumerate(A)]
    np.testing.assert_array_equal(interpreted(kernel, "vectorized", inputs), expected)
