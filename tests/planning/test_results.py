"""The format and the type of a result, and merge lattices. Nothing here runs."""

import numpy as np
import pytest

import sparsenb as snb

FORMATS = dict.fromkeys("AB", "csr") | dict.fromkeys("abc", "compressed")
FORMATS |= {
    "T": "csf",
    "S": "(i, j, k) -> (i: dense, j: compressed, k: dense)",
    "W": "csr fill=inf",
}


def explained(source, **inputs):
    names = snb.kernel(source).program.inputs
    formats = {name: FORMATS[name] for name in names if name in FORMATS}
    return snb.kernel(source, formats=formats).explain(**inputs)


@pytest.mark.parametrize(
    "source, expected",
    [
        ("Z(i,j) = A(i,j) + B(j,i)", "csr"),
        ("Z(i,j) = A(i,k) * B(k,j)", "csr"),
        ("Z(i,j) = tanh(A(i,j))", "csr"),
        ("Z(i,j) = A(i,j) * X(i,k) * X(j,k)", "csr"),
        ("Z(i,j) = A(i,j) / x(i)", "csr"),
        ("Z(i,j) = A(i,j) > 0", "csr"),
        ("Z(i,j) = where(i > j, A(i,j), 0)", "csr"),
        ("Z(i,j) = max[k](T(i,j,k))", "csr"),
        ("Z(i,j) = sum[k](T(i,j,k) + A(i,j))", "csr"),
        ("Z(i,j) = a(i) * b(j)", "csr"),
        ("Z(i,j) = min[k](W(i,k) + W(k,j))", "csr fill=inf"),
        ("Z(i,j,k) = T(i,j,k) * x(k)", "csf"),
        ("z(i) = a(i) + 2 * b(i)", "compressed"),
        ("Z(i,j,k) = T(i,j,l) * X(l,k)", "(i, j, k) -> (i: dense, j: compressed, k: dense)"),
        ("Z(i,j) = a(i) * x(j)", "(i, j) -> (i: compressed, j: dense)"),
        ("Z(k,i,j) = A(i,j) * x(k)", "dense"),
        ("Z(i,r) = T(i,j,k) * X(j,r) * X(k,r)", "dense"),
        ("Z(i,j,k) = tanh(S(i,j,k))", "(i, j, k) -> (i: dense, j: compressed, k: dense)"),
        ("Z(i,k,j) = S(i,j,k)", "csf"),
        ("Z(i,k) = S(i,j,k)", "dense"),
        ("Z(i,j) = A(i,k) * X(k,j)", "dense"),
        ("Z(i,j) = A(i,j) + 1", "dense"),
        ("Z(i,j) = exp(A(i,j))", "dense"),
        ("Z(i,j) = A(i,j) / B(i,j) + a(i)", "dense"),
        ("Z(i,j) = A(i,j) == 0", "dense"),
        ("z(i) = a(i) * x(i)", "dense"),
        ("z(i) = A(i,j) * a(j)", "dense"),
    ],
)
def test_undeclared_results(source, expected):
    (statement,) = explained(source).statements
    assert statement.split("# ")[1].rsplit(" ", 1)[0] == expected


@pytest.mark.parametrize(
    "expression, x, y, expected",
    [
        ("x(i) + y(i)", "i1", "u1", "i2"),
        ("x(i) + y(i)", "i8", "u8", "f8"),
        ("x(i) * y(i)", "f4", "i4", "f8"),
        ("x(i) * y(i)", "c8", "f8", "c16"),
        ("x(i) + y(i)", "?", "?", "?"),
        ("x(i) / y(i)", "i1", "i1", "f8"),
        ("x(i) * 2.5 + y(i) * 2", "f4", "i1", "f4"),
        ("x(i) * y(i) * 1j", "f4", "?", "c8"),
        ("sqrt(x(i)) * y(i)", "i1", "?", "f4"),
        ("abs(x(i)) + imag(y(i))", "c8", "c8", "f4"),
        ("x(i) * y(j)", "?", "?", "i8"),
        ("x(i) * prod[j](y(j))", "u1", "u1", "u8"),
        ("x(i) * max[j](y(j))", "u1", "u1", "u1"),
        ("x(i) & any[j](y(j))", "?", "f8", "?"),
        ("where(x(i), y(i), 0)", "f8", "i2", "i2"),
        ("x(i) * y(i) * i", "f4", "f4", "f8"),
    ],
)
def test_promotion(expression, x, y, expected):
    compilation = explained(f"z(i) = {expression}", x=np.ones(2, x), y=np.ones(2, y))
    assert compilation.plans[0].result.dtype == np.dtype(expected)


@pytest.mark.parametrize(
    "source, words",
    [
        ("x: bool\nz(i) = -x(i)", "`-` is not defined on bool"),
        ("z(i) = x(i) & 1", "`&` is not defined on f64"),
        ("x: c64\nz(i) = floor(x(i))", "not defined on c64"),
        ("x: u8\nz(i) = x(i) + 300", "does not fit in u8"),
        ("z: i32\nz(i) = x(i)", "cannot hold this statement's f64"),
        ("x: i8\nz: compressed i8 fill=inf\nz(i) = x(i)", "cannot hold its fill"),
        ("z |= x(i)", "not defined on f64"),
    ],
)
def test_type_errors(source, words):
    with pytest.raises(snb.SparseError, match=words):
        explained(source)


@pytest.mark.parametrize(
    "expression, points",
    [
        ("a(i) * b(i)", {"ab": "a(i) * b(i)"}),
        ("a(i) - b(i)", {"ab": "a(i) - b(i)", "a": "a(i)", "b": "-b(i)"}),
        ("a(i) * x(i)", {"a": "a(i) * x(i)"}),
        ("a(i) + x(i)", {"a": "a(i) + x(i)", "": "x(i)"}),
        ("a(i) / b(i)", {"ab": "a(i) / b(i)", "a": "a(i) / 0"}),
        ("a(i) * a(i)", {"a": "a(i) * a(i)"}),
        ("a(i) * b(i) + c(i)", {"abc": "a(i) * b(i) + c(i)", "ab": "a(i) * b(i)", "c": "c(i)"}),
        (
            "(a(i) + b(i)) * c(i)",
            {"abc": "(a(i) + b(i)) * c(i)", "ac": "a(i) * c(i)", "bc": "b(i) * c(i)"},
        ),
    ],
)
def test_lattices(expression, points):
    lattice = explained(f"z(i) = {expression}").lattice("i")
    assert [("".join(p.tensors), p.expression) for p in lattice] == list(points.items())
