"""Plans a whole program before any of it runs.

The type and shape of each result follow from those of the inputs, so every statement can be
planned, and its sizes checked, from the inputs alone.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise, takewhile
from typing import NamedTuple

from sparsenb.notation.inference import typed_subscript
from sparsenb.notation.program import Program
from sparsenb.notation.sizes import Shapes, Sizer
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Computed
from sparsenb.notation.types import TensorType
from sparsenb.planning.backgrounds import Fills, Scalars, find_fills
from sparsenb.planning.fusion import fused_neighbours
from sparsenb.planning.options import Options
from sparsenb.planning.plan import Nest, Sizes
from sparsenb.planning.statement import StatementPlan, plan_statement, typed_values
from sparsenb.storage.formats import Format
from sparsenb.support.process import IMPORTING

NEVER_VAST = 2**16  # a dense array this long costs next to nothing
SLACK = 4  # and so does one that is a few times the size of the program's data
WIDE = 2**30  # a shorter index leaves 32-bit lanes two bits to tell merged operands apart
TINY = 64  # if every extent is less, any plan is quick, so the one for large data is used
FEW = 32.0  # fewer entries than this count as so many, so a young frontier keeps one plan
KEPT_VARIANTS = 64  # plans for each statement

Types = tuple[tuple[str, TensorType], ...]  # of a statement's operands, by name


class InputSizes(NamedTuple):
    """The inputs' shapes, the values of those declared `int`, and their arrays' total length."""

    shapes: Shapes
    integers: Mapping[str, int]
    data: int
    entries: Mapping[str, int]  # of each sparse input
    scalars: Scalars  # the values of the inputs that have no subscripts
    reach: Callable[[Computed, Mapping[Index, int]], int]  # the size that a subscript needs
    reached: dict[int, dict[Index, int]]  # those of each scatter, by number, once they are known


class SizedPlan(NamedTuple):
    """A statement's plan, with the extents and the operands' shapes that it has in one call."""

    plan: StatementPlan
    sizes: Sizes
    extents: Mapping[Index, int]
    shapes: Shapes
    measured: tuple[Computed, ...] = ()  # the subscripts whose values give the result its shape

    @property
    def is_waiting(self) -> bool:
        """Whether it needs a shape that only running the statements before it can give."""
        return any(computed.index not in self.extents for computed in self.measured)


class Planner:
    """Plans one program's statements, and caches each plan by its operands' types and `Sizes`."""

    def __init__(self, program: Program, options: Options) -> None:
        self.program = program
        self.options = options
        self.sizers = [Sizer(statement) for statement in program.statements]
        self.plan = lru_cache(KEPT_VARIANTS * len(self.sizers))(self._plan)
        self.together = lru_cache(KEPT_VARIANTS)(self._together)
        self.scattered = lru_cache(KEPT_VARIANTS)(self._scattered)
        # The names that each statement reads. An update reads its target, if that has a value.
        self.reads = [
            dict.fromkeys(a.name for a in (*s.expression.accesses, *[s.target] * bool(s.update)))
            for s in program.statements
        ]

    def _together(self, facts: tuple[tuple[Types, Sizes], ...]) -> list[StatementPlan]:
        """The plans once work has moved between statements, each of which has these facts."""
        plans = alone = [self.plan(number, *own) for number, own in enumerate(facts)]
        if self.program.temporaries:
            with IMPORTING:  # many kernels have no `let`
                from sparsenb.planning.temporaries import place_temporaries

            plans = place_temporaries(self.program, plans, [s for _, s in facts], self.options)
        return [replace(plan, alone=own) for plan, own in zip(_with_shared_loops(plans), alone)]

    def _scattered(self, number: int, types: Types) -> tuple[Computed, ...]:
        """A scatter's subscripts with their types, which its shape needs before it has a plan."""
        return tuple(typed_subscript(each, dict(types)) for each in self.sizers[number].scattered)

    def _plan(self, number: int, types: Types, sizes: Sizes) -> StatementPlan:
        statement = self.program.statements[number]
        declared = self.program.declaration(statement.target.name)
        taken = self.program.mentions
        return plan_statement(statement, dict(types), declared, sizes, self.options, taken)

    def fills(self, number: int, types: Mapping[str, TensorType], scalars: Scalars) -> Fills:
        """What these scalar inputs make of the absent entries in a statement."""
        if scalars.keys().isdisjoint(types) or not any(t.format.is_sparse for t in types.values()):
            return ()
        statement = self.program.statements[number]
        declared = self.program.declaration(statement.target.name)
        return find_fills(partial(typed_values, statement, types, declared), scalars)


