"""Calling a kernel: its inputs, its results, `out=` and pickling."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb

A = sparse.csr_array(np.array([[0, 1.0, 0], [0, 0, 2], [3, 0, 0]]))
SPMV = "y(i) = A(i,j) * x(j)"


def test_several_results_are_a_named_tuple_of_final_values():
    results = snb.kernel("y(i) = x(i)\nt = y(i)\ny(i) *= t")(x=[1, 2])
    assert (results._fields, results.t, results.y.tolist()) == (("y", "t"), 3, [3, 6])
    assert pickle.loads(pickle.dumps(results)).t == 3


def test_a_result_shares_no_memory_with_an_input():
    x = np.ones(3)
    y, B = snb.kernel("y(i) = x(i)\nB(i,j) = A(i,j)")(x=x, A=A)
    pairs = (y, x), (B.data, A.data), (B.indices, A.indices), (B.indptr, A.indptr)
    assert not any(np.shares_memory(*pair) for pair in pairs)


def test_out_updates_in_place():
    y = np.ones(3)
    snb.kernel("y(i) += A(i,j) * y(j)")(A=A, y=y, out=y)
    assert y.tolist() == [2, 3, 4]


def test_a_failure_leaves_out_as_it_was():
    out = np.array([7, 7])
    with pytest.raises(snb.SparseError):
        snb.kernel("y(i) = 2 ** x(i)")(x=[1, -1], out=out)
    assert out.tolist() == [7, 7]


@pytest.mark.parametrize(
    "source, inputs, words",
    [
        (SPMV, {"out": np.zeros(4)}, "`out` has shape"),
        (SPMV, {"out": np.zeros(3, int)}, "cannot hold.*float64"),
        (SPMV, {"out": [0, 0, 0]}, "NumPy array"),
        (SPMV, {"out": np.broadcast_to(0.0, 3)}, "read-only"),
        (SPMV + "\nt = y(i)", {"out": np.zeros(3)}, "assigns several"),
        ("y: compressed\n" + SPMV, {"out": np.zeros(3)}, "dense result"),
        (SPMV.replace("=", "+="), {"out": np.zeros(3)}, "needs its target `y`"),
        (SPMV, {"y": np.zeros(3)}, "`y` is a result"),
        (SPMV, {"X": 1}, "Did you mean `x`"),
        (SPMV + " + b(i)", {}, "`b` is not defined"),
        (SPMV, {"x": np.ones((3, 1))}, "np.ravel"),
        ("A: csr 4x4\n" + SPMV, {}, "declared 4x4"),
        ("x: i8\n" + SPMV, {"x": [0.5, 1, 2]}, "cannot hold the value 0.5"),
        ("n: int\ny = A(n,j) * x(j)", {"n": 1.0}, "declared `int`"),
    ],
)
def test_refusals(source, inputs, words):
    with pytest.raises(snb.SparseError, match=words):
        snb.kernel(source)(**{"A": A, "x": np.ones(3)} | inputs)


def test_pickling_keeps_the_options():
    options = {"formats": {"A": "csr"}, "strategy": 3, "order": "ij", "tile": {"i": 2}}
    kernel = snb.kernel(SPMV, threads=2, **options)
    kernel(A=A, x=np.ones(3))
    copy = pickle.loads(pickle.dumps(kernel))
    assert (copy.options, copy.formats, copy.threads) == (kernel.options, kernel.formats, 2)
    assert copy(A=A.toarray(), x=np.ones(3)).tolist() == [1, 2, 3]
