"""Concretization: from an assignment and a loop order to a tree of loops and temporaries.

Each reduction gets a temporary in the outermost loop that has values for all its indices.
"""

from collections import Counter
from dataclasses import replace

from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Apply, Computed, Expr, Present, Reduce, remembered
from sparsenb.notation.types import (
    alike,
    apply,
    chained,
    coordinate_of,
    extreme_of,
    identity,
    term_where,
)
from sparsenb.planning.absence import absence, same
from sparsenb.planning.bounds import conditions_of, loop_band, loop_bounds
from sparsenb.planning.plan import (
    Assembly,
    Assign,
    Bounds,
    Forall,
    Path,
    Plan,
    Sequence,
    Where,
    together,
)
from sparsenb.storage.formats import sparse_format
from sparsenb.support.operators import OPERATORS, PLACES
from sparsenb.support.stack import recursive


def concretize(
    assign: Assign,
    loops: Path,
    assembly: Assembly,
    tiles: tuple[tuple[Index, int], ...] = (),
    initial: Access | None = None,
    bounded: bool = False,
    places: tuple[Computed, ...] = (),
) -> Plan:
    """`assign` inside `loops`, inside the `tiles`, after the target has been set to `initial`.

    If `bounded`, conditions on coordinates give the loops their bounds. A scatter's `places` each
    give their own loop its one value.
    """
    rows = len(assembly.indices) - 1 if assembly.mode == "workspace" else None
    plan = _Concretizer(bounded, places).nest(assign, (), loops, frozenset(), rows)
    for index, size in reversed(tiles):
        plan = Forall(index, plan, size)
    return Sequence((Assign(assign.target, initial), plan)) if initial else plan


def landing(term: Expr, place: Expr, operator: str) -> Expr:
    """A scatter's term, as one of a reduction for each element: absent where it does not land."""
    assert isinstance(place, Computed)
    is_here = apply("eq", coordinate_of(place.index), place)
    return passing([is_here], term, operator)


def passing(tests: list[Expr], term: Expr, operator: str) -> Expr:
    """A reduction's term, absent unless it passes all the tests."""
    test = chained("and", tests)
    nothing = identity(operator, term.dtype)
    if absence(term).fill is None or same(absence(term).fill, nothing.value):
        return apply("select", test, term, nothing, at=term)
    kept = Present(alike("and", test, Present(term)))  # its own fill is not to be combined
    return term_where(kept, term, operator)


def temporary_name(node: Reduce) -> str:
    """A name such as `sum_j`."""
    indices = dict.fromkeys(index.name for index in node.over)
    return "_".join([OPERATORS[node.operator].reduction, *indices])


def _workspace_row(index: Index, holds: Reduce) -> Access:
    """A sparse vector that holds a reduction for each value of one index."""
    fill = identity(holds.operator, holds.dtype).value
    format = sparse_format((0,), dense_first=False, fill=fill.item())
    return Access("workspace", (Subscript.of(index),), format, holds.annihilates, dtype=holds.dtype)


class _Concretizer:
    def __init__(self, bounded: bool, places: tuple[Computed, ...]) -> None:
        self.bounded = bounded
        self.points = {place.index: Bounds((place,), (place,)) for place in places}
        self.names = Counter[str]()

    @recursive
    def nest(
        self, assign: Assign, path: Path, loops: Path, known: frozenset[Reduce], rows: int | None
    ) -> Plan:
        """The `loops` inside `path`. What lies inside the first `rows` sums into a workspace."""
        ready = [
            reduction
            for reduction in _reductions(assign.value)
            if reduction not in known and set(path).issuperset(reduction.indices)
        ]
        ready = _without_carried(ready)
        known = known.union(*map(_carried, ready))
        producers = [self.producer(reduction, path, known) for reduction in ready]
        plan: Plan = assign
        if len(path) == rows:
            plan = self.workspace(assign, path, loops, known)
        elif loops:
            body = self.nest(assign, path + loops[:1], loops[1:], known, rows)
            plan = Forall(loops[0], body, bounds=self.points.get(loops[0], Bounds()))
            if self.bounded and conditions_of(assign.value) and not plan.place:
                loop = assign.value, loops[0], path
                plan = replace(plan, bounds=loop_bounds(*loop), band=loop_band(*loop))
        for reduction, producer in reversed(list(zip(ready, producers))):
            tests, held = _tests(assign.value), _carried(reduction)
            condition = tests.get(reduction)
            is_known = condition and set(path).issuperset(condition.indices)
            is_lazy = is_known and tests.get(held[0], condition) == condition
            plan = Where(plan, producer, together(*held), condition if is_lazy else None)
        return plan

    def producer(self, node: Reduce, path: Path, known: frozenset[Reduce]) -> Plan:
        """The loops that reduce into one number, or for an `argmax` into two."""
        *also, last = map(self.accumulation, _carried(node))
        return self.nest(replace(last, also=tuple(also)), path, node.over, known, None)

    def accumulation(self, node: Reduce) -> Assign:
        name = temporary_name(node)
        self.names[name] += 1
        total = Access(name + "'" * (self.names[name] - 1), dtype=node.dtype, span=node.span)
        return Assign(total, node.body, node.operator)

    def workspace(self, assign: Assign, path: Path, loops: Path, known: frozenset[Reduce]) -> Plan:
        """Sums a row of a sparse result into a workspace, and then copies it out in order."""
        *over, index = loops
        assert assign.combine
        terms = assign.value
        if index in self.points:
            terms = landing(terms, self.points[index].lower[0], assign.combine)
        holds = Reduce(assign.combine, tuple(over), terms, dtype=assign.target.dtype)
        row = _workspace_row(index, holds)
        producer = self.nest(replace(assign, target=row), path, loops, known, None)
        return Where(Forall(index, Assign(assign.target, row)), producer, holds)


def _carried(node: Reduce) -> tuple[Reduce, ...]:
    """What a reduction's loops carry: an `argmax` needs its `max` beside it."""
    return (extreme_of(node), node) if node.operator in PLACES else (node,)


def _without_carried(reductions: list[Reduce]) -> list[Reduce]:
    """The reductions in order, with each `argmax` in place of the `max` that it carries."""
    carriers = {extreme_of(node): node for node in reductions if node.operator in PLACES}
    return list(dict.fromkeys(carriers.get(node, node) for node in reductions))


@remembered
def _reductions(node: Expr) -> tuple[Reduce, ...]:
    """All the reductions in an expression, each after those inside it."""
    inner = dict.fromkeys(found for child in node.children for found in _reductions(child))
    return (*inner, node) if isinstance(node, Reduce) else tuple(inner)


@remembered
def _tests(node: Expr) -> dict[Reduce, Expr | None]:
    """For each outermost reduction, the test of the lazy choice that alone needs it, if any."""
    if isinstance(node, Reduce):
        return {node: None}
    found: dict[Reduce, Expr | None] = {}
    for position, child in enumerate(node.children):
        is_lazy = isinstance(node, Apply) and node.is_lazy and position == 1
        for reduction, inner in _tests(child).items():
            test = node.children[0] if is_lazy else inner
            found[reduction] = test and found.get(reduction, test)
    return found
