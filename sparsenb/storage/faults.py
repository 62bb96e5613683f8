"""Checks level arrays with NumPy, and says what is wrong with them."""

import numpy as np

from sparsenb.storage.sorting import increases
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError


def check_canonical(stored: Stored) -> None:
    """For arrays that claim to be canonical, and that nothing vouches for."""
    fault = first_fault(stored)
    exact = stored if fault else trimmed(stored, canonical=True)
    if any(array.size != part.size for array, part in zip(stored.arrays, exact.arrays)):
        fault = "its arrays are longer than its positions say"
    if fault or not is_sorted(stored):
        raise SparseError(f"The tensor is malformed: {fault or 'its entries are out of order'}.")


def first_fault(stored: Stored) -> str | None:
    """The first thing that would lead a kernel outside the arrays, in SciPy's words for them."""
    levels, count = stored.format.levels, 1
    for depth, level in enumerate(levels):
        size = level.size(stored.shape)
        positions, coordinates = stored.positions[depth], stored.coordinates[depth]
        if coordinates is None:
            count *= size
            continue
        if positions is not None:
            if fault := _position_fault(positions, count, len(coordinates)):
                return fault
            count = int(positions[-1])
        is_list = len(levels) == 1 or level.kind == "singleton" or not level.unique
        name = f"coords[{level.dimension}]" if is_list else "indices"
        if len(coordinates) < count:
            return f"{name} has {len(coordinates)} entries, not {count}"
        if fault := coordinate_fault(name, coordinates[:count], size):
            return fault
    if stored.values.size < count:
        return f"data has {stored.values.size} values, not {count}"
    return None


def _position_fault(positions: np.ndarray, parents: int, entries: int) -> str | None:
    if len(positions) != parents + 1:
        return f"indptr has {len(positions)} entries, not {parents + 1}"
    if positions[0] != 0:
        return f"indptr[0] is {positions[0]}, not 0"
    bad = (positions[1:] < positions[:-1]) | (positions[1:] > entries)
    if not bad.any():
        return None
    at = int(bad.argmax()) + 1
    if positions[at] > entries:
        return f"indptr[{at}] is {positions[at]}, but there are only {entries} entries"
    return f"indptr[{at}] is {positions[at]}, less than the {positions[at - 1]} before it"


def coordinate_fault(name: str, coordinates: np.ndarray, size: int) -> str | None:
    if len(coordinates) == 0 or (coordinates.min() >= 0 and coordinates.max() < size):
        return None
    at = int(((coordinates < 0) | (coordinates >= size)).argmax())
    problem = "which is negative" if coordinates[at] < 0 else f"but the size is only {size}"
    return f"{name}[{at}] is {coordinates[at]}, {problem}"


def is_sorted(stored: Stored) -> bool:
    """Whether coordinates strictly increase under each parent, in trimmed arrays with no fault."""
    for group in stored.format.groups:
        keys = [key for depth in group if (key := stored.coordinates[depth]) is not None]
        if keys and not increases(keys, restarts=stored.positions[group[0]]):
            return False
    return True


def trimmed(stored: Stored, canonical: bool) -> Stored:
    """Without what lies past the last position: SciPy's arrays may have room to spare."""
    coordinates, values, count = list(stored.coordinates), stored.values, 1
    for depth, level in enumerate(stored.format.levels):
        positions, own = stored.positions[depth], coordinates[depth]
        if own is None:
            count *= level.size(stored.shape)
        else:
            count = count if positions is None else int(positions[-1])
            coordinates[depth] = own[:count]
    values = values if values.size == count else values[:count]
    shape = stored.shape
    return Stored(stored.format, shape, stored.positions, tuple(coordinates), values, canonical)
