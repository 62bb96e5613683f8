import re
import textwrap

import numpy as np
import pytest

import sparsenb as snb
from sparsenb.ir.builder import Builder, named
from sparsenb.ir.interpreter.running import interpret
from sparsenb.ir.listing import Listing
from sparsenb.ir.pseudocode.printer import PseudocodePrinter, print_pseudocode
from sparsenb.ir.types import F64, I32, INDEX, MemRef
from sparsenb.transforms.cleanup.simplify import simplify
from tests.ir.programs import parallel, random_arguments, random_program


def in_full(function):
    return Listing(tuple(PseudocodePrinter(function).lines))


def body_of(function):
    return textwrap.dedent(print_pseudocode([function]).text.split("\n", 1)[1])


def lines(text):
    return textwrap.dedent(text).lstrip("\n")


def as_python(pseudocode):
    """Respells the loop headers and reductions, which are all that is not Python."""

    def loop(match):
        axes = re.findall(r"(\w+) in (.+?) \.\. (.+?)(?: step (\d+))?(?:, (?=\w+ in )|$)", match[1])
        ranges = (f"range({lower}, {upper}, {step or 1})" for _, lower, upper, step in axes)
        return f"for {', '.join(axis[0] for axis in axes)}, in product({', '.join(ranges)}):"

    code = re.sub(r"(?:parallel )?for (.*):", loop, pseudocode)
    code = re.sub(r"reduce\(max\) (\w+) ← (.*)", r"\1 = max(\1, \2)", code)
    code = re.sub(r"reduce\((.)\) (\w+) ←", r"\2 \1=", code)
    return f"from itertools import product\nfrom numpy import int64 as index, zeros\n{code}"


@pytest.mark.parametrize("seeds", [range(100), range(100, 200)])
def test_python_computes_the_same_from_the_pseudocode(seeds):
    for seed in seeds:
        program = random_program(seed)
        for function in (program, simplify(program)):
            text, scope = in_full(function).text, {}
            exec(as_python(text), scope)
            ours, theirs = random_arguments(seed), random_arguments(seed)
            actual, expected = scope["program"](*ours), interpret([function], *theirs)
            np.testing.assert_equal([*actual, *ours], [*expected, *theirs], f"{seed}\n{text}")


def matvec(reduce):
    b = Builder("matvec")
    n = b.argument(INDEX, "n")
    positions, coordinates = (b.argument(MemRef(I32), name) for name in ("A.pos1", "A.crd1"))
    values, x = (b.argument(MemRef(F64), name) for name in ("A.values", "x"))
    y = b.alloc(F64, [n], "y")

    def product(p):
        j = named(b.cast(b.load(coordinates, p), INDEX), "j")
        return b.mul(b.load(values, p), b.load(x, j))

    def row(i):
        first, last = (b.cast(b.load(positions, at), INDEX) for at in (i, b.add(i, 1)))
        zero = [b.constant(0, F64)]
        if reduce:
            total = parallel(b, [(first, last, 1)], lambda p: [product(p)], zero, ["add"], ["pA"])
        else:
            total = b.for_(first, last, lambda p, s: [b.add(s, product(p))], zero, name="pA")
        b.store(named(*total, "sum"), y, i)

    with b.at(housekeeping="fill"):
        b.for_(0, n, lambda k: b.store(0, y, k), name="k")
    parallel(b, [(0, n, 1)], row)
    return b.finish(y)


def test_matvec():
    assert in_full(matvec(reduce=False)).text == lines("""
        def matvec(n, A.pos1, A.crd1, A.values, x):
            y = empty(n, f64)
            for k in 0 .. n:
                y[k] = 0.0
            parallel for i in 0 .. n:
                sum = 0.0
                for pA in A.pos1[i] .. A.pos1[i + 1]:
                    j = A.crd1[pA]
                    sum += A.values[pA] * x[j]
                y[i] = sum
            return y
    """)


