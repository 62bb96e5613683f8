"""`argmax`, `argmin`, `mean`, `top` and the newer functions, against NumPy and SciPy."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import sparsenb as snb
from sparsenb.ir.interpreter.running import interpret
from sparsenb.planning.plan import Nest, steps_of
from tests.kernels import assert_canonical, dense, interpreted, stored_mask

rng = np.random.default_rng(0)
# Few values, so that most rows have ties, and rows of every kind of gap.
D = rng.integers(-3, 3, (12, 14)) * (rng.random((12, 14)) < 0.6) * 1.0
D[0], D[1], D[2, :5], D[2, 5:], D[3, :-1], D[3, -1] = 0, -1, -2, 0, -1, 0
WITH_NAN = np.where(rng.random(D.shape) < 0.08, np.nan, D)
x = rng.integers(-2, 3, 14) * 1.0
GIVEN = {"A": sparse.csr_array(D), "N": sparse.csr_array(WITH_NAN), "D": D, "x": x, "k": 3}


def run(source, call=lambda kernel, inputs: interpreted(kernel, "vectorized", inputs), **options):
    kernel = snb.kernel(source, **options)
    return call(kernel, {name: GIVEN[name] for name in kernel.program.inputs})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("y(i) = argmax[j](N(i,j))", WITH_NAN.argmax(1)),
        ("y(j) = argmin[i](N(i,j))", WITH_NAN.argmin(0)),
        ("y(i) = argmin[j](abs(A(i,j)))", abs(D).argmin(1)),
        ("y(i) = argmax[j](A(i,j) < 0)", (D < 0).argmax(1)),
        ("A: bsr(2,2)\ny(i) = argmax[j](A(i,j))", D.argmax(1)),
        ("D: csr fill=-inf\ny(i) = argmax[j](D(i,j))", D.argmax(1)),
        ("t = argmin[j,i](abs(A(i,j)))", abs(D).T.argmin()),
        ("t = argmax[i,j](A(i,j) - D(i,0))", (D - D[:, :1]).argmax()),
        ("y(i) = argmin[l](sum[j](A(i,j) * A(l,j)))", (D @ D.T).argmin(1)),
        ("y(i) = mean[j](A(i,j) > 0)", (D > 0).mean(1)),
        ("let m(j) = mean[i](A(i,j))\nv(j) = mean[i]((A(i,j) - m(j)) ** 2)", D.var(0)),
    ],
)
def test_reductions_count_absent_entries(source, expected):
    result = run(source, strategy="any-storage-any-loop")
    assert result.dtype == expected.dtype
    assert_allclose(result, expected)


def test_the_first_of_equals_wins_on_threads_and_lanes():
    kernel, values = snb.kernel("t = argmax[i](x(i))", threads=2), np.zeros(400_003)
    assert kernel.explain(x=values).skeleton == "parallel+reduce"
    for places, value in (([400_002], 1), ([300_001, 199_999, 200_018], 1), ([399_000, 9], np.nan)):
        values[places] = value
        assert kernel(x=values) == min(places)
    assert kernel(x=np.full(400_003, -np.inf)) == 0


def test_places_cost_the_stored_entries():
    n = 10**6
    A = sparse.diags_array([rng.integers(-4, 4, n) * 1.0], offsets=[0], format="csr")
    shift = rng.integers(1, 9, n) * 1.0
    kernel = snb.kernel("y(i) = argmax[j](A(i,j) + x(j))")
    rows = [*range(5), shift.argmax()]
    assert_array_equal(kernel(A=A, x=shift)[rows], (A[rows] + shift).argmax(1))
    vast = snb.Tensor.from_coordinates([[7] * 3, [0, 1, 2**39]], [2.0, 1, 3], (2**40,) * 2, "dcsr")
    found = snb.kernel("y: compressed\ny(i) = argmin[j](A(i,j))")(A=vast)
    (rows,), places = found.to_coordinates()
    assert (rows.tolist(), places.tolist()) == ([7], [2])


def largest(values, stored, count):
    """Which stored entries of each row are among its largest. NumPy sorts NaN last."""
    order = np.lexsort((-values, ~np.isnan(values), ~stored))
    return stored & (order.argsort() < count)


S, PAIRS = D @ D.T, abs(D) @ abs(D).T > 0
PRODUCT = "let S(i,l) = A(i,j) * A(l,j)\n"


@pytest.mark.parametrize(
    ("source", "values", "kept"),
    [
        ("Z(i,j) = top[j](N(i,j), k)", WITH_NAN, largest(WITH_NAN, WITH_NAN != 0, 3)),
        ("Z(i,j) = top[i](A(i,j), 2)", D, largest(D.T, D.T != 0, 2).T),
        ("Z(i,j) = top[j](D(i,j), 9)", D, largest(D, D == D, 9)),
        ("Z(i,j) = top[j](A(i,j), 0)", D, D != D),
        ("Z(i,j) = 2 * top[j](A(i,j), 99)", 2 * D, D != 0),
        ("z(i) = top[i](sum[j](A(i,j)), 6)", D.sum(1), largest(D.sum(1), np.ones(12, bool), 6)),
        ("z(j) = top[j](x(j), 5)", x, largest(x, x == x, 5)),
        (PRODUCT + "Z(i,l) = top[l](S(i,l), 4)", S, largest(S, PAIRS, 4)),
        (
            PRODUCT + "Z(i,l) = top[l](where(i != l, S(i,l), 0), 4)",
            S,
            largest(S, PAIRS & ~np.eye(12, dtype=bool), 4),
        ),
    ],
)
def test_top_keeps_the_largest_entries(source, values, kept):
    result = run(source)
    assert_canonical(result)
    assert_array_equal(stored_mask(result), kept)
    assert_array_equal(dense(result), np.where(kept, values, 0))


@pytest.mark.parametrize("term", ["X(i,j)", "sum[l](E(i,l) * X(l,j))"])
def test_top_cuts_long_rows_many_times(term):
    rising, few = np.arange(3000.0) + 1, rng.integers(1, 4, 3000)
    nans = np.where(rng.random(3000) < 0.01, np.nan, rising)
    X = np.stack([rising, rising[::-1], rng.permutation(rising), few, nans, rising - np.inf])
    kernel = snb.kernel(f"Z(i,j) = top[j]({term}, k)")
    given = {"X": sparse.csr_array(X), "E": sparse.eye_array(len(X), format="csr")}
    for count in (1, 20, 700, 2999):
        Z = kernel(k=count, **{name: given[name] for name in given if f"{name}(" in term})
        assert_canonical(Z)
        assert_array_equal(Z.toarray(), np.where(largest(X, X != 0, count), X, 0))


def test_top_takes_linear_time_on_a_periodic_row():
    x, loads = np.arange(400.0) % 100, []

    def observe(op, environment):
        loads.append(op.name == "load")

    kernel = snb.kernel("z(j) = top[j](x(j), 200)")
    with mock.patch("tests.kernels.interpret", partial(interpret, observer=observe)):
        z = interpreted(kernel, lambda part: [part.listed], {"x": x})
    assert_array_equal(dense(z), np.where(x >= 50, x, 0))
    assert len(x) < sum(loads) < 15 * len(x)


@pytest.mark.parametrize("format", ["csr", "coo", "dense"])
@pytest.mark.parametrize("term", ["S(i,l)", "S(l,i) / x(l)", "exp(S(i,l)) * S(i,l)"])
def test_top_never_forms_a_product(format, term):
    kernel = snb.kernel(f"A: {format}\n{PRODUCT}Z(i,l) = top[l]({term}, 4)")
    steps = steps_of(
        kernel.explain(A=np.eye(300), **{"x": np.ones(300)} if "x(" in term else {}).plan
    )
    products = [s for s in steps if isinstance(s, Nest) and len(set(s.target.indices)) == 2]
    assert [nest.name for nest in products if not nest.name.startswith("A_")] == ["Z"]


def test_functions_agree_with_numpy_and_scipy():
    values = np.array([-800, -2.5, -0.5, 0, 0.5, 1.5, 1000, np.inf, np.nan])
    expected = {name: getattr(np, name) for name in ("log2", "log10", "round", "isnan", "isinf")}
    expected |= {"sigmoid": special.expit, "relu": lambda v: np.maximum(v, 0)}
    results = snb.kernel("\n".join(f"{name}_(i) = {name}(x(i))" for name in expected))(x=values)
    for function, result in zip(expected.values(), results):
        with np.errstate(all="ignore"):
            assert_allclose(result, function(values), rtol=1e-15)
    assert run("Z(i,j) = relu(A(i,j))").nnz == (D > 0).sum()


def test_new_words_still_name_tensors():
    source = "y[i] = mean[i] + top[i] * argmax(i) - round(i) + relu(x(i))"
    names = "mean", "top", "argmax", "round", "x"
    result = snb.kernel(source)(**dict.fromkeys(names, x))
    assert_array_equal(result, x * x + np.maximum(x, 0))
    centred = snb.kernel("y(i) = x(i) - mean(label(i))")(x=[1, 5], mean=[2, 3], label=[1, 0])
    assert centred.tolist() == [-2, 3]


@pytest.mark.parametrize(
    ("source", "inputs", "message"),
    [
        ("t = argmax[i](x(i))", {"x": x[:0]}, "no maximum"),
        ("z(i) = top[i](x(i), k)", {"x": x, "k": -1}, "cannot be negative"),
        ("z(i) = top[i](x(i), 2.5)", {"x": x}, "one integer"),
        ("y(i) = mean(A(i,j))", {}, "needs its indices"),
        ("z(i) = top(x(i), 2)", {}, "needs its indices"),
        ("z(i) = top[i](x(i))", {}, "an expression and a count"),
        ("z(i) = top[j](x(i), 2)", {}, "nothing to rank"),
        ("Z(i,l) = top[l](A(i,j) * A(l,j), 2)", {}, r"top\[l\]\(sum\[j\]"),
        ("t = argmax[i,j](A(i,j))", {"A": sparse.coo_array((2**40, 2**40))}, "64 bits"),
    ],
)
def test_mistakes_are_named(source, inputs, message):
    with pytest.raises(snb.SparseError, match=message):
        snb.kernel(source)(**inputs)


def test_k_means_finds_planted_clusters():
    """Each cluster draws its words from a third of the vocabulary."""
    planted = np.arange(600) % 3
    words = 100 * planted[:, None] + rng.integers(0, 100, (600, 20))
    X = sparse.csr_array((rng.random(words.size), (np.arange(600).repeat(20), words.ravel())))
    step = snb.kernel("""
        label(i) = argmin[c](sum[j]((X(i,j) - C(c,j)) ** 2))
        let size(label(i)) = 1
        let total(label(i), j) = X(i,j)
        C: dense
        C(c,j) = total(c,j) / size(c)
    """)
    points = X.toarray()
    C = expected = points[:3]
    for _ in range(4):
        label, C = step(X=X, C=C)
    for _ in range(4):
        nearest = ((points[:, None] - expected) ** 2).sum(2).argmin(1)
        expected = np.array([points[nearest == c].mean(0) for c in range(3)])
    assert_array_equal(label, planted)
    assert_allclose(C, expected)
