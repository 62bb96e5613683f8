"""Loop bounds from conditions: a loop skips the coordinates at which its value is surely absent.

    y(i) = where(abs(i - j) <= 4, x(j), 0)        for all j from i - 4 to i + 4

The bounds follow the value's support. Where it needs two conditions, their ranges intersect. Where
either will do, the loop covers both ranges if they lie a constant distance apart. If a sparse
operand will do too, as in `A(i,j) + (i == j)`, the loop is split at the band, which is index-set
splitting. Other unions are left to `rewrites/bands.py`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from fractions import Fraction
from functools import reduce
from itertools import chain, islice, permutations, product, starmap

from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Apply, Expr, Reduce, remembered
from sparsenb.notation.types import integer
from sparsenb.planning.absence import (
    Junction,
    Support,
    absence,
    conditional_structure,
    covered,
    evaluate,
    leaves,
    may_be_present,
)
from sparsenb.planning.conditions import Solution, distance, joint_solution, solutions
from sparsenb.planning.graph import depth_of
from sparsenb.planning.lattice import iterators
from sparsenb.planning.plan import Band, Bounds, Forall, Path, Plan, value_of, walk

UNKNOWN_WIDTH = 16.0  # the guess for a range whose width is known only at run time
_MOST_TERMS = 256
_MOST_SPLITS = 2  # of nested loops, since each one triples the code inside it
_ZERO = integer(0)


@remembered
def conditions_of(node: Expr) -> list[Apply]:
    """The conditions that have a say in where an expression is present."""
    found = leaves(conditional_structure(node))
    return list(dict.fromkeys(leaf for leaf in found if isinstance(leaf, Apply)))


def loop_bounds(value: Expr, index: Index, outer: Collection[Index]) -> Bounds:
    """The bounds of a loop over `index` that computes `value`, inside loops over `outer`."""
    if not conditions_of(value) or index.block_size:
        return Bounds()
    known = {index, *outer}
    bounds = _bounds_of(conditional_structure(value), index, lambda c: known.issuperset(c.indices))
    pays = is_narrow(bounds) or not _reads_entries_once(value, index, outer)
    return bounds if pays else Bounds()


def loop_band(value: Expr, index: Index, outer: Collection[Index]) -> Band | None:
    """The band that a loop is split at, if that lets its other parts follow stored entries."""
    if not conditions_of(value) or index.block_size or not outer:
        return None
    drivers = frozenset(iterators(value, index, outer))
    steps = {s.coefficient(index) for a in drivers for s in a.subscripts if index in s.indices}
    kinds = {frozenset(band.indices) for band in bands(value)}
    if steps != {1} or len(kinds) > _MOST_SPLITS or not may_be_present(value, drivers):
        return None
    known = (c for c in conditions_of(value) if {index, *outer}.issuperset(c.indices))
    conditions = tuple(c for c in known if index in narrowed(c))
    if may_be_present(value, drivers.union(conditions)):
        return None
    bounds = _bounds_of(Junction("or", conditions), index)
    is_new = is_narrow(bounds) and not is_narrow(loop_bounds(value, index, outer))
    return Band(bounds, conditions) if is_new else None


def _reads_entries_once(value: Expr, index: Index, outer: Collection[Index]) -> bool:
    """Whether this is an innermost loop that meets each entry of its operands only once.

    Testing those entries costs no more than checking that they are sorted, which a search needs.
    """
    known = {index, *outer}
    sums = (node for node in value.walk() if isinstance(node, Reduce) and index in node.indices)
    if not known.issuperset(value.indices) or any(sums):
        return False
    drivers = [a for a in iterators(value, index, outer) if known == set(a.indices)]
    return evaluate(
        conditional_structure(value),
        lambda leaf: leaf in drivers,
        lambda operator, parts: any(parts) if operator == "and" else all(parts),
    )


def _bounds_of(
    support: Support, index: Index, is_usable: Callable[[Expr], bool] = lambda _: True
) -> Bounds:
    """The range of an index outside which a support does not hold."""
    if isinstance(support, Junction) and support.operator == "or":
        return reduce(_hull, (_bounds_of(part, index, is_usable) for part in support.parts))
    parts = support.parts if isinstance(support, Junction) else (support,)
    conditions = [part for part in parts if isinstance(part, Apply) and is_usable(part)]
    ranges = [_bounds_of(part, index, is_usable) for part in parts if isinstance(part, Junction)]
    solved = [(c, solutions(c).get(index)) for c in conditions]
    solved += [(c, joint_solution(c, other, index)) for c, other in permutations(conditions, 2)]
    ranges += [_as_bounds(solution, condition) for condition, solution in solved if solution]
    return reduce(_intersection, ranges, Bounds())


def _as_bounds(solution: Solution, condition: Apply) -> Bounds:
    lower, upper, is_exact = solution
    return Bounds((lower,) if lower else (), (upper,) if upper else (), (condition,) * is_exact)


def _intersection(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(*(tuple(dict.fromkeys(left + right)) for left, right in zip(a, b)))


def _hull(a: Bounds, b: Bounds) -> Bounds:
    """Bounds that hold both ranges, from those of their ends that can be compared."""

    def ordered(lefts: Iterable[Expr], rights: Iterable[Expr]) -> Iterator[tuple[Expr, Expr]]:
        for left, right in product(lefts, rights):
            if isinstance(gap := distance(left, right), Fraction):
                yield (left, right) if gap >= 0 else (right, left)

    return Bounds(
        tuple(dict.fromkeys(first for first, _ in ordered(a.lower, b.lower))),
        tuple(dict.fromkeys(last for _, last in ordered(a.upper, b.upper))),
    )


def _gaps(bounds: Bounds) -> list[Fraction | list[Expr]]:
    return [distance(*pair, roughly=True) for pair in product(bounds.lower, bounds.upper)]


def trips(bounds: Bounds, extent: float) -> float:
    """Estimates how many of an index's `extent` values lie within the bounds."""
    if not any(bounds):
        return extent
    firsts = (gap for end in bounds.upper if isinstance(gap := distance(_ZERO, end), Fraction))
    widths = (
        max(float(gap), 0) + 1 if isinstance(gap, Fraction) else UNKNOWN_WIDTH
        for gap in (*_gaps(bounds), *firsts)
    )
    return min([(extent + 1) / 2, *widths])


