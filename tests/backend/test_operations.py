"""Every operation on every type, in machine code, against the interpreter and NumPy."""

import itertools
import re

import numpy as np
import pytest

from sparsenb.backend.jit import Machine
from sparsenb.backend.runtime.build import ENTRY, POOL, compile_part
from sparsenb.backend.target import TARGETS, current_target, host_target
from sparsenb.ir.builder import Builder
from sparsenb.ir.interpreter.evaluation import evaluator
from sparsenb.ir.interpreter.running import interpret
from sparsenb.ir.opcodes import LIBRARY_MATH, MATH
from sparsenb.ir.types import BOOL, F64, I32, INDEX, U64, MemRef, Vector, scalar_type, with_element
from sparsenb.support.errors import SparseError
from sparsenb.support.promotion import DTYPES
from tests.backend.guarded import guarded_copy
from tests.backend.programs import compiled, lower, spmv

ORDERED = ["add", "sub", "mul", "neg", "div", "rem", "min", "max", "lt", "le", "gt", "ge"]
LOGICAL = ["and", "or", "xor", "eq", "ne"]
INTEGER = [*ORDERED, *LOGICAL, "shl", "shr", "below", "popcount", "trailing_zeros"]
OPCODES = {
    "b": LOGICAL,
    "i": INTEGER,
    "u": INTEGER,
    "f": [*ORDERED, "eq", "ne", *sorted(MATH - {"fma"})],
    "c": ["add", "sub", "mul", "neg"],
}
UNARY = {"neg", "popcount", "trailing_zeros"} | MATH - {"pow", "atan2", "copysign"}


def runnable_cpus():
    if not TARGETS["x86-64"].is_native:
        return ["host"]
    return ["host", "x86-64", *(["x86-64-v3"] if host_target().vector_bits >= 256 else [])]


def samples(dtype):
    """Twelve awkward values."""
    if dtype.kind == "b":
        return np.arange(12) % 3 == 0
    if dtype.kind in "iu":
        limits, bits = np.iinfo(dtype), 8 * dtype.itemsize
        small = np.array([0, 1, -1, 2, 7, -7, 100, bits - 1, bits, -128]).astype(dtype)
        return np.append(small, np.array([limits.min, limits.max], dtype))
    if dtype.kind == "c":
        return (np.arange(12) - 4 + 1j * (np.arange(12) % 5 - 2)).astype(dtype)
    return np.array([0, -0.0, 1, -1, 0.5, -2.5, 3, 77.75, 1e-30, np.inf, -np.inf, np.nan], dtype)


def mapping(element, lanes, compute):
    """(a, b) -> an array for each value that `compute(builder, x, y)` gives, and those values."""
    builder = Builder("map")
    arrays = [builder.argument(MemRef(element), name) for name in "ab"]
    size, values, outputs = builder.dim(arrays[0]), [], []

    def body(i):
        mask = builder.constant(True, Vector(BOOL, lanes or 1))
        loads = [
            builder.emit("masked_load", [array, mask, i], [Vector(element, lanes)]).result
            if lanes
            else builder.load(array, i)
            for array in arrays
        ]
        values.extend(compute(builder, *loads))
        for value in values:
            with builder.inside(builder.function.entry):
                outputs.append(builder.alloc(value.type.element, [size], "out"))
            at = [mask, i] if lanes else [i]
            builder.emit("masked_store" if lanes else "store", [value, outputs[-1], *at])

    builder.for_(0, size, body, step=lanes or 1)
    return builder.finish(*outputs), values


def every_opcode(builder, x, y):
    names = OPCODES[x.type.element.kind]
    return [builder.op(name, *[x, y][: 1 if name in UNARY else 2]) for name in names]


