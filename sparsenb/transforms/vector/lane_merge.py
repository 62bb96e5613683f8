"""Runs a guarded merge on vector lanes, many coordinates in each step.

`matching` or `ordering` lays a step's coordinates out on lanes, and the body runs there: an
operand's values are spread over the lanes that have it, and what the body appends is packed.
"""

from collections.abc import Sequence

from sparsenb.analysis.merges import LaneMerge
from sparsenb.ir.builder import Values
from sparsenb.ir.core import Op, Value
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import INDEX, Vector
from sparsenb.transforms.vector.masks import count, first_lanes
from sparsenb.transforms.vector.matching import common, tallied, tallied_in_common
from sparsenb.transforms.vector.merge_steps import Layout, Piece, Step, Unread
from sparsenb.transforms.vector.ordering import in_order
from sparsenb.transforms.vector.prefetch import stream
from sparsenb.transforms.vector.sorting_network import HALF, LANES, compress, permute, width_of
from sparsenb.transforms.vector.widen import Widener, horizontal

_SKEW = 16  # past this ratio of lengths, skipping ahead beats reading everything


def merge_reason(merge: LaneMerge) -> str:
    how = "sorts" if _layout(merge) is in_order else "matches"
    unless = ", unless their lengths are so unequal that skipping ahead is quicker"
    return (
        f"It {how} {LANES} coordinates of each operand at a time on vector lanes"
        f"{unless if merge.loop.attrs['needs'] else ''}."
    )


def merge_on_lanes(rewriter: Rewriter, merge: LaneMerge, has_matching: bool) -> Values:
    """What replaces the loop's results. Only those that the body carries are of any use."""
    b = rewriter.builder
    lengths = [b.sub(rewriter.new(w.last), rewriter.new(w.first)) for w in merge.walkers]
    needed = [lengths[number] for number in merge.loop.attrs["needs"]]
    is_even = b.truth(True)
    if needed:
        limit = b.mul(b.add(b.combine("min", needed), 2), _SKEW)
        is_even = b.op("le", b.combine("add", lengths), limit)
    carried = b.if_(
        is_even,
        lambda: _Loop(rewriter, merge, has_matching).build(),
        lambda: rewriter.copy(merge.loop).results[len(lengths) : len(merge.loop.operands)],
    )
    return [*lengths, *carried]


def _layout(merge: LaneMerge) -> Layout:
    is_product = len(merge.loop.attrs["needs"]) == len(merge.walkers)
    # In a product everyone has each coordinate, so there is no need to ask who does.
    asked = {walker.hit for walker in merge.walkers if not is_product} | merge.positions.keys()
    asks = any(op.name == "store" or asked.intersection(op.operands) for op in merge.lanes.ops)
    only_counts = not asks and not any(merge.kinds)
    if is_product:
        return tallied_in_common if only_counts else common
    return tallied if only_counts else in_order


class _Loop:
    def __init__(self, rewriter: Rewriter, merge: LaneMerge, has_matching: bool) -> None:
        self.rewriter = rewriter
        self.has_matching = has_matching
        self.builder = rewriter.builder
        self.merge = merge
        self.lasts = [rewriter.new(walker.last) for walker in merge.walkers]

    def build(self) -> Values:
        b, kinds, loop = self.builder, self.merge.kinds, self.merge.loop
        initial = self.rewriter.all_new(loop.operands)
        firsts, totals = initial[: len(self.lasts)], initial[len(self.lasts) :]
        partials = [
            b.identity(kind, Vector(total.type.element, HALF)) if kind else total
            for kind, total in zip(kinds, totals)
        ]
        results = b.while_([*firsts, *partials], self.goes_on, self.step, label=loop.label)
        return [
            b.op(kind, total, horizontal(b, kind, result)) if kind else result
            for kind, total, result in zip(kinds, totals, results[len(firsts) :])
        ]

    def goes_on(self, *positions: Value) -> Value:
        """One test of the lengths left is one branch to mispredict, not one for each operand."""
        b, needs = self.builder, self.merge.loop.attrs["needs"]
        left = [b.sub(last, position) for position, last in zip(positions, self.lasts)]
        remains = b.combine("min", [left[n] for n in needs]) if needs else b.combine("or", left)
        return b.op("gt", remains, 0)

    def step(self, *values: Value) -> Values:
        b, operands = self.builder, []
        for walker, position, last in zip(self.merge.walkers, values, self.lasts):
            array = self.rewriter.new(walker.coordinates)
            operands.append(Unread(array, position, b.sub(last, position)))
        step = Step(b, operands, self.run, self.has_matching)
        results = _layout(self.merge)(step, values[len(operands) :])
        following = [b.add(unread.position, length) for unread, length in zip(operands, results)]
        return [*following, *results[len(operands) :]]

    def run(self, piece: Piece, carried: Values) -> Values:
        return _Body(self.rewriter, self.merge, piece).run_on(carried)


