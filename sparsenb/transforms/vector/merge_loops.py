"""Gives a merge the loop that suits each of its rows.

    the rows                                the loop
    differ widely in length, in a product   skips ahead, as `lowering/merges.py` writes it
    repeat the last ones, as in a stencil   has a branch for each case, which the processor learns
    are irregular                           has no branch to mispredict: on lanes, if it can be

The last kind may stop early, and leave the rest of its row to one of the others. Wide lanes are
often quicker even than learned branches, and then take the regular rows too.
"""

from functools import partial

from sparsenb.ir.builder import Values
from sparsenb.ir.core import Function, Value, users
from sparsenb.ir.merge import MergeOp, Segment, fold_presence
from sparsenb.ir.opcodes import LIBRARY_MATH, LOOPS, PURE
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import INDEX
from sparsenb.support.hardware import Hardware
from sparsenb.transforms.vector.lane_merge import LaneMerge, goes_on
from sparsenb.transforms.vector.merge_body import as_wide_body
from sparsenb.transforms.vector.overrun import safe_limits

_END = 2**63 - 1  # the head of an iterator that has no entry left
_MAX_ITERATORS = 4  # on lanes, a sorted key has two bits to say whose coordinate it is
_HARMLESS = PURE - LIBRARY_MATH - {"div", "rem"} | {"load", "store", "yield"}  # to run in vain


def is_plain(merge: MergeOp) -> bool:
    """Is it an innermost merge of a few segments, which may as well read all their entries?"""
    iterators = merge.iterators
    if len(iterators) > _MAX_ITERATORS or not all(it.is_plain for it in iterators):
        return False
    if merge.op.attrs.get("brief"):  # it runs too little to repay compiling several loops
        return False
    if merge.may_hold([]) or any(op.name in ("while", "merge") for op in merge.body.walk()):
        return False
    # The general loop drops an iterator that nothing asks about. It can also skip most of
    # `A * B + C * D`, in which no one length says when that would pay.
    leaves = [{it} for it in iterators] + [set() for _ in merge.conditions]
    in_formula = fold_presence(merge.presence, leaves, lambda _, parts: set().union(*parts))
    used = users(merge.body).keys()
    if any(it not in in_formula and used.isdisjoint([it.position, it.hit]) for it in iterators):
        return False
    return bool(merge.needed) or merge.is_union


