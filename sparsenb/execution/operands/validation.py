"""Checks that SciPy's index arrays are in range and sorted, with a routine written in the IR.

A merge needs this on every call. The routine takes one compressed level, and the singleton levels
under it.

A loop over each row's entries would crawl on short rows. So the coordinates are scanned as one
flat array, on vector lanes, for their unsigned maximum and for their *drops*: entries that are no
greater than the one before. The places where rows start are marked first, a block at a time.

    positions     0        3 3      6           three rows start at 0, 3 and 3
    marks         x        x
    coordinates   1  4  7  2  2  6
    drops                  x  x                 the second has no mark

The rows are sorted and free of duplicates exactly if every drop has a mark.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from sparsenb.compiler.pipeline import compile_routine
from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Value
from sparsenb.ir.types import I32, INDEX, U8, U64, MemRef, scalar_type
from sparsenb.storage.stored import Stored

BLOCK = 4096  # entries, whose marks stay in the nearest cache
_PARTS_PER_THREAD = 8


class Validity(IntEnum):
    """What the check found."""

    CANONICAL = 0
    SPARE_ROOM = 1  # canonical, with unused entries after the last position
    UNSORTED = 2
    CORRUPT = 3


_VALIDITIES = tuple(Validity)


def validate(stored: Stored, threads: int) -> Validity:
    """Checks a tensor with one compressed level, whose arrays have the lengths that they should."""
    positions: Any = None
    arrays, types, sizes = [], [], []
    for level, starts, own in zip(stored.format.levels, stored.positions, stored.coordinates):
        if own is not None:
            positions = positions if starts is None else starts
            arrays.append(own)
            types.append(own.dtype)
            sizes.append(level.size(stored.shape))
    if len(arrays[0]) == 0:
        return Validity.CORRUPT if positions.any() else Validity.CANONICAL
    check = compiled_validator(positions.dtype, *types)
    return _VALIDITIES[check(threads, positions, *arrays, *sizes)]


@cache
def compiled_validator(position_type: np.dtype, *coordinate_types: np.dtype) -> Callable[..., int]:
    return compile_routine(validator(position_type, coordinate_types))


def validator(position_type: np.dtype, coordinate_types: Sequence[np.dtype]) -> Function:
    """The IR of the check: `(positions, coordinates..., sizes...) -> Validity`.

    It is safe whatever the arrays hold. None may be empty, and the coordinates have one length.
    """
    return _Validator(position_type, coordinate_types).build()


class _Validator:
    def __init__(self, position_type: np.dtype, coordinate_types: Sequence[np.dtype]) -> None:
        self.builder = b = Builder("validate")
        self.positions = b.argument(MemRef(scalar_type(position_type)), "positions")
        self.arrays = [b.argument(MemRef(scalar_type(t)), "coordinates") for t in coordinate_types]
        self.sizes = [b.argument(INDEX, "size") for _ in self.arrays]
        self.rows, self.room = b.sub(b.dim(self.positions), 1), b.dim(self.arrays[0])
        self.end = self.position(self.rows)
        self.count = b.select(b.op("below", self.end, self.room), self.end, self.room)
        self.marks = b.alloc(U8, [b.threads(), BLOCK], "marks")

    def build(self) -> Function:
        b, count = self.builder, self.count
        blocks = b.add(b.op("div", count, BLOCK), 1)
        parts = b.op("min", blocks, b.mul(b.threads(), _PARTS_PER_THREAD))
        rows_each, blocks_each = (
            b.add(b.op("div", b.sub(n, 1), parts), 1) for n in (self.rows, blocks)
        )

        def check_part(part: Value) -> Values:
            falls = self.any_falls(*_part(b, self.rows, rows_each, part))
            drops, outside = self.scan(*_part(b, count, b.mul(blocks_each, BLOCK), part))
            return [b.cast(flag, INDEX) for flag in (drops, b.op("or", outside, falls))]

        disorder, faults = b.parallel(parts, check_part, "part")
        start = self.position(b.constant(0))
        facts = [b.op("eq", start, 0), b.op("eq", self.end, count), b.op("eq", faults, 0)]
        verdict = b.select(b.op("eq", count, self.room), Validity.CANONICAL, Validity.SPARE_ROOM)
        verdict = b.select(b.op("eq", disorder, 0), verdict, Validity.UNSORTED)
        return b.finish(b.select(b.combine("and", facts), verdict, Validity.CORRUPT))

    def any_falls(self, first: Value, last: Value) -> Value:
        b = self.builder

        def compare(row: Value, falls: Value) -> Values:
            start, end = (b.load(self.positions, at) for at in (row, b.add(row, 1)))
            return [b.op("or", falls, b.op("lt", end, start))]

        return self.on_lanes(first, last, compare, [b.truth(False)])[0]

    def scan(self, first: Value, last: Value) -> tuple[Value, Value]:
        """Whether these entries have a drop with no mark, and whether one is out of range."""
        b, worker = self.builder, self.builder.worker()

        def scan_block(start: Value, row: Value, *found: Value) -> Values:
            end = b.op("min", b.add(start, BLOCK), last)
            row = self.mark(worker, row, start, end)

            def scan_entry(at: Value, drops: Value, *maxima: Value) -> Values:
                before, current = self.entry(b.sub(at, 1)), self.entry(at)
                is_inner = b.op("eq", b.load(self.marks, worker, b.sub(at, start)), 0)
                is_bad = b.op("and", is_inner, _is_drop(b, before, current))
                greatest = (b.op("max", *pair) for pair in zip(maxima, current))
                return [b.op("or", drops, is_bad), *greatest]

            return [row, *self.on_lanes(b.op("max", start, 1), end, scan_entry, found)]

        initial = [self.first_row_from(first), b.truth(False), *self.entry(b.constant(0))]
        _, drops, *maxima = b.for_(first, last, scan_block, initial, BLOCK)
        inside = b.combine("and", list(map(self.is_inside, maxima, self.sizes, self.arrays)))
        return drops, b.op("and", b.op("lt", first, last), b.negate(inside))

    def mark(self, worker: Value, row: Value, first: Value, last: Value) -> Value:
        """Marks the rows from `row` on that start in this block, and returns the next one."""
        b = self.builder
        self.on_lanes(0, b.sub(last, first), lambda at: b.store(0, self.marks, worker, at), [])

        def starts_here(row: Value) -> Values:
            start = self.position(row)
            return [b.op("and", b.op("lt", start, last), b.op("lt", row, self.rows)), start]

        def mark_row(row: Value, start: Value) -> Values:
            place = b.op("rem", b.cast(start, U64), BLOCK)
            b.store(1, self.marks, worker, b.cast(place, INDEX))
            return [b.add(row, 1)]

        return b.while_([row], starts_here, mark_row)[0]

    def first_row_from(self, entry: Value) -> Value:
        b = self.builder

        def bisect(low: Value, high: Value) -> Values:
            middle = b.op("shr", b.add(low, high), 1)
            is_before = b.op("lt", self.position(middle), entry)
            return [b.select(is_before, b.add(middle, 1), low), b.select(is_before, high, middle)]

        return b.while_([b.constant(0), self.rows], lambda *ends: b.op("lt", *ends), bisect)[0]

    def is_inside(self, greatest: Value, size: Value, array: Value) -> Value:
        """Whether the greatest coordinate is below the size.

        Read as unsigned, a negative int32 is 2^31 or more, which a vast size would let pass.
        """
        b = self.builder
        limit = b.op("min", size, 2**31) if array.type.element == I32 else size
        return b.op("below", b.cast(greatest, INDEX), limit)

    def position(self, row: Value) -> Value:
        return self.builder.cast(self.builder.load(self.positions, row), INDEX)

    def entry(self, at: Value) -> list[Value]:
        """An entry's coordinates, as unsigned numbers."""
        b = self.builder
        unsigned = (np.dtype(f"u{array.type.element.dtype.itemsize}") for array in self.arrays)
        return [
            b.cast(b.load(a, at), scalar_type(dtype)) for a, dtype in zip(self.arrays, unsigned)
        ]

    def on_lanes(
        self, first: Value | int, last: Value, body: Callable[..., Values | None], initial: Values
    ) -> Values:
        return self.builder.for_(first, last, body, initial, independent=True, dense=False)


def _is_drop(b: Builder, before: Values, current: Values) -> Value:
    """Whether `current <= before`, compared as tuples."""
    drop = b.op("le", current[-1], before[-1])
    for old, new in zip(before[-2::-1], current[-2::-1]):
        drop = b.op("or", b.op("lt", new, old), b.op("and", b.op("eq", new, old), drop))
    return drop


def _part(b: Builder, total: Value, length: Value, number: Value) -> tuple[Value, Value]:
    """The bounds of the `number`th piece of `range(total)`, cut into pieces of `length`."""
    first = b.op("min", b.mul(number, length), total)
    return first, b.op("min", b.add(first, length), total)
