"""The region of a `linalg.generic`, built from the same arithmetic as the compiled loops."""

from collections.abc import Callable, Sequence

from sparsenb.compiler.linalg.generics import Generic
from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Block, Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.types import BOOL, INDEX, scalar_type
from sparsenb.notation.expression import Expr
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Apply, Coordinate, Literal, Present
from sparsenb.planning.absence import absence, evaluate
from sparsenb.support.operators import OPERATORS
from sparsenb.support.stack import recursive


class Body:
    """Three operations exist only here, and the linalg printer knows them:

    loop_index() {dimension}        linalg.index
    element(subscripts...) {tensor} tensor.extract, for what an affine map cannot reach
    stored(value)                   sparse_tensor.unary: is there an entry?
    """

    def __init__(self, generic: Generic, scalar: Callable[[str], Value]) -> None:
        self.generic = generic
        self.scalar = scalar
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
                return arithmetic.convert(b, self.scalar(name), type)
            case Access(name, subscripts):
                place = [self._subscript(subscript) for subscript in subscripts]
                return b.emit("element", place, [type], tensor=name).result
            case Coordinate(subscript):
                return b.cast(self._subscript(subscript), type)
            case Present(operand):
                return evaluate(absence(operand).support, self._stored, b.combine)
        assert isinstance(node, Apply)
        arguments = [self.value(argument) for argument in node.arguments]
        if node.operator not in OPERATORS:
            return arithmetic.convert(b, arguments[0], type)
        return arithmetic.apply(b, node.operator, arguments)

    def _stored(self, leaf: Access | bool) -> Value:
        if isinstance(leaf, bool):
            return self.builder.truth(leaf)
        return self.builder.emit("stored", [self.value(leaf)], [BOOL]).result

    def _subscript(self, subscript: Subscript) -> Value:
        b = self.builder
        terms = [(self._index(index), n) for index, n in subscript.terms]
        terms += [(self.scalar(name), n) for name, n in subscript.inputs]
        return b.combine("add", [*(b.mul(v, n) for v, n in terms), b.constant(subscript.offset)])

    def _index(self, index: Index) -> Value:
        if index not in self.known:
            dimension = self.generic.indices.index(index)
            op = self.builder.emit("loop_index", (), [INDEX], dimension=dimension)
            self.known[index] = named(op.result, index.name)
        return self.known[index]


def _suffix(access: Access) -> str:
    """An element of `A(i,j)` is `%a_ij`."""
    return "_" + ("".join(index.name for index in access.indices) or "value")
