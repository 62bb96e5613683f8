"""Random `merge` operations and their lowerings, against the definition in plain Python."""

import numpy as np
import pytest

from sparsenb.ir.builder import Builder
from sparsenb.ir.interpreter.evaluation import InterpreterError
from sparsenb.ir.interpreter.running import interpret
from sparsenb.ir.merge import Segment, SegmentIterator, emit_merge
from sparsenb.ir.mlir.printer import print_mlir
from sparsenb.ir.types import BOOL, I32, I64, INDEX, MemRef
from sparsenb.ir.verifier import VerificationError, verify
from sparsenb.lowering.merges import as_scf, lower_merges
from sparsenb.support.hardware import Hardware
from sparsenb.transforms.vector.vectorize import vectorize

EXTENT = 48
FORMULAS = {  # A to D are iterators, and c is a condition
    "A or B": ("or", (0, 1)),
    "A and B": ("and", (0, 1)),
    "A or B or C": ("or", (0, 1, 2)),
    "A and B and C": ("and", (0, 1, 2)),
    "A or B or C or D": ("or", (0, 1, 2, 3)),
    "A and (B or C)": ("and", (0, ("or", (1, 2)))),
    "A and (B or c)": ("and", (0, ("or", (1, 2)))),
    "A and B and c": ("and", (0, 1, 2)),
}
SCALAR_FORMULAS = {
    "A and B or C and D": ("or", (("and", (0, 1)), ("and", (2, 3)))),
    "A or c": ("or", (0, 1)),
}
ALONE = {"A": 0}


def program(formula, traits, reads="values"):
    """Lists the coordinates that it visits, and sums what it `reads` there, weighted by them."""
    b, iterators, values = Builder("merge"), [], []
    for name, (stride, offset, has_runs) in zip("ABCD", traits):
        coordinates = b.argument(MemRef(I32, 1), name)
        values.append(b.argument(MemRef(I64, 1), "values"))
        segment = Segment(b, name, coordinates, b.constant(1), b.dim(coordinates))
        iterators.append(SegmentIterator(segment, b.constant(offset), stride, has_runs))
    condition, visited = b.argument(BOOL, "c"), b.argument(MemRef(I64, 1), "visited")

    def body(i, places, carried):
        if reads == "nothing":
            return [b.add(carried[0], 1)]
        count, total = carried
        b.store(b.cast(i, I64), visited, count, indices=(), appends=True)
        for own, (position, hit, end) in zip(values, places):
            term = b.select(hit, b.load(own, b.select(hit, position, 0)), 0)
            if reads == "runs":
                term = b.mul(term, b.cast(b.sub(end, position), I64))
            total = b.add(total, b.mul(term, b.cast(i, I64)))
        return [b.add(count, 1), total]

    presence = (FORMULAS | SCALAR_FORMULAS | ALONE)[formula]
    bounds, initial = [b.constant(0), b.constant(EXTENT)], [b.constant(0), b.constant(0, I64)]
    initial = initial[: 1 if reads == "nothing" else 2]
    attrs = {"index": "i", "narrow": True}
    function = b.finish(
        *emit_merge(b, bounds, iterators, [condition], presence, initial, body, **attrs)
    )
    verify(function)
    return function


def check(function, formula, traits, rng, reads="values"):
    """Each array starts with one element that is outside its segment."""
    lists, arguments, c = {}, [], bool(rng.random() < 0.6)
    for name, (stride, offset, has_runs) in zip("ABCD", traits):
        stored = np.flatnonzero(
            rng.random((EXTENT - 1) * stride + 1) < rng.choice([0.02, 0.2, 0.6, 1])
        )
        stored = np.repeat(stored, rng.integers(1, 4 if has_runs else 2, len(stored))) + offset
        values = rng.integers(1, 100, len(stored))
        lists[name] = stored.tolist(), values.tolist(), stride, offset
        arguments += [np.array([7, *stored], "i4"), np.array([7, *values], "i8")]
    wanted, total = [], 0
    for i in range(EXTENT):
        hits = {name: s * i + o in stored for name, (stored, _, s, o) in lists.items()}
        if eval(formula, {"c": c, **hits}):
            wanted.append(i)
            for stored, values, stride, offset in (lists[name] for name in hits if hits[name]):
                run = stored.count(stride * i + offset) if reads == "runs" else 1
                total += values[stored.index(stride * i + offset)] * run * i
    visited = np.full(EXTENT, -1)
    found = interpret([function], *arguments, c, visited[: len(wanted)])
    assert found[0] == len(wanted)
    if reads != "nothing":
        assert (found[1], visited[visited >= 0].tolist()) == (total, wanted)


