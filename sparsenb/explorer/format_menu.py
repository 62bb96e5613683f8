"""The formats that the explorer offers for an operand."""

import itertools
import math
from dataclasses import replace

import numpy as np

from sparsenb.execution.operands.taking import canonical
from sparsenb.storage.spelling import format_name
from sparsenb.storage.stored import Stored
from sparsenb.storage.walking import walk, whole_coordinates
from sparsenb.support.errors import SparseError

_LARGEST_DENSE = 2**26  # elements; a menu offers nothing that could fill the memory
_BY_RANK = {
    1: ("dense", "compressed"),
    2: ("dense", "csr", "csc", "dcsr", "dcsc", "coo"),
}
_SIDES = (2, 3, 4, 5, 6, 7, 8, 16)
_MOST_SQUARES = 3
_WELL_FILLED = 0.85  # the share of its blocks' places that a matrix's entries take
_CORNER = 48  # rows, and entries in each, that stand for the matrix

Block = tuple[int, ...]  # rows and columns


def layout_name(stored: Stored) -> str:
    """The name of a tensor's format, without the fill."""
    return format_name(replace(stored.format, fill=0))


def format_menu(stored: Stored) -> list[str]:
    """The layouts worth trying. None names a fill, so the operand keeps its own."""
    shape = stored.shape
    names = list(_BY_RANK.get(len(shape), ("dense", "csf", "coo")))
    if len(shape) == 2:
        names += [f"bsr({rows},{columns})" for rows, columns in _block_sizes(stored)]
    if stored.format.is_sparse and math.prod(shape) > _LARGEST_DENSE:
        names.remove("dense")
    if max(shape) > _LARGEST_DENSE:
        names = [name for name in names if not name.startswith(("csr", "csc", "bsr"))]
    return list(dict.fromkeys([*names, layout_name(stored)]))


def _block_sizes(stored: Stored) -> list[Block]:
    """Small blocks that divide the matrix's shape, and the largest that its entries fill well."""
    sides = ([side for side in _SIDES if size % side == 0] for size in stored.shape)
    blocks = sorted(itertools.product(*sides), key=math.prod)
    if not blocks:
        return []
    try:
        entries = _first_entries(canonical("", stored))
    except SparseError:  # a run reports the fault, under the operand's name
        return []
    squares = [block for block in blocks if block[0] == block[1]][:_MOST_SQUARES]
    # At worst, each entry takes a block of its own.
    room = _LARGEST_DENSE // max(1, stored.values.size)
    small = [block for block in squares or blocks[:1] if math.prod(block) <= room]
    filled = [block for block in blocks if _occupancy(entries, block) >= _WELL_FILLED]
    return sorted({*small, *filled[-1:]})


def _first_entries(stored: Stored) -> np.ndarray:
    """The row and column of the first entries that differ from the fill."""
    corner = itertools.islice(walk(stored, lambda _, keys: keys[:_CORNER]), _CORNER**2)
    values, fill = stored.values.reshape(-1), stored.format.fill
    places = [whole_coordinates(stored, keys) for keys, at in corner if values[at] != fill]
    return np.array(places, np.int64).reshape(-1, 2)


def _occupancy(entries: np.ndarray, block: Block) -> float:
    """The share of the touched blocks' elements that are entries."""
    touched = set(zip(*(entries // block).T.tolist()))
    return len(entries) / max(1, len(touched) * block[0] * block[1])
