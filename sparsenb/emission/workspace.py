"""Workspaces: dense rows in which the terms of a sparse temporary are summed.

Each worker has its own. Only the elements that a row touches are read or cleared, so a row costs
its own terms however long the workspace is. An element is `seen` if it holds the row's own stamp.
"""

from collections.abc import Callable
from functools import partial

from sparsenb.emission.entries import coordinate_type
from sparsenb.emission.loops import LoopEmitter
from sparsenb.emission.row_sorting import RowSorter
from sparsenb.emission.scope import Scope
from sparsenb.emission.values import combined, total_type
from sparsenb.ir.builder import Values, named
from sparsenb.ir.core import Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.types import I64, INDEX, Scalar, scalar_type
from sparsenb.planning.plan import Assembly, Plan, Where, assignment_of, spine, value_of
from sparsenb.support.operators import OPERATORS

GAP = 128  # elements between two workers' parts, so that they share no cache line


# Gets an entry's rank in its row, its coordinate and its value.
Write = Callable[[Value, Value, Value], None]
# Gets a row's length and a way to read its values. Gives a test for those that are worth writing.
Screen = Callable[[Value, Callable[[Value], Value]], Callable[[Value], Value]]


class Workspace:
    """The arrays and the code for one `Where` whose temporary is a row."""

    def __init__(self, loops: LoopEmitter, where: Where, assembly: Assembly) -> None:
        path, self.is_disjoint = assembly.indices[:-1], assembly.is_disjoint
        self.loops = loops
        self.where = where
        self.nest = nest = loops.levels.nest
        self.builder = b = loops.builder
        self.temporary = where.temporary
        (self.index,) = self.temporary.indices
        self.own = path[:1]  # the loop that workers may share
        self.combine = assignment_of(where.producer).combine or "add"
        self.starts_at_zero = OPERATORS[self.combine].identity(self.temporary.dtype) == 0
        stamps = coordinate_type(nest) if len(path) < 2 else I64  # each pass takes one for each row
        with b.at(housekeeping="workspace", tensor=nest.name):
            extent = loops.levels.parameters.extent(self.index)
            self.stride = b.add(extent, GAP)
            self.workers = b.threads() if path else b.constant(1)
            totals = total_type(self.combine, self.temporary.dtype)
            self.values = self._allocate(totals, "values", zeroed=True)
            self.seen = self._allocate(stamps, "seen", zeroed=True)
            self.added = self._allocate(coordinate_type(nest), "added", zeroed=False)
            self.sorter = RowSorter(b, self.added, extent, self.workers, self.own)

    @staticmethod
    def of(loops: LoopEmitter, plan: Plan, assembly: Assembly) -> Workspace | None:
        """The workspace in which a plan sums each row of its target, if it does."""
        if assembly.mode != "workspace":
            return None
        where = next(n for n in spine(plan) if isinstance(n, Where) and n.is_copied_out)
        return Workspace(loops, where, assembly)

    def row(self, scope: Scope, write: Write | None, screen: Screen | None = None) -> Value:
        """Sums one row, and counts its entries. If there is a `write`, it gets each of them."""
        b, evaluator = self.builder, self.loops.evaluator
        worker = self._worker()
        base = named(b.mul(worker, self.stride), "offset")
        stamp = self._next_stamp(base)

        def gather(assign: Plan, scope: Scope, carried: Values) -> Values:
            found, term = named(carried[0], "found"), value_of(assign)
            present = evaluator.is_present(term, scope)
            value = evaluator.value(term, scope) if write else None
            add = partial(self._add, base, stamp, scope.coordinates[self.index], found, value)
            return b.if_(present, lambda: [add()], lambda: [found])

        (found,) = self.loops.nest(self.where.producer, scope, [b.constant(0)], gather)
        if screen:
            with b.at(housekeeping="screen the row"):
                found = self._screened(base, found, screen)
        if write:
            with b.at(housekeeping="sort the row"):
                self.sorter.each(worker, base, found, partial(self._take, base, write))
        return found

    def _screened(self, base: Value, found: Value, screen: Screen) -> Value:
        """Takes off the list the elements that fail a screen, and counts the others."""
        b, type = self.builder, scalar_type(self.temporary.dtype)

        def listed(number: Value) -> tuple[Value, Value, Value]:
            coordinate = b.load(self.added, b.add(base, number))
            place = b.add(base, b.cast(coordinate, INDEX))
            return coordinate, place, b.load(self.values, place)

        def sift(number: Value, kept: Value) -> Values:
            coordinate, place, total = listed(number)
            stays = passes(arithmetic.convert(b, total, type))
            b.store(coordinate, self.added, b.add(base, named(kept, "kept")), indices=self.own)
            b.store(b.select(stays, total, 0), self.values, place, indices=self.own)
            return [b.add(kept, b.cast(stays, INDEX))]

        passes = screen(found, lambda number: arithmetic.convert(b, listed(number)[2], type))
        return b.for_(0, found, sift, [b.constant(0)], name="n")[0]

    def _worker(self) -> Value:
        return named(self.builder.worker(), "worker") if self.own else self.builder.constant(0)

    def _next_stamp(self, base: Value) -> Value:
        """A stamp that no element holds yet. The last one is kept just past the row's end."""
        b = self.builder
        with b.at(housekeeping=b.origin.housekeeping or "start the row"):
            place = b.add(base, b.sub(self.stride, GAP))
            stamp = named(b.add(b.load(self.seen, place), 1), "stamp")
            b.store(stamp, self.seen, place, indices=self.own)
        return stamp

    def _add(
        self, base: Value, stamp: Value, coordinate: Value, found: Value, value: Value | None
    ) -> Value:
        """Adds a term. To spare a branch, its coordinate is always listed, but kept only if new."""
        b = self.builder
        with b.at(tensor=self.nest.name, span=self.nest.target.span):
            place = b.add(base, coordinate)
            if self.is_disjoint:
                return self._put(base, coordinate, found, value)
            is_new = named(b.op("ne", b.load(self.seen, place), stamp), "is_new")
            if value:
                total = combined(b, self.combine, b.load(self.values, place), value)
                if not self.starts_at_zero:
                    total = b.select(is_new, value, total)
                b.store(total, self.values, place, indices=self.own)
                listed = b.cast(coordinate, self.added.type.element)
                b.store(listed, self.added, b.add(base, found), indices=self.own, marks=True)
            b.store(stamp, self.seen, place, indices=self.own, marks=True)
            return b.add(found, b.cast(is_new, INDEX))

    def _put(self, base: Value, coordinate: Value, found: Value, value: Value | None) -> Value:
        """Lists a term that is known to be its element's only one."""
        b = self.builder
        if value:
            term = arithmetic.convert(b, value, self.values.type.element)
            b.store(term, self.values, b.add(base, coordinate), indices=self.own)
            listed = b.cast(coordinate, self.added.type.element)
            b.store(listed, self.added, b.add(base, found), indices=self.own)
        return b.add(found, 1)

    def _take(self, base: Value, write: Write, rank: Value, coordinate: Value) -> None:
        """Hands an element over, and clears it for the next row."""
        b = self.builder
        place = b.add(base, coordinate)
        type = scalar_type(self.temporary.dtype)
        write(rank, coordinate, arithmetic.convert(b, b.load(self.values, place), type))
        if self.starts_at_zero and not self.is_disjoint:
            b.store(0, self.values, place, indices=self.own)

    def _allocate(self, element: Scalar, name: str, zeroed: bool) -> Value:
        size = self.builder.mul(self.workers, self.stride)
        return self.builder.alloc(element, [size], f"{self.temporary.name}.{name}", zeroed=zeroed)
