"""Accumulates a dense array in place along one of its axes, as `np.cumsum` does."""

from functools import partial

from sparsenb.emission.values import combined
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Value
from sparsenb.notation.tree import Access
from sparsenb.planning.plan import Scan


def accumulate(b: Builder, array: Value, target: Access, scan: Scan) -> None:
    """Combines each element with the one before it, which already holds all the earlier ones."""
    indices = [subscript.plain for _, subscript in target.levels]
    axis = indices.index(scan.along)

    def nested(*counts: Value) -> None:
        depth = len(counts)
        if depth < len(indices):
            b.for_(int(depth == axis), b.dim(array, depth), partial(nested, *counts), name="n")
            return
        here, before = list(counts), list(counts)
        if scan.backwards:
            before[axis] = b.sub(b.dim(array, axis), counts[axis])
        else:
            before[axis] = b.sub(counts[axis], 1)
        here[axis] = b.add(before[axis], -1 if scan.backwards else 1)
        total = combined(b, scan.total.operator, b.load(array, *before), b.load(array, *here))
        b.store(total, array, *here)

    with b.at(tensor=target.name, housekeeping="keep a running total"):
        nested()
