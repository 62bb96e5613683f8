"""Finds a long row's `argmax` by blocks, so that only one block has to keep track of places.

    for j in 0..n carrying best, at:        for each block: its max, and is that the best so far?
      best, at = ...                  =>    for j in the best block carrying best, at:
                                              best, at = ...

A plain `max` takes a third of the instructions. The first of equal blocks wins, as places do.
"""

from collections.abc import Sequence

from sparsenb.analysis.affine.linear import Forms
from sparsenb.analysis.lanes import Uniformity
from sparsenb.ir.builder import Builder, Values, named
from sparsenb.ir.core import Function, Op, Value, defined_inside
from sparsenb.ir.opcodes import LOOPS, WRITES
from sparsenb.ir.places import has_places, holds_its_own
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import is_dense_loop
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning
from sparsenb.support.operators import PLACES


def search_by_blocks(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    if not has_places(function):
        return function, []
    return _BlockSearcher(function, tuning.search_block).decided(function)


class _BlockSearcher(DecidingRewriter):
    def __init__(self, function: Function, length: int) -> None:
        super().__init__(Builder(function.name))
        self.length = length
        self.forms = Forms(function, lambda _: True)  # places are below the sizes, so none wraps

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not (kind := self.place_sought(op)):
            return super().rewrite(op)
        b, (lower, upper) = self.builder, self.all_new(op.operands[:2])
        reason = (
            f"A long row is searched in blocks of {self.length}, and only the best for a place."
        )
        self.decide("search", op, "blocks", reason)
        is_long = b.op("ge", b.sub(upper, lower), 2 * self.length)
        bounds = b.if_(is_long, lambda: self.best_block(op, kind), lambda: [lower, upper])
        search = self.copy(op)
        search.operands[:2] = bounds
        return search.results

    def place_sought(self, loop: Op) -> str | None:
        """Which place the loop seeks, if it does nothing else, and places rise along it."""
        if not (is_dense_loop(loop) and loop.attrs.get("independent") and len(loop.results) == 2):
            return None
        (body,) = loop.blocks
        step = body.terminator.operands[1].op
        if not step or step.name not in PLACES or "width" in loop.attrs:
            return None
        if any(op.name in LOOPS | WRITES for op in body.walk()):
            return None
        if Uniformity(loop).scattered("load"):
            return None  # down a column, lanes suit the loop around this one
        place, iv = self.forms[step.operands[1]].terms, body.arguments[0]
        rises = place.get(iv, 0) > 0 and defined_inside(loop).intersection(place) == {iv}
        return step.name if rises else None

    def best_block(self, loop: Op, kind: str) -> Values:
        """Builds the search, and returns that block's ends. The last two blocks may overlap."""
        b, (body,) = self.builder, loop.blocks
        lower, upper, _, _, place = self.all_new(loop.operands)
        worst = b.identity(PLACES[kind], loop.results[0].type)

        def visit(start: Value, best: Value, first: Value) -> Values:
            start = b.op("min", start, b.sub(upper, self.length))

            def step(offset: Value, extreme: Value) -> Values:
                return self.inline(body, [b.add(start, offset), extreme, place])[:1]

            (extreme,) = b.for_(0, self.length, step, [worst], name="offset", independent=True)
            stays = holds_its_own(b, kind, named(best, "best"), extreme)
            return [b.select(stays, best, extreme), b.select(stays, named(first, "first"), start)]

        _, first = b.for_(lower, upper, visit, [worst, lower], self.length, "block")
        return [first, b.add(first, self.length)]
