"""Writes a dense row as if its sparse operands were absent, and then again at their entries.

    merge every j, and A's:               for j in 0..n:       Z[i,j] = 0 + X[i,j]
      Z[i,j] = A[i,j] + X[i,j]     =>     merge j over A's:    Z[i,j] = A[i,j] + X[i,j]

The first loop goes on vector lanes, where a merge would test every coordinate in turn.
"""

from collections.abc import Sequence

from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.merge import MergeOp
from sparsenb.ir.opcodes import PURE
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.support.decisions import Decision

_WHY = "It first writes every element as if no entry were stored, and then those where one is."


def write_backgrounds(function: Function) -> tuple[Function, list[Decision]]:
    if not any(map(_overwrites_a_row, function.walk())):
        return function, []
    return _BackgroundWriter.apply(function)


def _overwrites_a_row(op: Op) -> bool:
    """Whether this is a merge that sets an element at every coordinate, and has no other effect."""
    if op.name != "merge" or op.results or not MergeOp(op).must_hold([]):
        return False
    (body,) = op.blocks
    stores = [inner for inner in body.ops if inner.name == "store"]
    others = [inner for inner in body.walk() if inner not in stores]
    written = {store.operands[1] for store in stores}
    has_own_elements = all(body.arguments[0] in store.operands[2:] for store in stores)
    only_computes = all(inner.name in {*PURE, "load", "if", "yield"} for inner in others)
    reads_result = any(written.intersection(inner.operands) for inner in others)
    return has_own_elements and only_computes and not reads_result


class _BackgroundWriter(DecidingRewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if not _overwrites_a_row(op):
            return super().rewrite(op)
        b, merge = self.builder, MergeOp(op)
        self.decide("merge", op, "background", _WHY)
        firsts = self.all_new(it.first for it in merge.iterators)
        absent = [value for first in firsts for value in (first, b.truth(False), first)]

        def background(coordinate: Value) -> None:
            self.inline(merge.body, [coordinate, *absent])

        lower, upper = self.all_new(op.operands[:2])
        b.for_(lower, upper, background, name=merge.coordinate.name, independent=True)
        self.copy(op).attrs["presence"] = "or", tuple(range(len(firsts)))
        return []
