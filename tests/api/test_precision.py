"""Defaults that keep an answer as good as the statement as written: grouping, types and casts."""

from math import fsum, prod

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense


def run(source, **inputs):
    kernel = snb.kernel(source)
    results = [kernel(**inputs) for _ in range(3)]  # the last takes the fast entry
    assert_array_equal(dense(results[0]), dense(results[-1]))
    return results[-1]


@pytest.mark.parametrize(
    "term, written",
    [
        ("(e(j) + v(i)) + T(i,j)", lambda e, v, T: (e + v[:, None]) + T),
        ("e(j) + v(i) + T(i,0)", lambda e, v, T: e + v[:, None] + T[:, :1]),
        ("T(0,j) + (e(j) + v(i))", lambda e, v, T: T[0] + (e + v[:, None])),
    ],
)
def test_a_maximum_is_one_of_its_terms(term, written):
    e, v, T = (np.log(np.random.default_rng(0).random(n)) for n in (200, 200, (200, 200)))
    best = run(f"best(j) = max[i]({term})", e=e, v=v, T=T)
    assert_array_equal(best, written(e, v, T).max(axis=0))


@pytest.mark.parametrize("scale", [1e20, 1e-25])
def test_a_scaled_norm_stays_in_range(scale):
    x, s = np.float32([3 * scale, 4 * scale]), np.float32(4 * scale)
    norm = run("t = s * sqrt(sum[i]((x(i)/s) * (x(i)/s)))", x=x, s=s)
    assert_allclose(norm, 5 * scale, rtol=1e-6)


def test_a_mean_of_huge_values():
    assert_allclose(run("t = sum[i](x(i) / n)", x=np.full(1000, 1e306), n=1000), 1e306)


def test_brackets_keep_their_terms_together():
    A, b, x = np.array([[1e20]]), np.array([-1e20]), np.ones(1)
    assert run("y(i) = (A(i,j) * x(j) + b(i)) + x(j) * x(j)", A=A, b=b, x=x) == 1


@pytest.mark.parametrize(
    "scales, dtype",
    [
        ((1e-300, 1e200, 1e200), "f8"),
        ((1e200, 1e-200, 1e-200), "f8"),
        ((1e-300, 1e200, 1e200), "c16"),
        ((1e-30, 1e25, 1e25), "f4"),
        ((1e30, 1e-25, 1e-25), "f4"),
    ],
)
@pytest.mark.parametrize("has_nan", [False, True])
def test_a_regrouped_chain_is_as_good_as_the_written_one(scales, dtype, has_nan):
    rng = np.random.default_rng(0)
    A, B = (sparse.random_array((40, 40), density=0.1, rng=rng, format="csr") for _ in "AB")
    A, B, x = ((u * s).astype(dtype) for u, s in zip((A, B, rng.normal(size=40)), scales))
    A.data[0] = np.nan if has_nan else A.data[0]
    y = run("y(i) = A(i,j) * B(j,k) * x(k)", A=A, B=B, x=x)
    assert_allclose(y, (A @ B) @ x, rtol=1e-4)
    assert np.count_nonzero(y) > 30


def test_a_regrouped_product_with_infinity_is_the_written_one():
    assert np.isnan(run("y(i) = u(i) * v(j)", u=[np.inf, 1], v=[2.0, -1.0])).tolist() == [1, 0]


@pytest.mark.parametrize("first", [1.0, 1e150, np.nan])
def test_regrouping_still_saves_a_loop(first):
    """As written, this has 10¹² terms."""
    u = np.ones(10**6)
    u[0] = first
    assert_allclose(run("t = u(i) * v(j)", u=u, v=np.ones(10**6)), fsum(u) * 10**6)


def test_a_later_call_may_leave_the_range():
    kernel = snb.kernel("y(i) = u(i) * v(j)")
    for _ in range(4):
        kernel(u=np.ones(1), v=np.ones(4))
    assert_allclose(kernel(u=np.array([1e-10]), v=np.full(4, 1e308)), [4e298])


