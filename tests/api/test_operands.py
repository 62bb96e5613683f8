"""Operands as they really come, through every kind of kernel.

Each is tried on a new kernel, often enough to get a fast entry of its own, and on a kernel that has
just learnt a fast entry from tidy operands.
"""

import copy
import itertools

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense

SMALL, LARGE = 12, 3000  # the large size is shared among threads, and fills vector lanes

# The values are small integers, so that sums are exact in any order.
KERNELS = {
    "y(i) = A(i,j) * x(j)": lambda A, x: A @ x,
    "y(j) += A(i,j) * x(i)": lambda A, x: A.T @ x,
    "Z(i,j) = A(i,j) * x(j)": lambda A, x: A * x,
    "Z(i,j) = A(i,j) * A(i,j) + A(j,i) * x(j)": lambda A, x: A * A + A.T * x,
    "Z(i,j) = A(i,k) * A(k,j) * x(j)": lambda A, x: (A @ A) * x,
    "A: dcsc\ny(i) = max[j](A(i,j)) + x(i)": lambda A, x: A.max(axis=1).toarray() + x,
}


def tidy(size, kind="csr"):
    rng = np.random.default_rng(size)
    lengths = rng.choice([0, 2, 3, 20], size, p=[0.1, 0.3, 0.3, 0.3])
    rows = np.repeat(np.arange(size, dtype=np.int32), lengths)
    columns = rng.integers(size, size=len(rows), dtype=np.int32)
    A = sparse.csr_array((rng.integers(1, 4, len(rows)) * 1.0, (rows, columns)), (size, size))
    A = A.tobsr((2, 2)).sorted_indices() if kind == "bsr" else A.asformat(kind)
    return {"A": A, "x": rng.integers(-3, 4, size) * 1.0}


def arrays_in(value):
    if isinstance(value, snb.Tensor):
        return value.stored.arrays
    if not sparse.issparse(value):
        return [value] if isinstance(value, np.ndarray) else []
    if value.format in ("lil", "dok"):
        return []
    if value.format == "coo":
        return [*value.coords, value.data]
    return [getattr(value, name) for name in ("indptr", "indices", "data") if name in vars(value)]


def with_arrays(A, change):
    """The same object with other arrays, which SciPy's constructors would tidy up."""
    *indices, A.data = change(*arrays_in(A))
    if A.format == "coo":
        A.coords = tuple(indices)
    else:
        A.indptr, A.indices = indices
    return A


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


