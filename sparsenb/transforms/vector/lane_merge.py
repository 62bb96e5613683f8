"""Lowers a `merge` to a loop on vector lanes, which takes many coordinates in each step.

    merge i over a, b where a or b:       while a or b has coordinates left:
        C[n] = a[i] + b[i]          =>        unite a block of each, on lanes
        n += 1                                C[n : n + k] = expand(a) + expand(b); n += k

`merge_steps` lays each step's coordinates out on lanes. This file chooses the kind of step, builds
the loop around it, and runs the body: on all lanes at once if `merge_body` can, or else one by one.
"""

from collections.abc import Callable
from functools import partial

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Value, users
from sparsenb.ir.merge import MergeOp, fold_presence
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import INDEX, Vector
from sparsenb.support.hardware import Hardware
from sparsenb.transforms.vector import lane_moves as moves
from sparsenb.transforms.vector import matching_steps as matching
from sparsenb.transforms.vector.merge_body import MergeWidener, WideBody, as_wide_body
from sparsenb.transforms.vector.merge_steps import LaneGroup, MergeStep, Remainder, body_lanes, take
from sparsenb.transforms.vector.overrun import safe_limits
from sparsenb.transforms.vector.sorting_steps import unite, unite_least
from sparsenb.transforms.vector.widen import broadcast, horizontal


def suits_lanes(merge: MergeOp, hardware: Hardware) -> bool:
    """Can lanes take this plain merge? Without AVX-512, they pay only if its body is wide too."""
    is_alone = len(merge.iterators) == 1  # then no coordinates are compared, so any width will do
    if not (hardware.has_shuffles and (is_alone or merge.op.attrs.get("narrow"))):
        return False
    return (hardware.has_packing and not is_alone) or as_wide_body(merge, hardware) is not None


def goes_on(b: Builder, merge: MergeOp, lasts: Values, positions: Values) -> Value:
    """Are coordinates left? It makes one test, so that there is one branch to mispredict."""
    left = [b.sub(last, position) for position, last in zip(positions, lasts)]
    needed = [left[number] for number in merge.needed]
    return b.op("gt", b.combine("min", needed) if needed else b.combine("or", left), 0)


