"""Translates expressions, which give numbers, arrays or tuples."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from sparsenb.ir.core import Value
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.pyloops.control_flow import Variables, branch
from sparsenb.pyloops.errors import UnassignedError, subscript_error
from sparsenb.pyloops.functions import function_for, part
from sparsenb.pyloops.numbers import (
    INT,
    TRUTH,
    Number,
    NumberType,
    as_index,
    constant,
    single,
    truth,
)
from sparsenb.pyloops.operators import operate
from sparsenb.pyloops.scope import Namespace
from sparsenb.pyloops.syntax import OPERATOR_NAMES, integer_literals
from sparsenb.support.errors import SparseError


@dataclass(frozen=True)
class ArrayView:
    """An argument, or with `subscripts`, the part of it that they select."""

    memref: Value
    shape: tuple[Value, ...]
    writable: bool
    subscripts: tuple[Value, ...] = ()

    @property
    def rank(self) -> int:
        return len(self.shape) - len(self.subscripts)


type PythonValue = Number | ArrayView | tuple[PythonValue, ...]


class ExpressionTranslator:
    """Translates expressions. `unassigned` collects the reads that no assignment yet reaches."""

    def __init__(self, builder: NestBuilder, scope: Namespace) -> None:
        self.builder, self.scope, self.source = builder, scope, scope.source
        self._literals = integer_literals(self.source.definition)
        self.arrays: dict[str, ArrayView] = {}
        self.variables: Variables = {}
        self.unassigned: list[SparseError] = []

    def evaluate(self, node: ast.expr) -> PythonValue:
        with self.builder.at(span=self.source.span(node)):
            if node in self._literals:
                return constant(self.builder, self._literals[node])
            if self.scope.is_outside(node):
                return constant(self.builder, self.scope.number(node))
            return getattr(self, f"_{type(node).__name__.lower()}")(node)

    def number(self, node: ast.expr) -> Number:
        return self.as_number(self.evaluate(node), node)

    def as_number(self, thing: PythonValue, node: ast.AST) -> Number:
        if isinstance(thing, ArrayView):
            name, rank = thing.memref.name, len(thing.shape)
            hint = f"Give `{name}` one subscript for each of its {rank} axes."
            raise self.source.error(node, "A number is needed here, not a whole array.", hint)
        if isinstance(thing, tuple):
            raise self.source.error(node, "A number is needed here, not a tuple.")
        return thing

    def index(self, node: ast.expr, role: str) -> Value:
        with self.builder.at(span=self.source.span(node)):
            return as_index(self.builder, self.number(node), role)

    def test(self, node: ast.expr) -> Value:
        """Whether the expression counts as true."""
        return truth(self.builder, self.number(node))

    def read(self, name: str) -> Number:
        message = f"`{name}` is read before it is assigned."
        number = self.variables.get(name)
        if number is None:
            self.unassigned.append(UnassignedError(message, self.builder.origin.span))
            return constant(self.builder, 0)
        if not number.assigned.constant:
            self.builder.check(number.assigned, UnassignedError, message)
        return replace(number, assigned=self.builder.truth(True))

    def select(self, array: PythonValue, node: ast.Subscript) -> ArrayView:
        """The part of `array` that the node's subscripts select."""
        if not isinstance(array, ArrayView):
            raise self.source.error(node.value, "Only an array can have subscripts.")
        nodes = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if len(nodes) > array.rank:
            rank = f"`{array.memref.name}` has rank {len(array.shape)}"
            raise self.source.error(node, f"These are too many subscripts: {rank}.")
        subscripts = [self.index(subscript, "A subscript") for subscript in nodes]
        return replace(array, subscripts=(*array.subscripts, *subscripts))

    def load(self, element: ArrayView) -> Number:
        value = self.builder.load(element.memref, *element.subscripts)
        return single(self.builder, NumberType(element.memref.type.element), value)

    # One method for each class of node

    def _constant(self, node: ast.Constant) -> PythonValue:
        return constant(self.builder, node.value)

    def _name(self, node: ast.Name) -> PythonValue:
        return self.arrays.get(node.id) or self.read(node.id)

    def _tuple(self, node: ast.Tuple) -> PythonValue:
        return tuple(map(self.evaluate, node.elts))

    def _subscript(self, node: ast.Subscript) -> PythonValue:
        whole = self.evaluate(node.value)
        if isinstance(whole, tuple):
            at = self.index(node.slice, "A subscript").constant
            if at is None or not -len(whole) <= at < len(whole):
                raise self.builder.refuse(f"This subscript must be a constant below {len(whole)}.")
            return whole[at]
        selected = self.select(whole, node)
        return selected if selected.rank else self.load(selected)

    def _shape(self, array: ArrayView) -> list[Number]:
        for axis, (at, size) in enumerate(zip(array.subscripts, array.shape)):
            message, error = subscript_error(array.memref.name, axis, self.builder.origin.span)
            self.builder.require(self.builder.op("below", at, size), message, error, at, size)
        return [single(self.builder, INT, size) for size in array.shape[len(array.subscripts) :]]

    def _attribute(self, node: ast.Attribute) -> PythonValue:
        match self.evaluate(node.value), node.attr:
            case ArrayView() as array, "shape":
                return tuple(self._shape(array))
            case ArrayView() as array, "size":
                sizes = [size.value for size in self._shape(array)]
                return single(self.builder, INT, self.builder.combine("mul", sizes))
            case Number() as number, "real" | "imag":
                return part(node.attr, self.builder, number)
        hint = "Arrays have `.shape` and `.size`, and numbers have `.real` and `.imag`."
        raise self.builder.refuse(f"A loop nest cannot use `.{node.attr}` here.", hint)

    def _call(self, node: ast.Call) -> PythonValue:
        if function := function_for(self.scope.callee(node)):
            return function.build(self.builder, *map(self.number, node.args))
        match self.evaluate(node.args[0]):
            case ArrayView() as array:
                return self._shape(array)[0]
            case tuple() as items:
                return constant(self.builder, len(items))
        raise self.builder.refuse("A number has no `len`.")

    def _unaryop(self, node: ast.UnaryOp) -> PythonValue:
        if isinstance(node.op, ast.Not):
            return single(self.builder, TRUTH, self.builder.negate(self.test(node.operand)))
        operand = self.number(node.operand)
        if isinstance(node.op, ast.UAdd):
            return operate("neg", self.builder, operate("neg", self.builder, operand))
        return operate(OPERATOR_NAMES[type(node.op)], self.builder, operand)

    def _binop(self, node: ast.BinOp) -> PythonValue:
        chain = [node]  # a long sum leans left, deeper than recursion could follow
        while isinstance(chain[-1].left, ast.BinOp) and chain[-1].left not in self._literals:
            chain.append(chain[-1].left)
        total = self.number(chain[-1].left)
        for link in reversed(chain):
            right = self.number(link.right)
            with self.builder.at(span=self.source.span(link)):
                total = operate(OPERATOR_NAMES[type(link.op)], self.builder, total, right)
        return total

    def _ifexp(self, node: ast.IfExp) -> PythonValue:
        sides = (lambda side=side: {"": self.number(side)} for side in (node.body, node.orelse))
        return branch(self.builder, self.test(node.test), *sides)[""]

    def _boolop(self, node: ast.BoolOp) -> PythonValue:
        result, is_and = self.number(node.values[0]), isinstance(node.op, ast.And)
        for operand in node.values[1:]:
            result = self._short_circuit(result, is_and, partial(self.number, operand))
        return result

    def _compare(self, node: ast.Compare) -> PythonValue:
        def from_link(link: int, left: Number) -> Number:
            right = self.number(node.comparators[link])
            holds = operate(OPERATOR_NAMES[type(node.ops[link])], self.builder, left, right)
            if link + 1 == len(node.ops):
                return holds
            return self._short_circuit(holds, True, lambda: from_link(link + 1, right))

        return from_link(0, self.number(node.left))

    def _short_circuit(self, left: Number, goes_on_if: bool, right: Callable[[], Number]) -> Number:
        sides = [lambda: {"": right()}, lambda: {"": left}]
        if not goes_on_if:
            sides.reverse()
        return branch(self.builder, truth(self.builder, left), *sides)[""]
