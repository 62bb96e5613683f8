"""Register blocking: one pass of a loop's body fills several vector registers.

The last of them may overlap the one before, so a row of any length needs no mask:

    10 iterations, in registers of 4 lanes:      0..3    4..7    6..9

Lanes that repeat an iteration load and store in step with it, so they write the same values. Loops
inside the body are shared, and carry a value for each register.
"""

from collections import ChainMap
from collections.abc import Sequence
from functools import reduce

from sparsenb.analysis.lanes import Uniformity, subscripts_of
from sparsenb.ir.builder import Builder, Values, named
from sparsenb.ir.core import Block, Op, Value
from sparsenb.ir.places import step_operands
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import I32, I64, Vector
from sparsenb.transforms.vector.widen import Widener, broadcast, iota


class RegisterBlock(Widener):
    """Builds a body once for each register, an operation at a time. It must gather nothing.

    `starts` says how many iterations each register is ahead of the first.
    """

    def __init__(self, outer: Rewriter, lanes: Uniformity, width: int, starts: Values) -> None:
        super().__init__(outer, lanes, width, None)
        self.starts = starts
        self.others = [Widener(outer, lanes, width, None) for _ in starts]
        for register in self.others:
            register.mapping = ChainMap({}, self.mapping)  # type: ignore[assignment]

    @property
    def registers(self) -> Sequence[Widener]:
        return self.others

    def body(self, first: Value, carried: Values) -> list[Value]:
        """Builds the iterations from `first` on. A lane that repeats one adds to no total."""
        b = self.builder
        self.inline(self.lanes.body, [*(b.add(first, start) for start in self.starts), *carried])
        yielded = self.lanes.body.terminator.operands
        totals = self.widened_like(yielded, self.lanes.body.arguments[1:])
        return [
            self.if_fresh(number % len(self.starts), new, old)
            for number, (new, old) in enumerate(zip(totals, carried))
        ]

    def if_fresh(self, number: int, new: Value, old: Value) -> Value:
        """`new` in those of a register's lanes that no earlier register covers, and else `old`."""
        b, start = self.builder, self.starts[number]
        if start.constant == number * self.width:
            return new
        counter = I64 if self.lanes.widest == 8 else I32
        repeated = broadcast(b, b.cast(b.sub(number * self.width, start), counter), self.width)
        return b.select(b.op("ge", iota(b, self.width, counter), repeated), new, old)

    @staticmethod
    def overlapping_starts(b: Builder, width: int, count: Value, least: int, most: int) -> Values:
        """Where the registers start that cover `count` iterations, which fill at least one."""
        last = b.sub(count, width)
        return [
            b.constant(start) if start + width <= least else b.op("min", last, start)
            for start in range(0, most, width)
        ]

    def identities(self, kinds: Sequence[str], totals: Values) -> list[Value]:
        """What each register's partial results start from."""
        b, initial = self.builder, []
        for kind, total in zip(kinds, totals):
            first = b.identity(kind, Vector(total.type.element, self.width))
            # Adding to -0.0 changes nothing, so LLVM leaves that addition out.
            is_float_sum = kind == "add" and total.type.element.kind == "f"
            other = b.constant(-0.0, first.type) if is_float_sum else first
            initial += [first, *[other] * (len(self.starts) - 1)]
        return initial

    def combined(self, kinds: Sequence[str], partials: Values) -> Values:
        """One vector for each total, from those of all the registers, which are joined in pairs."""

        def join(left: Values, right: Values) -> Values:
            steps = zip(kinds, step_operands(kinds, left, right))
            return [self.builder.op(kind, *operands) for kind, operands in steps]

        count = len(self.starts)
        level = [partials[number::count] for number in range(count)]
        while len(level) > 1:
            level = [reduce(join, level[at : at + 2]) for at in range(0, len(level), 2)]
        return level[0]

    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        self.bind(block.arguments, arguments)
        for op in block.ops[:-1]:
            self.visit(op)
        return []

    def visit(self, op: Op) -> None:
        if op.blocks:
            with self.builder.at(**vars(op.origin)):
                self.bind(op.results, self.rewrite(op))
        elif not self.lanes.varies(*op.operands):
            super().visit(op)
        elif op.name == "prefetch" and self.lanes.is_contiguous(subscripts_of(op)):
            with self.builder.at(**vars(op.origin)):
                last = self.builder.add(self.starts[-1], self.width - 1)
                self.registers[0].prefetch(op, len(self.starts) * self.width, last)
        else:
            for register in self.registers:
                register.visit(op)

    def bind(self, olds: Values, news: Values) -> None:
        """Records what replaces each value: one for each register if it varies, and else one."""
        following = iter(news)
        for old in olds:
            for holder in self.registers if self.is_wide(old) else [self]:
                holder.mapping[old] = named(next(following), old.name)
