"""Samples a few rows of each input, to guess whether most rows repeat the last one, shifted.

The guess chooses whether a nest is compiled to replay such rows, which `transforms/replay` does.
Either code is right for any operands, so the arrays need not have been checked.
"""

import operator
from collections.abc import Mapping

from sparsenb.notation.program import Program
from sparsenb.planning.plan import Nest
from sparsenb.storage.levels import Compressed, Dense
from sparsenb.storage.stored import Stored
from sparsenb.support.hardware import DEFAULT_TUNING as TUNING

_SAMPLES, _MOST_IRREGULAR = 16, 5
_ROWS = [Dense, Compressed]
_RUN = 3  # rows in a sample
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, and keep in step with no grid


def are_regular(nest: Nest, program: Program, tensors: Mapping[str, Stored]) -> bool:
    """Whether the nest is large, and all of its program's sparse inputs seem regular.

    Other operands are not sampled, since `explain` does not compute them.
    """
    if not nest.may_replay:
        return False
    sparse = {name: tensors[name] for name in program.inputs if tensors[name].format.is_sparse}
    if any([type(level) for level in s.format.levels] != _ROWS for s in sparse.values()):
        return False
    sums_rows, irregular = nest.assembly.mode == "workspace", 0
    for number in range(1, _SAMPLES + 1):
        share = number * _GOLDEN % 1
        shifts = {name: _shifts(stored, share, sums_rows) for name, stored in sparse.items()}
        merged = {shifts[name] for name in nest.operands if name in shifts and not sums_rows}
        irregular += None in shifts.values() or len(merged) > 1  # merged rows must move together
        if irregular > _MOST_IRREGULAR:
            return False
    return True


def _shifts(stored: Stored, share: float, needs_gaps: bool) -> tuple[int, ...] | None:
    """The shifts in a run of rows so far down the matrix, if each is as long and wide as the last.

    A workspace gains more by adding long rows with no gaps as dense ones, so it `needs_gaps`.
    """
    positions, coordinates, _ = stored.arrays
    if len(positions) <= _RUN:
        return None
    row = int(share * (len(positions) - _RUN))
    first, *ends = positions[row : row + _RUN + 1].tolist()
    length = ends[0] - first
    if not (0 < length <= TUNING.replay_max_length and 0 <= first < ends[-1] <= len(coordinates)):
        return None
    if ends != list(range(first + length, first + length * _RUN + 1, length)):
        return None
    run = coordinates[first : ends[-1]]
    starts, stops = run[::length].tolist(), run[length - 1 :: length].tolist()
    shifts, moves = (tuple(map(operator.sub, each[1:], each)) for each in (starts, stops))
    is_stretch = stops[0] - starts[0] < length >= TUNING.stretch_min_trips
    is_shifted = shifts == moves and 0 <= min(shifts) <= max(shifts) < TUNING.replay_max_length
    return shifts if is_shifted and not (needs_gaps and is_stretch) else None
