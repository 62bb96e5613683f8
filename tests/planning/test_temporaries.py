"""`let`: what it means, and whether the planner inlines it, keeps one row of it, or forms it."""

import os

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense
from tests.random_kernels.checks import call, sharing_every_loop
from tests.random_kernels.programs import check_program, draw_program

PROGRAMS = int(os.environ.get("SPARSENB_PROGRAMS", 2))
X = np.array([1.0, 2.0, 4.0])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("let t(i) = 2 * x(i)\ny(i) = t(i) + 1", 2 * X + 1),
        ("let t(i) = x(i)\nt(i) += x(i)\nt(i) = t(i) * t(i)\ny(i) = t(i)", 4 * X * X),
        ("let x(i) = x(i) + 1\ny(i) = x(i) * x(i)", (X + 1) ** 2),
        ("let t(i) = 2 * x(i)\nlet x(i) = x(i) + 1\ny(i) = t(i) * x(i)", 2 * X * (X + 1)),
        ("let most max= x(i)\ny(i) = x(i) / most", X / 4),
        ("t: f32\nlet t(i) = x(i) / 3\ny(i) = f64(t(i))", np.float32(X / 3)),
        ("let u8(i) = x(i) / 8\ny(i) = u8(i)", X / 8),
        ("let let(i) = x(i) * 3\ny(i) = let(i)", 3 * X),
        ("let(i) = x(i) * 3", 3 * X),
        ("let = x(i)", 7),
        ("let max= x(i)", 4),
    ],
)
def test_only_results_are_returned(source, expected):
    np.testing.assert_array_equal(snb.kernel(source)(x=X), expected)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("let t(i) = x(i)", "has no result"),
        ("y(i) = x(i)\nlet y(i) = 2 * y(i)", "already a result, from line 1"),
        ("let t(i) += x(i)\ny(i) = t(i)", "`t` is a temporary of this kernel"),
    ],
)
def test_a_misused_let_is_refused(source, message):
    with pytest.raises(snb.SparseError, match=message):
        snb.kernel(source)(x=X, t=X)


ATTENTION = """
    let e(i,j) = where(stored(A(i,j)), exp(sum[d](Q(i,d) * K(j,d))), 0)
    let total(i) = e(i,j)
    Y(i,f) = e(i,j) * V(j,f) / total(i)"""
SOFTMAX = """
    let most(i) = max[j](where(stored(A(i,j)), A(i,j), -inf))
    let e(i,j) = where(stored(A(i,j)), exp(A(i,j) - most(i)), 0)
    let total(i) = e(i,j)
    P(i,j) = e(i,j) / total(i)"""
DENSE_ATTENTION = """
    let e(i,j) = exp(sum[d](Q(i,d) * K(j,d)))
    let total(i) = e(i,j)
    Y(i,f) = e(i,j) * V(j,f) / total(i)"""
PATHS = "let P(i,k) = A(i,j) * A(j,k)\n"


def operands(kernel, n):
    """Inputs for a kernel. `A` has a diagonal, and about four more entries in each row."""
    rng = np.random.default_rng(n)
    A = sparse.random_array((n, n), density=4 / n, rng=rng).tocsr() + sparse.eye_array(n)
    made = {"A": A, "x": rng.normal(size=n)} | {name: rng.normal(size=(n, 3)) for name in "QKV"}
    return {name: made[name] for name in kernel.program.inputs}