LAYOUTS = {
    "strided": lambda a: np.repeat(a, 2, axis=0)[::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "unaligned": unaligned,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "wide or narrow": lambda a: a.astype("i8" if a.dtype.kind == "i" else "f4"),
}


def disorders(A):
    """Copies of A with the same meaning, whose flags still say that they are canonical."""

    def backwards(first, second, data):
        first = first[::-1].copy() if A.format == "coo" else first
        rows = np.repeat(np.arange(len(first) - 1), np.diff(first)) if A.format != "coo" else 0
        order = np.lexsort((-np.arange(len(second)), rows + 0 * second))
        return first, second[order], data[order]

    def doubled(first, second, data):
        data = np.repeat(data, 2, axis=0)
        data[::2] += 1
        data[1::2] = -1
        return np.repeat(first, 2) if A.format == "coo" else 2 * first, np.repeat(second, 2), data

    def spare_room(first, second, data):
        return first, np.append(second, np.int32(-9)), np.concatenate([data, data[:1] * np.nan])

    for change in (backwards, doubled, spare_room)[: 2 if A.format == "coo" else 3]:
        changed = with_arrays(A.copy(), change)
        changed.has_canonical_format = True
        yield changed


def warmed(source, inputs, threads=2):
    kernel = snb.kernel(source, threads=threads)
    forget(kernel)
    for _ in range(2):
        kernel(**inputs)
    assert kernel._dispatcher.fast_entries
    return kernel


def forget(kernel):
    kernel._dispatcher.fast_entries, kernel._dispatcher.last_miss = (), None


def assert_same(result, expected):
    if sparse.issparse(expected) and not isinstance(result, np.ndarray):
        result = result.to_scipy() if isinstance(result, snb.Tensor) else result
        assert result.has_canonical_format and (result != expected).nnz == 0
    else:
        np.testing.assert_array_equal(dense(result), dense(expected))


def check(source, usual, unusual, expected):
    given = [array for value in unusual.values() for array in arrays_in(value)]
    before = copy.deepcopy(given)
    kernel = warmed(source, usual)
    results = [kernel(**unusual)]
    forget(kernel)
    results += [kernel(**unusual) for _ in range(3)]
    for result in results:
        assert_same(result, expected)
        assert isinstance(result, snb.Tensor) or all(a.flags.writeable for a in arrays_in(result))
    assert [array.tobytes() for array in given] == [array.tobytes() for array in before]
    for ones, others in itertools.combinations([given, *map(arrays_in, results)], 2):
        assert not any(np.may_share_memory(one, other) for one in ones for other in others)


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("source", KERNELS)
def test_sparse_operands(source, kind):
    for size in (SMALL, LARGE):
        usual = tidy(size, kind)
        A, x = usual.values()
        expected = KERNELS[source](A.tocsr(), x)
        for changed in (A, *disorders(A)):
            check(source, usual, {"A": changed, "x": x}, expected)
        check_corruptions(source, usual)


def check_corruptions(source, usual):
    """Arrays are damaged in place, after the kernel has found them sound."""
    kernel, size = warmed(source, usual), len(usual["x"])
    for array in arrays_in(usual["A"])[:2]:
        for at, bad in [(0, -1), (len(array) // 2, 2**31 - 1), (-1, -(2**31)), (-1, 100 * size)]:
            array[at], good = bad, array[at]
            with pytest.raises(snb.SparseError, match="`A`.* malformed"):
                kernel(**usual)
            array[at] = good
    for short in range(3):
        cut = with_arrays(
            usual["A"].copy(),
            lambda *arrays, short=short: [
                a[:-1] if n == short else a for n, a in enumerate(arrays)
            ],
        )
        with pytest.raises(snb.SparseError, match="`A`.* malformed"):
            kernel(**usual | {"A": cut})


@pytest.mark.parametrize("kind", ["csr", "coo"])
@pytest.mark.parametrize("source", [*KERNELS][::2])
def test_each_array_in_each_layout(source, kind):
    usual = tidy(SMALL, kind)
    A, x = usual.values()
    expected = KERNELS[source](A.tocsr(), x)
    for layout in LAYOUTS.values():
        check(source, usual, {"A": A, "x": layout(x)}, expected)
        for at in range(3):
            arrays = [layout(a) if n == at else a for n, a in enumerate(arrays_in(A))]
            changed = with_arrays(A.copy(), lambda *_, arrays=arrays: arrays)
            check(source, usual, {"A": changed, "x": x}, expected)


@pytest.mark.parametrize("source", [*KERNELS][:3])
def test_every_class_of_operand(source):
    usual = tidy(SMALL)
    A, x = usual.values()
    formats = ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")
    matrices = [
        family(A).asformat(f) for family in (sparse.csr_array, sparse.csr_matrix) for f in formats
    ]
    matrices += [A.toarray().tolist(), A.toarray().view(np.matrix), A.toarray("F")]
    matrices += [snb.Tensor(A, format) for format in ("csr", "coo", "dcsc", "dense")]
    for matrix in matrices:
        check(source, usual, {"A": matrix, "x": x.tolist()}, KERNELS[source](A, x))
    same = np.broadcast_to(2.0, SMALL)
    check(source, usual, {"A": A, "x": same}, KERNELS[source](A, same.copy()))


@pytest.mark.parametrize("block", [(1, 1), (1, 3), (2, 1)])
def test_blocks_one_element_high_or_wide(block):
    A, x = tidy(SMALL).values()
    for source in [*KERNELS][:3]:
        assert_same(snb.kernel(source)(A=A.tobsr(block), x=x), KERNELS[source](A, x))


@pytest.mark.parametrize("source", [*KERNELS][:5])
def test_no_entries_and_no_rows(source):
    for size in (SMALL, 0):
        A, x = sparse.csr_array((size, size)), np.ones(size)
        check(source, tidy(SMALL), {"A": A, "x": x}, KERNELS[source](A, x))


@pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
def test_stored_zeros_meet_nan_and_infinity_but_absent_entries_do_not(kind):
    source = "y(i) = A(i,j) * x(j)"
    for size in (SMALL, LARGE):
        A, x = tidy(size, kind).values()
        A.data[::7], x[[0, 5, -1]] = 0, [np.nan, np.inf, -np.inf]
        check(source, tidy(size, kind), {"A": A, "x": x}, A @ x)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dcsr", "bsr(2,2)", "dense"])
def test_a_copy_is_a_copy(format):
    source = f"Z: {format}\nZ(i,j) = A(i,j)"
    for kind in ("csr", "coo", "bsr"):
        A = tidy(SMALL, kind)["A"]
        for operand in (A, snb.Tensor(A)):
            check(source, {"A": A}, {"A": operand}, A.toarray())


def test_results_share_nothing_with_each_other():
    kernel, A = snb.kernel("B(i,j) = A(i,j)\nC(i,j) = B(i,j)\nD(j,i) = C(i,j)"), tidy(SMALL)["A"]
    for _ in range(3):
        arrays = [array for result in kernel(A=A) for array in arrays_in(result)]
        assert not any(np.may_share_memory(*pair) for pair in itertools.combinations(arrays, 2))


def test_integer_division_by_zero_is_numpys():
    a = np.tile([7, -7, 0, -(2**63), -(2**63)], LARGE * 4)
    b = np.tile([0, 0, 0, -1, 0], LARGE * 4)
    with np.errstate(all="ignore"):
        expected = a // b + a % b
    check("y(i) = a(i) // b(i) + a(i) % b(i)", {"a": a, "b": b + 5}, {"a": a, "b": b}, expected)


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_out_may_overlap_an_input(size):
    A, x = tidy(size).values()
    kernel = warmed("y(i) += A(i,j) * x(j)", {"A": A, "x": x, "y": x})
    for view in (lambda: x, lambda: x[::-1], lambda: A.data[:size]):
        expected = x + A @ x
        np.testing.assert_array_equal(kernel(A=A, x=x, y=x, out=view()), expected)
        np.testing.assert_array_equal(view(), expected)


@pytest.mark.parametrize("source", [*KERNELS][::2])
def test_masked_and_object_arrays_are_refused(source):
    usual = tidy(SMALL)
    kernel = warmed(source, usual)
    for spoil in (np.ma.array, lambda a: a.astype(object), lambda a: a[:, None], lambda a: None):
        A = with_arrays(usual["A"].copy(), lambda *a, spoil=spoil: (*a[:2], spoil(a[2])))
        for name, value in {"A": A, "x": spoil(usual["x"])}.items():
            with pytest.raises(snb.SparseError, match=f"`{name}`"):
                kernel(**usual | {name: value})


def test_einsum_and_tensor_take_the_same_operands():
    for kind in ("csr", "coo", "bsr"):
        A, x = tidy(SMALL, kind).values()
        for changed in disorders(A):
            assert_same(snb.einsum("ij,j->i", changed, unaligned(x)), A @ x)
            assert_same(snb.Tensor(changed), A)
        arrays_in(A)[1][0] = SMALL
        for call in (lambda A=A, x=x: snb.einsum("ij,j->i", A, x), lambda A=A: snb.Tensor(A)):
            with pytest.raises(snb.SparseError, match="malformed"):
                call()


def test_a_fast_entry_minds_blocks_and_index_widths():
    kernel = warmed("Z: bsr(2,2)\nZ(i,j) = x(i) * x(j)", {"x": np.ones(4)})
    with pytest.raises(snb.SparseError, match="divide"):
        kernel(x=np.ones(5))
    kernel = warmed("Z: csr crd=8\nZ(i,j) = A(i,j) + A(j,i)", {"A": tidy(SMALL)["A"]})
    with pytest.raises(snb.SparseError, match="crd=8"):
        kernel(A=tidy(LARGE)["A"])


def test_a_fast_entry_tells_fills_apart():
    def tensor(fill):
        return snb.Tensor(sparse.csr_array([[1.0, 0]]), f"csr fill={fill}")

    kernel = warmed("Z: dense\nZ(i,j) = 1 / exp(A(i,j))", {"A": tensor(1)})
    for fill in (2, "inf", "nan", 1):
        np.testing.assert_allclose(kernel(A=tensor(fill)), 1 / np.exp([[1, float(fill)]]))
