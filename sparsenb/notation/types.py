"""Builds typed expressions, with NumPy's rules for promoting and converting their operands."""

import operator as python
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Apply,
    Coordinate,
    Expr,
    Extent,
    Guard,
    Literal,
    Reduce,
    Scatter,
    is_apply,
)
from sparsenb.storage.formats import Format
from sparsenb.support.errors import SparseError
from sparsenb.support.operators import ATOM, COMPARISON, OPERATORS, PLACES
from sparsenb.support.promotion import DTYPES, ValueType, dtype_name, resolve

I64 = DTYPES["i64"]  # the type of coordinates, sizes and counts

_WEAK_TYPES: dict[str, ValueType] = {"i": int, "u": int, "f": float, "c": complex}
_PYTHON_NAMES = {"div": "truediv", "not": "invert"}


class TensorType(NamedTuple):
    """All that planning knows of an operand. `weak` marks a Python number."""

    format: Format
    dtype: np.dtype
    weak: bool = False


def apply(name: str, *arguments: Expr, at: Expr | None = None) -> Expr:
    """A typed application of an operator to typed arguments. Errors point `at` an expression."""
    operator, span = OPERATORS[name], (at or arguments[0]).span
    weak = operator.precedence != ATOM and all(argument.weak for argument in arguments)
    if weak and all(isinstance(argument, Literal) for argument in arguments):
        return _python_arithmetic(Apply(name, arguments, span=span))
    # Integers of any two types compare exactly, so a Python integer keeps its own.
    exact = operator.precedence == COMPARISON and all(a.dtype.kind in "biu" for a in arguments)
    try:
        wanted, dtype = resolve(operator, [a.dtype if exact else _value_type(a) for a in arguments])
    except TypeError:
        names = " and ".join(dtype_name(argument.dtype) for argument in arguments)
        is_bool = all(argument.dtype.kind == "b" for argument in arguments)
        hint = "Use `~` or `^`, or multiply by 1 to get numbers." if is_bool else ""
        hint = "For a power, write `**`." if name == "xor" else hint
        raise SparseError(f"`{operator.spelling}` is not defined on {names}.", span, hint) from None
    converted = tuple(map(cast, arguments, wanted))
    weak = weak and operator.precedence != COMPARISON
    return Apply(name, converted, dtype=dtype, weak=weak, span=span)


def alike(name: str, *arguments: Expr) -> Apply:
    """An application whose arguments and result already have one type."""
    return Apply(name, arguments, dtype=arguments[0].dtype, span=arguments[0].span)


def chained(name: str, operands: Iterable[Expr]) -> Expr:
    """An operator applied from left to right, as in `a + b + c`."""
    return reduce(partial(apply, name), operands)


def cast(node: Expr, dtype: np.dtype, checked: bool = False) -> Expr:
    """Converts to a type. As in NumPy, a Python integer must fit the type that it is given."""
    if isinstance(node, Scatter):
        return _cast_terms(node, dtype, checked)
    checked = (checked or node.weak) and node.dtype.kind in "iu" and dtype.kind in "iu"
    if isinstance(node, Literal):
        return replace(node, value=_converted(node, dtype, checked), dtype=dtype, weak=False)
    if node.weak and node.dtype.kind in "iu" and dtype.kind in "fc":
        node = _as_float_product(node)
    if node.dtype == dtype and not node.weak:
        return node
    name = "fit" if checked and not np.can_cast(node.dtype, dtype) else "cast"
    return Apply(name, (node,), dtype=dtype, span=node.span)


def _cast_terms(node: Scatter, dtype: np.dtype, checked: bool) -> Expr:
    """Converts a scatter term by term, so that an element with none holds the type's identity.

    If a sum of integers must fit, it is the totals that are converted.
    """
    is_narrowed = (
        node.dtype.kind in "iu" and dtype.kind in "iu" and not np.can_cast(node.dtype, dtype)
    )
    if checked and is_narrowed and node.operator in ("add", "mul"):
        return Apply("fit", (cast(node, node.dtype),), dtype=dtype, span=node.span)
    return replace(node, body=cast(node.body, dtype, checked), dtype=dtype, weak=False)


def _as_float_product(node: Expr) -> Expr:
    """Computes a product of Python integers as floats, since Python's would not wrap."""
    if not is_apply(node, "mul", "pow", "neg"):
        return node
    assert isinstance(node, Apply)
    operands = (part.children[0] if is_apply(part, "cast") else part for part in node.arguments)
    return alike(node.operator, *(cast(operand, DTYPES["f64"]) for operand in operands))


