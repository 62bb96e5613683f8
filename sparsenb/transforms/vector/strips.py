"""Strip mining: the ways to cut a loop's range into whole vectors and what is left over."""

from dataclasses import dataclass
from functools import partial

from sparsenb.analysis.lanes import Uniformity
from sparsenb.analysis.reductions import Reduction, recognize
from sparsenb.ir.builder import Values
from sparsenb.ir.core import Value
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import I32, Vector
from sparsenb.support.hardware import Tuning
from sparsenb.support.widths import PERIOD, Width
from sparsenb.transforms.loops.prefetch import prefetch_stream
from sparsenb.transforms.vector.gathers import ScalarGatherWidener
from sparsenb.transforms.vector.registers import RegisterBlock
from sparsenb.transforms.vector.widen import Widener, broadcast, iota, with_lanes_combined


@dataclass
class StripMiner:
    """Cuts a loop's range into parts, and builds a loop for each.

        |-------- whole vectors --------|-- the remainder --|     under a mask, or scalar

    Each method builds a loop that starts where the last one stopped, and adds to its totals.
    """

    rewriter: Rewriter
    lanes: Uniformity
    widener: type[Widener]
    streams: list[Value]  # the arrays to prefetch
    tuning: Tuning

    def __post_init__(self) -> None:
        self.builder = self.rewriter.builder
        self.lower, self.upper, _, *initial = self.rewriter.all_new(self.lanes.loop.operands)
        self.totals: Values = initial
        self.is_brief = False  # few iterations are left, so they need not listen for interrupts
        self.name = self.lanes.body.arguments[0].name
        self.kinds = [v.kind for v in recognize(self.lanes.loop) if isinstance(v, Reduction)]

    def whole_vectors(self, width: int, least: int = 0) -> StripMiner:
        """Runs as many whole vectors as fit, if `least` iterations are left."""
        b = self.builder
        count = b.sub(self.upper, self.lower)

        def run() -> Values:
            end = b.add(self.lower, b.op("and", count, -width))
            return [end, *self._loop(end, width)]

        is_enough = b.op("ge", count, max(least, width))
        self.lower, *self.totals = b.if_(is_enough, run, lambda: [self.lower, *self.totals])
        self.is_brief = True
        return self

    def masked(self, width: int) -> Values:
        """Runs all the iterations that are left, under a mask."""
        b, run = self.builder, partial(self._loop, self.upper, width, masked=True)
        return b.if_(b.op("lt", self.lower, self.upper), run, lambda: self.totals)

    def masked_once(self, narrow: int, wide: int) -> Values:
        """Runs what is left in one masked step, of the narrower width if that is enough."""
        b = self.builder
        fits = b.op("le", b.sub(self.upper, self.lower), narrow)
        return b.if_(fits, partial(self.masked, narrow), partial(self.masked, wide))

    def overlapped_once(self, width: int, registers: int) -> Values:
        """Runs what is left in one step, with no mask unless one register is enough."""
        b = self.builder
        count = b.sub(self.upper, self.lower)

        def overlapped() -> Values:
            return self._overlapped(width, count, width, width * registers)

        return b.if_(b.op("le", count, width), partial(self.masked, width), overlapped)

    def known_width(self, known: Width, width: int, registers: int, may_overlap: bool) -> Values:
        """Runs a row whose class is known: steps of so many `registers`, then one for the rest."""
        b, step = self.builder, min(PERIOD, width * registers)
        count = b.constant(known.least) if known.least == known.most else self.upper
        ahead = 0 if known.most <= step + width else (known.least - width) // step * step
        if ahead or known.repeats:
            periods = b.op("and", b.sub(count, known.least), -PERIOD) if known.repeats else 0
            end = b.add(periods, ahead)
            self.totals = self._loop(end, step)
            self.lower, count = end, b.sub(count, end)
        finish = self._overlapped if may_overlap else self._in_halves
        return finish(width, count, known.least - ahead, known.most - ahead)

    def _in_halves(self, width: int, count: Value, least: int, most: int) -> Values:
        """Runs the last `count` iterations on registers that do not overlap: 7 as 4, 2 and 1.

        The next entry may add to the same row, and a load that spans two recent stores must wait.
        """
        b, whole = self.builder, least // width * width
        self._overlapped(width, b.constant(whole), whole, whole)
        rest = b.sub(count, whole)

        def piece(size: int) -> None:
            first = b.add(self.lower, b.add(whole, b.op("and", rest, -2 * size)))
            if size == 1:
                self.rewriter.inline(self.lanes.body, [first])
            else:
                Widener(self.rewriter, self.lanes, size, None).body(first, [])

        for bit in reversed(range((most - whole).bit_length())):
            b.if_(b.op("ne", b.op("and", rest, 1 << bit), 0), partial(piece, 1 << bit))
        return []

    def _overlapped(self, width: int, count: Value, least: int, most: int) -> Values:
        """Runs the last `count` iterations, from `least` to `most`, on registers that overlap."""
        starts = RegisterBlock.overlapping_starts(self.builder, width, count, least, most)
        block = RegisterBlock(self.rewriter, self.lanes, width, starts)
        partials = block.body(self.lower, block.identities(self.kinds, self.totals))
        vectors = block.combined(self.kinds, partials)
        return with_lanes_combined(self.builder, self.kinds, self.totals, vectors)

    def padded_last_step(
        self, width: int, least: Value, may_overlap: bool, has_masks: bool
    ) -> Values:
        """Runs whole vectors and then one that may be cut short, given `least` iterations."""
        b = self.builder
        last = b.sub(b.sub(self.upper, self.lower), 1)

        def on_lanes() -> Values:
            end, empty = b.add(self.lower, b.op("and", last, -width)), self._identities(width)
            whole = partial(self._vector_loop, end, width, masked=False)
            partials = b.if_(b.op("ge", last, width), whole, lambda: empty)
            step = ScalarGatherWidener(self.rewriter, self.lanes, width)
            if may_overlap:
                vectors = step.overlapping(end, self.upper, partials)
            else:
                vectors = step.repeating(end, self.upper, partials, has_masks)
            return with_lanes_combined(b, self.kinds, self.totals, vectors)

        def one_by_one() -> Values:
            self.is_brief = True
            return self.scalar_remainder()

        is_long = b.op("ge", last, b.sub(least, 1))
        has_room = b.op("ge", self.upper, width) if may_overlap else b.truth(True)
        return b.if_(b.op("and", is_long, has_room), on_lanes, one_by_one)

    def scalar_remainder(self) -> Values:
        """Runs the iterations that are left one at a time."""

        def body(*values: Value) -> Values:
            return self.rewriter.inline(self.lanes.body, values)

        b, brief = self.builder, self.is_brief
        return b.for_(self.lower, self.upper, body, self.totals, name=self.name, brief=brief)

    def _loop(self, end: Value, width: int, masked: bool = False) -> Values:
        """Builds one vector loop, and combines its lanes' totals after it."""
        partials = self._vector_loop(end, width, masked)
        return with_lanes_combined(self.builder, self.kinds, self.totals, partials)

    def _identities(self, width: int) -> Values:
        pairs = zip(self.kinds, self.totals)
        return [self.builder.identity(kind, Vector(t.type.element, width)) for kind, t in pairs]

    def _vector_loop(self, end: Value, width: int, masked: bool) -> Values:
        """Builds a loop in which each lane keeps its own totals."""
        b = self.builder

        def body(first: Value, *carried: Value) -> Values:
            mask = None
            if masked:  # few iterations remain, so narrow integers can count them
                remaining = broadcast(b, b.cast(b.sub(end, first), I32), width)
                mask = b.op("lt", iota(b, width, I32), remaining)
            for array in self.streams:
                prefetch_stream(b, self.tuning, array, first, width)
            return self.widener(self.rewriter, self.lanes, width, mask).body(first, carried)

        attrs = {"label": self.lanes.loop.label, "brief": self.is_brief}
        return b.for_(self.lower, end, body, self._identities(width), width, self.name, **attrs)
