"""The kinds of level, a class for each, after Chou, Kjolstad and Amarasinghe's format abstraction.

A tensor is stored as a tree with one level for each dimension. A level numbers its nodes from 0,
and a node's number is its *position*. The last level's positions index the values.

    kind         arrays                   children of the parent at position p
    dense        none                     p * size to (p + 1) * size
    compressed   positions, coordinates   positions[p] to positions[p + 1]
    singleton    coordinates              p alone

Every kind keeps one contract: the children of successive parents follow each other with no gap,
sorted by coordinate. These classes work with NumPy. `emission/levels.py` generates their IR.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from sparsenb.storage.memory import allocate

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)

Shape = tuple[int, ...]
Role = Literal["positions", "coordinates"]
Positions = Any  # one position, or an array of them


def index_type(*bounds: int) -> np.dtype:
    """The type for positions and coordinates: int32 if it holds all these sizes, else int64."""
    for bound in bounds:  # `max` would take twice as long
        if bound >= 2**31:
            return INT64
    return INT32


class LevelData(NamedTuple):
    """One level of one tensor: its size and its arrays. An array that its kind lacks is None."""

    size: int
    positions: Any = None
    coordinates: Any = None


class Packed(NamedTuple):
    """A newly built level, its number of positions, and the position of each node given to it."""

    data: LevelData
    length: int
    places: np.ndarray | None = None  # None if the n-th node is at position n


@dataclass(frozen=True)
class Level(ABC):
    """Stores `dimension`, or with blocks `dimension floordiv divisor` or `dimension mod modulus`.

    A level that is not `unique` repeats a coordinate once for each entry below it. Exactly such
    levels are followed by a branchless level, so the last level is always unique.
    """

    kind: ClassVar[str]  # its name in a level map
    roles: ClassVar[tuple[Role, ...]]  # its arrays, in the order in which kernels take them
    is_sparse: ClassVar[bool] = True  # it stores only some coordinates, and lists those
    is_branchless: ClassVar[bool] = False  # each parent has exactly one child
    may_repeat: ClassVar[bool] = False  # it may be declared `nonunique`

    dimension: int
    unique: bool = True
    divisor: int = 1
    modulus: int = 0

    @property
    def is_blocked(self) -> bool:
        return self.divisor != 1 or self.modulus != 0

    @property
    def expression(self) -> tuple[int, int, int]:
        """The level's part of the level map, without its kind."""
        return self.dimension, self.divisor, self.modulus

    def size(self, shape: Shape) -> int:
        """The number of possible coordinates."""
        return self.modulus or shape[self.dimension] // self.divisor

    @abstractmethod
    def pack(self, shape: Shape, above: int, parents: np.ndarray, keys: np.ndarray) -> Packed:
        """Builds the level from each node's parent and coordinate, which come sorted.

        The level above has `above` positions. A kind may add nodes, which will hold the fill.
        """

    @abstractmethod
    def length(self, data: LevelData, above: int) -> int:
        """The number of positions, if the level above has `above`."""

    @abstractmethod
    def children(self, data: LevelData, parent: Positions) -> tuple[Positions, Positions]:
        """The position of a parent's first child, and the one after its last."""

    @abstractmethod
    def parent(self, data: LevelData, child: Positions) -> Positions:
        """The position of a child's parent."""

    def coordinate(self, data: LevelData, position: Positions) -> Positions:
        """The coordinate at a position."""
        return data.coordinates[position]

    def unpack(self, data: LevelData, keys: list[np.ndarray]) -> list[np.ndarray]:
        """Extends every path from the root by this level. `keys` has an array for each level.

        The kinds below override this only for speed.
        """
        positions = np.arange(self.length(data, len(keys[0]) if keys else 1))
        parents = self.parent(data, positions)
        return [*(key[parents] for key in keys), self.coordinate(data, positions)]

    def fault(self, data: LevelData, above: int) -> str | None:
        """What is wrong with the positions array, if anything. No other method checks it."""
        return None


