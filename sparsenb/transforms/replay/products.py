"""Replays a row of a matrix product, whose coordinates are those of the row before it, shifted.

    for k in row i of A:                        for k in row i of A:
      for j in row k of B:                        for j in row k of B:
        w[j] += ...; mark j              =>         w[j] += ...
    sort the marked j, and copy w[j] out        for j in row i - 1 of C: copy w[j + shift] out

Each element gets the same terms in the same order, and so keeps its bits.
"""

from collections.abc import Callable, Sequence
from functools import partial

from sparsenb.ir.builder import Values
from sparsenb.ir.core import Block, Op, Value
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import is_sparse_loop, leading_coordinate
from sparsenb.ir.types import INDEX
from sparsenb.support.hardware import Hardware
from sparsenb.transforms.loops.stretches import is_mark, scatter_in
from sparsenb.transforms.replay.shifts import (
    LENGTH,
    NEXT_ROW,
    Matrix,
    Row,
    RowPair,
    RowPattern,
    matrix_of,
    shift_if,
)


class ProductRow(RowPattern):
    """Two loops that add whole rows of one matrix to a workspace, as a row of another picks them.

    When they fill, `sort` is the operation that copies the workspace out.
    """

    def __init__(self, op: Op, matrices: Sequence[Matrix], sort: Op | None) -> None:
        self.op, self.matrices, self.sort = op, matrices, sort

    @staticmethod
    def match(op: Op, row: Value, around: Block) -> ProductRow | None:
        scatter = scatter_in(op) if is_sparse_loop(op) else None
        read = leading_coordinate(op) if scatter else None
        if not scatter or not read or op.blocks[0].ops[-2] is not scatter.loop:
            return None
        casts = (each for each in op.blocks[0].ops if each.name == "cast")
        picked = next((each.result for each in casts if each.operands[0] is read.result), row)
        left = matrix_of(read.operands[0], op.operands[:2], row)
        right = matrix_of(scatter.coordinates, scatter.loop.operands[:2], picked)
        others = [each for each in around.ops if each.blocks and each is not op]
        sort = others.pop() if others and _placing_loop(others[-1]) else None
        is_whole = not others and bool(sort) != (op.origin.housekeeping == "count")
        if not (left and right and is_whole) or picked is row or len(op.results) != 1:
            return None
        return ProductRow(op, [left, right], sort)

    def shift(self, rewriter: Rewriter, row: Value, hardware: Hardware) -> Value:
        b, (left, right) = rewriter.builder, self.matrices
        picks = RowPair.of(rewriter, left, row)

        def picked(new: Value, old: Value) -> RowPair:
            return RowPair.of(rewriter, right, picks.at(new), picks.at(old))

        def compare(position: Value, found: Value) -> Values:
            old = b.sub(position, picks.length)
            is_same = b.op("eq", picks.at(position), picks.at(old))
            return b.if_(
                is_same,
                lambda: [b.op("or", found, shift)],
                lambda: [b.op("or", found, picked(position, old).mismatches(shift, hardware))],
            )

        def mismatches() -> Value:
            return b.for_(picks.first, picks.last, compare, [b.constant(0)], name="p")[0]

        last = picked(*(b.op("max", b.sub(end, 1), 0) for end in (picks.last, picks.old_last)))
        shift = last.last_shift()
        is_empty = b.cast(b.op("le", b.op("min", picks.length, last.length), 0), INDEX)
        hints = [picks.growth, last.growth, is_empty, self.is_stretch(last, hardware)]
        return shift_if(b, shift, hints, mismatches)

    @staticmethod
    def is_stretch(pair: RowPair, hardware: Hardware) -> Value:
        """Not zero if the row has no gaps, and is long. Adding such rows on lanes gains more."""
        b = pair.builder
        end = b.op("max", b.sub(pair.last, 1), 0)
        width = b.sub(pair.at(end), pair.at(b.op("min", pair.first, end)))
        is_long = b.op("ge", pair.length, hardware.tuning.stretch_min_trips)
        return b.cast(b.op("and", is_long, b.op("lt", width, pair.length)), INDEX)

    def fill(self, rewriter: Rewriter, row: Row) -> dict[Op, Callable[[], Values]]:
        b, memo, sort = rewriter.builder, row.memo, self.sort
        assert sort

        def unmarked() -> Values:
            _Unmarked(rewriter, self.op).visit(self.op)
            return [memo.read(LENGTH)]

        def sum_up() -> Values:
            (length,) = b.if_(row.follows, unmarked, lambda: rewriter.copy(self.op).results)
            memo.write(NEXT_ROW, b.add(row.number, 1))
            memo.write(LENGTH, length)
            return [length]

        def copy_out() -> Values:
            replay = partial(_copy_out, rewriter, sort, rewriter.new(self.op.result), row.shift)
            return b.if_(row.follows, replay, lambda: rewriter.copy(sort).results)

        return {self.op: sum_up, sort: copy_out}


def _copy_out(rewriter: Rewriter, sort: Op, length: Value, shift: Value) -> None:
    """Builds only the sort's last loop, which takes each coordinate from the result's last row."""
    b, (*setup, placing, _) = rewriter.builder, sort.blocks[0].ops
    for op in setup:
        if not op.blocks:
            rewriter.visit(op)
    (body,) = placing.blocks
    rank, listed, *_ = (op for op in body.ops if op.name == "load")
    appends = (op.operands for op in body.ops if op.attrs.get("appends"))
    _, coordinates, position = next(each for each in appends if _source(each[0]) is listed)
    assert position.op  # it adds the rank to the row's start
    before = b.sub(rewriter.new(position.op.operands[0]), length)

    def place(number: Value) -> None:
        old = b.cast(b.load(rewriter.new(coordinates), b.add(before, number)), INDEX)
        _WithLoads(rewriter, {rank: number, listed: b.add(old, shift)}).inline(body, [number])

    b.for_(0, length, place, name="n")


def _source(value: Value) -> Op | None:
    """The operation that makes a value, looking through any number of casts."""
    return _source(value.op.operands[0]) if value.op and value.op.name == "cast" else value.op


def _placing_loop(sort: Op) -> Op | None:
    """The loop in which a sort by ranks appends each entry at its rank."""
    if sort.name != "if" or sort.origin.housekeeping != "sort the row":
        return None
    loop = sort.blocks[0].ops[-2]
    return loop if any(op.attrs.get("appends") for op in loop.blocks[0].ops) else None


class _WithLoads(Rewriter):
    """Copies code in which some loads have known values."""

    def __init__(self, outer: Rewriter, known: dict[Op, Value]) -> None:
        super().__init__(outer.builder)
        self.mapping, self.known = outer.mapping, known

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op in self.known:
            return [self.builder.cast(self.known[op], op.result.type.element)]
        return super().rewrite(op)


class _Unmarked(Rewriter):
    """Copies a loop without its marks, unless they tell it which term is an element's first."""

    def __init__(self, outer: Rewriter, loop: Op) -> None:
        super().__init__(outer.builder)
        self.mapping = outer.mapping
        self.needs_marks = any(op.name == "select" for op in loop.walk())

    def rewrite(self, op: Op) -> Sequence[Value]:
        return [] if is_mark(op) and not self.needs_marks else super().rewrite(op)
