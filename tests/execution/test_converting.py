"""Machine code puts a matrix's entries in order. NumPy and SciPy say what should come of it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import sparsenb as snb
from sparsenb.backend.allocation import using_allocator
from sparsenb.execution.operands import ordering
from sparsenb.execution.operands.converting import convert
from sparsenb.execution.operands.counting_sort import (
    MIN_SHARE,
    counting_sort,
    duplicate_adder,
    rank_sort,
)
from sparsenb.ir.verifier import verify
from sparsenb.storage.borrowing import listed
from sparsenb.storage.packing import from_coordinates
from sparsenb.storage.spelling import parse_format
from sparsenb.support.errors import TooLargeError
from sparsenb.support.promotion import DTYPES
from tests.backend.guarded import guarded_copy, guarded_empty

FORMATS = ["csr", "csc", "coo", "dcsr", "dcsc", "bsr(2,3)", "csc fill=inf crd=8 pos=16"]


def random_entries(shape, count, dtype=float, index_type=np.int64):
    """Values of many magnitudes, whose sums depend on their order."""
    rng = np.random.default_rng(count)
    values = rng.normal(size=count) * 10.0 ** rng.integers(12, size=count)
    values = values if dtype is float else rng.integers(-200, 200, count).clip(0).astype(dtype)
    return [rng.integers(size, size=count, dtype=index_type) for size in shape], values


def summed(coordinates, values, shape):
    expected = np.zeros(shape, values.dtype)
    np.add.at(expected, tuple(coordinates), values)
    return expected


def assert_same(ours, expected):
    assert ours.format == expected.format and ours.canonical
    for one, other in zip(ours.arrays, expected.arrays, strict=True):
        assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize("source", FORMATS)
@pytest.mark.parametrize("count", [0, 1, 40, 900])
def test_every_pair_of_formats_agrees_with_the_general_sort(source, count):
    shape = 12, 30
    coordinates, values = random_entries(shape, count, index_type=np.int32)
    tensor = snb.Tensor.from_coordinates(coordinates, values, shape, source)
    assert_same(
        tensor.stored, from_coordinates(coordinates, values, shape, parse_format(source, 2))
    )
    if tensor.fill == 0:
        assert_array_equal(tensor.to_scipy().toarray(), summed(coordinates, values, shape))
    for target in FORMATS:
        format = parse_format(target, 2)
        format = format if "fill" in target else replace(format, fill=tensor.fill)
        expected = from_coordinates(*tensor.to_coordinates(), shape, format)
        assert_same(snb.Tensor(tensor, target).stored, expected)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f4", "c16"])
def test_duplicates_add_up_as_in_numpy(dtype):
    coordinates, values = random_entries((5, 7), 60, dtype)
    tensor = snb.Tensor.from_coordinates(coordinates, values, (5, 7))
    assert_array_equal(tensor.to_numpy(), summed(coordinates, values, (5, 7)), strict=True)
    assert tensor.nnz == len(set(zip(*coordinates)))


@pytest.mark.parametrize("index_type", ["i4", "i8"])
def test_the_ir_is_well_formed_for_every_type(index_type):
    for dtype in DTYPES.values():
        verify(counting_sort(np.dtype(index_type), dtype))
        verify(duplicate_adder(np.dtype(index_type), dtype))
        verify(rank_sort(np.dtype(index_type), dtype))


@pytest.mark.parametrize("shape", [(300, 200), (1, 9), (40_000, 3)])
@pytest.mark.parametrize("text", ["csr", "csc"])
def test_any_number_of_threads_gives_the_same_bits(shape, text):
    coordinates, values = random_entries(shape, 5 * MIN_SHARE + 3)
    expected = from_coordinates(coordinates, values, shape, parse_format(text))
    for threads in (1, 2, 3, 64):
        stored = convert(listed(coordinates, values, shape), parse_format(text), threads)
        assert_same(stored, expected)


@pytest.mark.parametrize("by", [0, 1])
@pytest.mark.parametrize("text", ["csr", "csc"])
def test_half_sorted_entries(by, text):
    coordinates, values = random_entries((20, 30), 3000)
    order = np.argsort(coordinates[by], kind="stable")
    coordinates, values = [axis[order] for axis in coordinates], values[order]
    coordinates[by][-1] = 0  # past where a glance would see it
    for count in (2999, 3000):
        entries = [axis[:count] for axis in coordinates], values[:count], (20, 30)
        assert_same(
            snb.Tensor.from_coordinates(*entries, text).stored,
            from_coordinates(*entries, parse_format(text)),
        )


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_unsorted_rows_are_sorted_in_a_copy(kind, index_type):
    matrix = kind((3, 3))
    matrix.indptr, matrix.indices = (
        np.array(a, index_type) for a in ([0, 3, 3, 5], [2, 0, 2, 1, 0])
    )
    matrix.data = np.arange(1.0, 6)
    for text in ("csr", "csc", "coo"):
        result = snb.Tensor(matrix, text)
        assert result.nnz == 4
        assert_array_equal(result.to_numpy(), matrix.toarray())
    assert matrix.indices.tolist() == [2, 0, 2, 1, 0] and matrix.data.tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("at_start", [False, True])
@pytest.mark.parametrize("shape", [(9000, 50), (900, 10**4), (30, 500)])
def test_rows_of_any_length_are_sorted_with_their_duplicates_in_order(shape, at_start):
    (rows, columns), values = random_entries(shape, 40_000, index_type=np.int32)
    rows.sort()
    starts = np.searchsorted(rows, np.arange(shape[0] + 1)).astype(np.int32)
    matrix = sparse.csr_array((values, columns, starts), shape=shape)
    matrix.indices, matrix.data = (guarded_copy(array, at_start) for array in (columns, values))
    with using_allocator(partial(guarded_empty, at_start=at_start)):
        stored = snb.Tensor(matrix).stored
    assert_same(stored, from_coordinates([rows, columns], values, shape, parse_format("csr")))
    assert matrix.indptr[-1] == 40_000


@pytest.mark.parametrize("rest", ["mirror image", "copy", "reversal"])
def test_a_list_that_starts_in_order_may_go_on_in_any(rest, monkeypatch):
    monkeypatch.setattr(ordering, "_LONG_LIST", 0)
    monkeypatch.setattr(ordering, "_GLANCE", 10)
    lower = sparse.tril(sparse.random_array((300, 300), density=0.1, rng=0).tocsr(), -1)
    first = [*lower.coords, lower.data]
    second = {
        "mirror image": [lower.col, lower.row, lower.data],
        "copy": first,
        "reversal": [array[::-1] for array in first],
    }[rest]
    *coordinates, values = map(np.append, first, second)
    for short_row, text in [(128, "csr"), (0, "csc")]:
        monkeypatch.setattr(ordering, "_SHORT_ROW", short_row)
        stored = snb.Tensor.from_coordinates(coordinates, values, lower.shape, text).stored
        assert_same(stored, from_coordinates(coordinates, values, lower.shape, parse_format(text)))


@pytest.mark.parametrize("text", ["bsr(2,3)", "csr", "csc"])
@pytest.mark.parametrize("columns", [[3, 0, 2, 1, 0], [3, 0, 3, 1, 0]])
def test_unsorted_blocks_are_sorted_and_repeated_ones_added(columns, text):
    blocks = np.arange(1.0, 31).reshape(5, 2, 3)
    matrix = sparse.bsr_array((blocks, columns, [0, 3, 3, 5]), shape=(6, 12))
    assert_same(snb.Tensor(matrix, text).stored, snb.Tensor(matrix.toarray(), text).stored)
    assert matrix.indices.tolist() == columns


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("bad", "words"), [(-1, "negative"), (6, "only 6"), (2**32, "only 6")])
def test_coordinates_are_checked_before_they_are_counted(axis, bad, words):
    coordinates, values = random_entries((6, 6), 20)
    coordinates[axis][7] = bad
    with pytest.raises(snb.SparseError, match=rf"coords\[{axis}\]\[7\] is {bad}, .*{words}"):
        snb.Tensor.from_coordinates(coordinates, values, (6, 6))


@pytest.mark.parametrize("count", [1, 70, 2 * MIN_SHARE + 1])
@pytest.mark.parametrize("at_start", [False, True])
def test_sorting_stays_inside_its_arrays(count, at_start):
    coordinates, values = random_entries((9, 8), count, index_type=np.int32)
    *axes, guarded = (guarded_copy(array, at_start) for array in (*coordinates, values))
    with using_allocator(partial(guarded_empty, at_start=at_start)):
        stored = convert(listed(axes, guarded, (9, 8)), parse_format("csr"), 2)
    assert_same(stored, from_coordinates(coordinates, values, (9, 8), parse_format("csr")))


def test_many_duplicates_leave_no_long_array_behind():
    coordinates, values = random_entries((2, 2), 1000)
    stored = convert(listed(coordinates, values, (2, 2)), parse_format("csr"), 1)
    assert stored.values.base is None and stored.coordinates[1].base is None


def test_running_out_of_memory_is_explained():
    def refuse(shape, dtype, zeroed):
        if dtype == np.uint8:  # the validator's marks, which come first
            return np.zeros(shape, dtype)
        raise MemoryError

    with using_allocator(refuse), pytest.raises(TooLargeError, match="Memory ran out. Sorting"):
        snb.Tensor.from_coordinates(*random_entries((4, 4), 9), (4, 4))


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
@pytest.mark.parametrize("zero", [-0.0, complex(1, -0.0)])
def test_blocks_keep_the_sign_of_a_zero(format, zero):
    matrix = sparse.coo_array(([2.0, zero], ([1, 0], [1, 0])), (2, 2)).asformat(format)
    assert snb.Tensor(matrix, "bsr(2,2)").to_numpy()[0, 0].tobytes() == np.array(zero).tobytes()


def test_unsorted_integer_blocks_take_a_fill_that_needs_floats():
    matrix = sparse.bsr_array((np.arange(1, 9).reshape(2, 2, 2), [1, 0], [0, 2]), (2, 6))
    expected = np.where(matrix.toarray(), matrix.toarray(), np.inf)
    np.testing.assert_array_equal(snb.Tensor(matrix, "csr fill=inf").to_numpy(), expected)


@pytest.mark.parametrize(
    "kinds", ["dense compressed compressed", "dense compressed(nonunique) singleton"]
)
def test_one_level_moves_to_the_front(kinds):
    array = np.random.default_rng(0).integers(0, 3, (12, 13, 14))
    levels = ", ".join(f"{index}: {kind}" for index, kind in zip("kij", kinds.split()))
    format = f"(i, j, k) -> ({levels})"
    moved, packed = snb.Tensor(snb.Tensor(array, "csf"), format), snb.Tensor(array, format)
    assert all(map(np.array_equal, moved.stored.arrays, packed.stored.arrays))
