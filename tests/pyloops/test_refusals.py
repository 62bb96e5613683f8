import random

import pytest

import sparsenb as snb
from tests.pyloops.random_functions import RandomFunction


@pytest.mark.parametrize(
    ("line", "marked", "words"),
    [
        ("while n: n -= 1", "while n: n -= 1", "`while`"),
        ("if a[i]: break", "break", "`break`"),
        ("return i", "return i", "before the end"),
        ("print(i)", "print(i)", "assigns nothing"),
        ("a[i] = hash(a[i])", "hash", "cannot call `hash`"),
        ("a[i] = a.sum()", "a.sum", "cannot call `a.sum`"),
        ("a[i] = np.sqr(2)", "np.sqr", "`sqrt`"),
        ("a[i] = max(a)", "max(a)", "at least 2"),
        ("a[i:] = 0", "i:", "slice"),
        ("é = 'é' + 1", "'é'", "not a number"),
        ("a[i] = N", "N", "not defined"),
        ("a[i / 2] = 0", "i / 2", "must be an integer"),
        ("a[i] = 1.5 & i", "1.5 & i", "not defined on float"),
        ("a[i] = 2j", "a[i]", "complex"),
        ("a[i] = 2 ** 64", "2 ** 64", "64 bits"),
        ("a[i] = 1; a = 2", "a", "is an array"),
        ("b = a; a[0] = 1", "b", "whole array"),
        ("x, y = 1, 2, 3", "x, y", "tuple of 2"),
        ("for x in a: pass", "for x in a: pass", "this kind of loop"),
        ("for x in abs(n): pass", "abs(n)", "range"),
        ("a[i] = i << 1", "i << 1", "`<<`"),
        ("a[i] = = 1", "=", "not valid Python"),
    ],
)
def test_unsupported_python_is_refused_at_its_place(line, marked, words):
    with pytest.raises(snb.SparseError) as caught:
        snb.loops(f"def f(a, n):\n    for i in range(n):\n        {line}\n").explain()
    assert words in str(caught.value) and "^" in str(caught.value)
    assert (caught.value.span.line, caught.value.span.text) == (3, marked)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("", "exactly one function"),
        ("def f(): pass\nf()", "exactly one function"),
        ("def f(*a): pass", "fixed list"),
        ("def f(n=len('')): pass", "a default"),
        ("def f(): pass\0", "not valid Python"),
        ("def f(): return '\ud800'", "not valid Python"),
        ("def f(): pass\n" + "#" * 70_000, "64 KiB"),
        ("def f(x): return " + "-" * 150 + "x", "nested"),
        ("def f(x): return " + "-" * 60_000 + "x", "nested"),
        ("def f(x): return x" + "<x" * 200, "nested"),
        (lambda a: a, "lambda"),
        (len, "function or its source"),
    ],
    ids=lambda value: ascii(value)[:24] if isinstance(value, str) else "callable",
)
def test_bad_sources(source, words):
    with pytest.raises(snb.SparseError, match=words):
        snb.loops(source)


def test_a_variable_that_nothing_has_assigned_yet():
    with pytest.raises(UnboundLocalError, match="`t` is read before"):
        snb.loops("def f(x):\n    y = t\n    t = x").explain()


def test_sources_just_within_the_limits():
    assert snb.loops("def f(x): return x" + " + x" * 300)(1.0) == 301
    branches = "".join(f"    elif x == {n}: y = x * {n}\n" for n in range(1, 95))
    assert snb.loops(f"def f(x):\n    if x < 0: y = 0.0\n{branches}    return y")(94.0) == 94 * 94


def mutated(seed):
    rng = random.Random(seed)
    text = RandomFunction(seed % 50).source
    pieces = [
        *"()[],.:=-~ \n\tabijs0",
        "**",
        "a.shape",
        "len(a)",
        "1j",
        "np.",
        "not ",
        "()",
        "é",
        "\f",
    ]
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 1, 1, 4]) :]
    return text


def test_only_sparse_errors_come_out_of_damaged_sources():
    refused = 0
    for seed in range(300):
        try:
            snb.loops(mutated(seed)).explain()
        except snb.SparseError as error:
            refused += bool(str(error))
    assert 100 < refused < 300
