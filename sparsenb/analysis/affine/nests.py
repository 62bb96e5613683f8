"""The array accesses, sizes and linear subscripts of a user's loop nest."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from sparsenb.analysis.affine.intervals import Intervals
from sparsenb.analysis.affine.linear import Forms
from sparsenb.ir.core import Block, Function, Op, Value
from sparsenb.ir.opcodes import PURE
from sparsenb.ir.types import INDEX

Path = tuple[tuple[Op, Block], ...]  # the loops and branches around a place, outermost first


class ArrayAccess(NamedTuple):
    op: Op
    path: Path

    @property
    def writes(self) -> bool:
        return self.op.name == "store"

    @property
    def array(self) -> Value:
        return self.op.operands[self.writes]

    @property
    def subscripts(self) -> list[Value]:
        return self.op.operands[self.writes + 1 :]


def accesses(block: Block, path: Path = ()) -> Iterator[ArrayAccess]:
    for op in block.ops:
        if op.name in ("load", "store"):
            yield ArrayAccess(op, path)
        for inner in op.blocks:
            yield from accesses(inner, (*path, (op, inner)))


def array_sizes(function: Function) -> dict[tuple[Value, int], Value]:
    """The value of each array's size, by array and axis. All are read before the first loop."""
    dims = (op for op in function.entry.ops if op.name == "dim")
    return {(op.operands[0], op.attrs["axis"]): op.result for op in dims}


def parameter_name(value: Value) -> str:
    """How the source would spell an argument, or the size of an array."""
    if value.op and value.op.name == "dim":
        return f"{value.op.operands[0].name}.shape[{value.op.attrs['axis']}]"
    return value.name


class Nests:
    """The facts about a user's function that dependence analysis starts from.

    Python's integers, of type index, raise where they would wrap. With `wraps` they are MLIR's.
    """

    def __init__(
        self, function: Function, large: Collection[str] = (), wraps: bool = False
    ) -> None:
        self.function, self.wraps = function, wraps
        self.intervals = Intervals(function, large)
        self.forms = Forms(function, self.is_exact)
        self.accesses = list(accesses(function.entry))
        self.sizes = array_sizes(function)

    def is_exact(self, value: Value) -> bool:
        """Whether an integer operation's result is the true one, in any run that goes on."""
        return value in self.intervals.exact or (not self.wraps and _is_checked(value))

    def inside(self, loop: Op) -> list[ArrayAccess]:
        """A loop's accesses, but for those to arrays that are each iteration's own."""
        found = (access for access in self.accesses if (loop, loop.blocks[0]) in access.path)
        return [a for a in found if a.array.name not in loop.attrs.get("private", ())]


def _is_checked(value: Value) -> bool:
    return value.type == INDEX and value.op is not None and value.op.name != "cast"


def loop_variable(loop: Op) -> Value:
    """The source's variable, which a loop that may count down computes from its counter."""
    body = loop.blocks[0]
    computed = (op.result for op in body.ops if op.attrs.get("loop_variable"))
    return next(computed, body.arguments[0])


def varying_in(loop: Op) -> set[Value]:
    """The values that may differ between two iterations, or within one."""
    varying = {op.operands[1] for op in loop.walk() if op.name == "store"}
    for op in loop.walk():
        for block in op.blocks:
            varying.update(block.arguments)
        if not (op.name in PURE or op.name == "load") or varying.intersection(op.operands):
            varying.update(op.results)
    return varying
