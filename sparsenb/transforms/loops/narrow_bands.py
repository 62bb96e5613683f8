"""Writes out the loop across a narrow band, in the rows where the matrix's edges do not cut it.

    for j in max(0, i-1)..min(n, i+2):          if 0 <= i-1 and i+2 <= n:
      body(j)                             =>      body(i-1); body(i); body(i+1)
                                                else: the loop as before

Each copy knows its diagonal, so a test such as `i == j` is settled before the kernel runs.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sparsenb.analysis.affine.linear import Forms, Linear
from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.opcodes import LIBRARY_MATH, LOOPS
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import is_dense_loop
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning


class _WholeBand(NamedTuple):
    """Where a loop starts if no edge cuts it, and how many iterations it then has."""

    start: Value
    trips: int


def write_out_bands(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    loops = [op for op in function.walk() if _is_clamped(op)]
    if not loops:
        return function, []
    # The forms only suggest a band. The test that is built holds whatever may wrap.
    forms = Forms(function, lambda _: True)
    bands = {loop: band for loop in loops if (band := _whole_band(loop, forms, tuning))}
    return _BandWriter(Builder(function.name), bands).decided(function)


def _is_clamped(loop: Op) -> bool:
    """Whether this is an innermost dense loop with a cheap body, whose start an edge may move."""
    start = loop.operands[0].op if is_dense_loop(loop) and "index" in loop.attrs else None
    if not start or start.name not in ("min", "max"):
        return False
    return not any(op.name in LOOPS | LIBRARY_MATH for op in loop.blocks[0].walk())


def _whole_band(loop: Op, forms: Forms, tuning: Tuning) -> _WholeBand | None:
    """The narrowest band between two values that the loop's bounds may take, if it is narrow."""
    lower, upper = loop.operands[:2]
    most = min(tuning.band_max_trips, tuning.full_unroll_max_ops // len(list(loop.walk())))
    bands = (
        _WholeBand(start, gap.constant)
        for start in _choices(lower)
        for end in _ends(upper, forms)
        if forms[start].terms and not (gap := end - forms[start]).terms and 1 < gap.constant <= most
    )
    return min(bands, key=lambda band: band.trips, default=None)


def _choices(value: Value) -> list[Value]:
    """The values among which some `min`s and `max`es choose."""
    if value.op and value.op.name in ("min", "max"):
        return [choice for operand in value.op.operands for choice in _choices(operand)]
    return [value]


def _ends(upper: Value, forms: Forms) -> Iterator[Linear]:
    """The values that an upper bound may take. It is often one more than some other choice."""
    for choice in _choices(upper):
        for atom in forms[choice].terms:
            yield from (forms[choice].substitute(atom, forms[last]) for last in _choices(atom))


class _BandWriter(DecidingRewriter):
    def __init__(self, builder: Builder, bands: dict[Op, _WholeBand]) -> None:
        super().__init__(builder)
        self.bands = bands

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op not in self.bands:
            return super().rewrite(op)
        b, start, trips = self.builder, self.new(self.bands[op].start), self.bands[op].trips
        lower, upper, step, *initial = self.all_new(op.operands)
        reason = f"Away from the edges, its {trips} iterations are written out, as no loop."
        self.decide("vector", op, "scalar", reason)

        def written_out() -> Values:
            carried: Values = initial
            for offset in range(trips):
                carried = self.inline(op.blocks[0], [b.add(start, offset), *carried])
            return carried

        def at_an_edge() -> Values:  # with no attributes, later passes leave it alone
            types, body = [value.type for value in initial], self.copy_block(op.blocks[0])
            return b.emit("for", [lower, upper, step, *initial], types, [body]).results

        is_whole = b.op("and", b.op("eq", lower, start), b.op("eq", b.sub(upper, lower), trips))
        return b.if_(is_whole, written_out, at_an_edge)
