"""Each test makes a mistake, reads the hint, and does what it says."""

import io
import random
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import sparsenb as snb
from sparsenb.notation.reader import read_program
from sparsenb.storage import memory
from tests.kernels import dense

A, x = sparse.csr_array([[0, 2.0, 0], [1, 0, 3], [0, 0, 4]]), np.array([1.0, 2, 4])
INPUTS = {"A": A, "B": A.T.tocsr(), "x": x, "b": x > 1, "n": np.uint8([1, 2, 3]), "big": 300}
EYE = sparse.eye_array(3 * 10**5, format="csr")


def hint_of(mistake, *arguments, **keywords):
    with pytest.raises(snb.SparseError) as caught:
        mistake(*arguments, **keywords)
    return caught.value.hint


def quoted(hint):
    return re.findall("`(.*?)`", hint)


def run(source, given=INPUTS, **options):
    kernel = snb.kernel(source, **options)
    return kernel(**{name: given[name] for name in kernel.program.inputs if name in given})


@pytest.mark.parametrize(
    "mistake, words, mended",
    [
        ("y(i) = A(i,j) @ x(j)", "with indices", "y(i) = A(i,j) * x(j)"),
        ("t = x(i); u = t", "line of its own", "t = x(i)\nu = t"),
        ("y(i) = !b(i)", "`~`", "y(i) = ~b(i)"),
        ("Z(i,j) = A.T(i,j)", "`A(j,i)`", "Z(i,j) = A(j,i)"),
        ("y(i) = A(i,:)", "an index in place", "y(i) = A(i,j)"),
        ("y(i) = x(i)²", "`**2`", "y(i) = x(i)**2"),
        ("y(i) = x(i) ^ 2", "`**`", "y(i) = x(i) ** 2"),
        ("y(i) = 1 if b(i) else 0", "`where(", "y(i) = where(b(i), 1, 0)"),
        ("y(i) = x(i) > 1 and b(i)", "`&`", "y(i) = (x(i) > 1) & b(i)"),
        ("y(i) = 0 < x(i) < 2", "Parenthesise", "y(i) = (0 < x(i)) & (x(i) < 2)"),
        ("t = A[i][j]", "`A[i,j]`", "t = A[i,j]"),
        ("y(i) = x(i) +\n1", "use parentheses", "y(i) = (x(i) +\n1)"),
        ("t = sum(x(j))", "`sum[j](…)`", "t = sum[j](x(j))"),
        ("t = max(x(j))", "`max[j](…)`", "t = max[j](x(j))"),
        ("y(i) = x(i) - x(i-1)", "`x(i+1) - x(i)`", "y(i) = x(i+1) - x(i)"),
        ("y(i) = tahn(x(i))", "`tanh`", "y(i) = tanh(x(i))"),
        ("y(i) = x(x(i) // 2)", "`i64(x(i) // 2)`", "y(i) = x(i64(x(i) // 2))"),
        ("y(i) = -b(i)", "multiply by 1", "y(i) = -(1 * b(i))"),
        ("y(i) = n(i) & 300", "wider type", "y(i) = i64(n(i)) & 300"),
        ("t: u8\nt = 300", "the result a wider type", "t: i16\nt = 300"),
        ("y(i) = n(i) + big", "wider type", "y(i) = i64(n(i)) + big"),
        ("y(i) = i64(n(i)) ** -1", "by 1.0", "y(i) = (1.0 * i64(n(i))) ** -1"),
        ("n: int\nt = n(i)", "`i64`", "n: i64\nt = n(i)"),
        ("let t = x(i)", "take `let` away", "t = x(i)"),
        ("A: compressed\nt = A(i,j)", "`csr`", "A: csr\nt = A(i,j)"),
        ("A: bsr\nt = A(i,j)", "`bsr(2,2)`", "A: bsr(3,3)\nt = A(i,j)"),
        ("A: bsr(2,2)\nt = A(i,j)", "divides it", "A: bsr(3,1)\nt = A(i,j)"),
        ("t: coo\nt = x(i)", "`dense`", "t: dense\nt = x(i)"),
        ("big: u8\nt = big", "Declare i64", "big: i64\nt = big"),
        ("A: csr u8 fill=inf\nt = A(i,j)", "Declare f", "A: csr f64 fill=inf\nt = A(i,j)"),
    ],
)
def test_hints_on_the_source(mistake, words, mended):
    assert words in hint_of(run, mistake)
    kernel = snb.kernel(mended)
    assert kernel.explain(**{name: INPUTS[name] for name in kernel.program.inputs}).statements


