"""A Python function, for given argument types, as sequential loops with carried values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsenb.ir.builder import named
from sparsenb.ir.core import Function, Value
from sparsenb.ir.types import MemRef
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.pyloops.expressions import Array
from sparsenb.pyloops.number_types import Types
from sparsenb.pyloops.numbers import Case, Number, single
from sparsenb.pyloops.scope import Scope
from sparsenb.pyloops.signature import Parameter
from sparsenb.pyloops.statements import Statements
from sparsenb.pyloops.syntax import body_of, parameters_of


@dataclass(frozen=True)
class Returns:
    """How the IR's results become Python's. A number of several types has a flag for each."""

    numbers: tuple[Types, ...] = ()
    is_tuple: bool = False

    def read(self, results: Any) -> Any:
        """From what machine code returns: None, one result, or a tuple of them."""
        if not self.numbers:
            return () if self.is_tuple else None
        if type(results) is not tuple:
            number = self.numbers[0][0].make(results)
            return (number,) if self.is_tuple else number
        remaining = iter(results)
        numbers = tuple(_read_number(types, remaining) for types in self.numbers)
        return numbers if self.is_tuple else numbers[0]


def translate(scope: Scope, parameters: Sequence[Parameter]) -> tuple[Function, Returns]:
    """Subscripts and integer overflow are not checked yet, and some of the code is dead."""
    definition = scope.source.definition
    scope.check_calls()  # outside names may have changed since the function was defined
    builder = NestBuilder(definition.name)
    statements = Statements(builder, scope)
    for node, parameter in zip(parameters_of(definition), parameters):
        if isinstance(parameter.type, MemRef):
            memref = builder.argument(parameter.type, node.arg)
            shape = tuple(_size(builder, memref, axis) for axis in range(parameter.type.rank))
            statements.arrays[node.arg] = Array(memref, shape, parameter.writable)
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


def _size(builder: NestBuilder, memref: Value, axis: int) -> Value:
    return named(builder.dim(memref, axis), f"{memref.name}.size{axis}")


def _results(number: Number) -> tuple[Types, list[Value]]:
    """Where the widest type holds every case exactly it is used, and no loop carries a flag."""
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
