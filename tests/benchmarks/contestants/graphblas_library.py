"""SuiteSparse:GraphBLAS's C interface, through the bindings that its makers publish."""

import numpy as np
import scipy.sparse as sp
import suitesparse_graphblas
from suitesparse_graphblas import ffi, lib

suitesparse_graphblas.initialize()


def call(function, *arguments):
    """Calls the library. An object stands for its handle, an array for its data, None for NULL."""
    status = function(*map(_argument, arguments))
    if status != lib.GrB_SUCCESS:
        raise RuntimeError(f"GraphBLAS returned status {status}")


def _argument(value):
    if isinstance(value, np.ndarray):
        return ffi.from_buffer("double[]" if value.dtype.kind == "f" else "uint64_t[]", value)
    return ffi.NULL if value is None else getattr(value, "handle", value)


class Matrix:
    def __init__(self, shape, csr=None):
        self.shape, self._pointer = shape, ffi.new("GrB_Matrix*")
        if csr is None:
            call(lib.GrB_Matrix_new, self._pointer, lib.GrB_FP64, *shape)
        else:
            arrays = csr.indptr.astype(np.uint64), csr.indices.astype(np.uint64), csr.data
            described = lib.GrB_FP64, *shape, *arrays, *map(len, arrays), lib.GrB_CSR_FORMAT
            call(lib.GrB_Matrix_import_FP64, self._pointer, *described)
        self.handle = self._pointer[0]

    def __del__(self, free=lib.GrB_Matrix_free):
        free(self._pointer)

    @classmethod
    def of(cls, operand):
        """The matrix in the layout and the index types that the library prefers."""
        matrix = cls(operand.shape, sp.csr_array(operand))
        for option in (lib.GxB_OFFSET_INTEGER_HINT, lib.GxB_COLINDEX_INTEGER_HINT):
            call(lib.GrB_Matrix_set_INT32, matrix, 32, option)
        call(lib.GrB_Matrix_set_INT32, matrix, lib.GxB_AUTO_SPARSITY, lib.GxB_SPARSITY_CONTROL)
        return matrix.finished()

    def zeroed(self):
        rows, columns = ((lib.GrB_ALL, size) for size in self.shape)
        call(lib.GrB_Matrix_assign_FP64, self, None, None, 0.0, *rows, *columns, None)
        return self

    def finished(self):
        """GraphBLAS puts off work, such as sorting rows, until it is told to wait."""
        call(lib.GrB_Matrix_wait, self, lib.GrB_MATERIALIZE)
        return self

    def to_scipy(self):
        lengths = [ffi.new("uint64_t*") for _ in range(3)]
        call(lib.GrB_Matrix_exportSize, *lengths, lib.GrB_CSR_FORMAT, self)
        starts, columns, values = map(np.empty, (n[0] for n in lengths), ["u8", "u8", "f8"])
        exported = starts, columns, values, *lengths, lib.GrB_CSR_FORMAT
        call(lib.GrB_Matrix_export_FP64, *exported, self)
        return sp.csr_array((values, columns.view("i8"), starts.view("i8")), shape=self.shape)

    def to_numpy(self):
        return self.to_scipy().toarray()


class Vector:
    def __init__(self, size):
        self.size, self._pointer = size, ffi.new("GrB_Vector*")
        call(lib.GrB_Vector_new, self._pointer, lib.GrB_FP64, size)
        self.handle = self._pointer[0]

    def __del__(self, free=lib.GrB_Vector_free):
        free(self._pointer)

    @classmethod
    def of(cls, values):
        vector, places = cls(len(values)), np.arange(len(values), dtype=np.uint64)
        call(lib.GrB_Vector_build_FP64, vector, places, values, len(values), lib.GrB_PLUS_FP64)
        return vector.finished()

    def zeroed(self):
        call(lib.GrB_Vector_assign_FP64, self, None, None, 0.0, lib.GrB_ALL, self.size, None)
        return self

    def finished(self):
        call(lib.GrB_Vector_wait, self, lib.GrB_MATERIALIZE)
        return self

    def dot(self, other):
        """The inner product, as a matrix of one element. A vector may stand for a column."""
        product, found = Matrix((1, 1)), ffi.new("double*")
        columns = (ffi.cast("GrB_Matrix", vector.handle) for vector in (self, other))
        semiring = lib.GrB_PLUS_TIMES_SEMIRING_FP64
        call(lib.GrB_mxm, product, None, None, semiring, *columns, lib.GrB_DESC_T0)
        call(lib.GrB_Matrix_extractElement_FP64, found, product, 0, 0)
        return found[0]

    def to_numpy(self):
        count, result = ffi.new("uint64_t*", self.size), np.zeros(self.size)
        places, values = np.empty(self.size, np.uint64), np.empty(self.size)
        call(lib.GrB_Vector_extractTuples_FP64, places, values, count, self)
        result[places[: count[0]]] = values[: count[0]]
        return result
