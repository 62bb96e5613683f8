"""Workspaces: dense rows in which the terms of a sparse temporary are summed.

Each worker has its own. Only the elements that a row touches are read or cleared, so a row costs
its own terms however long the workspace is. An element is `seen` if it holds the row's own stamp.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from sparsenb.emission.entries import coordinate_type
from sparsenb.emission.loops import LoopEmitter
from sparsenb.emission.scope import Scope
from sparsenb.emission.values import combined, total_type
from sparsenb.ir.builder import Builder, Values, named
from sparsenb.ir.core import Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.types import I32, I64, INDEX, U64, Scalar, scalar_type
from sparsenb.planning.plan import Assembly, Plan, Where, assignment_of, spine, value_of
from sparsenb.support.operators import OPERATORS
from sparsenb.support.widths import Width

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
            self.sorter = _RowSorter(b, self.added, extent, self.workers, self.own)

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


SHORT_ROW, _GROUP = 128, 32
Ranked = Callable[[Value, Value], None]  # gets a coordinate's rank, and the coordinate


class _RowSorter:
    """Puts the coordinates that a row touched in order, without comparison branches.

    In a short row, each coordinate's rank is the number of smaller ones, counted on vector lanes.
    A long row sets bits in a bitmap, with a summary bit for each word, and reads them back.
    """

    def __init__(
        self, b: Builder, added: Value, extent: Value, workers: Value, own: tuple[Hashable, ...]
    ) -> None:
        self.builder = b
        self.added = added
        self.own = own
        # A summary word stands for 64 words of 64 bits. The last 16 words keep workers apart.
        self.summaries = b.add(b.op("shr", extent, 12), 1)
        self.words_each = b.add(b.mul(self.summaries, 65), 16)
        self.ranks = b.alloc(I32, [b.mul(workers, 2 * SHORT_ROW)], "workspace.ranks")
        self.bits = b.alloc(U64, [b.mul(workers, self.words_each)], "workspace.bits", zeroed=True)

    def each(self, worker: Value, base: Value, count: Value, visit: Ranked) -> None:
        """Visits, with its rank, each of the `count` coordinates that are listed from `base` on."""
        b = self.builder

        def listed(number: Value) -> Value:
            return b.load(self.added, b.add(base, number))

        b.if_(
            b.op("le", count, SHORT_ROW),
            lambda: self._by_rank(b.mul(worker, 2 * SHORT_ROW), listed, count, visit),
            lambda: self._by_bitmap(b.mul(worker, self.words_each), listed, count, visit),
        )

    def _by_rank(
        self, base: Value, listed: Callable[[Value], Value], count: Value, visit: Ranked
    ) -> None:
        b = self.builder

        def rank(number: Value) -> None:
            coordinate = listed(number)

            def tally(other: Value, smaller: Value) -> Values:
                return [b.add(smaller, b.cast(b.op("lt", listed(other), coordinate), I32))]

            (smaller,) = b.for_(0, count, tally, [b.constant(0, I32)], name="other")
            b.store(smaller, self.ranks, b.add(base, number), indices=(*self.own, "listed"))

        def place(number: Value) -> None:
            smaller = b.cast(b.load(self.ranks, b.add(base, number)), INDEX)
            visit(smaller, b.cast(listed(number), INDEX))

        def rank_group(first: Value) -> None:
            """Ranks a whole group, which needs no mask. What lies past the list is never used."""
            attrs: dict[str, Any] = {
                "index": "listed",
                "dense": True,
                "width": Width(_GROUP, _GROUP),
            }
            b.for_(0, _GROUP, lambda n: rank(b.add(first, n)), name="n", **attrs)

        b.for_(0, count, rank_group, step=_GROUP, name="group", brief=True)
        b.for_(0, count, place, name="n")

    def _by_bitmap(
        self, base: Value, listed: Callable[[Value], Value], count: Value, visit: Ranked
    ) -> None:
        b = self.builder
        words = b.add(base, self.summaries)

        def mark(number: Value) -> None:
            coordinate = b.cast(listed(number), INDEX)
            self._set_bit(words, coordinate)
            self._set_bit(base, b.op("shr", coordinate, 6))

        def coordinate_found(coordinate: Value, rank: Value) -> Value:
            visit(rank, coordinate)
            return b.add(rank, 1)

        def word_found(word: Value, rank: Value) -> Value:
            return self._drain(words, word, rank, coordinate_found)

        def read_summary(summary: Value, rank: Value) -> Values:
            return [self._drain(base, summary, rank, word_found)]

        b.for_(0, count, mark, name="n")
        b.for_(0, self.summaries, read_summary, [b.constant(0)], name="n")

    def _set_bit(self, base: Value, number: Value) -> None:
        b = self.builder
        word = b.add(base, b.op("shr", number, 6))
        bit = b.op("shl", 1, b.cast(b.op("and", number, 63), U64))
        b.store(b.op("or", b.load(self.bits, word), bit), self.bits, word, indices=self.own)

    def _drain(
        self, base: Value, word: Value, rank: Value, found: Callable[[Value, Value], Value]
    ) -> Value:
        """Clears a word, and hands on the number of each bit that was set, lowest first."""
        b = self.builder
        bits = b.load(self.bits, b.add(base, word))
        b.store(0, self.bits, b.add(base, word), indices=self.own)

        def lowest(bits: Value, rank: Value) -> Values:
            number = b.add(b.mul(word, 64), b.cast(b.op("trailing_zeros", bits), INDEX))
            return [b.op("and", bits, b.sub(bits, 1)), found(number, rank)]

        return b.while_([bits, rank], lambda bits, _: b.op("ne", bits, 0), lowest)[1]
