"""Checks borrowed level arrays in machine code, since a merge needs that on every call."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from sparsenb.compiler.stages import compile_routine
from sparsenb.execution.operands.validation_ir import Verdict, validator
from sparsenb.storage.stored import Stored

_VERDICTS = tuple(Verdict)


def validate(stored: Stored, threads: int) -> Verdict:
    """For a tensor with one compressed level, whose arrays have the lengths that they should."""
    positions: Any = None
    arrays, types, sizes = [], [], []
    for level, starts, own in zip(stored.format.levels, stored.positions, stored.coordinates):
        if own is not None:
            positions = positions if starts is None else starts
            arrays.append(own)
            types.append(own.dtype)
            sizes.append(level.size(stored.shape))
    if len(arrays[0]) == 0:
        return Verdict.CORRUPT if positions.any() else Verdict.CANONICAL
    check = compiled_validator(positions.dtype, *types)
    return _VERDICTS[check(threads, positions, *arrays, *sizes)]


@cache
def compiled_validator(position_type: np.dtype, *coordinate_types: np.dtype) -> Callable[..., int]:
    return compile_routine(validator(position_type, coordinate_types))
