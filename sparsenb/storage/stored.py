"""A tensor's level arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsenb.storage.formats import Format
from sparsenb.storage.levels import Level, LevelData, Role

LevelArrays = tuple[np.ndarray | None, ...]


@dataclass(frozen=True, eq=False)
class Stored:
    """Contiguous, aligned arrays in native byte order.

    `positions` and `coordinates` have an item for each level, which is None if its kind has no such
    array. With a sparse level, `values` is flat. With none, it has one axis for each level, in
    level order, so a Fortran array is held as its transpose.

    `canonical` says that the arrays are known to be in range, sorted and free of duplicates.
    Arrays borrowed from SciPy are not: only their types and lengths have been checked.
    """

    format: Format
    shape: tuple[int, ...]
    positions: LevelArrays
    coordinates: LevelArrays
    values: np.ndarray
    canonical: bool = True

    @classmethod
    def dense(cls, format: Format, shape: tuple[int, ...], values: np.ndarray) -> "Stored":
        """For a format with no sparse level, which has only values."""
        absent = (None,) * len(format.levels)
        return cls(format, shape, absent, absent, values)

    @classmethod
    def from_arrays(
        cls, format: Format, shape: tuple[int, ...], arrays: Iterable[np.ndarray]
    ) -> "Stored":
        """The inverse of `arrays`."""
        *indices, values = arrays
        by_role: dict[Role, list[np.ndarray | None]]
        by_role = {role: [None] * len(format.levels) for role in ("positions", "coordinates")}
        for (role, depth), array in zip(format.index_arrays, indices, strict=True):
            by_role[role][depth] = array
        return cls(format, shape, (*by_role["positions"],), (*by_role["coordinates"],), values)

    def labelled(self, format: Format) -> "Stored":
        """The same arrays, in a format that has the same levels."""
        return Stored(
            format, self.shape, self.positions, self.coordinates, self.values, self.canonical
        )

    def frozen(self, changeable: Sequence[np.ndarray]) -> "Stored":
        """Read-only, with copies of the arrays that lie in memory which someone else may change."""

        def freeze(array: Any) -> Any:
            if array is None:
                return None
            for other in changeable:
                if np.may_share_memory(array, other):
                    own = array.copy()
                    break
            else:
                own = array.view()
            own.setflags(write=False)
            return own

        positions, coordinates = (*map(freeze, self.positions),), (*map(freeze, self.coordinates),)
        return Stored(self.format, self.shape, positions, coordinates, freeze(self.values))

    @property
    def arrays(self) -> list[np.ndarray]:
        """All the arrays, in the order in which compiled code takes them."""
        indices = [getattr(self, role)[depth] for role, depth in self.format.index_arrays]
        return [*indices, self.values]

    @property
    def levels(self) -> list[tuple[Level, LevelData]]:
        """Each level, with the data that its methods take."""
        return [
            (level, LevelData(level.size(self.shape), positions, coordinates))
            for level, positions, coordinates in zip(
                self.format.levels, self.positions, self.coordinates
            )
        ]
