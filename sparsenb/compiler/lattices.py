"""Merge lattices as users see them."""

from dataclasses import dataclass, field

from sparsenb.notation.expression import Expr
from sparsenb.notation.printing import show
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access
from sparsenb.planning.lattice import LatticeTooLarge, iterators, points, restrict
from sparsenb.support.caching import cached_property
from sparsenb.support.errors import SparseError

MAX_LISTED = 2**16


@dataclass(frozen=True, repr=False)
class LatticePoint:
    """Where the sparse operands in `present` have an entry, and those in `absent` have none."""

    present: tuple[Access, ...]
    absent: frozenset[Access]
    whole: Expr = field(compare=False)

    @property
    def tensors(self) -> tuple[str, ...]:
        return tuple(access.name for access in self.present)

    @cached_property
    def restricted(self) -> Expr:
        return restrict(self.whole, self.absent)

    @property
    def expression(self) -> str:
        """What is left to compute there."""
        return show(self.restricted)

    def __repr__(self) -> str:
        return f"LatticePoint(tensors={self.tensors}, expression={self.expression!r})"


def lattice_of(body: Expr, path: tuple[Index, ...], limit: int = MAX_LISTED) -> list[LatticePoint]:
    """The lattice of the last index of `path`, where every operand reaches that loop."""
    drivers = iterators(body, path[-1], path[:-1])
    try:
        found = points(body, drivers, frozenset(), limit)
    except LatticeTooLarge:
        raise SparseError(
            f"The lattice of `{path[-1]}` has more than {limit:,} points.",
            hint=f"It merges {len(drivers)} operands, in one guarded loop.",
        ) from None
    return [
        LatticePoint(tuple(a for a in drivers if a in point), frozenset(drivers) - point, body)
        for point in found
    ]
