"""Privatization: each thread gets its own copy of an array that all the iterations add into.

    for j                          parallel j, in `shares` fixed runs
      y[i] += ...        =>          (y if worker == 0 else copies[worker - 1])[i] += ...
                                   for each copy: parallel n: y[n] += copy[n]

The runs are fixed and the copies are combined in order, so the result repeats to the bit.

Entries that are sorted by the result's row, as COO's often are, need no copies. If a scan finds
them so, the threads share the result, and each takes whole rows of it.
"""

from collections.abc import Sequence
from functools import partial

from sparsenb.analysis.independence import Independence
from sparsenb.analysis.work import estimate_work
from sparsenb.ir.builder import Builder, Values, named, sweep
from sparsenb.ir.core import Block, Op, Value, block_like
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import leading_coordinate, uncast
from sparsenb.ir.types import INDEX, MemRef
from sparsenb.support.hardware import Tuning


def can_privatize(loop: Op) -> bool:
    """Whether the loop carries nothing, and only combines values into one array."""
    stores = [op for op in loop.walk() if op.name == "store"]
    arrays = {store.operands[1] for store in stores}
    return not loop.results and len(arrays) == 1 and all(s.attrs.get("combine") for s in stores)


def privatize(rewriter: Rewriter, loop: Op, facts: Independence, tuning: Tuning) -> Sequence[Value]:
    """Builds the private copies, the parallel loop, and the loop that combines the copies."""
    b, store = rewriter.builder, facts.collisions[0].store
    shared, combine = store.operands[1], store.attrs["combine"]
    result = rewriter.new(shared)
    assert isinstance(result.type, MemRef)
    with b.at(housekeeping="private copies", tensor=store.origin.tensor):
        sizes = [b.dim(result, axis) for axis in range(result.type.rank)]
        rows = row_coordinates(loop)
        shares, is_sorted = _shares(rewriter, loop, sizes, rows, tuning)
        count = b.select(is_sorted, 0, b.sub(shares, 1))
        copies = _allocate(b, result, [b.mul(count, sizes[0]), *sizes[1:]], combine)

    old = loop.blocks[0]
    with b.inside(block_like(old.arguments[:1])) as body:
        with b.at(housekeeping="private copies"):
            worker = b.select(is_sorted, 0, named(b.worker(), "worker"))
            is_first = b.op("eq", worker, 0)
            private = named(b.select(is_first, result, copies), f"private_{result.name}")
            offset = named(b.mul(b.op("max", b.sub(worker, 1), 0), sizes[0]), "offset")
        for op in _redirected(rewriter, old, body.arguments[0], shared, private, offset):
            rewriter.visit(op)
        b.emit("reduce", kinds=())
    bounds = rewriter.all_new(loop.operands[:3])
    # Within one share the iterations still collide, so they may not go on lanes.
    attrs = (
        loop.attrs | {"shares": True, "independent": False} | ({"keeps_runs": True} if rows else {})
    )
    b.emit("parallel", [*bounds, shares], (), [body], **attrs)

    with b.at(housekeeping="private copies", tensor=store.origin.tensor):
        fold_in = partial(_fold_in, b, result, copies, sizes, combine)
        b.for_(0, count, fold_in, name="copy")
    return []


def row_coordinates(loop: Op) -> Value | None:
    """The array from which each iteration takes the row that it writes, if there is one."""
    read = leading_coordinate(loop)
    rows = (op.operands[2] for op in loop.walk() if op.name == "store")
    return read.operands[0] if read and all(uncast(row) is read for row in rows) else None


def _shares(
    rewriter: Rewriter, loop: Op, sizes: Values, rows: Value | None, tuning: Tuning
) -> tuple[Value, Value]:
    """Builds the number of threads that the work pays for, and whether they can do without copies.

    The `rows` are scanned only if that is quicker than making the copies.
    """
    b, work = rewriter.builder, estimate_work(rewriter.builder, loop, rewriter.new, tuning)
    each = tuning.work_per_vector_element if len(sizes) == 1 else tuning.work_per_matrix_element
    copy = b.mul(b.combine("mul", sizes), each)

    def paid_for(cost: Value) -> Value:
        worthwhile = b.add(b.op("div", work, b.add(cost, tuning.work_per_share)), 1)
        return b.op("min", worthwhile, b.threads())

    is_sorted = b.truth(False)
    if rows:
        first, last = rewriter.all_new(loop.operands[:2])
        saved = b.mul(b.sub(paid_for(b.constant(0)), 1), copy)
        scan = partial(_is_sorted, b, rewriter.new(rows), first, last)
        (is_sorted,) = b.if_(b.op("gt", saved, b.sub(last, first)), scan, lambda: [is_sorted])
    return named(paid_for(b.select(is_sorted, 0, copy)), "shares"), named(is_sorted, "is_sorted")


def _is_sorted(b: Builder, array: Value, first: Value, last: Value) -> Values:
    def falls(number: Value) -> Values:
        before, now = (b.load(array, b.add(b.add(first, number), step)) for step in (0, 1))
        return [b.cast(b.op("lt", now, before), INDEX)]

    return [b.op("eq", b.parallel(b.sub(b.sub(last, first), 1), falls, "n")[0], 0)]


def _allocate(b: Builder, result: Value, sizes: Values, combine: str) -> Value:
    element = result.type.element
    copies = b.alloc(element, sizes, f"{result.name}.copies")
    sweep(b, copies, sizes, lambda _: b.identity(combine, element), parallel=True)
    return copies


class _Redirect(Rewriter):
    """Sends the loads and stores of one array to a part of another."""

    def __init__(self, builder: Builder, shared: Value, private: Value, offset: Value) -> None:
        super().__init__(builder)
        self.shared, self.private, self.offset = shared, private, offset

    def new(self, old: Value) -> Value:
        return self.mapping.get(old, old)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name not in ("load", "store") or self.shared not in op.operands:
            return super().rewrite(op)
        operands, at = self.all_new(op.operands), op.operands.index(self.shared)
        operands[at : at + 2] = self.private, self.builder.add(operands[at + 1], self.offset)
        types = [result.type for result in op.results]
        return self.builder.emit(op.name, operands, types, **op.attrs).results


def _redirected(
    rewriter: Rewriter, old: Block, iv: Value, shared: Value, private: Value, offset: Value
) -> list[Op]:
    """The old body's operations on the private copy, ready for `rewriter` to visit."""
    rewriter.mapping.update({private: private, offset: offset})
    block = _Redirect(Builder("redirected"), shared, private, offset).copy_block(old)
    rewriter.mapping[block.arguments[0]] = iv
    return block.ops[:-1]


def _fold_in(
    b: Builder, result: Value, copies: Value, sizes: Values, combine: str, n: Value
) -> None:
    """Builds the loop that combines copy number `n` into the result."""

    def combined(place: Values) -> Value:
        private = b.load(copies, b.add(b.mul(n, sizes[0]), place[0]), *place[1:])
        return arithmetic.apply(b, combine, [b.load(result, *place), private])

    sweep(b, result, sizes, combined, parallel=True)
