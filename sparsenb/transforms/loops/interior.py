"""Index-set splitting at an array's boundary, so that the iterations inside it test nothing.

    for j in 0..n:                            for j in 0..1:  as before
      v[j] = u[j-1] if 0 <= j-1 < n else 0    for j in 1..n:  v[j] = u[j-1]

The iterations keep their order. The middle loop can then go on vector lanes like any other.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from sparsenb.analysis.affine.linear import Forms, Linear
from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value, defined_inside
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import for_a_part, is_unit_for
from sparsenb.ir.types import INDEX
from sparsenb.support.decisions import Decision

_WHY = "The iterations that stay inside every padded array have a loop of their own, with no tests."


def split_off_interiors(function: Function) -> tuple[Function, list[Decision]]:
    if not any(map(_is_test, function.walk())):
        return function, []
    return _Splitter(function).decided(function)


def _is_test(op: Op) -> bool:
    return "boundary" in op.attrs


def _used(loop: Op) -> Iterator[Value]:
    return (operand for op in loop.walk() for operand in op.operands)


def _conjuncts(value: Value) -> list[Op]:
    """The operations whose results a value joins with `and`, or else its own."""
    if value.op and value.op.name == "and":
        return [op for operand in value.op.operands for op in _conjuncts(operand)]
    return [value.op or Op("argument")]


class _Splitter(DecidingRewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(Builder(function.name))
        # Sizes were refused if a padded subscript could overflow.
        self.forms = Forms(function, lambda value: value.type == INDEX)
        self.loops = {op.blocks[0].arguments[0]: op for op in function.walk() if op.name == "for"}
        self.passing: set[Value] = set()  # the tests that hold in the loop being built

    def new(self, old: Value) -> Value:
        return self.builder.truth(True) if old in self.passing else super().new(old)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not self.is_split(op) or any(map(self.is_split, op.blocks[0].walk())):
            return super().rewrite(op)
        b, (lower, upper, _, *carried) = self.builder, self.all_new(op.operands)
        tests = self.tests_of(op)
        firsts, ends = zip(*(self.inside_range(test, op) for test in tests))
        first = b.op("min", b.combine("max", [lower, *firsts]), b.op("max", lower, upper))
        end = b.op("max", b.combine("min", [upper, *ends]), first)
        self.decide("boundary", op, "split", _WHY)
        before = self.part(op, lower, first, carried)
        self.passing = {value for value in _used(op) if set(tests).issuperset(_conjuncts(value))}
        inside = self.part(op, first, end, before, **for_a_part(op))
        self.passing = set()
        return self.part(op, end, upper, inside)

    def part(self, loop: Op, lower: Value, upper: Value, carried: Values, **attrs: Any) -> Values:
        """Builds some of a loop's iterations. With no attributes, later passes leave it alone."""
        block, types = self.copy_block(loop.blocks[0]), [value.type for value in carried]
        for inner in () if attrs else block.walk():
            inner.attrs.pop("label", None)
        operands = [lower, upper, self.builder.constant(1), *carried]
        return self.builder.emit("for", operands, types, [block], **attrs).results

    def is_split(self, loop: Op) -> bool:
        return is_unit_for(loop) and any(self.owner(test) is loop for test in self.tests_of(loop))

    def tests_of(self, loop: Op) -> list[Op]:
        """The tests that splitting this loop would settle, those made before it included."""
        tests = dict.fromkeys(op for v in _used(loop) for op in _conjuncts(v) if _is_test(op))
        inside = defined_inside(loop) if tests else set()
        return [test for test in tests if inside.isdisjoint(self.needs(test, loop, inside))]

    def owner(self, test: Op) -> Op | None:
        """The loop to split for a test: the innermost that it varies with, windows aside."""
        atoms = self.forms[test.operands[0]].terms
        loops = [loop for variable, loop in self.loops.items() if variable in atoms]
        return next(reversed([loop for loop in loops if not loop.results] or loops), None)

    def needs(self, test: Op, loop: Op, inside: set[Value]) -> list[Value]:
        """The values from which `inside_range` is worked out."""
        needed = [test.operands[1]]
        for atom in self.forms[test.operands[0]].terms:
            if self.loops.get(atom) is not loop:
                is_inner = atom in self.loops and atom in inside
                needed += self.loops[atom].operands[:2] if is_inner else [atom]
        return needed

    def inside_range(self, test: Op, loop: Op) -> tuple[Value, Value]:
        """The iterations in which `0 <= place < size`, whatever the loops inside them do."""
        b, variable = self.builder, loop.blocks[0].arguments[0]
        place, size = self.forms[test.operands[0]], test.operands[1]
        if place.terms.get(variable, 0) < 0:  # counted from the far end, it goes up
            place = Linear({size: 1}) - 1 - place
        step, rest = place.terms.get(variable, 0), place.substitute(variable, Linear())
        least, greatest = self.extreme(rest, loop, -1), self.extreme(rest, loop, 1)
        room = b.sub(b.sub(self.new(size), 1), greatest)
        if not step:  # all of them, or none
            lower, upper = self.all_new(loop.operands[:2])
            return lower, b.select(b.op("ge", b.op("min", least, room), 0), upper, lower)
        divisor = b.constant(step)
        before, last = (arithmetic.apply(b, "floordiv", [n, divisor]) for n in (least, room))
        return b.sub(0, before), b.add(last, 1)

    def extreme(self, form: Linear, loop: Op, sign: int) -> Value:
        """Builds the greatest value of a form over the loops inside `loop`, or the least."""
        b, inside = self.builder, defined_inside(loop)
        total = b.constant(form.constant)
        for atom, factor in form.terms.items():
            if atom in inside:
                lower, upper = self.all_new(self.loops[atom].operands[:2])
                value = b.sub(upper, 1) if factor * sign > 0 else lower
            else:
                value = b.cast(self.new(atom), INDEX)
            total = b.add(total, b.mul(value, factor))
        return total
