"""Software prefetching of level arrays, and of the rows that later entries will pick.

    for p:                          for p:
      j = crd[p]            =>        prefetch X[crd[p + 48], :]
      ... X[j, k] ...                 j = crd[p]
                                      ... X[j, k] ...

The processor cannot guess a row's address, and it looks only a few entries ahead by itself.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, Op, Value, defined_inside
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import is_sparse_loop, position_read, uncast
from sparsenb.ir.types import INDEX, MemRef
from sparsenb.support.decisions import Decision
from sparsenb.support.hardware import Tuning


def prefetch(function: Function, tuning: Tuning) -> tuple[Function, list[Decision]]:
    if not any(map(is_sparse_loop, function.walk())):
        return function, []
    prefetcher = _Prefetcher(Builder(function.name), tuning)
    return prefetcher.run(function), prefetcher.decisions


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
        self.pending: dict[Op, list[Callable[[Op], object]]] = {}  # by the load of a coordinate

    def rewrite(self, op: Op) -> Sequence[Value]:
        if is_sparse_loop(op):
            with self.builder.at(housekeeping="prefetch"):
                self.plan(op)
            for array in streamed_arrays(op):
                prefetch_stream(
                    self.builder, self.tuning, self.new(array), self.new(op.operands[0])
                )
        with self.builder.at(housekeeping="prefetch") if op in self.pending else nullcontext():
            for emit_prefetch in self.pending.get(op, ()):
                emit_prefetch(op)
        return super().rewrite(op)

    def plan(self, loop: Op) -> None:
        """Prefetches for the whole loop now, and notes what each entry should prefetch."""
        b, body, inside = self.builder, loop.blocks[0], defined_inside(loop)
        changing = inside | {op.operands[1] for op in body.walk() if op.name == "store"}
        for load in filter(_is_row_load, body.walk()):
            array, row, column = load.operands
            if row.op is None and column in inside and changing.isdisjoint([array, row]):
                later = b.add(self.new(row), self.tuning.outer_row_distance)
                self.fetch_row(self.new(array), later, b.constant(0))
        for read in body.ops:
            if read.attrs.get("role") != "coordinates" or read.operands[1] is not body.arguments[0]:
                continue
            prefetches = self.pending.setdefault(read, [])
            rows = {
                op.operands[0]: op
                for op in body.walk()
                if _is_row_load(op) and uncast(op.operands[1]) is read
            }
            for load in (load for array, load in rows.items() if array not in changing):
                start = (
                    b.constant(0) if load.operands[-1] in inside else self.new(load.operands[-1])
                )
                prefetches.append(partial(self.fetch_dense_row, load, start))
                self.explain(loop, load.operands[0].name, self.tuning.dense_row_distance)
            if rows:  # so few entries are in flight that one element's miss is waited for too
                picks = (op for op in body.walk() if _picks_element(op, read))
                for array in dict.fromkeys(op.operands[0] for op in picks):
                    if array not in changing:
                        prefetches.append(partial(self.fetch_element, array))
            for inner in body.ops:
                if (first := _starts_segment(inner, read)) and streamed_arrays(inner):
                    prefetches.append(partial(self.fetch_sparse_row, first, streamed_arrays(inner)))
                    self.explain(loop, first.origin.tensor, self.tuning.sparse_row_distance)

    def explain(self, loop: Op, tensor: str, distance: int) -> None:
        reason = f"Rows of `{tensor}` are fetched {distance} entries ahead."
        self.decide("prefetch", loop, "ahead", reason)

    def ahead(self, coordinates: Value, position: Value, distance: int) -> Value:
        """The coordinate so many entries further on, or the last one."""
        b = self.builder
        later = b.op("min", b.add(position, distance), b.sub(b.dim(coordinates), 1))
        return b.cast(b.load(coordinates, later), INDEX)

    def fetch_dense_row(self, row: Op, start: Value, read: Op) -> None:
        """Prefetches a later entry's dense row. That cannot fault, so it needs no check."""
        array, coordinates, position = self.all_new([row.operands[0], *read.operands])
        coordinate = self.ahead(coordinates, position, self.tuning.dense_row_distance)
        self.fetch_row(array, coordinate, start)

    def fetch_element(self, vector: Value, read: Op) -> None:
        """Prefetches the element of a vector that a later entry picks."""
        coordinates, position = self.all_new(read.operands)
        coordinate = self.ahead(coordinates, position, self.tuning.dense_row_distance)
        self.builder.emit("prefetch", [self.new(vector), coordinate])

    def fetch_row(self, matrix: Value, row: Value, start: Value) -> None:
        b, length = self.builder, self.tuning.prefetched_row_bytes
        size, last = matrix.type.element.dtype.itemsize, b.sub(b.dim(matrix, 1), 1)
        for offset in [*range(0, length, self.tuning.cache_line), length - size]:
            b.emit("prefetch", [matrix, row, b.add(start, b.op("min", offset // size, last))])

    def fetch_sparse_row(self, first: Op, arrays: list[Value], read: Op) -> None:
        """Prefetches a later entry's sparse row. Its start is loaded, so it must be in range."""
        b, positions = self.builder, self.new(first.operands[0])
        coordinates, position = self.all_new(read.operands)
        coordinate = self.ahead(coordinates, position, self.tuning.sparse_row_distance)
        coordinate = b.select(b.op("below", coordinate, b.dim(positions)), coordinate, 0)
        start = b.cast(b.load(positions, coordinate), INDEX)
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


def _is_row_load(op: Op) -> bool:
    """Is it `matrix[row, k]`, with a `k` that some loop counts through?"""
    type = op.operands[0].type if op.name == "load" else None
    return isinstance(type, MemRef) and type.rank == 2 and op.operands[2].op is None


def _picks_element(op: Op, read: Op) -> bool:
    """Is it `vector[j]`, for the coordinate `j` that was read?"""
    return op.name == "load" and len(op.operands) == 2 and uncast(op.operands[1]) is read


def _starts_segment(loop: Op, read: Op) -> Op | None:
    """The load of `positions[coordinate]`, if that is where the loop starts."""
    first = position_read(loop.operands[0]) if loop.name == "for" else None
    return first if first and uncast(first.operands[1]) is read else None
