"""Gathers and scatters, against NumPy's fancy indexing and `ufunc.at`."""

from contextlib import suppress

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import assert_canonical, dense

rng = np.random.default_rng(3)
N = 70
a = rng.integers(-4, 9, (N, N)) * (rng.random((N, N)) < 0.1) * 1.0
a[5] = 0
b = np.array([[0, 2.0, 0], [1, 0, 3]])
x, w, X = rng.random(N), rng.normal(size=200), rng.random((N, 5))
head, tail, label = rng.integers(0, N, 200), rng.integers(0, N, 200), rng.integers(0, 6, N)
p, node = rng.permutation(N), rng.integers(0, N, (30, 3))
Ke = rng.random((30, 3, 3))
DATA = {"A": sparse.csr_array(a), "B": sparse.csr_array(b), "n": N, "x": x, "w": w, "X": X}
DATA |= {"head": head, "tail": tail, "label": label, "p": p, "node": node, "Ke": Ke}


def call(source, options=None, **changes):
    """The result, which the fast entry must repeat to the bit."""
    kernel, data = snb.kernel(source, **options or {}), DATA | changes
    inputs = {name: data[name] for name in (*kernel.program.inputs, *changes)}
    first, *_, last = (kernel(**inputs) for _ in range(4))
    assert dense(first).tobytes() == dense(last).tobytes()
    assert_canonical(last)
    return last


def at(ufunc, start, shape, where, terms):
    result = np.full(shape, start)
    ufunc.at(result, where, terms)
    return result


def reach(*arrays):
    return tuple(array.max() + 1 for array in arrays)


rows, columns = np.indices((N, N))
assembled = at(np.add, 0.0, reach(node, node), (node[:, :, None], node[:, None, :]), Ke)
DENSE = {
    "y(e) = x(head(e)) - x(tail(e))": x[head] - x[tail],
    "y(i) = p(p(p(i)))": p[p[p]],
    "y(i) = x((i + 1) % len(i))": np.roll(x, -1),
    "y(i) = x(i) - sum[j](x(j)) / len(j)": x - x.mean(),
    "y(e) = Ke(e,a,0) * x(node(e,a))": (Ke[..., 0] * x[node]).sum(1),
    "y(e) = A(head(e), tail(e))": a[head, tail],
    "y(e) = A(head(e), j) * x(p(j))": a[head] @ x[p],
    "y(e) = max[i](A(i, head(e)))": a[:, head].max(0),
    "y(i) = x(argmax[j](A(i,j)))": x[a.argmax(1)],
    "y(i) = x(j) * w(i64(abs(A(i,j))))": w[abs(a).astype(int)] @ x,
    "let S(i,j) = X(i,k) * X(j,k)\ny(e) = S(head(e), tail(e))": (X @ X.T)[head, tail],
    "count(label(i)) = 1": np.bincount(label),
    "y: [n + 1]\ny(head(e)) max= w(e)": at(np.maximum, -np.inf, N + 1, head, w),
    "y(label(i)) -= A(i,j) * x(j)": -np.bincount(label, a @ x),
    "Y(head(e), f) = w(e) * X(tail(e), f)": at(
        np.add, 0.0, (*reach(head), 5), head, w[:, None] * X[tail]
    ),
    "v(2*i + 1) = x(i)": np.stack([0 * x, x], 1).ravel(),
    "h(abs(i - j)) = A(i,j)": np.bincount(abs(rows - columns).ravel(), a.ravel()),
    "let c(i) = label(i) // 2\nlet s(c(i)) = x(i)\ny(i) = s(c(i))": np.bincount(label // 2, x)[
        label // 2
    ],
}
SPARSE = {
    "Z(e,j) = A(head(e), j)": a[head],
    "Z(i,e) = A(i, head(e))": a[:, head],
    "Z(i,j) = A(p(i), p(j)) - A(i,j)": a[p][:, p] - a,
    "Z(p(i), p(j)) = A(i,j)": at(np.add, 0.0, (N, N), np.ix_(p, p), a),
    "M(label(i), j) = A(i,j)": at(np.add, 0.0, (6, N), label, a),
    "M(2 * label(i), j) min= A(i,j)": at(np.minimum, np.inf, (11, N), 2 * label, a),
    "C(label(i), label(j)) = A(i,j)": at(np.add, 0.0, (6, 6), np.ix_(label, label), a),
    "K(node(e,a), node(e,b)) = Ke(e,a,b)": assembled,
    "W: [n, n]\nW(head(e), tail(e)) min= w(e)": at(np.minimum, np.inf, (N, N), (head, tail), w),
    "D(i,i) = x(i)": np.diag(x),
    "H(i, label(i)) = 1.0": np.eye(6)[label],
    "Z(i+1, j+2) = A(i,j)": np.pad(a, ((1, 0), (2, 0))),
    "C(i * len(k) + k, j * len(l) + l) = A(i,j) * B(k,l)": np.kron(a, b),
}