def test_every_spelling_offered_for_an_ambiguous_sum_is_accepted():
    draw = random.Random(0).choice
    leaves = "A(i,j)", "x(j)", "b(i)", "B(j,k)", "w(k)", "2", "j", "(i == j)"
    forms = "{} + {}", "{} * {}", "{} * ({})", "{} / {}", "exp({})", "({}) ** 2", "max[k]({})"

    def expression(depth):
        parts = (expression(depth - 1) for _ in range(2))
        return draw(forms).format(*parts) if depth else draw(leaves)

    offers = []
    for _ in range(150):
        try:
            read_program(f"y(i) = {expression(draw([2, 3]))}")
        except snb.SparseError as error:
            offers += quoted(error.hint) if "ambiguous" in error.message else []
    assert len(offers) > 50 and all(read_program(f"y(i) = {offer}") for offer in offers)


def test_the_offered_shape_suits_the_operands():
    source = "Z(i,j) = x(i) * j"
    (declaration,) = quoted(hint_of(run, source))
    assert_array_equal(run(f"{declaration}\n{source}"), np.outer(x, range(8)))


@pytest.mark.parametrize("value", ["A(i,j) * 2", "A(i,j) == 0", "exp(1j * A(i,j))"])
def test_the_format_offered_for_a_vast_result_fits(value):
    source, given = f"Z(i,j) = {value}", {"A": EYE}
    (declaration,) = quoted(hint_of(run, f"Z: dense\n{source}", given))
    assert run(f"{declaration}\n{source}", given).nnz == EYE.nnz


def test_a_result_that_is_mostly_zero_can_be_declared_sparse():
    source, given = "t = max[i,j](A(i,j))\nZ(i,j) = A(i,j) > t / 2", {"A": EYE}
    (declaration,) = quoted(hint_of(run, source, given))
    assert run(f"{declaration}\n{source}", given).Z.nnz == EYE.nnz


def test_a_temporary_is_named_by_its_source_and_never_offered_for_declaring(monkeypatch):
    monkeypatch.setattr(memory, "_installed", lambda: 10**6)
    part, given = "sum[j](X(i,j) * X(k,j))", {"X": np.eye(500)}
    with pytest.raises(MemoryError, match=re.escape(f"The temporary for `{part}`")) as caught:
        run(f"t = sum[i,k](tanh({part}))", given, order="jik")
    assert "statement of its own" in caught.value.hint
    (format,) = quoted(caught.value.hint)
    assert run(f"G: {format}\nG(i,k) = {part}\nt = sum[i,k](tanh(G(i,k)))", given).G.nnz == 500


def test_hints_on_orders_and_tiles():
    spmv = "y(i) = A(i,j) * x(j)"
    order = re.search("the order (.*), which", hint_of(run, spmv, order="ji"))[1]
    assert_array_equal(run(spmv, order=order), A @ x)
    opposed = "y(i) = max[j](A(i,j)) + max[j](B(j,i))"
    assert hint_of(run, opposed, order="ij") == "Leave `order` out."

    scale = "Z(i,j) = 2 * A(i,j)"
    assert "Tile only" in hint_of(run, scale, tile={"i": 2, "j": 2})
    (declaration,) = quoted(hint_of(run, scale, tile={"i": 2}))
    assert_array_equal(run(f"{declaration}\n{scale}", tile={"i": 2}), 2 * dense(A))