class LaneMerge:
    """Builds the loop for a merge that `suits_lanes`. Registers may have 128 to 1,024 bits."""

    def __init__(
        self, rewriter: Rewriter, function: Function, merge: MergeOp, hardware: Hardware
    ) -> None:
        self.rewriter = rewriter
        self.builder = rewriter.builder
        self.merge = merge
        self.hardware = hardware
        self.lanes = hardware.vector_bits // 32
        self.lasts = [rewriter.new(it.last) for it in merge.iterators]
        self.is_intersection = len(merge.needed) == len(merge.iterators)
        # A step finds an intersection or a union. Any other formula is then tested on its lanes.
        self.is_exact = merge.must_hold(merge.iterators) if self.is_intersection else merge.is_union
        self.wide = as_wide_body(merge, hardware)
        self.function = function
        # With masks it can go up to an array's end, unless it must make sure that there is room.
        self.finishes = hardware.has_packing and not (self.wide and self.wide.checks)
        self.body_lanes = body_lanes(hardware)
        self.kind_of_step = self.choose_step()
        if self.kind_of_step is take:
            self.lanes = self.body_lanes
        # Whether it is quicker even than branches that are never mispredicted
        sorts_many = self.kind_of_step is unite or (
            self.kind_of_step is unite_least and len(self.lasts) > 2
        )
        self.beats_branches = self.lanes > 4 and not sorts_many

    def choose_step(self) -> Callable[[MergeStep, Values], Values]:
        if len(self.lasts) == 1:
            return take
        if self.only_counts():
            return matching.intersect_to_count if self.is_intersection else matching.unite_to_count
        if self.hardware.has_packing:
            return matching.intersect if self.is_intersection else unite
        return matching.intersect_in_place if self.is_intersection else unite_least

    def only_counts(self) -> bool:
        """Does the body need neither its coordinates in order, nor to know whose they are?"""
        if not self.wide or any(self.wide.reductions):
            return False
        hits = [] if self.is_intersection else [it.hit for it in self.merge.iterators]
        asked, ops = {*hits, *self.wide.positions}, self.merge.body.walk()
        asks = any(op.name == "store" or asked.intersection(op.operands) for op in ops)
        return not asks and (self.is_exact or self.is_intersection)

    def reason(self) -> str:
        if self.kind_of_step is take:
            return f"It appends up to {self.lanes} entries at a time, on vector lanes."
        how = "sorts" if self.kind_of_step in (unite, unite_least) else "matches"
        unless = ", unless their lengths are so unequal that skipping ahead is quicker"
        return (
            f"It {how} {self.lanes} coordinates of each operand at a time on vector lanes"
            f"{unless if self.merge.needed else ''}."
            f"{'' if self.wide else ' Its body then takes them one by one.'}"
        )

    def loop(self, state: Values) -> Values:
        """Takes and gives each position, then each total. Unless it `finishes`, it may stop early.

        Each lane keeps partial results of its own, which are combined at the end.
        """
        b, count = self.builder, len(self.lasts)
        # `unite` goes through a register for each operand, and any other step through one.
        reach = self.lanes * (count if self.kind_of_step is unite else 1)
        limits = {}
        if self.wide and not self.finishes:
            limits = safe_limits(self.rewriter, self.function, self.merge, self.wide, reach)

        def test(*state: Value) -> Value:
            is_safe = (b.op("le", state[number], limit) for number, limit in limits.items())
            return b.combine("and", [goes_on(b, self.merge, self.lasts, state), *is_safe])

        firsts, totals = state[:count], state[count:]
        kinds = self.wide.reductions if self.wide else [None] * len(totals)
        partials = [
            b.identity(kind, Vector(total.type.element, self.body_lanes)) if kind else total
            for kind, total in zip(kinds, totals)
        ]
        results = b.while_([*firsts, *partials], test, self.step, label=self.merge.op.label)
        return results[:count] + [
            b.op(kind, total, horizontal(b, kind, result)) if kind else result
            for kind, total, result in zip(kinds, totals, results[count:])
        ]

    def step(self, *values: Value) -> Values:
        b, operands = self.builder, []
        for iterator, position, last in zip(self.merge.iterators, values, self.lasts):
            array = self.rewriter.new(iterator.coordinates)
            operands.append(Remainder(array, position, b.sub(last, position)))
        run_body = partial(self.all_at_once, self.wide) if self.wide else self.one_by_one
        step = MergeStep(b, operands, run_body, self.lanes, self.hardware)
        results = self.kind_of_step(step, values[len(operands) :])
        following = [b.add(rest.position, length) for rest, length in zip(operands, results)]
        return [*following, *results[len(operands) :]]

    def one_by_one(self, group: LaneGroup, carried: Values) -> Values:
        """Runs the scalar body on each active lane in turn."""
        b, merge, uses = self.builder, self.merge, users(self.merge.body)
        vectors = [group.coordinates, *(source.places for source in group.sources if source.places)]
        hits = [moves.bits_of(b, source.hit) for source in group.sources]

        def run_lane(lane: Value, *values: Value) -> Values:
            lanes, carried = values[: len(vectors)], values[len(vectors) :]
            firsts = (b.emit("extract", [v], [v.type.element], lane=0).result for v in lanes)
            coordinate, *places = (b.cast(first, INDEX) for first in firsts)
            before, arguments = moves.low_bits(b, lane), []
            for iterator, source, bits in zip(merge.iterators, group.sources, hits):
                earlier = b.cast(b.op("popcount", b.op("and", bits, before)), INDEX)
                position = b.add(source.position, places.pop(0) if source.places else earlier)
                hit = b.op("ne", b.op("and", bits, b.add(before, 1)), 0)
                end = b.add(position, b.cast(hit, INDEX)) if iterator.end in uses else position
                arguments += [position, hit, end]
            holds = b.truth(True) if self.is_exact else merge.holds(self.rewriter, arguments[1::3])
            body = partial(self.rewriter.inline, merge.body, [coordinate, *arguments, *carried])
            results = b.if_(holds, body, lambda: carried)
            rotation = [*range(1, self.body_lanes), 0]
            return [*(moves.shuffle(b, vector, rotation) for vector in lanes), *results]

        count = moves.count_lanes(b, group.active)
        return b.for_(0, count, run_lane, [*vectors, *carried], brief=True)[len(vectors) :]

    def all_at_once(self, wide: WideBody, group: LaneGroup, carried: Values) -> Values:
        """Runs the body once, on all the lanes where the presence formula holds."""
        b, merge = self.builder, self.merge
        widener = MergeWidener(self.rewriter, merge, wide, group, self.hardware)
        widener.mapping[merge.coordinate] = b.cast(group.coordinates, INDEX)
        widener.mapping.update(zip(merge.carried, carried))
        mask = group.active
        if self.is_exact:
            results = widener.inline(merge.body, [])
        else:
            conditions = (broadcast(b, widener.new(c), widener.width) for c in merge.conditions)
            leaves = [*(source.hit for source in group.sources), *conditions]
            mask = b.op("and", mask, fold_presence(merge.presence, leaves, b.combine))
            results = widener.masked_block(mask, merge.body, merge.carried)
            # Where no lane is left, `under` may give zeros. A counter must not go back to those.
            triples = zip(wide.reductions, results, carried)
            results = [new if kind else b.op("max", new, old) for kind, new, old in triples]
        triples = zip(wide.reductions, results, carried)
        return [b.select(mask, new, old) if kind else new for kind, new, old in triples]
