"""Walks a tensor's tree of levels, to look at a few entries without unpacking them all."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from sparsenb.storage.stored import Stored

# Given a level's depth and the sorted coordinates under one parent, says which to visit.
Choose = Callable[[int, np.ndarray | range], Iterable[int]]


def walk(stored: Stored, choose: Choose) -> Iterator[tuple[tuple[int, ...], int]]:
    """Visits the branches that `choose` picks, at a cost that does not grow with the tensor.

    Yields each entry's coordinate in every level, and the position of its value.
    """
    levels = stored.levels

    def below(
        keys: tuple[int, ...], first: int, last: int
    ) -> Iterator[tuple[tuple[int, ...], int]]:
        depth = len(keys)
        if depth == len(levels):
            yield keys, first
            return
        level, data = levels[depth]
        first, last = int(level.children(data, first)[0]), int(level.children(data, last - 1)[1])
        segment: Any = data.coordinates[first:last] if level.is_sparse else range(data.size)
        for key in choose(depth, segment):
            start, end = run_of(segment, key) if level.is_sparse else (key, key + 1)
            if start < end:
                yield from below((*keys, key), first + start, first + end)

    return below((), 0, 1)


def run_of(segment: np.ndarray, key: int) -> tuple[int, int]:
    """The range of a sorted array that equals `key`."""
    if not len(segment) or key > segment[-1]:
        return len(segment), len(segment)
    typed = segment.dtype.type(key)  # or NumPy would convert the whole array
    return int(segment.searchsorted(typed)), int(segment.searchsorted(typed, "right"))


def path_to(stored: Stored, position: int) -> list[tuple[int, int]]:
    """For each level, the position and the coordinate that lead to the value at `position`."""
    path = []
    for level, data in reversed(stored.levels):
        path.append((position, int(level.coordinate(data, position))))
        position = int(level.parent(data, position))
    return path[::-1]


def whole_coordinates(stored: Stored, keys: Sequence[int]) -> tuple[int, ...]:
    """Turns an entry's coordinate in each level into its coordinate in each dimension."""
    whole = [0] * len(stored.shape)
    for level, key in zip(stored.format.levels, keys):
        whole[level.dimension] += key * level.divisor
    return tuple(whole)
