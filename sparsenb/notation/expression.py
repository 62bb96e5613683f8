"""What every expression can do. `tree` has the kinds of expression."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from sparsenb.notation.subscript import Index
from sparsenb.support.caching import cached_property
from sparsenb.support.source import Span
from sparsenb.support.stack import recursive

if TYPE_CHECKING:
    from sparsenb.notation.tree import Access

T = TypeVar("T")
_NOWHERE = Span("", 0, 0)

# Python 3.12 has a fixed limit on recursion through C, as in a cached property. So a tall
# expression is analysed, and compared, from the leaves up.
_TALL = 32


@dataclass(frozen=True, eq=False)
class Expr:
    """Equal expressions compute the same thing, wherever they were written.

    `dtype` is f64 until the expression is typed. `weak` marks a Python number.
    """

    dtype: np.dtype = field(default=np.dtype(float), kw_only=True)
    weak: bool = field(default=False, kw_only=True)
    span: Span = field(default=_NOWHERE, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.height > _TALL:
            _ = self.indices, self.accesses, hash(self)

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()

    def with_children(self, *children: Expr) -> Expr:
        return self

    @recursive
    def map(self, change: Callable[[Expr], Expr]) -> Expr:
        changed = [change(child) for child in self.children]
        same = all(new is old for new, old in zip(changed, self.children))
        return self if same else self.with_children(*changed)

    def walk(self) -> Iterator[Expr]:
        """Each different subexpression once, parents first, from left to right."""
        seen, stack = set(), [self]
        while stack:
            if (node := stack.pop()) not in seen:
                seen.add(node)
                yield node
                stack.extend(reversed(node.children))

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        """The free indices, by first appearance."""
        return tuple(dict.fromkeys(index for child in self.children for index in child.indices))

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return tuple(dict.fromkeys(access for child in self.children for access in child.accesses))

    @cached_property
    def height(self) -> int:
        return 1 + max((child.height for child in self.children), default=0)

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        # The repr of a number tells -0.0 from 0.0, and lets NaN equal itself.
        parts = (getattr(self, part.name) for part in fields(self) if part.compare)
        return type(self), *(repr(p) if isinstance(p, np.inexact | float) else p for p in parts)

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Expr) or self._hash != other._hash:
            return False
        if self.height > _TALL and self._key is not other._key:
            for mine, theirs in zip(self.children, other.children):
                mine.__eq__(theirs)
        if self._key != other._key:
            return False
        # Parts are often shared. With one key, this pair is not compared in depth again.
        other.__dict__["_key"] = self._key
        return True


def remembered(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Keeps a function's answer on the expression, so that it lives just as long."""

    @wraps(function)
    def lookup(node: Expr) -> T:
        if function.__qualname__ not in node.__dict__:
            for child in node.children if node.height > _TALL else ():
                lookup(child)
            node.__dict__[function.__qualname__] = function(node)
        return node.__dict__[function.__qualname__]

    return lookup
