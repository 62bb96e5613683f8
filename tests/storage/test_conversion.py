from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from sparsenb.execution.operands.converting import convert, to_scipy
from sparsenb.storage.borrowing import borrow
from sparsenb.storage.packing import coordinates_of, from_coordinates, to_dense
from sparsenb.storage.sorting import stable_order
from sparsenb.storage.spelling import parse_format
from sparsenb.support.errors import SparseError, TooLargeError
from tests.storage.samples import densified, entries, formats

seeded = settings(max_examples=200, deadline=None, derandomize=True)
shapes = st.lists(st.sampled_from([0, 1, 2, 3, 4, 6, 6]), min_size=1, max_size=3).map(tuple)
MATRIX_FORMATS = ["csr", "csc", "dcsr", "dcsc", "coo", "bsr(2,3)", "bsr(1,1)", "dense"]


def random_entries(shape, count, seed=0):
    random = np.random.default_rng(seed)
    count = count if all(shape) else 0
    coordinates = [random.integers(0, max(size, 1), count) for size in shape]
    return coordinates, random.integers(0, 5, count).astype(float)


def build(coordinates, values, shape, text, **options):
    format = parse_format(text, len(shape))
    arrays = [np.array(axis) for axis in coordinates]
    return from_coordinates(arrays, np.array(values), shape, format, **options)


@seeded
@given(st.data(), shapes, st.integers(0, 30), st.integers(0, 99))
def test_any_format_converts_to_any_other(data, shape, count, seed):
    coordinates, values = random_entries(shape, count, seed)
    source, target = (data.draw(formats(shape, fills=(0, 3, np.nan))) for _ in range(2))
    expected = np.full(shape, source.fill, float)
    expected[tuple(coordinates)] = 0
    np.add.at(expected, tuple(coordinates), values)

    stored = from_coordinates(coordinates, values, shape, source)
    assert_array_equal(densified(stored), expected)
    assert_array_equal(to_dense(stored), expected)
    listed, listed_values = coordinates_of(stored)
    assert list(zip(*listed)) == list(entries(stored))
    assert_array_equal(listed_values, list(entries(stored).values()))
    again = from_coordinates(listed, listed_values, shape, source)
    assert list(entries(again)) == list(entries(stored))

    converted = convert(stored, target)
    kept = entries(stored)
    if target.is_sparse and source.is_sparse:
        expected = densified(replace(stored, format=replace(source, fill=target.fill)))
    elif target.is_sparse:
        kept = [at for at in kept if not np.array_equal(kept[at], target.fill, equal_nan=True)]
    assert converted.format == target
    assert_array_equal(densified(converted), expected)
    assert set(kept) <= set(entries(converted))
    if target.levels[-1].is_sparse:
        assert set(kept) == set(entries(converted))


@pytest.mark.parametrize("source", MATRIX_FORMATS)
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32, np.complex128])
def test_named_formats_agree_with_scipy(source, dtype):
    coordinates, values = random_entries((20, 30), 150)
    values = values.astype(dtype)
    expected = sparse.coo_array((values, coordinates), shape=(20, 30)).toarray()
    stored = build(coordinates, values, (20, 30), source)
    for target in MATRIX_FORMATS:
        converted = convert(stored, parse_format(target, 2))
        assert_array_equal(densified(converted), expected, strict=True)
        assert_array_equal(to_scipy(converted).toarray(), expected, strict=True)
        assert all(array.dtype == np.int32 for array in converted.arrays[:-1])
        if source != "dense" and target != "dense":
            assert set(entries(stored)) <= set(entries(converted))


@pytest.mark.parametrize("text", ["csr", "csc", "coo", "dcsr", "bsr(2,2)", "dense"])
@pytest.mark.parametrize("shape", [(2, 4), (400, 400)])
def test_duplicates_add_up_in_their_given_order(text, shape):
    coordinates, _ = random_entries((2, 4), 400)
    values = np.random.default_rng(1).normal(size=400) * 10.0 ** (np.arange(400) % 17)
    expected = np.zeros(shape)
    for row, column, value in zip(*coordinates, values):
        expected[row, column] += value
    assert_array_equal(to_dense(build(coordinates, values, shape, text)), expected)