class Dense(Level):
    """Stores every coordinate, so it needs no arrays."""

    kind = "dense"
    roles = ()
    is_sparse = False

    def pack(self, shape: Shape, above: int, parents: np.ndarray, keys: np.ndarray) -> Packed:
        size = self.size(shape)
        places = keys if above == 1 else parents.astype(INT64) * size + keys
        return Packed(LevelData(size), above * size, places)

    def unpack(self, data: LevelData, keys: list[np.ndarray]) -> list[np.ndarray]:
        own = np.arange(data.size, dtype=index_type(data.size))
        if not keys:
            return [own]
        return [*(key.repeat(data.size) for key in keys), np.tile(own, len(keys[0]))]

    def length(self, data: LevelData, above: int) -> int:
        return above * data.size

    def children(self, data: LevelData, parent: Positions) -> tuple[Positions, Positions]:
        return parent * data.size, (parent + 1) * data.size

    def parent(self, data: LevelData, child: Positions) -> Positions:
        return child // data.size

    def coordinate(self, data: LevelData, position: Positions) -> Positions:
        return position % data.size


class Compressed(Level):
    """Stores a segment of coordinates for each parent, and the positions where segments start."""

    kind = "compressed"
    roles = ("positions", "coordinates")
    may_repeat = True

    def pack(self, shape: Shape, above: int, parents: np.ndarray, keys: np.ndarray) -> Packed:
        count = len(keys)
        positions = allocate((above + 1,), index_type(count), len(shape))
        if above == 1:
            positions[1] = count
        elif count:
            (ends,) = (parents[1:] != parents[:-1]).nonzero()
            positions[1:][parents.take(ends)] = ends + 1
            positions[1:][parents[-1]] = count
            if len(ends) + 1 < above:  # a parent with no children ends where the one before does
                np.maximum.accumulate(positions, out=positions)
        return Packed(LevelData(self.size(shape), positions, keys), count)

    def unpack(self, data: LevelData, keys: list[np.ndarray]) -> list[np.ndarray]:
        lengths = data.positions[1:] - data.positions[:-1]
        return [*(key.repeat(lengths) for key in keys), data.coordinates]

    def length(self, data: LevelData, above: int) -> int:
        return int(data.positions[-1])

    def children(self, data: LevelData, parent: Positions) -> tuple[Positions, Positions]:
        return data.positions[parent], data.positions[parent + 1]

    def parent(self, data: LevelData, child: Positions) -> Positions:
        typed = np.asarray(child, data.positions.dtype)  # or NumPy would convert all the positions
        return data.positions.searchsorted(typed, "right") - 1

    def fault(self, data: LevelData, above: int) -> str | None:
        positions, entries = data.positions, len(data.coordinates)
        if len(positions) != above + 1:
            return f"indptr has {len(positions)} entries, not {above + 1}"
        if positions[0] != 0:
            return f"indptr[0] is {positions[0]}, not 0"
        bad = (positions[1:] < positions[:-1]) | (positions[1:] > entries)
        if not bad.any():
            return None
        at = int(bad.argmax()) + 1
        if positions[at] > entries:
            return f"indptr[{at}] is {positions[at]}, but there are only {entries} entries"
        return f"indptr[{at}] is {positions[at]}, less than the {positions[at - 1]} before it"


class Singleton(Level):
    """Stores one coordinate for each parent, at the parent's own position."""

    kind = "singleton"
    roles = ("coordinates",)
    is_branchless = True
    may_repeat = True

    def pack(self, shape: Shape, above: int, parents: np.ndarray, keys: np.ndarray) -> Packed:
        return Packed(LevelData(self.size(shape), None, keys), above)

    def unpack(self, data: LevelData, keys: list[np.ndarray]) -> list[np.ndarray]:
        return [*keys, data.coordinates]

    def length(self, data: LevelData, above: int) -> int:
        return above

    def children(self, data: LevelData, parent: Positions) -> tuple[Positions, Positions]:
        return parent, parent + 1

    def parent(self, data: LevelData, child: Positions) -> Positions:
        return child


KINDS: dict[str, type[Level]] = {level.kind: level for level in (Dense, Compressed, Singleton)}
