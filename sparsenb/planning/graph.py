"""The iteration graph, the loop order that MLIR reads off it, and the others worth trying."""

from collections.abc import Iterable, Sequence
from itertools import pairwise, permutations

from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access
from sparsenb.planning.plan import Path
from sparsenb.support.records import record


@record
class Edge:
    """An edge of the iteration graph: `access` stores `outer` above `inner`."""

    outer: Index
    inner: Index
    access: Access


def edges(accesses: Iterable[Access], indices: Sequence[Index]) -> list[Edge]:
    """An edge between the indices of consecutive levels, leaving out indices of other nests."""
    found = []
    for access in accesses:
        levels = ([i for i in subscript.indices if i in indices] for _, subscript in access.levels)
        for above, below in pairwise(level for level in levels if level):
            found += [Edge(a, b, access) for a in above for b in below if a != b]
    return found


def topological_order(
    free: Sequence[Index], reduced: Sequence[Index], graph: Iterable[Edge]
) -> tuple[Index, ...] | None:
    """Sorts the graph as MLIR does, with a free index before a reduced one. None on a cycle."""
    waiting = {index: set[Index]() for index in (*free, *reduced)}
    for edge in graph:
        waiting[edge.inner].add(edge.outer)
    parallel: list[Index] = []
    reductions: list[Index] = []
    order: list[Index] = []
    while True:
        for index in [index for index, before in waiting.items() if before.issubset(order)]:
            (parallel if index in free else reductions).append(index)
            del waiting[index]
        if not parallel and not reductions:
            return None if waiting else tuple(order)
        order.append((parallel or reductions).pop())


def mlir_order(
    target: Access, inputs: Sequence[Access], reduced: Sequence[Index]
) -> tuple[Index, ...] | None:
    """The order that MLIR picks, transposing one input if it must. None where MLIR gives up."""
    indices = (*target.indices, *reduced)
    graph = edges([*inputs, target], indices)
    if order := _first_acyclic_attempt(target, reduced, graph):
        return order
    for transposed in (access for access in inputs if not access.format.plain):
        others = [edge for edge in graph if edge.access != transposed]
        binding = (edge for edge in others if not edge.access.format.plain)
        if order := topological_order(target.indices, reduced, binding):
            levels = [index for index in order if index in transposed.indices]
            others += [Edge(outer, inner, transposed) for outer, inner in pairwise(levels)]
            if order := _first_acyclic_attempt(target, reduced, others):
                return order
    return None


def _first_acyclic_attempt(
    target: Access, reduced: Sequence[Index], graph: list[Edge]
) -> tuple[Index, ...] | None:
    """Sorts the graph, dropping the edges of dense arrays in MLIR's order until it can."""
    for with_inputs, with_result in ((True, True), (True, False), (False, True), (False, False)):
        chosen = [
            edge
            for edge in graph
            if not edge.access.format.plain
            or (with_result if edge.access is target else with_inputs)
        ]
        order = topological_order(target.indices, reduced, chosen)
        if order and _can_assemble(target, order):
            return order
    return None


def _can_assemble(target: Access, order: tuple[Index, ...]) -> bool:
    """Whether a result can be built in this order. A workspace holds only its last index."""
    rows = order[: len(target.indices) - 1]
    return not target.is_sparse or all(index in target.indices for index in rows)


def depth_of(indices: Iterable[Index], path: Sequence[Index]) -> int:
    """How many loops of `path` must be open before all these indices have values."""
    return max((path.index(index) + 1 for index in indices), default=0)


def follows(access: Access, path: Sequence[Index]) -> bool:
    """Do the loops meet each sparse level no earlier than the levels above it?"""
    deepest = 0
    for level, subscript in access.levels:
        depth = depth_of(subscript.indices, path)
        # A constant subscript is looked up at any time.
        if level.is_sparse and subscript.indices and depth < deepest:
            return False
        deepest = max(deepest, depth)
    return True


_EXHAUSTIVE = 4  # all orders of more indices would take longer to weigh than to compile


def candidate_orders(free: Path, reduced: Path, accesses: Sequence[Access]) -> list[Path]:
    """The loop orders to weigh. Those that follow the storage come first, and so win ties."""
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


def _blocks_first(order: Path) -> Path:
    """Moves each loop within a block inside its loop over blocks, which it would reread."""
    places = {index: place for place, index in enumerate(order)}

    def rank(index: Index) -> tuple[int, bool]:
        block = index._replace(is_within=False)
        return max(places[index], places.get(block, 0)), block != index

    return tuple(sorted(order, key=rank))


def _connected(start: Index, indices: Path, sparse: Sequence[Access]) -> Path:
    """An order in which stored entries bound each loop after the first, where they can."""
    order = [start]
    while remaining := [index for index in indices if index not in order]:
        order.append(max(remaining, key=lambda index: _links(index, order, sparse)))
    return tuple(order)


def _links(index: Index, bound: Sequence[Index], sparse: Sequence[Access]) -> int:
    return sum(index in a.indices and any(i in bound for i in a.indices) for a in sparse)


def _before_sums(order: Path, free: Path) -> Path:
    return tuple(sorted(order, key=lambda index: index not in free))


def obeys(path: Path, wanted: Sequence[str]) -> bool:
    """Are the indices that the user's `order` names in that order?"""
    names = dict.fromkeys(index.name for index in path)
    places = [wanted.index(name) for name in names if name in wanted]
    return places == sorted(places)


def rearranged(order: Path, wanted: Sequence[str]) -> Path:
    """`order`, with the indices that the user names moved into their order."""
    named = [index for index in order if index.name in wanted]
    moved = iter(sorted(named, key=lambda index: wanted.index(index.name)))
    return tuple(next(moved) if index in named else index for index in order)
