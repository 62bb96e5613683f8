"""What `cases/passes/simplify.mlir` cannot show: options, attributes, and random programs."""

import numpy as np
import pytest

from sparsenb.ir.builder import Builder
from sparsenb.ir.interpreter.running import interpret
from sparsenb.ir.mlir.printer import print_mlir
from sparsenb.ir.types import INDEX, MemRef
from sparsenb.ir.verifier import verify
from sparsenb.transforms.cleanup.simplify import simplify
from tests.ir.programs import random_arguments, random_program
from tests.ir.text import read


def simplified(function, **options):
    result = simplify(function, **options)
    verify(result)
    return result


def shape(block):
    """The opcodes, with each block in parentheses, and without constants and terminators."""
    ops = (op for op in block.ops[:-1] if op.name != "constant")
    return " ".join(op.name + "".join(f"({shape(inner)})" for inner in op.blocks) for op in ops)


def start():
    builder = Builder("f")
    arrays = (builder.argument(MemRef(INDEX), name) for name in "xy")
    return builder, *arrays, builder.argument(INDEX, "n")


@pytest.mark.parametrize("seeds", [range(150), range(150, 300)])
def test_random_programs_keep_their_meaning_and_their_labelled_loops(seeds):
    for seed in seeds:
        before = random_program(seed)
        verify(before)
        text = print_mlir([before]).text
        after = simplified(before)
        assert print_mlir([before]).text == text
        labels = [[op.label for op in f.walk() if op.label] for f in (before, after)]
        assert labels[0] == labels[1]
        ours, theirs = random_arguments(seed), random_arguments(seed)
        actual, expected = interpret([after], *ours), interpret([before], *theirs)
        np.testing.assert_equal([*actual, *ours], [*expected, *theirs], f"seed {seed}")


def test_loads_with_different_attributes_stay_apart():
    b, x, _, n = start()
    function = simplified(b.finish(b.load(x, n), b.load(x, n, role="positions")))
    assert [op.attrs for op in function.entry.ops[:-1]] == [{}, {"role": "positions"}]


def test_a_store_through_another_name_counts():
    b, x, y, n = start()
    first = b.load(x, 0)
    b.store(7, b.select(b.op("gt", n, 0), x, y), 0)
    function = simplified(b.finish(first, b.load(x, 0)))
    assert interpret([function], np.array([1]), np.array([2]), 1) == [1, 7]


def test_a_load_is_not_shared_past_a_store_if_arguments_overlap():
    function = read("""func.func @f(%x: memref<?xf64>, %y: memref<?xf64>, %n: index) -> f64 {
      %first = memref.load %x[%n] : memref<?xf64>
      memref.store %first, %y[%n] : memref<?xf64>
      %second = memref.load %x[%n] : memref<?xf64>
      return %second : f64
    }""")
    assert shape(simplified(function).entry) == "load store"
    assert shape(simplified(function, arguments_overlap=True).entry) == "load store load"


def test_a_hoisted_operation_keeps_its_origin():
    function = read("""func.func @f(%y: memref<?xi32>, %k: i32) {
      affine.for %i = 0 to 9 {
        %square = arith.muli %k, %k : i32
        affine.store %square, %y[%i] : memref<?xi32>
      }
      return
    }""")
    *_, square, loop, _ = simplified(function).entry.ops
    assert (square.origin.span.text, loop.name) == ("arith.muli %k, %k", "for")


def test_an_empty_loop_stays_only_if_it_is_labelled():
    text = "func.func @f(%c: i1) { scf.if %c { affine.for %i = 0 to 9 {} } return }"
    assert shape(simplified(read(text, labelled=True)).entry) == "if(for())()"
    assert shape(simplified(read(text)).entry) == ""


@pytest.mark.parametrize(
    ("type", "name", "amount"),
    [
        ("index", "addi", 3),
        ("i8", "addi", 100),
        ("i8", "ori", 6),
        ("i1", "ori", 0),
        ("i1", "ori", 1),
    ],
)
@pytest.mark.parametrize("operand", ["%k", "%constant"])
def test_closed_forms(type, name, amount, operand):
    before = read(f"""func.func @f(%lower: index, %upper: index, %step: index,
        %initial: {type}, %k: {type}) -> {type} {{
      %constant = arith.constant {amount} : {type}
      %r = scf.for %i = %lower to %upper step %step iter_args(%s = %initial) -> {type} {{
        %next = arith.{name} {operand}, %s : {type}
        scf.yield %next : {type}
      }}
      return %r : {type}
    }}""")
    after = simplified(before)
    assert "for" not in shape(after.entry)
    for bounds in [(0, 5, 1), (-3, 9, 4), (2, 9, 7), (4, 4, 1), (5, 1, 2)]:
        arguments = *bounds, 0 if type == "i1" else 9, amount
        assert interpret([after], *arguments) == interpret([before], *arguments)
