"""The names that a loop nest takes from outside: modules, functions and numeric constants."""

import ast
import builtins
import math
from collections.abc import Mapping
from types import FunctionType
from typing import Any

import numpy as np

from sparsenb.pyloops.functions import NOTATION, function_for
from sparsenb.pyloops.numbers import type_of
from sparsenb.pyloops.source import FunctionSource
from sparsenb.pyloops.syntax import assigned_in, nodes_of, parameters_of
from sparsenb.support.errors import did_you_mean

MODULES = {"math": math, "numpy": np}
_DEFAULTS = {**NOTATION, **vars(builtins), **MODULES, "np": np, "inf": math.inf}


class Namespace:
    """Looks names up as Python would, and at the time of asking.

    `names` are those that the function reads and does not assign.
    """

    def __init__(self, source: FunctionSource, outside: Mapping[str, Any] | FunctionType) -> None:
        self.source = source
        definition = source.definition
        self.locals = {p.arg for p in parameters_of(definition)} | {*assigned_in(definition.body)}
        read = (node.id for node in nodes_of(definition) if isinstance(node, ast.Name))
        self.names = [name for name in dict.fromkeys(read) if name not in self.locals]
        self._cells: dict[str, Any] = {}
        if isinstance(outside, FunctionType):
            self._cells = dict(zip(outside.__code__.co_freevars, outside.__closure__ or ()))
            outside = outside.__globals__
        self._globals = outside
        self._imported = dict(pair for node in source.imports for pair in self._import(node))

    def get(self, name: str) -> Any:
        """The name's value, or None if it is not defined."""
        if name in self._cells:
            try:
                return self._cells[name].cell_contents
            except ValueError:
                return None
        if name in self._imported:
            return self._imported[name]
        return self._globals.get(name, _DEFAULTS.get(name))

    def snapshot(self) -> list[Any]:
        return list(map(self.get, self.names))

    def is_outside(self, node: ast.expr) -> bool:
        """Is it a name that is not the function's own, or an attribute of a module?"""
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            return self.is_outside(node.value) and type_of(self.get(node.value.id)) is None
        return isinstance(node, ast.Name) and node.id not in self.locals

    def resolve(self, node: ast.expr) -> Any:
        """The object that an outside name stands for."""
        if isinstance(node, ast.Attribute):
            module = self.resolve(node.value)
            if module is not math and module is not np:
                hint = "Pass the number or the array as an argument."
                raise self.source.error(node, "Only `math` and NumPy can be used here.", hint)
            return self._member(node, module, node.attr)
        assert isinstance(node, ast.Name)
        if (found := self.get(node.id)) is None:
            if node.id in self._imported:
                message = f"`{node.id}` is imported from a module other than `math` or NumPy."
                raise self.source.error(node, message, "Pass numbers and arrays as arguments.")
            hint = did_you_mean(node.id, sorted(self.locals))
            raise self.source.error(node, f"`{node.id}` is not defined.", hint)
        return found

    def number(self, node: ast.expr) -> Any:
        found = self.resolve(node)
        if type_of(found) is None:
            message = f"`{ast.unparse(node)}` comes from outside the function, and is not a number."
            raise self.source.error(node, message, "Pass arrays as arguments.")
        return found

    def callee(self, call: ast.Call) -> Any:
        return self.resolve(call.func) if self.is_outside(call.func) else None

    def check_calls(self) -> None:
        nodes = list(nodes_of(self.source.definition))
        ranges = {node.iter for node in nodes if isinstance(node, ast.For)}
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            if call not in ranges:
                self._check_call(call)
            elif self.callee(call) is not range:
                raise self.source.error(call, "A loop must run over `range(…)`.")

    def _check_call(self, call: ast.Call) -> None:
        callee, name = self.callee(call), self.source.span(call.func).text
        function = function_for(callee)
        if not function and callee is not len:
            hint = "It can call `len`, `min`, `max`, `abs`, and the functions of single numbers."
            raise self.source.error(call.func, f"A loop nest cannot call `{name}`.", hint)
        _, arity, variadic = function or (None, 1, False)
        if len(call.args) < arity or (len(call.args) > arity and not variadic):
            count = f"{'at least ' * variadic}{arity} argument{'s' * (arity > 1)}"
            raise self.source.error(call, f"In a loop nest, `{name}` takes {count}.")

    def _import(self, node: ast.Import | ast.ImportFrom) -> list[tuple[str, Any]]:
        """The names that an import binds. Source is never run, so only `math` and NumPy are known.

        A name from any other module has no value, and hides whatever else has that name.
        """
        aliases = [(alias.asname or alias.name, alias.name) for alias in node.names]
        if isinstance(node, ast.Import):
            return [(alias, MODULES.get(name)) for alias, name in aliases]
        if node.names[0].name == "*":
            raise self.source.error(node, "A loop nest cannot import `*`.", "List the names.")
        if node.level or node.module not in MODULES:
            return [(alias, None) for alias, _ in aliases]
        module = MODULES[node.module]
        return [(alias, self._member(node, module, name)) for alias, name in aliases]

    def _member(self, node: ast.AST, module: Any, name: str) -> Any:
        if name not in vars(module):
            hint = did_you_mean(name, vars(module))
            raise self.source.error(node, f"`{module.__name__}` has no `{name}`.", hint)
        return vars(module)[name]
