"""Chooses, by cost, what becomes of each `let`.

    inlined   its definition is written into the statements that read it
    by rows   the one statement that reads it computes each row just before it needs it
    formed    it is computed whole, like a result

Every statement has first been planned alone, so types, formats and errors are those of the program
as written. The choices go from the last `let` to the first. So in a softmax the row's total has
joined the last statement by the time that the exponentials are weighed, which then have one reader.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace
from math import inf

from sparsenb.notation.program import Program
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import (
    Access,
    Computed,
    Expr,
    Extent,
    Scatter,
    Top,
    reduced_indices,
    replaced,
    substitute,
)
from sparsenb.planning.contraction import memory_costs, room_for
from sparsenb.planning.inlining import as_stored, can_inline, fits, is_too_long
from sparsenb.planning.options import Options
from sparsenb.planning.plan import Nest, Sizes, Step
from sparsenb.planning.results import selects_by_coordinates
from sparsenb.planning.statement import IndexSource, StatementPlan, plan_value, with_loops_fused
from sparsenb.support.names import fresh_name
from sparsenb.support.records import record

_MOST_ROWS = 8  # kept by one nest
_SLIGHTLY_MORE = 1.05  # work that is worth doing to spare a temporary's memory and its call
_BY_ROWS = "is kept one row at a time, by the statement that reads it"


@record
class Group:
    """A statement, with the temporaries that have joined it.

    `equations` are those of the temporaries that it keeps by rows, and last its own. `origins` says
    from which statement's index each new index takes its extent.
    """

    plan: StatementPlan
    equations: tuple[tuple[Access, Expr], ...]
    sizes: Sizes
    indices: frozenset[str]
    origins: Mapping[Index, IndexSource] = field(default_factory=dict)

    def accesses(self, name: str) -> list[Access]:
        found = (a for _, value in self.equations for a in value.accesses if a.name == name)
        return list(dict.fromkeys(found))

    def only_ranks(self, name: str) -> bool:
        """Whether each access to a tensor is inside a `top` that has the same indices."""
        tops = [n for _, value in self.equations for n in value.walk() if isinstance(n, Top)]
        return all(
            any(access in top.accesses and set(access.indices) == set(top.indices) for top in tops)
            for access in self.accesses(name)
        )


def place_temporaries(
    program: Program, plans: Sequence[StatementPlan], sizes: Sequence[Sizes], options: Options
) -> list[StatementPlan]:
    """The plans, once each temporary has been dropped, inlined, kept by rows, or left alone."""
    chooser = _Chooser(program, plans, sizes, options)
    for number in reversed(range(len(plans))):
        if plans[number].result.name in program.temporaries:
            chooser.choose(number)
    return [group.plan for group in chooser.groups]


class _Chooser:
    def __init__(
        self,
        program: Program,
        plans: Sequence[StatementPlan],
        sizes: Sequence[Sizes],
        options: Options,
    ) -> None:
        self.program, self.options = program, options
        self.names = [plan.result.name for plan in plans]
        self.groups = [
            Group(plan, ((plan.result, plan.value),), own, _index_names(plan))
            for plan, own in zip(plans, sizes)
        ]
        self.room = max(
            room_for(plan.value, plan.result, own, program.temporaries)
            for plan, own in zip(plans, sizes)
        )

    def choose(self, number: int) -> None:
        """Decides on the temporary that this statement assigns. Later ones have been decided."""
        let, readers = self.groups[number], self._readers(number)
        if any(number <= late <= max(readers, default=number) for late in self.program.sized_late):
            return None  # what comes after such a scatter is planned only once it has its shape
        if not readers:
            return self._remove(number, "is never read, so it is not computed")
        if self._is_stale(number, readers[-1]) or self._must_be_formed(number, readers):
            return None
        options = [
            ({n: self._inlined(number, n) for n in readers}, "is inlined where it is read"),
            ({n: self._by_rows(number, n) for n in readers[:1] if not readers[1:]}, _BY_ROWS),
        ]
        least = _SLIGHTLY_MORE * self._cost([let, *(self.groups[n] for n in readers)])
        is_product = reduced_indices(let.plan.value) and let.plan.result.indices[1:]
        if is_product and all(self.groups[n].only_ranks(self.names[number]) for n in readers):
            least = inf  # a `top` never holds a whole product, whatever that would save
        chosen = None
        for groups, fate in options:
            valid = {n: group for n, group in groups.items() if group}
            if len(valid) == len(readers) and (cost := self._cost(valid.values())) < least:
                least, chosen = cost, (valid, fate)
        if chosen:
            for reader, group in chosen[0].items():
                self.groups[reader] = group
            self._remove(number, chosen[1])
        return None

    def _readers(self, number: int) -> list[int]:
        """The statements that read the value which this one assigns."""
        name, readers = self.names[number], []
        for later in range(number + 1, len(self.groups)):
            if self.groups[later].accesses(name):
                readers.append(later)
            if self.names[later] == name:
                break
        return readers

    def _is_stale(self, number: int, reader: int) -> bool:
        """Whether something that a definition reads is assigned before `reader` runs."""
        read = {a.name for _, value in self.groups[number].equations for a in value.accesses}
        return not read.isdisjoint(self.names[number:reader])

    def _must_be_formed(self, number: int, readers: list[int]) -> bool:
        """Whether the temporary is a scatter, or an index array."""
        values = (value for reader in readers for _, value in self.groups[reader].equations)
        arrays = (a.name for value in values for each in value.computed for a in each.accesses)
        is_scatter = isinstance(self.groups[number].plan.statement.expression, Scatter)
        return is_scatter or self.names[number] in arrays

    def _remove(self, number: int, fate: str) -> None:
        group = self.groups[number]
        plan = replace(group.plan.with_steps({}), fate=f"`{self.names[number]}` {fate}.")
        self.groups[number] = replace(group, plan=plan, equations=())

    def _cost(self, groups: Iterable[Group]) -> float:
        """The work of these statements, and a price on each huge temporary that they form."""
        total = 0.0
        for group in groups:
            steps = group.plan.shortlist.winner.steps
            total += sum(steps.values()) + sum(memory_costs(steps, self.room).values())
        return total

    def _inlined(self, number: int, reader: int) -> Group | None:
        """The reader, with the definition in place of each access."""
        ((target, value),), group = self.groups[number].equations, self.groups[reader]
        if not can_inline(target, value):
            return None
        if not all(fits(target, value, a, group.sizes) for a in group.accesses(target.name)):
            return None
        for access in group.accesses(target.name):
            group, by = self._joined(group, number, access)
            equations = []
            for left, right in group.equations:
                definition = substitute(as_stored(target, value, left.is_sparse), by)
                new = replaced(right, {access: definition})
                if left.is_sparse and selects_by_coordinates(new) != selects_by_coordinates(right):
                    return None  # the result would choose its entries in another way
                equations.append((left, new))
            if is_too_long(right for _, right in equations):
                return None
            group = replace(group, equations=tuple(equations))
        return self._planned(group)

    def _by_rows(self, number: int, reader: int) -> Group | None:
        """The reader, with the temporary as one of its own, if it can then keep just a row."""
        ((target, value),), group = self.groups[number].equations, self.groups[reader]
        accesses = group.accesses(target.name)
        indices = [subscript.plain for access in accesses for subscript in access.subscripts]
        if len(target.subscripts) != 2 or len(group.equations) > _MOST_ROWS:
            return None
        if None in indices or indices[0] == indices[1] or group.sizes.partial.intersection(indices):
            return None
        group, by = self._joined(group, number, accesses[0])
        equation = accesses[0], substitute(value, by)
        return self._planned(replace(group, equations=(equation, *group.equations)))

    def _joined(
        self, group: Group, number: int, access: Access
    ) -> tuple[Group, dict[Index, Subscript]]:
        """The group with new indices for a definition, and the subscript for each old one."""
        let, names = self.groups[number], set(group.indices)
        ((target, value),) = let.equations
        sized = (node.index for node in value.walk_all() if isinstance(node, Computed | Extent))
        own = dict.fromkeys(i for i in (*reduced_indices(value), *sized) if i not in target.indices)
        new = {index: Index(fresh_name(index.name, names)) for index in own}
        by = dict(zip(target.indices, access.subscripts))
        by |= {old: Subscript.of(index) for old, index in new.items()}
        origins = {**group.origins, **{index: (number, old) for old, index in new.items()}}
        sizes = _merged(group.sizes, let.sizes, by, new)
        return replace(group, sizes=sizes, indices=frozenset(names), origins=origins), by

    def _planned(self, group: Group) -> Group | None:
        """The group with its plan. None if a temporary that it is to keep by rows is formed."""
        *kept, (_, value) = group.equations
        taken, steps = set(self.program.mentions), dict[Step, float]()
        for target, definition in kept:
            statement = replace(group.plan.statement, target=target, update=None)
            found = plan_value(statement, target, definition, group.sizes, self.options, taken)
            *first, (last, cost) = found.winner.steps.items()
            assert isinstance(last, Nest)
            steps |= {**dict(first), replace(last, is_temporary=True): cost}
            taken.update(step.name for step in steps)
        plan = group.plan
        found = plan_value(
            plan.statement, plan.result, value, group.sizes, self.options, taken, plan.value
        ).after(steps)
        steps = with_loops_fused(found.winner.steps, self.room)
        if any(step.name == target.name for step in list(steps)[:-1] for target, _ in kept):
            return None
        plan = replace(plan, shortlist=found, origins=group.origins).with_steps(steps)
        return replace(group, plan=plan)


def _index_names(plan: StatementPlan) -> frozenset[str]:
    gathered = (computed.index for computed in plan.value.computed)
    indices = (*plan.result.indices, *reduced_indices(plan.value), *gathered)
    return frozenset(index.name for index in indices)


def _merged(
    own: Sizes, other: Sizes, by: Mapping[Index, Subscript], new: Mapping[Index, Index]
) -> Sizes:
    """A statement's facts, with those of a definition whose indices are replaced `by` others."""

    def renamed(indices: frozenset[Index]) -> set[Index]:
        parts = [by[old] for old in indices if old in by]
        return {i for part in parts for i in ([part.spanned] if part.computed else part.indices)}

    extents = [(new[index], extent) for index, extent in other.extents if index in new]
    return replace(
        own,
        empty=own.empty | renamed(other.empty),
        vast=own.vast | renamed(other.vast),
        wide=own.wide or other.wide,
        partial=own.partial | renamed(other.partial),
        extents=(*own.extents, *extents),
        entries=tuple(dict((*own.entries, *other.entries)).items()),
    )
