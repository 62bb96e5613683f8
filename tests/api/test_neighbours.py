"""Other libraries' tensors as operands. A library's tests skip if it is not installed."""

import numpy as np
import pytest
from IPython.utils.capture import capture_output
from numpy.testing import assert_array_equal

import sparsenb as snb
from tests.kernels import dense
from tests.widgets import OPEN_WIDGETS, WIDGET

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (beta|checks)")

MATRIX = np.array([[1.0, 0, 0, 2, 0, 0], [0] * 6, [0, 3, 0, 0, 0, 6], [4, 0, 0, 5, 0, 0]])
CUBE = np.stack([MATRIX, -MATRIX[::-1]])
VAST = 2**31


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def pydata():
    return pytest.importorskip("sparse")


@pytest.fixture
def graphblas():
    return pytest.importorskip("graphblas")


@pytest.fixture
def pandas():
    return pytest.importorskip("pandas")


def check(operand, expected, format, fill=0):
    """The operand has these values and this format, in a `Tensor`, a kernel and `einsum`."""
    tensor = snb.Tensor(operand)
    assert tensor.format.split(" fill")[0] == format
    assert_array_equal(tensor.fill, fill)
    assert_array_equal(tensor.to_numpy(), expected, strict=True)
    indices = "ijk"[: expected.ndim]
    total = snb.kernel(f"t = A({','.join(indices)})")
    for _ in range(3):  # the third call takes the fast entry
        assert_array_equal(total(A=operand), expected.sum())
    squares = snb.einsum(f"{indices},{indices}->{indices}", operand, operand)
    assert_array_equal(dense(squares), expected * expected)


def check_vast(make):
    """`make(coordinates, values, shape)` gives a matrix that no machine could hold densely."""
    operand = make([[1, VAST - 1], [VAST - 1, 1]], [2.0, 3], (VAST, VAST))
    assert snb.kernel("t = A(i,j) * A(j,i)")(A=operand) == 12


def test_torch_layouts(torch):
    matrix, cube = torch.tensor(MATRIX), torch.tensor(CUBE)
    check(matrix.to_sparse(), MATRIX, "coo")
    check(matrix.to_sparse_csr(), MATRIX, "csr")
    check(matrix.to_sparse_csc(), MATRIX, "csc")
    check(matrix.to_sparse_bsr((2, 3)), MATRIX, "bsr(2,3)")
    check(matrix.to_sparse_bsc((2, 3)), MATRIX, "coo")
    check(matrix[0].to_sparse(), MATRIX[0], "compressed")
    check(torch.zeros(3, 0).to_sparse(), np.zeros((3, 0), "f4"), "coo")
    for sparse_dimensions in (1, 2, 3):
        check(cube.to_sparse(sparse_dimensions), CUBE, "coo")
    check(cube.to_sparse_csr(), CUBE, "coo")
    check(cube.to_sparse_csr(dense_dim=1), CUBE, "coo")
    assert snb.kernel("t = 2 * a")(a=torch.tensor(3.0).to_sparse()) == 6


def test_torch_types_and_gradients(torch):
    matrix = torch.tensor(MATRIX)
    check(matrix.to(torch.bfloat16).to_sparse(), MATRIX.astype("f4"), "coo")
    check(matrix.half().to_sparse_csr(), MATRIX.astype("f4"), "csr")
    check(matrix.bool().to_sparse(), MATRIX != 0, "coo")
    check((matrix * 1j).conj(), MATRIX * -1j, "dense")
    check((matrix * 1j).to_sparse().conj(), MATRIX * -1j, "coo")
    check(torch.nn.Parameter(matrix), MATRIX, "dense")
    check(matrix.to_sparse_csr().requires_grad_(), MATRIX, "csr")


def test_torch_duplicates_add_up_and_nothing_is_made_dense(torch):
    check_vast(torch.sparse_coo_tensor)
    vector = torch.sparse_coo_tensor([[1, VAST - 1, 1]], [1.5, 3, 0.5], (VAST,))
    assert snb.kernel("t = a(i) * a(i)")(a=vector) == 13
    assert not vector.is_coalesced()


def test_a_malformed_torch_tensor_is_refused(torch):
    matrix = torch.tensor(MATRIX).to_sparse_csr()
    matrix.col_indices()[1] = 99
    with pytest.raises(snb.SparseError, match=r"`A`.*indices\[1\] is 99"):
        snb.einsum("ij,j", matrix, np.ones(6))
    with pytest.raises(snb.SparseError, match="`A`. Its entries cannot be read"):
        snb.einsum("i", torch.empty(3, device="meta"))


