"""Each case is the body of a loop that carries `%s`, and yields `%r`. `%x` is `%a[%i]`."""

import pytest

from sparsenb.analysis.reductions import NotAReduction, Reduction, recognize
from tests.ir.text import read


def verdicts(body, yielded="%r", type="f64"):
    """With two values `yielded`, the loop also carries `%t`."""
    names = ["s", "t"][: len(yielded.split(","))]
    types, carried = ", ".join([type] * len(names)), ", ".join(f"%{n} = %zero" for n in names)
    function = read(f"""func.func @f(%a: memref<?x{type}>, %n: index, %zero: {type}, %c: i1) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      scf.for %i = %c0 to %n step %c1 iter_args({carried}) -> ({types}) {{
        %x = memref.load %a[%i] : memref<?x{type}>
        {body}
        scf.yield {yielded} : {types}
      }}
      return
    }}""")
    return recognize(function.entry.ops[-2])


def in_for(body):
    """An inner loop that carries `%u` from `%s`, and yields `%v`."""
    header = "%r = scf.for %j = %c0 to %n step %c1 iter_args(%u = %s) -> f64"
    return f"{header} {{ {body} scf.yield %v : f64 }}"


SUM = "%sum = arith.addf %s, %x : f64 "
IN_WHILE = """%p, %r = scf.while (%p = %c0, %u = %s) : (index, f64) -> (index, f64) {
  %more = arith.cmpi slt, %p, %n : index
  scf.condition(%more) %p, %u : index, f64
} do {
^bb0(%p: index, %u: f64):
  %q = arith.addi %p, %c1 : index
  %v = arith.addf %u, %x : f64
  scf.yield %q, %v : index, f64
}"""
IN_PARALLEL = """%product = scf.parallel (%j) = (%c0) to (%n) step (%c1) init (%s) -> f64 {
  scf.reduce(%x : f64) {
  ^bb0(%u: f64, %v: f64):
    %w = arith.mulf %u, %v : f64
    scf.reduce.return %w : f64
  }
}"""


@pytest.mark.parametrize(
    ("body", "yielded", "kind", "steps"),
    [
        ("%r = arith.addf %x, %s : f64", "%r", "add", 1),
        (SUM + "%r = arith.subf %sum, %x : f64", "%r", "add", 2),
        ("%r = arith.minimumf %s, %x : f64", "%r", "min", 1),
        ("%m = arith.mulf %s, %x : f64  %r = arith.select %c, %m, %s : f64", "%r", "mul", 1),
        (
            f"%r = scf.if %c -> f64 {{ {SUM} scf.yield %sum : f64 }} else {{ scf.yield %s : f64 }}",
            "%r",
            "add",
            1,
        ),
        (in_for("%v = arith.addf %u, %x : f64"), "%r", "add", 1),
        ("%b = arith.cmpf ogt, %x, %s : f64  %r = arith.select %b, %x, %s : f64", "%r", "max", 1),
        ("%b = arith.cmpf oge, %s, %x : f64  %r = arith.select %b, %x, %s : f64", "%r", "min", 1),
        ("", "%s", "add", 0),
        (IN_WHILE, "%r", "add", 1),
        (IN_PARALLEL, "%product", "mul", 1),
    ],
)
def test_reductions(body, yielded, kind, steps):
    (verdict,) = verdicts(body, yielded)
    assert isinstance(verdict, Reduction)
    assert (verdict.kind, len(verdict.steps)) == (kind, steps)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("%r = arith.addf %s, %s : f64", "combined with itself"),
        (SUM + "%r = arith.addf %sum, %s : f64", "combined with itself"),
        ("%r = arith.subf %x, %s : f64", "flips its sign"),
        ("%m = arith.mulf %s, %x : f64  %r = arith.addf %m, %x : f64", "both * and +"),
        ("%r = arith.negf %x : f64", "overwritten"),
        (SUM + "%r = arith.select %c, %sum, %x : f64", "some paths"),
        (
            SUM + "%b = arith.cmpf ogt, %s, %zero : f64  %r = arith.select %b, %sum, %s : f64",
            "tested",
        ),
        (in_for("%v = arith.negf %x : f64"), "some paths"),
        (in_for("%v = arith.addf %u, %s : f64"), "combined with itself"),
        (IN_PARALLEL + "%r = arith.addf %product, %x : f64", "both * and +"),
        ("%r = arith.addf %s, %x : f64  memref.store %r, %a[%c0] : memref<?xf64>", "prefix sum"),
    ],
)
def test_look_alikes(body, words):
    (verdict,) = verdicts(body)
    assert isinstance(verdict, NotAReduction)
    assert words in verdict.reason


@pytest.mark.parametrize(
    ("body", "yielded"),
    [
        ("%r = arith.addf %s, %t : f64", "%r, %r"),
        ("%m = arith.mulf %t, %x : f64  %r = arith.addf %s, %m : f64", "%r, %r"),
        (SUM + "%r = arith.addf %t, %x : f64", "%r, %sum"),
        (
            SUM + "%b = arith.cmpf ogt, %t, %zero : f64  %r = arith.select %b, %sum, %s : f64 "
            "%q = arith.addf %t, %x : f64",
            "%r, %q",
        ),
    ],
)
def test_entangled_values_are_both_spoiled(body, yielded):
    assert list(map(type, verdicts(body, yielded))) == [NotAReduction, NotAReduction]


def test_a_maximum_that_restarts_at_nan_reduces_only_on_integers():
    floats = "%b = arith.cmpf ogt, %s, %x : f64  %r = arith.select %b, %s, %x : f64"
    integers = "%b = arith.cmpi sgt, %s, %x : i64  %r = arith.select %b, %s, %x : i64"
    assert isinstance(verdicts(floats)[0], NotAReduction)
    assert verdicts(integers, type="i64")[0].kind == "max"
