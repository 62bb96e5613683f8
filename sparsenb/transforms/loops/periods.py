"""Cuts a loop wherever a subscript wraps round, so that between the cuts it only counts.

    for i in 0..n:                      for each run of i in which (i + s) % n does not wrap:
      v[i] = u[(i + s) % n]      =>       w = (first + s) % n
                                          for i in the run: v[i] = u[w + i - first]

A run needs no division, and reads neighbouring elements, so it can go on vector lanes. Short
periods keep the loop as it was.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from sparsenb.analysis.affine.linear import Forms
from sparsenb.ir.builder import Builder, Values, named
from sparsenb.ir.core import Function, Op, Value, defined_inside
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import for_a_part, is_dense_loop, leading_to
from sparsenb.ir.types import I64, INDEX
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning

_WHY = "It is cut wherever a subscript wraps round, and between the cuts it needs no division."
_FAR = 2**61  # numbers nearer to 0 than this cannot overflow within one run


class _Wrap(NamedTuple):
    """An operation that gives `dividend` modulo `period`, if that is positive and the `divisor`."""

    op: Op
    dividend: Value
    period: Value
    divisor: Value


def cut_at_wraps(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    if not any(op.name == "rem" for op in function.walk()):
        return function, []
    return _Cutter(function, tuning.period_min_trips).decided(function)


def _as_wrap(op: Op) -> _Wrap | None:
    """Recognizes a truncated remainder that is corrected where it is negative."""
    if op.name == "if" and len(op.results) == 1:  # `pad=wrap` divides only outside its array
        test, (inside, outside) = op.operands[0].op, (b.terminator.operands[0] for b in op.blocks)
        wrap = _as_wrap(outside.op) if outside.op and test and "boundary" in test.attrs else None
        return wrap._replace(op=op) if wrap and wrap.dividend is inside else None
    match op:
        case Op("select", [Value(op=Op() as test), Value(op=Op("add", [rest, period])), same]):
            if rest is same and rest.op and rest.op.name == "rem" and _is_sign_test(test, rest):
                return _Wrap(op, rest.op.operands[0], period, rest.op.operands[1])
    return None


def _is_sign_test(test: Op, rest: Value) -> bool:
    """Whether it is `rest < 0`, or the form of that which also suits a negative divisor."""
    match test:
        case Op("lt", [value, Value(constant=0)]):
            return value is rest
        case Op("and", [Value(op=Op("ne", [value, Value(constant=0)])), Value(op=Op() as signs)]):
            differing = signs.operands[0].op if value is rest and signs.operands else None
            is_xor = differing and differing.name == "xor" and differing.operands[0] is rest
            return bool(is_xor) and _is_sign_test(signs, signs.operands[0])
    return False


class _Cutter(DecidingRewriter):
    def __init__(self, function: Function, least: int) -> None:
        super().__init__(Builder(function.name))
        self.least = least
        self.forms = Forms(function, lambda value: value.type in (INDEX, I64))
        self.counted: dict[Op, Value] = {}  # what replaces each wrap, in the loop being built

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op in self.counted:
            return [self.counted[op]]
        steps = self.wraps_in(op)
        if all(map(self.is_at_an_edge, steps)):
            return super().rewrite(op)
        b, (lower, upper, _, *initial) = self.builder, self.all_new(op.operands)

        def remains(first: Value, *_: Value) -> Value:
            return b.op("lt", named(first, "first"), upper)

        def in_runs() -> Values:
            self.decide("boundary", op, "runs", _WHY)
            return b.while_([lower, *initial], remains, partial(self.one_run, op, steps))[1:]

        are_long = [b.op("ge", b.cast(self.new(wrap.period), INDEX), self.least) for wrap in steps]
        return b.if_(b.combine("and", are_long), in_runs, lambda: self.copy(op).results)

    def is_at_an_edge(self, wrap: _Wrap) -> bool:
        """Whether it is a pad that only a few iterations reach. `interior` splits those off."""
        form = self.forms[wrap.dividend]
        is_near = list(form.terms.values()) == [1] and abs(form.constant) < self.least
        return wrap.op.name == "if" and is_near

    def wraps_in(self, loop: Op) -> dict[_Wrap, int]:
        """The wraps in an innermost loop whose dividends move by 1 or -1, each with its step."""
        if not is_dense_loop(loop) or not loop.attrs.get("independent"):
            return {}
        (body,), inside, steps = loop.blocks, defined_inside(loop), {}
        for wrap in filter(None, map(_as_wrap, body.ops)):
            terms, iv = self.forms[wrap.dividend].terms, body.arguments[0]
            is_window = wrap.op.name == "if" and bool(loop.results)  # the loop outside is split
            moving = inside.intersection([*terms, wrap.period, wrap.divisor])
            if moving == {iv} and abs(terms.get(iv, 0)) == 1 and not is_window:
                steps[wrap] = terms[iv]
        return {} if any(op.name in LOOPS for op in body.walk()) else steps

    def one_run(self, loop: Op, steps: dict[_Wrap, int], first: Value, *carried: Value) -> Values:
        """Builds the iterations from `first` up to the next wrap. Returns their end and results."""
        b, (body,) = self.builder, loop.blocks
        self.mapping[body.arguments[0]] = first
        for op in leading_to([wrap.op for wrap in steps], body):
            self.visit(op)
        starts = {wrap: self.new(wrap.op.result) for wrap in steps}
        lengths = [self.run_length(wrap, step) for wrap, step in steps.items()]
        end = b.add(first, b.combine("min", [b.sub(self.new(loop.operands[1]), first), *lengths]))

        def iteration(iv: Value, *carried: Value) -> Values:
            for wrap, start in starts.items():
                moved = b.cast(b.sub(iv, first), start.type.element)
                self.counted[wrap.op] = b.op("add" if steps[wrap] > 0 else "sub", start, moved)
            return self.inline(body, [iv, *carried])

        name = body.arguments[0].name
        results = b.for_(first, end, iteration, carried, name=name, **for_a_part(loop))
        self.counted.clear()
        return [end, *results]

    def run_length(self, wrap: _Wrap, step: int) -> Value:
        """For how many iterations a remainder only counts. In any doubt, that is 1."""
        b, olds = self.builder, (wrap.op.result, *wrap[1:])
        start, dividend, period, divisor = (b.cast(new, INDEX) for new in self.all_new(olds))
        is_near = b.op("below", b.add(dividend, _FAR), 2 * _FAR)
        is_usual = b.op("and", b.op("eq", period, divisor), b.op("below", period, _FAR))
        length = b.sub(period, start) if step > 0 else b.add(start, 1)
        return b.select(b.op("and", is_near, is_usual), b.op("max", length, 1), 1)