CASES = [(source, "auto") for source in DENSE | SPARSE]
CASES += [(source, "any-storage-any-loop") for source in list(DENSE | SPARSE)[::3]]


@pytest.mark.parametrize("source, strategy", CASES)
def test_values_are_numpys(source, strategy):
    result, expected = call(source, {"strategy": strategy}), (DENSE | SPARSE)[source]
    assert isinstance(result, np.ndarray) == (source in DENSE)
    np.testing.assert_allclose(dense(result), expected, atol=1e-12, strict=True)


def broken(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize(
    "source, changes, words",
    [
        (
            "y(e) = x(head(e)) - x(tail(e))",
            {"head": broken(head, [41, 150], N)},
            r"head\[41\]` is 70",
        ),
        ("y(e) = x(head(e))", {"head": broken(head.astype("i1"), 7, -1)}, r"head\[7\]` is -1"),
        ("y(e) = x(head(e))", {"head": broken(head.astype("u8"), 7, 2**63)}, f"is {2**63}"),
        ("y(e) = Ke(e,a,0) * x(node(e,a))", {"node": broken(node, (9, 2), 99)}, r"node\[9, 2\]"),
        ("y(label(i)) = A(i,j)", {"label": broken(label, 5, -3)}, r"label\[5\]` is -3"),
        ("y: 6\ny(label(i)) = A(i,j)", {"label": broken(label, 5, 6)}, r"6, .* `y`, of size 6"),
        ("Z(i,e) = A(i, head(e))", {"head": broken(head, 3, 2**40)}, r"axis 1 of `A`"),
        ("y(i) = x(i) * w(p(p(i)))", {"p": broken(p, 8, N)}, r"p\[8\]` is 70"),
        ("y(e) = x(p(head(e)))", {"p": broken(p, head[9], -1)}, rf"p\[{head[9]}\]` is -1"),
        (
            "y(i) = x(j) * w(3 * p(i) + label(j) * p(i))",
            {"w": w[:9]},
            r"is \d+ at i = \d+, j = \d+",
        ),
        ("let m(e) = head(e) * 0 + 2\nZ: 70x70\nZ(i + m(0), j) = A(i,j)", {}, "is 70 at i = 68"),
        ("Z: 70x70\nZ(i+1, j) = A(i,j)", {"A": DATA["A"]}, r"`i \+ 1` is 70 at i = 69"),
    ],
)
def test_a_bad_subscript_says_where(source, changes, words):
    """Also in a row with no entries, and after good calls have earned a fast entry."""
    kernel = snb.kernel(source)
    inputs = {name: DATA[name] for name in kernel.program.inputs}
    for _ in range(3):
        with suppress(IndexError):
            kernel(**inputs)
    with pytest.raises(IndexError, match=words):
        kernel(**inputs | changes)


def test_a_bad_subscript_leaves_out_as_it_was():
    y = np.ones(N)
    with pytest.raises(IndexError):
        snb.kernel("y(head(e)) += w(e)")(y=y, head=broken(head, -1, N), w=w, out=y)
    assert (y == 1).all()


def test_a_shape_follows_the_data_from_call_to_call():
    kernel, places = snb.kernel("count(label(i)) = 1"), np.array([0, 4, 2])
    for changed in [places] * 4 + [[7, 4, 2], [0, 3, 2], [1, 4], [4]]:
        assert np.array_equal(kernel(label=np.array(changed)), np.bincount(changed))
    assert kernel(label=places[:0]).shape == (0,)


@pytest.mark.parametrize(
    "source",
    [
        "M(label(i), j) max= A(i,j)",
        "M: csr\nM(p(i), j) min= A(i,j)",
        "M(p(i), p(j)) max= A(i,j)",
        "M: csr fill=0\nM(p(i), p(j)) max= A(i,j)",
        "Z(min(i,j), max(i,j)) = A(i,j)",
        "y((i + j) % 7) = A(i,j)",
        "y(i64(10 * A(i,j)) + 1) = 1",
        "H(j, i64(A(i,j))) max= p(j)",
        "y(i64(10 * A(i,j))) = stored(A(i,j))",
        "Z(i,j) = A(p(i), p(j))",
        "y(q) = max[i](A(i, p(q)))",
        "let S(i,k) = A(i,j) * A(j,k)\nZ(q,k) = S(p(q), k)",
    ],
)
def test_work_follows_the_entries(source):
    kernel, n = snb.kernel(source), 10**5
    data = {"A": sparse.eye_array(n, format="csr"), "label": np.arange(n) % 3, "p": np.arange(n)}
    assert kernel.explain(**{name: data[name] for name in kernel.program.inputs}).cost < 100 * n


def test_a_large_scatter_runs_on_threads_and_repeats_to_the_bit():
    many, terms = rng.integers(0, 50, 10**5), rng.normal(size=10**5)
    options = {"threads": 3}
    result = call("y(head(e)) = w(e)", options, head=many, w=terms)
    np.testing.assert_allclose(result, np.bincount(many, terms))
    assert not np.array_equal(result, np.bincount(many, terms))  # each thread rounds its own part
    loop, *_ = snb.kernel("y(head(e)) = w(e)", strategy="any-storage-any-loop").explain().loops
    assert loop.kind == "for" and "write the same `y[head[e]]`" in loop.reason


def test_a_few_picked_rows_are_the_only_ones_checked():
    A = sparse.eye_array(10**5, format="csr") + sparse.eye_array(10**5, k=1, format="csr")
    A.indices[:2], A.data[:2] = [1, 0], [5, 7]  # the first row is not sorted
    kernel = snb.kernel("Z(q,j) = A(rows(q), j)")
    assert kernel.explain(A=A, rows=[3, 9]).parts[0].nest.checked_by_row == {"A"}
    for rows in [[3, 9]] * 3 + [[0, 9]]:
        assert_canonical(Z := kernel(A=A, rows=np.array(rows)))
        assert np.array_equal(Z.toarray(), A[rows].toarray())
    for row in (0, 3):
        alone = snb.kernel(f"z(j) = A({row}, j)")
        assert alone.explain(A=A).parts[0].nest.checked_by_row == {"A"}
        assert np.array_equal(alone(A=A), A[row].toarray())
    A.indices[6] = -1
    with pytest.raises(snb.SparseError, match="malformed"):
        alone(A=A)
    with pytest.raises(snb.SparseError, match="malformed"):
        kernel(A=A, rows=np.array([3, 9]))


def test_types():
    assert call("count: u8\ncount(label(i)) = 1").dtype == "u1"
    with pytest.raises(snb.SparseError, match="does not fit"):
        call("count: u8\ncount(label(i)) = 100")
    assert call("y(label(i)) += 0.5", y=np.zeros(6, "f4")).dtype == "f4"
    assert call("D(i,i) = x(i)", x=np.int8([100, 100])).dtype == "i1"
    assert call("y(0) = x(i)", x=np.int8([100, 100])).tolist() == [200]


def test_an_empty_list_is_an_index_array():
    assert call("y(e) = x(head(e))", head=[]).shape == (0,)
    assert call("y: [n]\ny(head(e)) = w(e)", n=2, head=(), w=[]).tolist() == [0, 0]


def test_a_u64_subscript_takes_signed_arithmetic():
    assert np.array_equal(call("y(i) = w(p(i) + i)", p=p.astype("u8")), w[p + np.arange(N)])
    with pytest.raises(snb.SparseError, match="does not fit"):
        call("y(i) = w(p(i) + i)", p=np.uint64([0, 2**64 - 1]))


@pytest.mark.parametrize(
    "place", ["(i + j) % 7", "(i + 3) % 99", "2 * i % 4", "max(i, j) // 4", "i // (j + 1) + 1"]
)
def test_a_shape_is_the_least_that_holds_every_subscript(place):
    i, j = np.indices(a.shape)
    places = eval(place, {"i": i, "j": j, "max": np.maximum})
    assert np.array_equal(call(f"y({place}) = A(i,j)"), np.bincount(places.ravel(), a.ravel()))


def test_a_large_sparse_index_array_is_not_made_dense():
    labels = sparse.csr_array((label + 1, (p, p[::-1])), shape=(10**6, 10**6))
    rows, columns = np.append(p, head), np.append(p[::-1], tail)
    count = call("count(L(head(e), tail(e))) = 1", L=labels, head=rows, tail=columns)
    assert np.array_equal(count, np.bincount(labels[rows, columns]))


@pytest.mark.parametrize("strategy", ["auto", "none"])
def test_a_histogram_counts_the_absent_entries(strategy):
    count = call("count(i64(abs(A(i,j)) / 2) + 1) = 1", {"strategy": strategy})
    assert np.array_equal(count, np.bincount((abs(a) / 2).astype(int).ravel() + 1))


def test_a_histogram_of_each_row_weighs_its_absent_entries():
    H = call("H(i, i64(A(i,j)) + 4) = x(i)")
    expected = at(np.add, 0.0, (N, 13), (rows, a.astype(int) + 4), x[:, None])
    np.testing.assert_allclose(H.toarray(), expected)
    assert H.nnz == np.count_nonzero(expected)


def test_an_absent_entry_is_a_subscript_like_any_other():
    kernel = snb.kernel("count: [n]\ncount(L(i,j) - shift) = 1")
    empty, full = sparse.csr_array((2, 2), dtype=int), sparse.csr_array([[1, 2], [2, 2]])
    assert kernel(L=full, shift=1, n=2).tolist() == [1, 3]
    for shift, n in (1, 2), (0, 0):
        with pytest.raises(IndexError, match=rf"`L\(i,j\) - shift` is {-shift}, .* size {n}"):
            kernel(L=empty, shift=shift, n=n)


def test_blocks_with_no_entry_hold_the_fill_like_those_with_no_term():
    places = 2 * (p // 2)
    expected = at(np.maximum, -np.inf, reach(places, places), np.ix_(places, places), a)
    M = call("M: csr fill=0\nM(p(i), p(j)) max= A(i,j)", p=places)
    assert np.array_equal(M.toarray(), np.where(np.isinf(expected), 0, expected))
    M = call("M(p(i), p(j)) max= A(i,j)", p=places)
    assert np.array_equal(M.toarray(), expected) and M.nnz < 0.85 * expected.size


def test_a_few_labels_in_a_vast_range_leave_the_identity_as_the_fill():
    M = snb.kernel("M: dcsr\nM(p(i), p(j)) max= A(i,j)")(A=sparse.eye_array(2), p=[5, 2**40])
    assert M.to_coordinates()[1].tolist() == [1, 0, 0, 1]


def test_an_assembly_keeps_the_zeros_that_cancel():
    K = call("K(head(e), tail(e)) = w(e)", head=[1, 1, 0], tail=[2, 2, 0], w=[3.0, -3, 0])
    assert K.nnz == 2 and not K.data.any()


def test_the_inverse_of_a_large_index_matrix():
    many, terms = rng.integers(0, 900, (700, 3)), rng.random((700, 3, 3))
    K = call("K(node(e,a), node(e,b)) = Ke(e,a,b)", node=many, Ke=terms)
    expected = at(np.add, 0.0, reach(many, many), (many[:, :, None], many[:, None, :]), terms)
    np.testing.assert_allclose(K.toarray(), expected)


@pytest.mark.parametrize("strategy", ["auto", "none"])
def test_rows_from_an_index_array_are_sorted_though_the_columns_rise(strategy):
    Z = call("Z: coo\nZ(p(i), i+1) = x(i)", {"strategy": strategy})
    assert np.array_equal(Z.coords[0], np.arange(N))


@pytest.mark.parametrize("dtype", ["u1", "i8", "f8"])
@pytest.mark.parametrize("fill", [np.inf, 2.5])
@pytest.mark.parametrize("format", ["dense", "csr", "csc", "bsr(2,2)"])
def test_subtracting_terms_leaves_the_declared_fill_as_it_is(format, fill, dtype):
    rows, terms = np.array([2, 0, 2]), np.array([1, 2, 4], dtype)
    kernel = snb.kernel(f"R: {format} fill={fill} 4x2\nR(rows(e), rows(e) // 2) -= terms(e)")
    expected = np.full((4, 2), fill)
    expected[0, 0], expected[2, 1] = -2, -5
    np.testing.assert_array_equal(dense(kernel(rows=rows, terms=terms)), expected)


def test_a_blocked_vector_holds_its_fill_where_no_term_lands():
    format = "(i) -> (i floordiv 2: dense, i mod 2: compressed) fill=inf"
    result = snb.kernel(f"v: {format} 4\nv(2*i + 1) = x(i)")(x=np.array([1.0, 2]))
    assert dense(result).tolist() == [np.inf, 1, np.inf, 2]
