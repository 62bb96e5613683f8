"""Runs a merge's body on all the lanes of a step at once.

    C[n] = (a[p] if has_a else 0) + ...   =>   C[n : n + k] = expand(a[p : ], has_a) + ...
    n += 1                                     n += k

`as_wide_body` says whether a body can, and `MergeWidener` rewrites it.
"""

from collections.abc import Iterator, Sequence
from itertools import batched

from sparsenb.analysis.lanes import Uniformity, subscripts_of
from sparsenb.analysis.reductions import Reduction, recognize
from sparsenb.ir.builder import Values
from sparsenb.ir.core import Op, Value, users
from sparsenb.ir.merge import MergeIterator, MergeOp
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.places import has_places
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import INDEX, Vector
from sparsenb.support.hardware import Hardware
from sparsenb.support.records import record
from sparsenb.transforms.loops.prefetch import prefetch_stream
from sparsenb.transforms.vector import lane_moves as moves
from sparsenb.transforms.vector.lane_moves import width_of
from sparsenb.transforms.vector.merge_steps import LaneGroup
from sparsenb.transforms.vector.widen import Widener


@record
class WideBody:
    """What widening needs to know about a merge's body.

    `reductions` has the operator of each carried value, or None for a counter: a value that goes
    up by one for each entry that the body appends.
    """

    lanes: Uniformity
    reductions: list[str | None]
    positions: dict[Value, MergeIterator]  # the subscripts at which it reads an iterator's values
    counters: set[Value]  # each counter, before and after its increment
    checks: set[Op]  # on counters. They are left out, as the loop tests for room before each step.

    def may_overrun(self, access: Op) -> bool:
        """Is it a load of an iterator's values, or a store at the end of the result so far?"""
        if access.name == "load":
            return access.operands[-1] in self.positions
        return access.operands[-1] in self.counters and bool(access.attrs.get("appends"))

    def picks_element(self, access: Op) -> bool:
        """Is it `x[j]`, at every `j` of a product? Then `x[0]` exists, for idle lanes to read.

        In a union, gathering one lane at a time would cost all that the lanes gain.
        """
        merge = MergeOp(self.lanes.loop)
        is_pick = access.name == "load" and access.operands[1:] == [merge.coordinate]
        return is_pick and access in merge.body.ops and bool(merge.needed)

    def needs_no_masks(self) -> bool:
        """Whether each access that differs between lanes is of one of those kinds."""
        accesses = (op for op in self.lanes.ops if op.name in ("load", "store"))
        varying = (op for op in accesses if self.lanes.varies(*subscripts_of(op)))
        return all(self.may_overrun(op) or self.picks_element(op) for op in varying)


def as_wide_body(merge: MergeOp, hardware: Hardware) -> WideBody | None:
    """None if the body needs more of its iterators than their values, or cannot run on lanes."""
    lanes, uses = Uniformity(merge.op), users(merge.body)
    if lanes.obstacle() or any(op.name in LOOPS for op in lanes.ops):
        return None
    checks = _counter_checks(merge)
    uses = {value: [use for use in own if use not in checks] for value, own in uses.items()}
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
    wide = WideBody(lanes, reductions, positions, counters, checks)
    # Without AVX-512, a masked access takes a branch for each lane.
    return wide if hardware.has_packing or wide.needs_no_masks() else None


def _counter_checks(merge: MergeOp) -> set[Op]:
    """The assertions that a counter is still inside the result, with their comparisons."""
    asserts = (op for op in merge.body.walk() if op.name == "assert")
    pairs = ((op, test) for op in asserts if (test := op.operands[0].op) and test.name == "lt")
    own = (pair for pair in pairs if pair[1].operands[0] in merge.carried)
    return {op for pair in own for op in pair if op.origin.housekeeping == "check"}


def _reads_values(use: Op, positions: dict[Value, MergeIterator]) -> bool:
    """Does this use of a position only load a value, or make another position?"""
    return use.name == "load" or not positions.keys().isdisjoint(use.results)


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
            elif use.name == "yield" or appends:
                following = []
            else:
                return set()
            pending += [new for new in following if new not in values]
            values.update(following)
    return values if increments == 1 else set()


def _is_zero_or_one(value: Value) -> bool:
    is_flag = value.op and value.op.name == "cast" and value.op.operands[0].type.element.kind == "b"
    return value.constant == 1 or bool(is_flag)


