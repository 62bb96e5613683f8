"""Text in, text out. Each file of `cases/passes` shows what the pass of its name does.

A case is a title, a function, and what that becomes. The interpreter must find them equal.
"""

import re

import numpy as np
import pytest

from sparsenb.compiler.pipeline import PIPELINE, Pass, Settings
from sparsenb.ir.interpreter.running import interpret
from sparsenb.ir.types import MemRef
from sparsenb.planning.options import LoopOptions
from tests.helpers import ROOT
from tests.ir.text import read, written

PASSES = {step.name: step for step in PIPELINE if isinstance(step, Pass)}
PASSES["simplify"] = PASSES["simplify-lowered"]
CASE = re.compile(r"// CASE (.*?)\n(.*?)// BECOMES\n(.*?)(?=\n// CASE|\Z)", re.DOTALL)
CASES = [
    pytest.param(path.stem, before, after, id=f"{path.stem}: {title}")
    for path in sorted((ROOT / "tests" / "cases" / "passes").glob("*.mlir"))
    for title, before, after in CASE.findall(path.read_text())
]


def run(name, text):
    """The text's function, and what the pass makes of it."""
    before = read(text, labelled=name == "parallelize")
    made = PASSES[name].run(before, Settings("mlir", loop_options=LoopOptions(True)))
    return before, made[0] if isinstance(made, tuple) else made


def effects(function):
    """The results on some arguments, and then the arguments themselves."""
    rng = np.random.default_rng(0)
    arguments = [
        rng.integers(9, size=[20] * value.type.rank).astype(value.type.element.dtype)
        if isinstance(value.type, MemRef)
        else 3
        for value in function.arguments
    ]
    return [*interpret([function], *arguments), *arguments]


@pytest.mark.parametrize(("name", "text", "expected"), CASES)
def test_a_pass_writes_what_its_case_says(name, text, expected):
    before, after = run(name, text)
    assert written(after) == expected
    np.testing.assert_equal(effects(after), effects(before))
