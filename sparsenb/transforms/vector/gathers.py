"""Gathers with one plain load for each lane, which is quicker than a gather instruction.

    j = crd[p : p+4]; v = x[j]     =>     v = assemble(x[crd[p]], ..., x[crd[p + 3]])

Each lane's subscript is loaded again as a scalar, since taking it out of a vector is slow.

Lanes past the end of a row repeat its last entry, and are then masked off. So they read nothing
that the loop would not, and no branch has to guess where in a vector the row ends:

    a row of 3 entries, on 4 lanes:      p    p + 1    p + 2    p + 2
"""

from collections.abc import Sequence
from itertools import pairwise

from sparsenb.analysis.lanes import Uniformity, subscripts_of
from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Block, Op, Value
from sparsenb.ir.opcodes import ELEMENTWISE
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import I32, I64
from sparsenb.transforms.vector.widen import Widener, broadcast, iota


class ScalarGatherWidener(Widener):
    """Builds one vector's iterations, with a scalar load for each lane of a gather."""

    def __init__(
        self, outer: Rewriter, lanes: Uniformity, width: int, mask: Value | None = None
    ) -> None:
        super().__init__(outer, lanes, width, mask)
        self.offsets = [self.builder.constant(lane) for lane in range(width)]
        self.unconditional = self.mask
        self.loads_vectors = True
        self.known: list[dict[Value, Value]] = [{} for _ in range(width)]

    def end_at(self, last: Value, has_masks: bool) -> None:
        """Masks off the lanes after number `last`, which repeat that one.

        Without `has_masks`, even neighbouring elements are then loaded one by one.
        """
        b, width, counter = self.builder, self.width, I64 if self.lanes.widest == 8 else I32
        limit = broadcast(b, b.cast(last, counter), width)
        self.mask = self.unconditional = b.op("le", iota(b, width, counter), limit)
        self.offsets = [self.offsets[0], *(b.op("min", last, lane) for lane in self.offsets[1:])]
        self.loads_vectors = has_masks

    def inline(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        outside = self.known  # what a block computes ends with it
        self.known = [dict(known) for known in outside]
        results = super().inline(block, arguments)
        self.known = outside
        return results

    def access(self, op: Op) -> Sequence[Value]:
        is_vector = self.loads_vectors and self.lanes.is_contiguous(subscripts_of(op))
        if op.name == "store" or is_vector or not self.has_scalars(op.result):
            return super().access(op)
        lanes = [self.in_lane(op.result, lane) for lane in range(self.width)]
        return self.builder.emit("assemble", lanes, [self.type_of(op.result)]).results

    def vector_assert(self, op: Op) -> Sequence[Value]:
        """Tests each lane as a scalar. The gather needs those scalars anyway."""
        if not self.has_scalars(*op.operands):
            return super().vector_assert(op)
        for lane in range(self.width):
            self.builder.emit("assert", [self.in_lane(v, lane) for v in op.operands], **op.attrs)
        return []

    def has_scalars(self, *olds: Value) -> bool:
        return self.mask is self.unconditional and all(map(self.can_recompute, olds))

    def can_recompute(self, old: Value, depth: int = 8) -> bool:
        """Is it a short computation on the loop's variable, and on arrays that do not change?"""
        if not self.lanes.varies(old) or old in self.lanes.strides:
            return True
        if not old.op or not depth or old.op.name not in ELEMENTWISE | {"load"}:
            return False
        written = (op.operands[1] for op in self.lanes.ops if op.name == "store")
        if old.op.name == "load" and old.op.operands[0] in written:
            return False
        return all(self.can_recompute(value, depth - 1) for value in old.op.operands)

    def in_lane(self, old: Value, lane: int) -> Value:
        """Recomputes a value as a scalar, for one lane."""
        b, known = self.builder, self.known[lane]
        if not self.lanes.varies(old):
            return self.new(old)
        if old in known:
            return known[old]
        if old in self.lanes.strides:
            offset = b.cast(self.offsets[lane], old.type.element)
            known[old] = b.add(self.new(old), b.mul(offset, self.lanes.strides[old]))
        else:
            assert old.op
            operands = [self.in_lane(value, lane) for value in old.op.operands]
            known[old] = b.emit(old.op.name, operands, [old.type]).result
        return known[old]


def have_even_lengths(b: Builder, positions: Value) -> Value:
    """Whether rows seem to be as long as their neighbours, so that a branch learns where they end.

    It looks at three rows in each of two places, which do not depend on how threads share them.
    """
    size = b.dim(positions)

    def are_alike(first: Value) -> Value:
        starts = [b.load(positions, b.add(first, row)) for row in range(4)]
        one, two, three = (b.sub(end, start) for start, end in pairwise(starts))
        return b.op("and", b.op("eq", one, two), b.op("eq", two, three))

    def sampled() -> Values:
        places = (b.op("shr", b.mul(size, share), 10) for share in (379, 631))  # off a grid's edges
        return [b.combine("or", [are_alike(place) for place in places])]

    return b.if_(b.op("gt", size, 16), sampled, lambda: [b.truth(True)])[0]
