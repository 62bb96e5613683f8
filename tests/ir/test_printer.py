import re

import numpy as np
import pytest

from sparsenb.ir import opcodes
from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import LoopLabel
from sparsenb.ir.mlir.printer import print_mlir
from sparsenb.ir.signatures import Mistake, check_types
from sparsenb.ir.types import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    INDEX,
    U32,
    U64,
    MemRef,
    Vector,
    scalar_type,
    with_element,
)
from sparsenb.ir.verifier import verify
from sparsenb.lowering.control_flow import parallel_to_for, to_blocks
from sparsenb.lowering.outline import outline
from sparsenb.support.promotion import DTYPES
from tests.ir.programs import parallel, random_program

SCALARS = [INDEX, *map(scalar_type, DTYPES.values())]
VECTORS = [Vector(scalar, 4) for scalar in SCALARS]


def emit_if_valid(builder, *arguments, **attrs):
    try:
        check_types(builder.emit(*arguments, **attrs))
    except Mistake:
        builder.block.ops.pop()


def opcodes_of(function):
    return {op.name for op in function.walk()}


def test_every_elementwise_operation_that_the_verifier_allows(mlir_opt):
    builder = Builder("elementwise")
    conditions = [builder.argument(type, "c") for type in (BOOL, Vector(BOOL, 4))]
    for types in (SCALARS, VECTORS):
        for type in types:
            x = builder.argument(type, "x")
            at = builder.argument(with_element(type, I64), "at")
            choices = [[c, x, x] for c in conditions]
            for name in sorted(opcodes.ELEMENTWISE):
                for operands in ([x], [x, x], [x, x, x], [at, at, x, x], *choices):
                    for result in types:
                        emit_if_valid(builder, name, operands, [result])
    function = builder.finish()
    assert opcodes_of(function) >= opcodes.ELEMENTWISE
    mlir_opt(print_mlir([function]).text)


def test_every_lane_operation(mlir_opt):
    builder = Builder("lanes")
    for type in VECTORS:
        x = builder.emit("broadcast", [builder.argument(type.element, "x")], [type]).result
        emit_if_valid(builder, "iota", [], [type])
        builder.emit("extract", [x], [type.element], lane=3)
        builder.emit("shuffle", [x, x], [Vector(type.element, 2)], lanes=(7, 0))
        for kind in opcodes.REDUCTION_KINDS:
            emit_if_valid(builder, "horizontal", [x], [type.element], kind=kind)
    for lanes in (1, 4, 64):
        builder.emit("mask_bits", [builder.argument(Vector(BOOL, lanes), "mask")], [U64])
    mask = builder.emit("bits_mask", [builder.argument(U64, "bits")], [Vector(BOOL, 16)]).result
    table = builder.argument(Vector(U32, 16), "table")
    builder.emit("compress", [table, mask], [table.type])
    builder.emit("expand", [table, mask], [table.type])
    builder.emit("assemble", [builder.argument(U32, "lane")] * 16, [table.type])
    builder.emit("permute", [table, table], [table.type])
    builder.emit("among", [table, table], [mask.type])
    function = builder.finish()
    verify(function)
    assert opcodes_of(function) >= opcodes.LANE_OPS
    mlir_opt(print_mlir([function]).text)


def use_memory(builder, type):
    memref, at = builder.argument(type, "a"), [builder.constant(0)] * type.rank
    builder.store(builder.load(memref, *at), memref, *at)
    builder.emit("prefetch", [memref, *at])
    sizes = [builder.dim(memref, axis) for axis in range(type.rank)]
    fresh = builder.alloc(type.element, sizes, "fresh", zeroed=True)
    if not type.strided:
        builder.emit("copy", [builder.select(builder.argument(BOOL, "c"), memref, fresh), fresh])
    if type.rank:
        data, offsets = Vector(type.element, 4), builder.argument(Vector(I32, 4), "offsets")
        for mask in (builder.argument(Vector(BOOL, 4), "m"), builder.constant(1, Vector(BOOL, 4))):
            loaded = builder.emit("masked_load", [memref, mask, *at], [data]).result
            builder.emit("masked_store", [loaded, memref, mask, *at])
            builder.emit("gather", [memref, mask, offsets, *at], [data])
            builder.emit("scatter", [loaded, memref, mask, offsets, *at])


def test_every_memory_operation(mlir_opt):
    builder = Builder("memory")
    for element in SCALARS:
        for rank in range(3):
            use_memory(builder, MemRef(element, rank))
            use_memory(builder, MemRef(element, rank, strided=True))
    function = builder.finish()
    verify(function)
    assert opcodes_of(function) >= opcodes.READS | opcodes.WRITES
    mlir_opt(print_mlir([function]).text)