def test_a_reduce_block_and_brief_housekeeping():
    assert body_of(matvec(reduce=True)) == lines("""
        y = empty(n, f64)
        # fill: sets y
        parallel for i in 0 .. n:
            sum = 0.0
            parallel for pA in A.pos1[i] .. A.pos1[i + 1]:
                j = A.crd1[pA]
                reduce(+) sum ← A.values[pA] * x[j]
            y[i] = sum
        return y
    """)


def test_lines_carry_what_views_need():
    shown = in_full(matvec(reduce=False)).lines
    loops = [(line.depth, line.op.name) for line in shown if line.op and line.op.blocks]
    assert loops == [(1, "for"), (1, "parallel"), (2, "for")]
    assert [line.code for line in shown if line.chore == "fill"] == [
        "for k in 0 .. n:",
        "y[k] = 0.0",
    ]
    (update,) = (line for line in shown if "+=" in line.code)
    assert [op.name for op in (*update.inlined, update.op)] == ["load", "load", "mul", "add"]


def test_a_merge_loop():
    b = Builder("merge")
    a, c, y = (b.argument(MemRef(INDEX), name) for name in "acy")

    def test(p, q):
        return b.op("and", b.op("lt", p, b.dim(a)), b.op("lt", q, b.dim(c)))

    def step(p, q):
        ia, ic = named(b.load(a, p), "ia"), named(b.load(c, q), "ic")

        def unequal():
            return b.if_(b.op("lt", ia, ic), lambda: [b.add(p, 1), q], lambda: [p, b.add(q, 1)])

        def equal():
            b.store(b.add(b.load(y, ia), 1), y, ia)
            return [b.add(p, 1), b.add(q, 1)]

        return b.if_(b.op("eq", ia, ic), equal, unequal)

    for result, name in zip(b.while_([b.constant(0)] * 2, test, step), "pq"):
        named(result, name)
    assert body_of(b.finish()) == lines("""
        p = 0
        q = 0
        while p < a.shape[0] and q < c.shape[0]:
            ia = a[p]
            ic = c[q]
            if ia == ic:
                y[ia] += 1
                p += 1
                q += 1
            elif ia < ic:
                p += 1
            else:
                q += 1
    """)


def test_only_needed_parentheses():
    b = Builder("f")
    x, y, z = (b.argument(F64, name) for name in "xyz")
    results = [
        b.sub(b.sub(x, y), b.mul(y, z)),
        b.mul(b.add(x, y), b.op("div", y, z)),
        b.op("pow", b.op("neg", x), b.op("neg", y)),
        b.op("neg", b.op("pow", x, 2)),
        b.op("eq", b.op("lt", x, y), b.negate(b.op("lt", y, z))),
    ]
    expected = "x - y - y * z, (x + y) * (y / z), (-x) ** -y, -x ** 2.0, (x < y) == (not y < z)"
    assert body_of(b.finish(*results)) == f"return {expected}\n"


def test_a_factor_of_one_is_left_out():
    b = Builder("f")
    x, y = (b.argument(F64, name) for name in "xy")
    assert body_of(b.finish(b.mul(b.mul(1.0, b.add(x, y)), y))) == "return (x + y) * y\n"


@pytest.mark.parametrize(("indices", "name"), [("i j", "x_ij"), ("row column", "x_value")])
def test_an_element_is_named_for_its_subscripts_if_they_are_short(indices, name):
    b = Builder("f")
    x = b.argument(MemRef(F64, 2), "x")
    element = b.load(x, *(b.argument(INDEX, index) for index in indices.split()))
    assert body_of(b.finish(b.mul(element, element))).endswith(f"return {name} * {name}\n")


def test_a_row_that_may_be_absent_still_names_its_end():
    text = snb.kernel("A, B, C: dcsr\nC(i,j) = A(i,j) + B(i,j)").explain().text("pseudocode")
    assert "end_A_2 = A.pos1[pA + 1 if has_A else 0]" in text
