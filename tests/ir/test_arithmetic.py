import itertools
import sys

import numpy as np
import pytest

from sparsenb.backend.native import load
from sparsenb.ir.builder import Builder
from sparsenb.ir.interpreter.running import interpret
from sparsenb.ir.numerics.arithmetic import apply, convert
from sparsenb.ir.types import F64, I32, I64, INDEX, MemRef, scalar_type
from sparsenb.ir.verifier import verify
from sparsenb.lowering.control_flow import to_blocks
from sparsenb.support.errors import SparseError
from sparsenb.support.operators import OPERATORS
from sparsenb.support.promotion import DTYPES, resolve
from sparsenb.support.source import Span
from sparsenb.transforms.cleanup.simplify import simplify

INF, NAN = np.inf, np.nan
EXPONENTIALS = "exp", "sin", "cos", "tan", "sinh", "cosh", "tanh"
WINDOWS = sys.platform == "win32"


def edge_values(dtype, few=False):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        numbers = {0, 1, 2, 3, 7, -1, -2, -7, info.min, info.min + 1, info.max}
        return np.array(sorted(n for n in numbers if n >= info.min), dtype)
    info = np.finfo(dtype)
    if dtype.kind == "f":
        numbers = [0.0, 0.1, 1, 2.5, 3, info.smallest_subnormal, info.max, INF]
        return np.array([*numbers, *np.negative(numbers), NAN], dtype)
    if few:
        numbers = [0, 1, -2, 0.5, 3, 1j, 1 + 2j, 1 - 3j, -0.3 + 0.7j, 4 - 0.1j]
        return np.array([*numbers, INF, complex(1, NAN), complex(NAN, 0), complex(1, -INF)], dtype)
    overflow = np.log(info.max) + 0.5
    parts = [0.0, -0.0, 1e-5, 1, -2.5, overflow, info.tiny, -info.max / 2, INF, -INF, NAN]
    return np.array([complex(x, y) for x in parts for y in parts], dtype)


def combinations(dtypes):
    columns = [edge_values(dtype, few=len(dtypes) > 1) for dtype in dtypes]
    if len(dtypes) == 3:
        columns = [column[-3:] for column in columns]
    return [np.array(c, dtype) for c, dtype in zip(zip(*itertools.product(*columns)), dtypes)]


def run_elementwise(run, formulas):
    """Runs each `(build, arrays)` over its arrays, all in one function, and returns the results."""
    builder, outputs = Builder("elementwise"), []
    for build, arrays in formulas:
        inputs = [builder.argument(MemRef(scalar_type(array.dtype)), "x") for array in arrays]

        def body(i, build=build, inputs=inputs, arrays=arrays):
            value = build(builder, *(builder.load(memref, i) for memref in inputs))
            builder.store(value, builder.argument(MemRef(value.type), "y"), i)
            outputs.append(np.zeros(len(arrays[0]), value.type.dtype))

        builder.for_(0, builder.dim(inputs[0]), body)
    function = builder.finish()
    verify(function)
    run(function, *(a for (_, arrays), out in zip(formulas, outputs) for a in (*arrays, out)))
    return outputs


def mismatches(actual, expected, exact, least_scale=0):
    """Marks wrong elements. Zeros of real results must also agree in sign."""
    assert actual.dtype == expected.dtype
    if expected.dtype.kind not in "fc":
        return actual != expected
    tolerance = 0 if exact else 16 * np.finfo(expected.dtype).eps
    finite = np.isfinite(expected)
    slack = tolerance * np.maximum(abs(expected / 2), max(least_scale, np.finfo(actual.dtype).tiny))
    wrong = np.zeros(len(actual), bool)
    for a, b in ((actual.real, expected.real), (actual.imag, expected.imag)):
        close = abs(a - b) <= np.where(finite, slack, tolerance * abs(b))
        wrong |= ~((a == b) | (np.isnan(a) & np.isnan(b)) | (close & np.isfinite(b)))
    if expected.dtype.kind == "f":
        wrong |= (expected == 0) & (np.signbit(actual) != np.signbit(expected))
    return wrong


def operator_case(operator, dtypes):
    arrays = combinations(dtypes)
    kept = np.ones(len(arrays[0]), bool)
    if operator.name == "pow" and dtypes[0].kind == "i":
        kept = arrays[1] >= 0
    if operator.name in ("min", "max") and dtypes[0].kind == "f":
        kept = (arrays[0] != 0) | (arrays[1] != 0)  # NumPy's choice of zero varies by processor
    if operator.name == "pow" and dtypes[0].kind == "c":
        kept = np.isfinite(arrays[0]) & np.isfinite(arrays[1])  # the rest varies by C library
    if operator.name in EXPONENTIALS and dtypes[0].kind == "c" and WINDOWS:
        # There NumPy is no oracle at the edges: it overflows early, and exp(711+0j) has a NaN.
        kept = abs(arrays[0]) < np.log(np.finfo(dtypes[0]).max)
    return (lambda builder, *xs: apply(builder, operator.name, xs)), [a[kept] for a in arrays]


def interpreted(function, *arguments):
    return interpret([function], *arguments)


def compiled(function, *arguments):
    result = load([to_blocks(simplify(function))]).call(1, *arguments)
    assert result is not NotImplemented
    return [result]


