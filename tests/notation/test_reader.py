"""Reading source text: what it means, and how each mistake is reported."""

import re

import numpy as np
import pytest

import sparsenb as snb
from sparsenb.notation.printing import show
from sparsenb.notation.reader import read_program


def right_side(source):
    return show(read_program(source).statements[-1].expression)


def refusal(source):
    with pytest.raises(snb.SparseError) as caught:
        snb.kernel(source)
    return caught.value


@pytest.mark.parametrize(
    "source, expected",
    [
        ("y(i) = b(i) + A(i,j)*x(j)", "b(i) + sum[j](A(i,j) * x(j))"),
        ("y[i] = A[i,j]*x[j] - b[i]", "sum[j](A(i,j) * x(j)) - b(i)"),
        ("y(i) = m(i) * (A(i,j)*x(j) + b(i))", "m(i) * (sum[j](A(i,j) * x(j)) + b(i))"),
        ("y(i) = (A(i,j) + B(i,j)) * x(j)", "sum[j]((A(i,j) + B(i,j)) * x(j))"),
        ("g(j) = X(i,j) * (1 - y(i))", "sum[i](X(i,j) * (1 - y(i)))"),
        ("y(i) = (A(i,j) + b(i)) * x(j)", "sum[j]((A(i,j) + b(i)) * x(j))"),
        ("t = (x(i) - a) * (y(i) - b)", "sum[i]((x(i) - a) * (y(i) - b))"),
        ("y(i) = (d(j) * (i == j) + c) * x(j)", "sum[j]((d(j) * (i == j) + c) * x(j))"),
        ("t = w(i) * (x(i) - m) ** 2", "sum[i](w(i) * (x(i) - m) ** 2)"),
        ("t = w(i) * (A(i,j)*x(j) - c)", "sum[i](w(i) * (sum[j](A(i,j) * x(j)) - c))"),
        ("y(i) = (A(i,j)*x(j)) / d(i)", "sum[j](A(i,j) * x(j)) / d(i)"),
        ("y(i) = A(i,j)*x(j)/d(j)", "sum[j](A(i,j) * x(j) / d(j))"),
        ("y(i) = tanh(A(i,j)) * x(j)", "sum[j](tanh(A(i,j)) * x(j))"),
        ("t = (A(i,j)*x(j) + b(i)) * z(i)", "sum[i]((sum[j](A(i,j) * x(j)) + b(i)) * z(i))"),
        ("t() = -u(i) + 1", "-sum[i](u(i)) + 1"),
        ("y(i) = sum[k](T(i,j,k) + b(k))", "sum[k](sum[j](T(i,j,k)) + b(k))"),
        ("y(i) = x(i) / sum[i](x(i))", "x(i) / sum[i](x(i))"),
        ("y(i) = stored(A(i,j))", "sum[j](stored(A(i,j)))"),
        ("y(i) min= A(i,j) + x(j) + b(i)", "min[j](A(i,j) + x(j) + b(i))"),
        ("y(i) *= 1 - A(i,j)", "prod[j](1 - A(i,j))"),
        ("y(i) = -x(i) ** 2 ** -a", "-x(i) ** (2 ** (-a))"),
        ("y(i) = a - (b - x(i)) / (c * d)", "a - (b - x(i)) / (c * d)"),
        ("y(i) = x(i) > 0 | a ^ b & ~c", "x(i) > 0 | a ^ b & ~c"),
        ("y(i) = x(2*(i+1) + k - 1) * w(k)", "sum[k](x(2*i+k+1) * w(k))"),
        ("y(i) = 1_000 * 2.0 * .5e1 * 2j * x(i)", "1000 * 2.0 * 5.0 * 2j * x(i)"),
        ("\ufeff\r\n y(i) = x(i)  # (\r\n", "x(i)"),
        ("y(i) = (a(i)  # first )\n\n  + b(i))", "a(i) + b(i)"),
        ("y(i) = a(i) \\\n  + b(i)", "a(i) + b(i)"),
        ("A: (i, j) -> (i: dense,  # rows\n  j: compressed)\nt = A(i,i)", "sum[i](A(i,i))"),
    ],
)
def test_sums_are_written_out(source, expected):
    assert right_side(source) == expected


AMBIGUOUS = [
    (
        "y(i) = tanh(A(i,j)*x(j))",
        "function call",
        "tanh(A(i,j)*x(j))",
        "tanh(sum[j](A(i,j) * x(j)))",
    ),
    ("t = a(i)**2", "power", "a(i)**2", "sum[i](a(i)) ** 2"),
    ("t = 2.0 * A(i,j)**2 + b", "power", "A(i,j)**2", "2.0 * sum[i,j](A(i,j)) ** 2 + b"),
    ("t = a(i) > 0", "comparison", "a(i) > 0", "sum[i](a(i)) > 0"),
    ("t = 1 / a(i)", "denominator", "a(i)", "1 / sum[i](a(i))"),
    (
        "alpha = r(i)*r(i) / (p(i)*q(i))",
        "denominator",
        "(p(i)*q(i))",
        "sum[i](r(i) * r(i)) / sum[i](p(i) * q(i))",
    ),
    (
        "t = (A(i,j)*x(j) - b(i)) * (A(i,j)*x(j) - c(i))",
        "only some terms",
        "(A(i,j)*x(j) - b(i))",
        "(sum[j](A(i,j) * x(j)) - b(i)) * (sum[j](A(i,j) * x(j)) - c(i))",
    ),
    (
        "y(i) = (A(i,j)*x(j) + b(i)) * u(j) * v(j)",
        "only some terms",
        "(A(i,j)*x(j) + b(i))",
        "(sum[j](A(i,j) * x(j)) + b(i)) * sum[j](u(j) * v(j))",
    ),
    ("y(i) = W(i,k) * exp(A(k,j))", "call", "exp(A(k,j))", "W(i,k) * exp(sum[j](A(k,j)))"),
    ("t = abs(a(i)) + abs(b(j))", "call", "abs(a(i))", "abs(sum[i](a(i))) + abs(sum[j](b(j)))"),
    ("t = max[j](A(i,j))", "reduction", "max[j](A(i,j))", "max[j](sum[i](A(i,j)))"),
    ("t = sum[j](exp(A(i,j)))", "call", "exp(A(i,j))", "sum[j](exp(sum[i](A(i,j))))"),
]


