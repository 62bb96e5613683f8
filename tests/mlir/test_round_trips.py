"""Our own `linalg` stage reads back. SPARSENB_KERNELS sets how many random kernels are tried."""

import os

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense
from tests.mlir.round_trips import check_read_back, read_back
from tests.random_kernels.generator import draw_case

KERNELS = int(os.environ.get("SPARSENB_KERNELS", 3))
PRINTERS = [(), ("--canonicalize",), ("--mlir-print-op-generic",)]


@pytest.mark.parametrize("seed", range(KERNELS))
def test_a_random_kernel_gives_numpys_values(seed):
    check_read_back(draw_case(seed), *PRINTERS[seed % 3])


A = np.array([[0, -2, 0, 5], [0, 0, 0, 0], [-1, -3, 0, -4]])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("y(i) = argmax[j](A(i,j))", A.argmax(axis=1)),
        ("y(i) = xor[j](A(i,j) + 1)", np.bitwise_xor.reduce(A + 1, axis=1)),
        ("y(j) = max[i](A(i,j) * 1j)", (A * 1j).max(axis=0)),
        ("B(i,j) = top[j](A(i,j), 1)", [[0, 0, 0, 5], [0, 0, 0, 0], [-1, 0, 0, 0]]),
        ("B(i,j) = 2 ** abs(A(i,j))", 2 ** abs(A)),
        ("A: csr pad=0\ny(i) = sum[j](stored(A(i, j + 1)))", [2, 0, 2]),
        ("t = any[i,j]((A(i,j) > 0) | True)", True),
    ],
)
def test_what_linalg_has_no_word_for(source, expected):
    result = read_back(snb.kernel(source), {"A": sparse.csr_array(A)})
    assert np.array_equal(dense(result), expected)


def test_an_absent_infinity_still_beats_nan():
    inputs = {"A": sparse.csr_array([[np.nan, 0], [1, 2]])}
    kernel = snb.kernel("A: csr fill=inf\ny(i) = sum[j](A(i,j))")
    assert read_back(kernel, inputs).tolist() == kernel(**inputs).tolist() == [np.inf, 3]


@pytest.mark.parametrize("product", ["B(j,k) * x(k)", "B(j,k) * B(k,l) * x(l)", "B(j,k) * X(k,l)"])
def test_an_empty_sum_still_beats_nan_once_it_is_regrouped(product):
    kernel = snb.kernel(f"y(i) = A(i,j) * {product}")
    a, b = sparse.csr_array([[1, np.nan], [2, 0]]), sparse.csr_array([[1.0, 3], [0, 0]])
    known = {"A": a, "B": b, "x": np.ones(2), "X": np.eye(2)}
    inputs = {name: known[name] for name in kernel.program.inputs}
    assert read_back(kernel, inputs).tolist() == kernel(**inputs).tolist() == [4, 8]


def test_a_regrouped_sum_of_finite_numbers_prints_dense_as_it_runs():
    kernel, matrix = snb.kernel("y(i) = A(i,j) * A(j,k) * x(k)"), sparse.eye_array(9, format="csr")
    text = kernel.explain(A=matrix, x=np.ones(9)).text("linalg")
    assert text.count("linalg.generic") == 2 and text.count("#sparse_tensor.encoding") == 1


def test_a_false_condition_beats_nan_by_a_select():
    assert "arith.select" in snb.kernel("y(i) = (i == j) * x(j) * z(i)").explain().text("linalg")


def test_a_start_with_dense_levels_is_converted():
    inputs = {"y": snb.Tensor([1, 2, 3], "(i) -> (i: dense)"), "A": sparse.csr_array(A)}
    result = read_back(snb.kernel("y(i) += A(i,j)"), inputs, "--canonicalize")
    assert dense(result).tolist() == [4, 2, -5]


def test_a_gather_keeps_its_operands_fill():
    kernel = snb.kernel("W: csr fill=inf\nd(i) = sum[k](W(i,p(k)) * x(k))")
    inputs = {"W": sparse.csr_array(A), "p": np.array([1, 3, 1]), "x": np.ones(3)}
    assert read_back(kernel, inputs).tolist() == [1, np.inf, -10]
