"""Hand-built IR that the tests of lowering and of the backend share."""

from sparsenb.backend.native import load
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Block, LoopLabel, Value
from sparsenb.ir.types import F64, I32, INDEX, MemRef
from sparsenb.lowering.control_flow import parallel_to_for, to_blocks
from sparsenb.lowering.outline import outline


def lower(function):
    return [to_blocks(parallel_to_for(each)) for each in outline(function)[0]]


def compiled(function):
    return load(lower(function)).call


def parallel(builder, ranges, body, initial=(), kinds=(), shares=None, **attrs):
    """`ranges` holds (lower, upper, step), and `body(*ivs)` returns the contributions."""
    with builder.inside(Block([Value(INDEX, "i") for _ in ranges])) as block:
        contributions = body(*block.arguments) or ()
        blocks = [
            builder.region([value, value], lambda a, b, kind=kind: [builder.op(kind, a, b)])
            for value, kind in zip(initial, kinds)
        ]
        builder.emit("reduce", contributions, (), blocks, kinds=tuple(kinds))
    operands = [builder.coerce(bound) for bounds in zip(*ranges) for bound in bounds]
    operands += initial
    if shares is not None:
        operands.append(builder.coerce(shares))
        attrs["shares"] = True
    return builder.emit("parallel", operands, [v.type for v in initial], [block], **attrs).results


def spmv(index=I32):
    """(positions, coordinates, values, x) -> y, which raises IndexError(row, bad number)."""
    builder = Builder("spmv")
    positions, coordinates = (builder.argument(MemRef(index), name) for name in ("pos", "crd"))
    values, x = (builder.argument(MemRef(F64), name) for name in ("values", "x"))
    rows, entries, columns = builder.sub(builder.dim(positions), 1), *map(builder.dim, (values, x))
    y = builder.alloc(F64, [rows], "y")

    def row(i):
        start, end = (
            builder.cast(builder.load(positions, at, role="positions"), INDEX)
            for at in (i, builder.add(i, 1))
        )
        builder.require(builder.op("below", end, builder.add(entries, 1)), "", IndexError, i, end)
        builder.require(builder.op("below", start, builder.add(end, 1)), "", IndexError, i, start)

        def entry(p, total):
            j = builder.cast(builder.load(coordinates, p), INDEX)
            builder.require(builder.op("below", j, columns), "", IndexError, i, j)
            return [builder.add(total, builder.mul(builder.load(values, p), builder.load(x, j)))]

        (total,) = builder.for_(start, end, entry, [builder.constant(0, F64)], name="p")
        builder.store(total, y, i)

    parallel(builder, [(0, rows, 1)], row, label=LoopLabel(("i",)))
    return builder.finish(y)