@pytest.fixture(params=[interpreted, compiled])
def run(request):
    return request.param


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def operators_on(dtype):
    for operator in (op for op in OPERATORS.values() if op.arity and not op.shorthand):
        try:
            dtypes, _ = resolve(operator, [dtype] * operator.arity)
        except TypeError:
            continue
        if dtypes[-1] == dtype:
            yield operator, dtypes


@pytest.mark.parametrize("name", DTYPES)
def test_every_operator_agrees_with_numpy(run, name):
    operators = list(operators_on(DTYPES[name]))
    cases = [operator_case(*pair) for pair in operators]
    complaints = []
    for (operator, _), (_, arrays), actual in zip(operators, cases, run_elementwise(run, cases)):
        expected = operator.function(*arrays)
        exact = operator.name in ("floordiv", "mod", "add", "sub", "min", "max")
        # NumPy's complex log1p rounds |1 + z|, so its own error is relative to 1.
        least_scale = operator.name == "log1p" and expected.dtype.kind == "c"
        for n in np.flatnonzero(mismatches(actual, expected, exact, least_scale)):
            arguments = ", ".join(str(array[n]) for array in arrays)
            complaints.append(f"{operator.name}({arguments}) = {actual[n]}, not {expected[n]}")
    assert not complaints, "\n".join(complaints)


@pytest.mark.parametrize("names", [("i64", "u64"), ("u64", "i64")])
def test_signed_compares_with_unsigned(run, names):
    operators = [OPERATORS[name] for name in ("eq", "ne", "lt", "le", "gt", "ge")]
    cases = [operator_case(operator, [DTYPES[name] for name in names]) for operator in operators]
    for operator, (_, arrays), actual in zip(operators, cases, run_elementwise(run, cases)):
        np.testing.assert_array_equal(actual, operator.function(*arrays))


@pytest.mark.parametrize(
    ("operator", "name", "constants"),
    [
        ("pow", "f64", [0, 1, 2, -1, 0.5, 3]),
        ("pow", "i8", [0, 1, 2, 5, 100]),
        ("pow", "c128", [0, 1, 2, 5, -2, 0.5, 1j, 150]),
        ("floordiv", "i32", [0, 1, -1, 3, -3, 4]),
        ("mod", "i32", [0, 1, -1, 3, -3, 4]),
        ("floordiv", "u8", [0, 1, 3]),
        ("mod", "u8", [0, 1, 3]),
    ],
)
def test_a_constant_second_argument(run, operator, name, constants):
    dtype = DTYPES[name]
    x = edge_values(dtype, few=True)
    x = x[np.isfinite(x)] if dtype.kind == "c" else x
    cases = [
        (lambda b, value, c=c: apply(b, operator, [value, b.constant(c, value.type)]), [x])
        for c in constants
    ]
    for constant, actual in zip(constants, run_elementwise(run, cases)):
        expected = OPERATORS[operator].function(x, dtype.type(constant))
        if constant == 0.5 and dtype.kind == "f":
            expected = np.sqrt(x)
        if constant == 150:
            np.testing.assert_allclose(actual, expected, rtol=1e-12)
        else:
            assert not mismatches(actual, expected, exact=False).any(), constant


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("name", DTYPES)
def test_convert_is_astype(run, name):
    source, cases = DTYPES[name], []
    for target in DTYPES.values():
        x = edge_values(source, few=True)
        if source.kind in "fc" and target.kind in "iu":
            x = x[(x.real > (-100 if target.kind == "i" else -1)) & (x.real < 100)]
        cases.append((lambda b, value, t=target: convert(b, value, scalar_type(t)), [x]))
    for target, (_, (x,)), actual in zip(DTYPES.values(), cases, run_elementwise(run, cases)):
        assert not mismatches(actual, x.astype(target), exact=True).any(), target


def test_a_negative_integer_exponent_is_the_users_mistake(run):
    builder, span = Builder("power"), Span("a ** b", 2, 4)
    with builder.at(span=span):
        power = apply(builder, "pow", [builder.argument(I32, name) for name in "ab"])
    function = builder.finish(power)
    assert run(function, 3, 4) == [81]
    with pytest.raises(SparseError, match="negative integer power") as caught:
        run(function, 3, -1)
    assert caught.value.span == span


@pytest.mark.parametrize("type", [I64, INDEX, F64])
@pytest.mark.parametrize("name", ["add", "sub", "mul", "min", "max"])
def test_plain_operators_are_one_operation(name, type):
    builder = Builder("plain")
    apply(builder, name, [builder.argument(type, "a"), builder.argument(type, "b")])
    assert [op.name for op in builder.block.ops] == [name]


def test_a_square_is_one_multiplication_even_with_a_converted_exponent():
    for name in ("f32", "i16", "c128"):
        builder, type = Builder("square"), scalar_type(DTYPES[name])
        two = convert(builder, builder.constant(2, I64), type)
        apply(builder, "pow", [builder.argument(type, "x"), two])
        assert [op.name for op in builder.block.ops if op.name != "constant"] == ["mul"]


def test_an_index_mixes_with_i64(run):
    builder = Builder("mixed")
    arguments = [builder.argument(INDEX, "i"), builder.argument(I64, "n")]
    function = builder.finish(apply(builder, "floordiv", arguments))
    verify(function)
    assert run(function, -7, 2) == [-4]
