"""Cuts a loop into strips of iterations, and runs each in its own way.

    |-------- whole vectors --------|-- the rest --|     under a mask, or one by one

Each way starts where the last one stopped, and adds to its totals.
"""

from dataclasses import dataclass
from functools import partial

from sparsenb.analysis.lanes import Lanes
from sparsenb.analysis.reductions import Reduction, recognize
from sparsenb.ir.builder import Values
from sparsenb.ir.core import Value
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import I32, Vector
from sparsenb.support.hardware import Tuning
from sparsenb.transforms.loops.prefetch import prefetch_stream
from sparsenb.transforms.vector.widen import Widener, broadcast, horizontal, iota


@dataclass
class Strips:
    rewriter: Rewriter
    lanes: Lanes
    widener: type[Widener]
    streams: list[Value]  # the arrays to prefetch
    tuning: Tuning

    def __post_init__(self) -> None:
        self.builder = self.rewriter.builder
        self.lower, self.upper, _, *initial = self.rewriter.all_new(self.lanes.loop.operands)
        self.totals: Values = initial
        self.is_brief = False  # few iterations are left, so they need not listen for interrupts
        self.name = self.lanes.body.arguments[0].name

    def whole_vectors(self, width: int, at_a_time: int = 1, least: int = 0) -> "Strips":
        """As many as fit, given `least` iterations."""
        b, step = self.builder, width * at_a_time
        count = b.sub(self.upper, self.lower)

        def run() -> Values:
            end = b.add(self.lower, b.op("and", count, -step))
            return [end, *self._loop(end, step, width, masked=False)]

        is_enough = b.op("ge", count, max(least, step))
        self.lower, *self.totals = b.if_(is_enough, run, lambda: [self.lower, *self.totals])
        self.is_brief = True
        return self

    def masked(self, width: int) -> Values:
        b, run = self.builder, partial(self._loop, self.upper, width, width, masked=True)
        return b.if_(b.op("lt", self.lower, self.upper), run, lambda: self.totals)

    def masked_once(self, narrow: int, wide: int) -> Values:
        """In the narrower of two widths that can take all that is left."""
        b = self.builder
        fits = b.op("le", b.sub(self.upper, self.lower), narrow)
        return b.if_(fits, partial(self.masked, narrow), partial(self.masked, wide))

    def one_by_one(self) -> Values:
        def body(*values: Value) -> Values:
            return self.rewriter.inline(self.lanes.body, values)

        b, brief = self.builder, self.is_brief
        return b.for_(self.lower, self.upper, body, self.totals, name=self.name, brief=brief)

    def _loop(self, end: Value, step: int, width: int, masked: bool) -> Values:
        """Each lane keeps partial results of its own, which are combined at the end."""
        b, totals, loop = self.builder, self.totals, self.lanes.loop
        kinds = [verdict.kind for verdict in recognize(loop) if isinstance(verdict, Reduction)]
        partials = [b.identity(k, Vector(t.type.element, width)) for k, t in zip(kinds, totals)]

        def body(first: Value, *initial: Value) -> Values:
            mask, carried = None, list(initial)
            if masked:  # few iterations remain, so narrow integers can count them
                remaining = broadcast(b, b.cast(b.sub(end, first), I32), width)
                mask = b.op("lt", iota(b, width, I32), remaining)
            for array in self.streams:
                prefetch_stream(b, self.tuning, array, first, step)
            for start in range(0, step, width):
                widener = self.widener(self.rewriter, self.lanes, width, mask)
                carried = widener.body(b.add(first, start), carried)
            return carried

        attrs = {"label": loop.label, "brief": self.is_brief}
        partials = b.for_(self.lower, end, body, partials, step, self.name, **attrs)
        return list(map(self._combined, kinds, totals, partials))

    def _combined(self, kind: str, total: Value, partials: Value) -> Value:
        b = self.builder
        found = horizontal(b, kind, partials)
        return found if total is b.identity(kind, total.type) else b.op(kind, total, found)
