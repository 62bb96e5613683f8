from dataclasses import replace

import numpy as np
import pytest

from sparsenb.execution.operands import validation
from sparsenb.execution.operands.validation import Validity, validate, validator
from sparsenb.ir.interpreter.running import interpret
from sparsenb.ir.verifier import verify
from sparsenb.storage.formats import coordinate_format
from sparsenb.storage.stored import Stored

# The type of the positions, then of each array of coordinates.
TYPES = [("i4", "i4"), ("i8", "i8"), ("i4", "i4", "i8", "i4")]


def by_hand(positions, keys, sizes):
    positions, places = positions.tolist(), list(zip(*(key.tolist() for key in keys)))
    if positions[0] != 0 or positions != sorted(positions) or positions[-1] > len(places):
        return Validity.CORRUPT
    if not all(0 <= c < size for place in places[: positions[-1]] for c, size in zip(place, sizes)):
        return Validity.CORRUPT
    rows = [places[start:end] for start, end in zip(positions, positions[1:])]
    if any(row != sorted(set(row)) for row in rows):
        return Validity.UNSORTED
    return Validity.CANONICAL if positions[-1] == len(places) else Validity.SPARE_ROOM


def samples(types, count):
    """Small canonical levels, most of them with a number or two spoiled."""
    random = np.random.default_rng(0)
    for _ in range(count):
        sizes = random.integers(1, 40 if len(types) == 2 else 5, len(types) - 1).tolist()
        present = random.random((random.integers(0, 7), *sizes)) < random.random()
        rows, *keys = np.nonzero(present)
        spare = random.integers(-9, 99, random.choice([0, 0, 2]))
        arrays = [np.searchsorted(rows, range(len(present) + 1))]
        arrays += [np.append(key, spare) for key in keys]
        arrays = [array.astype(dtype) for array, dtype in zip(arrays, types)]
        for _ in range(random.integers(3)):
            array = arrays[random.integers(len(arrays))]
            if len(array):
                at, limits = random.integers(len(array)), np.iinfo(array.dtype)
                near = [array[at - 1], array[at - 1], array[at] // 2, sizes[0], len(arrays[1]) + 1]
                array[at] = random.choice([*near, -1, limits.min, limits.max])
        yield arrays[0], arrays[1:], sizes


def stored(positions, keys, sizes):
    format = coordinate_format(range(len(keys) + 1), dense_first=True)
    arrays = [positions, *keys, np.zeros(len(keys[0]))]
    return replace(
        Stored.from_arrays(format, (len(positions) - 1, *sizes), arrays), canonical=False
    )


@pytest.mark.parametrize("types", TYPES)
def test_machine_code_agrees_with_a_plain_loop(types):
    seen = set()
    for sample in samples(types, 1500):
        verdict = validate(stored(*sample), 2)
        assert verdict is by_hand(*sample)
        seen.add(verdict)
    assert seen == set(Validity)


@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize("block", [1, 37])
def test_no_garbage_leads_outside_the_arrays(types, block, monkeypatch):
    """The interpreter checks every subscript. Small blocks put their edges everywhere."""
    monkeypatch.setattr(validation, "BLOCK", block)
    function = validator(np.dtype(types[0]), list(map(np.dtype, types[1:])))
    verify(function)
    for positions, keys, sizes in samples(types, 40 if block == 1 else 150):
        if len(keys[0]):
            assert interpret([function], positions, *keys, *sizes) == [
                by_hand(positions, keys, sizes)
            ]


def test_one_fault_among_a_million_entries_on_threads():
    positions, columns = (
        np.arange(0, 10**6 + 1, 5, "i4"),
        np.tile(np.arange(5, dtype="i4"), 200_000),
    )
    matrix = stored(positions, [columns], [5])
    assert validate(matrix, 2) is Validity.CANONICAL
    for row in [0, 199_999, *np.random.default_rng(0).integers(0, 200_000, 20)]:
        for array, at, value, verdict in [
            (columns, 5 * row + 1, 0, Validity.UNSORTED),
            (columns, 5 * row + 4, 5, Validity.CORRUPT),
            (positions, row + 1, 5 * row - 1, Validity.CORRUPT),
        ]:
            old, array[at] = array[at], value
            assert validate(matrix, 2) is verdict
            array[at] = old


def test_a_negative_int32_is_not_a_coordinate_of_a_vast_dimension():
    assert validate(stored(np.int32([0, 1]), [np.int32([-1])], [2**40]), 1) is Validity.CORRUPT
