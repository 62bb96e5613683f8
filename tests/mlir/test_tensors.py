"""Functions on tensors, against NumPy, and the ways in which a call of one can go wrong."""

import pickle
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.samples.mlir_arguments import sample_arguments
from tests.helpers import run_mlir_opt
from tests.kernels import dense

TEXT = (Path(__file__).parent / "assorted.mlir").read_text()
A = np.int32([[0, 2, 0, -5], [0, 0, 0, 0], [1, -3, 0, 40]])
V = np.int32([8, 16, -32])


def min_plus():
    has_path = (A != 0)[:, None] & (A != 0)
    least = np.where(has_path, A[:, None] + A, 999).min(axis=2)
    return np.where(has_path.any(axis=2), least, 0)


CALLS = {
    "min_plus": ([A], [min_plus()]),
    "bits": (
        [A, V],
        [
            V | np.bitwise_or.reduce(A, axis=1),
            V ^ np.bitwise_xor.reduce(A, axis=1),
            np.maximum(V.view("u4"), A.view("u4").max(axis=1)).view("i4"),
        ],
    ),
    "wrapping": ([A, V], [V - ((A * 1000000007) >> 3).sum(axis=1, dtype="i4")]),
    "lookup": ([A, V], [V + np.int32([8 - 32 + 8, 4 * 8, 16 + 8])]),
    "reshapes": ([A], [A.reshape(3, 2, 2), A.reshape(4, 3), A.ravel()]),
    "pieces": (
        [A, 2],
        [A[2, ::3], np.hstack([A, A]), np.pad(A, [(1, 0), (0, 2)], constant_values=9)],
    ),
    "constants": (
        [A],
        [
            np.int32([[1 - 500, 2], [3, 4], [5 + 4000, 6 + 10]]),
            np.int32([[0, 4, 0, 25], [0, 7, 0, 0], [1, 9, 0, 1600]]),
            np.int64(5),
        ],
    ),
    "pool": (
        [A[None, :, :, None], np.full((1, 2, 2, 1), 1)],
        [np.int32([[2, 1], [1, 40]])[None, :, :, None]],
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_values(name):
    arguments, expected = CALLS[name]
    returned = snb.mlir(TEXT)[name](*arguments)
    results = returned if isinstance(returned, tuple) else [returned]
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(dense(result), wanted, strict=True)


def test_a_reduction_of_nothing_gives_its_start():
    module, empty = snb.mlir(TEXT), np.zeros((3, 0), np.int32)
    assert [result.tolist() for result in module.bits(empty, V)] == [V.tolist()] * 3
    assert module.min_plus(empty).nnz == 0


@pytest.mark.parametrize("kind", [np.asarray, sparse.coo_array, snb.Tensor])
def test_an_unsigned_argument_gives_its_bits(kind):
    assert (
        snb.mlir(TEXT).wrapping(kind(A.view("u4")), V).tolist() == CALLS["wrapping"][1][0].tolist()
    )


@pytest.mark.parametrize("kind", [np.ndarray.tolist, np.int64, np.uint64, sparse.csc_array])
def test_an_unsigned_argument_may_come_in_a_wider_type(kind):
    wide, function = A.view("u4").astype("i8"), snb.mlir(TEXT).wrapping
    assert function(kind(wide), V).tolist() == CALLS["wrapping"][1][0].tolist()
    with pytest.raises(snb.SparseError, match="cannot hold the value 4294967296"):
        function(kind(np.full(A.shape, 2**32)), V)


def test_a_slice_is_a_tensor_of_its_own():
    aliases, *_ = TEXT.split("func.func")
    function = snb.mlir(f"""{aliases}
        !part = tensor<2x2xi32, #sparse_tensor.encoding<{{
          map = (i : #sparse_tensor<slice(0, 2, 2)>, j : #sparse_tensor<slice(1, 2, 2)>)
             -> (i : dense, j : compressed) }}>>
        func.func @f(%a: tensor<3x4xi32, #CSR>, %b: !part) -> tensor<2x2xi32> {{
          %0 = tensor.extract_slice %a[0, 1] [2, 2] [2, 2] : tensor<3x4xi32, #CSR> to !part
          %1 = arith.constant dense<0> : tensor<2x2xi32>
          %2 = linalg.matmul ins(%0, %b : !part, !part) outs(%1 : tensor<2x2xi32>)
            -> tensor<2x2xi32>
          return %2 : tensor<2x2xi32>
        }}
    """).f
    assert function(A, A[1:, :2]).tolist() == (A[::2, 1::2] @ A[1:, :2]).tolist()


@pytest.mark.parametrize(
    ("levels", "shape"),
    [
        ("j : dense, i : compressed", (6, 4)),
        (
            "i floordiv 2 : dense, j floordiv 3 : compressed, i mod 2 : dense, j mod 3 : dense",
            (2, 2),
        ),
    ],
)
def test_a_splat_takes_the_sizes_of_levels(levels, shape):
    function = snb.mlir(f"""
        !t = tensor<?x?xi32, #sparse_tensor.encoding<{{ map = (i, j) -> ({levels}) }}>>
        func.func @f(%a: !t, %x: i32) -> tensor<?x?xi32> {{
          %0 = arith.constant 0 : index
          %1 = arith.constant 1 : index
          %b = sparse_tensor.load %a hasInserts : !t
          %m = sparse_tensor.lvl %b, %0 : !t
          %n = sparse_tensor.lvl %b, %1 : !t
          %r = tensor.splat %x[%m, %n] : tensor<?x?xi32>
          return %r : tensor<?x?xi32>
        }}
    """).f
    assert function(np.eye(4, 6), 7).tolist() == np.full(shape, 7).tolist()


def test_the_generic_form_gives_the_same_kernels():
    def shapes(text):
        module = snb.mlir(text)
        return [re.sub(r"(?<![\w.])[A-Za-z]\w*", "x", module[name].source) for name in CALLS]

    generic = run_mlir_opt(TEXT, "--mlir-print-op-generic", "--mlir-print-debuginfo")
    assert shapes(generic) == shapes(TEXT)


def test_a_sparse_reshape_follows_the_entries():
    size, (aliases, *_) = 10**6, TEXT.split("func.func")
    matrix, cube = f"tensor<{size}x{size}xi32, #CSR>", f"tensor<{size}x1000x1000xi32, #CSF>"
    function = snb.mlir(f"""{aliases}
        func.func @f(%a: {matrix}) -> {cube} {{
          %0 = tensor.expand_shape %a [[0], [1, 2]] : {matrix} into {cube}
          return %0 : {cube}
        }}
    """).f
    places, values = function(
        sparse.coo_array(([7], ([5], [123_456])), (size, size))
    ).to_coordinates()
    assert (np.ravel(places).tolist(), values.tolist()) == ([5, 123, 456], [7])


def test_shared_values_are_not_written_out():
    steps = (
        f"%h{n} = arith.shrui %x{n}, %c : i32\n%x{n + 1} = arith.xori %x{n}, %h{n} : i32"
        for n in range(24)
    )
    function = snb.mlir(f"""
        func.func @mix(%v: tensor<?xi32>) -> tensor<?xi32> {{
          %c = arith.constant 3 : i32
          %0 = linalg.map ins(%v : tensor<?xi32>) outs(%v : tensor<?xi32>) (%x0: i32, %old: i32) {{
            {"\n".join(steps)}
            linalg.yield %x24 : i32
          }}
          return %0 : tensor<?xi32>
        }}
    """).mix
    expected = keys = np.uint32([1, 4_000_000_000, 123_456_789])
    for _ in range(24):
        expected = expected ^ (expected >> 3)
    assert function(keys).tolist() == expected.view("i4").tolist()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("wrapping", [A], "`wrapping(a, v)` takes 2 arguments, not 1"),
        ("wrapping", [A, V[:2]], "it is 3 in `%a`, but 2 in `%v`"),
        ("wrapping", [V, V], "`%a` has shape (3,), but is `tensor<?x?xi32, #csr>`"),
        ("wrapping", [A / 2, V], "cannot hold the value -2.5"),
        ("constants", [A.T], "`%a` has shape (4, 3), but is `tensor<3x4xi32"),
        ("reshapes", [A[:, :3]], "would make 3 elements into 2"),
        ("pieces", [A, 3], "A subscript of `%a` reaches 3, but the size is 3"),
        ("pieces", [A[:2], 0], "gives the size 2, where its type has 3"),
        ("pieces", [A, -1], "is given the size -1"),
        ("pool", [A[None, :, :, None], np.ones((1, 2, 3, 1))], "reaches 5, but the size is 4"),
        ("min_minus", [], "Did you mean `min_plus`"),
    ],
)
def test_a_wrong_call_is_explained(name, arguments, message):
    with pytest.raises(snb.SparseError, match=re.escape(message)):
        snb.mlir(TEXT)[name](*arguments)