class _Body(Widener):
    """The body on one piece of the merged lanes. Counters stay single numbers."""

    def __init__(self, outer: Rewriter, merge: LaneMerge, piece: Piece) -> None:
        super().__init__(outer, merge.lanes, width_of(piece.active), piece.active)
        self.merge = merge
        self.piece = piece
        self.sources = dict(zip(merge.walkers, piece.sources))
        self.mapping.update({walker.hit: source.hit for walker, source in self.sources.items()})

    def run_on(self, carried: Values) -> list[Value]:
        coordinates = self.builder.cast(self.piece.coordinates, INDEX)
        results = self.inline(self.lanes.body, [coordinates, *carried])
        return [
            self.builder.select(self.piece.active, new, old) if kind else new
            for kind, new, old in zip(self.merge.kinds, results, carried)
        ]

    def rewrite(self, op: Op) -> Sequence[Value]:
        b, counters = self.builder, self.merge.counters
        if op.results and op.results[0] in self.merge.positions:
            return []
        if op.name == "load" and op.operands[-1] in self.merge.positions:
            return [self.values(op)]
        if op.name == "store" and op.operands[-1] in counters:
            return self.append(self.vector(op.operands[0]), *self.all_new(op.operands[1:]))
        if op.name == "add" and op.result in counters:
            flag = op.operands[1].op.operands if op.operands[1].op else []
            counted = b.combine("and", [self.mask, *map(self.vector, flag)])
            return [b.add(self.new(op.operands[0]), count(b, counted))]
        if op.name == "and" and all(value is self.mask for value in self.all_new(op.operands)):
            return [self.mask]
        if op.name == "if" and self.new(op.operands[0]) is self.mask:  # every active lane takes it
            self.inline(op.blocks[0], [])
            return self.like(op.blocks[0].terminator.operands, op.results)
        if op.name == "select" and self.fills_with_zero(op):
            return [self.new(op.operands[1])]
        return super().rewrite(op)

    def append(self, value: Value, array: Value, position: Value) -> Values:
        b, mask = self.builder, self.mask
        if mask is not self.piece.active:
            value, mask = compress(b, value, mask), first_lanes(b, count(b, mask), self.width)
        stream(b, array, position, self.width)
        return b.emit("masked_store", [value, array, mask, position]).results

    def values(self, load: Op) -> Value:
        b, source = self.builder, self.sources[self.merge.positions[load.operands[-1]]]
        mask = source.block.taken if source.block else source.hit
        operands = [self.new(load.operands[0]), mask, source.position]
        type = Vector(load.result.type.element, width_of(mask))
        stream(b, operands[0], source.position, width_of(mask))
        loaded = b.emit("masked_load", operands, [type], packed=not source.block).result
        return permute(b, loaded, source.places) if source.places else loaded

    def fills_with_zero(self, select: Op) -> bool:
        """Is it `value if hit else 0`? The load has already put zeros there."""
        condition, value, fill = self.all_new(select.operands)
        is_load = value.op is not None and value.op.name == "masked_load"
        is_zero = fill.constant is not None and not any(fill.constant.tobytes())
        return bool(value.op and is_load and is_zero and value.op.operands[1] is condition)

    def is_wide(self, old: Value) -> bool:
        return old not in self.merge.counters and super().is_wide(old)

    def either(self, op: Op, number: int, condition: Value, then: Value, otherwise: Value) -> Value:
        if op.results[number] not in self.merge.counters:
            return super().either(op, number, condition, then, otherwise)
        # The side that counts has counted only its own lanes, and the other has added nothing.
        return self.builder.op("max", then, otherwise)
