"""`Stored` holds a tensor's level arrays. `with_index_types` gives them their widths."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsenb.storage.formats import Format
from sparsenb.storage.levels import INT32, INT64, Level, LevelData, Role, index_type
from sparsenb.support.errors import SparseError

LevelArrays = tuple[np.ndarray | None, ...]


@dataclass(frozen=True, eq=False)
class Stored:
    """A tensor in memory: its format, its shape and its arrays.

    The arrays are contiguous, aligned and in native byte order. `positions` and `coordinates` have
    an item for each level, which is None if its kind has no such array. With a sparse level,
    `values` is flat. With none, it has one axis for each level, in level order, so a Fortran array
    is held as its transpose.

    `canonical` says that the arrays are known to be in range, sorted and free of duplicates. Arrays
    borrowed from SciPy are not: only their types and lengths have been checked.
    """

    format: Format
    shape: tuple[int, ...]
    positions: LevelArrays
    coordinates: LevelArrays
    values: np.ndarray
    canonical: bool = True

    @classmethod
    def dense(cls, format: Format, shape: tuple[int, ...], values: np.ndarray) -> Stored:
        """A tensor whose format has no sparse level, and so no index arrays."""
        absent = (None,) * len(format.levels)
        return cls(format, shape, absent, absent, values)

    @classmethod
    def from_arrays(
        cls, format: Format, shape: tuple[int, ...], arrays: Iterable[np.ndarray]
    ) -> Stored:
        """A tensor from its arrays, in the order of `arrays`."""
        *indices, values = arrays
        by_role: dict[Role, list[np.ndarray | None]]
        by_role = {role: [None] * len(format.levels) for role in ("positions", "coordinates")}
        for (role, depth), array in zip(format.index_arrays, indices, strict=True):
            by_role[role][depth] = array
        return cls(format, shape, (*by_role["positions"],), (*by_role["coordinates"],), values)

    def labelled(self, format: Format) -> Stored:
        """The same arrays, in a format that has the same levels."""
        return Stored(
            format, self.shape, self.positions, self.coordinates, self.values, self.canonical
        )

    def frozen(self, changeable: Sequence[np.ndarray]) -> Stored:
        """A read-only tensor. Arrays that share memory with a `changeable` one are copied."""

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


def with_index_types(stored: Stored) -> Stored:
    """The same tensor, with the widths that its format declares, or else the usual ones."""
    format = stored.format
    if not format.declares_widths and _is_narrow(stored):
        return stored
    usual = index_type(*stored.shape, *(len(c) for c in stored.coordinates if c is not None))

    def retyped(arrays: LevelArrays, bits: int | None, option: str) -> LevelArrays:
        return tuple(
            array
            if array is None
            else array.astype(_declared(array, bits, option) if bits else usual, copy=False)
            for array in arrays
        )

    positions = retyped(stored.positions, format.position_bits, "pos")
    coordinates = retyped(stored.coordinates, format.coordinate_bits, "crd")
    return Stored(format, stored.shape, positions, coordinates, stored.values)


def _is_narrow(stored: Stored) -> bool:
    """Whether every index array is int32, and should be."""
    for array in stored.positions + stored.coordinates:
        if array is not None and array.dtype is not INT32:
            return False
    return index_type(*stored.shape, stored.values.size) is INT32


def _declared(array: np.ndarray, bits: int, option: str) -> np.dtype:
    if bits == 64:
        return INT64
    largest = int(array[-1] if option == "pos" else array.max(initial=0))
    if largest >= 2**bits:
        enough = next(wider for wider in (16, 32, 64) if largest < 2**wider)
        what = "position" if option == "pos" else "coordinate"
        raise SparseError(
            f"The {what} {largest} does not fit in `{option}={bits}`.",
            hint=f"Use `{option}={enough}`.",
        )
    return INT32 if bits == 32 and largest < 2**31 else np.dtype(f"u{bits // 8}")
