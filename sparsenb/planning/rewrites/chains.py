"""Orders a long chain of products by dynamic programming, as for the matrix-chain problem.

Summing over an index replaces the factors that use it by one temporary. What is left depends only
on which indices have been summed, so the cheapest way to each such set is all that need be kept.
"""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import NamedTuple

from sparsenb.notation.subscript import Index
from sparsenb.planning.plan import Path

_BEAM = 64  # the sets kept at each step, which is all of them for up to seven indices
_SPARSE_TERM = 10.0  # how many dense terms cost as much as one that goes into a sparse matrix


class Link(NamedTuple):
    """A factor of a chain: its indices, and the share of its elements that are stored."""

    indices: frozenset[Index]
    density: float


class _Progress(NamedTuple):
    cost: float
    order: Path
    links: Sequence[Link]


def summing_order(links: Sequence[Link], over: Path, extent: Callable[[Index], float]) -> Path:
    """The order in which to sum over the indices, so as to compute the fewest terms."""
    beam = [_Progress(0.0, (), links)]
    for _ in over:
        steps = (_summed(p, i, extent) for p in beam for i in over if i not in p.order)
        cheapest: dict[frozenset[Index], _Progress] = {}
        for progress in sorted(steps, key=lambda progress: progress.cost):
            cheapest.setdefault(frozenset(progress.order), progress)
        beam = list(cheapest.values())[:_BEAM]
    return beam[0].order


def _summed(before: _Progress, index: Index, extent: Callable[[Index], float]) -> _Progress:
    """The progress once one more index has been summed. Entries are taken to lie at random."""

    def size(indices: Iterable[Index]) -> float:
        return prod(sorted(map(extent, indices)))  # in one order, so that ties break alike

    loops = frozenset(i for link in before.links if index in link.indices for i in link.indices)
    density = prod(link.density for link in before.links if link.indices <= loops)
    total = Link(loops - {index}, min(1.0, density * extent(index)))
    is_sparse = len(total.indices) > 1 and density < 1
    cost = size(loops) * density * (_SPARSE_TERM if is_sparse and total.density < 1 else 1)
    others = [link for link in before.links if not link.indices <= loops]
    return _Progress(before.cost + cost, (*before.order, index), [*others, total])
