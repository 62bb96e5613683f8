"""Estimates are close to the true number of iterations, and safe on any input."""

import numpy as np
import pytest

from sparsenb.analysis.work import MAX_WORK, estimate_work, walked_positions
from sparsenb.ir.builder import Builder
from sparsenb.ir.interpreter.running import interpret
from sparsenb.ir.types import I64, INDEX, MemRef
from sparsenb.ir.verifier import verify
from sparsenb.support.hardware import Tuning

POSITIONS = np.arange(0, 5050, 50)  # 100 segments of 50 entries


def nothing(*ivs):
    pass


def segment(builder, positions, i, **attrs):
    ends = (builder.load(positions, at, **attrs) for at in (i, builder.add(i, 1)))
    return [builder.cast(end, INDEX) for end in ends]


def square(builder, n, positions, i):
    builder.for_(0, n, nothing)


def triangle(builder, n, positions, i):
    builder.for_(builder.add(i, 1), n, nothing)


def tile(builder, n, positions, i):
    builder.for_(i, builder.op("min", builder.add(i, 8), builder.dim(positions)), nothing)


def segments(builder, n, positions, i):
    builder.for_(*segment(builder, positions, i), nothing)


def segments_by_rows(builder, n, positions, i):
    builder.for_(*segment(builder, positions, i), lambda p: builder.for_(0, n, nothing))


def merge(builder, n, positions, i):
    start, end = segment(builder, positions, i, role="positions")
    builder.while_([start], lambda p: builder.op("lt", p, end), lambda p: [builder.add(p, 1)])


def rewritten_segments(builder, n, positions, i):
    segments(builder, n, positions, i)
    builder.store(0, positions, i)


def estimator(body):
    """A function that gives only the estimate, and the positions that would guide the cuts."""
    builder = Builder("estimate")
    n, positions = builder.argument(INDEX, "n"), builder.argument(MemRef(I64), "positions")
    builder.for_(0, n, lambda i: body(builder, n, positions, i))
    loop = builder.block.ops.pop()
    function = builder.finish(estimate_work(builder, loop, lambda value: value, Tuning()))
    verify(function)
    return lambda *arguments: interpret([function], *arguments)[0], walked_positions(loop)


@pytest.mark.parametrize(
    ("body", "iterations", "by_entries"),
    [
        (square, 10_000, False),
        (triangle, 4950, False),
        (tile, 800, False),
        (segments, 5000, True),
        (segments_by_rows, 500_000, True),
        (merge, 5000, True),
    ],
)
def test_estimates_are_close(body, iterations, by_entries):
    estimate, positions = estimator(body)
    assert estimate(100, POSITIONS) == pytest.approx(iterations, rel=0.15)
    assert (positions is not None) == by_entries


def test_only_the_visited_segments_count():
    assert estimator(segments)[0](2, np.array([0, 3, 6, 10**9])) == 2 + 6


def test_positions_that_the_loop_writes_are_not_read():
    estimate, positions = estimator(rewritten_segments)
    assert positions is None and estimate(100, POSITIONS) == estimate(100, POSITIONS * 9)


@pytest.mark.parametrize("body", [square, triangle, segments_by_rows, merge])
def test_estimates_stay_in_bounds_and_in_range(body):
    estimate, extreme = estimator(body)[0], 2**63 - 1
    for n in (-extreme, 0, 1, 3, 2**40, extreme):
        for positions in ([], [5], [9, 2], [-extreme, extreme], [0, 1, extreme], [extreme, -9]):
            assert 0 <= estimate(n, np.array(positions, np.int64)) <= MAX_WORK
