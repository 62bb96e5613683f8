"""Past a limit comes a clear refusal. Just below it, a kernel compiles."""

import sys
from functools import reduce

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense

A = sparse.csr_array(np.array([[0, 0.5, 0], [0, 0, 1], [0.5, -1, 0]]))
x = np.array([1.0, 2.0, 3.0])


@pytest.fixture(autouse=True)
def pythons_own_recursion_limit():
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    yield
    assert sys.getrecursionlimit() == 1000
    sys.setrecursionlimit(limit)


def nested(template, depth, innermost):
    return reduce(lambda text, n: template.format(text, n, n + 1), range(depth), innermost)


def indices(count):
    return ",".join(f"i{n}" for n in range(count))


@pytest.mark.parametrize(
    "source, words",
    [
        ("t = 1 #" + "x" * 65530, "64 KiB"),
        ("t = 1 #" + "é" * 40000, "64 KiB"),
        ("y(i) = " + nested("({})", 101, "x(i)"), "100 deep"),
        ("t = " + "(" * 60000, "100 deep"),
        ("t = " + "-" * 60000, "100 deep"),
        ("t = " + "x(" * 30000, "100 deep"),
        ("t = " + "2**" * 20000 + "2", "100 deep"),
        ("t = " + "a<a|a^a&a+a*(" * 5000, "100 deep"),
        ("t = a" + "+a" * 30000, "400 operators"),
        ("y(i) = x(i)" + "+x(i)" * 64, "65 tensor accesses"),
        (f"t = T({indices(13)})", "limit is 12"),
        ("t = " + "*".join(f"T(a{n},b{n},c{n})" for n in range(43)), "129 indices"),
        ("t = 9**9**9**9", "cannot be computed"),
        ("t = " + "9" * 60000, "too large"),
        ("A: csr" + " " * 60000 + "x\nt = A(i,j)", "not a format"),
        ("(\n" * 30000, "result's name"),
    ],
    ids=lambda value: value[:20],
)
def test_refused(source, words):
    with pytest.raises(snb.SparseError, match=words) as caught:
        snb.kernel(source).explain()
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize(
    "expression, expected",
    [
        (nested("({})", 100, "x(i)"), x),
        (nested("abs({})", 100, "x(i)"), x),
        (nested("(1 + 1 * {})", 100, "x(i)"), x + 100),
        ("x(i)" + " + 1" * 399, x + 399),
        (" + ".join(["A(i,j) * x(j)"] * 32), 32 * (A @ x)),
        (" + ".join(["sum[j](x(j))"] * 63) + " + x(i)", 63 * x.sum() + x),
        ("x(i) #".ljust(65536 - len("y(i) = ")), x),
    ],
    ids=lambda value: str(value)[:20],
)
def test_accepted(expression, expected):
    kernel = snb.kernel(f"y(i) = {expression}")
    np.testing.assert_allclose(kernel(**{n: globals()[n] for n in kernel.program.inputs}), expected)


def test_a_long_chain_is_summed_one_index_at_a_time():
    chain = " * ".join(f"A(i{n},i{n + 1})" for n in range(24))
    compilation = snb.kernel(f"y(i0) = {chain} * x(i24)").explain(A=A, x=x)
    assert max(len(path) for part in compilation.parts for path, _ in part.nest.loop_paths()) <= 3


def test_nested_maxima_do_not_multiply_their_loops():
    source = "y(i8) = " + nested("max[i{1}](A(i{2},i{1}) * {0})", 8, "x(i0)")
    expected = reduce(lambda y, _: (A.toarray() * y).max(axis=1), range(8), x)
    np.testing.assert_allclose(snb.kernel(source)(A=A, x=x), expected)


def test_a_tall_expression_into_a_sparse_result():
    Z = snb.kernel("Z: csr\nZ(i,j) = A(i,j)" + " + a" * 399)(A=A, a=1.0)
    assert np.array_equal(Z.toarray(), A.toarray() + 399)


def test_rank_twelve():
    T = np.random.default_rng(0).integers(2, size=(2,) * 12)
    backwards = ",".join(reversed(indices(12).split(",")))
    kernel = snb.kernel(f"T: csf\nZ({backwards}) = T({indices(12)})")
    assert np.array_equal(dense(kernel(T=T)), T.T)
    with pytest.raises(snb.SparseError, match="`T`.*limit is 12"):
        kernel(T=T[None])


def test_thousands_of_statements():
    source = "".join(f"t{n + 1} = t{n} + 1\n" for n in range(3000))
    assert len(snb.kernel(source).program.results) == 3000


def test_a_result_that_cannot_fit():
    A = sparse.eye_array(10**6, format="csr")
    with pytest.raises(snb.SparseError, match=r"(?s)`Z` would take 8 TB.*`Z: dcsr fill=1\.0`"):
        snb.kernel("Z(i,j) = A(i,j) + 1")(A=A)
    assert snb.kernel("Z: dcsr fill=1.0\nZ(i,j) = A(i,j) + 1")(A=A).nnz == 10**6
