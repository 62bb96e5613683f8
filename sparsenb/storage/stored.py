"""A tensor's level arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsenb.storage.formats import Format

LevelArrays = tuple[np.ndarray | None, ...]


@dataclass(frozen=True, eq=False)
class Stored:
    """Contiguous, aligned arrays in native byte order.

    `positions` has an array for each compressed level, and `coordinates` for each compressed or
    singleton one; other levels have None. With a sparse level, `values` is flat. With none, it
    has one axis for each level, in level order, so a Fortran array is held as its transpose.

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
        rest = iter(arrays)
        positions, coordinates = [], []
        for level in format.levels:
            positions.append(next(rest) if level.kind == "compressed" else None)
            coordinates.append(next(rest) if level.is_sparse else None)
        return cls(format, shape, tuple(positions), tuple(coordinates), next(rest))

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
        """In the order in which compiled code takes them: level by level, then the values."""
        pairs = zip(self.positions, self.coordinates)
        return [array for pair in pairs for array in pair if array is not None] + [self.values]
