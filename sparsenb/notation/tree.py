"""Expressions in index notation. One immutable tree serves from the parser to the emitter."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import field, fields, replace
from functools import wraps
from typing import Any, ClassVar

import numpy as np

from sparsenb.notation.subscript import Index, Subscript
from sparsenb.storage.formats import Format, dense_format
from sparsenb.storage.levels import Level
from sparsenb.support.caching import cached_property
from sparsenb.support.records import record
from sparsenb.support.source import Span
from sparsenb.support.stack import recursive

_NOWHERE = Span("", 0, 0)

# A cached property takes several frames for each level of recursion. So a tall expression is
# analysed, and compared, from the leaves up.
_TALL = 32


@record(eq=False)
class Expr:
    """The base of all expressions.

    Equal expressions compute the same thing, wherever they were written.

    `dtype` is f64 until the expression is typed. `weak` marks a Python number.
    """

    dtype: np.dtype = field(default=np.dtype(float), kw_only=True)
    weak: bool = field(default=False, kw_only=True)
    span: Span = field(default=_NOWHERE, kw_only=True, repr=False, compare=False)

    child_fields: ClassVar[tuple[str, ...]] = ()  # the fields that hold its children

    def __post_init__(self) -> None:
        if self.height > _TALL:
            _ = self.indices, self.accesses, self.computed, hash(self)

    @cached_property
    def children(self) -> tuple[Expr, ...]:
        return tuple([getattr(self, name) for name in self.child_fields])

    def with_children(self, *children: Expr) -> Expr:
        changes: dict[str, Any] = dict(zip(self.child_fields, children))
        return replace(self, **changes) if changes else self

    @recursive
    def map(self, change: Callable[[Expr], Expr]) -> Expr:
        """The node with each child changed. If none is, it is the very same node."""
        changed = [change(child) for child in self.children]
        same = all(new is old for new, old in zip(changed, self.children))
        return self if same else self.with_children(*changed)

    @property
    def parts(self) -> tuple[Expr, ...]:
        """The children, and the computed subscripts. To most analyses an access is a leaf."""
        return self.children

    def map_parts(self, change: Callable[[Expr], Expr]) -> Expr:
        return self.map(change)

    def walk_all(self) -> Iterator[Expr]:
        """Each subexpression, and then those in subscripts."""
        return (node for whole in (self, *self.computed) for node in whole.walk())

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
        """The accesses, those in subscripts included."""
        return tuple(dict.fromkeys(access for part in self.parts for access in part.accesses))

    @cached_property
    def computed(self) -> tuple[Computed, ...]:
        """The computed subscripts, each after those inside it."""
        found: tuple[Computed, ...] = ()
        for part in self.parts:
            found += (*part.computed, part) if isinstance(part, Computed) else part.computed
        return tuple(dict.fromkeys(found))

    @cached_property
    def height(self) -> int:
        return 1 + max((part.height for part in self.parts), default=0)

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
            for mine, theirs in zip(self.parts, other.parts):
                mine.__eq__(theirs)
        if self._key != other._key:
            return False
        # Parts are often shared. With one key, this pair is not compared in depth again.
        other.__dict__["_key"] = self._key
        return True


def remembered[T](function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Memoizes a function of an expression, on the expression itself."""

    @wraps(function)
    def lookup(node: Expr) -> T:
        if function.__qualname__ not in node.__dict__:
            for child in node.children if node.height > _TALL else ():
                lookup(child)
            node.__dict__[function.__qualname__] = function(node)
        return node.__dict__[function.__qualname__]

    return lookup


@record(eq=False)
class Literal(Expr):
    """A number. One that stands for an absent entry `annihilates` as that entry would."""

    value: Any
    annihilates: bool = False


class Unlimited(Literal):
    """The least or the greatest i64, as the end of a range that has none. It prints as `inf`."""


@record(eq=False)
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
        return self, *dict.fromkeys(access for part in self.parts for access in part.accesses)

    @cached_property
    def own_computed(self) -> tuple[Computed, ...]:
        return tuple([subscript.computed for subscript in self.subscripts if subscript.computed])

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.own_computed

    @recursive
    def map_parts(self, change: Callable[[Expr], Expr]) -> Access:
        def changed(subscript: Subscript) -> Subscript:
            new = subscript.computed and change(subscript.computed)
            return replace(subscript, computed=new) if isinstance(new, Computed) else subscript

        return (
            replace(self, subscripts=tuple(map(changed, self.subscripts))) if self.parts else self
        )

    def with_affine(self, parts: Mapping[Index, Subscript]) -> Access:
        """The access with these `parts` in place of the indices in its affine subscripts."""
        own = (s if s.computed else s.substitute(parts) for s in self.subscripts)
        return replace(self, subscripts=tuple(own))

    @property
    def spanning(self) -> Access:
        """The access with each computed subscript's own index in its place."""
        plain = (Subscript.of(s.spanned) if s.computed else s for s in self.subscripts)
        return replace(self, subscripts=tuple(plain)) if self.parts else self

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
        if len(parts) == 1 or len(whole.indices) != 2 or whole.computed:
            return whole
        block, within = whole.indices  # the planner has split the index to match the blocks
        return Subscript.of(within if level.modulus else block)


