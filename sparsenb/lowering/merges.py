"""Lowers each `merge` to a scalar `while` loop.

    while true:
        i = the next coordinate at which the presence formula can hold
        each iterator skips ahead to i, and notes whether it has an entry there
        if the formula holds: the body

The next coordinate comes from the formula: `and` waits for the later of two iterators' heads, and
`or` takes the earlier.
"""

from collections.abc import Sequence
from functools import partial

from sparsenb.ir.builder import Builder, Values, named
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.merge import (
    MergeIterator,
    MergeOp,
    ReversedSegment,
    Segment,
    SegmentIterator,
    fold_presence,
)
from sparsenb.ir.rewriter import Rewriter
from sparsenb.transforms.cleanup.dead_code import remove_dead_code
from sparsenb.transforms.cleanup.simplify import simplify


def lower_merges(function: Function) -> Function:
    """The loops keep the merges' labels, and are marked {guarded} for the views."""
    if not any(op.name == "merge" for op in function.walk()):
        return function
    lowered = _MergeToWhile(Builder(function.name)).run(function)
    remove_dead_code(lowered)
    return lowered


def as_scf(function: Function) -> Function:
    """The function as users read it. MLIR has no `merge`, so those are lowered and tidied."""
    lowered = lower_merges(function)
    return function if lowered is function else simplify(lowered)


class _MergeToWhile(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        return _ScalarLoop(self, MergeOp(op)).build() if op.name == "merge" else super().rewrite(op)


class _ScalarLoop:
    """It carries the `floor` (the least coordinate left), each position, then the body's values."""

    def __init__(self, rewriter: Rewriter, merge: MergeOp) -> None:
        self.rewriter = rewriter
        self.builder = rewriter.builder
        self.merge = merge
        self.name = merge.coordinate.name
        self.upper = rewriter.new(merge.upper)
        self.conditions = rewriter.all_new(merge.conditions)
        self.iterators = list(map(self.iterator, merge.iterators))
        # The loop stops at every entry of such an iterator, so it never has to skip ahead.
        self.leads = [abs(it.stride) == 1 and merge.is_enough(it) for it in merge.iterators]

    def iterator(self, old: MergeIterator) -> SegmentIterator:
        *segment, offset = self.rewriter.all_new([old.coordinates, old.first, old.last, old.offset])
        kind = Segment if old.stride > 0 else ReversedSegment
        offset = offset if old.stride > 0 else self.builder.sub(0, offset)
        return SegmentIterator(
            kind(self.builder, old.tensor, *segment), offset, abs(old.stride), old.has_runs
        )

    def build(self) -> Values:
        merge, own = self.merge, ("iterators", "presence", "narrow")
        state = self.rewriter.all_new([merge.lower, *(it.first for it in merge.iterators)])
        initial = [*state, *self.rewriter.all_new(merge.initial)]
        attrs = {key: value for key, value in merge.op.attrs.items() if key not in own}
        results = self.builder.while_(initial, self.test, self.step, guarded=True, **attrs)
        return results[len(state) :]

    def test(self, floor: Value, *values: Value) -> Values:
        """Whether a coordinate is left; that coordinate; and each iterator's head."""
        b, heads = self.builder, []
        floor.name = f"next_{self.name}"
        for iterator, position in zip(self.iterators, values):
            position.name = f"p{iterator.segment.tensor}"
            inside, stored = iterator.segment.peek(position)
            head = b.select(inside, iterator.index(stored), self.upper)
            heads.append(named(head, f"{self.name}_{iterator.segment.tensor}"))
        coordinate = named(self.next_coordinate(heads, floor), self.name)
        return [b.op("lt", coordinate, self.upper), coordinate, *heads]

    def next_coordinate(self, heads: Values, floor: Value) -> Value:
        b = self.builder

        def join(operator: str, parts: list[Value]) -> Value:
            # No head is before the floor or after the upper bound.
            neutral = floor if operator == "and" else self.upper
            needed = [part for part in parts if part is not neutral] or [neutral]
            return b.combine("max" if operator == "and" else "min", needed)

        others = [b.select(condition, floor, self.upper) for condition in self.conditions]
        return fold_presence(self.merge.presence, [*heads, *others], join)

    def step(self, _: Value, *values: Value) -> Values:
        b, count = self.builder, len(self.iterators)
        positions, carried = values[:count], values[count : -count - 1]
        coordinate, heads = values[-count - 1], values[-count:]
        for value, old in zip(carried, self.merge.carried):
            named(value, old.name)
        places, following = [], []
        for iterator, leads, position, head in zip(self.iterators, self.leads, positions, heads):
            hit = b.op("eq", head, coordinate)
            if not leads:
                position = _skip_ahead(iterator, position, head, coordinate)
                hit = iterator.segment.holds(position, iterator.stored(coordinate))
            named(hit, f"has_{iterator.segment.tensor}")
            following.append(end := iterator.after(position, coordinate, hit))
            if isinstance(segment := iterator.segment, ReversedSegment):
                position, end = segment.mirrored(end), segment.mirrored(position)
            places += [position, hit, end]
        holds = b.truth(True) if all(self.leads) else self.merge.holds(self.rewriter, places[1::3])
        body = partial(self.rewriter.inline, self.merge.body, [coordinate, *places, *carried])
        results = b.if_(holds, body, lambda: carried)
        return [b.add(coordinate, 1), *following, *results]


def _skip_ahead(iterator: SegmentIterator, position: Value, head: Value, index: Value) -> Value:
    """The iterator's first position that is not before this index."""
    b, seek, target = iterator.segment.builder, iterator.segment.seek, iterator.stored(index)
    if iterator.stride > 1:
        return seek(position, target)
    lags = b.op("lt", head, index)
    return b.if_(lags, lambda: [seek(b.add(position, 1), target)], lambda: [position])[0]
