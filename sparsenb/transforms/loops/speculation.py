"""Runs a block of iterations as if no rare branch were taken, and again if one should have been.

    for i:                              for each block of i:
      y[i] = slow(i) if doubt(i)          for i: y[i] = quick(i); again |= doubt(i)       on lanes
             else quick(i)        =>      if again: for i: as before

A rare branch has loops of its own, which would otherwise keep the whole body off vector lanes.
"""

from collections.abc import Sequence

from sparsenb.ir.builder import Builder, Values, named
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.opcodes import PURE
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import for_a_part, is_dense_loop
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning

_WHY = "It skips the rare branch, and runs a block of iterations again if one of them needs that."


def speculate(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    if not any(op.origin.is_rare for op in function.walk()):
        return function, []
    return _Speculator(Builder(function.name), tuning.speculated_trips).decided(function)


def _rare_branches(loop: Op) -> list[Op]:
    """The `if`s that are seldom taken, if the rest is innermost and can safely run twice."""
    if not is_dense_loop(loop) or not loop.attrs.get("independent") or "width" in loop.attrs:
        return []
    (body,) = loop.blocks
    branches = [op for op in body.ops if op.name == "if" and _is_rare(op)]
    rare = {op for branch in branches for op in branch.blocks[0].walk()}
    usual = [op for op in body.walk() if op not in rare]
    written = {op.operands[1] for op in usual if op.name == "store"}
    if not branches or any(op.name == "load" and op.operands[0] in written for op in body.walk()):
        return []
    # A check that follows a branch might fail on a value that the branch would have replaced.
    late = usual[usual.index(branches[0]) :]
    is_plain = all(op.name in {*PURE, "load", "store", "if", "yield", "assert"} for op in usual)
    return branches if is_plain and not any(op.name == "assert" for op in late) else []


def _is_rare(branch: Op) -> bool:
    return not branch.origin.is_rare and any(op.origin.is_rare for op in branch.blocks[0].ops)


class _Speculator(DecidingRewriter):
    def __init__(self, builder: Builder, length: int) -> None:
        super().__init__(builder)
        self.length = length
        self.skipped: list[Op] = []  # the rare branches, while the loop without them is built

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op in self.skipped:
            return self.inline(op.blocks[1], [])
        if not (branches := _rare_branches(op)):
            return super().rewrite(op)
        b, (body,) = self.builder, op.blocks
        lower, upper, _, *initial = self.all_new(op.operands)
        name = body.arguments[0].name
        self.decide("speculation", op, "skipped", _WHY)

        def hopefully(iv: Value, again: Value, *carried: Value) -> Values:
            self.skipped = branches
            following = self.inline(body, [iv, *carried])
            self.skipped = []
            doubts = self.all_new(branch.operands[0] for branch in branches)
            return [b.combine("or", [named(again, "again"), *doubts]), *following]

        def block(first: Value, *carried: Value) -> Values:
            last, state = b.op("min", b.add(first, self.length), upper), [b.truth(False), *carried]
            again, *results = b.for_(first, last, hopefully, state, name=name, **for_a_part(op))

            def as_before() -> Values:
                return b.for_(first, last, lambda *v: self.inline(body, v), carried, name=name)

            return b.if_(again, as_before, lambda: results, unlikely=True)

        return b.for_(lower, upper, block, initial, self.length, "block")
