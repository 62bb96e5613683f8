"""Lowers structured control flow: `parallel` to nested `for`, and then everything to blocks.

    r = parallel (i, j) init(s)             r = for i carrying a = s
      x = ...                       =>            t = for j carrying b = a
      reduce(x) {                                       x = ...
        block(p, q): yield p + q                        yield b + x
      }                                           yield t

    r = for i in a..b carrying s = x          jump test(a, x)
          yield f(i, s)             =>      test(i, s):
    use(r)                                    branch i < b, body, after(s)
                                            body:
                                              jump test(i + 1, f(i, s))
                                            after(r):
                                              use(r)

Blocks stay in program order, so a loop is a run of blocks whose last one jumps back to its first.
The branch of a loop keeps the loop's label, and that of a `for` is marked {counted}.
"""

from collections.abc import Sequence
from typing import Any

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Block, Function, Op, Value, block_like
from sparsenb.ir.places import step_operands
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import Range, initial_values, label_and_brief, loop_ranges


def parallel_to_for(function: Function) -> Function:
    return _ParallelToFor(Builder(function.name)).run(function)


def apply_reduce(
    rewriter: Rewriter, reduce: Op, totals: Sequence[Value], contributions: Sequence[Value]
) -> list[Value]:
    """Inlines the blocks of `reduce`, to combine each total with its contribution."""
    steps = step_operands(reduce.attrs.get("kinds", ()), totals, contributions)
    return [rewriter.inline(block, operands)[0] for block, operands in zip(reduce.blocks, steps)]


class _ParallelToFor(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name != "parallel":
            return super().rewrite(op)
        return self.nest(op, loop_ranges(op), [], self.all_new(initial_values(op)))

    def nest(
        self, op: Op, ranges: list[Range], ivs: list[Value], totals: Sequence[Value]
    ) -> list[Value]:
        if not ranges:
            (body,) = op.blocks
            return apply_reduce(self, body.terminator, totals, self.inline(body, ivs))
        outer, *inner = ranges
        attrs = {key: value for key, value in op.attrs.items() if key not in ("shares", "threads")}
        attrs.setdefault("independent", True)  # its iterations may still share vector lanes
        return self.builder.for_(
            self.new(outer.lower),
            self.new(outer.upper),
            lambda iv, *carried: self.nest(op, inner, [*ivs, iv], carried),
            totals,
            self.new(outer.step),
            outer.iv.name,
            **attrs,
        )


def to_blocks(function: Function) -> Function:
    return _ToBlocks(Builder(function.name)).run(function)


class _ToBlocks(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if not op.blocks:
            return super().rewrite(op)
        if op.name == "parallel":
            raise ValueError("parallel_to_for must run before to_blocks")
        after = block_like(op.results)
        {"for": self.lower_for, "while": self.lower_while, "if": self.lower_if}[op.name](op, after)
        self.start(after)
        return after.arguments

    def lower_for(self, op: Op, after: Block) -> None:
        lower, upper, step, *initial = self.all_new(op.operands)
        test, body = block_like(op.blocks[0].arguments), Block()
        iv, *carried = test.arguments
        self.jump(test, [lower, *initial])
        self.start(test)
        go = self.builder.op("lt", iv, upper)
        self.branch(go, body, after, carried, **label_and_brief(op), counted=True)
        self.start(body)
        yielded = self.inline(op.blocks[0], test.arguments)
        self.jump(test, [self.builder.add(iv, step), *yielded])

    def lower_while(self, op: Op, after: Block) -> None:
        test, body = (block_like(block.arguments) for block in op.blocks)
        self.jump(test, self.all_new(op.operands))
        self.start(test)
        go, *passed = self.inline(op.blocks[0], test.arguments)
        self.branch(go, body, after, [*passed, *passed], **label_and_brief(op))
        self.start(body)
        self.jump(test, self.inline(op.blocks[1], body.arguments))

    def lower_if(self, op: Op, after: Block) -> None:
        then, otherwise = op.blocks
        sides = {Block(): then}
        if op.results or len(otherwise.ops) > 1:
            sides[Block()] = otherwise
        first, second, *_ = *sides, after
        self.branch(self.new(op.operands[0]), first, second, [], **op.attrs)
        for block, old in sides.items():
            self.start(block)
            self.jump(after, self.inline(old, []))

    def start(self, block: Block) -> None:
        self.builder.function.blocks.append(block)
        self.builder.block = block

    def jump(self, target: Block, arguments: Sequence[Value]) -> None:
        self.builder.emit("jump", arguments, target=target)

    def branch(
        self, go: Value, then: Block, otherwise: Block, arguments: Sequence[Value], **attrs: Any
    ) -> None:
        op = self.builder.emit("branch", [go, *arguments], targets=(then, otherwise))
        op.attrs.update(attrs)
