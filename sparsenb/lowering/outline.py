"""Outlining: moves each outermost `parallel` into a function that threads run in chunks.

    r = parallel i in 0..n init(s)        t = launch(n, work, shares, x) {body, combine}
      reduce(x[i]) {+}                    r = s + t

                                          body(first, last, x):
                                            return parallel i in first..last init(0)
                                                     reduce(x[i]) {+}
                                          combine(total, partial):
                                            return total + partial

A band's iterations are numbered in row-major order, so that any run of them can be a chunk.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sparsenb.analysis.work import estimate_work, walked_positions
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, Op, Value, block_like, defined_inside
from sparsenb.ir.rewriter import DecidingRewriter, Rewriter
from sparsenb.ir.structure import initial_values, loop_ranges, share_count
from sparsenb.ir.types import INDEX, U64
from sparsenb.lowering.control_flow import apply_reduce
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import DEFAULT_TUNING, Tuning

_THREADS, _PARENT = "threads", "parent's thread"
_MAX_ITERATIONS = 2**62  # no run gets this far, so counts can stop here instead of overflowing


class Dimension(NamedTuple):
    """The bounds of one dimension of a loop, as values of the new function."""

    lower: Value
    upper: Value
    step: Value

    def trips(self, builder: Builder) -> Value:
        if self.lower.constant == 0 and self.step.constant == 1:
            return builder.op("max", self.upper, 0)
        # The distance between two signed bounds always fits an unsigned number.
        distance = builder.cast(builder.sub(builder.sub(self.upper, self.lower), 1), U64)
        steps = builder.op("div", distance, builder.cast(self.step, U64))
        trips = builder.add(builder.cast(builder.op("min", steps, _MAX_ITERATIONS), INDEX), 1)
        return builder.select(builder.op("lt", self.lower, self.upper), trips, 0)

    def iv(self, builder: Builder, number: Value) -> Value:
        return builder.add(self.lower, builder.mul(number, self.step))

    def part(self, builder: Builder, first: Value, last: Value) -> Dimension:
        """The iterations numbered [first, last)."""
        lower = self.iv(builder, first)
        if self.step.constant == 1:
            return Dimension(lower, self.iv(builder, last), self.step)
        # A whole step past the last iteration might overflow.
        upper = builder.add(self.iv(builder, builder.sub(last, 1)), 1)
        return Dimension(
            lower, builder.select(builder.op("lt", first, last), upper, lower), self.step
        )


# Builds a loop over an axis, given the axis's number and a function from its iv to contributions.
MakeLoop = Callable[[int, Dimension, Callable[[Value], list[Value]]], list[Value]]


def outline(
    function: Function, tuning: Tuning = DEFAULT_TUNING
) -> tuple[list[Function], list[Decision]]:
    """Returns the main function and then the outlined ones, and how each `parallel` runs."""
    outliner = _Outliner(Builder(function.name), tuning)
    main = outliner.run(function)
    return [main, *outliner.functions], outliner.decisions


class _Outliner(DecidingRewriter):
    def __init__(self, builder: Builder, tuning: Tuning) -> None:
        super().__init__(builder)
        self.tuning = tuning
        self.functions: list[Function] = []
        self.launches = 0

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name != "parallel":
            return super().rewrite(op)
        if not op.attrs.get("threads", True):
            self.decide(
                "threads", op, _PARENT, "It is not worth sharing, so one thread runs all of it."
            )
            return super().rewrite(op)
        positions = walked_positions(op)
        self.explain(op, positions)
        totals = self.launch(op, positions)
        return apply_reduce(self, op.blocks[0].terminator, self.all_new(initial_values(op)), totals)

    def launch(self, op: Op, positions: Value | None) -> list[Value]:
        builder = self.builder
        name = f"{builder.function.name}_loop{self.launches}"
        self.launches += 1
        captured = _captured(op)
        self.functions.append(_ChunkFunction(Builder(name), op).build(captured))
        combine = f"{name}_combine" if op.results else None
        if combine:
            self.functions.append(_combiner(combine, op))

        axes = _axes(self, op)
        count = share_count(op)
        shares = builder.op("max", self.new(count), 1) if count else builder.constant(0)
        iterations = _count_iterations(builder, axes)
        operands = [iterations, estimate_work(builder, op, self.new, self.tuning), shares]
        operands += self.all_new(captured)
        if positions:
            operands += [self.new(positions), axes[0].lower, axes[0].step]
        types = [result.type for result in op.results]
        attrs = {"body": name, "combine": combine, "balanced": bool(positions), "label": op.label}
        return builder.emit("launch", operands, types, (), **attrs).results

    def explain(self, op: Op, positions: Value | None) -> None:
        measure = "work in rows and stored entries" if positions else "numbers of iterations"
        pieces = "one run for each thread" if op.attrs.get("shares") else "chunks that threads take"
        reason = f"Given enough work, it is cut into {pieces}, with equal {measure}."
        self.decide("threads", op, _THREADS, reason, positions.name if positions else None)
        for inner in op.blocks[0].walk():
            if inner.name == "parallel":
                self.decide(
                    "threads", inner, _PARENT, "A loop around it already keeps the threads busy."
                )


class _ChunkFunction(Rewriter):
    """Builds the function that runs one chunk of `loop`."""

    def __init__(self, builder: Builder, loop: Op) -> None:
        super().__init__(builder)
        self.loop = loop
        (self.block,) = loop.blocks
        builder.origin = loop.origin

    def build(self, captured: Sequence[Value]) -> Function:
        builder = self.builder
        first, last = builder.argument(INDEX, "first"), builder.argument(INDEX, "last")
        self.mapping.update({old: builder.argument(old.type, old.name) for old in captured})
        self.worker = builder.worker()
        axes = _axes(self, self.loop)
        totals = _run_chunk(
            builder, axes, first, last, self.make_loop, lambda ivs: self.inline(self.block, ivs)
        )
        return builder.finish(*totals)

    def rewrite(self, op: Op) -> Sequence[Value]:
        # One worker runs the whole chunk, so what depends on its number can leave the loop.
        return [self.worker] if op.name == "worker" else super().rewrite(op)

    def make_loop(
        self, number: int, axis: Dimension, body: Callable[..., list[Value]]
    ) -> list[Value]:
        builder, reduce = self.builder, self.block.terminator
        types = [result.type for result in self.loop.results]
        neutral = list(map(builder.identity, reduce.attrs.get("kinds", ()), types))
        with builder.inside(block_like([self.block.arguments[number]])) as block:
            contributions = body(*block.arguments)
            blocks = [self.copy_block(old) for old in reduce.blocks]
            builder.emit("reduce", contributions, (), blocks, **reduce.attrs).origin = reduce.origin
        attrs = {**self.loop.attrs, "threads": False}
        attrs.pop("shares", None)
        return builder.emit("parallel", [*axis, *neutral], types, [block], **attrs).results


def _combiner(name: str, loop: Op) -> Function:
    builder = Builder(name)
    builder.origin = loop.origin
    totals, partials = (
        [builder.argument(result.type, role) for result in loop.results]
        for role in ("total", "partial")
    )
    reduce = loop.blocks[0].terminator
    return builder.finish(*apply_reduce(Rewriter(builder), reduce, totals, partials))


def _axes(rewriter: Rewriter, loop: Op) -> list[Dimension]:
    return [Dimension(*rewriter.all_new((r.lower, r.upper, r.step))) for r in loop_ranges(loop)]


def _captured(loop: Op) -> list[Value]:
    """What a chunk needs from outside the loop, in order of first use."""
    inside = defined_inside(loop)
    ranges = loop_ranges(loop)
    used = [value for r in ranges for value in (r.lower, r.upper, r.step)]
    used += [operand for op in loop.blocks[0].walk() for operand in op.operands]
    return [v for v in dict.fromkeys(used) if v not in inside and v.constant is None]


def _count_iterations(builder: Builder, axes: Sequence[Dimension]) -> Value:
    total, *others = (axis.trips(builder) for axis in axes)
    for trips in others:
        limit = builder.op("div", _MAX_ITERATIONS, builder.op("max", trips, 1))
        total = builder.mul(builder.op("min", total, builder.op("max", limit, 1)), trips)
    return total


def _run_chunk(
    builder: Builder,
    axes: Sequence[Dimension],
    first: Value,
    last: Value,
    make_loop: MakeLoop,
    body: Callable[[list[Value]], list[Value]],
) -> list[Value]:
    """Calls `body` on the ivs of iterations [first, last), with no division in the inner loop.

    . . x x x      for row in first / 5 .. (last - 1) / 5 + 1
    x x x x x        for j in max(first - 5 row, 0) .. min(last - 5 row, 5)
    x x . . .
    """
    *outer, inner = axes
    if not outer:
        return make_loop(0, inner.part(builder, first, last), lambda iv: body([iv]))
    # If an axis is empty then so is the chunk, and any divisor but zero will do.
    *outer_trips, width = (builder.op("max", axis.trips(builder), 1) for axis in axes)

    def run_row(row: Value) -> list[Value]:
        numbers = _unflatten(builder, row, outer_trips)
        ivs = [axis.iv(builder, number) for axis, number in zip(outer, numbers)]
        before = builder.mul(row, width)
        start = builder.op("max", builder.sub(first, before), 0)
        end = builder.op("min", builder.sub(last, before), width)
        return make_loop(len(outer), inner.part(builder, start, end), lambda iv: body([*ivs, iv]))

    first_row, last_row = (builder.op("div", at, width) for at in (first, builder.sub(last, 1)))
    return make_loop(
        0, Dimension(first_row, builder.add(last_row, 1), builder.constant(1)), run_row
    )


def _unflatten(builder: Builder, number: Value, sizes: Sequence[Value]) -> list[Value]:
    if len(sizes) == 1:
        return [number]
    leading = _unflatten(builder, builder.op("div", number, sizes[-1]), sizes[:-1])
    return [*leading, builder.op("rem", number, sizes[-1])]