@record(eq=False)
class Computed(Expr):
    """A subscript that is not affine, such as the `head(e)` of `x(head(e))`.

    Its `value` must lie in dimension `axis` of `tensor`, over which `index` would run.
    If the planner derived it from one that was `written`, errors speak of that.
    """

    value: Expr
    index: Index
    tensor: str
    axis: int
    written: Computed | None = field(default=None, kw_only=True, compare=False)

    child_fields = ("value",)


@record(eq=False)
class Scatter(Expr):
    """The tensor in which each term of `body` has landed at `target`, combined by `operator`.

    An element with no term holds the operator's identity, unless it `takes_fill` from the result.
    """

    operator: str
    target: Access
    body: Expr
    takes_fill: bool = field(default=False, kw_only=True)

    child_fields = ("body",)

    @property
    def parts(self) -> tuple[Expr, ...]:
        return *self.target.parts, self.body

    def map_parts(self, change: Callable[[Expr], Expr]) -> Expr:
        return replace(self, target=self.target.map_parts(change), body=change(self.body))

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return self.target.spanning.indices

    @property
    def over(self) -> tuple[Index, ...]:
        """The indices whose terms may land together."""
        return tuple(index for index in self.target.indices if index not in self.indices)


@record(eq=False)
class Coordinate(Expr):
    """An index used as a value."""

    subscript: Subscript

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return self.subscript.indices


@record(eq=False)
class Extent(Expr):
    """How many values an index takes."""

    index: Index


@record(eq=False)
class Apply(Expr):
    """An operator of the table, or one of these:

    group   parentheses, until implicit sums have been placed
    cast    conversion to `dtype`
    fit     a cast between integers that must not change the value
    dense   the value of a temporary, as if it had been stored dense, and so is never absent
    sparse  the same for a sparse one, whose absent entries annihilate
    together  the values of several assignments that share their loops
    pair    a place and its value, as the term of an `argmax`. It has the place's type.

    `explicit` marks what the user spelled out: a cast, or arithmetic in parentheses.
    `regrouped` marks a product that the planner made by moving a factor out of a sum.
    `is_lazy` marks a `select` whose first choice is rarely taken, and is computed only then.
    """

    operator: str
    arguments: tuple[Expr, ...]
    explicit: bool = field(default=False, kw_only=True, compare=False)
    regrouped: bool = field(default=False, kw_only=True)
    is_lazy: bool = field(default=False, kw_only=True)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.arguments

    def with_children(self, *children: Expr) -> Expr:
        return replace(self, arguments=children)


@record(eq=False)
class Present(Expr):
    """True where its operand is not absent. Users write it `stored(A(i,j))`."""

    operand: Expr
    dtype: np.dtype = field(default=np.dtype(bool), kw_only=True)

    child_fields = ("operand",)


@record(eq=False)
class Guard(Expr):
    """`value` where `condition` holds. Elsewhere it is absent, and reads as `otherwise`.

    A guard that `only_drops` is false just where `value` equals `otherwise` anyway.
    """

    condition: Expr
    value: Expr
    otherwise: Literal
    only_drops: bool = field(default=False, kw_only=True)

    child_fields = ("condition", "value")


@record(eq=False)
class Reduce(Expr):
    """`body` combined over the indices `over`, which the planner puts in loop order.

    With no term present it is absent itself, and `annihilates` says if that then beats NaN.
    """

    operator: str
    over: tuple[Index, ...]
    body: Expr
    annihilates: bool = True

    child_fields = ("body",)

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return tuple(index for index in self.body.indices if index not in self.over)


@record(eq=False)
class Top(Expr):
    """The `count` largest entries of `body` along `index`. The others are absent."""

    index: Index
    body: Expr
    count: Expr

    child_fields = ("body", "count")


def is_apply(node: Expr, *operators: str) -> bool:
    return isinstance(node, Apply) and node.operator in operators


def is_implicit_cast(node: Expr) -> bool:
    """Whether this is a conversion that typing put in, and not one that the user wrote."""
    return isinstance(node, Apply) and node.operator == "cast" and not node.explicit


def reduced_indices(node: Expr) -> list[Index]:
    """The indices that the reductions in an expression run over, outermost first."""
    return [i for part in node.walk() if isinstance(part, Reduce | Scatter) for i in part.over]


def replaced(node: Expr, by: Mapping[Expr, Expr]) -> Expr:
    """The expression with some of its parts swapped for others."""
    return by.get(node) or node.map(lambda child: replaced(child, by))


def substitute(node: Expr, parts: Mapping[Index, Subscript]) -> Expr:
    """Replaces indices by sums of new ones. A reduction over one runs over all its parts."""
    match node:
        case Access():
            return node.map_parts(lambda computed: substitute(computed, parts)).with_affine(parts)
        case Computed(index=index) if index in parts:
            node = replace(node, index=parts[index].spanned)
        case Coordinate():
            return replace(node, subscript=node.subscript.substitute(parts))
        case Extent(index) if index in parts and (other := parts[index].plain):
            return replace(node, index=other)
        case Top(index) if index in parts and (other := parts[index].plain):
            node = replace(node, index=other)
        case Reduce():
            over = Subscript(tuple((index, 1) for index in node.over)).substitute(parts).indices
            return replace(node, over=over, body=substitute(node.body, parts))
    return node.map_parts(lambda part: substitute(part, parts))
