import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sparsenb.execution.operands.converting import convert, export
from sparsenb.storage import scipy_arrays
from sparsenb.storage.borrowing import borrow
from sparsenb.storage.packing import from_coordinates
from sparsenb.storage.scipy_arrays import shape_of
from sparsenb.storage.spelling import parse_format
from sparsenb.storage.stored import Stored

DENSE = np.array([[1.0, 0, 0, 2], [0, 0, 0, 0], [0, 3, 0, 0], [4, 0, 0, 5]])


def result(text, dense=DENSE):
    """As a kernel gives it, with int64 positions."""
    stored = convert(borrow(dense), parse_format(text, dense.ndim))
    positions = tuple(p if p is None else p.astype(np.int64) for p in stored.positions)
    return replace(stored, positions=positions)


@pytest.mark.parametrize("text", ["csr", "csc", "coo", "bsr(2,2)", "csr pos=32 crd=32"])
@pytest.mark.parametrize("dense", [DENSE, np.zeros((4, 4))])
def test_a_result_is_just_what_scipys_constructor_makes(text, dense):
    ours = export(result(text, dense))
    options = {"blocksize": (2, 2)} if "bsr" in text else {}
    theirs = getattr(sparse, f"{text[:3]}_array")(dense, **options)
    assert type(ours) is type(theirs)
    assert {name for name in vars(theirs) if "has_" not in name} <= set(vars(ours))
    assert shape_of(ours) == shape_of(sparse.csr_matrix(ours)) == theirs.shape
    assert ours.has_canonical_format
    theirs.sum_duplicates()
    for name in vars(ours):
        assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
    for same in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_array_equal((same @ same.T + same).toarray(), dense @ dense.T + dense)
        assert repr(same) == repr(theirs)


@pytest.mark.parametrize("text", ["csr", "csc", "coo", "bsr(2,2)"])
def test_a_scipy_whose_constructor_does_more_gets_to_do_it(text, monkeypatch):
    kind = getattr(sparse, f"{text[:3]}_array")
    check, construct = scipy_arrays._matches_constructor.__wrapped__, kind.__init__
    assert check(kind)

    def construct_more(self, *arguments, **options):
        construct(self, *arguments, **options)
        self._added = True

    monkeypatch.setattr(kind, "__init__", construct_more)
    monkeypatch.setattr(scipy_arrays, "_matches_constructor", check)
    ours = export(result(text))
    assert ours._added
    assert_array_equal(ours.toarray(), DENSE)


def test_coo_of_rank_three():
    dense = DENSE.reshape(2, 2, 4)
    assert_array_equal(export(result("coo", dense)).toarray(), dense)


def test_index_arrays_share_one_type():
    wide = from_coordinates([[1], [2**40]], np.ones(1), (2, 2**41), parse_format("csr"))
    for matrix in (export(wide), export(result("csr crd=64"))):
        assert matrix.indptr.dtype == matrix.indices.dtype == np.int64


@pytest.mark.parametrize("text", ["dcsr", "csr fill=inf", "csr pos=8", "coo crd=16"])
def test_what_scipy_cannot_hold_stays_as_level_arrays(text):
    exported = export(result(text))
    assert isinstance(exported, Stored)
    assert exported.arrays[0].dtype == (np.uint8 if "pos=8" in text else np.int32)


@pytest.mark.parametrize(
    "levels", ["j: dense, i: dense", "i floordiv 2: dense, j: dense, i mod 2: dense"]
)
def test_dense_results_have_their_logical_axes(levels):
    assert_array_equal(export(result(f"(i, j) -> ({levels})")), DENSE, strict=True)


def test_a_scalar_result():
    assert repr(export(borrow(np.array(2, np.float32)))) == "np.float32(2.0)"