@pytest.mark.parametrize("source, reason, place, narrow", AMBIGUOUS)
def test_ambiguous_sums_offer_spellings_that_compile(source, reason, place, narrow):
    error = refusal(source)
    assert "ambiguous" in error.message and reason in error.message
    assert error.span.text == place
    offers = re.findall("`(.*?)`", error.hint)
    assert offers[1] == narrow != offers[0]
    for offer in offers:
        assert snb.kernel(f"{source.split(' = ')[0]} = {offer}").explain().loops


@pytest.mark.parametrize(
    "source, words, place",
    [
        ("y(i) = A(i,j) @ x(j)", "matrix product", "@"),
        ("y(i) = x(i)²", "**2", "²"),
        ("y(i) = x(i); z = 1", "line of its own", ";"),
        ("y(i) = 2 x(i)", "need a `*`", "x"),
        ("y(i) = x(i) +", "end of the line", ""),
        ("y(i) = (x(i)\nz(i) = y(i)", "`)`, but found the end", "\n"),
        ("y(i) = x(i]", "`)`", "]"),
        ("y(i) /= x(i)", "The updates are", "/"),
        ("2 = x(i)", "result's name", "2"),
        ("y(i) = 0 < x(i) < 1", "do not chain", "<"),
        ("y(i) = tahn(x(i) / 2)", "Did you mean `tan` or `tanh`", "x(i) / 2"),
        ("y(i) = x(i) / len(x)", "`x` is not one of this statement's", "len(x)"),
        ("y: [n * n]\ny(i) = i", "a size must be", "[n * n]"),
        ("t = sum(x(i))", "sum[j]", "sum(x(i))"),
        ("t = max(x(i))", "max[j]", "max(x(i))"),
        ("y(i) = where(x(i), 1)", "takes 3 arguments", "where(x(i), 1)"),
        ("t = sum[i,i](x(i))", "different indices", "sum[i,i]"),
        ("y(i) = sum[j](x(i))", "uses `j`", "sum[j](x(i))"),
        ("y(i) = stored(2 * x(i))", "one access", "2 * x(i)"),
        ("y(i) = x(1.5)", "must be an integer", "1.5"),
        ("y(i) = x(i-1)", "can be negative", "i-1"),
        ("y(i) = x(i-k) * w(k)", "can be negative", "i-k"),
        ("y(i) = x(i + 99999999999999999999)", "too large", "i + 99999999999999999999"),
        ("y(i) = A(i,j) * A(j)", "1 subscripts here, but 2", "A(j)"),
        ("y(i) = out(i)", "cannot be named `out`", "out(i)"),
        ("exp(i) = x(i)", "word of the notation", "exp(i)"),
        ("n: int\nn = x(i)", "cannot be assigned", "n"),
        ("x: int\nt = x(i)", "one integer", "int"),
        ("A: crs\nt = A(i,j)", "Did you mean `csr`", "crs"),
        ("A: csr\nt = A(i)", "rank 2", "csr"),
        ("A: csr 4\nt = A(i,j)", "1 sizes", "csr 4"),
        ("a: csr\nt = A(i,j)", "Did you mean `A`", "csr"),
        ("A: csr\nA: csc\nt = A(i,j)", "declared twice", "A: csc"),
    ],
)
def test_mistakes_say_what_and_where(source, words, place):
    error = refusal(source)
    assert words in str(error)
    assert error.span.text == place


def test_the_caret_stands_under_the_mistake():
    assert str(refusal("x: dense\ny(i) = (x(i) +\n   x(i-1))")).splitlines()[1:3] == [
        "line 3:    x(i-1))",
        "             ^^^",
    ]


def test_declarations_have_a_format_a_shape_and_a_type():
    source = "A, B: csr 16x32 f32 fill = inf\nn: int\nC(j) = A(n,j) + B(n,j)"
    program = read_program(source, {"B": "csc"})
    A, B = map(program.declaration, "AB")
    assert (A.shape, A.dtype, A.format.fill) == ((16, 32), np.float32, np.inf)
    assert (B.shape, B.format.dimension_order) == ((16, 32), (1, 0))
    assert program.inputs == ("A", "n", "B")


def test_names_are_inputs_until_they_are_assigned():
    program = read_program("y(i) += a * x(i)\nx(i) = y(i) + k\nt = sum[k](x(k) * k)")
    assert (program.inputs, program.updated) == (("a", "x", "k"), ("y",))
    assert program.results == ("y", "x", "t")


def test_names_are_normalised_as_keyword_arguments_are():
    assert snb.kernel("\u00b5: f32\nt = 2 * \u00b5")(µ=3) == 6