@pytest.mark.parametrize("strategy", ["auto", "none"])
@pytest.mark.parametrize(
    "row, c", [([1.5, 0] * 2000, 0.5), ([1e300, 0, 0], 1e-200), ([-1e300, 0, 0, 0], -1e-150)]
)
def test_a_products_absent_part_may_be_out_of_range(strategy, row, c):
    kernel = snb.kernel("y(i) = prod[j](A(i,j) + c)", strategy=strategy)
    assert_allclose(kernel(A=sparse.csr_array([row]), c=c), np.prod(np.add(row, c)), rtol=1e-9)


LONG = 2**24 + 2**20


@pytest.mark.parametrize("strategy", ["auto", "none"])
def test_a_sum_of_ones_passes_sixteen_million(strategy):
    zeros, ones = np.zeros(LONG, np.int32), np.ones(LONG, np.float32)
    A = sparse.coo_array((ones, (np.arange(LONG, dtype=np.int32), zeros)), (LONG, 1))
    total = snb.kernel("t = sum[i,j](A(i,j)**2)", strategy=strategy, threads=1)(A=A)
    assert (total, total.dtype) == (LONG, np.float32)


def test_a_result_is_computed_in_its_declared_type():
    x = np.float32([1 + 2**-20, 3e-9, 0.1])
    wide = x.astype(float)
    assert run("s: f64\ns = x(i) * x(i)", x=x) == pytest.approx(wide @ wide, rel=1e-15)
    assert_array_equal(run("y: f64\ny(i) = x(i) * 0.1", x=x), wide * 0.1)
    assert run("y: i32\ny(i) = a(i) - b(i)", a=np.uint8([1]), b=np.uint8([3])) == -2
    assert run("y: f64\ny(i) = x(i) == 0.1", x=x).tolist() == [0, 0, 1]  # a test is not arithmetic


@pytest.mark.parametrize(
    "source, expected",
    [
        ("G(i,j) = X(k,i) * X(k,j)", np.uint64([[50_000]])),
        ("t = sum[k,i](X(k,i) ** 2)", np.uint64(50_000)),
        ("t = sum[k](abs(X(k,0) - X(0,0)) * X(k,0))", np.int64(10_000)),
        ("t = sum[k]((X(k,0) - X(0,0)) * X(k,0))", np.int64(-10_000)),
        ("t = sum[k](max(X(k,0) * X(k,0), 0) // 2)", np.uint64(25_000)),
        ("t = sum[k](sqrt(X(k,0) * X(k,0)))", np.float32(300)),
        ("t = X(k,0) * X(k,0) * 0.5", np.float64(25_000)),
        ("t = sum[k](u8(X(k,0) * X(k,0)))", np.uint64(80)),
        ("y(k) = X(k,0) * X(k,0)", np.uint8([64, 16])),
    ],
)
def test_narrow_integers_are_widened_before_they_multiply_in_a_sum(source, expected):
    assert_array_equal(run(source, X=np.uint8([[200], [100]])), expected, strict=True)


def test_einsum_keeps_numpys_types():
    X = np.uint8([[200], [100]])
    assert_array_equal(snb.einsum("ki,kj->ij", X, X), np.einsum("ki,kj->ij", X, X), strict=True)


@pytest.mark.parametrize("name", ["bool", "i8", "u16", "i64", "f32", "f64", "c64"])
def test_a_types_name_casts(name):
    A = sparse.csr_array([[0, 2.7, 0], [0.2, 0, 100.5]])
    dtype = name if name == "bool" else f"{name[0]}{int(name[1:]) // 8}"
    Z = run(f"Z(i,j) = {name}(A(i,j))", A=A)
    assert_array_equal(Z.toarray(), A.toarray().astype(dtype), strict=True)


def test_a_cast_stays_where_it_is_written():
    kernel = snb.kernel("y(i) = -i64(sum[j](A(i,j))) + f32(i)")
    assert kernel(A=np.full((2, 2), 0.75)).tolist() == [-1, 0]
    assert "-i64(sum[j](A(i,j))) + f32(i)" in kernel.explain().statements[0]
    with pytest.raises(snb.SparseError, match="inside one cast"):
        snb.kernel("t = i64(x(i) * x(i))")


