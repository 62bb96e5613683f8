"""Statements, which change variables and arrays."""

import ast
from functools import partial

from sparsenb.ir.builder import named
from sparsenb.ir.core import LoopLabel, Value
from sparsenb.pyloops.branches import Variables, branch
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.pyloops.conversions import converted
from sparsenb.pyloops.expressions import Array, Expressions, Thing
from sparsenb.pyloops.loops import Carried, Range, try_loop
from sparsenb.pyloops.number_types import INT
from sparsenb.pyloops.numbers import Number, choose, single
from sparsenb.pyloops.operators import operate
from sparsenb.pyloops.scope import Scope
from sparsenb.pyloops.syntax import OPERATOR_NAMES, assigned_in
from sparsenb.support.errors import SparseError


class Statements(Expressions):
    def __init__(self, builder: NestBuilder, scope: Scope) -> None:
        super().__init__(builder, scope)
        self._carried: dict[ast.For, Carried] = {}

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

    def _assign(self, target: ast.expr, thing: Thing) -> None:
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
            self._store(element, operate(self.builder, name, old, self.number(node.value)), target)
        else:
            old = self.number(target)
            self._assign(target, operate(self.builder, name, old, self.number(node.value)))

    def _element(self, target: ast.Subscript) -> Array:
        element = self.select(self.evaluate(target.value), target)
        if element.rank:
            self.as_number(element, target)
        return element

    def _store(self, element: Array, number: Number, target: ast.expr) -> None:
        builder, memref = self.builder, element.memref
        with builder.at(span=self.source.span(target)):
            value = converted(builder, number, memref.type.element)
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

        carried, unassigned = self._carried.setdefault(node, Carried()), len(self.unassigned)
        header = self.source.span(node).through(self.source.span(node.iter))
        with builder.at(span=header):
            while (after := try_loop(builder, range_, label, before, names, carried, body)) is None:
                del self.unassigned[unassigned:]
        if name not in names:
            last = single(builder, INT, range_.last())
            after[name] = choose(builder, range_.runs, last, before.get(name))
        self.variables = after

    def _range(self, call: ast.Call) -> tuple[Range, Value]:
        bounds = [self.index(argument, "An argument of `range`") for argument in call.args]
        if len(bounds) == 1:
            bounds.insert(0, self.builder.constant(0))
        if len(bounds) == 2:
            bounds.append(self.builder.constant(1))
        with self.builder.at(span=self.source.span(call)):
            return Range(self.builder, *bounds), bounds[2]
