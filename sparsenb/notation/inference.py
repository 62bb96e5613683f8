"""Type inference: gives each parsed expression NumPy's type, and makes conversions explicit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from sparsenb.notation.digits import may_collide
from sparsenb.notation.tree import (
    Access,
    Apply,
    Computed,
    Coordinate,
    Expr,
    Extent,
    Literal,
    Reduce,
    Scatter,
    Top,
    is_apply,
    is_implicit_cast,
)
from sparsenb.notation.types import (
    I64,
    TensorType,
    alike,
    apply,
    cast,
    coordinate_of,
    flat_place,
    python_number,
    term_count,
)
from sparsenb.support.errors import SparseError
from sparsenb.support.operators import COMPARISON, OPERATORS, PLACES
from sparsenb.support.promotion import DTYPES, dtype_name, widened
from sparsenb.support.stack import recursive

_BITWISE = ("and", "or", "xor", "not")


@recursive
def with_types(node: Expr, types: Mapping[str, TensorType], least: np.dtype | None = None) -> Expr:
    """The typed expression. Its arithmetic is at least as wide as `least`."""
    numbers = _arithmetic_operands(node)
    children = [
        with_types(child, types, least if any(child is n for n in numbers) else None)
        for child in node.children
    ]
    return _widened_to(least, _typed(node.with_children(*children), types))


def _typed(node: Expr, types: Mapping[str, TensorType]) -> Expr:
    """Types a node whose children have their types."""
    match node:
        case Literal():
            return python_number(node.value, node)
        case Access():
            type, node = types[node.name], node.map_parts(partial(typed_subscript, types=types))
            return replace(node, format=type.format, dtype=type.dtype, weak=type.weak)
        case Scatter(target=target):
            target = target.map_parts(partial(typed_subscript, types=types))
            return _scatter(replace(node, target=target))
        case Extent():
            return replace(node, dtype=I64, weak=True)
        case Coordinate():
            return replace(node, dtype=I64)
        case Apply("truth", (operand,)):
            return cast(operand, DTYPES["bool"])
        case Apply("cast", (operand,)):
            converted = cast(operand, node.dtype)
            return node if converted is operand else _standing_for(node, converted)
        case Apply("fit", (operand,)):
            return cast(operand, node.dtype, checked=True)
        case Apply("relu", (operand,)):
            return _standing_for(node, apply("max", operand, python_number(0, node), at=node))
        case Apply("sigmoid", (operand,)):
            return _sigmoid(operand, node)
        case Apply():
            return _standing_for(node, apply(node.operator, *node.arguments, at=node))
        case Reduce("mean"):
            return _mean(node)
        case Reduce(operator) if operator in PLACES:
            return _place_of_extreme(node)
        case Top():
            return _top(node)
        case Reduce(operator, _, body):
            apply(operator, body, body, at=node)  # raises where NumPy would
            body = _term(body) if operator in ("add", "mul") else cast(body, body.dtype)
            return replace(node, body=body, dtype=body.dtype)
    return node


def typed_subscript(node: Expr, types: Mapping[str, TensorType]) -> Computed:
    """A computed subscript, which must be an integer. Its arithmetic is done in 64 bits."""
    assert isinstance(node, Computed)
    value = with_types(node.value, types, I64)
    if value.dtype.kind == "f":  # perhaps only because NumPy makes a float of a u64 and an i64
        value = with_types(_signed(node.value, types), types, I64)
    dtype = value.children[0].dtype if is_implicit_cast(value) else value.dtype
    if dtype.kind not in "iu":
        message = f"A subscript must be an integer, but `{node.span.text}` is {dtype_name(dtype)}."
        hint = f"Convert it, as in `i64({node.span.text})`."
        if dtype.kind == "b":
            hint += " To apply a mask, multiply by it."
        raise SparseError(message, node.span, hint)
    value = cast(cast(value, value.dtype), I64)
    return replace(node, value=value, dtype=value.dtype)


def _signed(node: Expr, types: Mapping[str, TensorType]) -> Expr:
    """An untyped expression with each of its u64 operands read as an i64, which must hold it."""
    if isinstance(node, Access) and types[node.name].dtype == DTYPES["u64"]:
        return Apply("fit", (node,), dtype=I64, span=node.span)
    return node.map(lambda child: _signed(child, types))


def _scatter(node: Scatter) -> Scatter:
    """A scatter. Terms that can collide are widened, like those of any sum."""
    body = node.body
    if not body.weak:
        apply(node.operator, body, body, at=node)  # raises where NumPy would
        body = _term(body) if node.operator in ("add", "mul") and may_collide(node) else body
    return replace(node, body=body, dtype=body.dtype, weak=body.weak)


def _sigmoid(operand: Expr, at: Expr) -> Expr:
    """1 / (1 + exp(-x)), in brackets, and in the type of `exp`."""
    x, one = cast(operand, apply("exp", operand).dtype), python_number(1, at)
    below = apply("add", one, apply("exp", apply("neg", x, at=at)), at=at)
    return replace(alike("div", cast(one, x.dtype), below), explicit=True)


def _mean(node: Reduce) -> Expr:
    """A sum, divided by its number of terms. As in NumPy, integers are summed as f64."""
    dtype = node.body.dtype if node.body.dtype.kind in "fc" else DTYPES["f64"]
    total = replace(node, operator="add", body=_term(cast(node.body, dtype)), dtype=dtype)
    count = cast(term_count(node, DTYPES["f64"]), dtype)
    return replace(alike("div", total, count), explicit=True)


def _place_of_extreme(node: Reduce) -> Reduce:
    """An `argmax` or `argmin`, whose terms are pairs of a place and a value."""
    place = flat_place(list(map(coordinate_of, node.over)))
    value = cast(node.body, DTYPES["u8"] if node.body.dtype.kind == "b" else node.body.dtype)
    return replace(node, body=alike("pair", place, value), dtype=place.dtype)


def _top(node: Top) -> Top:
    """A `top`, whose count must be one integer."""
    count = node.count
    if count.indices or count.dtype.kind not in "iu" or any(a.subscripts for a in count.accesses):
        message = "The count of a `top` must be one integer: a number, or a scalar input."
        raise SparseError(message, count.span)
    count = cast(count, I64, checked=True)
    return replace(node, count=count, dtype=node.body.dtype)


def _standing_for(written: Apply, typed: Expr) -> Expr:
    typed = replace(typed, span=written.span)
    return replace(typed, explicit=written.explicit) if isinstance(typed, Apply) else typed


def _arithmetic_operands(node: Expr) -> tuple[Expr, ...]:
    """The children whose width passes on to the node: not conditions, bits, or a cast's operand."""
    if not isinstance(node, Apply | Reduce | Scatter) or node.operator not in OPERATORS:
        return ()
    is_test = node.operator in ("isnan", "isinf", *PLACES)
    if is_test or node.operator in _BITWISE or OPERATORS[node.operator].precedence == COMPARISON:
        return ()
    return node.children[1:] if node.operator == "select" else node.children


