import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sparsenb.execution.operands.taking import canonical, diagnose, take
from sparsenb.notation.program import Declaration
from sparsenb.storage.spelling import format_name, parse_format
from sparsenb.support.errors import SparseError, TooLargeError
from tests.storage.samples import densified, entries

DENSE = np.array([[1.0, 0, 0, 2], [0, 0, 0, 0], [0, 3, np.inf, 0], [4, 0, np.nan, 5]])
CUBE = np.arange(24.0).reshape(2, 3, 4)


def declaration(format, dtype=None):
    names_fill = bool(format) and format.fill != 0
    return Declaration(format, dtype=dtype and np.dtype(dtype), names_fill=names_fill)


def checked(value, text=None, dtype=None):
    """The canonical operand. Taking it must leave the value as it was, cached flags and all."""
    before = pickle.dumps(value)
    format = text and parse_format(text, np.ndim(value))
    stored = canonical("A", take("A", value, declaration(format, dtype)), 2)
    assert pickle.dumps(value) == before
    assert stored.canonical and all(array.dtype.isnative for array in stored.arrays)
    return stored


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def strided(array):
    return array.repeat(2, axis=-1)[..., ::2]


def backwards(array):
    return array[::-1].copy()[::-1]


LAYOUTS = [unaligned, read_only, swapped, strided, backwards, np.asfortranarray, np.ndarray.tolist]


@pytest.mark.parametrize("layout", [*LAYOUTS, lambda array: swapped(array.T.copy()).T])
@pytest.mark.parametrize("text", [None, "dense", "csf"])
def test_dense_layouts(layout, text):
    assert_array_equal(densified(checked(layout(CUBE), text)), CUBE, strict=True)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_other_dense_values():
    values = [np.matrix(DENSE), np.broadcast_to(DENSE[0], (3, 4)), CUBE.transpose(1, 0, 2)]
    values += [np.zeros((0, 3)), [], range(3), True, 2j, np.int8(3), np.array(2.5)]
    for value in values:
        assert_array_equal(densified(checked(value)), np.asarray(value), strict=True)
    assert checked(np.ones(2, np.float16)).values.dtype == np.float32


@pytest.mark.parametrize("text", [None, "dense"])
def test_c_and_fortran_arrays_are_not_copied(text):
    assert checked(CUBE, text).values is CUBE
    transposed = checked(CUBE.T, text)
    assert np.shares_memory(transposed.values, CUBE)
    assert (transposed.format.dimension_order, transposed.format.plain) == ((2, 1, 0), True)
    assert checked(np.ones((1, 3), order="F"), text).format.dimension_order == (0, 1)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.ma.array([1, 2], mask=[0, 1]), "masked"),
        ([np.ma.array([1, 2], mask=[0, 1])], "masked"),
        (np.array([1, None]), "Python objects"),
        (None, "Python objects"),
        (10**30, "Python objects"),
        ("csr", "strings"),
        (np.zeros(2, "M8[s]"), "datetime"),
        (np.zeros(2, "i4,i4"), "cannot compute"),
        ([[1, 2], [3]], "not a rectangular array"),
        (np.zeros((1,) * 13), "13 dimensions"),
        (sparse.coo_array((1,) * 13), "13 dimensions"),
    ],
)
def test_refused_values(value, message):
    with pytest.raises(SparseError, match=f"`A`.*{message}"):
        take("A", value)


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize == 8, reason="long double is a double here")
def test_long_doubles_are_refused():
    with pytest.raises(SparseError, match="`A`.*cannot compute"):
        take("A", np.ones(2, np.longdouble))


def test_a_vast_operand_is_refused_before_it_is_filled():
    with pytest.raises(TooLargeError, match="`A`.* 8 PB"):
        take("A", np.broadcast_to(1.0, (10**8, 10**7)))
    with pytest.raises(TooLargeError, match="`A`.* 8 PB"):
        take("A", sparse.coo_array((10**8, 10**7)), declaration(parse_format("dense", 2)))


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("dense", [DENSE, np.zeros((2, 4), int), np.zeros((0, 4)), np.ones((2, 0))])
def test_every_scipy_format(kind, family, dense):
    matrix = getattr(sparse, f"{kind}_{family}")(sparse.coo_array(dense))
    for text in (None, "dense", "csr", "dcsc", "coo crd=8", "bsr(2,2)"):
        assert_array_equal(densified(checked(matrix, text)), dense, strict=True)


def test_scipy_arrays_of_other_ranks():
    vector = DENSE[0]
    for kind in (sparse.coo_array, sparse.csr_array, sparse.dok_array):
        assert format_name(checked(kind(vector)).format) == "compressed"
        assert entries(checked(kind(vector))) == {(0,): 1, (3,): 2}
    assert_array_equal(densified(checked(sparse.coo_array(CUBE), "csf")), CUBE)


