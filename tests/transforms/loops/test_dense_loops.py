"""The passes that speed up dense loops keep NumPy's values, or Python's bits."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import sparsenb as snb
from tests.kernels import interpreted
from tests.loop_nests import python_function

rng = np.random.default_rng(0)


def outcomes(compiled, *arguments, **inputs):
    compilation = compiled.explain(*arguments, **inputs)
    return {d.outcome for part in compilation.parts for d in part.stages.decisions("vectorized")}


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_first_of_equals_wins_among_blocks(name):
    kernel, sign = snb.kernel(f"y(i) = {name}[j](X(i,j))"), 1 if name == "argmax" else -1
    for length in (255, 256, 257, 1000):
        X = sign * (rng.random((40, length)) < 2 / length) * 1.0
        X[0], X[1, -1], X[2, [200, 130, 3]] = -sign * np.inf, 2 * sign, [np.nan, np.nan, 9 * sign]
        assert_array_equal(kernel(X=X), getattr(X, name)(axis=1))
    assert "blocks" in outcomes(kernel, X=X)


def test_columns_are_searched_side_by_side():
    found = outcomes(snb.kernel("y(j) = argmax[i](X(i,j))"), X=np.ones((300, 300)))
    assert "lanes" in found and "blocks" not in found


def test_a_subscript_wraps_any_number_of_times():
    kernel = snb.kernel("v(i) = x(i) * u((i + s) % m) + u((s - i) % 17)")
    x, u, i = rng.random(100), rng.random(40), np.arange(100)
    for s, m in [(0, 40), (33, 40), (-1000, 19), (5, 1), (5, 0), (2**63 - 50, 37), (-(2**63), 40)]:
        with np.errstate(divide="ignore"):
            assert_array_equal(kernel(x=x, u=u, s=s, m=m), x * u[(i + s) % m] + u[(s - i) % 17])
    with pytest.raises(IndexError, match="40"):
        kernel(x=x, u=u, s=0, m=41)
    assert "runs" in outcomes(kernel, x=x, u=u, s=0, m=40)


def test_entries_overwrite_the_background():
    A, B = (sparse.random_array((9, 37), density=0.3, rng=rng, format="csr") for _ in "AB")
    X = np.where(rng.random((9, 37)) < 0.1, np.nan, rng.random((9, 37)))
    kernel = snb.kernel("Z(i,j) = max(A(i,j), X(i,j)) / (B(i,j) - 1)")
    assert_array_equal(kernel(A=A, B=B, X=X), np.maximum(A.toarray(), X) / (B.toarray() - 1))
    assert "background" in outcomes(kernel, A=A, B=B, X=X)


NEST = """
def f(A, B, C):
    for i in range(A.shape[0]):
        for k in range(1, A.shape[1]):
            for j in range({}):
                {}
"""


@pytest.mark.parametrize(
    ("bound", "statement", "is_jammed"),
    [
        ("B.shape[1]", "C[i, j] = C[i, j] / 3 + A[i, k] * B[k, j]", True),
        ("k", "C[i, j] += A[i, k] * B[k, j]", False),
        ("B.shape[1]", "C[0, j] += C[k, j] * B[k, j]", False),
    ],
)
def test_jammed_nests_keep_their_bits(bound, statement, is_jammed):
    source = NEST.format(bound, statement)
    compiled = snb.loops(source)
    for rows, terms in [(1, 0), (2, 3), (7, 11)]:
        ours = [rng.random(shape) for shape in ((rows, terms), (terms, 13), (13, 13))]
        theirs = copy.deepcopy(ours)
        compiled(*ours)
        python_function(source)(*theirs)
        assert_array_equal(ours[2], theirs[2])
    assert ("jammed" in outcomes(compiled, *ours)) == is_jammed


def test_equal_rows_of_a_product_get_equal_sums():
    X, W = np.tile(rng.random(70), (7, 1)), rng.random((5, 70))
    Y = snb.kernel("Y(i,k) = X(i,j) * W(k,j)")(X=X, W=W)
    np.testing.assert_allclose(Y, X @ W.T)
    assert len(np.unique(Y, axis=0)) == 1


def test_a_block_runs_again_for_an_element_that_cancels():
    kernel = snb.kernel("y(i) = sum[j]((u(i) + v(j)) * x(j))")
    u, v, x = rng.random(1500), 1e15 + np.arange(2000.0), rng.random(2000)
    u[[0, 700, 1499]] = -1e15
    np.testing.assert_allclose(kernel(u=u, v=v, x=x), (u[:, None] + v) @ x, rtol=1e-12)
    assert "skipped" in outcomes(kernel, u=u, v=v, x=x)


T, V = rng.integers(1, 9, (2, 5, 4, 3)) * 1.0


@pytest.mark.parametrize(
    ("source", "expected", "joins"),
    [
        ("Z(i,h,f) = T(i,h,f) - V(i,h,f)", T - V, 2),
        ("s = T(i,h,f) * V(i,h,f)", (T * V).sum(), 2),
        ("s(i) = max[h,f](T(i,h,f) - V(i,0,0))", (T - V[:, :1, :1]).max(axis=(1, 2)), 1),
        ("Z(i,h,f) = T(i,h,f) - V(i,h,0)", T - V[..., :1], 0),
        ("s = sum[i,h](max[f](T(i,h,f) * V(i,h,f)))", (T * V).max(axis=2).sum(), 0),
        ("Z(i,h,f) = T(i,h,f) + 0 * V(0,0,f + 1)", T[..., :2], 0),
    ],
)
def test_whole_rows_collapse(source, expected, joins, mlir_opt):
    kernel = snb.kernel(source)
    assert_array_equal(kernel(T=T, V=V), expected)
    assert_array_equal(interpreted(kernel, "vectorized", {"T": T, "V": V}), expected)
    compilation = kernel.explain(T=T, V=V)
    assert sum(decision.outcome == "joined" for decision in compilation.decisions) == joins
    mlir_opt(compilation.text("vectorized"))


@pytest.mark.parametrize(
    ("loop", "statement", "is_carried"),
    [
        ("range(1, n)", "a[i, j] = a[i, j - 1] / 3 + a[i - 1, j] + a[i, j]", True),
        ("range(n - 2, -1, -1)", "a[i, j] -= a[i, j + 1] / 3", True),
        ("range(2, n)", "a[i, j] = a[i, j - 2] / 3", False),
        ("range(1, n)", "a[i, j] = a[i, j - 1] / 3; a[0, j] += 1", False),
    ],
)
def test_a_recurrence_keeps_its_bits(loop, statement, is_carried):
    source = f"def f(a, n):\n for i in range(1, len(a)):\n  for j in {loop}:\n   {statement}"
    compiled = snb.loops(source)
    for n in (0, 1, 9):
        theirs = (ours := rng.random((4, n))).copy()
        compiled(ours, n)
        python_function(source)(theirs, n)
        assert_array_equal(ours, theirs)
    assert ("carried" in outcomes(compiled, ours, n)) == is_carried
