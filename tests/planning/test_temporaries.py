"""`let`: what it means, and whether the planner inlines it, keeps one row of it, or forms it."""

import numpy as np
import pytest

import sparsenb as snb

X = np.array([1.0, 2.0, 4.0])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("let t(i) = 2 * x(i)\ny(i) = t(i) + 1", 2 * X + 1),
        ("let t(i) = x(i)\nt(i) += x(i)\nt(i) = t(i) * t(i)\ny(i) = t(i)", 4 * X * X),
        ("let x(i) = x(i) + 1\ny(i) = x(i) * x(i)", (X + 1) ** 2),
        ("let most max= x(i)\ny(i) = x(i) / most", X / 4),
        ("t: f32\nlet t(i) = x(i) / 3\ny(i) = f64(t(i))", np.float32(X / 3)),
        ("let u8(i) = x(i) / 8\ny(i) = u8(i)", X / 8),
        ("let let(i) = x(i) * 3\ny(i) = let(i)", 3 * X),
        ("let(i) = x(i) * 3", 3 * X),
        ("let = x(i)", 7),
        ("let max= x(i)", 4),
    ],
)
def test_only_results_are_returned(source, expected):
    np.testing.assert_array_equal(snb.kernel(source)(x=X), expected)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("let t(i) = x(i)", "has no result"),
        ("y(i) = x(i)\nlet y(i) = 2 * y(i)", "already a result, from line 1"),
        ("let t(i) += x(i)\ny(i) = t(i)", "`t` is a temporary of this kernel"),
    ],
)
def test_a_misused_let_is_refused(source, message):
    with pytest.raises(snb.SparseError, match=message):
        snb.kernel(source)(x=X, t=X)
