"""Adds a sparse row to a workspace as a dense one, if its coordinates are consecutive.

The rows of a band are such *stretches*. The two ends of a sorted row show whether it is one:

    for p in a..b:                      if crd[b - 1] - crd[a] == b - 1 - a:
      k = crd[p]                =>        for k in the stretch: w[k] += ...         on lanes
      w[k] += ...; mark k                 for k in the stretch, past those known: mark k

A marked coordinate stays so until the result's row ends. The loop outside therefore carries one
range that is known to be marked, and a band's next row has only its last entry left to mark.
Each element gets the same terms in the same order, and so keeps its bits.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value, defined_inside
from sparsenb.ir.opcodes import PURE
from sparsenb.ir.rewriter import DecidingRewriter, Rewriter
from sparsenb.ir.structure import is_sparse_loop, uncast
from sparsenb.ir.types import INDEX
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning

_HARMLESS = PURE | {"load", "prefetch"}  # these may run once more, to find the first row


def find_stretches(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    if not any(map(is_mark, function.walk())):
        return function, []
    return _StretchFinder(Builder(function.name), tuning).decided(function)


class _Scatter(NamedTuple):
    """A loop that adds a sparse row to a workspace, at the `coordinate` from this array."""

    loop: Op
    coordinate: Value
    coordinates: Value


def is_mark(op: Op) -> bool:
    return op.name == "store" and bool(op.attrs.get("marks"))


def scatter_in(outer: Op) -> _Scatter | None:
    """The loop in this one's body that marks each of its coordinates, always in the same row."""
    ops = outer.blocks[0].ops if outer.name == "for" else []
    loop = next((op for op in ops if op.name not in _HARMLESS), None)
    if not loop or not is_sparse_loop(loop):
        return None
    (body,) = loop.blocks
    marks = list(filter(is_mark, body.ops))
    if not marks or any(op.blocks or op.name == "assert" for op in body.ops):
        return None
    stamp, _, place = marks[-1].operands
    *row, coordinate = place.op.operands if place.op and place.op.name == "add" else [place]
    read, inside = uncast(coordinate), defined_inside(outer)
    if not read or read.attrs.get("role") != "coordinates" or not inside.isdisjoint([stamp, *row]):
        return None
    coordinates, position = read.operands
    return _Scatter(loop, coordinate, coordinates) if position is body.arguments[0] else None


class _StretchFinder(DecidingRewriter):
    def __init__(self, builder: Builder, tuning: Tuning) -> None:
        super().__init__(builder)
        self.least = tuning.stretch_min_trips
        self.scatter: _Scatter | None = None  # while the version that expects stretches is built
        self.known: Values = []  # the ends of a range of coordinates that are all marked

    def rewrite(self, op: Op) -> Sequence[Value]:
        if self.scatter and op is self.scatter.loop:
            return self.either(self.scatter)
        if not (scatter := scatter_in(op)):
            return super().rewrite(op)
        reason = f"A row of {self.least} or more consecutive coordinates is added as a dense one."
        self.decide("stretch", scatter.loop, "dense", reason)
        return self.builder.if_(
            self.starts_with_stretch(op, scatter),
            lambda: self.expecting_stretches(op, scatter),
            lambda: self.copy(op).results,
            unlikely=True,  # or its deeper loops would take the registers that the plain ones need
        )

    def starts_with_stretch(self, outer: Op, scatter: _Scatter) -> Value:
        """Tests the first row. If it is no stretch, the others are spared the test."""
        b, (body,) = self.builder, outer.blocks
        lower, upper, _, *initial = self.all_new(outer.operands)

        def test() -> Values:
            self.mapping.update(zip(body.arguments, [lower, *initial]))
            for op in body.ops[: body.ops.index(scatter.loop)]:
                if op.name != "prefetch":
                    self.visit(op)
            return [self.is_stretch(scatter)]

        return b.if_(b.op("lt", lower, upper), test, lambda: [b.truth(False)])[0]

    def is_stretch(self, scatter: _Scatter) -> Value:
        b, (first, last) = self.builder, self.all_new(scatter.loop.operands[:2])
        count = b.sub(last, first)

        def has_no_gap() -> Values:
            width = b.sub(self.at(scatter, b.sub(last, 1)), self.at(scatter, first))
            return [b.op("lt", width, count)]

        return b.if_(b.op("ge", count, self.least), has_no_gap, lambda: [b.truth(False)])[0]

    def at(self, scatter: _Scatter, position: Value) -> Value:
        return self.builder.cast(self.builder.load(self.new(scatter.coordinates), position), INDEX)

    def expecting_stretches(self, outer: Op, scatter: _Scatter) -> Values:
        """Builds the outer loop with a test for each row. It also carries the known range."""
        b, (body,) = self.builder, outer.blocks
        lower, upper, step, *initial = self.all_new(outer.operands)

        def iteration(*values: Value) -> Values:
            self.scatter, self.known = scatter, values[-2:]
            carried = self.inline(body, values[:-2])
            self.scatter = None
            return [*carried, *self.known]

        initial += [b.constant(0), b.constant(0)]
        name = body.arguments[0].name
        return b.for_(lower, upper, iteration, initial, step, name, **outer.attrs)[:-2]

    def either(self, scatter: _Scatter) -> Values:
        """Builds the loops for a stretch, and a plain one, too rare to unroll, for other rows."""
        b, (body,) = self.builder, scatter.loop.blocks
        first, last, _, *initial = self.all_new(scatter.loop.operands)

        def plain() -> Values:
            results = b.for_(first, last, lambda *v: self.inline(body, v), initial, name="p")
            return [*results, *self.known]

        results = b.if_(self.is_stretch(scatter), lambda: self.stretch(scatter), plain)
        self.known = results[-2:]
        return results[:-2]

    def stretch(self, scatter: _Scatter) -> Values:
        """Adds the terms, and then marks. Returns the loop's results and the new known range."""
        b, (body,) = self.builder, scatter.loop.blocks
        first, last, _, *initial = self.all_new(scatter.loop.operands)
        start = self.at(scatter, first)
        shift, (low, high) = b.sub(start, first), self.known

        def add(position: Value) -> None:
            _Part(self, scatter, shift, marking=False).inline(body, [position, *initial])

        def mark(*values: Value) -> Values:
            return _Part(self, scatter, shift, marking=True).inline(body, values)

        if any(op.name == "store" and not is_mark(op) for op in body.ops):
            b.for_(first, last, add, name="p", independent=True)
        joins = b.op("and", b.op("le", low, start), b.op("le", start, high))
        low, high = b.select(joins, low, start), b.select(joins, high, start)
        results = b.for_(b.sub(high, shift), last, mark, initial, name="p")
        return [*results, low, b.op("max", high, b.add(last, shift))]


class _Part(Rewriter):
    """Copies a scatter's body with only its marks, or only its other stores.

    The coordinate is the position plus `shift`.
    """

    def __init__(self, outer: Rewriter, scatter: _Scatter, shift: Value, marking: bool) -> None:
        super().__init__(outer.builder)
        self.mapping = outer.mapping
        self.scatter, self.shift, self.marking = scatter, shift, marking

    def rewrite(self, op: Op) -> Sequence[Value]:
        if self.scatter.coordinate in op.results:
            position = self.new(self.scatter.loop.blocks[0].arguments[0])
            return [self.builder.add(position, self.shift)]
        if op.name == "store" and is_mark(op) != self.marking:
            return []
        return super().rewrite(op)
