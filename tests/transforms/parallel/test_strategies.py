"""No strategy races, each says why, and results repeat to the bit."""

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.planning.options import STRATEGIES, VECTORIZATIONS

MATVEC = "y(i) = A(i,j) * x(j)"


@pytest.fixture(scope="module")
def integers():
    """Two million entries in few rows, so that racing threads would be sure to collide."""
    rng = np.random.default_rng(0)
    array = rng.integers(1, 9, (200, 20_000)) * (rng.random((200, 20_000)) < 0.55)
    return sparse.csr_array(array.astype(float)), rng.integers(-4, 5, (20_000, 5)).astype(float)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_millions_of_entries_add_up_exactly(strategy, integers):
    A, X = integers
    runs = [
        (MATVEC, {"A": A.tocsc(), "x": X[:, 0].copy()}, A @ X[:, 0]),
        ("Y(i,k) = A(i,j) * X(j,k)", {"A": A, "X": X}, A @ X),
        ("x += A(i,j)", {"A": A}, A.sum()),
    ]
    for source, inputs, expected in runs:
        kernel = snb.kernel(source, strategy=strategy, threads=4)
        for _ in range(4):
            np.testing.assert_array_equal(kernel(**inputs), expected)


@pytest.mark.parametrize("vectorize", VECTORIZATIONS)
@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_rounding_repeats(vectorize, format):
    A = sparse.random_array((3000, 3000), density=0.03, rng=1, format=format)
    x = np.random.default_rng(2).standard_normal(3000)
    for source, expected in [(MATVEC, A @ x), ("t = x(i) * A(i,j) * x(j)", x @ A @ x)]:
        kernel = snb.kernel(source, vectorize=vectorize, threads=3)
        first = kernel(A=A, x=x)
        np.testing.assert_allclose(first, expected, atol=1e-9)
        assert all(kernel(A=A, x=x).tobytes() == first.tobytes() for _ in range(10))


@pytest.mark.parametrize("update", ["min=", "max=", "*="])
def test_private_buffers_start_from_the_identity(update):
    X = np.random.default_rng(0).choice([-1.0, 1.0], (4000, 50))
    X = X.astype(int) if update == "*=" else X  # a product of floats is never shared
    X[7, 3], X[3900, 4] = -5, 6
    kernel = snb.kernel(f"y(j) {update} X(i,j)", order="ij", threads=3)
    assert "private copy" in kernel.explain(X=X).loops[0].reason
    expected = {"min=": np.min, "max=": np.max, "*=": np.prod}[update](X, axis=0)
    np.testing.assert_array_equal(kernel(X=X), expected)


def test_a_refused_race_names_the_colliding_writes():
    compilation = snb.kernel(MATVEC, formats={"A": "csc"}, strategy=4).explain()
    assert "different values of `j` write the same `y[i]`" in compilation.loops[0].reason


def test_a_subtracted_sum_is_reduced_by_addition():
    text = (
        snb.kernel("x -= a(i)", formats={"a": "compressed"}, strategy=4).explain().text("parallel")
    )
    assert "arith.addf" in text.split("scf.reduce")[1]
    assert "arith.subf" not in text


@pytest.mark.parametrize(
    ("vectorize", "format", "outcome"),
    [
        ("none", "dense", "scalar"),
        ("dense-inner-loop", "dense", "lanes"),
        ("dense-inner-loop", "csr", "scalar"),
        ("any-storage-inner-loop", "csr", "lanes"),
        ("any-storage-inner-loop", "csc", "lanes"),
    ],
)
def test_vectorization_strategies_pick_their_loops(vectorize, format, outcome):
    kernel = snb.kernel(MATVEC, formats={"A": format}, strategy="none", vectorize=vectorize)
    assert [d.outcome for d in kernel.explain().decisions if d.topic == "vector"] == [outcome]


@pytest.mark.parametrize("width", [1, 3, 8, 17, 32, 45, 200])
def test_register_tiles_cover_every_width(width):
    rng = np.random.default_rng(width)
    A = sparse.random_array((40, 50), density=0.3, rng=rng, format="csr")
    U, X = rng.random((40, width)), rng.random((50, width))
    np.testing.assert_allclose(snb.kernel("Y(i,k) = A(i,j) * X(j,k)")(A=A, X=X), A @ X)
    sampled = snb.kernel("S(i,j) = A(i,j) * U(i,k) * X(j,k)")(A=A, U=U, X=X)
    np.testing.assert_allclose(sampled.toarray(), A.toarray() * (U @ X.T))


@pytest.mark.parametrize("density", [0.02, 0.3, 1])
def test_a_tensors_fibres_of_every_length(density):
    rng = np.random.default_rng(0)
    T, x = rng.random((5, 6, 41)) * (rng.random((5, 6, 41)) < density), rng.random(41)
    result = snb.kernel("Y: csr\nY(i,j) = T(i,j,k) * x(k)")(T=snb.Tensor(T, "csf"), x=x)
    np.testing.assert_allclose(result.toarray(), T @ x)
    assert result.nnz == T.any(axis=2).sum()
