"""The scalars of a tensor function, as typed formulas that are simplified as they are built.

A formula's `operator` is one of the table's, or one of these:

    number      the bytes in `detail`
    index       the loop whose name is in `detail`; `len` is that loop's size
    size        a dimension of an argument: `detail` is (tensor, axis)
    read        an element of the tensor in `detail`; the arguments are its subscripts
    stored      whether that element has an entry
    cast        the argument, as `dtype`
    when        the second argument where the first holds; elsewhere it is absent, and reads as 0
    always      the argument, which a sparse result stores even where it is 0
    reduce      the argument, combined: `detail` is (operator, indices)
    extremum    the same, for a minimum or maximum that may have no terms
    top         the notation's `top` of two arguments, along the index in `detail`
    old         what a reduction has gathered so far
    semiring    `sparse_tensor.reduce`: the combined value, where it has a term, and the identity
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from sparsenb.notation.types import astype
from sparsenb.support.caching import cached_property
from sparsenb.support.operators import COMPARISON, OPERATORS
from sparsenb.support.promotion import DTYPES, resolve
from sparsenb.support.source import Span

BOOL, I64, U64 = DTYPES["bool"], DTYPES["i64"], DTYPES["u64"]


@dataclass(frozen=True)
class Formula:
    operator: str
    arguments: tuple[Formula, ...]
    dtype: np.dtype
    detail: Any = None
    span: Span | None = field(default=None, compare=False)  # of the operation that reads an element

    @property
    def number(self) -> Any:
        """The NumPy scalar that it always is, or None."""
        return np.frombuffer(self.detail, self.dtype)[0] if self.operator == "number" else None

    @cached_property
    def length(self) -> int:
        """How many nodes its text has. A shared part is written once for each use."""
        return 1 + sum(argument.length for argument in self.arguments)

    def walk(self) -> Iterator[Formula]:
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    def has(self, *operators: str) -> bool:
        return any(part.operator in operators for part in self.walk())

    @property
    def indices(self) -> list[str]:
        return list(dict.fromkeys(part.detail for part in self.walk() if part.operator == "index"))


def number(value: Any, dtype: np.dtype = I64) -> Formula:
    return Formula("number", (), dtype, astype(value, dtype).tobytes())


TRUE, FALSE = number(True, BOOL), number(False, BOOL)


def leaf(operator: str, detail: Hashable, dtype: np.dtype = I64) -> Formula:
    return Formula(operator, (), dtype, detail)


def index(name: str) -> Formula:
    return leaf("index", name)


def apply(name: str, *arguments: Formula) -> Formula:
    """An operator of the table, on arguments of one type."""
    operator = OPERATORS[name]
    dtype = resolve(operator, [argument.dtype for argument in arguments])[1]
    if all(argument.operator == "number" for argument in arguments):
        return number(operator.fold(*(argument.number for argument in arguments)), dtype)
    return _simplified(name, arguments) or Formula(name, arguments, dtype)


def _simplified(name: str, arguments: Sequence[Formula]) -> Formula | None:
    """A shorter formula for the same value, which also shows the planner more."""
    first, last = arguments[0], arguments[-1]
    match name:
        case "select" if first in (TRUE, FALSE):
            return arguments[1] if first == TRUE else last
        case "select" if tuple(arguments[1:]) == (TRUE, FALSE):
            return first
        case "not" if first.operator == "not":
            return first.arguments[0]
        case "xor" if TRUE in arguments:
            return apply("not", first if last == TRUE else last)
        case "and" | "or" if first == last:
            return first
        case "add" | "mul" | "and" | "or" if first.dtype.kind in "biu":
            for known, other in ((first, last), (last, first)):
                if known.number == OPERATORS[name].identity(first.dtype):
                    return other
                if known.number is not None and OPERATORS[name].annihilates(0, known.number):
                    return known
        case "sub" if first.dtype.kind == "i" and 0 in (first.number, last.number):
            return first if last.number == 0 else apply("neg", last)
    is_order = OPERATORS[name].precedence == COMPARISON or name in ("min", "max", "floordiv", "mod")
    if is_order and first.dtype == U64:  # as in `cmpi ult` on two indices
        signed = [cast(argument, I64) for argument in arguments]
        if all(map(_is_natural, signed)):
            result = apply(name, *signed)
            return result if result.dtype == BOOL else cast(result, U64)
    return None


def _is_natural(formula: Formula) -> bool:
    """Whether it is made of indices and sizes in a way that cannot be negative."""
    if formula.operator in ("add", "min", "max", "floordiv", "mod"):
        return all(map(_is_natural, formula.arguments))
    is_small = formula.number is not None and 0 <= formula.number < 2**32
    return is_small or formula.operator in ("index", "size")


def cast(value: Formula, dtype: np.dtype) -> Formula:
    if value.dtype == dtype:
        return value
    if value.operator == "number":
        return number(value.number, dtype)
    if changes_only_sign(value) and dtype.kind in "iu" and dtype.itemsize <= value.dtype.itemsize:
        return cast(value.arguments[0], dtype)
    return Formula("cast", (value,), dtype)


def changes_only_sign(formula: Formula) -> bool:
    """Whether it is a cast between the signed and the unsigned integers of one width."""
    if formula.operator != "cast":
        return False
    source, target = formula.arguments[0].dtype, formula.dtype
    return {source.kind, target.kind} == {"i", "u"} and source.itemsize == target.itemsize


def total(terms: Sequence[Formula]) -> Formula:
    return reduce(lambda left, right: apply("add", left, right), terms) if terms else number(0)


def product(factors: Sequence[Formula]) -> Formula:
    return reduce(lambda left, right: apply("mul", left, right), factors, number(1))


class FormulaAlgebra:
    """Lets `scalars.compute` build formulas."""

    def apply(self, operator: str, arguments: Sequence[Formula]) -> Formula:
        return apply(operator, *arguments)

    def cast(self, value: Formula, dtype: np.dtype) -> Formula:
        return cast(value, dtype)

    def constant(self, value: np.generic) -> Formula:
        return number(value, value.dtype)

    def dtype(self, value: Formula) -> np.dtype:
        return value.dtype


def substituted(formula: Formula, by: Mapping[Formula, Formula]) -> Formula:
    """The formula with some of its parts swapped for others."""
    if formula in by:
        return by[formula]
    return replace(formula, arguments=tuple(substituted(part, by) for part in formula.arguments))


def evaluated(formula: Formula, value_of: Callable[[Formula], Any]) -> Any:
    """The formula's number. `value_of` gives those of its indices, sizes and scalars."""
    if formula.operator == "number":
        return formula.number
    if not formula.arguments:
        return astype(value_of(formula), formula.dtype)
    values = [evaluated(argument, value_of) for argument in formula.arguments]
    is_cast = formula.operator == "cast"
    return astype(
        values[0] if is_cast else OPERATORS[formula.operator].fold(*values), formula.dtype
    )


