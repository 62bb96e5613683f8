"""`loops(f)` compiles f itself or refuses, whatever has become of its file."""

import functools
import math
import runpy

import numpy as np
import pytest

import sparsenb as snb

MODULE = """\
from __future__ import annotations
import math
np = __import__("numpy")

def same(function):
    return function

@same
def plain(a, b, scale=2.0):
    '''Scales.'''
    s: float = 0.0
    for i in range(len(a)):
        s += math.sqrt(a[i]) * scale + np.abs(b[i]) + 1
    return s

def outer(k):
    class Holder:
        @staticmethod
        def inner(a, b):
            return (a[0] + k
  + 7)
    return Holder.inner

nested = outer(3)
"""
A, B = np.array([1.0, 4.0]), np.array([-2.0, 5.0])


@pytest.fixture
def edited(tmp_path):
    """The module's names, from before the edit."""

    def edited(old, new):
        assert old in MODULE
        (path := tmp_path / "module.py").write_text(MODULE)
        names = runpy.run_path(str(path))
        path.write_text(MODULE.replace(old, new))
        return names

    return edited


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("plain", "+ 1\n", "+ 2\n"),
        ("plain", "+ 1\n", "+ 1.0\n"),
        ("plain", "= 0.0", "= -0.0"),
        ("plain", "s +=", "s -="),
        ("plain", "math.sqrt", "math.exp"),
        ("plain", "(a, b, scale", "(b, a, scale"),
        ("plain", "    return s", "        return s"),
        ("plain", "range(len(a)):", "range(len(a:"),
        ("plain", "def plain", "def other"),
        ("nested", "+ 7", "+ 8"),
        ("nested", "+ k", "+ j"),
        pytest.param("nested", MODULE, "x = 1\n", id="cut"),
    ],
)
def test_edited_code_is_refused(edited, name, old, new):
    with pytest.raises(snb.SparseError, match="(?s)module.py.* is not what .*reload"):
        snb.loops(edited(old, new)[name])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("scale=2.0", "scale=5.0"),
        ("Scales.", "Adds."),
        ("import math\n", "import math\n" + "def plain(a, b, scale):\n    return 0\n" * 4),
        ("def same(function):\n    return function\n", ""),
    ],
)
def test_other_edits_leave_the_function_itself(edited, old, new):
    names = edited(old, new)
    for name in ("plain", "nested"):
        assert snb.loops(names[name])(A, B) == names[name](A, B)


def test_cells_that_are_run_again(shell):
    for factor in (2, 3):
        shell.run_cell(
            f"import math\ndef f(x):\n    return math.floor(x) * {factor}\ng{factor} = f"
        )
    assert [snb.loops(shell.user_ns[name])(1.5) for name in ("g2", "g3")] == [2, 3]


def test_a_module_whose_assertions_are_rewritten():
    def floor(x):
        return math.floor(x)

    def checked(x):
        assert x > 0

    assert snb.loops(floor)(2.5) == 2
    with pytest.raises(snb.SparseError, match="assert x > 0"):
        snb.loops(checked)


@pytest.mark.parametrize(
    "line", ["from cmath import sqrt", "import cmath as math", "from .math import sqrt"]
)
def test_a_name_from_another_module_is_not_taken_for_ours(line):
    with pytest.raises(snb.SparseError, match="other than `math` or NumPy"):
        snb.loops(f"{line}\ndef f(x):\n    return sqrt(x) + math.sqrt(x)")


def test_a_decorator_is_never_dropped():
    def doubled(function):
        @functools.wraps(function)
        def wrapper(x):
            return 2 * function(x)

        return wrapper

    @doubled
    def f(x):
        return x + 1

    with pytest.raises(snb.SparseError, match="cannot call `function`"):
        snb.loops(f)
    assert snb.loops(f.__wrapped__)(1) == 2
    text = "def f(x):\n    return x + 1"
    with pytest.raises(snb.SparseError, match="`@doubled` cannot be applied"):
        snb.loops("@doubled\n" + text)
    assert snb.loops("@numba.njit(cache=True)\n" + text)(1) == 2
