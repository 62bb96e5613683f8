"""Estimates a loop's work at run time, with a few instructions that run just before it.

    for i in 0..n                          n * (1 + (pos[n] - pos[0]) / n * (1 + k))
      for p in pos[i]..pos[i+1]
        for j in 0..k

The unit is one iteration of a small scalar loop. Positions may not have been checked yet, so the
estimate reads them only in bounds, and clamps whatever it finds.
"""

from collections.abc import Callable, Iterator, Sequence

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Block, Op, Value, defined_inside
from sparsenb.ir.merge import MergeOp
from sparsenb.ir.opcodes import LIBRARY_MATH, LOOPS, WRITES
from sparsenb.ir.structure import (
    Range,
    initial_values,
    leading_coordinate,
    loop_ranges,
    share_count,
)
from sparsenb.ir.types import INDEX, MemRef, Scalar, Vector
from sparsenb.support.hardware import Tuning

MAX_WORK = 2**31  # the product of two estimates cannot overflow
_CANNOT_TRAP = frozenset({"add", "sub", "mul", "neg", "min", "max", "and", "shl", "shr", "cast"})


def estimate_work(
    builder: Builder, loop: Op, new: Callable[[Value], Value], tuning: Tuning
) -> Value:
    """Builds the estimate, in [0, MAX_WORK]. `new` maps outside values to the builder's."""
    return _Estimator(builder, loop, new, tuning).loop_work(loop)


def walked_positions(loop: Op) -> Value | None:
    """The positions array whose segment `iv` an inner loop runs over, if there is one."""
    segments = _Segments(loop)
    inner_loops = (op for op in loop.walk() if op.name in LOOPS and op is not loop)
    loads = (load for inner in inner_loops for load in segments.loads(inner))
    return next((load.operands[0] for load in loads if segments.at_iv(load)), None)


class _Segments:
    """Finds the positions arrays that bound the loops inside `loop`."""

    def __init__(self, loop: Op) -> None:
        self.inside = defined_inside(loop)
        self.written = {op.operands[1] for op in loop.walk() if op.name in WRITES}
        ranges = loop_ranges(loop)
        self.range = ranges[0] if len(ranges) == 1 else None

    def loads(self, inner: Op) -> list[Op]:
        """A load from each positions array that bounds the loop `inner`.

        An array that gives both bounds counts even if its loads have no {role}.
        """
        starts: list[Value] = []
        if inner.name == "while":
            ends = [*inner.operands, inner.blocks[0].terminator.operands[0]]
        elif inner.name == "merge":
            ends = [*initial_values(inner), *(i.last for i in MergeOp(inner).iterators)]
        else:
            ranges = loop_ranges(inner)
            starts, ends = [r.lower for r in ranges], [r.upper for r in ranges]
        starting = {load.operands[0] for load in self._feeding(starts)}
        found = {
            load.operands[0]: load
            for load in self._feeding(ends)
            if load.attrs.get("role") == "positions" or load.operands[0] in starting
        }
        return list(found.values())

    def at_iv(self, load: Op) -> bool:
        """Is the subscript the outer induction variable, give or take a constant?"""
        subscript = load.operands[1]
        while subscript.op and subscript.op.name in ("add", "sub", "cast"):
            variables = [value for value in subscript.op.operands if value.constant is None]
            if len(variables) != 1:
                return False
            subscript = variables[0]
        return self.range is not None and subscript is self.range.iv

    def _feeding(self, values: Sequence[Value]) -> Iterator[Op]:
        """The loads from unchanging integer vectors that the values are computed from."""
        pending, seen = list(values), set()
        while pending:
            op = pending.pop().op
            if op is None or op in seen or op.name in LOOPS:
                continue
            seen.add(op)
            if op.name == "if":
                pending += [value for block in op.blocks for value in block.terminator.operands]
            elif op.name != "load":
                pending += op.operands
            elif op.result in self.inside and self._may_be_positions(op.operands[0]):
                yield op

    def _may_be_positions(self, array: Value) -> bool:
        assert isinstance(array.type, MemRef)
        unchanging = array not in self.inside and array not in self.written
        return unchanging and array.type.rank == 1 and array.type.element.kind in "iu"


