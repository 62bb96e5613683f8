"""A lattice's picture must show the lattice's order, and no other."""

import re
from itertools import pairwise, permutations
from xml.etree import ElementTree

import numpy as np
import pytest

import sparsenb as snb

FOUR = "a(i) + b(i) + c(i) + d(i)"
CHAIN = "a(i) * b(i) + b(i) * c(i) + c(i) * d(i) + d(i) * e(i)"


def compiled(expression):
    formats = dict.fromkeys(re.findall(r"(\w)\(i\)", expression), "compressed")
    return snb.kernel(f"z(i) = {expression}", formats=formats, strategy="none").explain()


def drawn(expression):
    """Each point's box as (left, top, right, bottom), its lines, and each wire's corners."""
    root = ElementTree.fromstring(compiled(expression).figures["lattice i"].body)
    boxes, labels = {}, {}
    for point in root.iterfind("g"):
        name, *lines = ("".join(text.itertext()) for text in point.iterfind("text"))
        x, y, w, h = (float(point.find("rect").get(key)) for key in ("x", "y", "width", "height"))
        boxes[name], labels[name] = (x, y, x + w, y + h), lines
    paths = (re.findall(r"([-\d.]+),([-\d.]+)", path.get("d")) for path in root.iterfind("path"))
    return boxes, labels, [np.array(path, float)[::3] for path in paths]


def holding(boxes, place, margin):
    x, y = place
    return [
        name
        for name, (left, top, right, bottom) in boxes.items()
        if left - margin < x < right + margin and top - margin < y < bottom + margin
    ]


def test_the_two_terms_of_a_sum_stand_side_by_side():
    boxes, _, _ = drawn("a(i) * b(i) * c(i) + d(i)")
    assert boxes["{a, b, c}"][1] == boxes["{d}"][1] > boxes["{a, b, c, d}"][1]


@pytest.mark.parametrize("expression", [FOUR, CHAIN])
def test_a_wire_joins_each_set_to_its_largest_subsets_and_runs_behind_no_point(expression):
    boxes, _, wires = drawn(expression)
    sets = {name: set(re.findall(r"\w", name)) for name in boxes}
    covers = [
        (upper, lower)
        for upper, lower in permutations(sets, 2)
        if sets[upper] > sets[lower]
        and not any(sets[upper] > other > sets[lower] for other in sets.values())
    ]
    ends = [(*holding(boxes, wire[0], 3), *holding(boxes, wire[-1], 3)) for wire in wires]
    assert sorted(ends) == sorted(covers)
    for start, end in (segment for wire in wires for segment in pairwise(wire)):
        assert not any(holding(boxes, place, -2) for place in np.linspace(start, end, 20))


@pytest.mark.parametrize("expression", [FOUR, CHAIN, " * ".join(f"{x}(i)" for x in "abcdefghkl")])
def test_no_label_is_cut(expression):
    _, labels, _ = drawn(expression)
    points = compiled(expression).lattice("i")
    expected = {"{" + ", ".join(point.tensors) + "}": point.expression for point in points}
    assert {name: " ".join(lines) for name, lines in labels.items()} == expected
