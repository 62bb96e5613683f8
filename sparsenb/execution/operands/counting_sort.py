"""The IR of two stable, parallel sorts of a matrix's entries: by counting, and by ranks.

In the counting sort, each thread counts the keys in its own share of the entries. A running sum
over the counts, key by key and within a key share by share, turns them into the places where each
thread writes:

    keys        2 0 2 | 0 1 0        two shares
    counts      1 0 2 | 2 1 0        of the keys 0, 1 and 2
    cursors     0 3 4 | 1 3 6
    positions   0 3 4 6

So entries with one key keep their order, however many threads there are.
"""

from functools import partial

import numpy as np

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.types import BOOL, INDEX, MemRef, Scalar, scalar_type
from sparsenb.storage.memory import size_text
from sparsenb.support.promotion import accumulator

MIN_SHARE = 2**14  # fewer entries are sorted before another thread could help
AHEAD = 64  # entries between a prefetch and the store that it is for


def counting_sort(index_type: np.dtype, *value_types: np.dtype) -> Function:
    """The IR of one pass of the sort, which groups the entries by key.

    It is `(others, keys, values, size, compressed) -> (positions, others, values)`. `others` has
    each entry's other coordinate, or if `compressed`, the position at which each of those starts.
    There may be several arrays of values. There is an entry, and every key is below `size`.
    """
    b = Builder("counting_sort")
    others, keys = _arguments(b, others=index_type, keys=index_type)
    carried = [_arguments(b, values=dtype)[0] for dtype in value_types]
    index, size, count = keys.type.element, b.argument(INDEX, "size"), b.dim(keys)
    compressed = b.argument(BOOL, "compressed")
    # A share has a cursor for every key, so it gets at least as many entries.
    worthwhile = b.op("div", count, b.op("max", size, MIN_SHARE))
    shares = b.op("max", b.op("min", b.threads(), worthwhile), 1)
    length = b.add(b.op("div", count, shares), 1)
    cursors = b.alloc(index, [shares, size], "cursors", zeroed=True, error=_out_of_memory)
    positions = b.alloc(index, [b.add(size, 1)], "positions", error=_out_of_memory)
    new_others = b.alloc(index, [count], "others", error=_out_of_memory)
    moved = [b.alloc(old.type.element, [count], "values", error=_out_of_memory) for old in carried]

    def bounds(share: Value) -> list[Value]:
        return [b.op("min", b.mul(n, length), count) for n in (share, b.add(share, 1))]

    def advance(share: Value, entry: Value) -> None:
        key = _index(b, keys, entry)
        b.store(b.add(b.load(cursors, share, key), 1), cursors, share, key)

    def count_share(share: Value) -> None:
        first, last = bounds(share)
        b.for_(first, last, partial(advance, share))

    def move_share(share: Value) -> None:
        def move(entry: Value, row: Value) -> list[Value]:
            (row,) = b.if_(
                compressed,
                lambda: [_row_of(b, others, entry, row)],
                lambda: [_index(b, others, entry)],
            )
            later = b.op("min", b.add(entry, AHEAD), b.sub(count, 1))
            place, soon = (_index(b, cursors, share, _index(b, keys, at)) for at in (entry, later))
            advance(share, entry)
            items = b.cast(row, index), *(b.load(values, entry) for values in carried)
            for item, array in zip(items, (new_others, *moved)):
                b.emit("prefetch", [array, soon])
                b.store(item, array, place)
            return [row]

        first, last = bounds(share)
        b.for_(first, last, move, [b.constant(0)])

    b.parallel(shares, count_share, "share")
    _prefix_sum(b, cursors, positions, index)
    b.parallel(shares, move_share, "share")
    return b.finish(positions, new_others, *moved)


