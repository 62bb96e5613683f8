import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from sparsenb.api.tensor import Tensor
from sparsenb.support.errors import SparseError, TooLargeError

DENSE = np.array([[1.0, 0, 0, 2], [0, 0, 0, 0], [0, 3, 0, 0], [4, 0, 0, 5]])
FORMATS = ["dense", "csr", "csc", "dcsr", "coo", "bsr(2,2)", "csr pos=8 crd=16"]
FORMATS += ["(i, j) -> (j: dense, i: dense)", "(i, j) -> (i: compressed, j: dense)"]


def test_what_a_tensor_says_of_itself():
    tensor = Tensor(DENSE.astype(np.float32), "dcsc")
    assert (tensor.shape, tensor.dtype, tensor.nnz) == ((4, 4), np.float32, 5)
    assert repr(tensor) == "<Tensor 4x4 f32, dcsc, 5 stored>"
    assert [Tensor(data).format for data in (DENSE.T, sparse.csc_matrix(DENSE), tensor)] == [
        "dense", "csc", "dcsc",
    ]  # fmt: skip
    assert Tensor(2).to_numpy().shape == ()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, sparse.coo_array])
def test_nothing_can_change_a_tensor(format, kind):
    source = kind(DENSE)
    tensor = Tensor(source, format)
    matrix, (coordinates, values) = tensor.to_scipy(), tensor.to_coordinates()
    assert_array_equal(matrix.toarray(), DENSE)
    assert_array_equal(DENSE[coordinates], values)
    for holder in (source, matrix, tensor.to_numpy(), np.asarray(tensor), values, *coordinates):
        parts = [holder] if isinstance(holder, np.ndarray) else list(vars(holder).values())
        for array in (*parts, *getattr(holder, "coords", ())):
            if isinstance(array, np.ndarray):
                array[...] = 1
    assert_array_equal(tensor.to_numpy(), DENSE)
    assert not any(array.flags.writeable for array in tensor.stored.arrays)
    with pytest.raises(AttributeError):
        tensor.shape = (2, 8)


def test_from_coordinates():
    rows, values = np.int32([0, 1]), np.array([1.0, 2.0])
    tensor = Tensor.from_coordinates([rows, rows], values, (2, 3), "coo")
    rows[:], values[:] = 9, 9
    assert tensor.to_numpy().tolist() == [[1, 0, 0], [0, 2, 0]]
    summed = Tensor.from_coordinates(np.array([[1, 0, 1], [2, 0, 2]]), [1, 2, 3], np.array([2, 3]))
    assert (summed.format, summed.to_numpy().tolist()) == ("csr", [[2, 0, 0], [0, 0, 4]])
    assert Tensor.from_coordinates([[]] * 3, [], (2, 2, 2)).format == "csf"
    assert Tensor.from_coordinates([[2**40], [0]], [1], (2**62, 2**62)).format == "dcsr"
    distances = Tensor.from_coordinates([[1]], [4], (2,), "compressed fill=inf")
    assert distances.to_numpy().tolist() == [np.inf, 4]


@pytest.mark.parametrize(
    ("coordinates", "values", "shape", "message"),
    [
        ([[0], [2]], [1], (2, 2), r"coords\[1\]\[0\] is 2"),
        ([[-1], [0]], [1], (2, 2), "negative"),
        ([[2**32], [0]], [1], (2, 2), "4294967296"),
        ([[0.5], [0]], [1], (2, 2), "not integers"),
        ([[0]], [1], (2, 2), "2 arrays"),
        (3, [1], (2,), "1 arrays"),
        ([[0, 1], [0]], [1], (2, 2), "has 2 entries, not 1"),
        ([[0]], 1, (2,), "`values` must be a vector"),
        ([[0]], ["a"], (2,), "`values`.*strings"),
        ([[0]], [1], (-2,), "shape"),
        ([[0]], [1], (2.5,), "shape"),
        ([[0]], [1], (2**63,), "shape"),
    ],
)
def test_bad_coordinates(coordinates, values, shape, message):
    with pytest.raises(SparseError, match=message):
        Tensor.from_coordinates(coordinates, values, shape)


def test_wrap_adopts_the_arrays():
    stored = Tensor(DENSE, "dcsr").stored
    assert all(map(np.shares_memory, Tensor.wrap(stored).stored.arrays, stored.arrays))


@pytest.mark.parametrize("format", [*FORMATS, "dcsc fill=nan"])
def test_pickles(format):
    tensor = Tensor(sparse.csr_array(DENSE), format)
    for again in (pickle.loads(pickle.dumps(tensor, 5)), copy.deepcopy(tensor)):
        assert repr(again) == repr(tensor)
        assert_array_equal(again.to_numpy(), tensor.to_numpy())
        assert not any(array.flags.writeable for array in again.stored.arrays)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ([0, 3, 1, 0, 3], [0, 4, 1, 0, 3], r"indices\[1\] is 4"),
        ([0, 3, 1, 0, 3], [3, 0, 1, 0, 3], "out of order"),
        ([0, 2, 2, 3, 5], [0, 2, 2, 3, 4], "longer than"),
    ],
)
def test_a_damaged_pickle_is_refused(old, new, message):
    data = pickle.dumps(Tensor(DENSE, "csr"))
    with pytest.raises(SparseError, match=message):
        pickle.loads(data.replace(np.int32(old).tobytes(), np.int32(new).tobytes()))


def test_only_to_numpy_makes_a_large_tensor_dense():
    tensor = Tensor.from_coordinates([[1], [1]], [True], (4000, 4000))
    with pytest.raises(TooLargeError, match="(?s)16 MB.*to_numpy"):
        np.asarray(tensor)
    assert tensor.to_numpy().sum() == 1
    with pytest.raises(TooLargeError):
        Tensor.from_coordinates([[1], [1]], [1.0], (2**40, 2**40)).to_numpy()


def test_scipy_cannot_take_another_fill():
    with pytest.raises(SparseError, match="this tensor's are inf"):
        Tensor(DENSE, "csr fill=inf").to_scipy()