def test_constants_keep_their_bits(mlir_opt):
    builder, expected = Builder("constants"), []
    for type in (F32, F64):
        info = np.finfo(type.dtype)
        for number in (0.1, -0.0, 1e22, 1e-7, info.max, info.smallest_subnormal, -np.inf, np.nan):
            constant = builder.constant(number, type)
            bits = constant.constant.view(f"i{info.bits // 8}")
            expected.append((constant, info.bits, bits))
    text = print_mlir([builder.finish()]).text
    names = re.findall(r"(%\w+) = arith.constant", text)
    checks = "".join(
        f"%b{n} = arith.bitcast {name} : f{width} to i{width}\n"
        f"%e{n} = arith.constant {bits} : i{width}\n"
        f"%ok{n} = arith.cmpi eq, %b{n}, %e{n} : i{width}\n"
        f'cf.assert %ok{n}, "differs"\n'
        for n, (name, (_, width, bits)) in enumerate(zip(names, expected, strict=True))
    )
    assert "differs" not in mlir_opt(text.replace("return", checks + "return"), "--canonicalize")


def test_extreme_constants_of_every_type(mlir_opt):
    builder = Builder("extremes")
    for type in SCALARS + VECTORS:
        dtype = type.element.dtype
        limits = np.iinfo(dtype) if dtype.kind in "iu" else None
        for number in (limits.min, limits.max) if limits else (0, 1e30, np.inf, np.nan):
            builder.constant(number, type)
    mlir_opt(print_mlir([builder.finish()]).text)


def test_control_flow_at_every_stage(mlir_opt):
    modules = []
    for seed in range(40):
        function = random_program(seed)
        outlined, _ = outline(function)
        graphs = [to_blocks(parallel_to_for(each)) for each in outlined]
        modules += [print_mlir(stage).text for stage in ([function], outlined, graphs)]
    text = mlir_opt("".join(f"module {{\n{module}}}\n" for module in modules))
    for expected in (
        "scf.reduce.return",
        "scf.while",
        "scf.if",
        "cf.cond_br",
        "call @program_loop",
    ):
        assert expected in text


def test_threads_shares_and_a_bare_while(mlir_opt):
    builder = Builder("shared")
    y, threads = builder.argument(MemRef(INDEX), "y"), builder.emit("threads", (), [INDEX]).result

    def body(i):
        builder.store(builder.emit("worker", (), [INDEX]).result, y, i)

    parallel(builder, [(0, 9, 1)], body, shares=threads)
    builder.while_([], lambda: builder.op("lt", builder.load(y, 0), 0), list)
    assert "call @sparsenb.worker()" in mlir_opt(print_mlir([builder.finish()]).text)


@pytest.mark.parametrize("name", ["α", "1", "c0", "-", 'x"\\\n}', "a b // c", "%x\r", "\ud800"])
def test_any_name_is_harmless(mlir_opt, name):
    builder = Builder(name)
    x, twin = builder.argument(INDEX, name), builder.argument(INDEX, name)

    def body(i):
        builder.require(named(builder.op("lt", i, twin), name), name, ValueError)

    builder.for_(0, x, body, name=name, label=LoopLabel((name,), name))
    listing = print_mlir([builder.finish()])
    assert len(listing.text.splitlines()) == len(listing.lines)
    assert mlir_opt(listing.text).count("cf.assert") == 1


def sum_of_array():
    builder = Builder("total")
    x = builder.argument(MemRef(F64), "x")
    zero, size = builder.constant(0, F64), named(builder.dim(x), "n")
    total = parallel(builder, [(0, size, 1)], lambda i: [builder.load(x, i)], [zero], ["add"])
    return builder.finish(named(*total, "sum"))


def test_lines_know_their_operations():
    lines = print_mlir([sum_of_array()]).lines
    assert [(line.op and line.op.name, line.text) for line in lines[4:-2]] == [
        ("dim", "  %n = memref.dim %x, %c0 : memref<?xf64>"),
        ("parallel", "  %sum = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%cst) -> f64 {"),
        ("load", "    %0 = memref.load %x[%i] : memref<?xf64>"),
        ("reduce", "    scf.reduce(%0 : f64) {"),
        ("reduce", "    ^bb0(%1: f64, %2: f64):"),
        ("add", "      %3 = arith.addf %1, %2 : f64"),
        ("yield", "      scf.reduce.return %3 : f64"),
        ("reduce", "    }"),
        ("parallel", "  }"),
    ]