class _Estimator:
    def __init__(
        self, builder: Builder, loop: Op, new: Callable[[Value], Value], tuning: Tuning
    ) -> None:
        self.builder = builder
        self.new = new
        self.tuning = tuning
        self.segments, self.shares = _Segments(loop), share_count(loop)
        self.typical_values: dict[Value, Value | None] = {}
        self.averages: dict[tuple[Value, bool], Value] = {}

    def loop_work(self, loop: Op) -> Value:
        factors = self.trips(loop)
        work = self.body_work(loop.blocks)
        if "work" in loop.attrs:
            work = self.builder.op("max", work, loop.attrs["work"])
        for factor in factors:
            work = self.capped(self.builder.mul(work, factor))
        return work

    def body_work(self, blocks: Sequence[Block]) -> Value:
        ops = list(_outside_loops(blocks))
        inner = [self.loop_work(op) for op in ops if op.name in LOOPS]
        return self.capped(
            self.builder.combine("add", [self.builder.constant(_cost(ops, self.tuning)), *inner])
        )

    def trips(self, loop: Op) -> list[Value]:
        """Numbers whose product is a typical trip count."""
        builder = self.builder
        if loop.attrs.get("one_share") and self.shares and (read := leading_coordinate(loop)):
            entries = builder.dim(self.new(read.operands[0]))
            return [self.capped(builder.op("div", entries, self.new(self.shares)))]
        lengths = [self.average_length(load) for load in self.segments.loads(loop)]
        stored = self.capped(builder.combine("add", lengths)) if lengths else None
        if loop.name in ("while", "merge"):
            return [stored or builder.constant(self.tuning.unknown_trips)]
        return [self.range_trips(range_, stored) for range_ in loop_ranges(loop)]

    def range_trips(self, range_: Range, stored: Value | None) -> Value:
        builder = self.builder
        lower, upper, step = map(self.typical, (range_.lower, range_.upper, range_.step))
        start = lower or builder.constant(0)
        if upper and (lower or not stored):
            length = self.clamped(builder.sub(upper, start))
        else:
            length = stored or builder.constant(self.tuning.unknown_trips)
        self.typical_values[range_.iv] = builder.add(start, builder.op("shr", length, 1))
        step = builder.op("max", self.capped(step or builder.constant(1)), 1)
        return builder.op("div", builder.add(length, builder.sub(step, 1)), step)

    def typical(self, value: Value) -> Value | None:
        """The value half way through the loops around it, if plain arithmetic gives it."""
        if value not in self.segments.inside:
            return self.new(value)
        if value not in self.typical_values:
            self.typical_values[value] = self.recomputed(value.op) if value.op else None
        return self.typical_values[value]

    def recomputed(self, op: Op) -> Value | None:
        if op.name == "dim" and op.operands[0] not in self.segments.inside:
            return self.builder.dim(self.new(op.operands[0]), op.attrs["axis"])
        safe_division = op.name in ("div", "rem") and (op.operands[1].constant or 0) > 0
        if not (op.name in _CANNOT_TRAP or safe_division) or not isinstance(op.result.type, Scalar):
            return None
        operands = [known for operand in op.operands if (known := self.typical(operand))]
        if len(operands) < len(op.operands):
            return None
        return self.builder.pure(op.name, operands, op.result.type)

    def average_length(self, load: Op) -> Value:
        """Builds the mean length of the segments that the outer loop visits, or else of all."""
        key = load.operands[0], self.segments.at_iv(load)
        if key not in self.averages:
            visited = self.segments.range if key[1] else None
            self.averages[key] = self.measure(self.new(key[0]), visited)
        return self.averages[key]

    def measure(self, positions: Value, visited: Range | None) -> Value:
        builder = self.builder
        first, last = builder.constant(0), builder.sub(builder.dim(positions), 1)
        if visited:
            first = builder.op("max", self.new(visited.lower), first)
            last = builder.op("min", self.new(visited.upper), last)

        def average() -> list[Value]:
            start, end = (builder.cast(builder.load(positions, at), INDEX) for at in (first, last))
            entries = builder.op("max", builder.sub(end, start), 0)
            return [self.capped(builder.op("div", entries, builder.sub(last, first)))]

        return builder.if_(builder.op("lt", first, last), average, lambda: [builder.constant(0)])[0]

    def capped(self, value: Value) -> Value:
        return self.builder.op("min", value, MAX_WORK)

    def clamped(self, value: Value) -> Value:
        return self.capped(self.builder.op("max", value, 0))


def _outside_loops(blocks: Sequence[Block]) -> Iterator[Op]:
    """The operations of the blocks and of their `if`s, but not those inside their loops."""
    for block in blocks:
        for op in block.ops:
            yield op
            if op.name == "if":
                yield from _outside_loops(op.blocks)


def _cost(ops: Sequence[Op], tuning: Tuning) -> int:
    """The work of straight-line code: one unit, or more for wide vectors and library calls."""
    types = [result.type for op in ops for result in op.results]
    lanes = max((type.lanes for type in types if isinstance(type, Vector)), default=1)
    calls = sum(op.name in LIBRARY_MATH for op in ops)
    return max(1, lanes // tuning.lanes_per_work) + calls * lanes * tuning.library_call_work