class MergeLoops:
    """Builds the loops for a plain merge. A *state* is each position, then each carried value."""

    def __init__(
        self, rewriter: Rewriter, function: Function, merge: MergeOp, hardware: Hardware
    ) -> None:
        self.rewriter = rewriter
        self.function = function
        self.builder = rewriter.builder
        self.merge = merge
        self.hardware = hardware
        self.segments = [it.segment(rewriter) for it in merge.iterators]
        self.lasts = [segment.last for segment in self.segments]
        self.count = len(self.segments)
        self.needed = merge.needed

    def build(self, on_lanes: LaneMerge | None) -> Values:
        """The merge's results."""
        b, merge, ops = self.builder, self.merge, list(self.merge.body.walk())
        state = self.rewriter.all_new([*(it.first for it in merge.iterators), *merge.initial])
        cases = 2 ** (self.count - len(self.needed))
        is_small = cases * len(ops) <= self.hardware.tuning.merge_max_case_ops
        has_cases = is_small and not any(op.name in LOOPS | LIBRARY_MATH for op in ops)
        if self.count == 1 and not on_lanes:
            return self.skipping(state)
        irregular = on_lanes.loop if on_lanes else self.branchless

        def read_everything() -> Values:
            if on_lanes and on_lanes.finishes:
                return on_lanes.loop(state)[self.count :]
            if not has_cases or (on_lanes and on_lanes.beats_branches):
                return self.finish(irregular(state))
            return self.by_cases(b.if_(self.is_regular(), lambda: state, lambda: irregular(state)))

        return b.if_(self.is_even(), read_everything, partial(self.skipping, state))

    def is_even(self) -> Value:
        """Whether reading every entry is quicker than skipping to the needed ones."""
        b = self.builder
        if not self.needed or self.count == 1:
            return b.truth(True)
        lengths = [b.sub(segment.last, segment.first) for segment in self.segments]
        shortest = b.combine("min", [lengths[number] for number in self.needed])
        limit = b.mul(b.add(shortest, 2), self.hardware.tuning.merge_max_skew)
        return b.op("le", b.combine("add", lengths), limit)

    def is_regular(self) -> Value:
        """Guesses whether the rows interleave as the last ones did.

        They do if each is the last one moved by the same distance, as in stencils and bands.
        """
        b = self.builder

        def moved(segment: Segment, before: Value, now: Value) -> Value:
            old, new = (segment.at(b.op("max", position, 0)) for position in (before, now))
            return b.sub(new, old)

        distances = [moved(s, b.sub(s.first, 1), b.sub(s.last, 1)) for s in self.segments]
        # Rows of different patterns often end alike, so one start is compared as well.
        one = self.segments[0]
        start, length = b.op("min", one.first, b.sub(one.last, 1)), b.sub(one.last, one.first)
        first, *others = *distances, moved(one, b.sub(start, length), start)
        return b.op("eq", b.combine("or", [b.op("xor", first, other) for other in others]), 0)

    def skipping(self, state: Values) -> Values:
        """A copy of the merge, which goes on from this state."""
        copy = self.rewriter.copy(self.merge.op)
        MergeOp(copy).resume(state[: self.count], state[self.count :])
        return copy.results

    def finish(self, state: Values) -> Values:
        """The same, behind one quick test, for a state that is most often the last."""
        b, carried = self.builder, state[self.count :]
        return b.if_(
            goes_on(b, self.merge, self.lasts, state),
            partial(self.skipping, state),
            lambda: carried,
        )

    def branchless(self, state: Values) -> Values:
        """Steps by arithmetic on comparisons, until some iterator ends. Returns the next state."""
        b, room = self.builder, self.room_to_speculate()

        def all_remain(*state: Value) -> Value:
            remain = [b.op("lt", p, s.last) for s, p in zip(self.segments, state)]
            return b.combine("and", remain + [b.op("le", state[-1], last) for last in room])

        def step(*state: Value) -> Values:
            heads = [segment.at(position) for segment, position in zip(self.segments, state)]
            hits = [
                b.op("le", head, b.combine("min", heads[:n] + heads[n + 1 :]))
                for n, head in enumerate(heads)
            ]
            return self.visit(b.combine("min", heads), hits, state, speculates=bool(room))

        return b.while_(state, all_remain, step, label=self.merge.op.label)

    def room_to_speculate(self) -> Values:
        """The last place to which the body may append before a match is known, if it may at all."""
        merge, names = self.merge, {op.name for op in self.merge.body.walk()}
        is_product = self.needed and merge.must_hold(merge.iterators)
        if not (is_product and "store" in names and names <= _HARMLESS):
            return []
        wide = as_wide_body(merge, self.hardware)
        if not (wide and wide.reductions == [None] and wide.needs_no_masks()):
            return []
        return [safe_limits(self.rewriter, self.function, merge, wide, 1)[self.count]]

    def by_cases(self, state: Values) -> Values:
        """Branches on who has the least head, into a copy of the body for each case."""
        b, count = self.builder, self.count

        def test(*values: Value) -> Values:
            least = b.combine("min", values[:count])
            waits_for = b.combine("max", [values[n] for n in self.needed] or [least])
            return [b.op("ne", waits_for, _END), least]

        def step(*values: Value) -> Values:
            heads, state, least = values[:count], values[count:-1], values[-1]

            def case(*known: bool) -> Values:
                if len(known) == count - 1 and not any(known):
                    return case(*known, True)
                if len(known) < count:
                    hit = b.op("eq", heads[len(known)], least)
                    return b.if_(hit, partial(case, *known, True), partial(case, *known, False))
                after = self.visit(least, list(map(b.truth, known)), state)
                moved = zip(known, self.segments, after, heads)
                return [*(self.head(s, p) if hit else old for hit, s, p, old in moved), *after]

            return case()

        heads = map(self.head, self.segments, state)
        return b.while_([*heads, *state], test, step, label=self.merge.op.label)[2 * count :]

    def head(self, segment: Segment, position: Value) -> Value:
        b, inside = self.builder, self.builder.op("lt", position, segment.last)
        return b.if_(inside, lambda: [segment.at(position)], lambda: [b.constant(_END)])[0]

    def visit(
        self, coordinate: Value, hits: Values, state: Values, speculates: bool = False
    ) -> Values:
        """Runs the body if the presence formula holds, and returns the next state.

        If it `speculates`, it runs the body anyway, and the next entry overwrites a wrong one.
        """
        b, merge, carried = self.builder, self.merge, state[self.count :]
        ends = [b.add(position, b.cast(hit, INDEX)) for position, hit in zip(state, hits)]
        places = [
            value
            for number, (position, hit, end) in enumerate(zip(state, hits, ends))
            for value in (position, b.truth(True) if number in self.needed else hit, end)
        ]
        holds = b.truth(True) if merge.is_union else merge.holds(self.rewriter, hits)
        body = partial(self.rewriter.inline, merge.body, [coordinate, *places, *carried])
        if speculates:
            return [*ends, b.select(holds, *body(), *carried)]
        return [*ends, *b.if_(holds, body, lambda: carried)]
