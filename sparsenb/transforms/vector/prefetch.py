"""Asks for memory ahead of time: level arrays further on, and the dense rows of later entries.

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
from sparsenb.ir.structure import position_read, uncast
from sparsenb.ir.types import INDEX, MemRef
from sparsenb.support.decisions import Decision

_DISTANCE = 48  # entries ahead, for rows
_SEGMENTS = 4  # entries ahead, for sparse rows
_OWN = 16  # rows ahead, for a dense row that a whole sparse row uses
_STREAM = 800  # elements ahead, for level arrays
_LINE, _BYTES = 64, 256  # of a cache line, and of the part of a row that is asked for


def stream(b: Builder, array: Value, position: Value, count: int = 1) -> None:
    """For an array that is read in order, `count` elements at a time.

    The processor's own prefetcher falls behind when loads are masked, or rows are short.
    """
    size = array.type.element.dtype.itemsize
    with b.at(housekeeping="prefetch"):
        for offset in range(0, count * size, _LINE):
            b.emit("prefetch", [array, b.add(position, _STREAM + offset // size)])


def prefetch_rows(function: Function) -> tuple[Function, list[Decision]]:
    return _Prefetcher.apply(function)


class _Prefetcher(DecidingRewriter):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.pending: dict[Op, list[Callable[[Op], object]]] = {}  # by the load of a coordinate

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name == "for" and not op.attrs.get("dense", True):
            with self.builder.at(housekeeping="prefetch"):
                self.plan(op)
            for array in walked_arrays(op):
                stream(self.builder, self.new(array), self.new(op.operands[0]))
        with self.builder.at(housekeeping="prefetch") if op in self.pending else nullcontext():
            for ask in self.pending.get(op, ()):
                ask(op)
        return super().rewrite(op)

    def plan(self, loop: Op) -> None:
        b, body, inside = self.builder, loop.blocks[0], defined_inside(loop)
        unfit = inside | {op.operands[1] for op in body.walk() if op.name == "store"}
        for load in filter(_is_row_load, body.walk()):
            array, row, column = load.operands
            if row.op is None and column in inside and unfit.isdisjoint([array, row]):
                _fetch_row(b, self.new(array), b.add(self.new(row), _OWN), b.constant(0))
        for read in body.ops:
            if read.attrs.get("role") != "coordinates" or read.operands[1] is not body.arguments[0]:
                continue
            asks = self.pending.setdefault(read, [])
            rows = {
                op.operands[0]: op
                for op in body.walk()
                if _is_row_load(op) and uncast(op.operands[1]) is read
            }
            for load in (load for array, load in rows.items() if array not in unfit):
                start = (
                    b.constant(0) if load.operands[-1] in inside else self.new(load.operands[-1])
                )
                asks.append(partial(self.ask_for_row, load, start))
                self.explain(loop, load.operands[0].name, _DISTANCE)
            for inner in body.ops:
                if (first := _starts_segment(inner, read)) and walked_arrays(inner):
                    asks.append(partial(self.ask_for_segment, first, walked_arrays(inner)))
                    self.explain(loop, first.origin.tensor, _SEGMENTS)

    def explain(self, loop: Op, tensor: str, distance: int) -> None:
        reason = f"Rows of `{tensor}` are fetched {distance} entries ahead."
        self.decide("prefetch", loop, "ahead", reason)

    def ahead(self, coordinates: Value, position: Value, distance: int) -> Value:
        b = self.builder
        later = b.op("min", b.add(position, distance), b.sub(b.dim(coordinates), 1))
        return b.cast(b.load(coordinates, later), INDEX)

    def ask_for_row(self, row: Op, start: Value, read: Op) -> None:
        """A prefetch cannot fault, so the coordinate need not have been checked."""
        array, coordinates, position = self.all_new([row.operands[0], *read.operands])
        _fetch_row(self.builder, array, self.ahead(coordinates, position, _DISTANCE), start)

    def ask_for_segment(self, first: Op, arrays: list[Value], read: Op) -> None:
        """For a sparse row. Its position is really loaded, so the coordinate is kept in range."""
        b, positions = self.builder, self.new(first.operands[0])
        coordinates, position = self.all_new(read.operands)
        coordinate = self.ahead(coordinates, position, _SEGMENTS)
        coordinate = b.select(b.op("below", coordinate, b.dim(positions)), coordinate, 0)
        start = b.cast(b.load(positions, coordinate), INDEX)
        for array in self.all_new(arrays):
            for offset in range(0, 16, _LINE // array.type.element.dtype.itemsize):
                b.emit("prefetch", [array, b.add(start, offset)])


def walked_arrays(loop: Op, or_dense: bool = False) -> list[Value]:
    """The vectors that a sparse loop uses at its own position. A dense one may be reusing them."""
    if loop.attrs.get("dense", True) and not or_dense:
        return []
    body, inside = loop.blocks[0], defined_inside(loop)
    accesses = (op for op in body.ops if op.name in ("load", "store"))
    places = (op.operands[op.name == "store" :] for op in accesses)
    arrays = dict.fromkeys(array for array, *at in places if at == body.arguments[:1])
    return [array for array in arrays if array not in inside]


def _fetch_row(b: Builder, matrix: Value, row: Value, start: Value) -> None:
    size, last = matrix.type.element.dtype.itemsize, b.sub(b.dim(matrix, 1), 1)
    for offset in [*range(0, _BYTES, _LINE), _BYTES - size]:
        b.emit("prefetch", [matrix, row, b.add(start, b.op("min", offset // size, last))])


def _is_row_load(op: Op) -> bool:
    """Is it `matrix[row, k]`, with a `k` that some loop counts through?"""
    type = op.operands[0].type if op.name == "load" else None
    return isinstance(type, MemRef) and type.rank == 2 and op.operands[2].op is None


def _starts_segment(loop: Op, read: Op) -> Op | None:
    """The load of `positions[coordinate]`, if that is where the loop starts."""
    first = position_read(loop.operands[0]) if loop.name == "for" else None
    return first if first and uncast(first.operands[1]) is read else None
