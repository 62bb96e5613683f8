"""Compiled functions do what Python does, to the bit, errors included."""

import math

import numpy as np
import pytest

import sparsenb as snb
from sparsenb.ir.verifier import verify
from tests.loop_nests import check, kinds
from tests.pyloops.random_functions import RandomFunction

RNG = np.random.default_rng(0)
F64 = RNG.normal(size=50)
F32, I32, I64 = F64.astype(np.float32), (F64 * 9).astype(np.int32), (F64 * 9).astype(np.int64)
INTS = [0, 1, -1, 2, -7, 64, 2**31, -(2**40), 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.5, -1.0, -2.5, 3.0, 2.0**53, 2.0**63, 1e300, math.inf, -math.inf, math.nan]


def loop(start, body, result="s"):
    body = body.replace("\n", "\n  ")
    return f"def f(a, n):\n s = {start}\n for i in range(n):\n  {body}\n return {result}"


@pytest.mark.parametrize(
    ("start", "body", "result", "array"),
    [
        ("0.0", "s += a[i]", "s", F32),
        ("0", "s += a[i]", "s / n", F64),
        ("0.1", "s = s * 0.3 + a[i]", "s", F32),
        ("0.1", "if a[i] > 1: s += a[i]", "s * 0.7", F32),
        ("0", "s += a[i] * 2**26", "s", I32),
        ("1000", "s += a[i]", "s", I32.astype(np.int8)),
        ("0", "s += a[i] > 0", "s", F64),
        ("False", "s = s or a[i] > 1", "s, not s, s + s", F64),
        ("0", "s = s + 1 if i % 3 else s / 2", "s", F64),
        ("-math.inf", "s = max(s, a[i])", "s", I64 + 2**60),
        ("0j", "s += a[i] * np.conj(1j * i / (n + 2j))", "s, s.real", F64),
        ("0", "t = a[i]", "t, i", F64),
        ("0", "if i: s += a[i] - last\nlast = a[i]", "s", F32),
        ("0", "a[i], a[n - 1 - i] = a[n - 1 - i], s\ns = i", "s", I32),
        ("0", "i += 2\nn = i\ns += i", "s, n", F64),
        ("0", "if i < 3: s += 1\nelif 0 < a[i] <= 1 != i: s += 2\nelse: s -= 4", "s", F64),
        ("0", "if i + 1 < len(a) and a[i + 1] > a[i]: s += 1", "s", F64),
    ],
)
def test_types_follow_the_path_taken(start, body, result, array):
    source = loop(start, body, result)
    compiled = snb.loops(source)
    for n in (0, 1, 2, 50):
        check(source, array, n, compiled=compiled)


def agrees_or_runs_out_of_bits(source, compiled, *arguments):
    try:
        check(source, *arguments, compiled=compiled)
    except OverflowError as error:
        assert max(map(abs, arguments)) >= 2**31 or "**" in source, error


@pytest.mark.parametrize(
    "expression", ["x + y", "x - y", "x * y", "x / y", "x // y", "x % y", "x < y, x == y"]
)
def test_python_numbers(expression):
    source = f"def f(x, y):\n    return {expression}"
    compiled = snb.loops(source)
    for x in INTS + FLOATS:
        for y in INTS + FLOATS:
            agrees_or_runs_out_of_bits(source, compiled, x, y)


@pytest.mark.parametrize(
    "expression",
    [
        *(f"math.{name}(x)" for name in ("sqrt", "log", "log1p", "exp", "sin", "floor", "isnan")),
        *(
            "int(x)",
            "abs(x) ** -1.5",
            "x ** 2",
            "math.pow(x, 0.5)",
            "np.sqrt(x), 1 / np.float32(x)",
        ),
        "min(x, 1.0), max(1.0, x, -1.0), x or 2.0",
    ],
)
def test_functions_and_their_errors(expression):
    source = f"def f(x):\n    return {expression}"
    compiled = snb.loops(source)
    for x in FLOATS:
        agrees_or_runs_out_of_bits(source, compiled, x)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "f4", "?"])
