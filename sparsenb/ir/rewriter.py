"""The base class of passes, which copies a function and replaces some of its operations."""

from collections.abc import Iterable, Sequence

from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Block, Function, Op, Value, block_like
from sparsenb.support.decisions import Decision
from sparsenb.support.stack import recursive


class Rewriter:
    """Copies a function. A pass overrides `rewrite`, and leaves the old function as it is."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.mapping: dict[Value, Value] = {}

    def run(self, function: Function) -> Function:
        arguments = [self.builder.argument(old.type, old.name) for old in function.arguments]
        return self.builder.finish(*self.inline(function.entry, arguments))

    def rewrite(self, op: Op) -> Sequence[Value]:
        """Builds what replaces `op`, and returns what replaces its results."""
        return self.copy(op).results

    def new(self, old: Value) -> Value:
        """The new function's value for one of the old function."""
        if old.constant is not None:
            return self.builder.constant(old.constant, old.type)
        return self.mapping[old]

    def all_new(self, olds: Iterable[Value]) -> list[Value]:
        return [self.new(old) for old in olds]

    def visit(self, op: Op) -> None:
        """Rewrites an operation, and records what replaces its results."""
        if op.name == "constant":
            return
        outer, self.builder.origin = self.builder.origin, op.origin
        for old, new in zip(op.results, self.rewrite(op)):
            self.mapping[old] = named(new, old.name)
        self.builder.origin = outer

    @recursive
    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """Rewrites a block at the builder's place, and returns its terminator's operands."""
        self.mapping.update(zip(block.arguments, arguments))
        for op in block.ops[:-1]:
            self.visit(op)
        return self.all_new(block.terminator.operands)

    def copy(self, op: Op) -> Op:
        """The same operation on the new values, with its blocks rewritten."""
        operands = self.all_new(op.operands)
        blocks = [self.copy_block(block) for block in op.blocks]
        types = [result.type for result in op.results]
        copied = self.builder.emit(op.name, operands, types, blocks)
        copied.attrs.update(op.attrs)
        return copied

    @recursive
    def copy_block(self, block: Block) -> Block:
        fresh = self.empty_block(block)
        self.mapping.update(zip(block.arguments, fresh.arguments))
        with self.builder.inside(fresh):
            for op in block.ops:
                self.visit(op)
        return fresh

    def empty_block(self, block: Block) -> Block:
        """The block that a copy starts from. A pass may give its arguments other types."""
        return block_like(block.arguments)


class DecidingRewriter(Rewriter):
    """A pass that says what it did, for the views to show."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.decisions: list[Decision] = []

    @classmethod
    def apply(cls, function: Function) -> tuple[Function, list[Decision]]:
        return cls(Builder(function.name)).decided(function)

    def decided(self, function: Function) -> tuple[Function, list[Decision]]:
        """The new function, and the decisions that went into it."""
        return self.run(function), self.decisions

    def decide(
        self, topic: str, loop: Op, outcome: str, reason: str, evidence: object = None
    ) -> None:
        """Records a decision about a loop, unless it is housekeeping, which users do not see."""
        if loop.label:
            self.decisions.append(Decision(topic, loop.label, outcome, reason, evidence))
