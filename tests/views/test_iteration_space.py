"""The Dependences view's dots, arrows and captions against runs of the Python function."""

import re

import numpy as np
import pytest
from scipy import sparse

import sparsenb as snb
from sparsenb.explorer import drawing
from sparsenb.explorer.loops_session import loops_session
from tests.analysis.test_dependences import RandomNest
from tests.views.pictures import words

ARROW = r"<title>(\w+)(?:\[([^]]*)\])?: (\w+), from ([^<]*) to ([^<]*)</title>"
SPMV = "for i in range(len(a)):\n  for p in range(at[i], at[i + 1]): a[{}] += x[to[p]]"


def drawn(body, arguments=None):
    source = f"def f(a, x, at, to, n):\n s = 0.0\n {body}\n return s"
    return drawing.draw_dependences(loops_session(snb.loops(source), arguments))


def iteration(text):
    return tuple((name, int(value)) for name, value in re.findall(r"(\w+) = (-?\d+)", text))


def arrows(markup):
    for array, subscripts, kind, source, target in re.findall(ARROW, markup):
        element = tuple(map(int, re.findall(r"\d+", subscripts)))
        yield array, element, kind, iteration(source), iteration(target)


def dots(markup):
    return list(map(iteration, re.findall(r"<title>([^<]*)</title><circle", markup)))


@pytest.mark.parametrize("seed", range(15))
def test_every_arrow_of_a_random_nest_is_a_conflict(seed):
    nest = RandomNest(seed)
    session = loops_session(snb.loops(nest.source), [np.ones(160), np.ones((160, 160)), 4, 2])
    touches = nest.trace(4, 2)
    pictures = drawing.draw_dependences(session).split("snb-section")
    for picture in (each for each in pictures if "iteration, on your arguments" in each):
        for array, element, kind, source, target in arrows(picture):
            order = touches[array, element]
            first = order.index((kind != "anti", source))
            assert (kind != "flow", target) in order[first + 1 :], nest.source
    drawn_ends = ((s, t) for *_, s, t in arrows("".join(pictures)))
    carriers = {next(a[0] for a, b in zip(*ends) if a != b) for ends in drawn_ends}
    assert carriers >= nest.carriers(4, 2), nest.source


@pytest.mark.parametrize(
    ("body", "variable", "distance"),
    [
        ("for i in range(n): s += a[i] * x[i]", "s", 1),
        ("for i in range(100): s += a[i] * x[i]", "s", 1),
        ("for i in range(len(a)):\n  s += a[i]\n  x[i] = s", "s", 1),
        ("for i in range(len(at)): a[at[i]] += 1", "a", 2),
        ("for i in range(12, len(a)): a[i] += a[i - 12]", "a", 12),
        ("for i in range(100000, n): a[i] += a[i - 100000]", "a", 100_000),
        ("for i in range(n - 2, -1, -1): a[i] += a[i + 1]", "a", -1),
        ("for i in range(n):\n  for j in range(i): x[i] -= a[i, j] * x[j]\n  x[i] /= 2", "x", 1),
        (
            "for t in range(n):\n  for i in range(n): a[i] = x[i]\n  x[0] = a[1]",
            "x",
            1,
        ),
        (SPMV.format("to[p]"), "a", 1),
    ],
)
def test_samples_show_the_outer_loop_s_arrows(body, variable, distance):
    markup = drawn(body)
    found = {(name, target[0][1] - source[0][1]) for name, *_, source, target in arrows(markup)}
    assert (variable, distance) in found
    assert "must wait" not in markup or distance > 1000


@pytest.mark.parametrize("rows", [5, 20_000])
def test_csr_loops_are_drawn_on_the_real_matrix(rows):
    matrix = sparse.random_array((rows, 50), density=0.08, format="csr", rng=1)
    at = matrix.indptr
    markup = drawn(SPMV.format("i"), [np.zeros(rows), np.ones(50), at, matrix.indices, 0])
    entries = [(("i", i), ("p", p)) for i in range(5) for p in range(at[i], at[i + 1])]
    assert dots(markup)[: len(entries)] == entries and "on your arguments" in markup
    assert {(s, t) for *_, s, t in arrows(markup)} >= {
        (one, other) for one, other in zip(entries, entries[1:]) if one[0] == other[0]
    }
    assert ("more iterations" in markup) == (rows > 5)


def test_a_scatter_is_drawn_on_the_real_matrix():
    matrix = sparse.random_array((300, 300), density=0.02, format="csr", rng=1)
    arguments = [np.zeros(300), np.ones(300), matrix.indptr, matrix.indices, 0]
    markup = drawn(SPMV.format("to[p]"), arguments)
    found = list(arrows(markup))
    assert found and "sample" not in markup
    for _, (column,), _, (_, (_, p)), (_, (_, later)) in found:
        assert matrix.indices[p] == matrix.indices[later] == column


def test_captions_say_whose_arguments_are_drawn():
    histogram, ones = "for i in range(n): a[at[i]] += 1", np.ones(4)

    def caption(body, at, n, a=ones):
        return words(drawn(body, [a, np.ones(4), np.array(at), 0, n]))

    assert "On these arguments, no conflict" in caption(histogram, [2, 0, 1], 3)
    assert "has no iterations. Each dot is an iteration, on sample" in caption(histogram, [0], 0)
    assert "The function fails on your arguments" in caption(histogram, [9], 1)
    stencil = "for i in range(1, n):\n  for j in range(n): a[i, j] += a[i - 1, j]"
    text = caption(stencil, [0], 2000, np.ones((2000, 2000), "f4"))
    assert "too long to follow" in text and "a: flow" in text
