"""The iteration graph, and the loop order that MLIR reads off it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access


@dataclass(frozen=True)
class Edge:
    """`access` stores `outer` above `inner`. Only a plain dense array can do without that order."""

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
    """MLIR's sort: two stacks, and a parallel index always before a reduction. None on a cycle."""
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
    """A workspace holds one row, so all the result's other indices must come first."""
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
