"""Builds IR. Loop bodies are Python functions, so carried values are never threaded by hand."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparsenb.ir.core import Block, Function, Op, Origin, Value, block_like
from sparsenb.ir.opcodes import COMPARISONS
from sparsenb.ir.types import BOOL, INDEX, MemRef, Scalar, Type, with_element
from sparsenb.support.operators import OPERATORS

Values = Sequence[Value]
Operand = Value | int | float  # a Python number takes the type of the values beside it
_EXACT = frozenset(
    {"add", "sub", "mul", "neg", "min", "max", "and", "or", "xor"}
    | {"eq", "ne", "lt", "le", "gt", "ge"}
)


class Builder:
    """Appends operations to `block`, folding those whose result is already known."""

    def __init__(self, name: str) -> None:
        self.function = Function(name, [Block()])
        self.block = self.function.entry
        self.origin = Origin()
        self._constants: dict[tuple[Type, bytes], Value] = {}

    def argument(self, type: Type, name: str) -> Value:
        self.function.arguments.append(Value(type, name))
        return self.function.arguments[-1]

    def finish(self, *results: Value) -> Function:
        self.emit("return", results)
        return self.function

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        yield block
        self.block = outer

    @contextmanager
    def at(self, **changes: Any) -> Iterator[None]:
        """Changes fields of the origin that new operations get."""
        outer, self.origin = self.origin, replace(self.origin, **changes)
        yield
        self.origin = outer

    def emit(
        self,
        name: str,
        operands: Values = (),
        types: Sequence[Type] = (),
        blocks: Sequence[Block] = (),
        **attrs: Any,
    ) -> Op:
        op = Op(name, list(operands), [], attrs, list(blocks), self.origin)
        op.results = [Value(type, "", op) for type in types]
        self.block.ops.append(op)
        return op

    # Arithmetic

    def constant(self, number: Any, type: Type = INDEX) -> Value:
        value = np.asarray(number).astype(type.element.dtype)[()]
        key = type, value.tobytes()
        if key not in self._constants:
            op = Op("constant", attrs={"value": value})
            op.results = [Value(type, "", op)]
            self.function.entry.ops.insert(len(self._constants), op)
            self._constants[key] = op.result
        return self._constants[key]

    def truth(self, holds: bool) -> Value:
        return self.constant(holds, BOOL)

    def identity(self, kind: str, type: Type) -> Value:
        """What a reduction by the operator `kind` starts from."""
        return self.constant(OPERATORS[kind].identity(type.element.dtype), type)

    def coerce(self, operand: Operand, type: Type = INDEX) -> Value:
        return operand if isinstance(operand, Value) else self.constant(operand, type)

    def op(self, name: str, *operands: Operand) -> Value:
        """An elementwise operation whose result has its operands' type, or is a comparison."""
        type = next((operand.type for operand in operands if isinstance(operand, Value)), INDEX)
        values = [self.coerce(operand, type) for operand in operands]
        return self.pure(name, values, with_element(type, BOOL) if name in COMPARISONS else type)

    def pure(self, name: str, operands: Values, type: Type) -> Value:
        """Builds an operation without effects, or returns what it folds to."""
        known = fold(name, operands, type)
        if known is None:
            return self.emit(name, operands, [type]).result
        return known if isinstance(known, Value) else self.constant(known, type)

    def add(self, left: Operand, right: Operand) -> Value:
        return self.op("add", left, right)

    def sub(self, left: Operand, right: Operand) -> Value:
        return self.op("sub", left, right)

    def mul(self, left: Operand, right: Operand) -> Value:
        return self.op("mul", left, right)

    def combine(self, name: str, values: Values) -> Value:
        """`values[0] op values[1] op ...`, from the left."""
        total, *others = values
        for value in others:
            total = self.op(name, total, value)
        return total

    def negate(self, condition: Value) -> Value:
        return self.op("xor", condition, True)

    def select(self, condition: Value, then: Operand, otherwise: Operand) -> Value:
        type = next((side.type for side in (then, otherwise) if isinstance(side, Value)), INDEX)
        sides = self.coerce(then, type), self.coerce(otherwise, type)
        return self.pure("select", [condition, *sides], type)

    def cast(self, value: Value, element: Scalar) -> Value:
        """Converts between real types. `arithmetic.convert` also handles complex ones."""
        return self.pure("cast", [value], with_element(value.type, element))

    # Memory

    def alloc(self, element: Scalar, sizes: Sequence[Operand], name: str, **attrs: Any) -> Value:
        operands = [self.coerce(size) for size in sizes]
        op = self.emit("alloc", operands, [MemRef(element, len(sizes))], **attrs)
        return named(op.result, name)

    def dim(self, memref: Value, axis: int = 0) -> Value:
        return self.emit("dim", [memref], [INDEX], axis=axis).result

    def load(self, memref: Value, *subscripts: Operand, **attrs: Any) -> Value:
        operands = [memref, *map(self.coerce, subscripts)]
        return self.emit("load", operands, [memref.type.element], **attrs).result

    def store(self, value: Operand, memref: Value, *subscripts: Operand, **attrs: Any) -> None:
        stored = self.coerce(value, memref.type.element)
        self.emit("store", [stored, memref, *map(self.coerce, subscripts)], **attrs)

    def require(
        self, condition: Value, message: str, error: Callable[..., Exception], *details: Value
    ) -> None:
        """Builds an assertion, unless the condition is known to hold."""
        if not condition.constant:
            self.emit("assert", [condition, *details], message=message, error=error)

    # Threads

    def threads(self) -> Value:
        return self.emit("threads", (), [INDEX]).result

    def worker(self) -> Value:
        return self.emit("worker", (), [INDEX]).result

    def parallel(self, count: Value, body: Callable[[Value], Values | None], name: str) -> Values:
        """Runs `body(iv)` for each `iv` below `count`, and sums each value that it returns."""
        with self.inside(Block([Value(INDEX, name)])) as block:
            terms = body(*block.arguments) or ()
            adders = [self.region([term, term], lambda x, y: [self.add(x, y)]) for term in terms]
            self.emit("reduce", terms, (), adders, kinds=("add",) * len(terms))
        types = [term.type for term in terms]
        operands = [self.constant(0), count, self.constant(1)]
        operands += [self.identity("add", type) for type in types]
        return self.emit("parallel", operands, types, [block]).results

    # Control flow

    def region(self, arguments: Values, body: Callable[..., Values | None]) -> Block:
        """A block with new arguments like the given ones, which yields what `body` returns."""
        with self.inside(block_like(arguments)) as block:
            self.emit("yield", body(*block.arguments) or ())
        return block

    def for_(
        self,
        lower: Operand,
        upper: Operand,
        body: Callable[..., Values | None],
        initial: Values = (),
        step: Operand = 1,
        name: str = "",
        **attrs: Any,
    ) -> list[Value]:
        """Builds a `for`, in which `body(iv, *carried)` returns the next carried values."""
        bounds = [self.coerce(bound) for bound in (lower, upper, step)]
        block = self.region([Value(INDEX, name), *initial], body)
        return self._structured("for", [*bounds, *initial], initial, [block], attrs)

    def while_(
        self,
        initial: Values,
        test: Callable[..., Value | Values],
        body: Callable[..., Values],
        **attrs: Any,
    ) -> list[Value]:
        """Builds a `while` that runs `body(*carried)` for as long as `test(*carried)` holds.

        A test may return `[go, *found]`, to hand what it found on: `body(*carried, *found)`.
        """
        with self.inside(block_like(initial)) as before:
            verdict = test(*before.arguments)
            go, *found = [verdict] if isinstance(verdict, Value) else verdict
            passed = [*before.arguments, *found]
            self.emit("condition", [go, *passed])
        blocks = [before, self.region(passed, body)]
        return self._structured("while", initial, passed, blocks, attrs)[: len(initial)]

    def if_(
        self,
        condition: Value,
        then: Callable[[], Values | None],
        otherwise: Callable[[], Values | None] = list,
        **attrs: Any,
    ) -> list[Value]:
        if condition.constant is not None:
            return list((then() if condition.constant else otherwise()) or ())
        blocks = [self.region((), then), self.region((), otherwise)]
        return self._structured("if", [condition], blocks[0].terminator.operands, blocks, attrs)

    def _structured(
        self, name: str, operands: Values, like: Values, blocks: list[Block], attrs: dict[str, Any]
    ) -> list[Value]:
        op = self.emit(name, operands, [value.type for value in like], blocks, **attrs)
        return [named(result, value.name) for result, value in zip(op.results, like)]


