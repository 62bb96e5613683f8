"""Gathers with one plain load for each lane, which is quicker than a gather instruction.

    j = crd[p : p+4]; v = x[j]     =>     v = assemble(x[crd[p]], ..., x[crd[p + 3]])

Each lane's subscript is loaded again as a scalar, since taking it out of a vector is slow.

A row's last step fills a vector with other entries, whose results are dropped. So no branch has to
guess where in a vector the row ends. For a row of 3 entries on 4 lanes, they are:

    overlapping the row before:     (p - 1)    p        p + 1     p + 2
    or repeating its last entry:     p         p + 1    p + 2    (p + 2)

The first is quicker, and the second reads nothing that the loop would not.
"""

from collections.abc import Sequence
from itertools import pairwise

from sparsenb.analysis.lanes import Uniformity, subscripts_of
from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Block, Op, Value
from sparsenb.ir.opcodes import ELEMENTWISE
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import leading_coordinate, position_read, uncast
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

    def overlapping(self, start: Value, end: Value, carried: Values) -> Values:
        """Builds the iterations from `start` to `end`, in the last lanes of a vector."""
        b = self.builder
        first = b.sub(end, self.width)
        is_wanted = self.lanes_that_are("ge", b.sub(start, first))
        return [b.select(is_wanted, *pair) for pair in zip(self.body(first, carried), carried)]

    def repeating(self, start: Value, end: Value, carried: Values, has_masks: bool) -> Values:
        """Builds them in the first lanes, and masks off the others, which repeat the last one.

        Without `has_masks`, even neighbouring elements are then loaded one by one.
        """
        b = self.builder
        last = b.sub(b.sub(end, start), 1)
        self.mask = self.unconditional = self.lanes_that_are("le", last)
        self.offsets = [self.offsets[0], *(b.op("min", last, lane) for lane in self.offsets[1:])]
        self.loads_vectors = has_masks
        return self.body(start, carried)

    def lanes_that_are(self, comparison: str, number: Value) -> Value:
        """The mask of the lanes whose own number compares so with `number`."""
        b, counter = self.builder, I64 if self.lanes.widest == 8 else I32
        limit = broadcast(b, b.cast(number, counter), self.width)
        return b.op(comparison, iota(b, self.width, counter), limit)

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
        """Tests each lane of a subscript as a scalar. The gather needs those scalars anyway."""
        if not self.has_scalars(*op.operands) or _tests_floats(op.operands[0]):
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


def may_overlap_rows(lanes: Uniformity, read_only: set[Value]) -> bool:
    """Whether a loop runs over a whole row, and its body is harmless on the entries before it.

    Rows must be taken in order, or those entries would be fetched for nothing.
    """
    read, (position, *_) = leading_coordinate(lanes.loop), lanes.body.arguments
    bounds = [position_read(bound) for bound in lanes.loop.operands[:2]]
    if not (read and bounds[0] and bounds[1]) or bounds[0].operands[1].op:
        return False

    def is_safe(subscript: Value) -> bool:
        return subscript is position or uncast(subscript) is read or not lanes.varies(subscript)

    def is_harmless(op: Op) -> bool:
        if op.name == "load" and position in op.operands and op.operands[0] not in read_only:
            return False  # such as a worker's own row, which has no neighbour
        if op.name == "assert":  # only a coordinate's check, which holds of any sound row
            test = op.operands[0].op if len(op.operands) == 1 else None
            return bool(test and test.name == "below" and uncast(test.operands[0]) is read)
        return op.name != "load" or all(map(is_safe, subscripts_of(op)))

    return all(not op.blocks and is_harmless(op) for op in lanes.ops)


def _tests_floats(truth: Value) -> bool:
    operands = truth.op.operands if truth.op and truth.type.element.kind == "b" else []
    return any(value.type.element.kind == "f" or _tests_floats(value) for value in operands)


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
