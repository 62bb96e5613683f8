"""Functions of affine and scf loops: their values, their checks, and which loops get threads."""

import json
import os
import pickle

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.explorer.drawing import draw_loops
from sparsenb.explorer.loops_session import loops_session
from sparsenb.planning.options import STRATEGIES
from tests.c_files import call_loops
from tests.helpers import ROOT
from tests.mlir import loop_fuzzing
from tests.mlir.read_back import first_function

FOLDER = ROOT / "tests" / "cases"
CASES = [c for c in json.loads((FOLDER / "mlir/index.json").read_text()) if c["kind"] > 1]
TOURS = {path.stem: path.read_text() for path in FOLDER.glob("mlir_loops/*.mlir")}
MUTANTS = int(os.environ.get("SPARSENB_KERNELS", 40))
RNG = np.random.default_rng(0)


def function(parameters, body, results="()", **options):
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(3))
    return first_function(
        f"func.func @f({parameters}) -> {results} {{\n{constants}{body} }}", **options
    )


def kinds(compiled, *arguments):
    return [loop.kind for loop in compiled.explain(*arguments).loops]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_each_case_gives_mlirs_values(case):
    text = (FOLDER / "mlir" / case["file"]).read_text()
    for options in ({"strategy": STRATEGIES[0], "max_nested": 0}, {"parallel_reductions": True}):
        arguments = [np.array(a, t)[()] for a, t in zip(case["arguments"], case["dtypes"])]
        results = snb.mlir(text, **options)[case["function"]](*arguments)
        results = results if isinstance(results, tuple) else [results] * (results is not None)
        for result, value, type in zip(
            results, case["results"], case["result_dtypes"], strict=True
        ):
            np.testing.assert_allclose(result, np.array(value, type), strict=True)
        for position, value in case["after"].items():
            array = arguments[int(position)]
            np.testing.assert_allclose(array, np.array(value, array.dtype))


