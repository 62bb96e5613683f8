import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from tests.kernels import dense

rng = np.random.default_rng(0)


def operand(shape, dtype):
    return (rng.integers(100, size=shape) * (rng.random(shape) < 0.6)).astype(dtype)


@pytest.mark.parametrize(
    "subscripts, shapes, types",
    [
        ("ij,j->i", [(4, 5), (5,)], "f8 f4"),
        ("ij, jk -> ki", [(4, 5), (5, 3)], "c8 i2"),
        ("ii->i", [(4, 4)], "i4"),
        ("ij->", [(4, 5)], "i1"),
        ("ij,jk->ik", [(4, 5), (5, 3)], "u1 i1"),
        ("ij,jk->ik", [(4, 5), (5, 3)], "? ?"),
        ("ij,j,j->i", [(4, 5), (5,), (5,)], "i1 i1 f8"),
        ("AB,,B->A", [(4, 5), (), (5,)], "f4 f4 f4"),
        ("...ij,...j->...i", [(2, 3, 4, 5), (3, 5)], "f8 f8"),
        ("i...->...", [(4, 2, 3)], "u2"),
        ("kj,ja", [(4, 5), (5, 3)], "f8 f8"),
        ("aB", [(4, 5)], "f8"),
        ("ii", [(4, 4)], "i4"),
        ("i...j,j", [(2, 3, 4), (4,)], "f8 f8"),
    ],
)
def test_agrees_with_numpy(subscripts, shapes, types):
    first, *others = map(operand, shapes, types.split())
    expected = np.einsum(subscripts, first, *others)
    for given in (first, snb.Tensor(first, "coo")):
        np.testing.assert_array_equal(
            dense(snb.einsum(subscripts, given, *others)), expected, strict=True
        )


@pytest.mark.parametrize("dtype", ["f8", "i1", "?"])
def test_out(dtype):
    A, x, out = operand((4, 5), dtype), operand((5,), dtype), np.ones(4, dtype)
    assert snb.einsum("ij,j->i", sparse.csr_array(A), x, out=out) is out
    assert np.array_equal(out, np.einsum("ij,j->i", A, x))


@pytest.mark.parametrize("dtype", ["i1", "i2", "i8", "f8"])
def test_a_sum_wraps_only_if_out_is_narrow_too(dtype):
    A, x = np.full((2, 3), 100, "i1"), np.full(3, 100, "i1")
    found = snb.einsum("ij,j->i", sparse.csr_array(A), x, out=np.zeros(2, dtype))
    assert np.array_equal(found, np.einsum("ij,j->i", A, x, out=np.zeros(2, dtype)))


def test_sublists():
    A, B = operand((2, 4, 5), "f8"), operand((5, 3), "f8")
    for result in ([], [[..., 27, 3]]):
        arguments = [A, [..., 27, 1], B, (1, np.int64(3)), *result]
        assert np.array_equal(snb.einsum(*arguments), np.einsum(*arguments))
    for arguments in ([], [A], [B, [0, 52]], [B, "ij"], [B, 0], [B, [0, 1], [-1]]):
        with pytest.raises(snb.SparseError, match="from 0 to 51"):
            snb.einsum(*arguments)


@pytest.mark.parametrize("dtype", ["i1", "i2", "f4", complex])
def test_dtype_is_the_type_of_the_arithmetic(dtype):
    A, x = np.full((2, 9), 100, "i1"), np.full(9, 100, "i1")
    expected = np.einsum("ij,j", A, x, dtype=dtype)
    found = snb.einsum("ij,j", sparse.csr_array(A), x, dtype=dtype, optimize="greedy")
    np.testing.assert_array_equal(found, expected, strict=True)
    assert np.array_equal(snb.einsum("ij,j", A, x, dtype=dtype, out=np.zeros(2, "c16")), expected)
    with pytest.raises(snb.SparseError, match="cannot hold operands of type float64"):
        snb.einsum("i", np.ones(2), dtype="f4")


def test_options_and_sparse_results():
    A = sparse.csr_array(operand((4, 4), "f8"))
    assert snb.einsum("ij,jk->ik", A, A).format == "csr"
    assert snb.einsum("ij->ji", A, formats={"result": "coo"}, strategy=0).format == "coo"


@pytest.mark.parametrize(
    "subscripts, operands, words",
    [
        ("i1->i", [[1]], "Cannot read"),
        ("i,i->", [[1]], "2 operands, but 1"),
        ("i->j", [[1]], "`j` is in no operand"),
        ("i->ii", [[1]], "different indices"),
        ("...->", [[1]], "result needs it too"),
        ("ij->i", [[1]], "`A` has shape"),
        ("i,i->", [[1], [1, 2]], "do not match"),
        ("i,i->", [[1], ["a"]], "`B`.*strings"),
    ],
)
def test_refusals(subscripts, operands, words):
    with pytest.raises(snb.SparseError, match=words):
        snb.einsum(subscripts, *operands)


@pytest.mark.parametrize("subscripts", ["ij,j,j->i", "...j,j,j->..."])
def test_repeated_calls_follow_changing_types_and_shapes(subscripts):
    for types in ["f8 f8 f8", "i1 i1 f8", "i1 i1 i1", "i1 i1 i2", "i1 i1 i1", "f8 f8 f8"]:
        for rows, columns in [(4, 5), (4, 5), (4, 5), (3, 2), (0, 2)]:
            shapes = [(rows, columns), (columns,), (columns,)]
            A, x, y = map(operand, shapes, types.split())
            result = snb.einsum(subscripts, sparse.csr_array(A), x, y)
            np.testing.assert_array_equal(result, np.einsum(subscripts, A, x, y), strict=True)


def test_a_kernel_with_the_same_statement_does_not_teach_einsum_to_widen():
    x = np.full(4, 100, "i1")
    for _ in range(3):
        snb.einsum("i->", np.ones(4))
        assert snb.kernel("result() = A(i)")(A=x) == 400
    assert snb.einsum("i->", x) == np.einsum("i->", x)


def test_repeated_calls_notice_other_ranks_and_mistakes():
    A, x = sparse.csr_array(np.eye(3)), np.arange(3.0)
    mistakes = {"but 3": (A, x, x), "but 1": (A,), "do not match": (A, x[:2]), "strings": (A, "a")}
    for words, operands in mistakes.items():
        for _ in range(3):
            snb.einsum("...j,j->...", A, x)
        with pytest.raises(snb.SparseError, match=words):
            snb.einsum("...j,j->...", *operands)
    assert snb.einsum("...j,j->...", x, x) == 5
    for value in range(4):
        A.data[2] = value
        assert snb.einsum("...j,j->...", A, x).tolist() == [0, 1, 2 * value]
    A.indices[0] = 3
    with pytest.raises(snb.SparseError, match=r"indices\[0\] is 3"):
        snb.einsum("...j,j->...", A, x)