def rank_sort(index_type: np.dtype, value_type: np.dtype) -> Function:
    """The IR that sorts each row alone: `(positions, keys, values) -> (keys, values, ties)`.

    An entry's rank is the number that belong before it. Counting those takes time quadratic in a
    row's length, but it runs on vector lanes, and no branch depends on a key.
    """
    b = Builder("rank_sort")
    positions, keys, values = _arguments(b, starts=index_type, keys=index_type, values=value_type)
    moved = {
        old: b.alloc(old.type.element, [b.dim(keys)], f"sorted_{old.name}", error=_out_of_memory)
        for old in (keys, values)
    }
    index = keys.type.element

    def sort_row(row: Value) -> list[Value]:
        first, last = (_index(b, positions, b.add(row, step)) for step in (0, 1))

        def count(comparison: str, key: Value, end: Value) -> Value:
            def tally(other: Value, total: Value) -> list[Value]:
                return [b.add(total, b.cast(b.op(comparison, b.load(keys, other), key), index))]

            (total,) = b.for_(first, end, tally, [b.constant(0, index)], independent=True)
            return b.cast(total, INDEX)

        def move(entry: Value, ties: Value) -> list[Value]:
            key = b.load(keys, entry)
            earlier = count("eq", key, entry)
            place = b.add(first, b.add(count("lt", key, last), earlier))
            for old, new in moved.items():
                b.store(b.load(old, entry), new, place)
            return [b.add(ties, earlier)]

        return b.for_(first, last, move, [b.constant(0)])

    (ties,) = b.parallel(b.sub(b.dim(positions), 1), sort_row, "row")
    return b.finish(*moved.values(), ties)


def duplicate_adder(index_type: np.dtype, value_type: np.dtype) -> Function:
    """The IR that adds up each row's equal keys in place: `(positions, keys, values) -> count`."""
    b = Builder("add_duplicates")
    positions, keys, values = _arguments(b, starts=index_type, keys=index_type, values=value_type)
    wide = scalar_type(accumulator(value_type))

    def shorten_row(row: Value, first: Value, kept: Value) -> list[Value]:
        def take(entry: Value, kept: Value, total: Value, previous: Value) -> list[Value]:
            key, value = b.load(keys, entry), b.load(values, entry)
            term = arithmetic.convert(b, value, wide)

            def join() -> list[Value]:
                more = arithmetic.apply(b, "add", [total, term])
                b.store(arithmetic.convert(b, more, value.type.element), values, b.sub(kept, 1))
                return [kept, more]

            def keep() -> list[Value]:
                b.store(key, keys, kept)
                b.store(value, values, kept)
                return [b.add(kept, 1), term]

            return [*b.if_(b.op("eq", key, previous), join, keep), key]

        last = _index(b, positions, row)
        start = [kept, b.constant(0, wide), b.constant(-1, keys.type.element)]
        kept, _, _ = b.for_(first, last, take, start)
        b.store(b.cast(kept, positions.type.element), positions, row)
        return [last, kept]

    _, count = b.for_(1, b.dim(positions), shorten_row, [b.constant(0), b.constant(0)])
    return b.finish(count)


def _prefix_sum(b: Builder, cursors: Value, positions: Value, index: Scalar) -> None:
    """Turns counts into cursors, and notes where each key starts."""

    def next_key(key: Value, start: Value) -> list[Value]:
        def next_share(share: Value, total: Value) -> list[Value]:
            count = b.load(cursors, share, key)
            b.store(total, cursors, share, key)
            return [b.add(total, count)]

        (end,) = b.for_(0, b.dim(cursors), next_share, [start])
        b.store(end, positions, b.add(key, 1))
        return [end]

    b.store(0, positions, 0)
    b.for_(0, b.dim(cursors, 1), next_key, [b.constant(0, index)])


def _row_of(b: Builder, positions: Value, entry: Value, earlier_row: Value) -> Value:
    def has_ended(row: Value) -> Value:
        return b.op("le", _index(b, positions, b.add(row, 1)), entry)

    return b.while_([earlier_row], has_ended, lambda row: [b.add(row, 1)])[0]


def _arguments(b: Builder, **types: np.dtype) -> list[Value]:
    return [b.argument(MemRef(scalar_type(dtype)), name) for name, dtype in types.items()]


def _index(b: Builder, array: Value, *subscripts: Value) -> Value:
    return b.cast(b.load(array, *subscripts), INDEX)


def _out_of_memory(size: int) -> MemoryError:
    return MemoryError(f"Sorting the entries takes an array of {size_text(size)}.")
