"""The reader alone: text to a tree of operations."""

import re
from pathlib import Path

import numpy as np
import pytest

import sparsenb as snb
from sparsenb.importer.reading.modules import read_module
from sparsenb.importer.scalars import constant_value

CASES = Path(__file__).parents[1] / "cases" / "mlir"


def body(*lines, arguments="%x: f32"):
    return "\n".join([f"func.func @f({arguments}) {{", *lines, "return", "}"])


def first_operation(line):
    return read_module(body(line))["f"].blocks[0].operations[0]


@pytest.mark.parametrize("path", sorted(CASES.glob("t_*.mlir")), ids=lambda path: path.stem)
def test_every_case_is_read_whole(path):
    functions = read_module(path.read_text()).values()
    assert functions and not any(function.refusal for function in functions)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("255 : i8", np.int8(-1)),
        ("-0x10 : i32", np.int32(-16)),
        ("0xFF800000 : f32", np.float32(-np.inf)),
        ("4. : f64", np.float64(4)),
        ("true", np.True_),
        ("dense<(1.0, -2.0)> : tensor<9xcomplex<f32>>", np.complex64(1 - 2j)),
        ('dense<"0x0000803F"> : tensor<3xf32>', np.float32(1)),
    ],
)
def test_constants(text, value):
    found = constant_value(first_operation(f"%c = arith.constant {text}"))
    assert (found, found.dtype) == (value, value.dtype)


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        (body("%y = arith.addf %x, %z : f32"), (2, 21), "`%z` is not defined"),
        (body("%y = arith.addf %x, %x : f64"), (2, 26), "`%x` is `f32`, but is used as `f64`"),
        (body("%x = arith.negf %x : f32"), (2, 1), "already defined, on line 1"),
        (body("%y = arith.addf %x %x : f32"), (2, 20), "Expected `:`, but found `%x`"),
        (body("%y, %z = arith.negf %x : f32"), (2, 10), "has 1 results here, but 2 are named"),
        (body("%y = arith.cmpf slt, %x, %x : f32"), (2, 17), "`slt` is not a predicate"),
        (body("%y = arith.constant 256 : i8"), (2, 21), "does not fit in 8 bits"),
        (body("%y = arith.constant dense<[1]> : tensor<2xi8>"), (2, 21), "the shape [2]"),
        (body(arguments="%x: tensor<4xf32, #CSR>"), (1, 32), "The alias `#CSR` is not defined"),
        (body(arguments=f"%x: tensor<{'1x' * 13}f32>"), (1, 18), "the limit is 12"),
        (body() + "\n" + body(), (4, 11), "`@f` is defined twice"),
        ("func.func @f() {\n  return", (2, 9), "Expected `}`, but found the end of the text"),
        ('#a = "open', (1, 6), "This string is not closed"),
        ("#a = " + "[" * 5000, (1, 107), "nested more than 100 deep"),
        ("%x = arith.constant 1 : i8", (1, 1), "Expected `func.func`"),
    ],
    ids=lambda part: part[:30] if isinstance(part, str) else "",
)
def test_an_error_gives_line_column_and_cause(text, place, cause):
    with pytest.raises(snb.SparseError, match=re.escape(cause)) as caught:
        read_module(text)
    assert "line {}, column {}:".format(*place) in str(caught.value)


def test_a_source_may_have_a_megabyte():
    checks = "// CHECK: scf.for\n" * 50_000
    assert list(read_module(checks + body())) == ["f"]
    with pytest.raises(snb.SparseError, match="1 MiB"):
        read_module(checks + checks + body())


def test_an_unknown_operation_refuses_only_its_function():
    functions = read_module("""
        memref.global "private" constant @table : memref<2xi8> = dense<[1, 2]>
        func.func private @path(index) -> (!llvm.ptr)
        func.func @main() {
          gpu.launch { "}" }  // }
          return
        }
        func.func @kernel() { return }
    """)
    assert functions["main"].refusal.message == "`gpu.launch` is not supported."
    assert functions["main"].refusal.span.line == 5
    assert "no body" in functions["path"].refusal.message
    assert functions["kernel"].refusal is None
