"""A format says how a tensor's dimensions are stored, as a list of levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from sparsenb.storage.levels import Compressed, Dense, Level, Role, Singleton
from sparsenb.support.caching import cached_property

Fill = bool | int | float | complex


class IndexArray(NamedTuple):
    """Names one of a format's index arrays: the positions or the coordinates of a level."""

    role: Role
    depth: int

    @property
    def name(self) -> str:
        """Such as "pos1" or "crd1"."""
        return f"{'pos' if self.role == 'positions' else 'crd'}{self.depth}"


@dataclass(frozen=True, eq=False)
class Format:
    """A tensor's levels, the value of its absent entries, and the widths of its indices.

    `plain` marks an ordinary NumPy array, in C or Fortran order, as opposed to a level map.
    """

    levels: tuple[Level, ...]
    fill: Fill = 0
    position_bits: int | None = None
    coordinate_bits: int | None = None
    plain: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.fill, np.generic):
            object.__setattr__(self, "fill", self.fill.item())

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Format) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Pickles without the cached hash, which differs between processes."""
        bits = self.position_bits, self.coordinate_bits
        return Format, (self.levels, self.fill, *bits, self.plain)

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        """What equality compares. Formats are dictionary keys, so a fill of NaN equals itself."""
        fill = ["nan" if part != part else part for part in (self.fill.real, self.fill.imag)]
        levels = [(level.expression, level.kind, level.unique) for level in self.levels]
        return *levels, *fill, self.position_bits, self.coordinate_bits, self.plain

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    @cached_property
    def rank(self) -> int:
        return len({level.dimension for level in self.levels})

    @cached_property
    def is_sparse(self) -> bool:
        return any(level.is_sparse for level in self.levels)

    @cached_property
    def is_blocked(self) -> bool:
        return any(level.is_blocked for level in self.levels)

    @cached_property
    def sparse_depth(self) -> int:
        """How many levels there are down to the last sparse one. Those below it are dense."""
        return max((n for n, level in enumerate(self.levels, 1) if level.is_sparse), default=0)

    @cached_property
    def declares_widths(self) -> bool:
        return bool(self.position_bits or self.coordinate_bits)

    @cached_property
    def dimension_order(self) -> tuple[int, ...]:
        """The dimensions in the order in which the levels first meet them."""
        return tuple(dict.fromkeys(level.dimension for level in self.levels))

    @cached_property
    def expressions(self) -> tuple[tuple[int, int, int], ...]:
        """What each level stores. Formats that agree on this order their entries alike."""
        return tuple(level.expression for level in self.levels)

    @cached_property
    def index_arrays(self) -> tuple[IndexArray, ...]:
        """The index arrays, in the order that kernels and pickles have them. The values follow."""
        levels = enumerate(self.levels)
        return tuple(IndexArray(role, depth) for depth, level in levels for role in level.roles)

    @cached_property
    def groups(self) -> tuple[range, ...]:
        """The levels' depths in groups that share positions: a level and its singletons."""
        firsts = [depth for depth, level in enumerate(self.levels) if not level.is_branchless]
        return tuple(map(range, firsts, [*firsts[1:], len(self.levels)]))

    @cached_property
    def block_shape(self) -> tuple[int, ...]:
        """For each dimension the size of a block, which is 1 where there are none."""
        sizes = {level.dimension: level.modulus for level in self.levels if level.modulus}
        return tuple(sizes.get(dimension, 1) for dimension in range(self.rank))


@cache
def dense_format(rank: int) -> Format:
    return Format(tuple(Dense(dimension) for dimension in range(rank)), plain=True)


@cache
def fortran_format(rank: int) -> Format:
    return Format(dense_format(rank).levels[::-1], plain=True)


def sparse_format(order: Sequence[int], dense_first: bool, fill: Fill = 0) -> Format:
    """Compressed levels for the dimensions in `order`, except perhaps a dense first one."""
    levels = [
        Dense(dimension) if dense_first and depth == 0 else Compressed(dimension)
        for depth, dimension in enumerate(order)
    ]
    return Format(tuple(levels), fill)


def coordinate_format(order: Sequence[int], dense_first: bool, fill: Fill = 0) -> Format:
    """A list of coordinates for the dimensions in `order`, perhaps under a dense first level."""
    levels: list[Level] = [Dense(order[0])] if dense_first else []
    listed = order[len(levels) :]
    for depth, dimension in enumerate(listed):
        kind = Singleton if depth else Compressed
        levels.append(kind(dimension, unique=depth == len(listed) - 1))
    return Format(tuple(levels), fill)


def with_dense_levels(format: Format, dimensions: Sequence[int]) -> Format:
    """The format with a dense block over these further dimensions in place of each entry."""
    return replace(format, levels=(*format.levels, *map(Dense, dimensions)))


@cache
def coo_format(rank: int) -> Format:
    return coordinate_format(range(rank), dense_first=False)


@cache
def csf_format(rank: int) -> Format:
    return sparse_format(range(rank), dense_first=False)


@cache
def bsr_format(rows: int, columns: int) -> Format:
    grid = Dense(0, divisor=rows), Compressed(1, divisor=columns)
    return Format((*grid, Dense(0, modulus=rows), Dense(1, modulus=columns)))


def default_format(shape: tuple[int, ...], entries: int) -> Format:
    """Chooses csr for a matrix, unless its positions would dwarf its entries; else csf."""
    rows_are_cheap = len(shape) == 2 and shape[0] <= max(2**24, 16 * entries)
    return CSR if rows_are_cheap else csf_format(len(shape))


CSR = sparse_format((0, 1), dense_first=True)
CSC = sparse_format((1, 0), dense_first=True)