@pytest.mark.parametrize("passes", [["--lower-affine"], ["--mlir-print-op-generic"], []])
def test_affine_maps_mean_what_mlir_lowers_them_to(passes, mlir_opt):
    a, n, out = RNG.integers(-9, 9, (7, 7), np.int32), 7, np.zeros(7, np.int32)
    text = mlir_opt(TOURS["affine_tour"], *passes) if passes else TOURS["affine_tour"]
    results = first_function(text, parallel_reductions=True)(a, out, n)
    products = [a[i // 2, (i - 5) % 4] * a[-((2 - i) // 3), n - i - 1] for i in range(1, n)]
    terms = [a[i, j] if j <= i <= n - 2 else 1 for i in range(0, n, 2) for j in range(3, n)]
    count = sum((i * n // 4 + i % 3) * min(i, 2) for i in range(-3, 4))
    assert (list(out), results) == ([0, *products], (sum(terms), max(terms), count))


def test_each_thread_has_its_own_scratch_array():
    a, out = RNG.random((20_000, 9)), np.zeros(20_000)
    medians = first_function(TOURS["scf_tour"], threads=2)
    np.testing.assert_array_equal(medians(a, out), a)
    np.testing.assert_array_equal(out, np.median(a, axis=1))
    assert kinds(medians) == ["parallel", "parallel", "parallel", "for", "while"]
    assert pickle.loads(pickle.dumps(medians))(a[:1], out[:1]).shape == (1, 9)


@pytest.fixture(scope="module")
def racy(mlir_opt):
    """MLIR's own loops for a csc matrix times a vector."""
    linalg = snb.kernel("A: csc\ny(i) = A(i,j) * x(j)").explain().text("linalg")
    strategy = "--sparsification=parallelization-strategy=any-storage-any-loop"
    return first_function(mlir_opt(linalg, "--sparse-reinterpret-map", strategy), threads=2)


def test_mlirs_racy_product_runs_in_order_and_says_why(racy):
    A, x = sparse.random_array((300, 4000), density=0.2, rng=RNG), RNG.random(4000)
    np.testing.assert_allclose(racy(A, x), A @ x)
    columns, entries = racy.explain().loops
    assert (columns.kind, entries.kind) == ("for", "parallel")  # a column repeats no row
    assert columns.reason.startswith("The text calls it parallel, but it runs in order.")
    assert columns.reason.count("iteration (arg2, arg3) =") == 2


def test_the_explorer_shows_the_lost_update(racy):
    A = sparse.csc_array([[2.0, 0, 3], [0, 5, 0]])
    html = draw_loops(loops_session(racy.compiled, [A, np.array([1.0, 1, 10])]))
    assert "racing: buffer1[0] = 30" in html and "right: buffer1[0] = 32" in html
    assert "racing: buffer1[" in draw_loops(loops_session(racy.compiled, None))


def shift(distance):
    body = f"""affine.parallel (%i) = (0) to (4) {{
      %x = affine.load %a[%i] : memref<?xf64>
      affine.store %x, %b[%i + {distance}] : memref<?xf64>
    }} return"""
    return function("%a: memref<?xf64>, %b: memref<?xf64>", body)


def test_arrays_that_overlap_keep_a_parallel_loop_in_order():
    a = np.arange(5.0)
    assert (kinds(shift(1), a, a.copy()), kinds(shift(1), a, a)) == (["parallel"], ["for"])
    shift(1)(a, a)
    assert not a.any()


@pytest.mark.parametrize("distance", [2, -1, 2**63 - 2])
def test_subscripts_are_checked(distance):
    with pytest.raises(IndexError, match=r"outside axis 0 of `b`, of size 5(.|\n)*line 7"):
        shift(distance)(np.ones(5), np.ones(5))


def test_an_index_wraps_and_the_analysis_knows_it():
    body = """%big = arith.constant 4611686018427387904 : index
    %four = arith.constant 4 : index
    %step = arith.muli %big, %k : index
    scf.parallel (%i) = (%c0) to (%four) step (%c1) {
      %at = arith.muli %i, %step : index
      %old = memref.load %a[%at] : memref<?xindex>
      %new = arith.addi %old, %c1 : index
      memref.store %new, %a[%at] : memref<?xindex>
    } return"""
    count, a = function("%a: memref<?xindex>, %k: index", body), np.zeros(1, np.int64)
    count(a, 4)
    assert (a[0], kinds(count)) == (4, ["for"])


def test_integers_are_signless_and_division_truncates():
    body = """%q = arith.divsi %a, %b : i8  %r = arith.remsi %a, %b : i8
    %u = arith.divui %a, %b : i8
    return %q, %r, %u : i8, i8, i8"""
    divide = function("%a: i8, %b: i8", body, "(i8, i8, i8)")
    assert [divide(-7, 2), divide(249, 2), divide(-128, -1)] == [(-3, -1, 124)] * 2 + [(-128, 0, 0)]
    assert call_loops(divide, -128, -1) == [-128, 0, 0]
    with pytest.raises(ZeroDivisionError):
        divide(1, 0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([np.ones(5)], "takes 2 arguments, not 1"),
        ([np.ones(5), [1.0] * 5], "`b` is changed in place, but it is a list"),
        ([np.ones(5), np.ones(5, np.float32)], "must hold float64, not float32"),
        (
            [np.ones((5, 1)), np.ones(5)],
            r"`a` has shape \(5, 1\), but it is declared `memref<\?xf64>`",
        ),
        ([sparse.eye_array(5), np.ones(5)], "must be a NumPy array"),
        ([np.ones(5) * 1j, np.ones(5)], "cannot hold the value"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(snb.SparseError, match=words):
        shift(0)(*arguments)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("scf.for %i = %c0 to %c2 step %c0 {}", "needs a positive step"),
        ("scf.for %i = %c0 to %c2 step %n {}", "step of a loop must be positive"),
        ("%m = memref.alloc(%n) : memref<?xf32>", "size of an array is negative"),
        ("func.call @f(%n) : (index) -> ()", "calls itself"),
        ("scf.for %i = %c0 to %c2 step %c1 { memref.alloc(%i) : memref<?xf32> }", "loop computes"),
        ("".join(f"affine.for %i{n} = 0 to 1 {{" for n in range(21)) + "}" * 21, "at most 20 deep"),
        ('%no = arith.constant false  cf.assert %no, "no luck"', "no luck"),
    ],
)
def test_what_cannot_run_is_refused_at_its_line(body, words):
    with pytest.raises(snb.SparseError, match=rf"{words}(.|\n)*line 5, column"):
        function("%n: index", f"{body} return")(-1)


def test_calls_that_double_at_each_level_are_refused_quickly():
    calls = (
        f"func.func @f{n}() {{ {f'call @f{n + 1}() : () -> () ' * 2} return }}" for n in range(60)
    )
    with pytest.raises(snb.SparseError, match="over 10,000 operations"):
        first_function("\n".join([*calls, "func.func @f60() { return }"]))()


def test_a_repeated_call_still_checks_its_arguments():
    body = "affine.for %i = 0 to 3 { affine.store %x, %a[%i] : memref<3xi8> } return"
    fill, a = function("%a: memref<3xi8>, %x: i8", body), np.zeros(3, np.int8)
    for given, stored in [(1, 1), (2, 2), (255, -1)]:
        fill(a, given)
        assert list(a) == [stored] * 3
    with pytest.raises(snb.SparseError, match="has shape"):
        fill(np.zeros(4, np.int8), 1)
    with pytest.raises(snb.SparseError, match="cannot hold the value 256"):
        fill(a, 256)


def test_an_if_may_choose_which_new_array_to_return():
    choose = first_function(TOURS["choice"])
    first, chosen, size = choose(True, 3, 7.0)
    assert chosen is first and size == 3
    first, chosen, size = choose(False, 3, 7.0)
    assert (list(first), list(chosen), size) == ([0, 0, 0], [7, 7], 2)


def test_a_chain_longer_than_pythons_stack_is_analysed():
    chain = "".join(f"%v{n + 1} = memref.load %a[%v{n}] : memref<?xindex>\n" for n in range(1000))
    loop = "scf.for %i = %c0 to %v1000 step %c1 { memref.store %i, %a[%v0] : memref<?xindex> }"
    assert kinds(function("%a: memref<?xindex>, %v0: index", f"{chain} {loop} return")) == ["for"]


def test_mutants_are_refused_or_run_as_the_interpreter_does():
    compiled = [loop_fuzzing.check(loop_fuzzing.mutant(seed)) for seed in range(MUTANTS)]
    assert any(compiled) and not all(compiled)


def test_fma_rounds_once():
    function = first_function("""
        func.func @f(%a: f64, %b: f64, %c: f64) -> f64 {
          %0 = math.fma %a, %b, %c : f64
          return %0 : f64
        }
    """)
    assert function(0.1, 10, -1) == 2.0**-54
