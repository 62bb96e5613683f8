"""Conditions as loop bounds, and reversed subscripts. SPARSENB_KERNELS sets how many are random."""

import os
import re
from random import Random

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb

KERNELS = int(os.environ.get("SPARSENB_KERNELS", 6))

CONDITIONS = [
    *("i == j", "i != j", "j == i + w", "2*j == i - 1", "i + j == 6", "i == 3*j", "-j == w - i"),
    *("i > j", "j <= i + w", "3*j < i", "j >= 2", "i == 0", "j == 1", "i >= 2*j - w"),
    *("abs(i - j) <= 2", "abs(j - i) < w", "abs(i - j) > 1", "abs(2*i - j) <= r", "j < r * i"),
    *("j == p(i)", "q(j) == i", "j < p(i)", "abs(j - p(i)) <= 1", "j == (i + 1) % 5"),
    *("i // 2 == j // 2", "i // w == j // w", "abs(i - j) == 1", "j == sum[k](K(i,k))"),
    *("abs(i - j) == w", "(j // 2 == i) & (j % 2 == p(i))", "(j // w == p(i)) & (i == j % w)"),
]
TERMS = [
    *(
        "{c}",
        "{c} * X(i,j)",
        "where({c}, A(i,j), 0)",
        "where({c}, 0, X(i,j))",
        "{c} * u(j)",
        "{c} * x(j)",
    ),
    *("A(i,j) + {c}", "(A(i,j) - 2 * {c}) * x(j)", "{c} * x(j) - {d} * 3", "{c} * X(i,j) * {d}"),
    *("where({c}, X(i,j), A(i,j))", "where({c}, X(i,j), -1)", "(A(i,j) + {c} - 1) ** 2"),
    *("{c} * sum[k](K(i,k) * L(j,k))", "(A(i,j) > r) + 2 * {c}", "max(A(i,j), {c} * B(i,j))"),
    *("A(i,j) * {c} + B(i,j) * {d}", "A(i, 6 - j) + {c} * B(i,j)", "A(5 - i, j) * B(i, 6 - j)"),
]
STATEMENTS = {
    "Z(i,j) = {}": lambda terms: terms,
    "Z(i) = sum[j]({})": lambda terms: terms.sum(1),
    "Z(j) = sum[i]({})": lambda terms: terms.sum(0),
    "Z(i) = max[j]({})": lambda terms: terms.max(1),
    "Z(j) = min[i]({})": lambda terms: terms.min(0),
    "Z = sum[i,j]({})": lambda terms: terms.sum(),
    "let T(i,j) = 1.0 * ({})\nZ(i) = sum[j](T(i,j)) * max[j](T(i,j))": (
        lambda terms: terms.sum(1) * terms.max(1)
    ),
    "Z(i) = sum[j]({0}) - 2 * sum[j](({0}) ** 2)": lambda terms: (terms - 2 * terms**2).sum(1),
    "Z(i,f) = sum[j](({}) * L(j,f))": None,
}
FORMATS = ["csr", "csr", "csc", "dcsr", "coo", "dense", "bsr(2,1)"]


def draw_condition(random):
    a, b = random.sample(CONDITIONS, 2)
    forms = [
        "({})",
        "({})",
        "({})",
        "(({}) & ({}))",
        "(({}) | ({}))",
        "(~({}))",
        "(~(({}) | ({})))",
    ]
    return random.choice(forms).format(a, b)


def draw_operands(rng):
    """Small whole numbers, so that every grouping gives the same bits."""
    A, B, X = rng.integers(-3, 4, (3, 6, 7)) * 1.0
    return {
        "A": A * (rng.random(A.shape) < 0.4),
        "B": B * (rng.random(A.shape) < 0.4),
        "X": X,
        "K": rng.integers(0, 3, (6, 2)),
        "L": rng.integers(-2, 3, (7, 2)) * 1.0,
        "x": X[0],
        "u": A[0] * (B[0] > 0),
        "rows": np.zeros(6),
        "columns": np.zeros(7),
        "p": rng.integers(-1, 9, 6).astype(rng.choice(["i1", "i4", "i8"])),
        "q": rng.integers(0, 8, 7).astype(rng.choice(["u1", "u8"])),
        "w": int(rng.choice([-2, 0, 1, 2, 3, 2**40])),
        "r": float(rng.choice([-0.5, 0.5, 1, 2.5, 1e30, np.nan])),
    }


def in_numpy(term, operands):
    """The term at every i and j, by running its text as Python."""
    i, j = np.indices((6, 7))
    text = re.sub(r"sum\[k\]\(K\(i,k\) \* L\(j,k\)\)", "(K @ L.T)", term)
    text = text.replace("sum[k](K(i,k))", "K.sum(1)[i]")
    text = re.sub(r"\b([ABXxupq])\(([^()]*)\)", r"\1[\2]", text)
    with np.errstate(all="ignore"):
        return eval(text, {"i": i, "j": j, "where": np.where, "max": np.maximum, **operands})


def as_dense(result):
    return result.toarray() if hasattr(result, "toarray") else result


