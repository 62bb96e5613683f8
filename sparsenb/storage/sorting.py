"""Sorts entries by their levels' coordinates, and combines those that coincide."""

from collections.abc import Sequence

import numpy as np

from sparsenb.support.promotion import accumulator

Keys = Sequence[np.ndarray]

_GLANCE = 2000  # most unsorted data shows it within this many entries
_FEW = 400  # entries, which take less time to sort than to pack into words


def increases(keys: Keys, restarts: np.ndarray | None = None) -> bool:
    """Whether each entry is greater than the one before it, except at the `restarts`."""
    if restarts is None and len(keys[0]) > _GLANCE and not increases([k[:_GLANCE] for k in keys]):
        return False
    rises = keys[-1][1:] > keys[-1][:-1]
    for key in reversed(keys[:-1]):
        rises &= key[1:] == key[:-1]
        rises |= key[1:] > key[:-1]
    if restarts is not None:
        rises[restarts[(restarts > 0) & (restarts <= len(rises))] - 1] = True
    return bool(np.count_nonzero(rises) == len(rises))


def never_falls(key: np.ndarray) -> bool:
    """Whether the array is sorted, with repeats allowed."""
    if len(key) > _GLANCE and not never_falls(key[:_GLANCE]):
        return False
    return not np.count_nonzero(key[1:] < key[:-1])


def changes(keys: Keys) -> np.ndarray:
    """Which entries differ from the one before them."""
    differs = np.empty(len(keys[0]), bool)
    differs[:1] = True
    np.not_equal(keys[0][1:], keys[0][:-1], out=differs[1:])
    for key in keys[1:]:
        differs[1:] |= key[1:] != key[:-1]
    return differs


def sorted_entries(
    keys: Keys, sizes: Sequence[int], values: np.ndarray, combine: np.ufunc
) -> tuple[Keys, np.ndarray]:
    """Sorts the entries by key, and combines the values of equal keys from left to right."""
    order = stable_order(keys, sizes)
    keys, values = [key.take(order) for key in keys], values.take(order)
    is_first = changes(keys)
    (repeats,) = (~is_first).nonzero()
    if not len(repeats):
        return keys, values
    (firsts,) = is_first.nonzero()
    wide = accumulator(values.dtype)
    combined, others = values.take(firsts).astype(wide), values.take(repeats).astype(wide)
    with np.errstate(all="ignore"):  # unlike reduceat, which adds pairwise, `at` keeps the order
        combine.at(combined, repeats - np.arange(1, len(repeats) + 1), others)
        return [key.take(firsts) for key in keys], combined.astype(values.dtype, copy=False)


def stable_order(keys: Keys, sizes: Sequence[int]) -> np.ndarray:
    """Like `np.lexsort`, with the most significant key first, and several times faster.

    NumPy sorts plain integers with SIMD. So each entry becomes one word: the bits of its keys,
    and below them its place, which makes the sort stable and tells the permutation. Keys too
    long for one word take a pass for each word, from the least significant up.
    """
    count = len(keys[0])
    if count < _FEW:
        return np.lexsort(keys[::-1])
    place_bits = count.bit_length()
    order = None
    for digits in _passes(keys, sizes, room=63 - place_bits):
        words = np.zeros(count, np.int64)
        for digit, bits in reversed(digits):
            words <<= bits
            words |= digit
        words = words if order is None else words.take(order)
        words <<= place_bits
        words |= np.arange(count, dtype=np.int64)
        words.sort()
        words &= (1 << place_bits) - 1
        order = words if order is None else order.take(words)
    assert order is not None
    return order


def _passes(keys: Keys, sizes: Sequence[int], room: int) -> list[list[tuple[np.ndarray, int]]]:
    """Cuts the keys into digits with their widths, least significant first, `room` bits a pass."""
    passes: list[list[tuple[np.ndarray, int]]] = [[]]
    free = room
    for key, size in zip(reversed(keys), reversed(sizes)):
        bits = (size - 1).bit_length()
        while bits > free:
            key = key.astype(np.int64, copy=False)
            passes[-1].append((key & ((1 << free) - 1), free))
            passes.append([])
            key, bits, free = key >> free, bits - free, room
        passes[-1].append((key, bits))
        free -= bits
    return passes