@pytest.mark.parametrize("text", [None, "csr", "csr fill=inf"])
def test_csr_is_borrowed(text):
    matrix = sparse.csr_array(DENSE)
    matrix.indptr = matrix.indptr.astype(np.int64)
    stored = take("A", matrix, declaration(text and parse_format(text), float))
    assert not stored.canonical
    for ours in (stored, canonical("A", stored, 1)):
        assert all(map(np.shares_memory, ours.arrays, (matrix.indptr, matrix.indices, matrix.data)))


@pytest.mark.parametrize("layout", [*LAYOUTS, lambda array: array.astype(array.dtype.kind + "2")])
def test_scipy_arrays_in_any_layout(layout):
    matrix = sparse.csr_array(DENSE)
    for name in ("indptr", "indices", "data"):
        setattr(matrix, name, layout(getattr(matrix, name)))
    assert_array_equal(densified(canonical("A", take("A", matrix), 1)), DENSE)


def jumbled(kind, dtype=float):
    """Unsorted, with duplicates and an explicit zero, and flags that say otherwise."""
    data, indices, indptr = np.array([1, 2, 0, 100, 100], dtype), [3, 0, 1, 2, 2], [0, 3, 3, 5, 5]
    if kind == "coo":
        matrix = sparse.coo_array((data, ([2, 0, 0, 1, 1], indices)), shape=(4, 4))
    else:
        data = data.repeat(2).reshape(5, 1, 2) if kind == "bsr" else data
        matrix = getattr(sparse, f"{kind}_array")((data, indices, indptr))
    matrix.has_canonical_format = True
    return matrix


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("dtype", [float, np.int8, bool])
def test_unsorted_and_duplicate_entries_give_scipys_answer(kind, dtype):
    matrix = jumbled(kind, dtype)
    for text in (None, "csr", "dcsc", "dense"):
        assert_array_equal(densified(checked(matrix, text)), matrix.toarray(), strict=True)
    assert len(entries(checked(matrix))) == (8 if kind == "bsr" else 4)
    assert_array_equal(densified(checked(matrix, dtype=complex)), matrix.toarray())


@pytest.mark.parametrize("kind", ["csr", "csc"])
def test_rows_that_are_only_unsorted(kind):
    matrix = getattr(sparse, f"{kind}_array")(([1, 2, 3, 4, 5], [2, 0, 1, 2, 1], [0, 3, 3, 5]))
    matrix.has_sorted_indices = True
    for text in (None, "dcsc", "csr crd=8"):
        assert_array_equal(densified(checked(matrix, text)), matrix.toarray())


def test_spare_room_is_trimmed_and_never_read():
    matrix = sparse.csr_array(DENSE)
    matrix.indices = np.append(matrix.indices, np.int32([-7, 99]))
    matrix.data = np.append(matrix.data, [8, 9])
    stored = checked(matrix)
    assert_array_equal(densified(stored), DENSE)
    assert np.shares_memory(stored.values, matrix.data)


def test_a_change_between_two_calls_is_seen():
    matrix = sparse.csr_array(DENSE)
    checked(matrix)
    matrix.indices[:2] = 3, 0
    assert_array_equal(densified(checked(matrix))[0], [2, 0, 0, 1])
    matrix.indices[0] = 4
    with pytest.raises(SparseError, match=r"indices\[0\] is 4"):
        checked(matrix)


@pytest.mark.parametrize(
    ("name", "at", "value", "message"),
    [
        ("indptr", 0, 1, r"indptr\[0\] is 1, not 0"),
        ("indptr", 0, -1, r"indptr\[0\] is -1, not 0"),
        ("indptr", 2, 1, r"indptr\[2\] is 1, less than the 2 before it"),
        ("indptr", 1, -(2**31), r"indptr\[1\] is -2147483648, less than"),
        ("indptr", 2, 2**31 - 1, r"indptr\[2\] is 2147483647, but there are only 7"),
        ("indptr", 4, 8, r"indptr\[4\] is 8, but there are only 7"),
        ("indices", 2, -1, r"indices\[2\] is -1, which is negative"),
        ("indices", 6, 4, r"indices\[6\] is 4, but the size is only 4"),
    ],
)
def test_bad_indices_are_found_and_placed(name, at, value, message):
    matrix = sparse.csr_array(DENSE)
    getattr(matrix, name)[at] = value
    for text in (None, "csc", "dense", "csr crd=8", "bsr(2,2)"):
        with pytest.raises(SparseError, match=f"`A`.*{message}"):
            checked(matrix, text)
    with pytest.raises(SparseError, match=f"`A`.*{message}"):
        raise diagnose("A", take("A", matrix))


def test_bad_coordinates_in_lists_and_blocks():
    listed, blocks = sparse.coo_array(CUBE), sparse.bsr_array(DENSE, blocksize=(2, 2))
    listed.coords[1][5] = 3
    blocks.indices[3] = 2
    with pytest.raises(SparseError, match=r"coords\[1\]\[5\] is 3"):
        checked(listed)
    with pytest.raises(SparseError, match=r"indices\[3\] is 2, but the size is only 2"):
        checked(blocks)


def lists(*rows):
    return np.array([*rows, None], object)[:-1]


