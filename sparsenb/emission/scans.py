"""Accumulates a dense array in place along one of its axes, as `np.cumsum` does."""

from collections.abc import Sequence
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

    def element(counts: Sequence[Value], back: int = 0) -> list[Value]:
        """The place that the loops have counted to, or the one so many steps `back`."""
        count = b.sub(counts[axis], back)
        along = b.sub(b.sub(b.dim(array, axis), 1), count) if scan.backwards else count
        return [*counts[:axis], along, *counts[axis + 1 :]]

    def step(counts: Sequence[Value], before: Value) -> Value:
        total = combined(b, scan.total.operator, before, b.load(array, *element(counts)))
        b.store(total, array, *element(counts))
        return total

    def nested(*counts: Value) -> None:
        depth = len(counts)
        if depth == len(indices):
            step(counts, b.load(array, *element(counts, back=1)))
        elif depth == axis == len(indices) - 1:  # a total in a register need not wait for its store
            start = b.identity(scan.total.operator, array.type.element)
            end = b.dim(array, axis)
            b.for_(0, end, lambda n, total: [step((*counts, n), total)], [start], name="n")
        else:
            b.for_(int(depth == axis), b.dim(array, depth), partial(nested, *counts), name="n")

    with b.at(tensor=target.name, housekeeping="keep a running total"):
        nested()
