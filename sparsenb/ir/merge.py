"""The `merge` operation, which co-iterates segments of sorted coordinates.

    merge i in lower..upper over a, b where a and b, carrying s:
        s += a.values[a.position] * b.values[b.position]

The body runs in order of `i`, at exactly the coordinates where the presence formula holds. How
they are found is left to the lowerings: `lowering/merges.py` writes a scalar loop, and
`transforms/vector/lane_merge.py` a loop on vector lanes.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from sparsenb.ir.builder import Builder, Values, named
from sparsenb.ir.core import Op, Value
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import carried_arguments, initial_values
from sparsenb.ir.types import BOOL, INDEX
from sparsenb.support.records import record

# ("and", parts), ("or", parts), or a leaf's number. The iterators come first, each holding where
# it has an entry, and then the merge's conditions.
type Presence = int | tuple[str, tuple[Presence, ...]]


def fold_presence[T](
    formula: Presence, leaves: Sequence[T], join: Callable[[str, list[T]], T]
) -> T:
    """Evaluates a formula, given a value for each leaf and a meaning for `and` and `or`."""
    if isinstance(formula, int):
        return leaves[formula]
    operator, parts = formula
    return join(operator, [fold_presence(part, leaves, join) for part in parts])


def is_satisfied(formula: Presence, leaves: Sequence[bool]) -> bool:
    return fold_presence(formula, leaves, lambda op, parts: (all if op == "and" else any)(parts))


@record
class Segment:
    """The sorted `coordinates[first:last]` that a sparse level holds under one parent.

    A load that may fall past the end goes to position 0 and is ignored, which needs no branch.
    So no array may be empty.
    """

    builder: Builder
    tensor: str
    coordinates: Value
    first: Value
    last: Value

    def at(self, position: Value) -> Value:
        """The coordinate at a position."""
        with self.builder.at(tensor=self.tensor):
            stored = self.builder.load(self.coordinates, position, role="coordinates")
            return self.builder.cast(stored, INDEX)

    def peek(self, position: Value) -> tuple[Value, Value]:
        """Whether the position is in the segment, and if so its coordinate."""
        inside = self.builder.op("lt", position, self.last)
        return inside, self.at(self.builder.select(inside, position, 0))

    def holds(self, position: Value, target: Value) -> Value:
        """Whether the position is in the segment and has the coordinate `target`."""
        inside, coordinate = self.peek(position)
        return self.builder.op("and", inside, self.builder.op("eq", coordinate, target))

    def run_end(self, position: Value, target: Value) -> Value:
        """The first position from here whose coordinate is not `target`."""
        with self.builder.at(housekeeping="end of run"):
            (end,) = self.builder.while_(
                [position], lambda p: self.holds(p, target), lambda p: [self.builder.add(p, 1)]
            )
        end.name = f"end_{self.tensor}"
        return end

    def seek(self, position: Value, target: Value) -> Value:
        """The first position from here whose coordinate is at least `target`.

        Doubling the stride, then bisecting, costs the logarithm of the distance. That keeps an
        intersection as cheap as its shorter side.
        """
        b = self.builder

        def still_before(low: Value, stride: Value) -> Value:
            inside, coordinate = self.peek(b.add(low, b.sub(stride, 1)))
            return b.op("and", inside, b.op("lt", coordinate, target))

        with b.at(housekeeping="search"):
            low, stride = b.while_(
                [position, b.constant(1)], still_before, lambda p, n: [b.add(p, n), b.add(n, n)]
            )
            high = b.op("min", b.add(low, b.sub(stride, 1)), self.last)
        return self._bisected(low, high, target)

    def find(self, target: Value) -> Value:
        """The first position of all whose coordinate is at least `target`."""
        return self._bisected(self.first, self.last, target)

    def is_short_and_regular(self, most: int) -> Value:
        """Whether it has up to `most` entries, and seems to be the last segment moved on by one.

        Such are a stencil's rows. Branches on their coordinates go as they did the last time.
        """
        b = self.builder
        end, previous = (self.at(b.op("max", b.sub(p, 1), 0)) for p in (self.last, self.first))
        is_short = b.op("le", b.sub(self.last, self.first), most)
        return b.select(is_short, b.op("eq", b.sub(end, previous), 1), b.truth(False))

    def scan(self, target: Value) -> Value:
        """What `find` gives, found one entry at a time."""
        b = self.builder

        def is_before(position: Value) -> Value:
            inside, coordinate = self.peek(position)
            return b.op("and", inside, b.op("lt", coordinate, target))

        return b.while_([self.first], is_before, lambda position: [b.add(position, 1)])[0]

    def _bisected(self, low: Value, high: Value, target: Value) -> Value:
        """A binary search. Its steps depend only on the length, so its branch is predictable."""
        b = self.builder

        def halve(low: Value, length: Value) -> list[Value]:
            half = b.op("shr", length, 1)
            before = b.op("lt", self.at(b.add(low, half)), target)
            return [b.select(before, b.add(low, b.sub(length, half)), low), half]

        with b.at(housekeeping="search"):
            found, _ = b.while_([low, b.sub(high, low)], lambda _, n: b.op("gt", n, 0), halve)
        return named(found, f"p{self.tensor}")


class ReversedSegment(Segment):
    """A segment that is read from its end. Its coordinates are negated, so that they still rise."""

    def is_short_and_regular(self, most: int) -> Value:
        return self.builder.truth(False)  # the place before its first may lie outside the array

    def mirrored(self, boundary: Value) -> Value:
        """The place between two entries that is as far from the other end."""
        return self.builder.sub(self.builder.add(self.first, self.last), boundary)

    def at(self, position: Value) -> Value:
        return self._negated(self.mirrored(self.builder.add(position, 1)))

    def peek(self, position: Value) -> tuple[Value, Value]:
        b = self.builder
        inside = b.op("lt", position, self.last)
        return inside, self._negated(b.select(inside, self.mirrored(b.add(position, 1)), 0))

    def _negated(self, position: Value) -> Value:
        return self.builder.sub(0, super().at(position))


@record
class SegmentIterator:
    """Walks a segment for a loop. It stores the coordinate `stride * index + offset`.

    `has_runs` says that equal coordinates must be taken together.
    """

    segment: Segment
    offset: Value
    stride: int
    has_runs: bool

    def stored(self, index: Value) -> Value:
        """The coordinate that the level stores for this value of the index."""
        b = self.segment.builder
        return b.add(b.mul(index, self.stride), self.offset)

    def index(self, stored: Value) -> Value:
        """The first value of the index that is not before this stored coordinate."""
        b = self.segment.builder
        return b.op("div", b.add(b.sub(stored, self.offset), self.stride - 1), self.stride)

    def after(self, position: Value, index: Value, hit: Value) -> Value:
        """The position past this index's entries, if it has any."""
        b = self.segment.builder
        if self.has_runs:
            return self.segment.run_end(position, self.stored(index))
        return b.add(position, b.cast(hit, INDEX))


