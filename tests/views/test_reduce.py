"""The Reduce view's drawn numbers against NumPy, and against the Python function."""

import functools
import html
import random
import re

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.api.calls import stored_inputs
from sparsenb.explorer import drawing
from sparsenb.explorer.kernel_session import kernel_session
from sparsenb.explorer.loops_session import loops_session
from sparsenb.views import reduce
from tests.loop_nests import python_function
from tests.views.pictures import words

SEEDS = range(12)
NAMED = {"True": 1, "False": 0}


def kernel_view(source, inputs, strategy="any-storage-any-loop"):
    session = kernel_session(snb.kernel(source, strategy=strategy), stored_inputs(inputs))
    return drawing.draw_reduce(session)


def loops_view(source, arguments=None):
    return drawing.draw_reduce(
        loops_session(snb.loops(source, parallel_reductions=True), arguments)
    )


def trees(markup):
    """Each tree's name, its leaves' iterations, and its numbers from the first leaf to the end."""
    for svg in re.findall(r'<div class="snb-partials">(.*?)</svg>', markup, re.DOTALL):
        texts = re.findall(r'snb-partial"[^>]*>([^<]*)', svg)
        spans = re.findall(r">#(\d+)(?:–(\d+))?<", svg)
        shares = [slice(int(first) - 1, int(last or first)) for first, last in spans]
        (name,) = re.findall(r"snb-keyword[^>]*>([^<]*)", svg)
        yield name, shares, [complex(NAMED.get(text, text)) for text in texts]


def assert_close(drawn, expected):
    np.testing.assert_allclose(drawn, np.asarray(expected, complex), rtol=2e-5, atol=1e-5)


NEGATIVE = sparse.coo_array(np.array([0, -2.0, 0, -3, -1]))
LONG = np.arange(300_000) % 7 - 2.0
ROWS = sparse.random_array((3000, 3000), density=0.003, format="csr", rng=0)


@pytest.mark.parametrize(
    ("source", "inputs", "name", "expected", "note"),
    [
        ("t = a(i) * a(i)", {"a": np.ones(1000)}, "t", 1000, "1,000 iterations"),
        ("t = a(i) * a(i)", {"a": LONG}, "t", LONG @ LONG, "300,000 iterations"),
        ("t += a(i)", {"t": 100.0, "a": np.ones(9)}, "t", 109, "100 + 9"),
        ("t = -3 * sum[i](a(i))", {"a": np.ones(9)}, "t", -27, "(-3) * 9"),
        ("t = max[i](a(i))", {"a": NEGATIVE}, "t", 0, "the absent entries"),
        ("t = sum[i](exp(a(i)))", {"a": NEGATIVE}, "t", np.exp(NEGATIVE.toarray()).sum(), "absent"),
        ("y(i) = b(i) - A(i,j)", {"A": np.ones((2, 9)), "b": np.ones(2)}, "y[0]", -8, "i = 0"),
        ("t = A(i,j)", {"A": ROWS}, "t", ROWS.sum(), "goes on to the loop around"),
    ],
)
def test_a_tree_ends_at_the_named_result(source, inputs, name, expected, note):
    markup = kernel_view(source, inputs)
    drawn_name, _, numbers = next(trees(markup))
    assert drawn_name == name and note in words(markup)
    assert_close(numbers[-1], expected)


@pytest.mark.parametrize(
    ("source", "options", "is_final"),
    [
        ("O(i,j) = A(i+p,j+q) * B(p,q)", {}, False),
        ("O(i) = A(i,j) * B(k,j)", {"order": "kij"}, False),
        ("O(i) = A(i,j) * B(k,j)", {"order": "ikj"}, True),
        ("O(i) += A(i,j) * B(0,j)", {}, True),
    ],
)
def test_an_element_that_is_updated_again_is_not_called_the_result(source, options, is_final):
    inputs = {"A": np.arange(16.0).reshape(4, 4), "B": np.ones((2, 4))}
    kernel = snb.kernel(source, strategy=4, **{key: list(text) for key, text in options.items()})
    name, _, numbers = next(trees(drawing.draw_reduce(kernel_session(kernel, inputs))))
    assert (numbers[-1] == kernel(**inputs).flat[0]) == is_final
    assert name.endswith("so far") != is_final


