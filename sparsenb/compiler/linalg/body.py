"""Builds the region of a generic, from the same arithmetic as the compiled loops.

Five operations exist only here, and the linalg printer knows them:

    loop_index() {dimension}        linalg.index
    element(subscripts...) {tensor} tensor.extract, for what an affine map cannot reach
    size() {tensor, axis}           tensor.dim
    stored(value)                   sparse_tensor.unary: is there an entry?
    power(base, exponent)           math.ipowi or complex.pow, in place of a loop
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sparsenb.compiler.linalg.generics import Generic
from sparsenb.emission.boundaries import folded
from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Block, Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.types import BOOL, I64, INDEX, scalar_type
from sparsenb.notation.boundaries import pad_of
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Access,
    Apply,
    Computed,
    Coordinate,
    Expr,
    Extent,
    Literal,
    Present,
)
from sparsenb.support.operators import OPERATORS
from sparsenb.support.stack import recursive


class BodyBuilder:
    """Builds the block of one generic. `numbers` has the scalar inputs and the sizes of indices."""

    def __init__(self, generic: Generic, numbers: Mapping[Any, Value]) -> None:
        self.generic = generic
        self.numbers = numbers
        self.builder = Builder("body")
        self.known: dict[Expr | Index, Value] = {}

    def build(self, operands: Sequence[Access]) -> Block:
        """A block with an argument for each operand, and a last one for the result's element."""
        b, generic = self.builder, self.generic
        arguments = [
            Value(scalar_type(access.dtype), access.name.rstrip("'").lower() + _suffix(access))
            for access in (*operands, generic.target)
        ]
        self.known.update(zip(operands, arguments))
        with b.inside(Block(arguments)) as block:
            value = self.value(generic.body)
            if generic.combine:
                value = arithmetic.apply(b, generic.combine, [arguments[-1], value])
            b.emit("yield", [value])
        return block

    def value(self, node: Expr) -> Value:
        if node not in self.known:
            with self.builder.at(span=node.span):
                self.known[node] = self._compute(node)
        return self.known[node]

    @recursive
    def _compute(self, node: Expr) -> Value:
        b, type = self.builder, scalar_type(node.dtype)
        match node:
            case Literal(value):
                return b.constant(value, type)
            case Access(name, ()):
                return arithmetic.convert(b, self.numbers[name], type)
            case Access() if (pad := pad_of(node)) is not None:
                is_inside, element = self._padded(node)
                if isinstance(pad, str):
                    return element
                return b.select(is_inside, element, b.constant(pad, type))
            case Access(name, subscripts):
                place = [self._subscript(subscript) for subscript in subscripts]
                return b.emit("element", place, [type], tensor=name).result
            case Coordinate(subscript):
                return b.cast(self._subscript(subscript), type)
            case Computed(value):
                return self.value(value)
            case Extent(index):
                return b.cast(self.numbers[index], type)
            case Present(Access() as operand) if pad_of(operand) is not None:
                is_inside, element = self._padded(operand)
                return b.op("and", is_inside, b.emit("stored", [element], [BOOL]).result)
            case Present(operand):
                return b.emit("stored", [self.value(operand)], [BOOL]).result
        assert isinstance(node, Apply)
        arguments = [self.value(argument) for argument in node.arguments]
        if node.operator not in OPERATORS:
            return arithmetic.convert(b, arguments[0], type)
        if node.operator == "pow" and type.kind == "c":
            return b.emit("power", arguments, [type]).result
        if node.operator == "pow" and type.kind in "iu" and arguments[1].constant is None:
            wide = [b.cast(argument, I64) for argument in arguments]  # MLIR's exponent is signed
            return b.cast(b.emit("power", wide, [I64]).result, type)
        return arithmetic.apply(b, node.operator, arguments)

    def _padded(self, access: Access) -> tuple[Value, Value]:
        """Whether a padded access is inside its tensor, and an element that is safe to read."""
        b, type, pad = self.builder, scalar_type(access.dtype), pad_of(access)
        place, is_inside = [], b.truth(True)
        for axis, subscript in enumerate(access.subscripts):
            at = self._subscript(subscript)
            if subscript.pad is not None:
                size = b.emit("size", (), [INDEX], tensor=access.name, axis=axis).result
                is_inside = b.op("and", is_inside, test := b.op("below", at, size))
                at = folded(b, pad, at, size, test)
            place.append(at)
        return is_inside, b.emit("element", place, [type], tensor=access.name).result

    def _subscript(self, subscript: Subscript) -> Value:
        b = self.builder
        if subscript.computed:
            return b.cast(self.value(subscript.computed), INDEX)
        terms = [(self._index(index), n) for index, n in subscript.terms]
        terms += [(self.numbers[name], n) for name, n in subscript.inputs]
        return b.combine("add", [*(b.mul(v, n) for v, n in terms), b.constant(subscript.offset)])

    def _index(self, index: Index) -> Value:
        if index not in self.known:
            dimension = self.generic.indices.index(index)
            op = self.builder.emit("loop_index", (), [INDEX], dimension=dimension)
            self.known[index] = named(op.result, index.name)
        return self.known[index]


def _suffix(access: Access) -> str:
    """The ending of an element's name, as in `%a_ij` for `A(i,j)`."""
    return "_" + ("".join(index.name for index in access.indices) or "value")
