"""Translates a Python function, for given argument types, to sequential loops in the IR."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sparsenb.ir.builder import named
from sparsenb.ir.core import Function, LoopLabel, Value
from sparsenb.ir.types import MemRef
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.pyloops.control_flow import CarriedVariables, PythonRange, Variables, branch, try_loop
from sparsenb.pyloops.definition import ArgumentType
from sparsenb.pyloops.expressions import ArrayView, ExpressionTranslator, PythonValue
from sparsenb.pyloops.numbers import INT, Case, Number, Types, choose, convert_number, single
from sparsenb.pyloops.operators import operate
from sparsenb.pyloops.scope import Namespace
from sparsenb.pyloops.syntax import OPERATOR_NAMES, assigned_in, body_of, parameters_of
from sparsenb.support.errors import SparseError


@dataclass(frozen=True)
class Returns:
    """How the IR's results become Python's. A number of several types has a flag for each."""

    numbers: tuple[Types, ...] = ()
    is_tuple: bool = False

    def read(self, results: Any) -> Any:
        """Makes Python's result from what machine code returns: None, one value, or a tuple."""
        if not self.numbers:
            return () if self.is_tuple else None
        if type(results) is not tuple:
            number = self.numbers[0][0].make(results)
            return (number,) if self.is_tuple else number
        remaining = iter(results)
        numbers = tuple(_read_number(types, remaining) for types in self.numbers)
        return numbers if self.is_tuple else numbers[0]


def translate(scope: Namespace, parameters: Sequence[ArgumentType]) -> tuple[Function, Returns]:
    """The function's IR, and how to read its results. Later passes add the safety checks."""
    definition = scope.source.definition
    scope.check_calls()  # outside names may have changed since the function was defined
    builder = NestBuilder(definition.name)
    statements = StatementTranslator(builder, scope)
    for node, parameter in zip(parameters_of(definition), parameters):
        if isinstance(parameter.type, MemRef):
            memref = builder.argument(parameter.type, node.arg)
            shape = tuple(builder.size(memref, axis) for axis in range(parameter.type.rank))
            statements.arrays[node.arg] = ArrayView(memref, shape, parameter.writable)
        else:
            value = builder.argument(parameter.type.scalar, node.arg)
            statements.variables[node.arg] = single(builder, parameter.type, value)

    body, returned = body_of(definition)
    statements.run(body, statements.variables)
    numbers, is_tuple = [], False
    if returned:
        thing = statements.evaluate(returned)
        is_tuple = isinstance(thing, tuple)
        for item in thing if isinstance(thing, tuple) else [thing]:
            if not isinstance(item, Number):
                hint = "Arrays are changed in place, so the caller has them already."
                raise scope.source.error(returned, "A loop nest returns only numbers.", hint)
            numbers.append(item)
    if statements.unassigned:
        raise statements.unassigned[0]
    results = [_results(number) for number in numbers]
    function = builder.finish(*(value for _, values in results for value in values))
    return function, Returns(tuple(types for types, _ in results), is_tuple)


def _results(number: Number) -> tuple[Types, list[Value]]:
    """The types and IR values with which to return a number.

    Where the widest type holds every case exactly it is used, and no loop carries a flag.
    """
    widest = number.cases[-1]
    if all(_holds_exactly(widest, case) for case in number.cases):
        return (widest.type,), [number.value]
    return number.types, [value for case in number.cases for value in (case.holds, case.value)]


def _holds_exactly(widest: Case, case: Case) -> bool:
    dtype, known = widest.type.scalar.dtype, case.value.constant
    if dtype != case.joint.type.element.dtype:
        return False
    if case.type.scalar.dtype == dtype or not case.type.python or known is None:
        return case.type.scalar.dtype == dtype
    with np.errstate(all="ignore"):
        return known.astype(dtype).item() == known.item()


def _read_number(types: Types, results: Iterator[Any]) -> Any:
    if len(types) == 1:
        return types[0].make(next(results))
    cases = [(type, next(results), next(results)) for type in types]
    return next(type.make(value) for type, holds, value in cases if holds)


