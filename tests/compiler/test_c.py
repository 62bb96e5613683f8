"""The C that `text("c")` gives, built with gcc. SPARSENB_KERNELS sets how many random cases."""

import copy
import os
import re

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.c_files import build, call_kernel, call_loops
from tests.kernels import assert_canonical, dense
from tests.loop_nests import assert_same, outcome, python_function
from tests.pyloops.random_functions import RandomFunction
from tests.random_kernels.checks import check
from tests.random_kernels.generator import draw_case

CASES = int(os.environ.get("SPARSENB_KERNELS", 40)) // 13
RNG = np.random.default_rng(0)
A, B = (sparse.random_array((12, 12), density=0.3, format="csr", rng=RNG) for _ in range(2))
X, AT, PRODUCT = RNG.random(12), np.arange(12)[::-1], (A @ B).toarray()
LARGEST = PRODUCT * (PRODUCT.max(axis=1, keepdims=True) == PRODUCT)


@pytest.mark.parametrize(
    ("source", "inputs", "expected"),
    [
        ("y(j) = A(i,j) * x(i)", {"A": A, "x": X}, A.T @ X),
        ("C(i,k) = A(i,j) * B(k,j)", {"A": A, "B": B}, A @ B.T),
        ("C: bsr(2,3)\nC(i,j) = A(i,j) * 1j + B(j,i)", {"A": A, "B": B}, A * 1j + B.T),
        ("M(at(i), j) = A(i,j) * x(at(j))", {"A": A, "x": X, "at": AT}, (A * X[AT]).tocsr()[AT]),
        ("T(i,j) = top[j](sum[k](A(i,k) * B(k,j)), 1)", {"A": A, "B": B}, LARGEST),
        ("y(i) = x(i+k) * w(k)", {"x": X, "w": X[:3]}, np.correlate(X, X[:3])),
    ],
)
def test_a_kernel_gives_scipys_values(source, inputs, expected):
    result = call_kernel(snb.kernel(source), inputs)
    assert_canonical(result)
    np.testing.assert_allclose(dense(result), dense(expected))


@pytest.mark.parametrize("seed", range(CASES))
def test_random_kernels_give_numpys_values(seed):
    check(draw_case(seed), call_kernel)


@pytest.mark.parametrize("seed", range(CASES))
def test_random_loops_give_pythons_values(seed):
    drawn = RandomFunction(seed)
    ours, theirs = drawn.arguments(seed), copy.deepcopy(drawn.arguments(seed))
    function, expected = snb.loops(drawn.source), outcome(python_function(drawn.source), theirs)
    results = outcome(lambda *arguments: call_loops(function, *arguments), ours)
    assert isinstance(results, Exception) == isinstance(expected, Exception)
    if not isinstance(expected, Exception):
        assert_same(ours, theirs)
        _, returns = function._compile(function._signature(ours, set()))
        assert_same(returns.read(tuple(results)), expected)


@pytest.mark.parametrize(
    ("strategy", "pragmas"),
    [
        ("none", []),
        ("dense-outer-loop", ["parallel for schedule(guided)"]),
        ("any-storage-any-loop", ["parallel for schedule(guided)", "simd reduction(+:sum)"]),
    ],
)
def test_pragmas_follow_the_strategy(strategy, pragmas):
    kernel = snb.kernel("A: csr\ny(i) = A(i,j) * x(j)", strategy=strategy)
    text = kernel.explain().text("c")
    assert re.findall("#pragma omp (.*)", text) == pragmas
    assert "sum += A_values[pA] * x[j];" in text


def test_it_also_builds_without_openmp():
    result = call_kernel(snb.kernel("C(i,k) = A(i,j) * B(j,k)"), {"A": A, "B": B}, "-fno-openmp")
    np.testing.assert_allclose(dense(result), dense(A @ B))


@pytest.mark.parametrize(
    ("term", "words"),
    [("b(i)", "the sizes of i match"), ("b(i+1)", "a subscript of b is in range")],
)
def test_sizes_that_do_not_fit_are_refused(term, words):
    kernel = snb.kernel(f"y(i) = a(i) + {term}")
    compilation = kernel.explain(a=X, b=X)
    kernel.explain = lambda **inputs: compilation
    with pytest.raises(snb.SparseError, match=words):
        call_kernel(kernel, {"a": X, "b": X[:5]})


def test_a_product_that_overflows_is_computed_as_written():
    inputs = {"a": np.full(70, 1e-300), "b": np.ones(70), "c": np.full(70, 1e308)}
    kernel = snb.kernel("y(i) = a(i) * b(j) * c(j)")
    assert "as_written" in kernel.explain(**inputs).text("c")
    np.testing.assert_allclose(call_kernel(kernel, inputs), 70e8)


def test_no_name_or_comment_breaks_the_file():
    source = "# */ /* ??/\nerror(t) = double(t) * I(t) + α(t) - free(t) * y_out(t)"
    inputs = dict.fromkeys(["double", "I", "α", "free", "y_out"], X * 1j)
    np.testing.assert_allclose(call_kernel(snb.kernel(source), inputs), X * 1j)
    build(snb.loops("def exp(int8_t, done):\n    int8_t[0] = done").explain().text("c"))


def test_a_check_that_fails_in_a_parallel_loop_is_returned():
    source = "def f(y, x, at):\n    for i in range(len(y)):\n        y[i] = x[at[i]]"
    y, at = np.zeros(4), np.array([3, 2, 1, 0])
    call_loops(snb.loops(source), y, X[::2], at)
    assert list(y) == list(X[::2][at])
    with pytest.raises(snb.SparseError, match="a subscript of x is out of range"):
        call_loops(snb.loops(source), y, X, at + 9)


def test_integers_wrap_and_a_parallel_maximum_keeps_a_nan():
    values = np.array([2**62, 2**62, 2**62, 5])
    assert call_kernel(snb.kernel("s = v(i)"), {"v": values}) == values.sum()
    assert np.isnan(call_kernel(snb.kernel("s = max[i](x(i))"), {"x": np.append(X, np.nan)}))


def test_threads_agree_on_the_first_of_equal_extremes():
    x = np.tile([1, 5, 2, 5, 0.5, 2.5], 50)
    assert call_kernel(snb.kernel("t = argmax[i](x(i))"), {"x": x}) == 1