def test_pydata_formats(pydata):
    check(pydata.COO(MATRIX), MATRIX, "coo")
    check(pydata.COO(CUBE), CUBE, "coo")
    check(pydata.COO(MATRIX[0]), MATRIX[0], "compressed")
    check(pydata.DOK(MATRIX), MATRIX, "coo")
    check(pydata.GCXS.from_numpy(MATRIX, compressed_axes=[0]), MATRIX, "csr")
    check(pydata.GCXS.from_numpy(MATRIX, compressed_axes=[1]), MATRIX, "csc")
    check(pydata.GCXS.from_numpy(CUBE), CUBE, "coo")
    check(pydata.COO(MATRIX.astype("f2")), MATRIX.astype("f4"), "coo")
    check_vast(pydata.COO)


def test_pydata_keeps_its_fill(pydata):
    check(pydata.COO(MATRIX) + 1, MATRIX + 1, "coo", fill=1)
    check(pydata.COO(MATRIX) == 0, MATRIX == 0, "coo", fill=True)


def test_graphblas_matrices_vectors_and_expressions(graphblas):
    matrix = graphblas.Matrix.from_dense(MATRIX, missing_value=0)
    vector = graphblas.Vector.from_dense(MATRIX[0], missing_value=0)
    check(matrix, MATRIX, "csr")
    check(matrix.T, MATRIX.T, "csr")
    check(vector, MATRIX[0], "compressed")
    check(matrix @ matrix.T, MATRIX @ MATRIX.T, "csr")
    check(matrix.mxv(vector), MATRIX @ MATRIX[0], "compressed")
    check(matrix[:2, :], MATRIX[:2], "csr")
    check(graphblas.Matrix.from_coo(*MATRIX.nonzero(), True), MATRIX != 0, "csr")
    check(graphblas.Matrix(int, 2, 3), np.zeros((2, 3), int), "csr")
    assert snb.kernel("t = 2 * a")(a=vector.reduce()) == 6
    check_vast(lambda coordinates, values, _: graphblas.Matrix.from_coo(*coordinates, values))


def test_pandas_frames_and_columns(pandas):
    frame = pandas.DataFrame(MATRIX)
    zeros = frame.astype(pandas.SparseDtype(float, 0))
    check(frame, MATRIX, "dense")
    check(frame.assign(flag=True), np.c_[MATRIX, np.ones(4)], "dense")
    check(zeros, MATRIX, "csc")
    check(zeros[0], MATRIX[:, 0], "compressed")
    check(zeros[0].array, MATRIX[:, 0], "compressed")
    assert snb.Tensor(zeros).nnz == np.count_nonzero(MATRIX)
    dummies = pandas.get_dummies(list("abca"), sparse=True)
    check(dummies, np.eye(3, dtype=bool)[[0, 1, 2, 0]], "csc")


def test_a_frame_keeps_its_values_whatever_its_columns_fills(pandas):
    holes = np.where(MATRIX == 0, np.nan, MATRIX)
    frame = pandas.DataFrame(holes).astype(pandas.SparseDtype(float))
    check(frame, holes, "csc", fill=np.nan)
    assert snb.Tensor(frame).nnz == np.count_nonzero(MATRIX)
    assert_array_equal(snb.Tensor(frame, "csr fill=0").to_numpy(), MATRIX)
    frame[1], frame[2] = [1, 2, 3, 4], pandas.arrays.SparseArray([0, 7, 0, 0])
    check(frame, frame.to_numpy(float), "csc", fill=np.nan)
    frame[3] = list("abcd")
    with pytest.raises(snb.SparseError, match="objects"):
        snb.Tensor(frame)


def test_a_cell_explores_a_neighbours_tensor(shell, torch):
    shell.user_ns.update(A=torch.tensor(MATRIX).to_sparse_csr(), x=torch.ones(6))
    with capture_output() as captured:
        shell.run_cell_magic("sparse", "", "y(i) = A(i,j) * x(j)")
    assert_array_equal(shell.user_ns["y"], MATRIX.sum(1))
    explorer = OPEN_WIDGETS[captured.outputs[1].data[WIDGET]["model_id"]]
    shell.user_ns["A"].values().zero_()
    assert_array_equal(explorer.session.stored["A"].values, MATRIX[MATRIX != 0])
    for view in explorer.session.views:
        explorer.views.value = view
        assert "could not be drawn" not in explorer.body.value
    explorer.controls["format A"].value = "dcsc"
    assert not explorer.problem.value
    explorer.close()