class StatementTranslator(ExpressionTranslator):
    """Translates statements, and keeps track of each variable's current value."""

    def __init__(self, builder: NestBuilder, scope: Namespace) -> None:
        super().__init__(builder, scope)
        self._carried: dict[ast.For, CarriedVariables] = {}

    def run(self, statements: list[ast.stmt], variables: Variables) -> Variables:
        """The variables after the statements, given those before."""
        self.variables = dict(variables)
        for statement in statements:
            with self.builder.at(span=self.source.span(statement)):
                self._statement(statement)
        return self.variables

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets, value):
                thing = self.evaluate(value)
                for target in targets:
                    self._assign(target, thing)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self.evaluate(value))
            case ast.AugAssign():
                self._update(node)
            case ast.If(test, body, orelse):
                condition = self.test(test)
                sides = [partial(self.run, side, self.variables) for side in (body, orelse)]
                self.variables = branch(self.builder, condition, *sides)
            case ast.For():
                self._for(node)

    def _assign(self, target: ast.expr, thing: PythonValue) -> None:
        match target:
            case ast.Tuple(targets):
                if not isinstance(thing, tuple) or len(thing) != len(targets):
                    raise self.source.error(target, f"This needs a tuple of {len(targets)} values.")
                for inner, item in zip(targets, thing):
                    self._assign(inner, item)
            case ast.Subscript():
                self._store(self._element(target), self.as_number(thing, target), target)
            case ast.Name(name):
                self._check_assignable(target)
                self.variables[name] = self.as_number(thing, target)
                named(self.variables[name].value, name)

    def _check_assignable(self, target: ast.Name) -> None:
        if target.id in self.arrays:
            hint = "Assign to its elements, or use another name."
            raise self.source.error(target, f"`{target.id}` is an array, and must stay one.", hint)

    def _update(self, node: ast.AugAssign) -> None:
        name, target = OPERATOR_NAMES[type(node.op)], node.target
        if isinstance(target, ast.Subscript):
            element = self._element(target)
            with self.builder.at(span=self.source.span(target)):
                old = self.load(element)
            self._store(element, operate(name, self.builder, old, self.number(node.value)), target)
        else:
            old = self.number(target)
            self._assign(target, operate(name, self.builder, old, self.number(node.value)))

    def _element(self, target: ast.Subscript) -> ArrayView:
        element = self.select(self.evaluate(target.value), target)
        if element.rank:
            self.as_number(element, target)
        return element

    def _store(self, element: ArrayView, number: Number, target: ast.expr) -> None:
        builder, memref = self.builder, element.memref
        with builder.at(span=self.source.span(target)):
            value = convert_number(builder, number, memref.type.element)
            if element.writable:
                builder.store(value, memref, *element.subscripts)
            else:
                message = f"`{memref.name}` is read-only."
                builder.check(builder.truth(False), SparseError, message, "Pass a copy.")

    def _for(self, node: ast.For) -> None:
        assert isinstance(node.target, ast.Name) and isinstance(node.iter, ast.Call)
        builder, name, before = self.builder, node.target.id, self.variables
        self._check_assignable(node.target)
        range_, step = self._range(node.iter)
        driver = " ".join(self.source.span(node.iter).text.split())
        label = LoopLabel((name,), driver, steps=(int(step.constant or 0),))
        names = assigned_in(node.body)

        def body(variable: Value, variables: Variables) -> Variables:
            return self.run(node.body, variables | {name: single(builder, INT, variable)})

        carried = self._carried.setdefault(node, CarriedVariables())
        unassigned = len(self.unassigned)
        header = self.source.span(node).through(self.source.span(node.iter))
        with builder.at(span=header):
            while (after := try_loop(builder, range_, label, before, names, carried, body)) is None:
                del self.unassigned[unassigned:]
        if name not in names:
            last = single(builder, INT, range_.last())
            after[name] = choose(builder, range_.runs, last, before.get(name))
        self.variables = after

    def _range(self, call: ast.Call) -> tuple[PythonRange, Value]:
        bounds = [self.index(argument, "An argument of `range`") for argument in call.args]
        if len(bounds) == 1:
            bounds.insert(0, self.builder.constant(0))
        if len(bounds) == 2:
            bounds.append(self.builder.constant(1))
        with self.builder.at(span=self.source.span(call)):
            return PythonRange(self.builder, *bounds), bounds[2]