@pytest.mark.parametrize(
    ("kind", "name", "value", "message"),
    [
        ("csr", "indptr", np.int32([0, 2, 7]), "indptr has 3 entries, not 5"),
        ("csr", "indptr", None, "indptr has 0 dimensions"),
        ("csc", "indices", np.zeros(7), "indices holds float64"),
        ("csc", "indices", np.full(7, 2**63, np.uint64), "negative"),
        ("csr", "data", np.ones(3), "indices has 7 entries, not 3"),
        ("csr", "data", np.ones((7, 1)), "data has 2 dimensions"),
        ("csr", "data", np.ma.ones(7), "masked"),
        ("csr", "data", np.ones(7, object), "Python objects"),
        ("coo", "coords", (np.zeros(7, int),), "2 arrays"),
        ("coo", "coords", (np.zeros(7, int), np.zeros(6, int)), r"coords\[1\] has 6"),
        ("bsr", "data", np.ones((4, 3, 2)), "do not divide"),
        ("bsr", "data", np.ones((4, 0, 2)), "do not divide"),
        ("dia", "offsets", np.int32([0]), "offsets has 1 entries"),
        ("dia", "offsets", np.zeros(4, int), "duplicate values"),
        ("lil", "rows", lists([0]), "a list for each row"),
        ("lil", "data", lists([1, 2], None, [1, 2], [1, 2, 3]), "a list for each row"),
        ("lil", "data", lists([1, 2], [7] * 99, [1, 2], [1, 2, 3]), "row 1 has 0 columns but 99"),
        ("lil", "rows", lists([0, 9], [], [1, 2], [0, 2, 3]), r"indices\[1\] is 9"),
        ("lil", "rows", lists([0, "x"], [], [1, 2], [0, 2, 3]), "malformed"),
        ("dok", "_dict", {(0, 9): 1.0}, "malformed"),
    ],
)
def test_replaced_arrays(kind, name, value, message):
    matrix = sparse.coo_array(DENSE).asformat(kind)
    setattr(matrix, name, value)
    with pytest.raises(SparseError, match=f"`A`.*{message}"):
        canonical("A", take("A", matrix), 1)


def test_diagonals_outside_the_matrix_hold_nothing():
    matrix = sparse.dia_array((np.ones((2, 3)), [0, 1]), shape=(3, 3))
    matrix.offsets = np.array([0, 2**32 + 1])
    assert_array_equal(densified(checked(matrix)), np.eye(3))


def test_a_declared_fill():
    graph = sparse.csr_array(([0, 5], [1, 0], [0, 1, 2]))
    distances = np.array([[np.inf, 0], [5, np.inf]])
    for text in ("csr fill=inf", "dcsc fill=inf", "bsr(2,2) fill=inf", "dense fill=inf"):
        assert_array_equal(densified(checked(graph, text)), distances, strict=True)
    stored = checked(distances, "csr fill=inf")
    assert entries(stored) == {(0, 1): 0, (1, 0): 5}
    assert_array_equal(take("A", stored, declaration(parse_format("dense", 2))).values, distances)
    assert len(entries(checked(DENSE, "csr fill=nan"))) == 15
    assert entries(checked(np.float32([0.1, 2]), "compressed fill=0.1")) == {(1,): 2}


@pytest.mark.parametrize(
    ("dtype", "fill", "promoted"),
    [
        ("i1", "2.0", "i1"), ("u1", "-1", "i2"), ("?", "true", "?"), ("?", "inf", "f8"),
        ("i4", "nan", "f8"), ("f4", "inf", "f4"), ("f4", "1e300", "f8"), ("f4", "1j", "c8"),
    ],
)  # fmt: skip
def test_values_are_promoted_to_hold_the_fill(dtype, fill, promoted):
    assert checked(np.zeros(2, dtype), f"compressed fill={fill}").values.dtype == promoted


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (2.5, "i4"), (np.nan, "i8"), (np.inf, "i8"), (2.0**63, "i8"), (-1, "u8"), (2**63, "i8"),
        (128, "i1"), (2, "?"), (1j, "f8"), (1e300, "f4"), (1e300j, "c8"), (-1.0, "u1"),
    ],
)  # fmt: skip
def test_a_declared_type_must_hold_the_values(value, dtype):
    for operand in (
        value,
        [value],
        sparse.csr_array(np.array([[0, value]], np.array(value).dtype)),
    ):
        with pytest.raises(SparseError, match="`A`.*cannot hold the value"):
            checked(operand, dtype=dtype)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(2.0, "i1"), (0.1, "f4"), (np.inf, "f4"), (1, "?"), (2 + 0j, "u1"), (2**53 + 1, "f4")],
)
def test_casts_that_lose_only_rounding(value, dtype):
    expected = np.array(value.real).astype(dtype)
    assert_array_equal(checked(value, dtype=dtype).values, expected, strict=True)


def test_declarations_that_cannot_hold():
    with pytest.raises(SparseError, match="`A`.*i32 cannot hold the fill inf"):
        checked(np.eye(2), "csr fill=inf", "i4")
    with pytest.raises(SparseError, match="`A`.*rank 3.*`csr` is for rank 2"):
        take("A", CUBE, declaration(parse_format("csr")))
