"""The integer types of positions and coordinates."""

import numpy as np

from sparsenb.storage.levels import INT32, INT64, index_type
from sparsenb.storage.stored import LevelArrays, Stored
from sparsenb.support.errors import SparseError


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