def emit_merge(
    b: Builder,
    bounds: Values,
    iterators: Sequence[SegmentIterator],
    conditions: Values,
    presence: Presence,
    initial: Values,
    body: Callable[[Value, list[Values], Values], Values],
    **attrs: Any,
) -> Values:
    """`body(coordinate, places, carried)` gets a (position, hit, end) for each iterator."""
    operands, arguments = [*bounds], [Value(INDEX)]
    for it in iterators:
        operands += [it.segment.coordinates, it.segment.first, it.segment.last, it.offset]
        arguments += [Value(INDEX), Value(BOOL), Value(INDEX)]
    count = 3 * len(iterators)

    def region(coordinate: Value, *values: Value) -> Values:
        return body(coordinate, [values[n : n + 3] for n in range(0, count, 3)], values[count:])

    block, types = b.region([*arguments, *initial], region), [value.type for value in initial]
    attrs["iterators"] = tuple((it.segment.tensor, it.stride, it.has_runs) for it in iterators)
    op = b.emit("merge", [*operands, *conditions, *initial], types, [block], **attrs)
    op.attrs["presence"] = presence
    return [named(result, value.name) for result, value in zip(op.results, initial)]


class MergeIterator(NamedTuple):
    """One iterator of a `merge`: its attributes, its operands, then its arguments in the body."""

    tensor: str
    stride: int
    has_runs: bool
    coordinates: Value
    first: Value
    last: Value
    offset: Value
    position: Value
    hit: Value
    end: Value

    @property
    def is_plain(self) -> bool:
        """Whether each stored coordinate is the merge's own, and comes once."""
        return self.stride == 1 and self.offset.constant == 0 and not self.has_runs

    def segment(self, rewriter: Rewriter) -> Segment:
        """Its segment, in the function that a pass is building."""
        arrays = rewriter.all_new([self.coordinates, self.first, self.last])
        return Segment(rewriter.builder, self.tensor, *arrays)


class MergeOp:
    """Gives names to the parts of a `merge` operation, and answers questions on its formula."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.body = op.blocks[0]
        self.presence: Presence = op.attrs["presence"]
        self.lower, self.upper, *operands = op.operands
        self.coordinate, *arguments = self.body.arguments
        self.iterators = [
            MergeIterator(*traits, *operands[4 * n : 4 * n + 4], *arguments[3 * n : 3 * n + 3])
            for n, traits in enumerate(op.attrs["iterators"])
        ]
        self.conditions = operands[4 * len(self.iterators) : len(operands) - len(op.results)]
        self.initial, self.carried = initial_values(op), carried_arguments(op)

    def resume(self, firsts: Values, initial: Values) -> None:
        """Changes the operation to start from other positions, and with other carried values."""
        operands = self.op.operands
        operands[3 : 2 + 4 * len(self.iterators) : 4] = firsts
        operands[len(operands) - len(initial) :] = initial

    def holds(self, rewriter: Rewriter, hits: Values) -> Value:
        """Builds the formula on each iterator's hit, in the function that a pass is building."""
        leaves = [*hits, *rewriter.all_new(self.conditions)]
        return fold_presence(self.presence, leaves, rewriter.builder.combine)

    def may_hold(self, present: Collection[MergeIterator]) -> bool:
        """Can the formula hold where only these iterators have entries?"""
        conditions = [condition.constant != 0 for condition in self.conditions]
        return is_satisfied(self.presence, [it in present for it in self.iterators] + conditions)

    def must_hold(self, present: Collection[MergeIterator]) -> bool:
        """Does the formula hold wherever these iterators have entries, whatever the conditions?"""
        conditions = [bool(condition.constant) for condition in self.conditions]
        return is_satisfied(self.presence, [it in present for it in self.iterators] + conditions)

    def is_needed(self, iterator: MergeIterator) -> bool:
        """Does the formula fail without its entry, as for a factor of a product?"""
        return not self.may_hold([other for other in self.iterators if other is not iterator])

    def is_enough(self, iterator: MergeIterator) -> bool:
        """Is its entry alone sure to satisfy the formula, as for a term of a sum?"""
        return self.must_hold([iterator])

    @property
    def needed(self) -> list[int]:
        """The numbers of the iterators that are needed."""
        return [number for number, it in enumerate(self.iterators) if self.is_needed(it)]

    @property
    def is_union(self) -> bool:
        """Does the formula hold wherever any iterator has an entry?"""
        return all(map(self.is_enough, self.iterators))
