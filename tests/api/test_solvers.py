"""`@`, `T` and `Kernel.operator`, by themselves and in SciPy's iterative solvers."""

import pickle
from operator import add, matmul, mul, sub

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse import linalg

import sparsenb as snb
from tests.kernels import dense

rng = np.random.default_rng(0)
MATRIX = rng.integers(1, 9, (4, 6)) * (rng.random((4, 6)) < 0.4) * 1.0
N = 30
LAPLACIAN = sparse.diags_array([-1.0, 2.5, -1], offsets=[-1, 0, 1], shape=(N, N), format="csr")
RIGHT = rng.random(N)


@pytest.mark.parametrize("format", ["dense", "csr", "coo", "bsr(2,3)", "dcsc fill=1"])
def test_transposing_shares_the_arrays(format):
    tensor = snb.Tensor(MATRIX, format)
    assert_array_equal(pickle.loads(pickle.dumps(tensor.T)).to_numpy(), MATRIX.T)
    assert np.shares_memory(tensor.T.stored.values, tensor.stored.values)
    assert tensor.T.T.format == tensor.format
    assert_array_equal(tensor.T @ np.arange(4.0), MATRIX.T @ np.arange(4.0), strict=True)


def test_a_product_is_dense_if_either_operand_is():
    tensor, x, X = snb.Tensor(MATRIX, "dcsr"), np.arange(6.0), np.arange(8.0).reshape(2, 4)
    assert type(tensor @ x) is type(X @ tensor) is np.ndarray
    assert_array_equal(tensor @ list(x), MATRIX @ x)
    assert_array_equal(X @ tensor, X @ MATRIX)
    assert_array_equal(X[0].tolist() @ tensor, X[0] @ MATRIX)
    assert snb.Tensor(x, "compressed") @ x == x @ x
    product = snb.Tensor(MATRIX, "csr") @ sparse.csr_array(MATRIX.T)
    assert_array_equal(product.toarray(), MATRIX @ MATRIX.T)
    stack = np.stack([MATRIX, -MATRIX])
    assert_array_equal(dense(snb.Tensor(stack, "csf") @ tensor.T), stack @ MATRIX.T)


def test_a_product_never_makes_the_tensor_dense():
    size = 300_000
    tensor, x = snb.Tensor(sparse.eye_array(size, k=1, format="csr")), np.arange(size * 1.0)
    assert_array_equal(tensor @ x, [*x[1:], 0])
    assert_array_equal(x @ tensor, [0, *x[:-1]])


@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.csc_matrix])
def test_scipys_operators_never_make_a_tensor_dense(kind):
    array = kind(sparse.diags_array([np.arange(1.0, 10_000)], offsets=[1]))
    tensor = snb.Tensor(array, "csr")
    for function in (matmul, mul, add, sub):
        assert (function(array, tensor) != function(array, array)).nnz == 0
        assert (function(tensor, array) != function(sparse.csr_array(array), array)).nnz == 0
    with pytest.raises(snb.SparseError, match="to_scipy"):
        array.multiply(tensor)


@pytest.mark.parametrize("other", [2.0, np.ones(4), np.ones((1, 6))])
def test_shapes_that_do_not_multiply_are_refused(other):
    with pytest.raises(snb.SparseError, match=r"`@` cannot multiply the shapes \(4, 6\) and"):
        snb.Tensor(MATRIX, "csr") @ other


def test_numpys_other_functions_still_take_a_tensor():
    tensor = snb.Tensor(MATRIX, "csr")
    assert_array_equal(MATRIX + tensor, 2 * MATRIX)
    assert_array_equal(np.add.reduce(tensor), MATRIX.sum(0))
    with pytest.raises(TypeError):
        np.sqrt(MATRIX, out=tensor)


def test_solvers_take_a_tensor():
    tensor = snb.Tensor(LAPLACIAN)
    for solve in (linalg.cg, linalg.gmres, linalg.bicg):
        assert_allclose(LAPLACIAN @ solve(tensor, RIGHT, rtol=1e-10)[0], RIGHT)
    largest = np.linalg.eigvalsh(LAPLACIAN.toarray())[-2:]
    assert_allclose(linalg.eigsh(tensor, 2)[0], largest)
    tall = MATRIX.T + 1j * (MATRIX.T > 3)
    found = linalg.lsqr(snb.Tensor(tall, "csr"), RIGHT[:6], atol=0, btol=0)[0]
    assert_allclose(found, np.linalg.lstsq(tall, RIGHT[:6])[0], rtol=1e-6)
    assert_allclose(linalg.svds(snb.Tensor(tall, "csr"), 1)[1], np.linalg.norm(tall, 2))