def astype(value: Any, dtype: np.dtype) -> Any:
    """NumPy's `astype`, without its warnings."""
    with np.errstate(all="ignore"):
        return np.asarray(value if dtype.kind in "bc" else value.real).astype(dtype)[()]


def _converted(node: Literal, dtype: np.dtype, checked: bool) -> np.generic:
    try:
        return dtype.type(int(node.value)) if checked else astype(node.value, dtype)
    except OverflowError:
        hint = "Give the other operand or the result a wider type, or make both floats."
        message = f"This number does not fit in {dtype_name(dtype)}."
        raise SparseError(message, node.span, hint) from None


def _value_type(node: Expr) -> ValueType:
    return _WEAK_TYPES[node.dtype.kind] if node.weak else node.dtype


def python_number(value: Any, at: Expr) -> Literal:
    """A number as it was written. It is weak, unless it is a truth value."""
    if isinstance(value, bool):
        return Literal(np.bool_(value), dtype=DTYPES["bool"], span=at.span)
    is_unsigned = isinstance(value, int) and value >= 2**63
    dtype = DTYPES["u64"] if is_unsigned else np.dtype(type(value))
    return Literal(value, dtype=dtype, weak=True, span=at.span)


def _python_arithmetic(node: Apply) -> Literal:
    """Folds an operator on literals as Python does: `2 ** -1` is 0.5, and still weak."""
    values = [argument.value for argument in node.arguments if isinstance(argument, Literal)]
    function = getattr(python, f"__{_PYTHON_NAMES.get(node.operator, node.operator)}__")
    try:
        if node.operator == "pow" and all(isinstance(value, int) for value in values):
            float(values[0]) ** values[1]  # overflows at once where an integer would take hours
        value = function(*values)
        complex(value)
    except (ArithmeticError, TypeError) as error:
        raise SparseError(f"This cannot be computed: {error.args[-1]}.", node.span) from None
    return python_number(value, node)


# Leaves and idioms


def literal(value: Any, dtype: np.dtype, annihilates: bool = False) -> Literal:
    return Literal(astype(value, dtype), annihilates, dtype=dtype)


def integer(value: int) -> Literal:
    return literal(value, I64)


def identity(operator: str, dtype: np.dtype, annihilates: bool = False) -> Literal:
    """The term that leaves a reduction unchanged."""
    return literal(OPERATORS[operator].identity(dtype), dtype, annihilates)


def length_of(index: Index) -> Extent:
    return Extent(index, dtype=I64)


def coordinate_of(index: Index) -> Coordinate:
    """An index as a typed value."""
    return Coordinate(Subscript.of(index), dtype=I64)


def flat_place(coordinates: Sequence[Coordinate]) -> Expr:
    """An element's number in row-major order, as by `np.ravel_multi_index`."""
    place: Expr = coordinates[0]
    for coordinate in coordinates[1:]:
        size = length_of(coordinate.subscript.spanned)
        place = alike("add", alike("mul", place, size), coordinate)
    return place


def extreme_of(node: Reduce) -> Reduce:
    """The `max` whose place an `argmax` finds, or the `min` of an `argmin`."""
    value = node.body.children[1]
    return Reduce(PLACES[node.operator], node.over, value, dtype=value.dtype, span=node.span)


def term_count(node: Reduce, dtype: np.dtype) -> Expr:
    """How many terms a reduction has. That can pass 2⁶⁴, hence the choice of type."""
    return chained("mul", (cast(length_of(index), dtype) for index in node.over))


def true_where(condition: Expr) -> Guard:
    """True where the condition holds, and absent elsewhere."""
    return term_where(condition, literal(True, DTYPES["bool"]), "or")


def unless(is_wrong: Expr, rarely: Expr, usually: Expr) -> Expr:
    """`usually`, or `rarely` where that is wrong. Only there do the loops of `rarely` run."""
    return Apply("select", (is_wrong, rarely, usually), dtype=usually.dtype, is_lazy=True)


def term_where(condition: Expr, term: Expr, operator: str = "add") -> Guard:
    """A reduction's term where the condition holds. Elsewhere it is absent, and changes nothing."""
    return Guard(condition, term, identity(operator, term.dtype), dtype=term.dtype, span=term.span)


def as_if(kind: str, value: Expr) -> Expr:
    """The value as if it had been stored in a "dense" or a "sparse" tensor."""
    return Apply(kind, (value,), dtype=value.dtype, span=value.span)
