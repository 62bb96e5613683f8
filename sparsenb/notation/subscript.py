"""Indices, and the affine sums of them that select from a tensor."""

from collections.abc import Container, Mapping
from dataclasses import field, replace
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from sparsenb.support.caching import cached_property
from sparsenb.support.records import record
from sparsenb.support.source import Span

if TYPE_CHECKING:
    from sparsenb.notation.tree import Computed

Pad = str | complex  # "wrap", "edge", or the constant that lies all round an array


class Index(NamedTuple):
    """An index variable, under the `name` that the user gave it.

    Reductions may reuse a name, so `copy` tells their indices apart. For an operand stored in
    blocks of `block_size`, an index is split in two: i = block_size * block + within.
    Squaring a sum takes a `twin` of its index, which has the same extent.
    """

    name: str
    copy: int = 0
    block_size: int = 0
    is_within: bool = False
    twin: int = 0

    def split(self, block_size: int) -> tuple[Index, Index]:
        """The index over the blocks, and the index within a block."""
        block = self._replace(block_size=block_size)
        return block, block._replace(is_within=True)

    @property
    def whole(self) -> Index:
        """The index that this one is a part of, or itself."""
        return Index(self.name, self.copy, twin=self.twin)

    @property
    def written(self) -> Index:
        """The user's index, from which this one takes its extent."""
        return Index(self.name, self.copy)

    def extent(self, extents: Mapping[Index, int]) -> int:
        """How many values it takes, given the `extents` of the whole indices."""
        return (
            self.block_size if self.is_within else extents[self.written] // (self.block_size or 1)
        )

    @property
    def symbol(self) -> str:
        """A name that no other index of the statement has, such as `j'` for a second `j`."""
        return str(self) + "'" * self.copy

    def __str__(self) -> str:
        part = f"{'%' if self.is_within else '/'}{self.block_size}"
        return self.name + "'" * self.twin + (part if self.block_size else "")


def unused_twin(index: Index, taken: Container[Index]) -> Index:
    """A new index with the same extent."""
    return next(twin for n in count(1) if (twin := index._replace(twin=n)) not in taken)


@record
class Subscript:
    """Multiples of indices, plus multiples of integer inputs, plus a constant.

    Any other integer expression is `computed`, and then that is all there is.
    One that has a `pad` may leave its dimension, and that says what is read there.
    """

    terms: tuple[tuple[Index, int], ...] = ()
    inputs: tuple[tuple[str, int], ...] = ()
    offset: int = 0
    computed: Computed | None = field(default=None, kw_only=True)
    pad: Pad | None = field(default=None, kw_only=True)
    span: Span | None = field(default=None, kw_only=True, repr=False, compare=False)

    @staticmethod
    def of(index: Index) -> Subscript:
        return Subscript(((index, 1),))

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return self.computed.indices if self.computed else tuple(index for index, _ in self.terms)

    @cached_property
    def plain(self) -> Index | None:
        """The index, if that is all there is."""
        alone = len(self.terms) == 1 and not self.inputs and not self.offset and self.pad is None
        return self.terms[0][0] if alone and self.terms[0][1] == 1 else None

    @property
    def spanning(self) -> Index | None:
        """The index that has the dimension's size, unless the subscript is a sum."""
        return self.computed.index if self.computed else self.plain

    @property
    def spanned(self) -> Index:
        """The index that runs over the whole dimension, even if blocks have split it in two."""
        return self.spanning or self.indices[0].whole

    def coefficient(self, index: Index) -> int:
        return dict(self.terms).get(index, 0)

    def substitute(self, parts: Mapping[Index, Subscript]) -> Subscript:
        """The affine subscript with another in place of each of these indices."""
        if self.plain and self.plain in parts and parts[self.plain].computed:
            return parts[self.plain]
        scaled = [(parts.get(index, Subscript.of(index)), factor) for index, factor in self.terms]
        terms = [(index, factor * n) for part, factor in scaled for index, n in part.terms]
        inputs = [(name, factor * n) for part, factor in scaled for name, n in part.inputs]
        offset = self.offset + sum(factor * part.offset for part, factor in scaled)
        named = _collected([*self.inputs, *inputs])
        return replace(self, terms=_collected(terms), inputs=named, offset=offset)

    def unsplit(self) -> Subscript:
        """The same subscript, with the two parts of each split index joined again."""
        blocks = ((index, n) for index, n in self.terms if not index.is_within)
        return replace(self, terms=tuple((i.whole, n // (i.block_size or 1)) for i, n in blocks))


def _collected[T](terms: list[tuple[T, int]]) -> tuple[tuple[T, int], ...]:
    """The terms with like ones added up, and without those that cancel."""
    factors: dict[T, int] = {}
    for name, factor in terms:
        factors[name] = factors.get(name, 0) + factor
    return tuple([term for term in factors.items() if term[1]])
