"""Replays a merge: its steps are recorded for one row, and read back for the rows that repeat it.

    A  2 6 7        coordinate   2  3  6  7         for k in 0..4:
    B  3 7          place in A   0  -  1  2    =>     C[n + k] = A[a + place in A[k]] + ...
                    place in B   -  0  -  1

No step of that loop waits for another, so it can go on lanes, with any number of operands.
"""

from collections.abc import Mapping, Sequence

from sparsenb.ir.builder import Values
from sparsenb.ir.core import Op, Value
from sparsenb.ir.merge import MergeOp, SegmentIterator, emit_merge
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import INDEX
from sparsenb.support.hardware import Tuning
from sparsenb.transforms.replay.patterns import Memo, Replacements, ResultRow, RowPattern
from sparsenb.transforms.replay.shifts import Matrix, Shifts, matrix_of

_STAGGER = 24  # elements between a trace's columns, so that they fall in different cache sets
_WORTH_RECORDING = 3  # rows that will follow


class MergedRow(RowPattern):
    """A merge of whole rows that appends an entry at each of its coordinates, or counts them."""

    def __init__(self, merge: MergeOp, matrices: Sequence[Matrix], tuning: Tuning) -> None:
        self.op, self.merge, self.inspected = merge.op, merge, matrices
        self.column_size = tuning.replay_max_length * len(matrices) + _STAGGER
        self.memo_size = self.column(1 + 2 * len(matrices))

    def column(self, number: int) -> int:
        """Where a column of the trace starts: coordinates, then each operand's places and hits."""
        return Memo.HEAD + number * self.column_size

    @staticmethod
    def match(op: Op, row: Value, tuning: Tuning) -> MergedRow | None:
        if op.name != "merge" or len(op.results) != 1:
            return None
        merge, matrices = MergeOp(op), []
        for it in merge.iterators:
            matrix = matrix_of(it.coordinates, [it.first, it.last], row)
            if not matrix or not it.is_plain:
                return None
            matrices.append(matrix)
        (count,), step = merge.carried, merge.body.terminator.operands[0].op
        counts = step and step.name == "add" and step.operands[0] is count
        if not (step and counts and step.operands[1].constant == 1):
            return None
        ops = list(merge.body.walk())
        appends = all(op.attrs.get("appends") for op in ops if op.name == "store")
        is_fixed = all(condition.constant is not None for condition in merge.conditions)
        is_flat = not any(op.name in LOOPS for op in ops)
        is_sparse = is_fixed and not merge.may_hold([])
        return MergedRow(merge, matrices, tuning) if appends and is_flat and is_sparse else None

    def shift(self, rewriter: Rewriter, row: Value, shifts: Mapping[Matrix, Shifts]) -> Value:
        b, (first, *others) = rewriter.builder, (shifts[each][row] for each in self.inspected)
        for other in others:
            first = b.select(b.op("eq", first, other), first, -1)
        return first

    def fill(self, rewriter: Rewriter, row: ResultRow) -> Replacements:
        b, memo, follows = rewriter.builder, row.memo, row.follows()

        def resumed() -> Values:
            return [memo[Memo.LENGTH], b.add(memo[Memo.DISTANCE], row.shifts[row.number])]

        def recorded() -> Values:
            return [self.record(rewriter, memo), b.constant(0)]

        def replayed() -> Values:
            length, distance = b.if_(follows, resumed, recorded)
            memo[Memo.DISTANCE] = distance
            row.remember(length)
            return [_Replay(rewriter, self, memo).loop(length, distance)]

        def starts_run() -> Values:
            ahead = [row.shifts[b.add(row.number, 1 + n)] for n in range(_WORTH_RECORDING)]
            return [b.op("ge", b.combine("or", ahead), 0)]

        (pays,) = b.if_(follows, lambda: [follows], starts_run)
        return {self.op: lambda: b.if_(pays, replayed, lambda: self.plain_copy(rewriter))}

    def record(self, rewriter: Rewriter, memo: Memo) -> Value:
        """Writes the row's trace, and returns its length. It visits every operand's entries."""
        b, merge = rewriter.builder, self.merge
        segments = [it.segment(rewriter) for it in merge.iterators]

        def note(coordinate: Value, places: list[Values], carried: Values) -> Values:
            (step,), notes, hits = carried, [coordinate], [hit for _, hit, _ in places]
            for segment, (position, hit, _) in zip(segments, places):
                notes += [b.select(hit, b.sub(position, segment.first), 0), b.cast(hit, INDEX)]
            for number, value in enumerate(notes):
                memo[b.add(step, self.column(number))] = value
            return [b.add(step, b.cast(merge.holds(rewriter, hits), INDEX))]

        zero, bounds = b.constant(0), rewriter.all_new([merge.lower, merge.upper])
        iterators = [SegmentIterator(segment, zero, 1, False) for segment in segments]
        union = "or", tuple(range(len(segments)))
        return emit_merge(b, bounds, iterators, [], union, [zero], note, brief=True)[0]


class _Replay(Rewriter):
    """Copies a merge's body into a loop over its trace."""

    def __init__(self, outer: Rewriter, pattern: MergedRow, memo: Memo) -> None:
        super().__init__(outer.builder)
        self.mapping, self.pattern, self.memo = outer.mapping, pattern, memo
        self.guarded = {(it.hit, it.position) for it in pattern.merge.iterators}

    def loop(self, length: Value, distance: Value) -> Value:
        """Returns the position after the row's entries."""
        b, merge = self.builder, self.pattern.merge
        start = self.new(merge.initial[0])

        def body(step: Value) -> None:
            def noted(number: int) -> Value:
                return self.memo[b.add(step, self.pattern.column(number))]

            arguments = [b.add(noted(0), distance)]
            for number, it in enumerate(merge.iterators):
                position = b.add(self.new(it.first), noted(1 + 2 * number))
                hit = b.truth(True) if merge.is_needed(it) else b.op("ne", noted(2 + 2 * number), 0)
                arguments += [position, hit, b.add(position, b.cast(hit, INDEX))]
            self.inline(merge.body, [*arguments, b.add(start, step)])

        b.for_(0, length, body, name="step", independent=True, brief=True)
        return b.add(start, length)

    def rewrite(self, op: Op) -> Sequence[Value]:
        # An absent entry has the place 0, which is safe to read as it is.
        if op.name == "select" and tuple(op.operands[:2]) in self.guarded:
            return [self.new(op.operands[1])]
        return super().rewrite(op)