def plain(formula):
    return [(1, 0, False)] * sum(name in formula for name in "ABCD")


@pytest.mark.parametrize("formula", FORMULAS | SCALAR_FORMULAS | ALONE)
def test_the_interpreter_and_the_scalar_loop_follow_the_definition(formula):
    rng = np.random.default_rng(0)
    for _ in range(5):
        traits = [
            (int(rng.choice([1, 1, 3])), int(rng.integers(3)), bool(rng.random() < 0.3))
            for _ in plain(formula)
        ]
        function = program(formula, traits, "runs")
        lowered = lower_merges(function)
        verify(lowered)
        assert "merge" not in {op.name for op in lowered.walk()}
        check(function, formula, traits, rng, "runs")
        check(lowered, formula, traits, rng, "runs")


@pytest.mark.parametrize("reads", ["values", "runs", "nothing"])
@pytest.mark.parametrize(
    ("lanes", "has_matching"), [(4, True), (8, False), (16, True), (32, False)]
)
@pytest.mark.parametrize("formula", FORMULAS)
def test_lanes_of_any_width_follow_the_definition(formula, lanes, has_matching, reads):
    rng, traits = np.random.default_rng(lanes), plain(formula)
    hardware = Hardware(
        vector_bits=32 * lanes, has_shuffles=True, has_packing=True, has_matching=has_matching
    )
    function, _ = vectorize(program(formula, traits, reads), "auto", hardware)
    verify(function)
    loads = [op.result.type.lanes for op in function.walk() if op.name == "masked_load"]
    assert max(loads) == lanes
    assert any(op.name == "for" for op in function.walk()) == (reads == "runs")  # one by one
    check(function, formula, traits, rng, reads)


@pytest.mark.parametrize("reads", ["values", "runs", "nothing"])
@pytest.mark.parametrize("lanes", [1, 4, 8])
@pytest.mark.parametrize("formula", FORMULAS | ALONE)
def test_loops_without_masks_follow_the_definition(formula, lanes, reads):
    """The interpreter refuses a load or a store that runs past the end of an array."""
    rng, traits = np.random.default_rng(lanes), plain(formula)
    hardware = Hardware(vector_bits=32 * max(lanes, 4), has_shuffles=lanes > 1)
    function, _ = vectorize(program(formula, traits, reads), "auto", hardware)
    verify(function)
    masks = [op.operands[-2] for op in function.walk() if op.name.startswith("masked")]
    assert all(mask.constant for mask in masks) and bool(masks) == (lanes > 1 and reads != "runs")
    check(function, formula, traits, rng, reads)


@pytest.mark.parametrize("formula", SCALAR_FORMULAS)
def test_merges_that_lanes_would_not_help_are_left_alone(formula):
    hardware = Hardware(vector_bits=512, has_shuffles=True, has_packing=True)
    function, _ = vectorize(program(formula, plain(formula)), "auto", hardware)
    assert "masked_load" not in {op.name for op in function.walk()}


def test_it_prints_as_a_while_that_mlir_accepts(mlir_opt):
    text = print_mlir([as_scf(program("A and (B or c)", [(2, 1, True), (1, 0, False)]))]).text
    assert "scf.while" in text
    mlir_opt(text)


@pytest.mark.parametrize(
    ("message", "spoil"),
    [
        ("names leaf 3, of 3", lambda op: op.attrs.update(presence=("or", (0, 3)))),
        ("may only join", lambda op: op.attrs.update(presence=("xor", (0, 1)))),
        ("lacks the attribute `presence`", lambda op: op.attrs.pop("presence")),
        ("strides are not 0", lambda op: op.attrs.update(iterators=(("A", 0, False),) * 2)),
        ("not a list of integers", lambda op: op.operands.pop(2)),
        ("block's arguments", lambda op: setattr(op.blocks[0].arguments[2], "type", INDEX)),
    ],
)
def test_the_verifier_refuses_a_malformed_merge(message, spoil):
    function = program("A or B", plain("A or B"))
    spoil(next(op for op in function.walk() if op.name == "merge"))
    with pytest.raises(VerificationError, match=message):
        verify(function)


@pytest.mark.parametrize(
    ("message", "coordinates"), [("not in order", [0, 5, 3]), ("has an entry at 99", [0, 99])]
)
def test_the_interpreter_refuses_a_segment_that_breaks_the_contract(message, coordinates):
    arguments = np.array(coordinates, "i4"), np.ones(3, "i8"), True, np.zeros(EXTENT, "i8")
    with pytest.raises(InterpreterError, match=message):
        interpret([program("A", plain("A"))], *arguments)