def test_a_tree_follows_merges_inside_the_loop():
    other = (ROWS + ROWS.T).tocsr()
    markup = kernel_view("t = A(i,j) * B(i,j)", {"A": ROWS, "B": other}, "dense-outer-loop")
    ((_, shares, numbers),) = trees(markup)
    terms = (ROWS * other).sum(axis=1)
    assert_close(numbers[:8], [terms[share].sum() for share in shares])


def test_a_run_that_is_too_long_says_so(monkeypatch):
    monkeypatch.setattr(reduce, "_FUEL", 400)
    markup = kernel_view("t = a(i)", {"a": LONG})
    ((name, _, numbers),) = trees(markup)
    assert name.endswith("so far") and "the first 8 of the loop's 300,000" in words(markup)
    assert_close(numbers[-1], LONG[:8].sum())


@pytest.mark.parametrize("seed", SEEDS)
def test_trees_of_random_loops(seed):
    pick, rng = random.Random(seed).choice, np.random.default_rng(seed)
    updates = {
        "s += {}": np.add,
        "s -= {}": np.subtract,
        "s = max(s, {})": np.maximum,
        "s = min(s, {})": np.minimum,
    }
    update, start = pick(list(updates)), pick([0.0, 2.5, -40.0])
    term = pick(["a[i] * b[i]", "a[i] / (hi - lo)", "(a[i] if i % 3 else b[i + 1])", "a[n - i]"])
    source = (
        f"def f(a, b, n, lo, hi):\n s = {start}\n count = 7\n for i in range(n):\n"
        f"  {update.format(term)}\n  if a[i] > 0: count += 1\n"
        f" result = {pick(['s', '-s', '3 * s + lo', 's * n'])}\n return result, count"
    )
    n = pick([1, 2, 7, 9, 100, 3001])
    a, b = rng.normal(size=(2, n + 1))
    drawn = sorted(trees(loops_view(source, [a, b, n, 1.0, 5.0])), key=lambda t: t[0] == "count")
    (_, shares, numbers), (name, _, counts) = drawn
    assert_close([numbers[-1], counts[-1]], python_function(source)(a, b, n, 1.0, 5.0))
    assert name == "count" and shares[-1].stop == n
    terms = [eval(term, {"a": a, "b": b, "n": n, "lo": 1, "hi": 5, "i": i}) for i in range(n)]
    function = updates[update]
    neutral = [0] * (function is np.subtract)
    leaves = [functools.reduce(function, neutral + terms[share]) for share in shares]
    assert_close(numbers[: len(shares)], leaves)


