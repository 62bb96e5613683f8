import inspect
import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest

import sparsenb as snb
from sparsenb.ir.interpreter.running import interpret
from tests.loop_nests import assert_same, check, python_function

CASES = json.loads((Path(__file__).parents[1] / "cases" / "loops.json").read_text())
SHIFT = "def shift(a, b, n):\n    for i in range(n):\n        b[i] = a[i] + a[0]\n"
SCALE = 2


def arguments_for(case, compilation):
    rng = np.random.default_rng(0)

    def make(argument):
        if argument.name in ("n", "m"):
            return 37 if argument.name == "n" else 5
        whole = argument.name == "idx" or case["dtype"] == "i64"
        shape = (80,) * getattr(argument.type, "rank", 1)
        return rng.integers(0, 80, shape) if whole else rng.normal(size=shape)

    return list(map(make, compilation.parts[0].sequential.arguments))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_cases(case):
    if case["name"] in ("distance_n", "mirror_triangle", "flat_rows"):
        pytest.importorskip("islpy")
    for reductions, key in ((False, "kinds"), (True, "kinds_with_reductions")):
        compiled = snb.loops(case["source"], parallel_reductions=reductions)
        compilation = compiled.explain()
        assert [loop.kind for loop in compilation.loops] == [
            k.replace("either", "for") for k in case[key]
        ]
        if not reductions or case[key] != case["kinds"]:
            arguments = arguments_for(case, compilation)
            check(case["source"], *arguments, compiled=compiled, tolerance=1e-12 * reductions)

    notes = {d.subject for d in compilation.decisions if d.topic == "mlir"}
    for loop, theirs in zip(compilation.loops, case["mlir_with_reductions"]):
        assert (loop.label in notes) == (theirs.split("(")[0] != loop.kind)


def test_mlir_accepts_every_stage(mlir_opt):
    compilations = [snb.loops(c["source"], parallel_reductions=True).explain() for c in CASES]
    for stage in ("affine", "affine-parallel", "parallel", "lowered", "cfg"):
        mlir_opt("".join(c.text(stage) for c in compilations), "--lower-affine")


def test_threads_give_exact_totals_of_several_types():
    source = """def f(a, b):
    total, count, least, bits, seen = 7.0, 0, 5, 0, False
    for i in range(len(a)):
        for j in range(a.shape[1]):
            total -= a[i, j]
            bits ^= b[i, j]
            least = min(least, b[i, j])
            if a[i, j] > 8:
                count += 1
                seen = True
    return total, count, least, bits, seen"""
    b = np.random.default_rng(0).integers(-9, 10, (1501, 1003), np.int32)
    compiled = snb.loops(source, parallel_reductions=True, threads=2)
    expected = 7.0 - b.sum(), int((b > 8).sum()), b.min(), np.bitwise_xor.reduce(b, None), True
    assert_same(compiled(b * 1.0, b), expected)
    compilation = compiled.explain(b * 1.0, b)
    assert compilation.skeleton == "parallel+reduce(parallel+reduce)"
    assert compilation.text("parallel").count("scf.parallel") == 1
    small = b[:3, :4] * 1.0, b[:3, :4].copy()
    for functions in ([compilation.parts[0].listed], compilation.parts[0].stages.lowered):
        assert tuple(interpret(functions, *small)) == python_function(source)(*small)


@pytest.mark.parametrize(
    ("cap", "skeleton"),
    [(0, "for(for(for))"), (1, "for(parallel(for))"), (None, "for(parallel(parallel))")],
)
def test_max_nested_counts_parallel_loops_from_the_outside(cap, skeleton):
    source = """def f(a, n):
    for t in range(3):
        for i in range(n):
            for j in range(n):
                a[i, j] *= t + 0.5"""
    compiled = snb.loops(source, max_nested=cap)
    assert compiled.explain().skeleton == skeleton
    check(source, np.ones((40, 40)), 39, compiled=compiled)


