"""Expressions back to index notation."""

import numpy as np

from sparsenb.notation.subscript import Subscript
from sparsenb.notation.tree import (
    Access,
    Apply,
    Computed,
    Coordinate,
    Expr,
    Extent,
    Guard,
    Literal,
    Present,
    Reduce,
    Scatter,
    Top,
    Unlimited,
    is_apply,
    reduced_indices,
)
from sparsenb.support.operators import ATOM, COMPARISON, OPERATORS, POWER, SUM, UNARY
from sparsenb.support.promotion import dtype_name
from sparsenb.support.stack import recursive

# A run of text, and the access that it spells, so that views can colour and link the terms.
Piece = tuple[str, Access | None]


def show(node: Expr) -> str:
    return "".join(text for text, _ in pieces(node))


@recursive
def pieces(node: Expr, weakest: int = COMPARISON) -> list[Piece]:
    """Spells an expression, in parentheses if it binds less tightly than `weakest`."""
    shown, precedence = _spell(_written(node))
    return shown if precedence >= weakest else [("(", None), *shown, (")", None)]


def show_subscript(subscript: Subscript) -> str:
    if subscript.computed:
        return show(subscript.computed)
    # An index that is split for blocks, 2*(i/2) + i%2, is still written `i`.
    named = [(str(index), n) for index, n in subscript.unsplit().terms]
    parts = [
        name if n == 1 else f"-{name}" if n == -1 else f"{n}*{name}"
        for name, n in (*named, *subscript.inputs)
    ]
    if subscript.offset or not parts:
        parts.append(str(subscript.offset))
    return "+".join(parts).replace("+-", "-")


def _written(node: Expr) -> Expr:
    """The node without the casts and guards that the compiler has put around it."""
    match node:
        case Apply("cast" | "fit" | "group" | "truth", (inner,), explicit=False):
            return _written(inner)
        case Apply("dense" | "sparse", (inner,)) | Computed(inner):
            return _written(inner)
        case Guard(_, value, only_drops=True):
            return _written(value)
    return node


def _spell(node: Expr) -> tuple[list[Piece], int]:
    """A node's text, and how tightly that binds."""
    match node:
        case Unlimited(value):
            return ([("inf", None)], ATOM) if value > 0 else ([("-inf", None)], UNARY)
        case Literal(value):
            # Until it has a type, only its point says that a number is a float.
            text = str(value).removesuffix(".0" if isinstance(value, np.generic) else "")
            return [(text, None)], UNARY if text.startswith("-") else ATOM
        case Access(name, subscripts):
            text = f"{name}({','.join(map(show_subscript, subscripts))})" if subscripts else name
            return [(text, node)], ATOM
        case Coordinate(subscript):
            return [(text := show_subscript(subscript), None)], ATOM if text.isalnum() else SUM
        case Extent(index):
            return [(f"len({index})", None)], ATOM
        case Scatter(_, target, body):
            return [*_call("scatter", body)[:-1], (f" to {show(target)})", None)], ATOM
        case Present(operand):
            return _call("stored", operand), ATOM
        case Guard(condition, value, otherwise):
            return _call("where", condition, value, otherwise), ATOM
        case Reduce(operator, over, body):
            indices = ",".join(dict.fromkeys(str(index.whole) for index in over))
            is_own_place = is_apply(body, "pair") and not reduced_indices(body.children[0])
            term = body.children[1] if is_own_place else body
            return _call(f"{OPERATORS[operator].reduction}[{indices}]", term), ATOM
        case Top(index, body, count):
            return _call(f"top[{index}]", body, count), ATOM
        case Apply("pair", (Guard(value=place), value) | (place, value)):  # both have the guard
            return [*pieces(value), (" at ", None), *pieces(place)], COMPARISON
        case Apply("argmin" | "argmax" as name, (first, second, one, other)):
            pairs = Apply("pair", (first, one)), Apply("pair", (second, other))
            return _call(name, *pairs), ATOM
        case Apply("together", values):  # the term of an `argmax` shows that of its `max` too
            paired = {value.children[1] for value in values if is_apply(value, "pair")}
            shown = [value for value in values if value not in paired]
            return (_call("", *shown), ATOM) if shown[1:] else _spell(*shown)
        case Apply("cast" | "fit", (operand,)):
            return _call(dtype_name(node.dtype), operand), ATOM
    assert isinstance(node, Apply)
    return _spell_operator(node), OPERATORS[node.operator].precedence


def _spell_operator(node: Apply) -> list[Piece]:
    operator = OPERATORS[node.operator]
    own = operator.precedence
    if own == ATOM:
        return _call(operator.spelling, *node.arguments)
    if own == UNARY:
        return [(operator.spelling, None), *pieces(node.arguments[0], own)]
    left, right = node.arguments
    left_binding = own + 1 if own in (POWER, COMPARISON) else own
    return [*pieces(left, left_binding), (f" {operator.spelling} ", None), *pieces(right, own + 1)]


def _call(name: str, *arguments: Expr) -> list[Piece]:
    shown: list[Piece] = [(f"{name}(", None)]
    for position, argument in enumerate(arguments):
        shown += [(", ", None)] * (position > 0) + pieces(argument)
    return [*shown, (")", None)]