@pytest.mark.parametrize("seed", SEEDS)
def test_trees_of_random_kernels(seed):
    pick, rng = random.Random(seed).choice, np.random.default_rng(seed)
    shape = pick([1, 4, 30]), pick([2, 9, 200])
    matrix = rng.normal(size=shape) * (rng.random(shape) < 0.6)
    matrix[0, :2], x, b = (-1, -2), rng.normal(size=shape[1]), rng.normal(size=shape[0])
    reduction = pick(["sum", "max", "min"])
    term = pick(["A(i,j) * x(j)", "-abs(A(i,j))", "cos(A(i,j))", "A(i,j) * A(i,j)"])
    outside = pick(["{}", "b(i) - 2 * {}", "-{} / 3", "tanh({}) + b(i)"])
    assignment = pick(["=", "+=", "-="])
    source = f"y(i) {assignment} {outside.format(f'{reduction}[j]({term})')}"
    inputs = {"A": pick([np.array, sparse.csr_array])(matrix), "x": x, "b": b}
    inputs = {name: value for name, value in inputs.items() if f"{name}(" in source}
    markup = kernel_view(f"y: dense\n{source}", inputs | ({"y": b} if assignment != "=" else {}))

    in_numpy = re.sub(r"\(i,j\)|\([ij]\)", "", outside.format(f"({term}).{reduction}(axis=1)"))
    value = eval(in_numpy, {"A": matrix, "x": x, "b": b, "cos": np.cos, "tanh": np.tanh})
    expected = {"=": value, "+=": b + value, "-=": b - value}[assignment]
    name, _, numbers = list(trees(markup))[-1]
    row = re.fullmatch(r"y\[(\d+)\]", name)
    assert row, source
    assert_close(numbers[-1], expected[int(row[1])])


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(len(y)):\n  for p in range(at[i], at[i + 1]): s += a[p] * x[to[p]]",
        "for i in range(100): s += a[i] * x[i]",
        "for i in range(n): s += a[i] * a[i + lag]",
        "for i in range(len(a) - lag): s += a[i] * a[i + lag]",
        "for i in range(len(a)): s += a[i] * x[3 * i + 50] + len(x)",
        "for i in range(n): s += (a[i] - lo) / (hi - lo)",
        "for i in range(n): s += a[lo] * a[hi] / (hi - lo)",
        "for i in range(lo, hi, lag): s += math.log(1 - a[i])",
        "for i in range(40, n - 40): s += a[i - 40] * a[i + 40]",
        "for i in range(n):\n  y[i] = 2 * a[i]\n  s += y[i]",
    ],
)
def test_samples_suit_the_function(body):
    source = f"def f(a, x, y, at, to, n, lag, lo, hi):\n s = 0.0\n {body}\n return s"
    markup = loops_view(source)
    name, shares, numbers = next(trees(markup))
    assert name == "s" and len(shares) > 1 and np.isfinite(numbers).all()
    assert "Sample arguments" in markup


def test_values_keep_their_names_in_all_four_stages():
    source = "t = sum[i](max[j](A(i,j) * j) * x(i))"
    markup = kernel_view(source, {"A": np.ones((3, 3)), "x": np.ones(3)})
    outer = markup[: markup.index("Partial results")]
    text = html.unescape(re.sub("<[^>]*>", "", outer))
    meanings = {}
    for name, meaning in re.findall(
        r"(%\w+) = ((?:arith|memref)\.\w+ [^:\n…]*?)(?= :|…|cf\.)", text
    ):
        meanings.setdefault(name, []).append(meaning.replace("%lhs", "").split())
    shared = [each for each in meanings.values() if len(each) >= 3]
    assert len(shared) >= 7
    assert all(len({words[0] for words in each}) == 1 for each in meanings.values())
    loads = [each for each in shared if each[0][0] in ("memref.load", "arith.mulf")]
    assert len(loads) == 4 and all(each[1:] == each[:-1] for each in loads)


def test_a_loop_that_carries_an_index_is_said_to():
    source = "def f(a):\n at = 0\n for i in range(len(a)):\n  if a[i] > a[at]: at = i\n return at"
    text = words(loops_view(source))
    assert "for i carries a value" in text and "No loop carries" not in text


def test_the_tree_of_an_argmax_carries_two_values():
    row = sparse.csr_array([[-2.0, -1, 0, -5, 0, -1]])
    markup = kernel_view("best(i) = argmax[j](A(i,j))", {"A": row})
    leaves, pairs = ["-2 at 0", "-1 at 1", "-5 at 3", "-1 at 5"], ["-1 at 1", "-1 at 5", "-1 at 1"]
    assert re.findall(r'snb-partial"[^>]*>([^<]*)', markup) == [*leaves, *pairs, "2"]
    assert "argmax(-1 at 1, 0 at 2)" in markup and "!llvm.struct" in words(markup)


def test_a_product_that_leaves_its_range_is_explained():
    view = kernel_view("y(i) = sum[j](exp(x(j) - x(i)))", {"x": np.arange(300.0) + 1e7}, "auto")
    assert "a regrouped product leaves its range" in view


def test_a_run_that_demands_a_temporary_is_explained():
    A, x = sparse.eye_array(300, format="csr"), np.ones(300)
    x[0] = np.inf
    view = kernel_view("t = sum[i](sqrt(sum[j]((A(i,j) - x(j)) ** 2)))", {"A": A, "x": x}, "auto")
    assert "the run starts again" in view
