"""The tiles' numbers against the order in which plain loops would reach them."""

import itertools
import random
import re

import numpy as np
import pytest

import sparsenb as snb
from tests.views.pictures import words


@pytest.mark.parametrize("seed", range(8))
def test_tiles_are_numbered_in_the_order_of_their_loops(seed):
    pick = random.Random(seed)
    sizes = {index: pick.choice([3, 4, 7, 15]) for index in "ijkl"}
    tile = {index: pick.choice([1, 2, 3]) for index in sorted(pick.sample("ijkl", 4 - seed // 3))}
    i, j, k, l = sizes.values()  # noqa: E741
    strategy = ["none", "auto"][seed % 2]
    kernel = snb.kernel("C(i,j) = A(i,k,l) * B(k,l,j)", tile=tile, strategy=strategy)
    compilation = kernel.explain(A=np.ones((i, k, l)), B=np.ones((k, l, j)))
    loops = [loop for loop in compilation.loops if loop.label.tile and loop.kind == "for"]
    ordered = [loop.indices[0] for loop in loops]
    starts = {index: range(0, sizes[index], size) for index, size in tile.items()}
    turns = list(itertools.product(*map(starts.get, ordered)))

    text = words(compilation.figures["tiles"].body)
    panels = re.findall(
        r"((?:\d+ )+)(\w) by \d → (?:\w by \d ↓ )?[…⋮ ]*((?:\w in \d+ .. \d+ )*)", text
    )
    (down,) = set(re.findall(r"(\w) by \d ↓", text))
    assert panels
    for numbers, across, captions in panels:
        fixed = {index: int(start) for index, start in re.findall(r"(\w) in (\d+)", captions)}
        assert {down, across, *fixed} == set(tile)
        places = itertools.product(starts[down][:5], starts[across][:5])
        tiles = [{**fixed, down: row, across: column} for row, column in places]
        expected = [1 + turns.index(tuple(map(each.get, ordered))) for each in tiles]
        assert list(map(int, numbers.split())) == expected


@pytest.mark.parametrize("tile", [{"i": 2}, {"i": 2, "j": 2}, {"i": 128, "j": 128}])
def test_the_caption_leaves_the_figure_narrow_enough_for_a_phone(tile):
    figure = snb.kernel("C(i,j) = A(i,k) * B(k,j)", tile=tile).explain().figures["tiles"]
    assert "may run together. Those that write one element run in order." in words(figure.body)
    assert figure.width < 290  # what JupyterLab leaves of a window of 390 px
