"""Outermost merges and sorted COO on threads, against NumPy."""

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import assert_canonical, dense, interpreted
from tests.random_kernels.checks import sharing_every_loop

rng = np.random.default_rng(0)


def matrix(densities):
    return (rng.random((len(densities), 30)) < np.c_[densities]) * rng.integers(1, 9, 30) * 1.0


ARRAYS = {
    "A": matrix([0, 0, 1, 0.1, 0.1, 0, 0.5, 0.5, 0.1, 0, 0, 0]),
    "B": matrix([0, 0, 0, 0, 0.5, 0.5, 0, 1, 0, 0.1, 0.1, 0.1]),
    "X": rng.integers(1, 9, (30, 5)) * 1.0,
}
ARRAYS |= {"a": ARRAYS["A"].ravel(), "b": ARRAYS["B"].ravel(), "e": np.zeros(360)}
VECTORS = "a: compressed\nb: compressed\n"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (VECTORS + "c(i) = a(i) - b(i)", "a - b"),
        (VECTORS + "s = a(i) * b(i)", "a @ b"),
        (VECTORS + "s = argmax[i](a(i) * b(i))", "np.argmax(a * b)"),
        (VECTORS + "c(i) = a(2 * i) + b(359 - 2 * i)", "a[::2] + b[::-2]"),
        ("a: compressed\ne: compressed\nc(i) = e(i) + a(i)", "a"),
        ("A: coo\nB: coo\nC: coo\nC(i,j) = A(i,j) + B(i,j)", "A + B"),
        ("A: dcsr\nB: coo\nC(i,j) = A(i,j) * B(i,j)", "A * B"),
        ("A: coo\nB: csr\nC(i,j) = A(i,j) + B(i,j)", "A + B"),
        ("A: coo\ny(i) = max[j](A(i,j))", "A.max(axis=1)"),
    ],
)
def test_an_outermost_merge_runs_in_parts(source, expected):
    with sharing_every_loop():
        kernel = snb.kernel(source, threads=3)
        inputs = {name: ARRAYS[name] for name in kernel.program.inputs}
        result, outermost = kernel(**inputs), kernel.explain(**inputs).loops[0]
    assert outermost.kind.startswith("parallel")
    np.testing.assert_array_equal(dense(result), eval(expected, {"np": np, **ARRAYS}))
    assert_canonical(result)


def test_only_a_large_merge_is_cut_and_only_by_auto():
    def kinds(size, **options):
        a = sparse.csr_array(np.ones(size))
        return [
            loop.kind for loop in snb.kernel("s = a(i) * b(i)", **options).explain(a=a, b=a).loops
        ]

    assert kinds(100) == kinds(100_000, strategy="any-storage-any-loop") == ["while"]
    assert kinds(100_000) == ["parallel+reduce", "while"]


@pytest.mark.parametrize("is_sorted", [True, False])
def test_threads_share_the_result_of_sorted_entries(is_sorted):
    """Each row then has one writer, which adds its terms in order: the sums keep their bits."""
    A, X = sparse.coo_array(ARRAYS["A"] * rng.random((12, 30))), rng.random((30, 40))
    if not is_sorted:
        A = A.tocsc().tocoo()
    with sharing_every_loop():
        kernel = snb.kernel("Y(i,k) = A(i,j) * X(j,k)", threads=4)
        results = kernel(A=A, X=X), interpreted(kernel, "lowered", {"A": A, "X": X}, threads=4)
    alone = snb.kernel("Y(i,k) = A(i,j) * X(j,k)", threads=1)(A=A, X=X)
    for result in results:
        np.testing.assert_allclose(result, A @ X)
    assert np.array_equal(results[0], alone) == is_sorted
