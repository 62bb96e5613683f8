"""Finds whether the iterations of a sparse kernel's loop may run in any order.

Its stores say which loop indices tell their elements apart, so no dependence test is needed.
"""

from collections.abc import Hashable

from sparsenb.analysis.reductions import NotAReduction, Reduction, recognize
from sparsenb.ir.core import Op
from sparsenb.support.records import record


@record
class Collision:
    """Different values of `index` can make `store` write the same element of `tensor`."""

    index: Hashable
    tensor: str
    store: Op


@record
class Independence:
    """What ties the iterations of a loop together. It `holds` if only reductions do."""

    reductions: list[Reduction]
    non_reductions: list[NotAReduction]
    collisions: list[Collision]

    @property
    def holds(self) -> bool:
        return not self.non_reductions and not self.collisions


def independence(loop: Op) -> Independence:
    index, verdicts = loop.attrs["index"], recognize(loop)
    stores = (op for op in loop.walk() if op.name == "store")
    return Independence(
        [verdict for verdict in verdicts if isinstance(verdict, Reduction)],
        [verdict for verdict in verdicts if isinstance(verdict, NotAReduction)],
        [
            Collision(index, store.origin.tensor, store)
            for store in stores
            if index not in store.attrs.get("indices", ())
        ],
    )
