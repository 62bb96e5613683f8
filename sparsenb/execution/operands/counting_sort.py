"""Sorts a matrix's entries with a stable, parallel counting sort, which is written in the IR.

A stable sort by column, then one by row, leaves each row sorted and its duplicates in their given
order. Entries that come by column already, as those of csc do, need only the second.

Each thread counts the keys in its own share of the entries. A running sum over the counts, key by
key and within a key share by share, turns them into the places where each thread writes:

    keys        2 0 2 | 0 1 0        two shares
    counts      1 0 2 | 2 1 0        of the keys 0, 1 and 2
    cursors     0 3 4 | 1 3 6
    positions   0 3 4 6

So entries with one key keep their order, however many threads there are.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from sparsenb.compiler.pipeline import compile_routine
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.types import BOOL, INDEX, MemRef, Scalar, scalar_type
from sparsenb.storage.formats import CSC, CSR, Format, coo_format, coordinate_format
from sparsenb.storage.levels import index_type
from sparsenb.storage.memory import size_text
from sparsenb.storage.packing import coordinates_of, pack
from sparsenb.storage.sorting import never_falls
from sparsenb.storage.stored import Stored, with_index_types
from sparsenb.support.promotion import accumulator

MIN_SHARE = 2**14  # fewer entries are sorted before another thread could help
AHEAD = 64  # entries between a prefetch and the store that it is for


def sort_matrix(stored: Stored, format: Format, threads: int) -> Stored:
    """Sorts a matrix into csr or csc, whichever has the order of `format`, and adds duplicates."""
    shape, major, values = stored.shape, format.dimension_order[0], stored.values
    dtype = index_type(*shape, len(values))
    sort = _compiled(counting_sort, dtype, values.dtype)
    by, others, keys, is_compressed = _first_pass(stored, major)
    others, keys = others.astype(dtype, copy=False), keys.astype(dtype, copy=False)
    starts, keys, values = sort(threads, others, keys, values, shape[by], is_compressed)
    if by != major:
        starts, keys, values = sort(threads, starts, keys, values, shape[major], True)
    if not stored.canonical:
        count = int(_compiled(duplicate_adder, dtype, values.dtype)(1, starts, keys, values))
        keys, values = _truncated(count, keys), _truncated(count, values)
    compressed = CSC if major else CSR
    format = format if format.levels == compressed.levels else compressed
    return with_index_types(Stored(format, shape, (None, starts), (None, keys), values))


def sort_by_dimension(stored: Stored, format: Format, threads: int) -> Stored:
    """Converts sorted entries to a format whose levels differ only in which one comes first."""
    coordinates, values = coordinates_of(stored)
    first, *others = format.dimension_order
    dtype, size = index_type(*stored.shape, len(values)), stored.shape[first]
    keys, second, *rest = (coordinates[d].astype(dtype, copy=False) for d in (first, *others))
    sort = _compiled(counting_sort, *[dtype] * len(others), values.dtype)
    starts, *listed, values = sort(threads, second, keys, *rest, values, size, False)
    if format.levels != coordinate_format(format.dimension_order, dense_first=True).levels:
        keys = np.arange(size, dtype=dtype).repeat(np.diff(starts))
        return pack([keys, *listed], values, stored.shape, format)
    positions = None, starts, *[None] * len(others[1:])
    return with_index_types(Stored(format, stored.shape, positions, (None, *listed), values))


def _first_pass(stored: Stored, major: int) -> tuple[int, Any, Any, bool]:
    """The dimension to sort by first, then `others`, `keys` and `compressed` for that sort."""
    source, minor = stored.format, 1 - major
    if source.levels in (CSR.levels, CSC.levels):
        return source.dimension_order[1], stored.positions[1], stored.coordinates[1], True
    coordinates: Any = stored.coordinates if source is coo_format(2) else coordinates_of(stored)[0]
    is_by_minor = stored.canonical and not source.is_blocked
    by = major if is_by_minor or never_falls(coordinates[minor]) else minor
    return by, coordinates[1 - by], coordinates[by], False


def _truncated(count: int, array: np.ndarray) -> np.ndarray:
    """The first `count` elements. They are copied if a view would keep mostly waste alive."""
    return array[:count] if 2 * count > len(array) else array[:count].copy()


@cache  # there are only so many types
def _compiled(build: Callable[..., Function], *types: np.dtype) -> Callable[..., Any]:
    return compile_routine(build(*types), vectorization="none")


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
