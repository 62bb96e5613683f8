"""A plan: the conversions and loop nests that compute one statement, in order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sparsenb.notation.expression import Expr
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Reduce
from sparsenb.storage.formats import Format
from sparsenb.support.caching import cached_property


@dataclass(frozen=True)
class Split:
    """`index = size * block + within`, for an operand that is stored in blocks."""

    index: Index
    size: int

    @property
    def block(self) -> Index:
        return self.index.split(self.size)[0]

    @property
    def within(self) -> Index:
        return self.index.split(self.size)[1]


@dataclass(frozen=True)
class Sizes:
    """The few facts about a statement's extents and data that a plan depends on."""

    empty: frozenset[Index] = frozenset()  # reductions over these have no terms
    vast: frozenset[Index] = frozenset()  # far longer than the data, so never to be made dense
    wide: bool = False  # coordinates need 64 bits
    partial: frozenset[Index] = frozenset()  # may stop short of a dimension that they subscript
    has_nan: bool = False  # so a NaN in a regrouped product does not show that it overflowed
    extreme: bool = False  # a regrouped product left the range of floats, so none may be


@dataclass(frozen=True)
class Conversion:
    """Makes a copy of `source` in another format, under the name `name`."""

    name: str
    source: str
    format: Format
    reason: str


@dataclass(frozen=True)
class Assembly:
    """How entries reach the result.

    dense      stored in place
    pattern    the result has the entries of the operand `like`, so only values are written
    append     they come in order
    workspace  each row is gathered in a dense workspace, then sorted
    unordered  they are listed as they come, then sorted and combined

    The last three write coordinates for `indices`, in that order. With `dense_first`, the first
    has positions in place of coordinates, as in CSR. Each entry is a dense block over `block`.
    """

    mode: Literal["dense", "pattern", "append", "workspace", "unordered"] = "dense"
    indices: tuple[Index, ...] = ()
    dense_first: bool = False
    like: Access | None = None
    block: tuple[Index, ...] = ()


@dataclass(frozen=True)
class Nest:
    """`for loops: target = expression`, or `target combine= expression`.

    Each reduction left in `expression` is an inner nest that sums into a scalar. `initial` is
    the dense array that the target starts as a copy of. `unordered` operands are read as they
    come, so their entries may be unsorted or repeated.
    """

    target: Access
    loops: tuple[Index, ...]
    expression: Expr
    combine: str | None = None
    initial: Access | None = None
    assembly: Assembly = Assembly()
    tiles: tuple[tuple[Index, int], ...] = ()
    sizes: Sizes = Sizes()
    splits: tuple[Split, ...] = ()
    unordered: frozenset[str] = frozenset()
    is_temporary: bool = False

    @property
    def name(self) -> str:
        return self.target.name

    @cached_property
    def operands(self) -> dict[str, Access]:
        """One access to each tensor or scalar that the nest reads."""
        accesses = (*self.expression.accesses, *([self.initial] if self.initial else []))
        return {access.name: access for access in accesses}

    def whole_index(self, subscript: Subscript) -> Index:
        """The index that one of the target's subscripts runs over, even if blocks have split it."""
        return subscript.plain or next(s.index for s in self.splits if s.block in subscript.indices)

    def loop_paths(self) -> Iterator[tuple[tuple[Index, ...], Expr]]:
        """For each loop, the indices from the outermost down to its own, and what it computes."""
        yield from _paths((), self.loops, self.expression)


def _paths(
    outer: tuple[Index, ...], loops: tuple[Index, ...], body: Expr
) -> Iterator[tuple[tuple[Index, ...], Expr]]:
    for depth in range(1, len(loops) + 1):
        yield outer + loops[:depth], body
    for inner in _outermost_reductions(body):
        yield from _paths(outer + loops, inner.over, inner.body)


def _outermost_reductions(node: Expr) -> dict[Reduce, None]:
    if isinstance(node, Reduce):
        return {node: None}
    return {found: None for child in node.children for found in _outermost_reductions(child)}


Step = Conversion | Nest
