"""Specialization to a class of widths: tells each loop along a dense row about how long it is.

    for k in 0..size_k: body(k)      =>      for k in 0..size_k {width = 9 to 12}: body(k)
                                     or      body(0), if the width is 1

The vectorizer then writes out just the registers that such a row needs, and no other version.
"""

from collections.abc import Mapping, Sequence

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.support.decisions import Decision
from sparsenb.support.widths import Width


def specialize_widths(
    function: Function, widths: Mapping[int, Width]
) -> tuple[Function, list[Decision]]:
    """`widths` has the classes of some of the function's arguments, by their positions."""
    known = {function.arguments[position]: width for position, width in widths.items()}
    return _Specializer(Builder(function.name), known).decided(function)


class _Specializer(DecidingRewriter):
    def __init__(self, builder: Builder, known: Mapping[Value, Width]) -> None:
        super().__init__(builder)
        self.known = known

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name != "for":
            return super().rewrite(op)
        lower, upper, step, *initial = op.operands
        if upper not in self.known or (lower.constant, step.constant) != (0, 1):
            return super().rewrite(op)
        width = self.known[upper]
        if width.most == 1:
            self.decide("vector", op, "scalar", "It is compiled for a width of 1, as no loop.")
            return self.inline(op.blocks[0], self.all_new([lower, *initial]))
        copied = self.copy(op)
        copied.attrs["width"] = width
        return copied.results