def is_narrow(bounds: Bounds, may_vary: bool = True) -> bool:
    """Whether no index changes the range's width. Unless it `may_vary`, no input does either."""
    return any(
        isinstance(gap, Fraction) or (may_vary and not any(part.indices for part in gap))
        for gap in _gaps(bounds)
    )


def narrowed(support: Support, may_vary: bool = True) -> list[Index]:
    """The indices that a support keeps within a fixed width, once the others have values."""
    solved = (i for leaf in leaves(support) if isinstance(leaf, Apply) for i in solutions(leaf))
    return [i for i in dict.fromkeys(solved) if is_narrow(_bounds_of(support, i), may_vary)]


@remembered
def bands(node: Expr) -> tuple[Expr, ...]:
    """The smallest parts that conditions alone confine to a diagonal or a band."""
    inner = tuple(dict.fromkeys(band for child in node.children for band in bands(child)))
    if inner or not isinstance(node, Apply):
        return inner
    support = absence(node).support
    is_band = all(isinstance(leaf, Apply) for leaf in leaves(support)) and narrowed(support)
    return (node,) if is_band else ()


def confined(node: Expr) -> set[Index]:
    """The indices along which sparse operands and bands leave few entries in every term."""
    terms = _terms(conditional_structure(node)) if conditions_of(node) else []
    if not 0 < len(terms) < _MOST_TERMS:
        return covered(node)
    return set.intersection(*(_confined_in(term, set(node.indices)) for term in terms))


def _terms(support: Support) -> list[list[Expr]]:
    """A support as a union of intersections, cut short if there are too many."""

    def combine(operator: str, parts: list[list[list[Expr]]]) -> list[list[Expr]]:
        terms = chain(*parts) if operator == "or" else map(list, starmap(chain, product(*parts)))
        return list(islice(terms, _MOST_TERMS))

    return evaluate(support, lambda leaf: [[leaf]], combine)


def _confined_in(term: list[Expr], free: set[Index]) -> set[Index]:
    """The indices that one product confines.

    Diagonals and bands that lead from one `free` index to another confine them all. Otherwise a
    condition such as `i == rows(p)` confines `p` only if a sparse operand confines `i`.
    """
    found = {index for part in term if isinstance(part, Access) for index in part.indices}
    conditions = [part for part in term if isinstance(part, Apply)]
    linked = {index: {index} for index in free}
    ties = []
    for indices in dict.fromkeys(frozenset(c.indices) for c in conditions):
        alike = tuple(c for c in conditions if set(c.indices) == indices)
        if len(indices) > 1 and narrowed(Junction("and", alike)):
            ties.append((indices, not any(a.indices for c in alike for a in c.accesses)))
    for indices, is_band in ties * len(ties):
        if len(indices - found) == 1 and not indices <= free:
            found |= indices
        for reached in linked.values():
            if is_band and len(indices - reached) == 1:
                reached |= indices
    banded = [
        *(free & reached for reached in linked.values()),
        *(i for i, is_band in ties if is_band),
    ]
    is_sparser = any(len(indices) > 1 and indices <= free and indices - found for indices in banded)
    return found | free if is_sparser else found


def solving(order: Path, value: Expr) -> Path:
    """The order in which each index that only a condition confines follows those that give it."""
    stored = {index for access in value.accesses if access.is_sparse for index in access.indices}
    conditions = conditions_of(value)
    for index in [
        i for i in order if i not in stored and any(i in solutions(c) for c in conditions)
    ]:
        givers = {other for c in conditions if index in c.indices for other in c.indices}
        others = [other for other in order if other != index]
        depth = depth_of(givers.intersection(others), others)
        order = (*others[:depth], index, *others[depth:])
    return order


def single_valued(value: Expr, loops: Path) -> Path:
    """The loops whose bounds leave one value at most."""
    return tuple(
        i for depth, i in enumerate(loops) if loop_bounds(value, i, loops[:depth]).is_point
    )


def searched_operands(plan: Plan) -> set[str]:
    """The operands in which a loop's bounds are looked up. They must be sorted."""
    return {
        access.name
        for loop in walk(plan)
        if isinstance(loop, Forall) and (any(loop.bounds) or loop.band)
        for access in value_of(loop).accesses
        if any(level.is_sparse and loop.index in s.indices for level, s in access.levels)
    }