def test_a_stray_subscript_is_cited_where_it_is_read():
    function = snb.mlir("""
        func.func @f(%x: tensor<?xindex>, %k: tensor<?xindex>) -> tensor<?xindex> {
          %0 = linalg.map ins(%k : tensor<?xindex>) outs(%k : tensor<?xindex>) (%a: index) {
            %b = tensor.extract %k[%a] : tensor<?xindex>
            %c = tensor.extract %x[%b] : tensor<?xindex>
            linalg.yield %c : index
          }
          return %0 : tensor<?xindex>
        }
    """).f
    for k, line in (([0, 2], 4), ([0, 1], 5)):
        with pytest.raises(IndexError, match=f"line {line}, column 18: .*tensor.extract"):
            function([7], k)


@pytest.mark.parametrize(("name", "ufunc"), [("maxnumf", np.fmax), ("minnumf", np.fmin)])
def test_a_number_replaces_a_start_that_is_nan(name, ufunc):
    function = snb.mlir(f"""
        func.func @f(%x: tensor<?x?xf64>, %y: tensor<?xf64>) -> tensor<?xf64> {{
          %0 = linalg.reduce {{ arith.{name} }} ins(%x : tensor<?x?xf64>) outs(%y : tensor<?xf64>)
            dimensions = [1]
          return %0 : tensor<?xf64>
        }}
    """).f
    rows = np.array(list(product([1, 2, np.nan, np.inf, -np.inf], repeat=3)))
    np.testing.assert_array_equal(function(rows[:, 1:], rows[:, 0]), ufunc.reduce(rows, axis=1))


