"""How far each index runs."""

import pytest

from sparsenb.notation.reader import read_program
from sparsenb.notation.sizes import Sizer
from sparsenb.support.errors import SparseError


def extents(source, shapes):
    (statement,) = read_program(source).statements
    found = Sizer(statement).extents(shapes, shapes.get("y"), {"n": 2})
    return {index.symbol: size for index, size in found.items()}


@pytest.mark.parametrize(
    "source, shapes, expected",
    [
        ("y(i) = A(i,j) * x(j)", {"A": (0, 3), "x": (3,)}, {"i": 0, "j": 3}),
        ("y(i) = x(i+k) * w(k)", {"x": (10,), "w": (3,)}, {"i": 8, "k": 3}),
        ("y(k) = x(i+k) * w(i)", {"x": (10,), "w": (3,)}, {"i": 3, "k": 8}),
        ("y(i) = x(2*i+k) * w(k)", {"x": (10,), "w": (3,)}, {"i": 4, "k": 3}),
        ("y(i) = x(i+2-k) * w(k)", {"x": (10,), "w": (3,)}, {"i": 8, "k": 3}),
        ("y(i) = x(i+k) * w(k)", {"x": (2,), "w": (3,)}, {"i": 0, "k": 3}),
        ("y(i) = x(i+k) * w(k)", {"x": (10,), "w": (3,), "y": (5,)}, {"i": 5, "k": 3}),
        ("y(i) = x(i+1) - x(i)", {"x": (10,)}, {"i": 9}),
        ("y(i) = x(6-i)", {"x": (10,)}, {"i": 7}),
        ("n: int\ny(i) = x(i+n)", {"x": (10,)}, {"i": 8}),
        ("y(i,j) = x(i)", {"x": (2,), "y": (2, 5)}, {"i": 2, "j": 5}),
        ("t = sum[i](x(i)) * sum[i](w(i))", {"x": (2,), "w": (3,)}, {"i": 2, "i'": 3}),
    ],
)
def test_extents(source, shapes, expected):
    assert extents(source, shapes) == expected


@pytest.mark.parametrize(
    "source, shapes, words",
    [
        ("y(i) = A(i,j) * x(j)", {"A": (2, 3), "x": (4,)}, r"3 in `A\(i,j\)`.*4 in `x\(j\)`"),
        ("y(i) = A(i,i)", {"A": (2, 3)}, "sizes of `i` do not match"),
        ("y(i) += x(i)", {"x": (2,), "y": (3,)}, r"3 in `y\(i\)`"),
        ("y(i,j) = x(i)", {"x": (2,)}, "(?s)size of `j`.*Declare"),
        ("y(i) = x(i+k)", {"x": (5,)}, "Nothing gives the size"),
        ("t = x(5)", {"x": (5,)}, "reaches 5"),
        ("y(i) = x(i+1)", {"x": (5,), "y": (5,)}, "reaches 5"),
        ("y(i) = x(i+1-k) * w(k)", {"x": (9,), "w": (3,)}, "negative value -1"),
        ("n: int\ny(i) = x(i-n)", {"x": (5,)}, "negative value -2"),
    ],
)
def test_refusals(source, shapes, words):
    with pytest.raises(SparseError, match=words):
        extents(source, shapes)