def test_an_operator_keeps_its_own_copy_of_the_other_inputs():
    A = sparse.csr_array(MATRIX)
    normal = snb.kernel("let t(i) = A(i,j) * x(j)\ny(j) = A(i,j) * t(i) + c * x(j)")
    operator = normal.operator("x", A=A, c=0.5)
    A.data[:] = 0
    expected = MATRIX.T @ MATRIX + 0.5 * np.eye(6)
    assert_allclose(operator @ np.eye(6), expected)
    assert_allclose(expected @ linalg.cg(operator, RIGHT[:6], rtol=1e-12)[0], RIGHT[:6])


def test_an_operators_shape_and_type():
    A = sparse.coo_array(MATRIX.astype("f4"))
    operator = snb.kernel("let u(j) = 2 * x(j)\ny(i) = A(i,j) * u(j)").operator("x", A=A)
    assert (operator.shape, operator.dtype) == ((4, 6), "f4")
    assert_allclose(operator @ np.full(6, 1j), 2j * MATRIX.sum(1))
    masked = snb.kernel("Y(i,j) = A(i,j) * X(i,j)").operator("X", A=A)
    assert_array_equal(masked @ np.arange(24.0), MATRIX.ravel() * np.arange(24), strict=True)
    edges = snb.kernel("x, y: [n]\ny(r(e)) = x(c(e))").operator("x", r=[0, 1], c=[1, 2], n=3)
    assert_array_equal(edges @ np.eye(3), np.eye(3, k=1))
    difference = snb.kernel("y(i) = x(i + 1) - x(i)").operator("x", x=np.zeros(5))
    assert_array_equal(difference @ np.eye(5), np.diff(np.eye(5), axis=0))


@pytest.mark.parametrize(
    "source",
    [
        "let d(i) = A(i,j)\nlet T(i,j) = A(i,j) * (x(i) - x(j))\ny(i) = T(i,j) / (9 + d(i))",
        "y(j) = d(j) * sum[j](x(j))\ny(i) -= mean[j](x(i) + where(j < i, d(j) * x(j), 0))",
        "x: pad=0\ny(i) = x(i - 1) - 3 * x(i + 2)",
        "x: pad=wrap\nlet t(i) = x(i - 2)\ny(i) = t(i + 1) - t(i)",
        "y(r(e)) = x(c(e)) * e",
        "y = sum[k]((x(0) + x(k + 2)) * d(k + 1))",
    ],
)
def test_an_operators_adjoint_is_its_conjugate_transpose(source):
    A, kernel = sparse.csr_array(MATRIX[:, :4] * (1 + 2j)), snb.kernel(source)
    inputs = {"A": A, "d": RIGHT[:4], "r": [0, 2, 2], "c": [1, 1, 2], "x": np.zeros(4)}
    operator = kernel.operator("x", **{name: inputs[name] for name in kernel.program.inputs})
    rows, columns = operator.shape
    assert_allclose(operator.H @ np.eye(rows), (operator @ np.eye(columns)).conj().T, atol=1e-14)


def test_solvers_that_need_the_adjoint_take_an_operator():
    operator = snb.kernel("y(j) = A(i,j) * x(i)").operator("x", A=sparse.csr_array(MATRIX))
    found = linalg.lsqr(operator, RIGHT[:6], atol=0, btol=0)[0]
    assert_allclose(found, np.linalg.lstsq(MATRIX.T, RIGHT[:6])[0], rtol=1e-6)
    assert_allclose(linalg.svds(operator, 1)[1], np.linalg.norm(MATRIX, 2))
    with pytest.raises(snb.SparseError, match="has no adjoint"):
        snb.kernel("y(i) = x(i) ** 1").operator("x", x=RIGHT).rmatvec(RIGHT)


@pytest.mark.parametrize(
    "source, name, words",
    [
        ("y(i) = A(i,j) * x(j)", "X", "Did you mean `x`"),
        ("y(i) = A(i,j) * x(j) * b(i)", "x", "`b` is not defined"),
        ("y(i) = A(i,j) * x(j)\nz(i) = 2 * y(i)", "x", "one result"),
        ("y(k) = A(i,j) * x(k)", "x", "shape of `x`"),
        ("y(i) = A(i,j) * x(j) + 1", "x", "not linear"),
        ("y(i) = A(i,j) * abs(x(j))", "x", "not linear"),
    ],
)
def test_operators_that_are_refused(source, name, words):
    with pytest.raises(snb.SparseError, match=words):
        snb.kernel(source).operator(name, A=sparse.csr_array(MATRIX))
