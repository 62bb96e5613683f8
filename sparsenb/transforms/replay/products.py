"""Replays a row of a matrix product, whose coordinates are those of the row before it, shifted.

    for k in row i of A:                        for k in row i of A:
      for j in row k of B:                        for j in row k of B:
        w[j] += ...; mark j              =>         w[j] += ...
    sort the marked j, and copy w[j] out        for j in row i - 1 of C: copy w[j + shift] out

Each element gets the same terms in the same order, and so keeps its bits.
"""

from collections.abc import Mapping, Sequence

from sparsenb.ir.builder import Values
from sparsenb.ir.core import Block, Op, Value
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import is_sparse_loop, leading_coordinate
from sparsenb.ir.types import INDEX
from sparsenb.transforms.loops.stretches import is_mark, scatter_in
from sparsenb.transforms.replay.patterns import Memo, Replacements, ResultRow, RowPattern
from sparsenb.transforms.replay.shifts import Matrix, Shifts, matrix_of

_MAX_GAP = 8  # between a row that is picked, and the one that the last row picked in its place


class ProductRow(RowPattern):
    """Two loops that add whole rows of one matrix to a workspace, as a row of another picks them.

    When they fill, `sort` is the operation that copies the workspace out.
    """

    def __init__(self, op: Op, left: Matrix, right: Matrix, sort: Op | None) -> None:
        self.op, self.left, self.inspected, self.sort = op, left, [right], sort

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
        return ProductRow(op, left, right, sort)

    def shift(self, rewriter: Rewriter, row: Value, shifts: Mapping[Matrix, Shifts]) -> Value:
        """The shift of each picked row, from the one that the last row picked in its place."""
        b, own = rewriter.builder, shifts[self.inspected[0]]
        left = Matrix(*rewriter.all_new(self.left))
        first, last = rewriter.all_new(self.op.operands[:2])
        length, none = b.sub(last, first), b.constant(Shifts.LIMIT)  # no sum with it is a shift

        def shift_of(picked: Value) -> Value:
            shift = own[picked]
            return b.select(b.op("lt", shift, 0), none, shift)

        def summed(new: Value, old: Value) -> Values:
            def add(before: Value, total: Value) -> Values:
                return [b.add(total, shift_of(b.add(before, 1)))]

            is_near = b.op("below", b.sub(new, old), _MAX_GAP)
            end, start = b.select(is_near, new, old), b.select(is_near, 0, none)
            return b.for_(old, end, add, [start], name="picked", brief=True)

        def compare(position: Value, least: Value, most: Value) -> Values:
            new, old = (left.coordinate(b, at) for at in (position, b.sub(position, length)))
            is_next = b.op("eq", b.sub(new, old), 1)
            (shift,) = b.if_(is_next, lambda: [shift_of(new)], lambda: summed(new, old))
            return [b.op("min", least, shift), b.op("max", most, shift)]

        def compared() -> Values:
            least, most = b.for_(first, last, compare, [none, b.constant(0)], name="p")
            is_one = b.op("and", b.op("eq", least, most), b.op("lt", most, none))
            return [b.select(is_one, most, -1)]

        picked = left.coordinate(b, b.op("max", b.sub(last, 1), 0))
        before = b.sub(first, left.position(b, b.op("max", b.sub(row, 1), 0)))
        may_repeat = b.op("and", b.op("eq", length, before), b.op("ge", own[picked], 0))
        return b.if_(may_repeat, compared, lambda: [b.constant(-1)])[0]

    def fill(self, rewriter: Rewriter, row: ResultRow) -> Replacements:
        b, follows, sort = rewriter.builder, row.follows(), self.sort
        assert sort

        def unmarked() -> Values:
            self.plain_copy(_Unmarked(rewriter, self.op))
            return [row.memo[Memo.LENGTH]]

        def sum_up() -> Values:
            (length,) = b.if_(follows, unmarked, lambda: self.plain_copy(rewriter))
            row.remember(length)
            return [length]

        def replay() -> None:
            _copy_out(rewriter, sort, rewriter.new(self.op.result), row.shifts[row.number])

        def copy_out() -> Values:
            return b.if_(follows, replay, lambda: rewriter.copy(sort).results)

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