def named(value: Value, name: str) -> Value:
    """Gives a computed value a name for printers, unless it has one. Constants are shared."""
    if not value.name and value.constant is None:
        value.name = name
    return value


def fold(name: str, operands: Sequence[Value], type: Type) -> Value | np.generic | None:
    """Constant folding: an existing value or a number that the operation equals, or None."""
    constants = [operand.constant for operand in operands]
    if name == "select":
        return _fold_select(*operands)
    if name == "cast":
        return _fold_cast(operands[0], type)
    if name in _EXACT and all(constant is not None for constant in constants):
        return OPERATORS[name].fold(*constants)
    # Floats are left alone: x + 0 changes -0.0, and x * 0 is not always 0.
    if len(operands) == 2 and type.element.kind in "biu":
        return _fold_identities(name, *operands)
    return None


def _fold_select(condition: Value, then: Value, otherwise: Value) -> Value | None:
    if condition.constant is not None:
        return then if condition.constant else otherwise
    if then.type == condition.type == BOOL and (then.constant, otherwise.constant) == (True, False):
        return condition
    return then if then is otherwise else None


def _fold_cast(value: Value, type: Type) -> Value | np.generic | None:
    if value.type == type:
        return value
    return value.constant if value.type.element.kind in "biu" else None


def _fold_identities(name: str, left: Value, right: Value) -> Value | None:
    if name in ("and", "or", "min", "max") and left is right:
        return left
    if (name == "sub" and right.constant == 0) or (name == "div" and right.constant == 1):
        return left
    if name in ("add", "mul", "and", "or", "xor"):
        for known, other in ((left, right), (right, left)):
            if known.constant is None:
                continue
            if known.constant == OPERATORS[name].identity(known.constant.dtype):
                return other
            if OPERATORS[name].annihilates(0, known.constant):
                return known
    return None


def sweep(
    b: Builder,
    array: Value,
    sizes: Values,
    element: Callable[[Values], Value],
    parallel: bool = False,
) -> None:
    """Builds loops that set every element of an array. A strategy may make them parallel."""
    indices = tuple(f"axis {axis}" for axis in range(len(sizes)))

    def nested(*place: Value) -> None:
        axis, deeper = len(place), partial(nested, *place)
        if axis == len(sizes):
            b.store(element(place), array, *place, indices=indices)
        elif parallel:
            b.parallel(sizes[axis], deeper, "n")
        else:
            b.for_(0, sizes[axis], deeper, name="n", index=indices[axis], dense=True)

    nested()