def test_a_function_too_long_for_a_kernel_is_refused_by_name():
    steps = "".join(f"%{'v' * 35}{n + 1} = math.exp %{'v' * 35}{n} : !t\n" for n in range(600))
    head = f"!t = tensor<?xf32>\nfunc.func @f(%{'v' * 35}0: !t) -> !t"
    with pytest.raises(snb.SparseError, match="(?s)In index notation.*64 KiB.*line 2"):
        snb.mlir(f"{head} {{ {steps} return %{'v' * 35}600 : !t }}").f([1])


def test_a_module_is_a_mapping():
    module = snb.mlir(TEXT, strategy="none")
    assert list(module) == ["blank", *CALLS] and module.pool is module["pool"]
    assert "other" not in module and not hasattr(module, "other")
    copy = pickle.loads(pickle.dumps(module.wrapping))
    assert copy.explain().skeleton == "for(for)"
    assert copy.replace(strategy="dense-outer-loop").explain().skeleton == "parallel(for)"
    with pytest.raises(snb.SparseError, match="Did you mean `strategy`"):
        snb.mlir(TEXT, stratgy="none")


def test_the_magic_binds_the_public_functions(shell, capsys):
    driver = "func.func @main() {\n  vector.print\n  return\n}\n"
    shell.run_cell_magic("mlir", "-q --function wrapping -s none", driver + TEXT)
    assert {"main", *CALLS} <= shell.user_ns.keys() and "blank" not in shell.user_ns
    assert shell.user_ns["wrapping"].explain().skeleton == "for(for)"
    with pytest.raises(snb.SparseError, match="(?s)`vector.print` is not.*line 3, column 3"):
        shell.user_ns["main"]()
    with pytest.raises(snb.SparseError, match="Cannot compile `@main`"):
        shell.run_cell_magic("mlir", "--function main", driver + TEXT)


@pytest.mark.parametrize("name", ["reshapes", "pieces", "pool"])
def test_sample_arguments_pass_every_check(name):
    function = snb.mlir(TEXT)[name]
    arguments = sample_arguments(function.compiled.text)
    assert function.compiled.inputs(arguments).keys() >= set(
        function.compiled.kernel.program.inputs
    )