def _widened_to(least: np.dtype | None, node: Expr) -> Expr:
    """The node as `least`, if that is wider and holds its values. A real number stays real."""
    if least is None or node.weak:
        return node
    if least.kind == "c" and node.dtype.kind != "c":
        least = np.finfo(least).dtype
    is_wider = node.dtype.kind == "b" or least.itemsize > node.dtype.itemsize
    return cast(node, least) if is_wider and np.can_cast(node.dtype, least) else node


def _term_operands(node: Expr) -> tuple[Expr, ...]:
    """The children that are part of the same arithmetic, within one term of a sum."""
    if is_implicit_cast(node):
        return node.children
    return () if isinstance(node, Reduce) else _arithmetic_operands(node)


@recursive
def _uses(node: Expr, *operators: str) -> bool:
    """Whether a term's own arithmetic has one of these operators."""
    return is_apply(node, *operators) or any(_uses(n, *operators) for n in _term_operands(node))


def _is_narrow(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.itemsize < 8


def _term(body: Expr) -> Expr:
    """The term of a sum or a product, in the type of the total.

    If it multiplies narrow integers, it is computed in 64 bits. If it also subtracts unsigned
    ones, the total is signed.
    """
    if not _uses(body, "mul", "pow"):
        return cast(body, widened(body.dtype))
    is_signed = _is_narrow(body.dtype) and _uses(body, "sub", "neg")
    return _without_wrapping(cast(body, I64 if is_signed else widened(body.dtype)))


def _without_wrapping(node: Expr, wide: np.dtype | None = None) -> Expr:
    """Computes a term's narrow integers in 64 bits, so that 200 * 200 is not 64 as a u8.

    Each narrow part lies under a cast to a wider type, which decides `wide`.
    """
    operands = _term_operands(node)
    if wide is not None and (not operands or node.dtype.kind == "b"):
        return cast(node, wide)
    if wide is not None and is_implicit_cast(node):
        return _without_wrapping(operands[0], wide)
    if is_implicit_cast(node) and _is_narrow(operands[0].dtype) and _term_operands(operands[0]):
        stays_whole = node.dtype.kind in "iu" or _uses(operands[0], "floordiv", "mod")
        wide = DTYPES["i64" if stays_whole else "f64"]
        return cast(_without_wrapping(operands[0], wide), node.dtype)
    node = node.map(lambda child: _without_wrapping(child, wide) if child in operands else child)
    return node if wide is None else replace(node, dtype=wide)
