"""`pad=`, against `np.pad`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, sparse

import sparsenb as snb
from sparsenb.ir.opcodes import LOOPS
from tests.kernels import dense, interpreted

rng = np.random.default_rng(0)
U = rng.integers(1, 9, (5, 21)) * (rng.random((5, 21)) < 0.5) * 1.0
MODES = {"0": "constant", "1.5": "constant", "wrap": "wrap", "edge": "nearest"}


def run(source, **inputs):
    return dense(interpreted(snb.kernel(source), "vectorized", inputs))


def padded(array, pad, width):
    is_named = pad in ("wrap", "edge")
    return np.pad(array, width, **{"mode": pad} if is_named else {"constant_values": float(pad)})


@pytest.mark.parametrize("pad", MODES)
@pytest.mark.parametrize("format", ["dense", "csr"])
def test_a_window_reads_the_pad(format, pad):
    w = rng.integers(1, 4, (3, 3)) * 1.0
    result = run(f"u: {format} pad={pad}\nv(i,j) = u(i+k-1, j+l-1) * w(k,l)", u=U, w=w)
    constant = 0 if pad.isalpha() else float(pad)
    assert_array_equal(result, ndimage.correlate(U, w, mode=MODES[pad], cval=constant))


@pytest.mark.parametrize("pad", MODES)
def test_subscripts_may_go_anywhere(pad):
    x, far, at = U[0], padded(U[0], pad, 100), rng.integers(-50, 70, 21)
    result = run(f"x: pad={pad}\ny(i) = x(3*i - 7) + 10 * x(4 - i) + 100 * x(at(i))", x=x, at=at)
    i = np.arange(21)
    assert_array_equal(result, far[3 * i + 93] + 10 * far[104 - i] + 100 * far[at + 100])


def test_another_access_or_the_result_fixes_the_size():
    x = np.arange(1.0, 4)
    assert run("x: pad=wrap\ny(i) = x(i) * w(i)", x=x, w=np.ones(5)).tolist() == [1, 2, 3, 1, 2]
    assert run("x: pad=0\ny: 5\ny(i) = x(i-1)", x=x).tolist() == [0, 1, 2, 3, 0]
    assert run("x: pad=7\ny: 2\ny(i) = x(i)", x=x[:0]).tolist() == [7, 7]


def test_a_temporary_has_its_own_boundary():
    source = "x: pad=edge\nt: pad=0\nlet t(i) = x(i+1)\ny(i) = t(i-1) + t(i+1)"
    assert run(source, x=np.arange(1.0, 5)).tolist() == [3, 6, 7, 4]


def test_a_sparse_operand_stays_sparse():
    n = 2**40
    u = snb.Tensor.from_coordinates([[0, 5, n - 1]], [1.0, 2, 3], (n,))
    v = snb.kernel("u: pad=0\nv(i) = u(i+1) - u(i-1)")(u=u)
    (places,), values = v.to_coordinates()
    assert (places.tolist(), values.tolist()) == ([1, 4, 6, n - 2], [-1, 2, -2, 3])


@pytest.mark.parametrize("pad", MODES)
def test_the_inside_of_an_array_tests_nothing(pad):
    kernel = snb.kernel(f"u: pad={pad}\nv(i,j) = u(i-1,j) + u(i,j+1)")
    ops = (op for function in kernel.explain().parts[0].stages.vectorized for op in function.walk())
    loops = [{inner.name for inner in op.blocks[0].walk()} for op in ops if op.name in LOOPS]
    on_lanes = [names for names in loops if "masked_store" in names and names.isdisjoint(LOOPS)]
    assert on_lanes and all(names.isdisjoint(["below", "if", "gather"]) for names in on_lanes)


@pytest.mark.parametrize(
    ("source", "inputs", "message"),
    [
        ("x: pad=mirror\ny(i) = x(i-1)", {}, "not a boundary"),
        ("x: pad=0\ny = x", {}, "a scalar has no boundary"),
        ("y(i) = x(i-1)", {}, "x: pad=0"),
        ("x: pad=0.5\ny(i) = x(i-1)", {"x": [1, 2]}, "cannot hold its pad"),
        ("x: pad=wrap\ny: 2\ny(i) = x(i)", {"x": []}, "needs an element"),
        ("x, w: pad=0\ny(i) = x(i-1) + w(i+1)", {"x": [1], "w": [1, 2]}, "do not match"),
        ("n: int\nx: pad=0\ny(i) = x(i+8*n)", {"x": [1, 2], "n": 2**61}, "too large"),
    ],
)
def test_mistakes_are_named(source, inputs, message):
    with pytest.raises(snb.SparseError, match=message):
        snb.kernel(source)(**inputs)


def test_heat_spreads_round_a_torus_as_fourier_says():
    step = snb.kernel("""
        u: pad=wrap
        u(i,j) += rate * (u(i-1,j) + u(i+1,j) + u(i,j-1) + u(i,j+1) - 4 * u(i,j))
    """)
    start = rng.random((150, 203))
    u = start.copy()
    for _ in range(50):
        step(u=u, rate=0.2, out=u)
    waves = (2 * np.cos(2 * np.pi * np.fft.fftfreq(size)) - 2 for size in u.shape)
    decay = (1 + 0.2 * np.add.outer(*waves)) ** 50
    assert_allclose(u, np.fft.ifft2(np.fft.fft2(start) * decay).real)


@pytest.mark.parametrize("width", [2, 11, 40])
@pytest.mark.parametrize("shift", [-2, 1])
def test_a_narrow_row_is_shorter_inside_its_boundary(width, shift):
    A, X = sparse.random_array((30, 20), density=0.3, rng=rng).tocsr(), rng.random((20, width))
    Y = snb.kernel(f"X: pad=0\nY(i,k) = A(i,j) * X(j,k+{shift})")(A=A, X=X)
    assert_allclose(Y, A @ np.pad(X, [(0, 0), (2, 2)])[:, 2 + shift :][:, :width])
