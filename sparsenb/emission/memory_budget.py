"""Checks, while a sparse result's entries are counted, that they fit in memory.

Counting stops as soon as they cannot fit, because a full count may take hours.
"""

from collections.abc import Collection
from functools import partial

from sparsenb.emission.entries import entry_bytes
from sparsenb.emission.loops import LoopEmitter
from sparsenb.emission.refusals import too_many_entries
from sparsenb.ir.builder import Values, named
from sparsenb.ir.core import Value
from sparsenb.ir.types import F64, I64, INDEX
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Expr, Guard, reduced_indices
from sparsenb.planning.absence import Support, absence, evaluate, same, structure
from sparsenb.planning.plan import Nest, value_of
from sparsenb.planning.rewrites.padding import as_absent
from sparsenb.planning.rewrites.selections import differs

_GAP = 16  # elements between two workers' tallies, so that they share no cache line


def may_outgrow_operands(nest: Nest) -> bool:
    """Whether the result can have more entries than its operands. A sum or a masked one cannot."""
    assembly = nest.assembly
    counted = set(nest.loops if assembly.mode == "unordered" else assembly.indices)

    def bounds(leaf: Support) -> bool:
        return isinstance(leaf, Access) and counted <= {s.plain for _, s in leaf.levels}

    def combine(operator: str, parts: list[bool]) -> bool:
        return any(parts) if operator == "and" else all(parts)

    return not evaluate(structure(value_of(nest.body)), bounds, combine)


class MemoryBudget:
    """Emits the checks that a sparse result's entries fit in memory."""

    def __init__(self, loops: LoopEmitter, nest: Nest) -> None:
        self.builder = b = loops.builder
        self.loops = loops
        self.nest = nest
        self.parameters = loops.levels.parameters
        self.most = named(b.op("div", self.parameters.memory(), entry_bytes(nest)), "room")
        self._check_background()
        size = b.mul(b.threads(), _GAP)
        self.tallies = b.alloc(I64, [size], f"{nest.name}.tallies", zeroed=True)

    def check(self, count: Value) -> None:
        error = partial(too_many_entries, self.nest, entry_bytes(self.nest))
        fits = self.builder.op("le", count, self.most)
        self.builder.require(fits, "the result fits in memory", error, count)

    def _check_background(self) -> None:
        """Refuses at once a result like `exp(A(i,j))`, which has an entry wherever A has none."""
        b, nest = self.builder, self.nest
        guard = value_of(nest.body)
        if not isinstance(guard, Guard) or not guard.only_drops:
            return
        value, fill = guard.value, guard.otherwise.value
        sparse = [access for access in value.accesses if access.is_sparse]
        if reduced_indices(value) or same(absence(value).fill, fill):
            return
        is_entry = differs(as_absent(value, sparse), fill)
        if len(is_entry.indices) > 1 or nest.sizes.vast.intersection(is_entry.indices):
            return

        def check() -> None:
            count = self._count(is_entry)
            least = self._spread(count, is_entry.indices)
            for access in sparse:
                stored = b.dim(self.parameters.arrays[access.name].values)
                least = b.sub(least, self._spread(stored, [s.plain for s in access.subscripts]))
            self.check(b.cast(b.op("max", b.op("min", least, 2.0**62), 0.0), INDEX))

        b.if_(b.op("gt", self._spread(b.constant(1), ()), b.cast(self.most, F64)), check)

    def _count(self, condition: Expr) -> Value:
        """For how many values of its one index a condition holds: 0 or 1 if it has none."""
        b, scope, evaluator = self.builder, self.loops.levels.roots(), self.loops.evaluator
        if not condition.indices:
            return b.cast(evaluator.value(condition, scope), INDEX)
        (index,) = condition.indices

        def add(coordinate: Value, count: Value) -> Values:
            holds = evaluator.value(condition, scope.bound(index, coordinate, {}))
            return [b.add(count, b.cast(holds, INDEX))]

        return b.for_(0, self.parameters.extent(index), add, [b.constant(0)], name="n")[0]

    def _spread(self, count: Value, fixed: Collection[Index | None]) -> Value:
        """How many elements lie at `count` values of the indices `fixed`. It may pass 2⁶⁴."""
        b, others = self.builder, (i for i in self.nest.target.indices if i not in fixed)
        return b.combine(
            "mul", [b.cast(n, F64) for n in (count, *map(self.parameters.extent, others))]
        )

    def tally(self, count: Value) -> None:
        """Adds one slot's entries to those that this worker has counted, and checks the sum."""
        b = self.builder
        mine = b.mul(b.worker(), _GAP)
        total = b.add(b.load(self.tallies, mine), b.cast(count, I64))
        b.store(total, self.tallies, mine, indices=self.nest.loops[:1])
        self.check(b.cast(total, INDEX))