@pytest.mark.parametrize("lanes", [0, 4])
@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_elementwise(dtype, lanes):
    a, b = np.repeat(samples(dtype), 12), np.tile(samples(dtype), 12)
    function, values = mapping(scalar_type(dtype), lanes, every_opcode)
    for value, result in zip(values, compiled(function)(1, a, b), strict=True):
        name, defined = value.op.name, np.ones(len(a), bool)
        if name in ("div", "rem") and dtype.kind != "f":  # the rest must merely not trap
            defined = (b != 0) & ~((a == np.iinfo(dtype).min) & (b == -1))
        with np.errstate(all="ignore"):
            expected = evaluator(value.op)(*[a[defined], b[defined]][: len(value.op.operands)])
        assert result.dtype == expected.dtype
        if name in LIBRARY_MATH:
            np.testing.assert_allclose(result, expected, 8 * np.finfo(dtype).eps, err_msg=name)
        else:
            np.testing.assert_array_equal(result[defined], expected, err_msg=name)
        if name in ("neg", "abs", "copysign", "mul") and dtype.kind == "f":
            zeros = expected == 0
            assert np.array_equal(np.signbit(result[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("lanes", [0, 4])
@pytest.mark.parametrize("source", [name for name in DTYPES if name[0] != "c"])
def test_casts(source, lanes):
    targets = [scalar_type(dtype) for dtype in DTYPES.values() if dtype.kind != "c"]
    a = samples(DTYPES[source])
    function, _ = mapping(
        scalar_type(a.dtype), lanes, lambda builder, x, y: [builder.cast(x, t) for t in targets]
    )
    for target, result in zip(targets, compiled(function)(1, a, a), strict=True):
        defined = np.ones(len(a), bool)
        if a.dtype.kind == "f" and target.kind in "iu":
            defined = np.isfinite(a) & ((a > -1) | (target.kind == "i"))
        np.testing.assert_array_equal(result[defined], a[defined].astype(target.dtype))


def test_large_floats_become_unsigned():
    function, _ = mapping(F64, 0, lambda builder, x, y: [builder.cast(x, U64)])
    a = np.array([2.0**63, 2.0**64 - 2048])
    assert compiled(function)(1, a, a).tolist() == [2**63, 2**64 - 2048]


def test_any_nonzero_byte_is_true():
    a = np.array([0, 1, 2, 254], np.uint8).view(bool)
    for lanes in (0, 4):
        function, _ = mapping(BOOL, lanes, lambda b, x, y: [b.negate(x), b.cast(x, I32)])
        negated, counted = compiled(function)(1, a, a)
        assert (negated.view(np.uint8).tolist(), counted.tolist()) == ([1, 0, 0, 0], [0, 1, 1, 1])


def test_only_fma_may_fuse():
    def compute(builder, x, y):
        return [builder.add(builder.mul(x, x), y), builder.op("fma", x, x, y)]

    x = np.array([1 + 2.0**-30])
    plain, fused = compiled(mapping(F64, 0, compute)[0])(1, x, -x * x)
    assert plain[0] == 0 and fused[0] in (0, 2.0**-60)


def test_complex_numbers_come_apart():
    def compute(builder, x, y):
        part = with_element(x.type, F64)
        real, imag = (builder.pure(name, [x], part) for name in ("real", "imag"))
        swapped = builder.pure("complex", [imag, real], x.type)
        return [builder.select(builder.op("lt", real, imag), swapped, y)]

    a = samples(DTYPES["c128"])
    for lanes in (0, 4):
        result = compiled(mapping(scalar_type(a.dtype), lanes, compute)[0])(1, a, -a)
        np.testing.assert_array_equal(result, np.where(a.real < a.imag, a.imag + 1j * a.real, -a))


def vector_program(element, lanes, strided):
    """Every vector operation, on row 1 of two matrices."""
    builder = Builder("lanes")
    source, target = (builder.argument(MemRef(element, 2, strided), name) for name in "st")
    row, start, columns = builder.constant(1), builder.constant(2), builder.dim(source, 1)

    def make(name, type, *operands, **attrs):
        return builder.emit(name, operands, [type], **attrs).result

    vector, indices = Vector(element, lanes), Vector(INDEX, lanes)
    lane = make("iota", indices)
    mask = builder.op("lt", builder.add(lane, 2), make("broadcast", indices, columns))
    backwards = builder.cast(builder.op("neg", lane), I32)
    across_rows = builder.mul(backwards, 1 if strided else 2)
    last = builder.sub(columns, 1)
    loaded = make("masked_load", vector, source, mask, row, start)
    gathered = make("gather", vector, source, mask, across_rows, row, last)
    picks = tuple(range(1, 2 * lanes, 2))
    mixed = make("shuffle", vector, loaded, gathered, lanes=picks)
    builder.emit("masked_store", [mixed, target, mask, row, start])
    builder.emit("scatter", [loaded, target, mask, backwards, builder.constant(0), last])
    builder.emit("prefetch", [source, builder.constant(1 << 40), last])
    kinds = {"b": ["and", "or", "xor"], "c": ["add"]}.get(element.kind, ["add", "min", "max"])
    totals = [make("horizontal", element, gathered, kind=kind) for kind in kinds]
    third = make("extract", element, loaded, lane=2)
    picked = builder.select(builder.op("lt", columns, 5), third, totals[0])
    return builder.finish(*totals, third, picked, make("mask_bits", U64, mask))


VECTOR_CASES = [
    *((name, 8, False) for name in DTYPES),
    *[("f64", 32, False), ("f32", 3, False), ("u8", 64, False), ("f64", 4, True), ("c64", 4, True)],
]


def check_vector_program(name, lanes, strided):
    function = vector_program(scalar_type(DTYPES[name]), lanes, strided)
    call = compiled(function)
    for columns in (2, 3, lanes + 1, lanes + 2):
        source = guarded_copy((np.arange(2 * columns) % 7).reshape(2, columns).astype(DTYPES[name]))
        if source.dtype.kind == "c":
            source *= 2 + 1j
        target, expected = guarded_copy(np.ones_like(source)), np.ones_like(source)
        if strided:
            source, target = source[:, ::-1], np.asfortranarray(target)
        assert list(call(1, source, target)) == interpret([function], source, expected)
        np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize("case", VECTOR_CASES, ids=str)
def test_vectors_touch_only_their_lanes(case):
    check_vector_program(*case)


@pytest.mark.parametrize("cpu", runnable_cpus()[1:])
def test_older_processors(cpu, monkeypatch):
    monkeypatch.setenv("SPARSENB_CPU", cpu)
    assert current_target().vector_bits == {"x86-64": 128, "x86-64-v3": 256}[cpu]
    for case in [("f64", 8, False), ("c64", 4, True), ("bool", 8, False)]:
        check_vector_program(*case)
    test_elementwise(DTYPES["f32"], 4)
    test_complex_numbers_come_apart()


@pytest.mark.parametrize("name", TARGETS)
def test_code_generation(name):
    programs = [spmv(), vector_program(F64, 8, False), mapping(F64, 2, every_opcode)[0]]
    text = "".join(Machine(lower(each), TARGETS[name]).assembly() for each in programs)
    wanted = {
        "x86-64": "mulsd",
        "x86-64-v2": "mulsd",
        "x86-64-v3": "vmaskmovpd",
        "x86-64-v4": "%k1",
        "aarch64": "fmul\td",
    }
    assert wanted[name] in text and ("zmm" in text) == (name == "x86-64-v4")
    for part in (ENTRY, POOL):
        module, code = compile_part(part, TARGETS[name])
        assert code
    assert ("aarch64.isb" if name == "aarch64" else "sse2.pause") in module.text


@pytest.mark.parametrize("name", TARGETS)
def test_selects_stay_free_of_branches(name):
    def jumps(with_select):
        def compute(builder, x, y):
            test = builder.op("lt", builder.cast(x, I32), builder.cast(y, I32))
            return [builder.select(test, x, y) if with_select else builder.add(x, y)]

        text = Machine(lower(mapping(F64, 0, compute)[0]), TARGETS[name]).assembly()
        return len(re.findall(r"^\t(j(?!mp)|b\.|[ct]bn?z)", text, re.MULTILINE))

    assert jumps(True) == jumps(False) > 0


def test_an_unknown_processor_is_refused(monkeypatch):
    monkeypatch.setenv("SPARSENB_CPU", "z80")
    with pytest.raises(SparseError, match="z80"):
        current_target()


@pytest.mark.parametrize("strided", [False, True])
def test_subscripts_of_any_rank(strided):
    builder = Builder("exp")  # a name that the C library also has
    cube = builder.argument(MemRef(F64, 3, strided), 'a "cube"\n')
    single = builder.argument(MemRef(F64, 0), "9")
    at = [builder.argument(INDEX, "é") for _ in range(3)]
    call = compiled(
        builder.finish(
            builder.add(builder.op("exp", builder.load(single)), builder.load(cube, *at))
        )
    )
    array = np.arange(24.0).reshape(2, 3, 4)
    array = array.T[::-1, :, ::-1] if strided else array
    for point in itertools.product(*map(range, array.shape)):
        assert call(1, array, np.zeros(()), *point) == array[point] + 1