def normalised(e):
    return e / e.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("source", "rows", "expected"),
    [
        (ATTENTION, ["e"], lambda A, Q, K, V: normalised((A > 0) * np.exp(Q @ K.T)) @ V),
        (SOFTMAX, ["e"], lambda A: normalised((A > 0) * np.exp(A))),
        (DENSE_ATTENTION, ["e"], lambda Q, K, V: normalised(np.exp(Q @ K.T)) @ V),
        (PATHS + "y(i) = tanh(P(i,k)) * x(k)", ["P"], lambda A, x: np.tanh(A @ A) @ x),
        (PATHS + "y(i) = P(i,k) * x(k)", [], lambda A, x: A @ A @ x),
    ],
)
def test_one_nest_forms_no_temporary(source, rows, expected):
    with sharing_every_loop():
        kernel = snb.kernel(source, threads=2)
        inputs = operands(kernel, 100)
        result = call(kernel, inputs)
    wanted = expected(**{name: dense(value) for name, value in inputs.items()})
    np.testing.assert_allclose(dense(result), wanted, atol=1e-12)
    parts = kernel.explain(**inputs).parts
    assert [row.temporary.name for row in parts[-1].nest.rows] == rows
    assert not any(len(part.nest.target.subscripts) > 1 for part in parts[:-1])


def test_attention_takes_each_exponential_once():
    compilation = snb.kernel("A: csr\n" + ATTENTION).explain()
    assert len(compilation.parts) == 1 and compilation.text().count("exp(") == 1


def test_a_quadratic_temporary_is_not_formed():
    """At this size `S` would take 720 GB. A later call, at another size, gets a fast entry."""
    source = "let S(i,j) = Q(i,d) * K(j,d)\ny(i) = A(i,j) * tanh(S(i,j))\nt = A(i,j) * S(j,i)"
    kernel = snb.kernel(source)
    for n, width in ((300_000, 3), (300_000, 3), (290_000, 2)):
        A, Q = sparse.eye_array(n, k=1, format="csr"), np.linspace(0, 1, n * width).reshape(n, -1)
        y, t = kernel(A=A, Q=Q, K=2 * Q)
        dots = 2 * (Q[:-1] * Q[1:]).sum(axis=1)
        np.testing.assert_allclose([*y[[0, -2]], t], [*np.tanh(dots[[0, -1]]), dots.sum()])


@pytest.mark.parametrize(
    ("source", "formed"),
    [
        ("let t(i) = exp(x(i))\nlet u(i) = t(i) * 2\ny(i) = x(i)", ["y"]),
        ("let t(i) = 2 * x(i)\ny(i) = t(i) * t(i)", ["y"]),
        ("let t(i) = tanh(x(i))\ny(i) = A(i,j) * t(j)", ["t", "y"]),
        ("let t(i) = 2 * x(i)\nx(i) = x(i) + 1\ny(i) = t(i) + x(i)", ["t", "x", "y"]),
    ],
)
def test_what_is_formed(source, formed):
    parts = snb.kernel(source, formats={"A": "csr"} if "A" in source else {}).explain().parts
    assert [made.name for part in parts for made in (*part.nest.others, part.nest)] == formed


def test_a_temporary_with_vastly_many_rows_is_not_formed():
    A = snb.Tensor.from_coordinates([[1, 1, 2**39], [7, 2**38, 3]], [0.0, 0, 3], (2**40, 2**40))
    P = snb.kernel("P: dcsr\n" + SOFTMAX)(A=A)
    assert P.to_coordinates()[1].tolist() == [0.5, 0.5, 1]


def test_a_long_chain_of_squares_is_not_written_out():
    squares = "".join(f"let t{k + 1}(i) = t{k}(i) * t{k}(i) - t{k}(i)\n" for k in range(25))
    compilation = snb.kernel(f"{squares}y(i) = t25(i)").explain()
    assert 1 < len(compilation.parts) < 25


def test_a_dense_temporary_is_never_absent():
    source = "let t(j) = 2 * A(0,j)\nZ(i,j) = A(i,j) * t(j)\ny(j) = t(j) * x(j)"
    A = sparse.csr_array([[0, 1.0], [3, 0]])
    Z, y = snb.kernel(source)(A=A, x=[np.inf, 1])
    np.testing.assert_array_equal([Z.data, y], [[2, 0], [np.nan, 2]])


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_programs_agree_with_numpy(seed):
    check_program(draw_program(seed), natively=seed % 3 == 2)
