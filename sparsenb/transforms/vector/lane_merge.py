"""Lowers a `merge` to a loop on vector lanes, which takes many coordinates in each step.

    merge i over a, b where a or b:       while a or b has coordinates left:
        C[n] = a[i] + b[i]          =>        unite a block of each, on lanes
        n += 1                                C[n : n + k] = expand(a) + expand(b); n += k

`merge_steps` lays each step's coordinates out on lanes. This file chooses the kind of step, builds
the loop around it, and runs the body: on all lanes at once if it can, or else one lane at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sparsenb.analysis.lanes import Uniformity, subscripts_of
from sparsenb.analysis.reductions import Reduction, recognize
from sparsenb.ir.builder import Values
from sparsenb.ir.core import Op, Value, users
from sparsenb.ir.merge import MergeIterator, MergeOp, fold_presence
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.places import has_places
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import INDEX, Vector
from sparsenb.support.hardware import Hardware, Tuning
from sparsenb.transforms.loops.prefetch import prefetch_stream
from sparsenb.transforms.vector import merge_steps as steps
from sparsenb.transforms.vector.merge_steps import LaneGroup, MergeStep, Remainder, width_of
from sparsenb.transforms.vector.widen import Widener, broadcast, horizontal

_MAX_ITERATORS = 4  # a sorted key has two bits to say whose coordinate it is


def suits_lanes(merge: MergeOp) -> bool:
    """Is it an innermost merge of a few plain segments, which lanes would make faster?"""
    iterators = merge.iterators
    is_plain = all(i.stride == 1 and i.offset.constant == 0 and not i.has_runs for i in iterators)
    if not (is_plain and merge.op.attrs.get("narrow") and 2 <= len(iterators) <= _MAX_ITERATORS):
        return False
    if merge.may_hold([]) or any(op.name in ("while", "merge") for op in merge.body.walk()):
        return False
    # Lanes read all of every segment. The scalar loop drops an iterator that nothing asks about,
    # and can skip most of `A * B + C * D`, in which no one length says when that would pay.
    leaves = [{it} for it in iterators] + [set() for _ in merge.conditions]
    in_formula = fold_presence(merge.presence, leaves, lambda _, parts: set().union(*parts))
    used = users(merge.body).keys()
    if any(it not in in_formula and used.isdisjoint([it.position, it.hit]) for it in iterators):
        return False
    return any(map(merge.is_needed, iterators)) or all(map(merge.is_enough, iterators))


class LaneMerge:
    """Builds the loop for a merge that `suits_lanes`. Registers may have 128 to 1,024 bits."""

    def __init__(self, rewriter: Rewriter, merge: MergeOp, hardware: Hardware) -> None:
        self.rewriter = rewriter
        self.builder = rewriter.builder
        self.merge = merge
        self.hardware = hardware
        self.lanes = hardware.vector_bits // 32
        self.lasts = [rewriter.new(it.last) for it in merge.iterators]
        self.needed = [n for n, it in enumerate(merge.iterators) if merge.is_needed(it)]
        self.is_intersection = len(self.needed) == len(merge.iterators)
        # A step finds an intersection or a union. Any other formula is then tested on its lanes.
        if self.is_intersection:
            self.is_exact = merge.must_hold(merge.iterators)
        else:
            self.is_exact = all(map(merge.is_enough, merge.iterators))
        self.wide = _as_wide_body(merge)
        self.kind_of_step = self.choose_step()

    def choose_step(self) -> Callable[[MergeStep, Values], Values]:
        if self.only_counts():
            return steps.intersect_to_count if self.is_intersection else steps.unite_to_count
        return steps.intersect if self.is_intersection else steps.unite

    def only_counts(self) -> bool:
        """Does the body need neither its coordinates in order, nor to know whose they are?"""
        if not self.wide or any(self.wide.reductions):
            return False
        hits = [] if self.is_intersection else [it.hit for it in self.merge.iterators]
        asked, ops = {*hits, *self.wide.positions}, self.merge.body.walk()
        asks = any(op.name == "store" or asked.intersection(op.operands) for op in ops)
        return not asks and (self.is_exact or self.is_intersection)

    def reason(self) -> str:
        how = "sorts" if self.kind_of_step is steps.unite else "matches"
        unless = ", unless their lengths are so unequal that skipping ahead is quicker"
        return (
            f"It {how} {self.lanes} coordinates of each operand at a time on vector lanes"
            f"{unless if self.needed else ''}."
            f"{'' if self.wide else ' Its body then takes them one by one.'}"
        )

    def build(self) -> Values:
        """The merge's results. For very unequal lengths, a copy of it is left to become scalar."""
        b, new = self.builder, self.rewriter.new
        if not self.needed:
            return self.loop()
        lengths = [b.sub(new(it.last), new(it.first)) for it in self.merge.iterators]
        shortest = b.combine("min", [lengths[number] for number in self.needed])
        limit = b.mul(b.add(shortest, 2), self.hardware.tuning.merge_max_skew)
        is_even = b.op("le", b.combine("add", lengths), limit)
        return b.if_(is_even, self.loop, lambda: self.rewriter.copy(self.merge.op).results)

    def loop(self) -> Values:
        """Each lane keeps partial results of its own, which are combined at the end."""
        b, totals = self.builder, self.rewriter.all_new(self.merge.initial)
        firsts = [self.rewriter.new(it.first) for it in self.merge.iterators]
        kinds = self.wide.reductions if self.wide else [None] * len(totals)
        partials = [
            b.identity(kind, Vector(total.type.element, self.lanes // 2)) if kind else total
            for kind, total in zip(kinds, totals)
        ]
        results = b.while_([*firsts, *partials], self.goes_on, self.step, label=self.merge.op.label)
        return [
            b.op(kind, total, horizontal(b, kind, result)) if kind else result
            for kind, total, result in zip(kinds, totals, results[len(firsts) :])
        ]

    def goes_on(self, *positions: Value) -> Value:
        """Are coordinates left? It makes one test, so that there is one branch to mispredict."""
        b = self.builder
        left = [b.sub(last, position) for position, last in zip(positions, self.lasts)]
        needed = [left[number] for number in self.needed]
        return b.op("gt", b.combine("min", needed) if needed else b.combine("or", left), 0)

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
        hits = [steps.bits_of(b, source.hit) for source in group.sources]

        def run_lane(lane: Value, *values: Value) -> Values:
            lanes, carried = values[: len(vectors)], values[len(vectors) :]
            firsts = (b.emit("extract", [v], [v.type.element], lane=0).result for v in lanes)
            coordinate, *places = (b.cast(first, INDEX) for first in firsts)
            before, arguments = steps.low_bits(b, lane), []
            for iterator, source, bits in zip(merge.iterators, group.sources, hits):
                earlier = b.cast(b.op("popcount", b.op("and", bits, before)), INDEX)
                position = b.add(source.position, places.pop(0) if source.places else earlier)
                hit = b.op("ne", b.op("and", bits, b.add(before, 1)), 0)
                end = b.add(position, b.cast(hit, INDEX)) if iterator.end in uses else position
                arguments += [position, hit, end]
            holds = b.truth(True)
            if not self.is_exact:
                leaves = [*arguments[1::3], *self.rewriter.all_new(merge.conditions)]
                holds = fold_presence(merge.presence, leaves, b.combine)
            body = partial(self.rewriter.inline, merge.body, [coordinate, *arguments, *carried])
            results = b.if_(holds, body, lambda: carried)
            rotation = [*range(1, self.lanes // 2), 0]
            return [*(steps.shuffle(b, vector, rotation) for vector in lanes), *results]

        count = steps.count_lanes(b, group.active)
        return b.for_(0, count, run_lane, [*vectors, *carried], brief=True)[len(vectors) :]

    def all_at_once(self, wide: WideBody, group: LaneGroup, carried: Values) -> Values:
        """Runs the body once, on all the lanes where the presence formula holds."""
        b, merge = self.builder, self.merge
        widener = _MergeWidener(self.rewriter, merge, wide, group, self.hardware.tuning)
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


# Which bodies can run on all lanes at once


@dataclass(frozen=True)
class WideBody:
    """What widening needs to know about a merge's body.

    `reductions` has the operator of each carried value, or None for a counter: a value that goes
    up by one for each entry that the body appends.
    """

    lanes: Uniformity
    reductions: list[str | None]
    positions: dict[Value, MergeIterator]  # the subscripts at which it reads an iterator's values
    counters: set[Value]  # each counter, before and after its increment


def _as_wide_body(merge: MergeOp) -> WideBody | None:
    """None if the body needs more of its iterators than their values, or cannot run on lanes."""
    lanes, uses = Uniformity(merge.op), users(merge.body)
    if lanes.obstacle() or any(op.name in LOOPS for op in lanes.ops):
        return None
    positions = {it.position: it for it in merge.iterators}
    for op in lanes.ops:  # where there is no entry, a load goes to position 0 and is ignored
        if op.name == "select" and op.operands[1] in positions:
            positions[op.result] = positions[op.operands[1]]
    readers = (use for position in positions for use in uses.get(position, ()))
    if not all(_reads_values(use, positions) for use in readers):
        return None
    reductions: list[str | None] = []
    counters: set[Value] = set()
    for carried, verdict in zip(merge.carried, recognize(merge.op)):
        if counter := _as_counter(carried, merge.op, uses):
            reductions.append(None)
            counters |= counter
        elif (
            isinstance(verdict, Reduction) and not verdict.needs_order and not has_places(merge.op)
        ):
            reductions.append(verdict.kind)
        else:
            return None
    # Each coordinate comes once, so the lanes may scatter to an array that it subscripts.
    stores = (op for op in lanes.ops if op.name == "store")
    scatters = (store for store in stores if counters.isdisjoint(subscripts_of(store)))
    collides = any(merge.op.attrs["index"] not in store.attrs["indices"] for store in scatters)
    if collides or any(it.end in uses for it in merge.iterators):
        return None
    return WideBody(lanes, reductions, positions, counters)


def _reads_values(use: Op, positions: dict[Value, MergeIterator]) -> bool:
    """Does this use of a position only load a value, or make another position?"""
    if use.name == "load":
        return _can_pack(use.result)
    return not positions.keys().isdisjoint(use.results)


def _as_counter(carried: Value, loop: Op, uses: dict[Value, list[Op]]) -> set[Value]:
    """A counter's values before and after its one increment, or nothing if it is not a counter."""
    values, increments, pending = {carried}, 0, [carried]
    parents = {block.terminator: op for op in loop.walk() for block in op.blocks}
    while pending and carried.type == INDEX:
        value = pending.pop()
        for use in uses.get(value, ()):
            appends = use.name == "store" and value is carried is use.operands[-1]
            if use.name == "add" and use.operands[0] is value and _is_zero_or_one(use.operands[1]):
                increments += 1
                following = [use.result]
            elif use.name == "yield" and parents[use] is not loop:
                following = [parents[use].results[use.operands.index(value)]]
            elif use.name == "yield" or (appends and _can_pack(use.operands[0])):
                following = []
            else:
                return set()
            pending += [new for new in following if new not in values]
            values.update(following)
    return values if increments == 1 else set()


def _is_zero_or_one(value: Value) -> bool:
    is_flag = value.op and value.op.name == "cast" and value.op.operands[0].type.element.kind == "b"
    return value.constant == 1 or bool(is_flag)


def _can_pack(value: Value) -> bool:
    """Can processors compress and expand lanes of its type? They need 32 bits or more."""
    return value.type.element.dtype.itemsize >= 4


class _MergeWidener(Widener):
    """Widens a merge's body: it expands each operand's values, and compresses what it appends.

    Counters stay single numbers.
    """

    def __init__(
        self, outer: Rewriter, merge: MergeOp, wide: WideBody, group: LaneGroup, tuning: Tuning
    ) -> None:
        super().__init__(outer, wide.lanes, width_of(group.active), group.active)
        self.wide = wide
        self.group = group
        self.tuning = tuning
        self.sources = dict(zip(merge.iterators, group.sources))
        self.mapping.update({it.hit: source.hit for it, source in self.sources.items()})

    def rewrite(self, op: Op) -> Sequence[Value]:
        b, counters = self.builder, self.wide.counters
        if op.results and op.results[0] in self.wide.positions:
            return []
        if op.name == "load" and op.operands[-1] in self.wide.positions:
            return [self.load_values(op)]
        if op.name == "store" and op.operands[-1] in counters:
            return self.append(self.vector(op.operands[0]), *self.all_new(op.operands[1:]))
        if op.name == "add" and op.result in counters:
            flag = op.operands[1].op.operands if op.operands[1].op else []
            counted = b.combine("and", [self.mask, *map(self.vector, flag)])
            return [b.add(self.new(op.operands[0]), steps.count_lanes(b, counted))]
        if op.name == "select" and self.fills_with_zero(op):
            return [self.new(op.operands[1])]
        return super().rewrite(op)

    def append(self, value: Value, array: Value, position: Value) -> Values:
        b, mask = self.builder, self.mask
        if mask is not self.group.active:
            value = steps.compress(b, value, mask)
            mask = steps.first_lanes(b, steps.count_lanes(b, mask), self.width)
        prefetch_stream(b, self.tuning, array, position, self.width)
        return b.emit("masked_store", [value, array, mask, position]).results

    def load_values(self, load: Op) -> Value:
        b, source = self.builder, self.sources[self.wide.positions[load.operands[-1]]]
        mask = source.block.taken if source.block else source.hit
        operands = [self.new(load.operands[0]), mask, source.position]
        type = Vector(load.result.type.element, width_of(mask))
        prefetch_stream(b, self.tuning, operands[0], source.position, width_of(mask))
        loaded = b.emit("masked_load", operands, [type], packed=not source.block).result
        return steps.permute(b, loaded, source.places) if source.places else loaded

    def fills_with_zero(self, select: Op) -> bool:
        """Is it `value if hit else 0`? The masked load has already put zeros there."""
        condition, value, fill = self.all_new(select.operands)
        is_load = value.op is not None and value.op.name == "masked_load"
        is_zero = fill.constant is not None and not any(fill.constant.tobytes())
        return bool(value.op and is_load and is_zero and value.op.operands[1] is condition)

    def is_wide(self, old: Value) -> bool:
        return old not in self.wide.counters and super().is_wide(old)

    def either(self, op: Op, number: int, condition: Value, then: Value, otherwise: Value) -> Value:
        if op.results[number] not in self.wide.counters:
            return super().either(op, number, condition, then, otherwise)
        # The side that counts has counted only its own lanes, and the other has added nothing.
        return self.builder.op("max", then, otherwise)
