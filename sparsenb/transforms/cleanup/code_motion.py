"""Common subexpression elimination and loop-invariant code motion, done as the IR is built.

    for j:                            t = i * n
      a[i * n + j] = i * n            for j:
                                        a[t + j] = t

A loop is appended to its block only once its body is built. So whatever is appended to that
block in the meantime comes before the loop.

Code sinking goes the other way: a slow call moves into the one branch that uses it.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Block, Function, Op, Value, block_like, users
from sparsenb.ir.opcodes import LIBRARY_MATH, PURE, READS
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import Type

_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "eq", "ne"})


@dataclass
class _OpenBlock:
    """A block under construction, and the operations in it that can be used again."""

    block: Block
    is_loop: bool
    available: dict[Hashable, Op] = field(default_factory=dict)


class HoistingBuilder(Builder):
    """Reuses an equal operation if there is one, and emits a new one outside all loops it can."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.read_only: set[Value] = set()
        self._scopes = [_OpenBlock(self.block, is_loop=False)]
        self._depths: dict[Value, int] = {}  # 0 if absent, as for constants and arguments

    @contextmanager
    def inside(self, block: Block, is_loop: bool = False) -> Iterator[Block]:
        self._depths.update(dict.fromkeys(block.arguments, len(self._scopes)))
        self._scopes.append(_OpenBlock(block, is_loop))
        outer, self.block = self.block, block
        yield block
        self.block = outer
        self._scopes.pop()

    def is_visible(self, value: Value) -> bool:
        """Whether a value that the last finished block used was defined outside that block."""
        return self._depths.get(value, 0) < len(self._scopes)

    def emit(
        self,
        name: str,
        operands: Values = (),
        types: Sequence[Type] = (),
        blocks: Sequence[Block] = (),
        **attrs: Any,
    ) -> Op:
        depth = len(self._scopes) - 1
        key = None
        if name in PURE or (name in READS and operands[0] in self.read_only):
            inputs = frozenset(operands) if name in _COMMUTATIVE else tuple(operands)
            key = name, inputs, types[0], repr(attrs) if attrs else ""
            ready = max([self._depths.get(operand, 0) for operand in operands], default=0)
            for scope in self._scopes[ready:]:
                if key in scope.available:
                    return scope.available[key]
            if name in PURE and not _may_trap(name, operands):
                depth = next((d for d in range(ready, depth) if self._scopes[d + 1].is_loop), depth)
        here, self.block = self.block, self._scopes[depth].block
        op = super().emit(name, operands, types, blocks, **attrs)
        self.block = here
        for result in op.results:
            self._depths[result] = depth
        if key:
            self._scopes[depth].available[key] = op
        return op


class HoistingRewriter(Rewriter):
    """A rewriter that builds with a `HoistingBuilder`."""

    builder: HoistingBuilder

    def __init__(self, name: str) -> None:
        super().__init__(HoistingBuilder(name))

    def rewrite_block(self, block: Block, is_loop: bool) -> Block:
        fresh = block_like(block.arguments)
        self.mapping.update(zip(block.arguments, fresh.arguments))
        with self.builder.inside(fresh, is_loop):
            for op in block.ops:
                self.visit(op)
        return fresh


def _may_trap(name: str, operands: Values) -> bool:
    """Whether the operation can trap. One that can must stay under its guards, loops included."""
    return name in ("div", "rem") and operands[0].type.element.kind != "f"


def sink_slow_calls(function: Function) -> None:
    """Moves calls such as `pow`, in place, under the `if` whose first branch alone needs them."""
    for block in [block for op in function.walk() for block in op.blocks]:
        if any(op.name in LIBRARY_MATH for op in block.ops):
            for branching in [op for op in block.ops if op.name == "if"]:
                _sink(block, branching.blocks[0])


def _sink(block: Block, branch: Block) -> None:
    uses, inside, moved = users(block), set(branch.walk()), list[Op]()
    for op in reversed(block.ops):
        if op.name in PURE and inside.issuperset(uses.get(op.result) or [op]):
            inside.add(op)
            moved.insert(0, op)
    if any(op.name in LIBRARY_MATH for op in moved):
        block.ops[:] = [op for op in block.ops if op not in inside]
        branch.ops[:0] = moved
