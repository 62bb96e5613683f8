"""Replaces repeated intersections with one row by look-ups in a table of that row's positions.

    for k in row i of M:                    for p in row i of A: table[A.crd[p]] = p + 1
      merge j over A(i,:) and B(k,:)   =>   for k in row i of M:
        body                                  for j in row k of B:
                                                if table[j] - 1 is in row i of A: body

A scalar merge mispredicts a branch at most steps, and a look-up seldom does. The table is never
cleared, since what an earlier row left there lies outside this row's positions.
The merge stays for rows of very different lengths, where it skips most of the longer one.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sparsenb.ir.builder import Builder, Values, named
from sparsenb.ir.core import Block, Function, Op, Value, defined_inside
from sparsenb.ir.merge import MergeIterator, MergeOp
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.types import I32, INDEX
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning


class Repeated(NamedTuple):
    """An intersection in which each iteration of `loop` meets the same `fixed` row."""

    loop: Op
    merge: MergeOp
    fixed: MergeIterator
    moving: MergeIterator
    hoisted: list[Op]  # find that row, and can run before the loop


def look_up_rows(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    has_merge = any(op.name == "merge" for op in function.walk())
    found = list(_repeated(function)) if has_merge else []
    if not found:
        return function, []
    return _Tabulator(Builder(function.name), found, tuning).decided(function)


def _repeated(function: Function) -> Iterator[Repeated]:
    """Finds one such intersection in each inner `for` loop that has any."""
    inner = (op for top in function.entry.ops for op in top.walk() if op is not top)
    for loop in (op for op in inner if op.name == "for"):
        hoisted = _invariant(loop)
        inside = defined_inside(loop) - {op.result for op in hoisted}
        for merge in filter(_is_plain_intersection, _merges(loop.blocks[0])):
            fixed, moving = sorted(merge.iterators, key=lambda it: it.first in inside)
            is_repeated = inside.isdisjoint([fixed.first, fixed.last]) and moving.first in inside
            if is_repeated and {fixed.coordinates, merge.upper} <= set(function.arguments):
                yield Repeated(loop, merge, fixed, moving, hoisted)
                break


def _invariant(loop: Op) -> list[Op]:
    """The operations that find the ends of a row, and give the same in every iteration."""
    changing, found = defined_inside(loop), []
    for op in loop.blocks[0].ops:
        finds_row = op.name in ("add", "cast", "select") or op.attrs.get("role") == "positions"
        is_read_only = op.name != "load" or op.operands[0].op is None
        if finds_row and is_read_only and changing.isdisjoint(op.operands):
            changing = changing - {op.result}
            found.append(op)
    return found


def _merges(block: Block) -> Iterator[MergeOp]:
    """The merges in a block that no other loop of it is around."""
    for op in block.ops:
        if op.name == "merge":
            yield MergeOp(op)
        elif op.name == "if":
            yield from (merge for branch in op.blocks for merge in _merges(branch))


def _is_plain_intersection(merge: MergeOp) -> bool:
    pair = merge.iterators
    if len(pair) != 2 or merge.lower.constant != 0 or not merge.must_hold(pair):
        return False
    is_innermost = not any(op.name in LOOPS for op in merge.body.walk())
    return is_innermost and all(it.is_plain and merge.is_needed(it) for it in pair)


class _Tabulator(DecidingRewriter):
    def __init__(self, builder: Builder, found: list[Repeated], tuning: Tuning) -> None:
        super().__init__(builder)
        self.skew = tuning.merge_max_skew
        self.found = {op: each for each in found for op in (each.loop, each.merge.op)}
        self.tables: dict[Op, tuple[Value, Value]] = {}  # each loop's array, and a worker's share
        self.filled: dict[Op, tuple[Value, Value]] = {}  # whether the row is in it, and from where

    def rewrite(self, op: Op) -> Sequence[Value]:
        if not self.tables:  # this is the function's first operation
            loops = ((op, each) for op, each in self.found.items() if op is each.loop)
            self.tables = {loop: self.allocate(each) for loop, each in loops}
        each = self.found.get(op)
        if each and op is each.merge.op:
            return self.intersect(each)
        if each:
            self.fill(each)
        return super().rewrite(op)

    def allocate(self, each: Repeated) -> tuple[Value, Value]:
        """A table for each worker. They are empty if one would be longer than the operand."""
        b = self.builder
        with b.at(housekeeping="table", tensor=each.fixed.tensor):
            extent, entries = self.new(each.merge.upper), b.dim(self.new(each.fixed.coordinates))
            fits = b.op("and", b.op("lt", extent, entries), b.op("lt", entries, 2**31))
            share = b.select(fits, b.add(extent, 1), 0)
            size = b.mul(b.threads(), share)
            return b.alloc(I32, [size], f"{each.fixed.tensor}.table", zeroed=True), share

    def fill(self, each: Repeated) -> None:
        """Enters the fixed row in the table, unless the loop is too short to repay that."""
        for op in each.hoisted:
            self.visit(op)
        b, (table, share), row = self.builder, self.tables[each.loop], each.fixed.segment(self)
        lower, upper = self.all_new(each.loop.operands[:2])

        def enter(position: Value) -> None:
            b.store(b.cast(b.add(position, 1), I32), table, self.slot(each, row.at(position)))

        with b.at(housekeeping="table", tensor=row.tensor):
            pays = b.op("le", b.sub(row.last, row.first), b.mul(b.sub(upper, lower), self.skew))
            is_filled = named(b.op("and", pays, b.op("gt", share, 0)), "has_table")
            self.filled[each.loop] = is_filled, b.mul(b.worker(), share)
            b.for_(row.first, b.select(is_filled, row.last, row.first), enter, name="p")

    def intersect(self, each: Repeated) -> Values:
        b, merge = self.builder, each.merge
        fixed, moving = each.fixed.segment(self), each.moving.segment(self)
        reason = f"It meets one row of `{fixed.tensor}` many times, so it looks that up in a table."
        self.decide("merge", merge.op, "table", reason)

        def probe(position: Value, *carried: Value) -> Values:
            coordinate = moving.at(position)
            entry = b.load(self.tables[each.loop][0], self.slot(each, coordinate))
            found = b.sub(b.cast(entry, INDEX), 1)
            in_row = b.op("below", b.sub(found, fixed.first), b.sub(fixed.last, fixed.first))
            hit = b.op("and", in_row, b.op("lt", coordinate, self.new(merge.upper)))
            places = (found if it is each.fixed else position for it in merge.iterators)
            cursors = [value for at in places for value in (at, b.truth(True), b.add(at, 1))]
            arguments = [coordinate, *cursors, *carried]
            return b.if_(hit, lambda: self.inline(merge.body, arguments), lambda: carried)

        def by_table() -> Values:
            initial = self.all_new(merge.initial)
            return b.for_(moving.first, moving.last, probe, initial, name=f"p{moving.tensor}")

        longest = b.mul(b.sub(fixed.last, fixed.first), self.skew)
        is_short = b.op("le", b.sub(moving.last, moving.first), longest)
        use_table = b.op("and", self.filled[each.loop][0], is_short)
        return b.if_(use_table, by_table, lambda: self.copy(merge.op).results)

    def slot(self, each: Repeated, coordinate: Value) -> Value:
        """A coordinate's place in the table. All those past the index's end share a spare one."""
        b = self.builder
        return b.add(self.filled[each.loop][1], b.op("min", coordinate, self.new(each.merge.upper)))
