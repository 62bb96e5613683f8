"""Merge lattices: for one index, the combinations of sparse operands that can give a value."""

from collections.abc import Collection, Sequence
from dataclasses import field, replace

import numpy as np

from sparsenb.notation.printing import show
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Apply, Expr, Literal, Present
from sparsenb.planning.absence import absence, absent_value, live_accesses, may_be_present, same
from sparsenb.support.caching import cached_property
from sparsenb.support.errors import SparseError
from sparsenb.support.operators import OPERATORS
from sparsenb.support.records import record

# The operands that have an entry. The empty point is the universal index: every coordinate counts.
Point = frozenset[Access]


class LatticeTooLarge(Exception):
    """A lattice has passed its caller's limit. A union of n operands has 2ⁿ - 1 points."""


def iterators(
    expression: Expr,
    index: Index,
    bound: Collection[Index],
    absent: frozenset[Expr] = frozenset(),
) -> list[Access]:
    """The accesses whose stored coordinates can drive the loop over `index`."""
    live = live_accesses(expression, absent)
    return [access for access in live if access.is_sparse and _drives(access, index, bound)]


def _drives(access: Access, index: Index, bound: Collection[Index]) -> bool:
    for level, subscript in access.levels:
        if unbound := [other for other in subscript.indices if other not in bound]:
            return level.is_sparse and unbound == [index] and not subscript.computed
    return False


def points(
    expression: Expr, drivers: Sequence[Access], absent: frozenset[Expr], limit: int
) -> list[Point]:
    """The lattice from the top down, in MLIR's order. Each point comes before those below it."""
    everyone = frozenset(drivers)

    def of(node: Expr) -> list[Point]:
        own = [frozenset([node])] if node in everyone and isinstance(node, Access) else []
        if own and not node.parts:
            return own
        candidates: list[Point] = own
        if everyone.intersection(node.accesses):
            for part in node.parts:
                candidates = _disjunction(candidates, of(part), limit)
        found = [
            point
            for point in dict.fromkeys([*candidates, frozenset()])
            if may_be_present(node, absent | (everyone - point))
        ]
        if len(found) > limit:
            raise LatticeTooLarge
        return found

    return _largest_first(of(expression))


def _disjunction(left: list[Point], right: list[Point], limit: int) -> list[Point]:
    """Combines two lattices: the points of both together, then of each alone."""
    if len(left) * len(right) > 16 * limit:
        raise LatticeTooLarge
    return list(dict.fromkeys([*(a | b for a in left for b in right), *left, *right]))


def _largest_first(found: list[Point]) -> list[Point]:
    """Puts the points in order, which an operand that appears twice can upset."""
    head = found[:256]
    misplaced = any(early < late for n, early in enumerate(head) for late in head[n + 1 :])
    return sorted(found, key=len, reverse=True) if misplaced else found


def restrict(node: Expr, absent: frozenset[Expr]) -> Expr:
    """What is left to compute at a point: `a*b + c` with no `a` is `c`."""
    if not may_be_present(node, absent):
        return absent_value(node)
    if isinstance(node, Apply) and (kept := without_absent_term(node, absent)):
        return restrict(kept, absent)
    return node.map(lambda child: restrict(child, absent))


def without_absent_term(node: Apply, absent: frozenset[Expr]) -> Expr | None:
    """The rest of `a + b` or the like, if one side is absent and leaves the other unchanged."""
    operator = OPERATORS.get("add" if node.operator == "sub" else node.operator)
    identity = operator.identity(node.dtype) if operator and node.accesses else None
    if identity is None or len(node.arguments) != 2:
        return None
    left, right = node.arguments
    for gone, kept in ((right, left), (left, right)):
        is_neutral = gone.accesses and same(absence(gone).fill, identity)
        if is_neutral and not may_be_present(gone, absent):
            negated = node.operator == "sub" and gone is left
            return replace(node, operator="neg", arguments=(kept,)) if negated else kept
    return None


def _decided(node: Expr, entries: Collection[Access]) -> Expr:
    """The expression without the choices that are settled once these `entries` are stored."""
    match node := node.map(lambda child: _decided(child, entries)):
        case Present(operand) if operand in entries:
            return Literal(np.True_, dtype=node.dtype)
        case Apply("select", (Literal(truth), then, otherwise)):
            return then if truth else otherwise
        case Apply("not", (Literal(truth),)) if node.dtype.kind == "b":
            return Literal(~truth, dtype=node.dtype)
        case Apply("and" | "or", (Literal() as known, other) | (other, Literal() as known)):
            if node.dtype.kind == "b":
                return other if known.value == (node.operator == "and") else known
    return node


MAX_LISTED = 2**16


@record
class LatticePoint:
    """Where the sparse operands in `present` have an entry, and those in `absent` have none."""

    present: tuple[Access, ...]
    absent: frozenset[Access]
    whole: Expr = field(compare=False)
    bound: tuple[Index, ...] = field(default=(), compare=False)  # this loop, and those around it

    @property
    def tensors(self) -> tuple[str, ...]:
        return tuple(access.name for access in self.present)

    @cached_property
    def restricted(self) -> Expr:
        entries = [access for access in self.present if set(access.indices) <= set(self.bound)]
        return _decided(restrict(self.whole, self.absent), entries)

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
        LatticePoint(
            tuple(a for a in drivers if a in point), frozenset(drivers) - point, body, path
        )
        for point in found
    ]
