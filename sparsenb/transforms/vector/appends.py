"""Turns a loop that appends a row's entries into a merge of that row alone, which lanes can take.

    for p in a..b, carrying n:                merge j over crd[a:b], carrying n:
      j = crd[p]                       =>       if keep(j): C[n] = ...; n += 1
      if keep(j): C[n] = ...; n += 1

As a `for` it must run in order, since each entry goes after the last. A merge's body may append.
Most rows then take one step, where the scalar loop would mispredict its end, and often `keep`.
It mispredicts neither in a stencil's triangle, so short rows of that kind keep the scalar loop.
"""

from collections.abc import Sequence
from functools import partial

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.merge import MergeOp, Segment, SegmentIterator, emit_merge
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import is_picked_row, is_sparse_loop, leading_coordinate
from sparsenb.support.hardware import Hardware
from sparsenb.support.process import IMPORTING


def appends_to_merges(function: Function, hardware: Hardware) -> Function:
    if not hardware.has_shuffles or not any(map(_appends, function.walk())):
        return function
    return _AppendsToMerges(Builder(function.name), hardware).run(function)


def _appends(loop: Op) -> bool:
    """Whether this is a loop over a row's entries that stores only at the end of a result."""
    if not is_sparse_loop(loop) or len(loop.results) != 1 or not leading_coordinate(loop):
        return False
    stores = [op for op in loop.walk() if op.name == "store"]
    if is_picked_row(loop):  # lanes would fetch the rows after it, which nobody wants
        return False
    return bool(stores) and all(store.attrs.get("appends") for store in stores)


def _selects_by_coordinates(loop: Op) -> bool:
    """Whether the loop leaves some entries out, and loads nothing but coordinates to tell which."""
    deciding = {op.operands[0] for op in loop.blocks[0].walk() if op.name == "if"}
    for op in reversed(list(loop.blocks[0].walk())):
        if not deciding.isdisjoint(op.results):
            if op.blocks or (op.name == "load" and op.attrs.get("role") != "coordinates"):
                return False
            deciding.update(op.operands)
    return bool(deciding)


class _AppendsToMerges(Rewriter):
    def __init__(self, builder: Builder, hardware: Hardware) -> None:
        super().__init__(builder)
        self.hardware = hardware
        self.coordinates: dict[Op, Value] = {}  # what replaces each loop's load of one

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op in self.coordinates:
            return [self.builder.cast(self.coordinates[op], op.result.type.element)]
        if not _appends(op):
            return super().rewrite(op)
        with IMPORTING:  # many kernels have no merge
            from sparsenb.transforms.vector.merge_body import as_wide_body

        b, read = self.builder, leading_coordinate(op)
        assert read
        first, last = self.all_new(op.operands[:2])
        segment = Segment(b, read.origin.tensor, self.new(read.operands[0]), first, last)
        as_merge = partial(self.as_merge, op, read, segment)
        as_merge()  # only to see whether its body can go on lanes
        wide = as_wide_body(MergeOp(b.block.ops.pop()), self.hardware)
        if not (wide and wide.needs_no_masks()):
            return super().rewrite(op)
        if not _selects_by_coordinates(op):
            return as_merge()
        is_foreseen = segment.is_short_and_regular(self.hardware.tuning.foreseen_max_trips)
        return b.if_(is_foreseen, lambda: self.copy(op).results, as_merge)

    def as_merge(self, loop: Op, read: Op, segment: Segment) -> Values:
        b, initial = self.builder, self.all_new(loop.operands[3:])

        def body(coordinate: Value, places: list[Values], carried: Values) -> Values:
            self.coordinates[read] = coordinate
            following = self.inline(loop.blocks[0], [places[0][0], *carried])
            del self.coordinates[read]
            return following

        bounds = [b.constant(0), b.constant(2**63 - 1)]
        iterator = SegmentIterator(segment, b.constant(0), 1, False)
        return emit_merge(b, bounds, [iterator], [], 0, initial, body, **loop.attrs)
