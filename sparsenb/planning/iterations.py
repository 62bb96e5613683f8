"""Estimates how many innermost iterations a plan takes, from its data's real sizes.

An iteration is *innermost* if no other runs inside it, so an empty row counts as one. Converting
a tensor takes one for each entry, and a dense result takes at least one for each element.

The trip counts are those of `costs.py`, which rounds the sizes and weighs each operation too.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import NamedTuple

from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Expr, Literal
from sparsenb.planning import bounds
from sparsenb.planning import plan as tree
from sparsenb.planning.absence import absence, may_be_present, same, structure
from sparsenb.planning.costs import Costs
from sparsenb.planning.lattice import iterators
from sparsenb.planning.laziness import put_off
from sparsenb.planning.plan import Assign, Conversion, Forall, Nest, Path, Plan, Sizes, Step, Where
from sparsenb.planning.program import SizedPlan
from sparsenb.support.operators import OPERATORS
from sparsenb.support.stack import recursive


class Workload(NamedTuple):
    """The sizes that a statement runs at: each index's extent, and each sparse tensor's entries.

    If its merges `skip_ahead`, as under `auto`, they pass over what an intersection cannot use.
    """

    extents: Mapping[Index, int]
    entries: Mapping[str, float]
    skip_ahead: bool


class Trips(NamedTuple):
    """A loop's iterations: `each` time that it runs, and `in_all`.

    It walks the entries of its `drivers`. If it `is_full`, it takes every value of its index.
    """

    each: float
    in_all: float
    drivers: tuple[Access, ...]
    is_full: bool


@dataclass(frozen=True)
class Estimate:
    """The iterations of some steps, in `total` and for each of their `loops`.

    `spaces` has each set of indices whose every coordinate they visit.
    `entries` has those of the workload's tensors, and of the tensors that the steps make.
    The `idle` steps run only on demand, and are not counted.
    """

    workload: Workload
    total: float
    loops: Mapping[Forall, Trips]
    spaces: Sequence[frozenset[Index]]
    entries: Mapping[str, float]
    idle: Collection[Step]

    def scanned(self, accesses: Iterable[Access]) -> Path:
        """The indices of a sparse access whose every coordinate is visited, stored or not.

        A pass along a vector counts only if it is most of the work.
        """
        for access in sorted(accesses, key=lambda access: -len(access.indices)):
            indices = access.indices
            if access.is_sparse and any(space.issuperset(indices) for space in self.spaces):
                size = prod(index.extent(self.workload.extents) for index in indices)
                if len(indices) > 1 or (len(access.subscripts) == 1 and 2 * size > self.total):
                    return indices
        return ()


def estimate(
    steps: Collection[Step], workload: Workload, idle: set[Step] | None = None
) -> Estimate:
    """Estimates the iterations of a statement's steps, taking entries to be spread evenly.

    The `idle` ones do not count: by default, those that only a rare branch of the last needs.
    """
    tally, idle = _Tally(workload), put_off(steps) if idle is None else idle
    total = sum(tally.step(step) for step in steps if step not in idle)
    return Estimate(workload, total, tally.loops, tally.spaces, tally.costs.entries, idle)


def estimate_each(
    statements: Iterable[SizedPlan], entries: Mapping[str, float], skip_ahead: bool
) -> Iterator[Estimate]:
    """Estimates each statement of a program, from the `entries` of its inputs."""
    for statement in statements:
        plan, workload = statement.plan, Workload(statement.extents, entries, skip_ahead)
        yield (last := estimate(plan.steps, workload, plan.idle()))
        alone = plan.alone if plan.fate else None
        entries = (estimate(alone.steps, last.workload) if alone else last).entries


class _ExactCosts(Costs):
    """Trip counts at a workload's own sizes."""

    def __init__(self, workload: Workload) -> None:
        sizes = Sizes(extents=tuple(workload.extents.items()))
        super().__init__(Literal(0), sizes)
        self.exact, self.entries = workload.extents, dict(workload.entries)
        self.splits_loops = workload.skip_ahead

    def extent(self, index: Index) -> float:
        return max(1, index.extent(self.exact))

    def _range(self, body: Expr, index: Index, bound: Path) -> float:
        """The whole extent, since only the plan says whether a loop was given its bounds."""
        return self.extent(index)

    def _branching(self, access: Access, order: list[int]) -> float:
        return super()._branching(access, order) if self.stored(access) else 0

    def _filled(self, access: Access, bound: Path) -> float:
        """The share of the rows that have entries. Unlike the planner's, it counts in any loop."""
        return super()._filled(access, ())


