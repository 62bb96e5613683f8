"""Privatization: each thread gets its own copy of an array that all the iterations add into.

    for j                          parallel j, in `shares` fixed runs
      y[i] += ...        =>          (y if worker == 0 else copies[worker - 1])[i] += ...
                                   for each copy: parallel n: y[n] += copy[n]

The runs are fixed and the copies are combined in order, so the result repeats to the bit.
"""

from collections.abc import Sequence
from functools import partial

from sparsenb.analysis.independence import Independence
from sparsenb.analysis.work import estimate_work
from sparsenb.ir.builder import Builder, Values, named, sweep
from sparsenb.ir.core import Block, Op, Value, block_like
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import MemRef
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
        shares = named(_shares(rewriter, loop, sizes, tuning), "shares")
        copies = _allocate(b, result, [b.mul(b.sub(shares, 1), sizes[0]), *sizes[1:]], combine)

    old = loop.blocks[0]
    with b.inside(block_like(old.arguments[:1])) as body:
        with b.at(housekeeping="private copies"):
            worker = named(b.worker(), "worker")
            is_first = b.op("eq", worker, 0)
            private = named(b.select(is_first, result, copies), f"private_{result.name}")
            offset = named(b.mul(b.op("max", b.sub(worker, 1), 0), sizes[0]), "offset")
        for op in _redirected(rewriter, old, body.arguments[0], shared, private, offset):
            rewriter.visit(op)
        b.emit("reduce", kinds=())
    bounds = rewriter.all_new(loop.operands[:3])
    # Within one share the iterations still collide, so they may not go on lanes.
    b.emit("parallel", [*bounds, shares], (), [body], **loop.attrs, shares=True, independent=False)

    with b.at(housekeeping="private copies", tensor=store.origin.tensor):
        fold_in = partial(_fold_in, b, result, copies, sizes, combine)
        b.for_(0, b.sub(shares, 1), fold_in, name="copy")
    return []


def _shares(rewriter: Rewriter, loop: Op, sizes: Values, tuning: Tuning) -> Value:
    """Builds the number of threads whose work pays for their copies."""
    b = rewriter.builder
    each = tuning.work_per_vector_element if len(sizes) == 1 else tuning.work_per_matrix_element
    cost = b.add(b.mul(b.combine("mul", sizes), each), tuning.work_per_share)
    worthwhile = b.add(b.op("div", estimate_work(b, loop, rewriter.new, tuning), cost), 1)
    return b.op("min", worthwhile, b.threads())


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
