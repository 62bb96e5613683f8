"""Subscripts that number their indices, as a numeral does its digits.

    subscript           its digits, from its value r
    i + 1               i = r - 1
    i * len(k) + k      i = r // len(k)     k = r % len(k)

Such a subscript grows with its digits in dictionary order. So no two terms of a scatter through it
collide, and each element can work out which term is its own.
"""

from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Apply, Coordinate, Expr, Extent, Literal, Scatter

# An operator and its right operand. "exact" is a division that must leave no remainder.
Undoing = tuple[str, Expr]


def digits(node: Expr, steps: tuple[Undoing, ...] = ()) -> dict[Index, tuple[Undoing, ...]]:
    """The steps from a subscript's value to each digit, highest first, if it is a numeral."""
    match node:
        case Coordinate(subscript) if subscript.plain:
            return {subscript.plain: steps}
        case Apply("sub", (left, right)) if not right.indices:
            return digits(left, (*steps, ("add", right)))
        case Apply("add" | "mul" as name, (left, right)):
            return _of_pair(name, left, right, steps) or _of_pair(name, right, left, steps)
    return {}


def _of_pair(
    operator: str, high: Expr, low: Expr, steps: tuple[Undoing, ...]
) -> dict[Index, tuple[Undoing, ...]]:
    if operator == "mul":
        is_scale = isinstance(low, Literal) and low.value > 0
        return digits(high, (*steps, ("exact", low))) if is_scale else {}
    if not low.indices:
        return digits(high, (*steps, ("sub", low)))
    if not isinstance(low, Coordinate) or not isinstance(high, Apply) or high.operator != "mul":
        return {}
    for rest, base in (high.arguments, high.arguments[::-1]):
        index = _length_of(base)
        if index and index == low.subscript.plain and index not in rest.indices:
            higher = digits(rest, (*steps, ("floordiv", base)))
            return higher and higher | {index: (*steps, ("mod", base))}
    return {}


def _length_of(node: Expr) -> Index | None:
    inner = node.arguments[0] if isinstance(node, Apply) and node.operator == "cast" else node
    return inner.index if isinstance(inner, Extent) and inner.dtype == node.dtype else None


def may_collide(scatter: Scatter) -> bool:
    """Whether two terms can land on one element, as far as the typed subscripts tell."""
    told = {index for computed in scatter.target.own_computed for index in digits(computed.value)}
    return not told.issuperset(scatter.over)