@pytest.mark.parametrize("seed", range(KERNELS))
def test_random_conditions_agree_with_numpy(seed):
    random, operands = Random(seed), draw_operands(np.random.default_rng(seed))
    term = random.choice(TERMS).format(c=draw_condition(random), d=draw_condition(random))
    statement, reduced = random.choice(list(STATEMENTS.items()))
    terms = in_numpy(term, operands)
    expected = reduced(terms) if reduced else terms @ operands["L"]
    # Where nothing else gives an index its size, a factor of ones does.
    accessed = "".join(re.findall(r"\b[ABXKLxupq]\(([^()]*)\)", term))
    for index, name in (("i", "rows"), ("j", "columns")):
        if not re.search(rf"(^|,|\b){index}", accessed):
            term = f"({term}) * ({name}({index}) == 0)"
    source = statement.format(term)
    formats = {name: random.choice(FORMATS) for name in "AB" if f"{name}(" in source}
    formats |= {"u": "compressed"} if "u(" in source else {}
    if source.startswith("Z(i,j)") and random.random() < 0.7:
        formats["Z"] = random.choice(FORMATS)
    results = []
    for strategy in ("auto", random.choice(["auto", "auto", "none", "any-storage-any-loop"])):
        kernel = snb.kernel(source, formats=formats, strategy=strategy)
        results.append(kernel(**{name: operands[name] for name in kernel.program.inputs}))
        np.testing.assert_array_equal(as_dense(results[-1]), expected, f"{source} {formats}")
    assert type(results[0]) is type(results[1])
    assert getattr(results[0], "nnz", 0) == getattr(results[1], "nnz", 0), f"{source} {formats}"


N = 2**18  # a plan that visited N² coordinates could not finish
rng = np.random.default_rng(0)
picks, x = rng.integers(0, N, N), rng.integers(1, 9, N) * 1.0
A = sparse.csr_array((x, picks, np.arange(N + 1)), (N, N))
S = sparse.csr_array(rng.integers(1, 9, (500, 600)) * (rng.random((500, 600)) < 0.002))


def diagonals(*offsets):
    return sparse.diags_array([1.0] * len(offsets), offsets=offsets, shape=(N, N))


LARGE = {
    "Z(i,j) = where(abs(i - j) < w, x(i) * x(j), 0)": lambda: diagonals(-1, 0, 1) * x * x[:, None],
    "Z(p,j) = A(i,j) * (i == picks(p))": lambda: A[picks],
    "Z(i,j) = A(i,j) + (abs(i - j) == m)": lambda: A + diagonals(-N // 2, N // 2),
    "y(i) = (A(i,j) - w * (i == j)) * x(j)": lambda: A @ x - 2 * x,
    "y(i) = x(i) * sum[j]((i != j) * x(j))": lambda: x * (x.sum() - x),
    f"Z(i,j) = A(i, {N - 1} - j)": lambda: A[:, ::-1],
    "Z: 250000x360000\n"
    "Z(p,q) = S(i,j) * S(k,l) * (p == 500*i + k) * (q // 600 == j) * (q % 600 == l)": (
        lambda: sparse.kron(S, S)
    ),
}


@pytest.mark.parametrize("source", LARGE)
def test_work_follows_the_conditions(source):
    operands = {"A": A, "S": S, "x": x, "picks": picks, "w": 2, "m": N // 2}
    kernel = snb.kernel(source)
    result = kernel(**{name: operands[name] for name in kernel.program.inputs})
    expected = LARGE[source]()
    assert sparse.issparse(result) == sparse.issparse(expected)
    assert (result != expected).sum() == 0
    assert getattr(result, "nnz", 0) == getattr(expected, "nnz", 0)


@pytest.mark.parametrize("strategy", ["auto", "none"])
def test_the_widest_band_does_not_wrap(strategy):
    kernel = snb.kernel("y(i) = x(i) * sum[j]((abs(i - j) <= w) * x(j))", strategy=strategy)
    widths = 2**63 - 1, -(2**63)
    assert [kernel(x=np.ones(3), w=w).tolist() for w in widths] == [[3, 3, 3], [0, 0, 0]]


def test_a_stored_diagonal_is_shifted_before_it_is_multiplied():
    """Rows are long enough for vector lanes. Multiplied out, each would lose its small terms."""
    a = rng.integers(1, 9, (80, 70)) * (rng.random((80, 70)) < 0.6) + 2.0**53 * np.eye(80, 70)
    kernel = snb.kernel("y(i) = (A(i,j) - s * (i == j)) * x(j)")
    result = kernel(A=sparse.csr_array(a), s=2.0**53, x=x[:70])
    np.testing.assert_array_equal(result, (a - 2.0**53 * np.eye(80, 70)) @ x[:70])


@pytest.mark.parametrize("format", ["csr", "coo", "csc"])
@pytest.mark.parametrize("zero_rows", [[], [0, 7, 8, 29], range(30)])
def test_a_band_of_sums_is_computed_once_and_stores_no_zeros(format, zero_rows):
    Q, K = rng.integers(1, 4, (30, 5)).astype(float), rng.integers(1, 4, (33, 5)).astype(float)
    Q[zero_rows] = K[[row + 2 for row in zero_rows]] = 0
    source = f"S: {format}\nS(i,j) = where(abs(i - j) <= 2, sum[d](Q(i,d) * K(j,d)), 0)"
    kernel, expected = snb.kernel(source), np.triu(np.tril(Q @ K.T, 2), -2)
    result = kernel(Q=Q, K=K)
    np.testing.assert_array_equal(result.toarray(), expected)
    assert result.nnz == len(result.data) == np.count_nonzero(expected)
    assert kernel.explain(Q=Q, K=K).text("scf").count("arith.mulf") == 1
