import pytest

from sparsenb.analysis.reductions import NotAReduction, Reduction, recognize
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Value
from sparsenb.ir.types import F64, I64, INDEX, MemRef


def verdicts(body, carried=1, type=F64):
    """`body(b, a, x, *carried)` is the body of a loop in which `x` is `a[i]`."""
    b = Builder("f")
    a = b.argument(MemRef(type), "a")
    initial = [b.argument(type, name) for name in "st"[:carried]]
    results = b.for_(0, b.dim(a), lambda i, *values: body(b, a, b.load(a, i), *values), initial)
    return recognize(results[0].op)


def positive(b, x):
    return b.op("gt", x, 0)


def in_while(b, a, x, s):
    def step(p, total):
        return [b.add(p, 1), b.add(total, b.load(a, p))]

    return b.while_([b.constant(0), s], lambda p, _: b.op("lt", p, b.dim(a)), step)[1:]


def in_parallel(b, a, x, s):
    with b.inside(b.region([Value(INDEX)], lambda j: ())) as body:
        body.ops.clear()
        block = b.region([s, s], lambda left, right: [b.mul(left, right)])
        b.emit("reduce", [x], (), [block], kinds=("mul",))
    return b.emit("parallel", [b.constant(0), b.dim(a), b.constant(1), s], [F64], [body]).results


def prefix_sum(b, a, x, s):
    total = b.add(s, x)
    b.store(total, a, 0)
    return [total]


@pytest.mark.parametrize(
    ("body", "kind", "steps"),
    [
        (lambda b, a, x, s: [b.add(x, s)], "add", 1),
        (lambda b, a, x, s: [b.sub(b.add(s, x), x)], "add", 2),
        (lambda b, a, x, s: [b.op("min", s, x)], "min", 1),
        (lambda b, a, x, s: [b.select(positive(b, x), b.mul(s, x), s)], "mul", 1),
        (lambda b, a, x, s: b.if_(positive(b, x), lambda: [b.add(s, x)], lambda: [s]), "add", 1),
        (lambda b, a, x, s: b.for_(0, 4, lambda j, t: [b.add(t, x)], [s]), "add", 1),
        (lambda b, a, x, s: [b.select(b.op("gt", x, s), x, s)], "max", 1),
        (lambda b, a, x, s: [b.select(b.op("ge", s, x), x, s)], "min", 1),
        (lambda b, a, x, s: [s], "add", 0),
        (in_while, "add", 1),
        (in_parallel, "mul", 1),
    ],
)
def test_reductions(body, kind, steps):
    (verdict,) = verdicts(body)
    assert isinstance(verdict, Reduction)
    assert (verdict.kind, len(verdict.steps)) == (kind, steps)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda b, a, x, s: [b.add(s, s)], "combined with itself"),
        (lambda b, a, x, s: [b.add(b.add(s, x), s)], "combined with itself"),
        (lambda b, a, x, s: [b.sub(x, s)], "flips its sign"),
        (lambda b, a, x, s: [b.add(b.mul(s, x), x)], "both * and +"),
        (lambda b, a, x, s: [x], "overwritten"),
        (lambda b, a, x, s: [b.select(positive(b, x), b.add(s, x), x)], "some paths"),
        (lambda b, a, x, s: [b.select(positive(b, s), b.add(s, x), s)], "tested"),
        (lambda b, a, x, s: b.for_(0, 4, lambda j, t: [x], [s]), "some paths"),
        (lambda b, a, x, s: b.for_(0, 4, lambda j, t: [b.add(t, s)], [s]), "combined with itself"),
        (lambda b, a, x, s: [b.add(in_parallel(b, a, x, s)[0], x)], "both * and +"),
        (prefix_sum, "prefix sum"),
    ],
)
def test_look_alikes(body, words):
    (verdict,) = verdicts(body)
    assert isinstance(verdict, NotAReduction)
    assert words in verdict.reason


@pytest.mark.parametrize(
    "body",
    [
        lambda b, a, x, s, t: [b.add(s, t)] * 2,
        lambda b, a, x, s, t: [b.add(s, b.mul(t, 3))] * 2,
        lambda b, a, x, s, t: [b.add(t, x), b.add(s, x)],
        lambda b, a, x, s, t: [b.select(positive(b, t), b.add(s, x), s), b.add(t, x)],
    ],
)
def test_entangled_values_are_both_spoiled(body):
    assert [type(verdict) for verdict in verdicts(body, carried=2)] == [
        NotAReduction,
        NotAReduction,
    ]


def test_a_maximum_that_restarts_at_nan_reduces_only_on_integers():
    def body(b, a, x, s):
        return [b.select(b.op("gt", s, x), s, x)]

    assert isinstance(verdicts(body)[0], NotAReduction)
    assert verdicts(body, type=I64)[0].kind == "max"