def is_affine(formula: Formula) -> bool:
    """Whether it is a sum of constant multiples of indices, sizes and integer scalars."""
    if formula.operator == "mul" and all(part.number is None for part in formula.arguments):
        return False
    if formula.operator in ("add", "sub", "neg", "mul"):
        return all(map(is_affine, formula.arguments))
    return not formula.arguments


# Presence


def when(condition: Formula, value: Formula) -> Formula:
    """`value` where the condition holds. Elsewhere it is absent."""
    is_implied = condition.operator == "stored" and condition.arguments == (value,)
    if condition == TRUE or is_implied:
        return value
    return Formula("when", (condition, value), value.dtype)


def where_present(value: Formula) -> Formula:
    """What a value is, given that it is present."""
    return value.arguments[1] if value.operator == "when" else value


def presence(value: Formula) -> Formula:
    """The condition under which MLIR's sparsifier counts a value as present."""
    match value.operator:
        case "when":
            return value.arguments[0]
        case "read" if value.detail.presence:
            return value.detail.presence
        case "read":
            return Formula("stored", (value,), BOOL) if value.detail.is_sparse else TRUE
        case "cast" | "div" | "floordiv" | "mod" | "rem" | "shl" | "shr":
            return presence(value.arguments[0])
        case "mul" | "and":
            return apply("and", *map(presence, value.arguments))
        case name if name in OPERATORS and name != "select":
            zeros = (part.dtype.type(0) for part in value.arguments)
            if OPERATORS[name].fold(*zeros) == 0:
                return reduce(lambda a, b: apply("or", a, b), map(presence, value.arguments))
    return TRUE