class MergeWidener(Widener):
    """Widens a merge's body: it expands each operand's values, and compresses what it appends.

    Counters stay single numbers.
    """

    def __init__(
        self, outer: Rewriter, merge: MergeOp, wide: WideBody, group: LaneGroup, hardware: Hardware
    ) -> None:
        super().__init__(outer, wide.lanes, width_of(group.active), group.active)
        self.wide = wide
        self.group = group
        self.hardware = hardware
        self.expanded: dict[Value, Value] = {}  # each vector that is zero outside a mask, and that
        self.sources = dict(zip(merge.iterators, group.sources))
        self.mapping.update({it.hit: source.hit for it, source in self.sources.items()})

    def rewrite(self, op: Op) -> Sequence[Value]:
        b, counters = self.builder, self.wide.counters
        if op in self.wide.checks or (op.results and op.results[0] in self.wide.positions):
            return []
        if op.name == "load" and op.operands[-1] in self.wide.positions:
            return [self.load_values(op)]
        if not self.hardware.has_packing and self.wide.picks_element(op):
            array, places = (
                self.new(op.operands[0]),
                b.select(self.mask, self.vector(op.operands[1]), 0),
            )
            operands = [array, self.everyone, places, b.constant(0)]
            return b.emit("gather", operands, [self.type_of(op.result)]).results
        if op.name == "store" and op.operands[-1] in counters:
            return self.append(self.vector(op.operands[0]), *self.all_new(op.operands[1:]))
        if op.name == "add" and op.result in counters:
            flag = op.operands[1].op.operands if op.operands[1].op else []
            counted = b.combine("and", [self.mask, *map(self.vector, flag)])
            return [b.add(self.new(op.operands[0]), moves.count_lanes(b, counted))]
        if op.name == "select" and self.fills_with_zero(op):
            return [self.new(op.operands[1])]
        return super().rewrite(op)

    def append(self, value: Value, array: Value, position: Value) -> Values:
        b, mask = self.builder, self.mask
        is_packed = mask is self.group.active and self.group.is_packed
        if self.hardware.has_packing and not is_packed:
            value = moves.compress(b, value, mask)
            mask = moves.first_lanes(b, moves.count_lanes(b, mask), self.width)
        prefetch_stream(b, self.hardware.tuning, array, position, self.width)
        if self.hardware.has_packing or is_packed:
            mask = mask if self.hardware.has_packing else self.everyone
            return b.emit("masked_store", [value, array, mask, position]).results
        for lanes, own, start in self.in_registers(array, mask, position):
            packed = moves.compress(b, moves.shuffle(b, value, lanes), own)
            b.emit("masked_store", [packed, array, b.constant(True, own.type), start])
        return []

    def load_values(self, load: Op) -> Value:
        b, source = self.builder, self.sources[self.wide.positions[load.operands[-1]]]
        array, mask = self.new(load.operands[0]), source.block.taken if source.block else source.hit
        type = Vector(load.result.type.element, width_of(mask))
        prefetch_stream(b, self.hardware.tuning, array, source.position, width_of(mask))
        if self.hardware.has_packing:
            operands = [array, mask, source.position]
            loaded = b.emit("masked_load", operands, [type], packed=not source.block).result
        elif source.block:
            loaded = moves.load_whole(b, array, source.position, self.width)
        else:
            parts = self.in_registers(array, mask, source.position)
            wholes = ((moves.load_whole(b, array, at, len(lanes)), own) for lanes, own, at in parts)
            loaded = moves.joined(b, [moves.expand(b, *whole) for whole in wholes])
        if not source.block:
            self.expanded[loaded] = mask
        if not source.places:
            return loaded
        registers = batched(range(self.width), self.register_lanes(array), strict=False)
        places = (moves.shuffle(b, source.places, lanes) for lanes in registers)
        return moves.joined(b, [moves.permute(b, loaded, own) for own in places])

    def register_lanes(self, array: Value) -> int:
        """How many of an array's elements fit a register. Complex ones take one for each part."""
        element = array.type.element
        bits = 8 * element.dtype.itemsize >> (element.kind == "c")
        return self.hardware.vector_bits // max(bits, 32)  # narrow ones are widened to be moved

    def in_registers(
        self, array: Value, mask: Value, position: Value
    ) -> Iterator[tuple[range, Value, Value]]:
        """Cuts a packed access into registers: each one's lanes, mask and position."""
        b, each = self.builder, self.register_lanes(array)
        for start in range(0, self.width, each):
            own = moves.part_of_mask(b, mask, range(start, start + each))
            yield range(start, start + each), own, position
            position = b.add(position, moves.count_lanes(b, own))

    def fills_with_zero(self, select: Op) -> bool:
        """Is it `value if hit else 0`? Expanding has already put zeros there."""
        condition, value, fill = self.all_new(select.operands)
        is_zero = fill.constant is not None and not any(fill.constant.tobytes())
        return is_zero and self.expanded.get(value) is condition

    def is_wide(self, old: Value) -> bool:
        return old not in self.wide.counters and super().is_wide(old)

    def either(self, op: Op, number: int, condition: Value, then: Value, otherwise: Value) -> Value:
        if op.results[number] not in self.wide.counters:
            return super().either(op, number, condition, then, otherwise)
        # The side that counts has counted only its own lanes, and the other has added nothing.
        return self.builder.op("max", then, otherwise)
