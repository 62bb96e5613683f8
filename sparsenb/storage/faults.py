"""Checks level arrays with NumPy, and says what is wrong with them."""

import numpy as np

from sparsenb.storage.sorting import increases
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError


def check_canonical(stored: Stored) -> None:
    """Raises an error unless the arrays are in range, sorted and of exactly the right lengths."""
    fault = first_fault(stored)
    exact = stored if fault else trimmed(stored, canonical=True)
    if any(array.size != part.size for array, part in zip(stored.arrays, exact.arrays)):
        fault = "its arrays are longer than its positions say"
    if fault or not is_sorted(stored):
        raise SparseError(f"The tensor is malformed: {fault or 'its entries are out of order'}.")


def first_fault(stored: Stored) -> str | None:
    """Describes the first fault that would lead a kernel outside the arrays, in SciPy's terms."""
    count = 1
    for level, data in stored.levels:
        if fault := level.fault(data, count):
            return fault
        count = level.length(data, count)
        if not level.is_sparse:
            continue
        is_list = len(stored.format.levels) == 1 or level.is_branchless or not level.unique
        name = f"coords[{level.dimension}]" if is_list else "indices"
        if len(data.coordinates) < count:
            return f"{name} has {len(data.coordinates)} entries, not {count}"
        if fault := _coordinate_fault(name, data.coordinates[:count], data.size):
            return fault
    if stored.values.size < count:
        return f"data has {stored.values.size} values, not {count}"
    return None


def _coordinate_fault(name: str, coordinates: np.ndarray, size: int) -> str | None:
    if len(coordinates) == 0 or (coordinates.min() >= 0 and coordinates.max() < size):
        return None
    at = int(((coordinates < 0) | (coordinates >= size)).argmax())
    problem = "which is negative" if coordinates[at] < 0 else f"but the size is only {size}"
    return f"{name}[{at}] is {coordinates[at]}, {problem}"


def is_sorted(stored: Stored) -> bool:
    """Whether coordinates strictly increase under each parent, in trimmed arrays with no fault."""
    levels, above = stored.levels, 1
    for group in stored.format.groups:
        level, data = levels[group.start]
        if level.is_sparse:
            starts, _ = level.children(data, np.arange(above))
            if not increases([levels[depth][1].coordinates for depth in group], restarts=starts):
                return False
        above = level.length(data, above)
    return True


def trimmed(stored: Stored, canonical: bool) -> Stored:
    """The tensor without what lies past its last position: SciPy's arrays may have spare room."""
    coordinates, count = [], 1
    for level, data in stored.levels:
        count = level.length(data, count)
        coordinates.append(data.coordinates[:count] if level.is_sparse else None)
    values = stored.values if stored.values.size == count else stored.values[:count]
    return Stored(stored.format, stored.shape, stored.positions, (*coordinates,), values, canonical)
