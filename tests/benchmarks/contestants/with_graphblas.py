"""SuiteSparse:GraphBLAS, with operands and results in its own types."""

from functools import partial

from tests.benchmarks.contestants.graphblas_library import Matrix, Vector, call, lib
from tests.benchmarks.contestants.with_scipy import on_pattern
from tests.benchmarks.timing import Entry

PLUS, TIMES = lib.GrB_PLUS_FP64, lib.GrB_TIMES_FP64
PLUS_TIMES = lib.GrB_PLUS_TIMES_SEMIRING_FP64


def entries(row, w):
    A, x = Matrix.of(w.A), Vector.of(w.x)
    rows, columns = A.shape
    match row.name:
        case "spmv":
            return _dense_result(partial(Vector, rows), lib.GrB_mxv, A, x, Vector.to_numpy)
        case "spmvt":
            return _dense_result(partial(Vector, columns), lib.GrB_vxm, x, A, Vector.to_numpy)
        case "ttv":
            read = on_pattern(w.fibres)
            return _dense_result(
                partial(Vector, rows), lib.GrB_mxv, A, x, lambda y: read(y.to_numpy())
            )
        case "xax":
            return {"": Entry(lambda: x.dot(_product(Vector(rows), lib.GrB_mxv, A, x)))}
        case "spmm":
            X = Matrix.of(w.X)
            blank = partial(Matrix, (rows, X.shape[1]))
            return _dense_result(blank, lib.GrB_mxm, A, X, Matrix.to_numpy)
        case "sddmm":
            U, X = Matrix.of(w.U), Matrix.of(w.X)
            sampled = partial(_product, mask=A, descriptor=lib.GrB_DESC_ST1)
            return _sparse_result(lambda: _times(sampled(Matrix(A.shape), lib.GrB_mxm, U, X), A))
        case "add":
            B = Matrix.of(w.B)
            return _sparse_result(lambda: _plus(A, B))
        case "multiply":
            B = Matrix.of(w.B)
            return _sparse_result(lambda: _times(A, B))
        case "add3":
            B, C = Matrix.of(w.B), Matrix.of(w.C)
            return _sparse_result(lambda: _plus(_plus(A, B), C))
        case "spgemm":
            return _sparse_result(lambda: _product(Matrix(A.shape), lib.GrB_mxm, A, A))
    return {}


def _product(result, function, left, right, mask=None, accumulator=None, descriptor=None):
    call(function, result, mask, accumulator, PLUS_TIMES, left, right, descriptor)
    return result


def _elementwise(function, operator, left, right):
    call(function, result := Matrix(left.shape), None, None, operator, left, right, None)
    return result


_plus = partial(_elementwise, lib.GrB_Matrix_eWiseAdd_BinaryOp, PLUS)
_times = partial(_elementwise, lib.GrB_Matrix_eWiseMult_BinaryOp, TIMES)


def _sparse_result(compute):
    return {"": Entry(lambda: compute().finished(), Matrix.to_scipy)}


def _dense_result(blank, function, left, right, read):
    """Adding to a full result takes other kernels than making a new one, often faster ones."""

    def new():
        return _product(blank(), function, left, right).finished()

    def accumulated():
        return _product(blank().zeroed(), function, left, right, accumulator=PLUS).finished()

    return {"new": Entry(new, read), "full": Entry(accumulated, read)}