def test_assignment_to_an_element_converts_as_numpy_does(dtype):
    source = "def f(a, x):\n    a[0] = x"
    compiled = snb.loops(source)
    for x in (
        1,
        -1,
        300,
        -128.9,
        127.9,
        128.0,
        np.int64(-1),
        np.int64(300),
        np.float64(-1.5),
        math.nan,
    ):
        check(source, np.zeros(1, dtype), x, compiled=compiled)


def test_ranges_in_every_direction():
    source = """def f(a, start, stop, step):
    i = -99
    for i in range(start, stop, step):
        a[i] += i
    return i"""
    compiled = snb.loops(source)
    for bounds in np.ndindex(4, 4, 7):
        start, stop, step = 4 * bounds[0], 4 * bounds[1] - 1, bounds[2] - 3
        check(source, F64, start, stop, step, compiled=compiled)
    assert kinds(source) == ["parallel"]


@pytest.mark.parametrize("parallel_reductions", [False, True])
@pytest.mark.parametrize(
    ("start", "body", "fits", "overflows"),
    [
        ("1", "s *= i + 1", 20, 21),
        ("0", "s += i * i * i * i", 8000, 9000),
        ("2**63 - 40", "s += 1", 39, 40),
        ("0", "s = 3**i", 40, 41),
        ("2**62", "a[0] = s * 2", 0, 1),
    ],
)
def test_python_integers_never_wrap(start, body, fits, overflows, parallel_reductions):
    source = loop(start, body)
    compiled = snb.loops(source, parallel_reductions=parallel_reductions)
    check(source, F64, fits, compiled=compiled)
    with pytest.raises(OverflowError, match=r"64 bits.\nline 4"):
        compiled(F64.copy(), overflows)


def test_a_guarded_product_is_not_computed_early():
    check(loop("n", "if s < 2**31: s = s * s\nif n < 9: a[i] = n * 2**60"), F64, 10)


@pytest.mark.parametrize("body", ["s = max(s, a[i])", "s = min(a[i], s)", "if a[i] > s: s = a[i]"])
def test_parallel_extrema_treat_nan_as_python_does(body):
    source = loop("0.25", body, "1.0 / s")
    compiled = snb.loops(source, parallel_reductions=True)
    for dtype in (np.float32, np.float64):
        for where in ([], [0], [17, 30], [49]):
            a = F64.astype(dtype)
            a[where] = np.nan
            check(source, a, 50, compiled=compiled)
    assert kinds(loop("0.25", body), F32, 50, parallel_reductions=True) == ["parallel+reduce"]


def test_shapes_and_chained_subscripts():
    source = """def f(a, b):
    rows, columns = a.shape
    for i in range(len(a)):
        for j in range(max(0, i - 1), min(len(a[i]), i + 2)):
            b[j][i] = a[i][j] * a.shape[-1]
    return rows * columns - a.size"""
    check(source, F64.reshape(5, 10), np.zeros((10, 5)))


@pytest.mark.parametrize("seed", range(12))
def test_random_functions(seed):
    function = RandomFunction(seed)
    compiled = snb.loops(function.source)
    (part,) = compiled.explain(*function.arguments(0)).parts
    for stage in (part.sequential, part.listed, part.stages.parallel):
        verify(stage)
    for data in range(4):
        check(function.source, *function.arguments(data), compiled=compiled)


def test_the_functions_of_index_notation_are_known():
    calls = "relu(x), relu(-x), sigmoid(x), math.log2(x), math.log10(x), complex(x, 2)"
    found = snb.loops(f"def f(x):\n return {calls}")(8.0)
    assert found == pytest.approx([8, 0, 1 / (1 + np.exp(-8)), 3, np.log10(8), 8 + 2j])
    with pytest.raises(snb.SparseError, match="cannot call `np.mean`"):
        snb.loops("def f(x):\n return np.mean(x)")


@pytest.mark.parametrize("x", [2.5, -3.5, np.float32(0.5), np.int64(2**60 + 1)])
def test_round_is_pythons(x):
    found = snb.loops("def f(x):\n return round(x)")(x)
    assert (found, type(found)) == (round(x), int)