def test_duplicates_combine_with_any_ufunc():
    stored = build([[1, 0, 1, 1], [2, 0, 2, 2]], [5, 7, 3, 4], (2, 3), "csr", combine=np.minimum)
    assert entries(stored) == {(0, 0): 7, (1, 2): 3}


@pytest.mark.parametrize("sizes", [(5, 7), (2**62, 3), (1, 2**62, 2**62), (2**20,) * 4])
def test_the_packed_sort_is_lexsort(sizes):
    keys, _ = random_entries(sizes, 40)
    keys = [key[np.random.default_rng(at).integers(0, 6, 500)] for at, key in enumerate(keys)]
    assert_array_equal(stable_order(keys, sizes), np.lexsort(keys[::-1]))


def test_vast_shapes_cost_nothing():
    expected = {(0, 2**62 - 1): 1.0, (2**40, 5): 2.0, (2**40, 2**33): 3.0}
    stored = build(zip(*expected), list(expected.values()), (2**62, 2**62), "coo")
    blocks = "(i,j) -> (i floordiv 2: compressed, j: compressed, i mod 2: compressed)"
    for text in ("dcsc", "dcsr", blocks, "coo"):
        stored = convert(stored, parse_format(text, 2))
        assert entries(stored) == expected
    assert to_scipy(convert(stored, parse_format("dcsc"))).nnz == 3


def test_a_wide_matrix_keeps_its_few_rows():
    stored = build([[2, 0], [2**50, 7]], [1.0, 2.0], (3, 2**60), "csr")
    assert entries(stored) == {(0, 7): 2.0, (2, 2**50): 1.0}
    assert len(entries(convert(stored, parse_format("bsr(3,2)")))) == 12


@pytest.mark.parametrize(
    "text", ["dense", "csr", "csc", "bsr(2,2)", "(i,j) -> (i: compressed, j: dense)"]
)
def test_what_cannot_fit_is_refused(text):
    stored = build([[1], [1]], [1.0], (2**50, 2**50), "dcsr")
    with pytest.raises(TooLargeError, match=r"(?s)would take .*B.*dcsr"):
        convert(stored, parse_format(text, 2))


@pytest.mark.parametrize(
    ("text", "largest", "dtype"),
    [
        ("crd=8", 255, np.uint8),
        ("crd=16", 65535, np.uint16),
        ("crd=32", 2**31 - 1, np.int32),
        ("crd=32", 2**32 - 1, np.uint32),
        ("crd=64", 3, np.int64),
        ("", 3, np.int64),
    ],
)
def test_declared_widths(text, largest, dtype):
    stored = build([[largest]], [1.0], (2**40,), f"compressed {text}")
    assert stored.coordinates[0].dtype == dtype
    assert coordinates_of(stored)[0][0].tolist() == [largest]


def test_data_that_does_not_fit_its_width_is_refused():
    with pytest.raises(SparseError, match="coordinate 256 does not fit in `crd=8`"):
        build([[256]], [1.0], (300,), "compressed crd=8")
    with pytest.raises(SparseError, match="position 256 does not fit in `pos=8`"):
        convert(borrow(np.ones((16, 16))), parse_format("csr pos=8"))


def test_blocks_must_divide_the_shape():
    with pytest.raises(SparseError, match="Blocks of 2x2 do not divide the shape 4x5"):
        convert(borrow(np.ones((4, 5))), parse_format("bsr(2,2)"))


def test_converting_to_the_same_format_does_nothing():
    stored = build([[1], [1]], [1.0], (2, 2), "csr fill=nan")
    assert convert(stored, parse_format("csr  fill=nan")) is stored