@pytest.mark.parametrize("kind", [np.array, np.matrix, sparse.csr_array, snb.Tensor])
@pytest.mark.parametrize("shape", [(3, 1), (1, 3)])
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_row_or_column_can_be_made_a_vector(kind, shape):
    given = {"x": kind(x.reshape(shape))}
    (remedy,) = quoted(hint_of(run, "t = x(i)", given))
    if remedy == "np.ravel(x)":
        assert run("t = x(i)", {"x": np.ravel(given["x"])}) == 7
    else:
        assert run(f"t = {remedy}", given) == 7


def test_hints_on_out():
    double, out = snb.kernel("y(i) = 2 * x(i)"), np.zeros(3)
    assert "`out=`" in hint_of(double, x=x, y=out)
    assert double(x=x, out=out) is out
    assert not hint_of(snb.kernel("y(i) = x(i)\nt = y(i)"), x=x, y=out)  # `out=` takes one result

    update = snb.kernel("y(i) += x(i)")
    assert "`y=y, out=y`" in hint_of(update, x=x, out=out)
    assert_array_equal(update(x=x, y=out, out=out), 3 * x)
    assert "`dense`" in hint_of(snb.kernel("Z(i,j) = A(i,j)"), A=A, out=np.zeros((3, 3)))
    assert snb.kernel("Z: dense\nZ(i,j) = A(i,j)")(A=A, out=np.zeros((3, 3))).sum() == 10


def test_hints_on_tensors_and_files(tmp_path):
    tensor = snb.Tensor(A, "csr fill=inf")
    for mistake in tensor.to_scipy, lambda: snb.write(tmp_path / "a.mtx", tensor):
        assert "`Tensor(tensor, 'coo fill=0')`" in hint_of(mistake)
    assert (snb.Tensor(tensor, "coo fill=0").to_scipy() != A).nnz == 0

    wide = sparse.eye_array(300, format="csr")
    (width,) = quoted(hint_of(snb.Tensor, wide, "csr crd=8"))
    assert snb.Tensor(wide, f"csr {width}").nnz == 300

    masked = np.ma.masked_equal(x, 2)
    assert "`.filled(0)`" in hint_of(run, "t = x(i)", {"x": masked})
    assert run("t = x(i)", {"x": masked.filled(0)}) == 5

    cube = snb.Tensor(np.ones((2, 2, 2)))
    for name in "cube.dat", "cube.mtx":
        for suffix in {".tns", ".ttx"} & {*quoted(hint_of(snb.write, tmp_path / name, cube))}:
            snb.write(tmp_path / f"cube{suffix}", cube)
    assert dense(snb.read(tmp_path / "cube.tns")).sum() == 8

    text = "%%MatrixMarket matrix coordinate real general\n2 2 1\n0 0 5\n"
    assert "`base=0`" in hint_of(snb.read, io.StringIO(text))
    assert dense(snb.read(io.StringIO(text), base=0))[0, 0] == 5


@pytest.mark.parametrize(
    "mistake, words, mended, expected",
    [
        ("x[-1]", "add `x.shape[0]`", "x[-1 + x.shape[0]]", 4),
        ("x[4 / 2]", "`//`", "x[4 // 2]", 4),
        ("x[x[0]]", "`int(…)`", "x[int(x[0])]", 2),
        ("len(x) * 2**62", "`np.int64`", "np.int64(len(x)) * 2**62", -(2**62)),
        ("x[0] * 2**70", "as a float", "x[0] * 2.0**70", 2.0**70),
        ("np.int64(3) ** -len(x)", "by 1.0", "(1.0 * np.int64(3)) ** -1", 1 / 3),
    ],
)
def test_hints_on_python_loops(mistake, words, mended, expected):
    def call(value):
        return snb.loops(f"import numpy as np\ndef f(x):\n  return {value}")(x)

    assert words in hint_of(call, mistake)
    assert call(mended) == expected
