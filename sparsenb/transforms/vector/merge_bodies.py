"""Runs a merge's body on a piece of the merged lanes: on all at once if it can, or one by one."""

from collections.abc import Sequence

from sparsenb.analysis.merges import LaneMerge
from sparsenb.ir.builder import Values
from sparsenb.ir.core import Op, Value
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import INDEX, Vector
from sparsenb.support.hardware import Tuning
from sparsenb.transforms.loops.prefetch import prefetch_stream
from sparsenb.transforms.vector.masks import bits_of, count, first_lanes, low_bits
from sparsenb.transforms.vector.merge_steps import Piece
from sparsenb.transforms.vector.sorting_network import HALF, compress, permute, pick, width_of
from sparsenb.transforms.vector.widen import Widener


def one_by_one(rewriter: Rewriter, merge: LaneMerge, piece: Piece, carried: Values) -> Values:
    """The body stays as it is, but no longer has to compare coordinates to find its next one."""
    b = rewriter.builder
    vectors = [piece.coordinates, *(source.places for source in piece.sources if source.places)]
    hits = [bits_of(b, source.hit) for source in piece.sources]

    def entry(lane: Value, *values: Value) -> Values:
        lanes, carried = values[: len(vectors)], values[len(vectors) :]
        firsts = (b.emit("extract", [v], [v.type.element], lane=0).result for v in lanes)
        coordinate, *places = (b.cast(first, INDEX) for first in firsts)
        before = low_bits(b, lane)
        for walker, source, bits in zip(merge.walkers, piece.sources, hits):
            earlier = b.cast(b.op("popcount", b.op("and", bits, before)), INDEX)
            position = b.add(source.position, places.pop(0) if source.places else earlier)
            hit = b.op("ne", b.op("and", bits, b.add(before, 1)), 0)
            rewriter.mapping.update({walker.position: position, walker.hit: hit})
        results = rewriter.inline(merge.lanes.body, [coordinate, *carried])
        return [*(pick(b, vector, [*range(1, HALF), 0]) for vector in lanes), *results]

    results = b.for_(0, count(b, piece.active), entry, [*vectors, *carried], brief=True)
    return results[len(vectors) :]


def all_at_once(
    rewriter: Rewriter, merge: LaneMerge, piece: Piece, carried: Values, tuning: Tuning
) -> Values:
    b, coordinates = rewriter.builder, rewriter.builder.cast(piece.coordinates, INDEX)
    results = _Body(rewriter, merge, piece, tuning).inline(
        merge.lanes.body, [coordinates, *carried]
    )
    return [
        b.select(piece.active, new, old) if kind else new
        for kind, new, old in zip(merge.kinds, results, carried)
    ]


class _Body(Widener):
    """Spreads each operand's values over the lanes that have it, and packs what is appended.

    Counters stay single numbers.
    """

    def __init__(self, outer: Rewriter, merge: LaneMerge, piece: Piece, tuning: Tuning) -> None:
        self.tuning = tuning
        super().__init__(outer, merge.lanes, width_of(piece.active), piece.active)
        self.merge = merge
        self.piece = piece
        self.sources = dict(zip(merge.walkers, piece.sources))
        self.mapping.update({walker.hit: source.hit for walker, source in self.sources.items()})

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
        prefetch_stream(b, self.tuning, array, position, self.width)
        return b.emit("masked_store", [value, array, mask, position]).results

    def values(self, load: Op) -> Value:
        b, source = self.builder, self.sources[self.merge.positions[load.operands[-1]]]
        mask = source.block.taken if source.block else source.hit
        operands = [self.new(load.operands[0]), mask, source.position]
        type = Vector(load.result.type.element, width_of(mask))
        prefetch_stream(b, self.tuning, operands[0], source.position, width_of(mask))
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
