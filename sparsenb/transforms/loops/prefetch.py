"""Software prefetching of level arrays, and of the rows that later entries will pick.

    for p:                          for p:
      j = crd[p]            =>        j, later = crd[p], crd[p + 48]
      ... X[j, k] ...                 prefetch X[later, k]
                                      ... X[j, k] ...

The processor cannot guess a row's address, and it looks only a few entries ahead by itself. The
vectorizer widens a prefetch with its load, so it covers what is read, at any width and rank.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

from sparsenb.ir.builder import Builder, Operand, Values
from sparsenb.ir.core import Block, Function, Op, Value, defined_inside
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import is_picked_row, is_sparse_loop, position_read, uncast
from sparsenb.ir.types import F64, INDEX, MemRef
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning


def prefetch(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    if not any(is_sparse_loop(op) or _picking_reads(op) for op in function.walk()):
        return function, []
    return _Prefetcher(Builder(function.name), tuning).decided(function)


def prefetch_stream(b: Builder, tuning: Tuning, array: Value, at: Value, count: int = 1) -> None:
    """Prefetches further on in an array that is read in order, `count` elements at a time.

    The processor's own prefetcher falls behind when loads are masked, or rows are short.
    """
    size = array.type.element.dtype.itemsize
    with b.at(housekeeping="prefetch"):
        for offset in range(0, count * size, tuning.cache_line):
            b.emit("prefetch", [array, b.add(at, tuning.stream_distance + offset // size)])


class _Prefetcher(DecidingRewriter):
    def __init__(self, builder: Builder, tuning: Tuning) -> None:
        super().__init__(builder)
        self.tuning = tuning
        self.pending: dict[Op, list[Callable[[], object]]] = defaultdict(list)  # before each load

    def rewrite(self, op: Op) -> Sequence[Value]:
        if is_sparse_loop(op) or _picking_reads(op):
            with self.builder.at(housekeeping="prefetch"):
                self.plan(op)
            for array in () if is_picked_row(op) else streamed_arrays(op):
                prefetch_stream(
                    self.builder, self.tuning, self.new(array), self.new(op.operands[0])
                )
        with self.builder.at(housekeeping="prefetch") if op in self.pending else nullcontext():
            for emit_prefetch in self.pending.get(op, ()):
                emit_prefetch()
        return super().rewrite(op)

    def plan(self, loop: Op) -> None:
        """Prefetches for the whole loop now, and notes what each entry should prefetch."""
        body, inside = loop.blocks[0], defined_inside(loop)
        changing = inside | {op.operands[1] for op in body.walk() if op.name == "store"}
        loads = {tuple(op.operands): op for op in reversed(list(body.walk())) if _is_row_load(op)}
        for array, row, *columns in loads:
            is_outer = row.op is None and columns[-1] in inside
            if is_outer and len(columns) == 1 and changing.isdisjoint([array, row]):
                self.fetch_outer_row(*self.all_new([array, row]))
        for read in _picking_reads(loop):
            prefetches = self.pending[read]
            rows = [
                op for op in loads.values() if _picks(op, read) and op.operands[0] not in inside
            ]
            picks = [op for op in body.walk() if len(op.operands) == 2 and _picks(op, read)]
            # Rows, or a subscript that other loads wait for, leave few entries in flight. Then one
            # element's miss is waited for too.
            if slow := rows or [op for op in picks if op.attrs.get("role") == "subscripts"]:
                wanted, distance = self.is_far(loop, read, slow), self.distance(slow)
                vectors = {op.operands[0]: op for op in picks if op.operands[0] not in changing}
                for load in [*rows, *vectors.values()]:
                    self.pending[load].append(
                        partial(self.fetch_picked, load, read, wanted, distance)
                    )
            for name in dict.fromkeys(load.operands[0].name for load in rows):
                self.explain(loop, name, f"up to {self.tuning.dense_row_distance}")
            for inner in body.ops:
                if (first := _starts_segment(inner, read)) and (arrays := streamed_arrays(inner)):
                    if read.attrs["role"] == "subscripts":
                        fetch, rows_ahead = self.fetch_picked_row, self.tuning.picked_row_distance
                    else:
                        fetch, rows_ahead = self.fetch_sparse_row, self.tuning.sparse_row_distance
                    prefetches.append(partial(fetch, first, arrays, read, rows_ahead))
                    self.explain(loop, first.origin.tensor, rows_ahead)

    def explain(self, loop: Op, tensor: str, distance: object) -> None:
        reason = f"Rows of `{tensor}` are fetched {distance} entries ahead."
        self.decide("prefetch", loop, "ahead", reason)

    def ahead(self, coordinates: Value, position: Value, distance: Operand) -> Value:
        """The coordinate so many entries further on, or the last one."""
        b = self.builder
        later = b.op("min", b.add(position, distance), b.sub(b.dim(coordinates), 1))
        return b.cast(b.load(coordinates, later), INDEX)

    def total_bytes(self, loads: list[Op], first_axis: int) -> Value:
        """The size of the arrays that are loaded from, or with `first_axis=1`, of a row of each."""
        b, totals = self.builder, []
        for array in self.all_new(dict.fromkeys(load.operands[0] for load in loads)):
            assert isinstance(array.type, MemRef)
            sizes = [b.dim(array, axis) for axis in range(first_axis, array.type.rank)]
            totals.append(b.combine("mul", [*sizes, b.constant(array.type.element.dtype.itemsize)]))
        return b.combine("add", totals)

    def is_far(self, loop: Op, read: Op, loads: list[Op]) -> Value:
        """Whether the rows that this run of the loop picks may be far from the processor.

        They are near if the arrays are small, or if the last entry is just past that of the run
        before, as in a band.
        """
        b, coordinates = self.builder, self.new(read.operands[0])
        first, last = self.all_new(loop.operands[:2])

        def jumps() -> Values:
            ends = [b.sub(last, 1), b.op("max", b.sub(first, 1), 0)]
            step = b.sub(*(b.cast(b.load(coordinates, end), INDEX) for end in ends))
            return [b.negate(b.op("below", step, self.tuning.band_step))]

        is_large = b.op("gt", self.total_bytes(loads, 0), self.tuning.cached_bytes)
        may_be_far = b.op("and", is_large, b.op("lt", first, last))
        return b.if_(may_be_far, jumps, lambda: [b.truth(False)])[0]

    def distance(self, loads: list[Op]) -> Value:
        """How many entries ahead to look, so that the rows on their way fit the nearest cache."""
        b, tuning = self.builder, self.tuning
        # In floats, since only a division that cannot trap may leave the loops around it.
        row = b.cast(b.op("max", self.total_bytes(loads, 1), 1), F64)
        rows = b.cast(b.op("div", tuning.bytes_ahead, row), INDEX)
        return b.op("min", b.op("max", rows, tuning.sparse_row_distance), tuning.dense_row_distance)

    def fetch_picked(self, load: Op, read: Op, wanted: Value, distance: Value) -> None:
        """Prefetches what a later entry will load here. That cannot fault, so it needs no check."""

        def fetch() -> None:
            coordinates, position = self.all_new(read.operands)
            later = self.ahead(coordinates, position, distance)
            place = [later if uncast(old) is read else self.new(old) for old in load.operands]
            self.builder.emit("prefetch", place)

        self.builder.if_(wanted, fetch)

    def fetch_outer_row(self, matrix: Value, row: Value) -> None:
        """Prefetches the start of a later row. The processor follows on by itself."""
        b, length = self.builder, self.tuning.prefetched_row_bytes
        size, later = matrix.type.element.dtype.itemsize, b.add(row, self.tuning.outer_row_distance)
        for offset in range(0, length, self.tuning.cache_line):
            b.emit("prefetch", [matrix, later, b.constant(offset // size)])

    def row_start(self, first: Op, read: Op, distance: int, offset: int = 0) -> Value:
        """Where a later entry's sparse row starts. That is loaded, so the row must be in range."""
        b, positions = self.builder, self.new(first.operands[0])
        coordinates, position = self.all_new(read.operands)
        row = b.add(self.ahead(coordinates, position, distance), offset)
        return b.cast(
            b.load(positions, b.select(b.op("below", row, b.dim(positions)), row, 0)), INDEX
        )

    def fetch_picked_row(self, first: Op, arrays: list[Value], read: Op, distance: int) -> None:
        """Prefetches both ends of a row that an index array picks, and earlier its positions."""
        b, (subscripts, position) = self.builder, self.all_new(read.operands)
        farther = self.ahead(subscripts, position, 3 * distance)
        b.emit("prefetch", [self.new(first.operands[0]), farther])
        self.fetch_sparse_row(first, arrays, read, distance)
        last = b.sub(self.row_start(first, read, distance, offset=1), 1)
        for array in self.all_new(arrays):
            b.emit("prefetch", [array, last])

    def fetch_sparse_row(self, first: Op, arrays: list[Value], read: Op, distance: int) -> None:
        """Prefetches the beginning of a later entry's sparse row."""
        b, start = self.builder, self.row_start(first, read, distance)
        for array in self.all_new(arrays):
            for offset in range(0, 16, self.tuning.cache_line // array.type.element.dtype.itemsize):
                b.emit("prefetch", [array, b.add(start, offset)])


def streamed_arrays(loop: Op, or_dense: bool = False) -> list[Value]:
    """The 1-D arrays that a sparse loop accesses at its own position.

    A dense loop counts only with `or_dense`, since its arrays are often in the cache already.
    """
    if loop.attrs.get("dense", True) and not or_dense:
        return []
    body, inside = loop.blocks[0], defined_inside(loop)
    accesses = (op for op in body.ops if op.name in ("load", "store"))
    places = (op.operands[op.name == "store" :] for op in accesses)
    arrays = dict.fromkeys(array for array, *at in places if at == body.arguments[:1])
    return [array for array in arrays if array not in inside]


def _picking_reads(loop: Op) -> list[Op]:
    """The loads by which each iteration of a `for` takes the next coordinate or subscript."""
    roles = ("coordinates", "subscripts") if is_sparse_loop(loop) else ("subscripts",)
    body = loop.blocks[0] if loop.name == "for" else Block()
    reads = (op for op in body.ops if op.attrs.get("role") in roles)
    return [read for read in reads if read.operands[1:] == body.arguments[:1]]


def _is_row_load(op: Op) -> bool:
    """Is it `array[row, ..., k]`, with a `k` that some loop counts through?"""
    return op.name == "load" and len(op.operands) > 2 and op.operands[-1].op is None


def _picks(op: Op, read: Op) -> bool:
    """Is it a load that has the coordinate that was read as a subscript?"""
    return op.name == "load" and any(uncast(subscript) is read for subscript in op.operands[1:])


def _starts_segment(loop: Op, read: Op) -> Op | None:
    """The load of `positions[coordinate]`, if that is where the loop starts."""
    first = position_read(loop.operands[0]) if loop.name == "for" else None
    return first if first and uncast(first.operands[1]) is read else None
