"""Reads a parsed expression as an affine subscript."""

from collections.abc import Collection

from sparsenb.notation.expression import Expr
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Apply, Literal
from sparsenb.support.errors import SparseError, SubscriptError

_CONSTANT = ""  # the key of the constant among the coefficients


def to_subscript(node: Expr, integers: Collection[str]) -> Subscript:
    coefficients = _coefficients(node)
    if any(abs(number) >= 2**62 for number in coefficients.values()):
        raise SparseError("This subscript is too large for any array.", node.span)
    offset = coefficients.pop(_CONSTANT, 0)
    named = [(name, factor) for name, factor in coefficients.items() if factor]
    terms = tuple((Index(name), factor) for name, factor in named if name not in integers)
    inputs = tuple(term for term in named if term[0] in integers)
    # Indices start at 0, so this much is plain without knowing any size.
    if not inputs and (offset < 0 or (offset == 0 and any(factor < 0 for _, factor in terms))):
        raise SubscriptError(
            f"The subscript `{node.span.text}` can be negative, because indices start at 0.",
            node.span,
            "Shift the indices up: write `x(i+1) - x(i)` for `x(i) - x(i-1)`.",
        )
    return Subscript(terms, inputs, offset)


def _coefficients(node: Expr) -> dict[str, int]:
    match node:
        case Literal(value) if type(value) is int:
            return {_CONSTANT: value}
        case Access(name, ()):
            return {name: 1}
        case Apply("group", (inner,)):
            return _coefficients(inner)
        case Apply("neg", (inner,)):
            return _scaled(_coefficients(inner), -1)
        case Apply("add" | "sub", (left, right)):
            total, sign = _coefficients(left), 1 if node.operator == "add" else -1
            for name, factor in _coefficients(right).items():
                total[name] = total.get(name, 0) + sign * factor
            return total
        case Apply("mul", (left, right)):
            sides = _coefficients(left), _coefficients(right)
            for constant, other in (sides, sides[::-1]):
                if set(constant) == {_CONSTANT}:
                    return _scaled(other, constant[_CONSTANT])
    raise SparseError(
        "A subscript must be an index, an integer, or a sum of their multiples.",
        node.span,
        "For example `x(i)`, `x(3)` or `x(2*i + k)`.",
    )


def _scaled(coefficients: dict[str, int], scale: int) -> dict[str, int]:
    return {name: factor * scale for name, factor in coefficients.items()}
