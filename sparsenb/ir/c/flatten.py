"""Makes every array a plain pointer, as C has them.

    f(A: memref<?x?xf64>)                 f(A: memref<?xf64>, A.size0, A.size1)
      n = dim(A, 0)               =>        n = A.size0
      x = A[i, j]                           x = A[i * A.size1 + j]

It also leaves out what a C compiler would warn of: comparisons whose outcome the types decide,
values that nothing uses, and arguments that nothing reads.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.opcodes import COMPARISONS
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import F64, INDEX, MemRef
from sparsenb.support.operators import OPERATORS

_MOST_ELEMENTS = 2.0**56


class Slot(NamedTuple):
    """Which of the old function's arguments or results a new one is, or is the size of."""

    position: int
    role: Literal["value", "size", "stride"] = "value"
    axis: int = 0


@dataclass
class FlatFunction:
    """A function on pointers. `wrapping` holds the integers whose arithmetic may overflow."""

    function: Function
    arguments: dict[Value, Slot]
    results: list[Slot]
    wrapping: set[Value]


def flatten(
    function: Function, may_wrap: Callable[[Value], bool], sized: Collection[int]
) -> FlatFunction:
    """Flattens a function, which then also returns the sizes of its results at `sized`."""
    return _Flattener(function.name, may_wrap).flatten(function, sized)


class _Flattener(Rewriter):
    def __init__(self, name: str, may_wrap: Callable[[Value], bool]) -> None:
        super().__init__(Builder(name))
        self.may_wrap = may_wrap
        self.sizes: dict[Value, list[Value]] = {}
        self.strides: dict[Value, list[Value]] = {}
        self.wrapping: set[Value] = set()

    def flatten(self, function: Function, sized: Collection[int]) -> FlatFunction:
        arguments: dict[Value, Slot] = {}
        for position, old in enumerate(function.arguments):
            arguments |= self.declare(position, old)
        own = [value for value, slot in arguments.items() if slot.role == "value"]
        results: dict[Slot, Value] = {}
        for position, value in enumerate(self.inline(function.entry, own)):
            results[Slot(position)] = value
            for axis, size in enumerate(self.sizes.get(value, ()) if position in sized else ()):
                results[Slot(position, "size", axis)] = size
        flat = self.builder.finish(*results.values())
        return FlatFunction(flat, arguments, list(results), self.wrapping)

    def declare(self, position: int, old: Value) -> dict[Value, Slot]:
        b, type = self.builder, old.type
        if not isinstance(type, MemRef):
            return {b.argument(type, old.name): Slot(position)}
        array = b.argument(MemRef(type.element), old.name)
        slots = {array: Slot(position)}

        def numbers(role: Literal["size", "stride"]) -> list[Value]:
            made = [b.argument(INDEX, f"{old.name}.{role}{axis}") for axis in range(type.rank)]
            slots.update({value: Slot(position, role, axis) for axis, value in enumerate(made)})
            return made

        self.sizes[array] = numbers("size")
        if type.strided:
            self.strides[array] = numbers("stride")
        return slots

    def rewrite(self, op: Op) -> Sequence[Value]:
        b = self.builder
        match op.name, self.all_new(op.operands):
            case "dim", [array]:
                return [self.sizes[array][op.attrs["axis"]]]
            case "load", [array, *subscripts]:
                return [b.load(array, self.offset(array, subscripts))]
            case "store", [value, array, *subscripts]:
                b.store(value, array, self.offset(array, subscripts))
                return []
            case "copy", [source, target]:
                count = b.combine("mul", self.sizes[source])
                b.for_(0, count, lambda n: b.store(b.load(source, n), target, n), name="n")
                return []
            case "alloc", sizes:
                return [self.allocate(op.result, sizes)]
            case "select", [condition, one, other] if one in self.sizes:
                chosen = b.select(condition, one, other)
                pairs = zip(self.sizes[one], self.sizes[other])
                self.sizes[chosen] = [b.select(condition, *pair) for pair in pairs]
                return [chosen]
            case "add", [left, right] if self.is_subtraction(op):
                return [b.sub(left, -int(right.constant))]
            case name, [left, right] if name in COMPARISONS:
                if (outcome := _decided(name, left, right)) is not None:
                    return [b.truth(outcome)]
            case "assert", [holds, *_] if holds.constant:
                return []
            case "yield", values:
                b.emit("yield", [n for v in values for n in (v, *self.sizes.get(v, ()))])
                return []
            case "if", _ if any(isinstance(result.type, MemRef) for result in op.results):
                return self.choose_arrays(op)
        results = super().rewrite(op)
        self.wrapping.update(new for old, new in zip(op.results, results) if self.may_wrap(old))
        return results

    def choose_arrays(self, op: Op) -> list[Value]:
        """Copies an `if`, whose sides yield each array's sizes after it."""
        blocks = [self.copy_block(block) for block in op.blocks]
        types = [value.type for value in blocks[0].terminator.operands]
        made = iter(self.builder.emit("if", self.all_new(op.operands), types, blocks).results)
        results = []
        for old in op.results:
            results.append(next(made))
            if isinstance(old.type, MemRef):
                self.sizes[results[-1]] = [next(made) for _ in range(old.type.rank)]
        return results

    def is_subtraction(self, add: Op) -> bool:
        """Whether it reads better as one, like `n + -1`."""
        is_plain = add.result.type == INDEX and not self.may_wrap(add.result)
        return is_plain and -(2**62) < (add.operands[1].constant or 0) < 0

    def offset(self, array: Value, subscripts: Sequence[Value]) -> Value:
        b = self.builder
        if array in self.strides:
            return b.combine("add", list(map(b.mul, subscripts, self.strides[array])))
        offset, *others = subscripts
        for size, subscript in zip(self.sizes[array][1:], others):
            offset = b.add(b.mul(offset, size), subscript)
        return offset

    def allocate(self, old: Value, sizes: list[Value]) -> Value:
        b = self.builder
        if sizes[1:]:  # their product may pass 2⁶³
            roughly = b.combine("mul", [b.cast(size, F64) for size in sizes])
            b.require(b.op("lt", roughly, _MOST_ELEMENTS), fits_in_memory(old), MemoryError)
        array = b.alloc(old.type.element, [b.combine("mul", sizes)], old.name)
        self.sizes[array] = [named(size, f"{old.name}.size{n}") for n, size in enumerate(sizes)]
        return array


def fits_in_memory(array: Value) -> str:
    return f"{array.name or 'an array'} fits in memory"


def _decided(name: str, left: Value, right: Value) -> bool | None:
    """The outcome of comparing two integers, if it is the same for all that their types hold."""
    if left.type.element.kind not in "biu":
        return None
    if left is right:
        return name in ("eq", "le", "ge")
    (a, b), (c, d) = _limits(left), _limits(right)
    if name in ("eq", "ne"):
        return name == "ne" if b < c or d < a else None
    if name == "below" and c == d == 0:
        return False
    if name == "below" and min(a, c) < 0:
        return None
    compare = OPERATORS["lt" if name == "below" else name].function
    outcomes = {bool(compare(x, y, dtype=object)) for x, y in ((a, d), (b, c))}
    return outcomes.pop() if len(outcomes) == 1 else None


def _limits(value: Value) -> tuple[int, int]:
    """The least and greatest value of an integer's type, before any widening."""
    if value.constant is not None:
        return int(value.constant), int(value.constant)
    dtype = value.type.element.dtype
    while value.op and value.op.name == "cast":
        (value,) = value.op.operands
        if not np.can_cast(value.type.element.dtype, dtype):
            break
        dtype = value.type.element.dtype
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
