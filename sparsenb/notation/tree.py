"""Expressions in index notation. One immutable tree serves from the parser to the emitter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sparsenb.notation.expression import Expr
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.storage.formats import Format, dense_format
from sparsenb.storage.levels import Level
from sparsenb.support.caching import cached_property


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    """A number. One that stands for an absent entry `annihilates` as that entry would."""

    value: Any
    annihilates: bool = False


@dataclass(frozen=True, eq=False)
class Access(Expr):
    """`A(i,j)`, or a scalar when there are no subscripts."""

    name: str
    subscripts: tuple[Subscript, ...] = ()
    format: Format = dense_format(0)
    annihilates: bool = True

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return tuple(dict.fromkeys(i for subscript in self.subscripts for i in subscript.indices))

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return (self,)

    @cached_property
    def is_sparse(self) -> bool:
        return self.format.is_sparse

    @cached_property
    def levels(self) -> tuple[tuple[Level, Subscript], ...]:
        """Each level of the storage, with the subscript that selects from it."""
        return tuple((level, self._subscript(level)) for level in self.format.levels)

    def _subscript(self, level: Level) -> Subscript:
        whole = self.subscripts[level.dimension]
        parts = [other for other in self.format.levels if other.dimension == level.dimension]
        if len(parts) == 1 or len(whole.indices) != 2:
            return whole
        block, within = whole.indices  # the planner has split the index to match the blocks
        return Subscript.of(within if level.modulus else block)


@dataclass(frozen=True, eq=False)
class Coordinate(Expr):
    """An index used as a value."""

    subscript: Subscript

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return self.subscript.indices


@dataclass(frozen=True, eq=False)
class Extent(Expr):
    """How many values an index takes."""

    index: Index


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """An operator of the table, or one of these:

    group   parentheses, until implicit sums have been placed
    cast    conversion to `dtype`
    fit     a cast between integers that must not change the value

    `explicit` marks what the user spelled out: a cast, or arithmetic in parentheses.
    `regrouped` marks a product that the planner made by moving a factor out of a sum.
    """

    operator: str
    arguments: tuple[Expr, ...]
    explicit: bool = field(default=False, kw_only=True, compare=False)
    regrouped: bool = field(default=False, kw_only=True)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.arguments

    def with_children(self, *children: Expr) -> Expr:
        return replace(self, arguments=children)


@dataclass(frozen=True, eq=False)
class Present(Expr):
    """True where its operand is not absent. Users write it `stored(A(i,j))`."""

    operand: Expr
    dtype: np.dtype = field(default=np.dtype(bool), kw_only=True)

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.operand,)

    def with_children(self, *children: Expr) -> Expr:
        return replace(self, operand=children[0])


@dataclass(frozen=True, eq=False)
class Guard(Expr):
    """`value` where `condition` holds. Elsewhere it is absent, and reads as `otherwise`.

    A guard that `only_drops` is false just where `value` equals `otherwise` anyway.
    """

    condition: Expr
    value: Expr
    otherwise: Literal
    only_drops: bool = field(default=False, kw_only=True)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.condition, self.value

    def with_children(self, *children: Expr) -> Expr:
        return replace(self, condition=children[0], value=children[1])


@dataclass(frozen=True, eq=False)
class Reduce(Expr):
    """`body` combined over the indices `over`, which the planner puts in loop order.

    With no term present it is absent itself, and `annihilates` says if that then beats NaN.
    """

    operator: str
    over: tuple[Index, ...]
    body: Expr
    annihilates: bool = True

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.body,)

    def with_children(self, *children: Expr) -> Expr:
        return replace(self, body=children[0])

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return tuple(index for index in self.body.indices if index not in self.over)


def is_apply(node: Expr, *operators: str) -> bool:
    return isinstance(node, Apply) and node.operator in operators


def is_implicit_cast(node: Expr) -> bool:
    """Whether this is a conversion that typing put in, and not one that the user wrote."""
    return isinstance(node, Apply) and node.operator == "cast" and not node.explicit


def reduced_indices(node: Expr) -> list[Index]:
    """Those that the reductions in an expression run over, outermost first."""
    return [index for part in node.walk() if isinstance(part, Reduce) for index in part.over]


def substitute(node: Expr, parts: Mapping[Index, Subscript]) -> Expr:
    """Replaces indices by sums of new ones. A reduction over one runs over all its parts."""
    match node:
        case Access():
            return replace(node, subscripts=tuple(s.substitute(parts) for s in node.subscripts))
        case Coordinate():
            return replace(node, subscript=node.subscript.substitute(parts))
        case Reduce():
            over = Subscript(tuple((index, 1) for index in node.over)).substitute(parts).indices
            return replace(node, over=over, body=substitute(node.body, parts))
    return node.map(lambda child: substitute(child, parts))
