"""Values, operations, blocks and functions. `opcodes` lists the operations."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sparsenb.ir.types import Type
from sparsenb.support.records import record
from sparsenb.support.source import Span


@record
class Origin:
    """Where an operation comes from, so that views can link it to terms and lattice points.

    `point` is the innermost lattice point whose loop or case holds the operation: an index, and
    the accesses, such as "A(i,j)", that have an entry there. `tensor` is the one it touches.
    `housekeeping` names the chore that it is part of, such as "fill" or "count", if any.
    It `is_rare` if it runs only to compute an element again.
    """

    span: Span | None = None
    point: tuple[str, tuple[str, ...]] | None = None
    tensor: str = ""
    housekeeping: str = ""
    is_rare: bool = False


@record(eq=False)
class LoopLabel:
    """The identity of a loop that users see, kept in its `label` attribute through every pass.

    `driver` says in words what it runs over. `dense` is false when a sparse level drives it.
    Housekeeping loops have no label.
    """

    indices: tuple[str, ...]
    driver: str = ""
    dense: bool = True
    steps: tuple[int, ...] = (1,)
    tile: bool = False


@dataclass(eq=False, slots=True)
class Value:
    """The result of `op`, or a block's argument. `name` is a hint for printers, not unique."""

    type: Type
    name: str = ""
    op: Op | None = field(default=None, repr=False)

    @property
    def constant(self) -> Any:
        """The NumPy scalar that this value always is, in every lane, or None."""
        return self.op.attrs["value"] if self.op and self.op.name == "constant" else None


@dataclass(eq=False, slots=True)
class Op:
    name: str
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list, repr=False)
    origin: Origin = field(default=Origin(), repr=False)

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    @property
    def label(self) -> LoopLabel | None:
        return self.attrs.get("label")

    def walk(self) -> Iterator[Op]:
        """This operation and all those inside it, in program order."""
        yield self
        for block in self.blocks:
            yield from block.walk()


@dataclass(eq=False, slots=True)
class Block:
    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list, repr=False)

    @property
    def terminator(self) -> Op:
        return self.ops[-1]

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            if op.blocks:
                yield from op.walk()
            else:
                yield op


@dataclass(eq=False)
class Function:
    """A function. It has one block while control flow is structured, and many once lowered."""

    name: str
    blocks: list[Block]

    @property
    def entry(self) -> Block:
        return self.blocks[0]

    @property
    def arguments(self) -> list[Value]:
        return self.entry.arguments

    def walk(self) -> Iterator[Op]:
        for block in self.blocks:
            yield from block.walk()


def defined_inside(op: Op) -> set[Value]:
    """The values that the blocks of `op` define, at any depth."""
    inside: set[Value] = set()
    for inner in op.walk():
        inside.update(inner.results if inner is not op else ())
        for block in inner.blocks:
            inside.update(block.arguments)
    return inside


def users(scope: Op | Block | Function) -> dict[Value, list[Op]]:
    """For each value, the operations in `scope` that use it, once for each use."""
    found: dict[Value, list[Op]] = {}
    for op in scope.walk():
        for operand in op.operands:
            found.setdefault(operand, []).append(op)
    return found


def block_like(values: Iterable[Value]) -> Block:
    """An empty block whose arguments have the types and names of these values."""
    return Block([Value(value.type, value.name) for value in values])
