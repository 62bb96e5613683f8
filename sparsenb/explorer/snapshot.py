"""The inputs as they were when the cell ran, whatever the user does to them afterwards."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from sparsenb.execution.operands.taking import take
from sparsenb.storage.stored import Stored

MOST_COPIED = 256 * 2**20  # bytes, for each explorer


def snapshot(inputs: Mapping[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Copies, smallest first while there is room, and a remark on the inputs that are shared."""
    kept, room, shared = dict(inputs), MOST_COPIED, []
    sizes = {name: _bytes(name, value) for name, value in inputs.items() if _can_change(value)}
    for name in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[name]
        if room < 0:
            shared.append(f"`{name}`")
        else:
            value = inputs[name]
            kept[name] = copy.deepcopy(value) if hasattr(value, "nnz") else np.array(value)
    remark = f"Too large to copy, so a later change in place shows here: {', '.join(shared)}."
    return kept, (remark,) if shared else ()


def _can_change(value: Any) -> bool:
    return not isinstance(value, Stored) and not np.isscalar(value)


def _bytes(name: str, value: Any) -> int:
    if type(value) is np.ndarray:
        return value.nbytes
    return sum(array.nbytes for array in take(name, value).arrays)