def plan_program(
    program: Program,
    planner: Planner,
    input_types: Mapping[str, TensorType],
    inputs: InputSizes | None,
    revised: Mapping[int, Sizes],
) -> list[SizedPlan]:
    """A plan for each statement. Without `inputs`, there are no extents.

    Nor are there any after a statement that `is_waiting`.
    `revised` has, by number, the facts for any statement whose first plan failed on this data.
    """
    types, shapes = dict(input_types), dict(inputs.shapes if inputs else {})
    data, plans = inputs.data if inputs else 0, []
    scalars = dict(inputs.scalars if inputs else {})
    entries = {
        name: _rough_entries(count, shapes[name], types[name].format)
        for name, count in (inputs.entries.items() if inputs else ())
    }
    # Statements that are planned together must all have real figures, or all have nominal ones.
    are_joined = planner.options.is_free and len(program.statements) > 1
    longest = [max(shape, default=0) for shape in shapes.values() if program.temporaries]
    facts = []
    for number, sizer in enumerate(planner.sizers):
        target, extents = sizer.statement.target.name, dict[Index, int]()
        operands = tuple([(name, types[name]) for name in planner.reads[number] if name in types])
        measured: tuple[Computed, ...] = ()
        if inputs:
            extents, measured = _extents(planner, number, operands, shapes, inputs)
            inputs = None if measured and number not in inputs.reached else inputs
        sizes = revised.get(number) or _size_facts(sizer, extents, data)
        if planner.options.is_auto and max([*extents.values(), *longest], default=0) >= TINY:
            sizes = replace(
                sizes,
                extents=tuple([(index, rough(extent)) for index, extent in extents.items()]),
                entries=tuple([(n, entries[n]) for n in planner.reads[number] if n in entries]),
            )
        if fills := planner.fills(number, dict(operands), scalars):
            sizes = replace(sizes, fills=fills)
        plan = planner.plan(number, operands, sizes)
        plans.append(SizedPlan(plan, sizes, extents, shapes, measured))
        facts.append((operands, sizes))

        result = plan.result
        types[target] = TensorType(result.format, result.dtype)
        entries.pop(target, None)
        if sizes.extents and result.is_sparse and isinstance(last := plan.steps[-1], Nest):
            entries[target] = rough(last.entries)
        scalars.pop(target, None)  # what a statement computes is not known until it has run
        if inputs:
            shape = tuple([extents[index] for index in sizer.statement.target.indices])
            shapes = shapes | {target: shape}
            data += math.prod([shape[dimension] for dimension in dense_dimensions(result.format)])
    return _with_plans(plans, planner.together(tuple(facts))) if are_joined else plans


def _extents(
    planner: Planner, number: int, operands: Types, shapes: Shapes, inputs: InputSizes
) -> tuple[dict[Index, int], tuple[Computed, ...]]:
    """A statement's extents, and the subscripts whose values give its result a shape."""
    program, sizer = planner.program, planner.sizers[number]
    target = sizer.statement.target.name
    continues = sizer.statement.update and target in shapes
    shape = shapes[target] if continues else program.declaration(target).shape_for(inputs.integers)
    extents = sizer.extents(shapes, shape, inputs.integers)
    if not sizer.scattered or shape is not None:
        return extents, ()
    measured = planner.scattered(number, operands)
    if number not in inputs.reached and number not in program.sized_late:
        inputs.reached[number] = {c.index: inputs.reach(c, extents) for c in measured}
    return extents | inputs.reached.get(number, {}), measured