@dataclass(frozen=True)
class _Inside:
    """A place inside the loops `path`. It `runs` so often in all."""

    path: Path = ()
    runs: float = 1
    full: frozenset[Index] = frozenset()  # the loops that take every value
    tiles: tuple[tuple[Index, int], ...] = ()  # how many tiles each tiled index has


class _Tally:
    """Walks steps in running order, and notes the entries of each tensor that they make."""

    def __init__(self, workload: Workload) -> None:
        self.extents, self.skip_ahead = workload.extents, workload.skip_ahead
        self.costs = _ExactCosts(workload)
        self.loops: dict[Forall, Trips] = {}
        self.spaces: list[frozenset[Index]] = []
        self.terms: dict[str, float] = {}  # how often each target is assigned to

    def step(self, step: Step) -> float:
        entries = self.costs.entries
        if isinstance(step, Conversion):
            entries[step.name] = entries.get(step.source, 0)
            return entries[step.name]
        iterations = self._count(step.body, _Inside())
        return max(iterations, self._made(step))

    def _made(self, nest: Nest) -> float:
        """Notes the entries of a nest's target, and returns how many elements it has if dense."""
        size = prod(index.extent(self.extents) for index in nest.target.indices)
        if nest.target.is_sparse:
            self.costs.entries[nest.name] = (
                0 if _lists_exceptions(nest) else min(size, self.terms[nest.name])
            )
            return 0
        if len(nest.target.indices) > 1:  # to clear a vector is no scan of the operands
            self.spaces.append(frozenset(index.whole for index in nest.target.indices))
        self.costs.entries.pop(nest.name, None)
        return size

    @recursive
    def _count(self, plan: Plan, at: _Inside) -> float:
        """The innermost iterations of a part of a nest, over all the times that it runs."""
        match plan:
            case Forall(index, body, tile) if tile:
                count = max(1, ceil(index.extent(self.extents) / tile))
                tiles = (*at.tiles, (index, count))
                return self._count(body, replace(at, runs=at.runs * count, tiles=tiles))
            case Forall():
                return self._loop(plan, at)
            case Where(consumer, only_if=Expr()):  # it is all but never needed
                return self._count(consumer, at)
            case Where(consumer, producer, whole=Nest() as whole):
                first = max(self._count(producer, at), self._made(whole))
                return first + self._count(consumer, at)
            case Where(consumer, producer):
                first, row = self._count(producer, at), plan.temporary
                if row.subscripts:
                    terms = self.terms[row.name] / (at.runs or 1)
                    self.costs.entries[row.name] = min(terms, self.costs.extent(row.indices[0]))
                second = self._count(consumer, at)
                return first if plan.is_copied_out else first + second  # copying out is a chore
            case tree.Sequence(parts):
                return sum(self._count(part, at) for part in parts)
            case Assign(target):
                self.terms[target.name] = at.runs
                self.spaces.append(at.full)
        return 0

    def _loop(self, loop: Forall, at: _Inside) -> float:
        index, path, value = loop.index, (*at.path, loop.index), tree.value_of(loop)
        extent, tiles = index.extent(self.extents), dict(at.tiles).get(index, 1)
        drivers, within = iterators(value, index, at.path), bounds.trips(loop.bounds, extent)
        visits = min(within, self._trips(value, path)) if _skips_absent(loop) else within
        is_universal = may_be_present(value, frozenset(drivers)) or not _skips_absent(loop)
        is_full = is_universal and visits >= extent and not any(loop.bounds)
        steps_through_all = len(drivers) > 1 and not self.skip_ahead
        passed = sum(self._trips(driver, path) for driver in drivers) if steps_through_all else 0
        each = max(visits, min(within, passed)) / tiles
        self.loops[loop] = Trips(each, each * at.runs, tuple(drivers), is_full)
        full = at.full | {index.whole} if is_full and not index.is_within else at.full
        inside = _Inside(path, at.runs * visits / tiles, full, at.tiles)
        return max(each * at.runs, self._count(loop.body, inside))

    def _trips(self, value: Expr, path: Path) -> float:
        """How often the last loop of a path finds a value present, each time that it runs."""
        return self.costs.runs(value, path, [1.0] * len(path))[-1]


def _skips_absent(loop: Forall) -> bool:
    """Whether a loop may skip absent terms. Until it is padded, a maximum may not."""
    assign = tree.assignment_of(loop)
    identity = assign.combine and OPERATORS[assign.combine].identity(assign.target.dtype)
    is_alone = assign.combine and not assign.also
    return not is_alone or same(absence(tree.value_of(loop)).fill, identity)


def _lists_exceptions(nest: Nest) -> bool:
    """Whether a nest lists the rows that fail a test on values. They are taken to be none."""
    is_list = nest.is_temporary and len(nest.target.subscripts) == 1
    return is_list and structure(tree.value_of(nest.body)) is True
