"""Plans that turn dense matrices round, and results that are written block by block."""

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import assert_canonical, half_zeros, interpreted

rng = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_matrices_read_by_column_are_transposed_first(dtype):
    A, X = sparse.csr_array(half_zeros(rng, (30, 40))), rng.random((40, 37)).astype(dtype) * 1.5
    U = rng.random((30, 37))
    runs = [
        ("Y(i,k) = A(i,j) * X(j,k)", {"X": np.asfortranarray(X)}, A @ X),
        ("Y(k,i) = A(i,j) * X(k,j)", {"X": X.T.copy()}, (A @ X).T),
        ("Y(i,j) = A(i,j) * U(i,k) * X(k,j)", {"X": X.T.copy(), "U": U}, A.toarray() * (U @ X.T)),
    ]
    for source, inputs, expected in runs:
        kernel = snb.kernel(source)
        assert kernel.explain(A=A, **inputs).parts[0].nest.name == "X_transposed"
        for _ in range(3):
            result = kernel(A=A, **inputs)
            np.testing.assert_allclose(result.toarray() if "U" in inputs else result, expected)


@pytest.mark.parametrize("strategy", ["auto", "none"])
def test_blocks_that_cannot_follow_the_loops_are_given_up(strategy):
    A, B = half_zeros(rng, (6, 8)), half_zeros(rng, (8, 6))
    kernel = snb.kernel("A, B: bsr(2,2)\nZ: dense\nZ(i,j) = A(i,j) + B(j,i)", strategy=strategy)
    np.testing.assert_array_equal(interpreted(kernel, "cfg", {"A": A, "B": B}), A + B.T)


def test_a_quotient_by_an_infinite_fill_keeps_its_pattern():
    source = "u: compressed fill=1\nD: csr fill=inf\nA, Z: csr\nZ(i,j) = u(j) * A(i,k) / D(i,j)"
    inputs = {"u": np.ones(3), "A": np.ones((2, 4)), "D": np.full((2, 3), np.inf)}
    assert [snb.kernel(source, strategy=s)(**inputs).nnz for s in ("auto", "none")] == [6, 6]


def test_every_mode_of_a_tensor_is_contracted_in_place():
    for result, factors in {"i": "jk", "j": "ik", "k": "ij"}.items():
        source = f"T: csf\nM({result},r) = T(i,j,k) * U({factors[0]},r) * V({factors[1]},r)"
        assert len(snb.kernel(source).explain().plans[0].steps) == 1


def test_blocks_of_one_element():
    A, B = half_zeros(rng, (5, 6)), half_zeros(rng, (5, 6))
    kernel = snb.kernel("A, B: bsr(1,1)\nZ: dense\nZ(i,j) = A(i,j) + B(i,j)")
    np.testing.assert_array_equal(interpreted(kernel, "cfg", {"A": A, "B": B}), A + B)


@pytest.mark.parametrize("strategy", ["auto", "any-storage-any-loop"])
@pytest.mark.parametrize("expression", ["A(i,j) - B(i,j)", "A(i,j) * B(i,j)", "2 * A(i,j) * x(j)"])
def test_blocks_stay_blocks(strategy, expression):
    patterns = [np.kron(rng.random((5, 4)) < 0.5, np.ones((2, 3))) for _ in "AB"]
    A, B = (pattern * rng.integers(1, 9, (10, 12)) for pattern in patterns)
    arrays = {"A": A, "B": B, "x": rng.random(12)}
    kernel = snb.kernel(f"Z: bsr(2,3)\nZ(i,j) = {expression}", strategy=strategy)
    inputs = {
        name: sparse.bsr_array(arrays[name], blocksize=(2, 3)) if name != "x" else arrays[name]
        for name in kernel.program.inputs
    }
    assert len(kernel.explain(**inputs).plans[0].steps) == 1
    expected = eval(expression.replace("(i,j)", "").replace("(j)", ""), arrays)
    for result in (interpreted(kernel, "cfg", inputs), *(kernel(**inputs) for _ in range(3))):
        np.testing.assert_allclose(result.toarray(), expected)
        assert result.blocksize == (2, 3)
        assert_canonical(result)


@pytest.mark.parametrize("format", ["csr crd=8", "bsr(7,7)"])
def test_a_result_that_its_format_cannot_hold_is_named(format):
    kernel = snb.kernel(f"Z: {format}\nZ(i,j) = A(i,j) + A(j,i)")
    for _ in range(3):
        with pytest.raises(snb.SparseError, match="Cannot store `Z`"):
            kernel(A=sparse.eye_array(300, format="csr"))


def test_a_product_over_absent_terms_is_zero_even_beside_nan():
    A, u = sparse.csr_array([[np.nan, 0.0], [np.nan, 0.0]]), snb.Tensor([0.0, 2.0], "compressed")
    np.testing.assert_array_equal(snb.kernel("y(i) *= A(i,j) + u(i)")(A=A, u=u), [0, np.nan])


def test_a_temporary_may_run_over_one_part_of_a_block():
    rng = np.random.default_rng(0)
    A, B = (rng.integers(-2, 3, (6, 6)) * (rng.random((6, 6)) < 0.4) for _ in "AB")
    kernel = snb.kernel("A, B: bsr(2,2)\ny(i) = A(i,j) * B(j,k) * x(k) + max[l](A(l,i) * x(l))")
    x = rng.integers(1, 4, 6)
    assert kernel(A=A, B=B, x=x).tolist() == (A @ B @ x + (A.T * x).max(axis=1)).tolist()
    assert "linalg.generic" in kernel.explain(A=A, B=B, x=x).text("linalg")
