"""Opens Storage, Step and Code on random kernels and formats, and checks what they draw."""

import re
from itertools import count
from random import Random

import numpy as np
import pytest
from markupsafe import Markup
from scipy import sparse

import sparsenb as snb
from sparsenb.api.calls import stored_inputs
from sparsenb.explorer.drawing import draw_storage
from sparsenb.explorer.kernel_session import kernel_session
from sparsenb.samples.windows import window_of
from sparsenb.storage.packing import to_dense
from sparsenb.views.code import code_view
from sparsenb.views.numerals import exact, number
from sparsenb.views.step.view import Stepper
from tests.kernels import dense
from tests.random_kernels.generator import draw_case
from tests.views.reading import copied, pictures, spells

ELEMENT = re.compile(r"([\w.]+)\[([\d, ]+)\] = (\S+?)[.,]?(?: |$)")


@pytest.mark.parametrize("seed", range(12))
def test_views_draw_the_data(seed):
    # Kernels with many operands take seconds to compile.
    seeds = (n for n in count(100 * seed) if 1 < len(draw_case(n).inputs) < 5)
    case, session = next(filter(None, map(opened, seeds)))
    check_storage(case, session)
    check_step(case, session)
    check_code(session.scene.compilation, Random(seed))


def opened(seed):
    """The case and its session, unless the kernel is refused."""
    case = draw_case(seed)
    try:
        kernel = case.kernel()
        kernel(**case.inputs)
    except snb.SparseError:
        return None
    return case, kernel_session(kernel, stored_inputs(case.inputs))


def check_storage(case, session):
    drawn = {picture.name: picture for picture in pictures(draw_storage(session))}
    assert drawn.keys() == {n for n in case.inputs if np.ndim(case.operands[n].array)}
    for name, picture in drawn.items():
        operand, arrays = case.operands[name], level_arrays(session.stored[name])
        if sparse.issparse(operand.value) and not operand.declaration:
            arrays |= scipy_arrays(operand.value)
        assert_drawn(picture, operand.array, session.stored[name], arrays)
        for label in arrays if operand.stored is not None else ():
            assert len(picture.arrays.get(label, ())) == len(arrays[label]) or (
                len(arrays[label]) > 128
            )
        if "" in picture.arrays:
            assert len(picture.arrays[""]) == operand.array.size


def check_step(case, session):
    kernel = session.kernel
    trace = Stepper(session.scene, kernel.compiler, session.inputs)
    window = window_of(kernel.compiler, session.inputs)
    stored, unchanged, inputs = window.variables.stored, {}, dict(case.inputs)
    for name in (name for name in stored if stored[name].shape):
        array = case.operands[name].array
        part = array[np.ix_(*window.kept[name])] if name in window.kept else array
        np.testing.assert_array_equal(to_dense(stored[name]), part)
        inputs[name] = snb.Tensor.wrap(stored[name])
        if name not in kernel.program.results:
            unchanged[name] = part, stored[name]
    for at in Random(case.seed).sample(range(len(trace) - 1), min(len(trace) - 1, 12)):
        check_frame(trace.frame(at), unchanged)
    results = kernel(**inputs)
    results = results if isinstance(results, tuple) else [results]
    for picture, name, result in zip(pictures(trace.frame(-1)), kernel.program.results, results):
        traced = to_dense(trace.results[name])
        np.testing.assert_allclose(traced, dense(result), rtol=1e-4, atol=1e-5)
        assert picture.name == name
        assert_drawn(picture, traced, trace.results[name])


def check_frame(html, unchanged):
    """The operands' cards have their data, and the narration agrees with every card."""
    drawn = {picture.name: picture for picture in pictures(html)}
    for name in drawn.keys() & unchanged.keys():
        if "held transposed" not in drawn[name].words:
            assert_drawn(drawn[name], *unchanged[name])
    told = Markup(re.search(r"</b>(.*?)</div>", html, re.DOTALL)[1]).striptags()
    last = {array: (place, value) for array, place, value in ELEMENT.findall(told)}
    for array, (place, value) in last.items():
        name, _, label = array.partition(".")
        place = tuple(map(int, place.split(",")))
        if label and name in unchanged:
            assert spells(value, level_arrays(unchanged[name][1])[label][place]), told
        cells = drawn[name].arrays.get(label, {}) if name in drawn else {}
        text = cells.get((0, *place)[-max(len(place), 2) :])
        assert text or not cells or " more" in told, f"out of sight: {told}"
        if text and not text.startswith("≈"):
            assert text == {"True": "T", "False": "F"}.get(value, value), told


def check_code(compilation, random):
    for stage in random.sample([s for s in compilation.stages if s != "assembly"], 2):
        text = copied(code_view(compilation, stage, diff=True))
        assert text.splitlines() == compilation.text(stage).splitlines()


def assert_drawn(picture, array, stored, arrays=None):
    """Every cell exists, and has the right number. Only an absent entry may be blank."""
    for label, cells in picture.arrays.items():
        data = (arrays or level_arrays(stored))[label] if label else array
        for place, text in cells.items():
            value = np.atleast_2d(data)[place]
            if text:
                assert spells(text, value), (picture.name, label, place, text, value)
            else:
                assert not label and np.array_equal(value, stored.format.fill, equal_nan=True)


def level_arrays(stored):
    named = {f"pos{n}": array for n, array in enumerate(stored.positions)}
    named |= {f"crd{n}": array for n, array in enumerate(stored.coordinates)}
    named["values"] = stored.values.ravel()
    return {label: array for label, array in named.items() if array is not None}


def scipy_arrays(matrix):
    if matrix.format == "coo":
        return {"values": matrix.data} | {f"crd{n}": c for n, c in enumerate(matrix.coords)}
    return {"pos1": matrix.indptr, "crd1": matrix.indices, "values": matrix.data.ravel()}


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16", "i8"])
def test_a_number_is_exact_or_says_that_it_is_not(dtype):
    rng = np.random.default_rng(0)
    sizes = rng.normal(size=(2, 300)) * 10.0 ** rng.integers(-12, 15, (2, 300))
    values = sizes[0] + 1j * sizes[1] if dtype[0] == "c" else sizes[0]
    for value in np.append(values, [100.4, 999.99999, 0]).astype(dtype):
        assert spells(number(value), value) and spells(exact(value), value)
        assert "≈" not in exact(value)
