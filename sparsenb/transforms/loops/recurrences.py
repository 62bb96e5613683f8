"""Scalar replacement: an element that the next iteration reads goes there in a register.

    for i in 1..n:                      for i in 1..n carrying last = y[0]:
      y[i] = y[i-1] + x[i]       =>       y[i] = last = last + x[i]

It is still stored. But no iteration waits for the store before it to come back from memory.
"""

from collections.abc import Sequence

from sparsenb.analysis.affine.linear import Forms, Linear
from sparsenb.analysis.lanes import subscripts_of
from sparsenb.ir.builder import Builder, Values, named
from sparsenb.ir.core import Function, Op, Value, defined_inside
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import is_unit_for, leading_to
from sparsenb.ir.types import INDEX
from sparsenb.support.decisions import Decision

_WHY = "What each iteration stores for the next one reaches it in a register."


def carry_recurrences(function: Function) -> tuple[Function, list[Decision]]:
    """The function's arrays must not overlap."""
    return _Carrier(function).decided(function)


class _Carrier(DecidingRewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(Builder(function.name))
        self.arguments = set(function.arguments)
        self.forms = Forms(function, lambda value: value.type == INDEX)  # addresses wrap alike
        self.carried: dict[Op, Value] = {}  # what replaces each load, in the loop being built

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op in self.carried:
            return [self.carried[op]]
        if not (stores := self.recurrences(op)):
            return super().rewrite(op)
        b, (body,) = self.builder, op.blocks
        lower, upper, _, *initial = self.all_new(op.operands)
        self.decide("recurrence", op, "carried", _WHY)

        def iteration(iv: Value, *carried: Value) -> Values:
            lasts = (named(value, "last") for value in carried[len(initial) :])
            self.carried = dict(zip(stores, lasts))
            following = self.inline(body, [iv, *carried[: len(initial)]])
            self.carried = {}
            return [*following, *self.all_new(store.operands[0] for store in stores.values())]

        def run() -> Values:
            self.mapping[body.arguments[0]] = lower
            for early in leading_to(list(stores), body):
                self.visit(early)
            starts = [*initial, *self.all_new(load.result for load in stores)]
            name = body.arguments[0].name
            return b.for_(lower, upper, iteration, starts, name=name, **op.attrs)[: len(initial)]

        return b.if_(b.op("lt", lower, upper), run, lambda: initial)

    def recurrences(self, loop: Op) -> dict[Op, Op]:
        """Each load that always reads what the iteration before has stored, with that store."""
        if not is_unit_for(loop) or loop.attrs.get("independent"):
            return {}
        (body,) = loop.blocks
        if any(op.name in LOOPS or op.name == "assert" for op in body.walk()):
            return {}
        stores = [op for op in body.walk() if op.name == "store"]
        arrays = [store.operands[1] for store in stores]
        if not self.arguments.issuperset(arrays):  # another name may hide the same array
            return {}
        return {
            load: store
            for store in stores
            if store in body.ops and arrays.count(store.operands[1]) == 1
            for load in body.ops
            if load.name == "load" and self.follows(load, store, loop)
        }

    def follows(self, load: Op, store: Op, loop: Op) -> bool:
        """Whether the next iteration's load is at this iteration's store, which moves."""
        if load.operands[0] is not store.operands[1]:
            return False
        iv = loop.blocks[0].arguments[0]
        read, written = ([self.forms[at] for at in subscripts_of(op)] for op in (load, store))
        moving = defined_inside(loop).intersection(atom for form in read for atom in form.terms)
        return moving == {iv} and [at.substitute(iv, Linear({iv: 1}, 1)) for at in read] == written
