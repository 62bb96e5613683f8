"""Results and temporaries whose leading indices are sparse, and whose others are dense levels."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import sparsenb as snb
from sparsenb.planning.options import STRATEGIES
from tests.kernels import assert_canonical, dense, stored_mask

TRIALS = int(os.environ.get("SPARSENB_KERNELS", 2))

# Each right side for `Z(i,j,h)`, its values, and the pairs (i, j) that it stores.
FORMULAS = {
    "M(i,j) * Q(i,h,d) * Q(j,h,d)": (
        lambda m, q, t: np.einsum("ij,ihd,jhd->ijh", m, q, q),
        lambda m, q, t: m != 0,
    ),
    "T(i,j,l) * Q(l,h,0)": (lambda m, q, t: t @ q[..., 0], lambda m, q, t: t.any(2)),
    "where(M(i,j) > Q(j,h,0) ** 2, M(i,j), 0) * stored(M(i,j))": (
        lambda m, q, t: np.where(m[..., None] > q[..., 0] ** 2, m[..., None], 0),
        lambda m, q, t: (m[..., None] > q[..., 0] ** 2).any(2),
    ),
    "M(i,j) * Q(i,h,0) + T(i,j,h+1)": (
        lambda m, q, t: m[..., None] * q[:, None, :, 0] + t[..., 1:4],
        lambda m, q, t: (m != 0) | t[..., 1:4].any(2),
    ),
}


@pytest.mark.parametrize("formula", FORMULAS)
def test_values_and_patterns(formula):
    values, pattern = FORMULAS[formula]
    for seed in range(TRIALS):
        rng = np.random.default_rng(seed)
        m, t = (rng.random(s) * (rng.random(s) < 0.2) for s in ((7, 7), (7, 7, 7)))
        q, strategy = rng.normal(size=(7, 3, 2)), rng.choice(STRATEGIES) if seed % 2 else "auto"
        formats = {"M": rng.choice(["csr", "csc", "coo", "dcsr"]), "T": "csf"}
        given = {name: x for name, x in zip("MQT", (m, q, t)) if f"{name}(" in formula}
        formats = {name: formats[name] for name in formats.keys() & given}
        Z = snb.kernel(f"Z(i,j,h) = {formula}", formats=formats, strategy=strategy)(**given)
        assert_canonical(Z)
        assert_allclose(dense(Z), values(m, q, t), atol=1e-12)
        assert_array_equal(stored_mask(Z), pattern(m, q, t)[..., None].repeat(3, 2))


def test_attention_with_several_heads_costs_what_its_mask_holds():
    n, rng = 200_000, np.random.default_rng(0)
    M, Q = sparse.eye_array(n, k=1) + sparse.eye_array(n), rng.random((n, 2, 2))
    e, _, Y = snb.kernel("""
        e(i,j,h) = M(i,j) * exp(sum[d](Q(i,h,d) * Q(j,h,d)))
        total(i,h) = e(i,j,h)
        Y(i,h,f) = e(i,j,h) * Q(j,h,f) / total(i,h)
    """)(M=M, Q=Q)
    own, ahead = (np.exp((Q[:-1] * other).sum(2, keepdims=True)) for other in (Q[:-1], Q[1:]))
    assert e.nnz == 2 * M.nnz
    assert_allclose(Y[:-1], (own * Q[:-1] + ahead * Q[1:]) / (own + ahead))


def test_a_temporary_has_dense_levels_too():
    n = 200_000
    M, X = sparse.eye_array(n, k=1, format="csr"), np.random.default_rng(0).random((n, 2))
    kernel = snb.kernel("y(f) = sum[i,k](tanh(sum[j](M(i,j) * M(j,k) * X(j,f))))")
    assert_allclose(kernel(M=M, X=X), np.tanh(X[1:-1]).sum(0))


def test_empty_operands_and_levels():
    kernel = snb.kernel("Z(i,j,h) = M(i,j) * x(h)")
    assert kernel(M=sparse.csr_array((3, 4)), x=np.ones(2)).nnz == 0
    assert dense(kernel(M=sparse.eye_array(3), x=np.ones(0))).shape == (3, 3, 0)


def test_dense_levels_too_large_to_count_are_refused():
    kernel = snb.kernel("Z(i,j,a,b,c,d) = M(i,j) * x(a) * x(b) * x(c) * x(d)")
    with pytest.raises(snb.SparseError, match="`Z`"):
        kernel(M=sparse.eye_array(2), x=np.ones(2**16))
