"""Samples a few rows of each input, to guess whether most rows repeat the last one, shifted.

The guess chooses whether a nest is compiled to replay such rows, which `transforms/replay` does.
Either code is right for any operands, so the arrays need not have been checked.
"""

from collections.abc import Mapping

import numpy as np

from sparsenb.notation.program import Program
from sparsenb.planning.plan import Nest
from sparsenb.storage.levels import Compressed, Dense
from sparsenb.storage.stored import Stored
from sparsenb.support.hardware import DEFAULT_TUNING as TUNING

_SAMPLES, _MOST_IRREGULAR = 16, 5
_RUN = 3  # rows between the two of a sample
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, and keep in step with no grid


def are_regular(nest: Nest, program: Program, tensors: Mapping[str, Stored]) -> bool:
    """Whether the nest is large, and all of its program's sparse inputs seem regular.

    Other operands are not sampled, since `explain` does not compute them.
    """
    if not nest.may_replay:
        return False
    sums_rows = nest.assembly.mode == "workspace"
    sparse = (tensors[name] for name in program.inputs if tensors[name].format.is_sparse)
    return all(_is_regular(stored, sums_rows) for stored in sparse)


def _is_regular(stored: Stored, needs_gaps: bool) -> bool:
    if [type(level) for level in stored.format.levels] != [Dense, Compressed]:
        return False
    (positions, coordinates, _), irregular = stored.arrays, 0
    rows = len(positions) - 1 - _RUN
    for number in range(1, _SAMPLES + 1):
        row = int(number * _GOLDEN % 1 * rows)
        irregular += rows < 1 or not _repeats(positions, coordinates, row, needs_gaps)
        if irregular > _MOST_IRREGULAR:
            return False
    return True


def _repeats(positions: np.ndarray, coordinates: np.ndarray, row: int, needs_gaps: bool) -> bool:
    """Whether a later row is as long and as wide as this one, and starts near it.

    A workspace gains more by adding long rows with no gaps as dense ones, so it `needs_gaps`.
    """
    first, last, *_, later, end = positions[row : row + _RUN + 2].tolist()
    length, at = last - first, coordinates.item
    if not (0 <= first < last <= later < end <= len(coordinates)) or end - later != length:
        return False
    start, stop = at(first), at(last - 1)
    is_stretch = stop - start < length >= TUNING.stretch_min_trips
    is_shifted = 0 <= at(later) - start == at(end - 1) - stop < TUNING.replay_max_length
    return is_shifted and length <= TUNING.replay_max_length and not (needs_gaps and is_stretch)