@pytest.mark.parametrize(
    ("views", "kind"),
    [
        (lambda x: (x, x), "for"),
        (lambda x: (x[:-1], x[1:]), "for"),
        (lambda x: (x[::-1], x), "for"),
        (lambda x: (x.copy(), np.lib.stride_tricks.as_strided(x, (200,), (0,))), "for"),
        (lambda x: (x[::2], x[1::2]), "parallel"),
        (lambda x: (np.broadcast_to(x[0], 200), x[:0:-2]), "parallel"),
    ],
)
def test_overlapping_arguments_give_pythons_answer(views, kind):
    compiled = snb.loops(SHIFT)
    ours, theirs = np.arange(1.0, 401), np.arange(1.0, 401)
    for _ in range(2):
        compiled(np.ones(200), np.ones(200), 200)
        compiled(*views(ours), 200)
        python_function(SHIFT)(*views(theirs), 200)
    assert_same(ours, theirs)
    assert compiled.explain(*views(ours), 200).skeleton == kind


def test_arrays_of_any_layout():
    source = "def f(a, b):\n for i in range(len(a)):\n  for j in range(20): b[i, j] += a[i, j] * i"
    compiled = snb.loops(source)
    values = np.arange(400.0).reshape(20, 20)
    layouts = [
        lambda: np.asfortranarray(values),
        lambda: values.astype(values.dtype.newbyteorder()),
        lambda: np.rec.fromarrays([values > 0, values]).f1,
        lambda: values.copy().view(type("Subclass", (np.ndarray,), {})),
    ]
    for layout in layouts * 2:
        b = layout()
        compiled(layout(), b)
        np.testing.assert_array_equal(b, values * np.arange(1, 21)[:, None])


def test_a_read_only_array_is_refused_only_when_it_is_written():
    compiled, frozen = snb.loops(SHIFT), np.ones(3)
    frozen.flags.writeable = False
    compiled(frozen, np.ones(3), 3)
    compiled(np.ones(3), frozen, 0)
    with pytest.raises(snb.SparseError, match="`b` is read-only.\nline 3"):
        compiled(np.ones(3), frozen, 3)
    assert frozen.sum() == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([1.0], np.ones(1), 1), "`a` must be a NumPy array or a number, not list"),
        ((np.ma.ones(1), np.ones(1), 1), "MaskedArray"),
        ((np.ones(1, object), np.ones(1), 1), "holds object"),
        ((np.ones((1, 1)), np.ones(1), 1), "not a whole array"),
        ((np.ones(1), 1.0, 1), "Only an array"),
        ((np.ones(1), np.ones(1), 1.0), "must be an integer"),
        ((np.ones(1), np.ones(1), 2**64), "64 bits"),
        ((np.ones(1), np.ones(1)), "missing a required argument"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(snb.SparseError, match=words):
        snb.loops(SHIFT)(*arguments)


@pytest.mark.parametrize(
    "options", [{"threads": 0}, {"max_nested": -1}, {"parallel_reductions": "no"}]
)
def test_bad_options(options):
    with pytest.raises(snb.SparseError, match=next(iter(options))):
        snb.loops(SHIFT, **options)


def test_decorator_keywords_outside_names_and_pickling(monkeypatch):
    offset = 0.5

    @snb.loops(parallel_reductions=True)
    def total(a, start=1, *, weight=math.pi):
        """Adds up."""
        s = offset
        for i in range(start, len(a)):
            s += SCALE * math.fabs(a[i])
        return s * weight

    a = -np.arange(4.0)
    assert (total.__name__, total.__doc__) == ("total", "Adds up.")
    assert total(a) == 12.5 * math.pi
    offset = 1.5
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert total(weight=1, a=a, start=3) == 10.5
    copied = pickle.loads(pickle.dumps(total))
    assert copied(a) == total(a) == 19.5 * math.pi
    assert copied.explain().skeleton == "parallel+reduce"
    assert total.replace(parallel_reductions=False).explain().skeleton == "for"


def test_errors_in_a_function_give_its_files_line():
    @snb.loops
    def first(a):
        return a[0]

    line = inspect.currentframe().f_lineno - 2
    with pytest.raises(IndexError, match=rf"line {line}: +return a\[0\]"):
        first(np.ones(0))


def test_source_text_knows_imports_defaults_and_the_notations_functions():
    source = (
        "from math import floor\ndef f(x, y=-inf):\n    return floor(x), where(x > y, sqrt(x), y)"
    )
    assert snb.loops(source)(6.25) == (6, 2.5)