@pytest.mark.parametrize(
    "source, expected",
    [
        ("y(i) = u8(i) + 1", [3, 4]),
        ("y = u8(i) * u8(i)", 13),
        ("y = max[i](u8(i))", 3),
        ("y(i) = u8(i) * u8(u8(i) - 1)", [2, 6]),
        ("u8(i) = 2 * u8(i)", [4, 6]),
    ],
)
def test_a_tensor_may_have_a_types_name(source, expected):
    assert run(source, u8=np.array([2.0, 3.0])).tolist() == expected


SEESAW = np.tile([2, 0.5], 50_000)  # every other factor alone overflows, or vanishes
SLOW_SEESAW = np.repeat([2.0**-900, 1, 1, 2.0**900, 2.0**900, 1], 40_000) ** (1 / 40_000)


@pytest.mark.parametrize("vectorize", ["auto", "any-storage-inner-loop"])
def test_a_product_of_floats_keeps_its_order(vectorize):
    product = snb.kernel("t = prod[i](x(i))", vectorize=vectorize, threads=2)
    assert product(x=SEESAW) == 1
    assert product(x=SLOW_SEESAW) == prod(SLOW_SEESAW.tolist())
    decisions = product.explain(x=SEESAW).decisions
    assert {d.topic for d in decisions if "could overflow" in d.reason} == {"parallel", "vector"}


def test_a_parallel_product_in_a_loop_nest_is_redone_if_a_part_could_overflow():
    @snb.loops(parallel_reductions=True, threads=2)
    def product(x):
        p = 1.0
        for i in range(len(x)):
            p *= x[i]
        return p

    assert product.explain(SEESAW).skeleton == "parallel+reduce"
    steep = np.repeat([1.0, 2.0**-900, 2.0**900, 2.0**900], 50_000) ** (1 / 50_000)
    for x in SEESAW, steep, steep[::-1] ** -1, np.append(SEESAW, np.nan), 1 + SEESAW / 1e6:
        np.testing.assert_allclose(product(x), prod(x.tolist()), rtol=1e-10)


def test_products_keep_their_order_down_columns_and_in_merges():
    columns = snb.kernel("y(j) = prod[i](X(i,j))", order="ij", threads=2)
    assert_array_equal(columns(X=np.c_[SLOW_SEESAW, SLOW_SEESAW]), prod(SLOW_SEESAW.tolist()))
    merged = snb.kernel("a, b: compressed fill=1\nt = prod[i](a(i) * b(i))")
    assert merged(a=SEESAW, b=SEESAW) == 1


def test_a_python_loop_keeps_a_product_of_floats_in_order():
    source = "def f(x, s):\n  for i in range(len(x)):\n    s *= x[i]\n  return s"
    product = snb.loops(source, parallel_reductions=True)
    assert product(SEESAW, 1.0) == 1
    assert [loop.kind for loop in product.explain(np.arange(3), 1).loops] == ["parallel+reduce"]


NESTED_SUM = """
def f(x):
    s = x[0, 0] * 0
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            if x[i, j] != 7:
                s += x[i, j]
    return s
"""


@pytest.mark.parametrize("dtype, max_nested", [("f4", None), ("c8", None), ("f4", 1), ("f4", 0)])
def test_a_regrouped_python_sum_keeps_a_wide_total(dtype, max_nested):
    total = snb.loops(NESTED_SUM, parallel_reductions=True, max_nested=max_nested, threads=1)
    for shape in (2, 500_000), (500_000, 2):
        x = np.full(shape, 0.1, dtype)
        assert total(x).dtype == dtype
        assert_allclose(total(x), x.sum(dtype="c16"), rtol=2e-7)


def test_a_python_sum_in_order_keeps_its_bits():
    x = np.full((2, 50_000), 0.1, "f4")
    assert snb.loops(NESTED_SUM)(x) == np.cumsum(x)[-1] != x.sum()
