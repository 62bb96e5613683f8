"""Scalar inputs decide what absent entries give, and so whether a result is sparse."""

import os
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import sparsenb as snb
from sparsenb.api.calls import Dispatcher
from sparsenb.compiler import pipeline
from tests.kernels import dense

A = sparse.csr_array([[0, 2.0, 0, 0.5], [0, 0, 0, 0], [-1, 3, 0, 1]])
TRIALS = int(os.environ.get("SPARSENB_KERNELS", 4))

FORMULAS = {
    "abs(A(i,j)) ** s": lambda A, B, s: abs(A) ** s,
    "A(i,j) > s": lambda A, B, s: s < A,
    "max(A(i,j), s)": lambda A, B, s: np.maximum(A, s),
    "max(abs(A(i,j)) - s, 0)": lambda A, B, s: np.maximum(abs(A) - s, 0),
    "A(i,j) > B(i,j) + s": lambda A, B, s: B + s < A,
    "where(A(i,j) < s, 0, i + j)": lambda A, B, s: np.where(s > A, 0, sum(np.indices(A.shape))),
    "where(stored(A(i,j)), j, s)": lambda A, B, s: np.where(A != 0, np.arange(len(A)), s),
    "sum[k]((A(i,k) > s) * (B(k,j) > s)) > s": lambda A, B, s: (s < A) * 1 @ (s < B) > s,
}


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_result_is_sparse_if_its_absent_entries_give_zero(formula):
    rng, written = np.random.default_rng(0), FORMULAS[formula]
    kernel, nothing = snb.kernel(f"Z(i,j) = {formula}"), np.zeros((1, 1))
    for s in np.repeat(
        [-1.5, 2, *rng.choice([-1.5, 0, 0.5, np.nan], TRIALS - 2)], 3
    ):  # in the fast entry too
        A, B = rng.choice([0, 0, 0, -2, 1, 3.0], (2, 6, 6))
        Z = kernel(**_read_by(kernel, A=sparse.csr_array(A), B=sparse.csr_array(B), s=float(s)))
        with np.errstate(all="ignore"):
            expected, background = written(A, B, s), written(nothing, nothing, s).item()
        assert_allclose(dense(Z), expected)
        if "i + j" in formula:
            assert sparse.issparse(Z) == (s > 0)
        else:
            assert sparse.issparse(Z) == (background == 0)


def _read_by(kernel, **inputs):
    return {name: inputs[name] for name in kernel.program.inputs}


def test_values_that_agree_share_their_code_and_the_fast_entry():
    kernel = snb.kernel("Y(i,j) = where(A(i,j) > limit, A(i,j) ** p, 0)")
    for limit in 0.1, 0.2:
        kernel(A=A, limit=limit, p=1.5)
    with (
        mock.patch.object(Dispatcher, "run", side_effect=AssertionError),
        mock.patch.object(pipeline, "load", side_effect=AssertionError),
    ):
        for limit, p in (0.0, 3.0), (0.7, 0.5), (np.inf, 2.0):
            expected = A.multiply(limit < A).power(p)
            Y = kernel(A=A, limit=limit, p=p)
            assert Y.nnz == expected.nnz
            assert_allclose(Y.toarray(), expected.toarray())


def test_the_sign_of_a_zero_and_a_huge_integer_are_not_mistaken():
    kernel = snb.kernel("Z(i,j) = A(i,j) > 1 / s")
    for s in 0.0, 0.0, 0.0, -0.0, 2, 2, 2, -(2**70):
        with np.errstate(divide="ignore"):
            assert_array_equal(dense(kernel(A=A, s=s)), A.toarray() > 1 / np.float64(s))


def test_a_scalar_that_is_picked_and_equals_the_fill_is_not_stored():
    assert snb.kernel("Z(i,j) = max(A(i,j), low)")(A=A, low=0).nnz == (A > 0).nnz


def test_a_computed_scalar_does_not_count():
    source = "limit = limit - 2\nZ(i,j) = A(i,j) > limit"
    assert_array_equal(snb.kernel(source)(A=A, limit=1).Z, A.toarray() > -1)


@pytest.mark.parametrize("strategy", ["auto", "dense-outer-loop"])
def test_work_follows_the_entries_of_results_and_temporaries(strategy):
    n = 200_000
    shift = sparse.eye_array(n, k=1, format="csr") * 4
    source = "Z(i,j) = sum[k](A(i,k) ** p * A(k,j) ** p) ** (1 / p)"
    Z = snb.kernel(source, strategy=strategy)(A=shift, p=0.5)
    assert (shift @ shift != Z).nnz == 0


def test_only_the_kept_entries_call_pow():
    source = "Z(i,j) = where(A(i,j) > limit, A(i,j) ** p, 0)"
    (part,) = snb.kernel(source).explain(A=A, limit=1.0, p=1.5).parts
    branches = [op for op in part.sequential.walk() if op.name == "if"]
    powers = [op for op in part.sequential.walk() if op.name == "pow"]
    assert len(powers) == 1 and any(powers[0] in op.blocks[0].ops for op in branches)
