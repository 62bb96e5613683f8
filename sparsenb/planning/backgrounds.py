"""Uses scalar inputs to find what an expression equals where its sparse operands are absent.

That value is the expression's *background*. It is a constant, but only a call can tell which:

    expression        background    a call learns that it is
    A(i,j) ** p       0 ** p        0, if p > 0
    A(i,j) > limit    0 > limit     False, if limit >= 0

The plan depends on the answer, and not on the scalar, so `p = 2` and `p = 3` share their code.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sparsenb.notation.tree import Access, Apply, Expr, Guard, Literal, remembered
from sparsenb.notation.types import literal
from sparsenb.planning.absence import absence, fold, same
from sparsenb.planning.rewrites.padding import any_present

Scalars = Mapping[str, Any]


class Background(NamedTuple):
    """`value`, which reads only scalars, is what a node equals where all its `parts` are absent."""

    value: Expr
    parts: tuple[Expr, ...] = ()

    def fill(self, scalars: Scalars) -> Literal | None:
        """The `number` as an absent entry, which annihilates if those of the parts do."""
        if (number := self.number(scalars)) is None:
            return None
        annihilates = any(absence(part).annihilates for part in self.parts)
        return literal(number, self.value.dtype, annihilates)

    def number(self, scalars: Scalars) -> Any:
        """The value in this call, if it is a truth value, 0, or the fill of an operand.

        Any other number would need a plan of its own, and would leave nothing out of a result.
        """
        value = _evaluated(self.value, scalars)
        fills = (a.format.fill for part in self.parts for a in part.accesses if a.is_sparse)
        is_fill = self.value.dtype.kind == "b" or any(same(value, fill) for fill in (0, *fills))
        return value if is_fill else None


# What a call has found out: the fill that each background gave, if any.
Fills = tuple[tuple[Background, Literal | None], ...]
FillOf = Callable[[Background], Literal | None]


def with_fills(node: Expr, fill_of: FillOf) -> Expr:
    """Makes each part of an expression absent with its operands, if its background has a fill."""
    if isinstance(node, Guard):
        return node
    node = node.map(lambda child: with_fills(child, fill_of))
    found = _background(node)
    if not (found and found.parts and found.value.accesses and (fill := fill_of(found))):
        return node
    stored = any_present(found.parts)
    return Guard(stored, node, fill, dtype=node.dtype, span=node.span, only_drops=True)


def find_fills(mark: Callable[[FillOf], object], scalars: Scalars) -> Fills:
    """Runs `mark`, and records what it asks about backgrounds that these scalars decide."""
    found: dict[Background, Literal | None] = {}

    def fill_of(background: Background) -> Literal | None:
        is_known = all(scalar.name in scalars for scalar in background.value.accesses)
        return found.setdefault(background, background.fill(scalars)) if is_known else None

    mark(fill_of)
    return tuple(found.items())


@remembered
def _background(node: Expr) -> Background | None:
    """None if the value also depends on a dense tensor or a coordinate."""
    own = absence(node)
    if own.fill is not None:
        return Background(literal(own.fill, node.dtype), (node,) if own.support else ())
    if isinstance(node, Access) and not node.subscripts:
        return Background(node)
    if not isinstance(node, Apply):
        return None
    if node.operator == "select" and (test := absence(node.arguments[0])).fill is not None:
        side = _background(node.arguments[1 if test.fill else 2])
        tested = node.arguments[:1] if test.support else ()
        return Background(side.value, (*tested, *side.parts)) if side else None
    inner = [found for child in node.children if (found := _background(child))]
    if len(inner) < len(node.children):
        return None
    parts = dict.fromkeys(part for found in inner for part in found.parts)
    return Background(node.with_children(*(found.value for found in inner)), tuple(parts))


def _evaluated(node: Expr, scalars: Scalars) -> Any:
    """The value of an expression of scalars. None if the kernel would raise on it."""
    if isinstance(node, Literal):
        return node.value
    if isinstance(node, Access):
        return np.asarray(scalars[node.name], node.dtype)[()]
    assert isinstance(node, Apply)
    values = [_evaluated(argument, scalars) for argument in node.arguments]
    return None if any(value is None for value in values) else fold(node, values)
