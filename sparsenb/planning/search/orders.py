"""The loop orders worth trying for a nest."""

from collections.abc import Sequence
from itertools import permutations

from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access
from sparsenb.planning.graph import edges, topological_order

_EXHAUSTIVE = 4  # all orders of more indices would take longer to weigh than to compile

Order = tuple[Index, ...]


def candidate_orders(free: Order, reduced: Order, accesses: Sequence[Access]) -> list[Order]:
    """Orders that follow the storage come first, so they win ties."""
    indices = free + reduced
    if len(indices) < 2:
        return [indices]
    sparse = [access for access in accesses if access.is_sparse]
    groups = [accesses, sparse, *([access] for access in sparse)]
    followed = (topological_order(free, reduced, edges(group, indices)) for group in groups)
    orders = [*(order for order in followed if order), indices]
    if len(indices) <= _EXHAUSTIVE:
        orders += permutations(indices)
    else:
        orders += [_connected(start, indices, sparse) for start in indices]
    # A dense row that moves ahead of the sums can be summed in registers.
    orders += [_before_sums(order, free) for order in orders]
    return list(dict.fromkeys(map(_blocks_first, orders)))


def _blocks_first(order: Order) -> Order:
    """A loop within a block goes inside the loop over the blocks, or it would reread them all."""
    places = {index: place for place, index in enumerate(order)}

    def rank(index: Index) -> tuple[int, bool]:
        block = index._replace(is_within=False)
        return max(places[index], places.get(block, 0)), block != index

    return tuple(sorted(order, key=rank))


def _connected(start: Index, indices: Order, sparse: Sequence[Access]) -> Order:
    """Walks along the sparse operands, so that stored entries bound each loop after the first."""
    order = [start]
    while remaining := [index for index in indices if index not in order]:
        order.append(max(remaining, key=lambda index: _links(index, order, sparse)))
    return tuple(order)


def _links(index: Index, bound: Sequence[Index], sparse: Sequence[Access]) -> int:
    return sum(index in a.indices and any(i in bound for i in a.indices) for a in sparse)


def _before_sums(order: Order, free: Order) -> Order:
    return tuple(sorted(order, key=lambda index: index not in free))


def obeys(path: Order, wanted: Sequence[str]) -> bool:
    """Are the indices that the user's `order` names in that order?"""
    names = dict.fromkeys(index.name for index in path)
    places = [wanted.index(name) for name in names if name in wanted]
    return places == sorted(places)


def rearranged(order: Order, wanted: Sequence[str]) -> Order:
    """`order`, with the indices that the user names moved into their order."""
    named = [index for index in order if index.name in wanted]
    moved = iter(sorted(named, key=lambda index: wanted.index(index.name)))
    return tuple(next(moved) if index in named else index for index in order)
