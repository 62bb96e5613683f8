"""Solves a condition on coordinates for one of its indices.

    condition            solved for j
    j == rows(p)         from rows(p) to rows(p)
    abs(i - j) <= w      from i - w to i + w
    2*j < i              up to (i - 1) // 2

A comparison gives a range to the side that holds the index. Each operator on the way down to the
index is then undone, as when an equation is solved by hand.
"""

from collections import defaultdict
from dataclasses import replace
from fractions import Fraction
from itertools import product
from typing import NamedTuple

import numpy as np

from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Apply, Coordinate, Expr, Literal, Unlimited, is_apply, remembered
from sparsenb.notation.types import I64, alike, apply, cast, integer, literal
from sparsenb.support.operators import OPERATORS
from sparsenb.support.promotion import DTYPES
from sparsenb.support.records import record
from sparsenb.support.stack import recursive

_LEAST, _MOST = np.iinfo(I64).min, np.iinfo(I64).max
NO_LOWER, NO_UPPER = (Unlimited(np.int64(end), dtype=I64) for end in (_LEAST, _MOST))
_SMALL = 2**20  # arithmetic on coordinates and on constants up to this cannot overflow
_MIRRORED = {"eq": "eq", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


@record(eq=False)
class Saturating(Apply):
    """Arithmetic on a bound, which stops at the ends of i64 where the user's would wrap."""


class Solution(NamedTuple):
    """A range, with both ends included. None is no limit. If `is_exact`, all of it satisfies."""

    lower: Expr | None
    upper: Expr | None
    is_exact: bool = True


@remembered
def solutions(node: Expr) -> dict[Index, Solution]:
    """The range that a comparison allows to each index that it can be solved for."""
    if not isinstance(node, Apply) or node.operator not in _MIRRORED:
        return {}
    found = {}
    for (side, other), operator in (
        (node.arguments, node.operator),
        (node.arguments[::-1], _MIRRORED[node.operator]),
    ):
        if not any(isinstance(part, Coordinate) for part in side.walk()):
            continue
        for index in (index for index in side.indices if index not in other.indices):
            if (solved := _compared(side, operator, other, index)) and any(solved[:2]):
                found[index] = solved
    return found


def joint_solution(first: Expr, second: Expr, index: Index) -> Solution | None:
    """Solves `p // m == i` and `p % m == k` together: p is `i * m + k`."""
    for (whole, quotient), (rest, remainder) in product(*map(_equations, (first, second))):
        is_pair = is_apply(whole, "floordiv") and is_apply(rest, "mod")
        if not is_pair or whole.children != rest.children or whole.children[1].indices:
            continue
        dividend, divisor = whole.children
        if index in dividend.indices and index not in (*quotient.indices, *remainder.indices):
            point = _computed("add", _computed("mul", quotient, divisor), remainder)
            allowed = _if_positive(divisor, Solution(point, point, False))
            return allowed and _undone(dividend, allowed, index)
    return None


def _equations(node: Expr) -> list[tuple[Expr, ...]]:
    """The sides of an equality of i64s, both ways round."""
    is_equality = is_apply(node, "eq") and all(side.dtype == I64 for side in node.children)
    return [node.children, node.children[::-1]] if is_equality else []


def as_diagonals(node: Expr) -> Expr:
    """Writes `abs(i - j) == m` as two equalities, since nothing between them is wanted."""
    for side, width in _equations(node) if is_condition(node) else ():
        if is_apply(side, "abs") and not width.indices:
            ends = [width, _computed("neg", width)]
            if not isinstance(width, Literal) or width.value < 0:  # a negative one is never met
                is_met = apply("ge", width, integer(0))
                ends = [apply("select", is_met, end, NO_UPPER) for end in ends]
            return alike("or", *(apply("eq", side.children[0], end) for end in ends))
    return node.map(as_diagonals)


def is_condition(node: Expr) -> bool:
    """Whether this is a comparison that bounds some index."""
    return bool(solutions(node))


def negated(node: Expr) -> Expr | None:
    """The opposite of a formula of conditions, written without `~`. None for anything else."""
    match node:
        case Apply("not", (inner,)) if node.dtype.kind == "b":
            return inner if negated(inner) else None
        case Apply("and" | "or" as operator, arguments) if node.dtype.kind == "b":
            left, right = map(negated, arguments)
            return left and right and alike("or" if operator == "and" else "and", left, right)
        case Apply(operator, arguments) if operator in _OPPOSITE:
            opposite = replace(node, operator=_OPPOSITE[operator])
            may_be_nan = operator not in ("eq", "ne") and arguments[0].dtype.kind not in "iu"
            if not may_be_nan and (is_condition(node) or is_condition(opposite)):
                return opposite
    return None


def _compared(side: Expr, operator: str, other: Expr, index: Index) -> Solution | None:
    """Solves `side operator other`, where only `side` has the index."""
    lower = upper = other
    is_float = other.dtype == DTYPES["f64"] and is_apply(side, "cast")
    if is_float:
        side, lower, upper = side.children[0], _whole("ceil", other), _whole("floor", other)
    elif other.dtype.kind not in "iu":
        return None
    else:
        lower = upper = _signed(other)
        if operator in ("lt", "gt"):
            lower = upper = _computed("sub" if operator == "lt" else "add", lower, integer(1))
    has_lower, has_upper = operator in ("eq", "gt", "ge"), operator in ("eq", "lt", "le")
    allowed = Solution(lower if has_lower else None, upper if has_upper else None, not is_float)
    return _undone(side, allowed, index)


@recursive
def _undone(node: Expr, allowed: Solution, index: Index) -> Solution | None:
    """The range of the index in which `node` stays in the range `allowed`."""
    if node.dtype != I64:
        return None
    if isinstance(node, Coordinate):
        subscript = node.subscript
        rest = replace(subscript, terms=tuple(t for t in subscript.terms if t[0] != index))
        if not subscript.plain:
            allowed = _each("sub", allowed, replace(node, subscript=rest))
        return _divided(allowed, subscript.coefficient(index))
    inner = [child for child in node.children if index in child.indices]
    if not isinstance(node, Apply) or len(inner) != 1:
        return None
    is_first = inner[0] is node.arguments[0]
    undone = _inverse(node.operator, node.arguments[-1 if is_first else 0], is_first, allowed)
    return undone and _undone(inner[0], undone, index)


def _inverse(operator: str, other: Expr, is_first: bool, allowed: Solution) -> Solution | None:
    """The range of one operand, given the result's range and the `other` operand."""
    lower, upper, is_exact = allowed
    match operator:
        case "add":
            return _each("sub", allowed, other)
        case "sub" if is_first:
            return _each("add", allowed, other)
        case "sub":
            ends = (end and _computed("sub", other, end) for end in (upper, lower))
            return Solution(next(ends), next(ends), is_exact)
        case "neg":
            return _divided(allowed, -1)
        case "abs" if upper:
            return Solution(_computed("neg", upper), upper, is_exact and not lower)
        case "mul" if isinstance(other, Literal) and 0 < abs(int(other.value)) <= _SMALL:
            return _divided(allowed, int(other.value))
        case "floordiv" if is_first and not other.indices:
            return _multiplied(allowed, other)
    return None


def _divided(allowed: Solution, factor: int) -> Solution:
    """The range of x, given that of `factor * x`."""
    lower, upper, is_exact = allowed
    if factor < 0:
        lower, upper = (end and _computed("neg", end) for end in (upper, lower))
    if abs(factor) == 1:
        return Solution(lower, upper, is_exact)
    lower = lower and _computed("add", lower, integer(abs(factor) - 1))  # to round up
    return _each("floordiv", Solution(lower, upper, is_exact), integer(abs(factor)))


def _multiplied(allowed: Solution, divisor: Expr) -> Solution | None:
    """The range of x, given that of `x // divisor`."""
    lower, upper, is_exact = _each("mul", allowed, divisor)
    upper = upper and _computed("add", upper, _computed("sub", divisor, integer(1)))
    return _if_positive(divisor, Solution(lower, upper, is_exact))


def _if_positive(divisor: Expr, allowed: Solution) -> Solution | None:
    """A range that sets a limit only where the divisor is positive."""
    if isinstance(divisor, Literal):
        return allowed if divisor.value > 0 else None
    lower, upper, _ = allowed
    is_positive = apply("gt", divisor, integer(0))
    lower = lower and apply("select", is_positive, lower, NO_LOWER)
    return Solution(lower, upper and apply("select", is_positive, upper, NO_UPPER), False)


def _each(operator: str, allowed: Solution, operand: Expr) -> Solution:
    lower, upper = (end and _computed(operator, end, operand) for end in allowed[:2])
    return Solution(lower, upper, allowed.is_exact)


def _computed(operator: str, *arguments: Expr) -> Expr:
    """An operator on bounds, simplified, and saturating unless it cannot overflow."""
    first, last = arguments[0], arguments[-1]
    if all(isinstance(argument, Literal) for argument in arguments):
        exact = (np.array(int(a.value), object) for a in arguments if isinstance(a, Literal))
        return integer(min(max(OPERATORS[operator].function(*exact), _LEAST), _MOST))
    if operator in ("add", "sub"):
        opposite = "sub" if operator == "add" else "add"
        if last == integer(0):
            return first
        if isinstance(last, Literal) and -_SMALL < last.value < 0:
            return _computed(opposite, first, integer(-last.value))
        if isinstance(last, Saturating) and last.operator == "neg":
            return _computed(opposite, first, *last.arguments)
    is_safe = operator == "floordiv" or (operator != "mul" and all(map(_is_small, arguments)))
    return (Apply if is_safe else Saturating)(operator, arguments, dtype=I64)


def _is_small(node: Expr) -> bool:
    numbers = (int(part.value) for part in node.walk() if isinstance(part, Literal))
    has_inputs = any(isinstance(part, Coordinate) and part.subscript.inputs for part in node.walk())
    is_known = all(part.dtype == I64 for part in node.walk()) and not node.accesses
    return is_known and not has_inputs and all(abs(number) <= _SMALL for number in numbers)


def _signed(node: Expr) -> Expr:
    """An integer bound as an i64. No coordinate comes near the largest."""
    return node if node.dtype == I64 else cast(alike("min", node, literal(_MOST, node.dtype)), I64)


def _whole(rounding: str, node: Expr) -> Expr:
    """A float bound as an integer. NaN satisfies no comparison, so it may give any."""
    if isinstance(node, Literal):
        return integer(OPERATORS[rounding].fold(np.clip(node.value, -(2.0**62), 2.0**62)))
    least, most = (literal(sign * 2.0**62, node.dtype) for sign in (-1, 1))
    return cast(alike(rounding, alike("min", alike("max", node, least), most)), I64)


def distance(lower: Expr, upper: Expr, roughly: bool = False) -> Fraction | list[Expr]:
    """`upper - lower` if that is a constant, and otherwise the parts that it varies with.

    `roughly` ignores the rounding of a division.
    """
    multiples = defaultdict[Expr | None, Fraction](Fraction)
    pending = [(upper, Fraction(1)), (lower, Fraction(-1))]
    while pending:
        node, factor = pending.pop()
        match node:
            case Literal(value):
                multiples[None] += factor * int(value)
            case Apply("add" | "sub" as operator, (left, right)):
                pending += (left, factor), (right, factor if operator == "add" else -factor)
            case Apply("neg", (inner,)):
                pending.append((inner, -factor))
            case Apply("mul", (Literal(n), inner) | (inner, Literal(n))):
                pending.append((inner, factor * int(n)))
            case Apply("floordiv", (inner, Literal(n))) if roughly and n:
                pending.append((inner, factor / int(n)))
            case Apply("select", (_, inner, Unlimited())) if roughly:
                pending.append((inner, factor))
            case _:
                multiples[node] += factor
    return [part for part, factor in multiples.items() if part and factor] or multiples[None]