def _with_shared_loops(plans: list[StatementPlan]) -> list[StatementPlan]:
    """The plans, with each statement's last nest moved into the next one's where they can fuse."""
    plans = list(plans)
    for earlier, later in pairwise([n for n, plan in enumerate(plans) if plan.steps]):
        first, second = plans[earlier], plans[later]
        *before, (mine, cost) = first.shortlist.winner.steps.items()
        (theirs, more), *after = second.shortlist.winner.steps.items()
        if after or not (isinstance(mine, Nest) and isinstance(theirs, Nest)):
            continue
        if mine.target == first.result and (fusion := fused_neighbours(mine, theirs)):
            nest, new = fusion
            origins = {index: first.origins.get(old, (earlier, old)) for index, old in new.items()}
            fate = f"`{mine.name}` shares its loop with `{theirs.name}`, which has the same data."
            plans[earlier] = replace(first.with_steps(dict(before)), fate=fate)
            second = second.with_steps({nest: cost + more})
            plans[later] = replace(second, origins={**second.origins, **origins})
    return plans


def _with_plans(sized: list[SizedPlan], plans: list[StatementPlan]) -> list[SizedPlan]:
    """The same statements with other plans, and with extents for the indices that those add."""

    def extents(own: Mapping[Index, int], plan: StatementPlan) -> Mapping[Index, int]:
        sources = ((i, sized[number].extents.get(old)) for i, (number, old) in plan.origins.items())
        return {**own, **{index: extent for index, extent in sources if extent is not None}}

    pairs = zip(sized, plans)
    return [each._replace(plan=plan, extents=extents(each.extents, plan)) for each, plan in pairs]


def size_class(size: float) -> float:
    """The power of 4 at or below a size. Sizes in one class get the same plan."""
    return 4.0 ** ((math.frexp(size)[1] - 1) // 2) if size else 0.0


def rough(size: float) -> float:
    """The size that stands for its whole class. It is right within a factor of 2."""
    return 2 * size_class(size) or 1.0


def _rough_entries(entries: int, shape: tuple[int, ...], format: Format) -> float:
    """About how many entries a tensor has. It is the length of a row that is rounded."""
    rows = [shape[dimension] for dimension in dense_dimensions(format)]
    length = entries / (math.prod(rows) or 1)
    return max(FEW, rough(length) * math.prod(map(rough, rows)) if entries else 0)


@lru_cache(maxsize=256)
def dense_dimensions(format: Format) -> frozenset[int]:
    """The dimensions above the first sparse level. They take memory however few entries there are.

    That much of a result counts as data for later statements. Its entries are not yet known.
    """
    levels = takewhile(lambda level: not level.is_sparse, format.levels)
    return frozenset(level.dimension for level in levels)


@lru_cache(maxsize=256)
def _ordinary(partial: frozenset[Index]) -> Sizes:
    """The facts of nearly every call. One shared object is quicker to look a plan up by."""
    return Sizes(partial=partial)


def _size_facts(sizer: Sizer, extents: Mapping[Index, int], data: int) -> Sizes:
    """What a plan may depend on: which indices are empty, and which far outgrow the data."""
    if all(0 < extent <= NEVER_VAST for extent in extents.values()):
        return _ordinary(sizer.partial)
    empty = frozenset([index for index in sizer.reduced if extents.get(index) == 0])
    limit = max(NEVER_VAST, SLACK * data)
    vast = frozenset([index for index, extent in extents.items() if extent > limit])
    return Sizes(empty, vast, max(extents.values(), default=0) >= WIDE, sizer.partial)
