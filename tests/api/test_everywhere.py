"""One kernel of each kind of machine code, against NumPy and SciPy. Emulators run this file."""

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense

rng = np.random.default_rng(0)
N = 300
A, B = (sparse.random_array((N, N), density=0.2, format="csr", rng=seed) for seed in (1, 2))
x, X, at = rng.normal(size=N), rng.normal(size=(N, 12)).astype("f4"), rng.integers(N, size=N)
INPUTS = {"A": A, "B": B, "x": x, "X": X, "at": at, "z": x + 1j * x[::-1]}

KERNELS = {
    "y(i) = A(i,j) * x(j)": lambda: A @ x,
    "y(j) = A(i,j) * z(i)": lambda: A.T @ INPUTS["z"],
    "Y(i,k) = A(i,j) * X(j,k)": lambda: A @ X,
    "C(i,j) = A(i,j) + B(i,j)": lambda: A + B,
    "C(i,j) = A(i,j) * B(j,i)": lambda: A * B.T,
    "C(i,j) = A(i,k) * B(k,j)": lambda: A @ B,
    "y(i) = exp(900 * min(x(i), 0)) + sin(x(i))": lambda: np.exp(900 * x.clip(max=0)) + np.sin(x),
    "y(i) = argmax[j](A(i,j))": lambda: A.toarray().argmax(1),
    "y(at(i)) = x(at(i))": lambda: np.bincount(at, x[at]),
}


@pytest.mark.parametrize("source", KERNELS)
def test_a_kernel_on_two_threads(source):
    kernel = snb.kernel(source, threads=2)
    inputs = {name: INPUTS[name] for name in kernel.program.inputs}
    for _ in range(3):  # the third call takes the fast entry
        np.testing.assert_allclose(dense(kernel(**inputs)), dense(KERNELS[source]()), atol=1e-12)


def test_a_loop_nest_is_parallel_and_checks_its_subscripts():
    source = "def smooth(a, b, n):\n for i in range(1, n): b[i] = a[i - 1] + a[i + 1]"
    smooth, b = snb.loops(source), np.zeros(N)
    assert smooth.explain().skeleton == "parallel"
    smooth(x, b, N - 1)
    assert np.array_equal(b[1:-1], x[:-2] + x[2:])
    with pytest.raises(IndexError):
        smooth(x, b, N)
