"""Loops that are cut up for lanes, unrolled or jammed, at every length around each cut."""

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.backend.target import current_target
from tests.kernels import dense, interpreted

rng = np.random.default_rng(0)
SIZE = 41
# Row i has i entries. Small integers add up exactly in any order.
A = rng.permuted(np.tri(SIZE, k=-1), axis=1) * rng.integers(1, 5, (SIZE, SIZE))
# Each class of widths is compiled apart. Past 512 there is one version for them all.
LONG = [512 + rest for rest in (1, 4, 5, 7, 8, 9, 13, 16, 17, 31, 32, 33, 40, 41, 65, 73)]
WIDTHS = {"f4": [9, 10, 12, *LONG], "f8": [37, 39, 40, 69, *LONG]}


def outcomes(kernel, inputs):
    return {decision.outcome for decision in kernel.explain(**inputs).decisions}


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16", "i2"])
@pytest.mark.parametrize("source", ["y(i) = A(i,j) * x(j)", "y(j) = A(i,j) * x(i)"])
def test_rows_of_every_length(source, dtype):
    x = rng.integers(-4, 5, SIZE).astype(dtype)
    result = snb.kernel(source)(A=sparse.csr_array(A.astype(dtype)), x=x)
    np.testing.assert_array_equal(result, A @ x if "y(i)" in source else x @ A)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Y(i,k) = A(i,j) * X(j,k)", "A @ X"),
        (
            "Y(i,k) = where(U(i,k) > 0, sum[j](A(i,j) * X(j,k)), k)",
            "np.where(U > 0, A @ X, np.arange(X.shape[1]))",
        ),
        ("S(i,j) = A(i,j) * U(i,k) * X(j,k)", "A * (U @ X.T)"),
        ("y(i) = A(i,j) * abs(sum[k](U(i,k) * X(j,k)))", "(A * abs(U @ X.T)).sum(axis=1)"),
        ("S(i,j) = A(i,j) * max[k](U(i,k) - X(j,k))", "A * (U[:, None] - X).max(axis=2)"),
    ],
)
def test_dense_rows_of_every_width(source, expected, dtype):
    kernel, names = snb.kernel(source), {"A": A, "np": np}
    for width in WIDTHS[dtype]:
        U, X = rng.integers(-3, 4, (2, SIZE, width)).astype(dtype)
        given = {"A": sparse.csr_array(A.astype(dtype)), "U": U, "X": X}
        inputs = {name: given[name] for name in kernel.program.inputs}
        np.testing.assert_array_equal(dense(kernel(**inputs)), eval(expected, given | names))
    if "Y" not in source and current_target().vector_bits == 512:
        assert "jammed" in outcomes(kernel, inputs)


def test_lanes_past_the_end_of_a_row_or_a_fibre_add_nothing():
    for column in (0, SIZE - 1):
        x = np.where(np.arange(SIZE) == column, np.inf, 1)
        expected = sparse.csr_array(A) @ x
        found = snb.kernel("y(i) = A(i,j) * x(j)")(A=sparse.csr_array(A), x=x)
        np.testing.assert_array_equal(found, expected)
        found = snb.kernel("S(h,i) = T(h,i,j) * x(j)")(T=snb.Tensor(A[None], "csf"), x=x)
        np.testing.assert_array_equal(dense(found)[0], expected)


def test_short_rows_of_one_length():
    rows, x = sparse.csr_array(np.tile(A[3], (SIZE, 1))), rng.integers(-4, 5, SIZE) * 1.0
    np.testing.assert_array_equal(snb.kernel("y(i) = A(i,j) * x(j)")(A=rows, x=x), rows @ x)


def test_a_gather_under_a_condition_goes_on_lanes_only_with_an_instruction_for_it():
    kernel = snb.kernel("y(i) = sum[j]((A(i,j) - 2 * (i == j)) * x(j))")
    inputs = {"A": sparse.csr_array(A), "x": np.arange(SIZE) * 1.0}
    np.testing.assert_array_equal(kernel(**inputs), (A - 2 * np.eye(SIZE)) @ inputs["x"])
    reasons = " ".join(decision.reason for decision in kernel.explain(**inputs).decisions)
    assert ("under a condition" in reasons) == current_target().tuning.avoids_masks


def test_a_scatter_of_powers_goes_on_lanes():
    kernel, inputs = snb.kernel("y(j) = sum[i](A(i,j) ** 1.5)"), {"A": sparse.csr_array(A)}
    np.testing.assert_allclose(kernel(**inputs), (A**1.5).sum(axis=0), rtol=1e-14)
    assert any("scattered" in decision.reason for decision in kernel.explain(**inputs).decisions)


def test_repeated_entries_are_not_scattered_together():
    rows, x = sparse.csr_array((np.ones(5), [1, 1, 1, 0, 1], [0, 5, 5]), (2, 2)), np.zeros(2)
    assert snb.kernel("y(j) = A(i,j) * exp(x(i) * x(j))")(A=rows, x=x).tolist() == [1, 4]


def test_a_bad_coordinate_is_found_in_any_lane():
    for place in range(11):
        row = sparse.csr_array(np.ones((1, 11)))
        row.indices[place] = -1 if place % 2 else 11
        with pytest.raises(snb.SparseError, match="indices"):
            snb.kernel("y(i) = A(i,j) * x(j)")(A=row, x=np.ones(11))


@pytest.mark.parametrize(
    "rows", [sparse.eye_array(50, 9000), sparse.eye_array(50, 9000).tocsr()[::-1]]
)
def test_prefetching_from_a_large_operand_of_rank_3_stays_in_bounds(rows):
    inputs = {"A": sparse.csr_array(rows), "V": rng.integers(0, 9, (9000, 2, 3)).astype(float)}
    kernel = snb.kernel("Y(i,h,d) = A(i,j) * V(j,h,d)")
    expected = (rows @ inputs["V"].reshape(9000, 6)).reshape(50, 2, 3)
    np.testing.assert_array_equal(interpreted(kernel, "vectorized", inputs), expected)
    assert "ahead" in outcomes(kernel, inputs)
    assert kernel.explain(**inputs).loops[0].indices == ("i",)  # the result is written in one pass


def test_jammed_entries_stay_in_bounds_and_round_as_single_ones_do(mlir_opt):
    kernel = snb.kernel("S(i,j) = A(i,j) * U(i,k) * X(j,k)")
    U, X = rng.random((1, 37)), np.tile(rng.random(37), (7, 1))
    inputs = {"A": sparse.csr_array(np.ones((1, 7))), "U": U, "X": X}
    assert len(set(kernel(**inputs).data)) == 1
    np.testing.assert_allclose(dense(interpreted(kernel, "vectorized", inputs)), U @ X.T)
    mlir_opt(kernel.explain(**inputs).text("vectorized"))


def test_an_unrolled_scatter_says_so():
    inputs = {"A": sparse.csr_array(A), "x": np.ones(SIZE)}
    assert "unrolled" in outcomes(snb.kernel("y(j) = A(i,j) * x(i)"), inputs)


def test_a_tall_operand_is_transposed_a_row_at_a_time():
    inputs = {"A": sparse.csr_array(A), "X": np.ones((SIZE, 4), order="F")}
    copy, _ = snb.kernel("Y(i,k) = A(i,j) * X(j,k)").explain(**inputs).parts
    assert tuple(map(str, copy.nest.loops)) == ("j", "k")
