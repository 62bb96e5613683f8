"""Finds how far a merge may load and store whole registers, which run past the ends of its rows.

    row i      row i + 1
    1 4 7      2 5 ...          A load takes a part of the next row too, which is then ignored.
    a b c      ? ? ...          A store spoils a part of it, which is then written again.

That spares the masks, which are slow on AVX2 and missing on NEON. It must stop short of the end of
each array, and of the entries that another thread writes. A scalar loop takes over there.
"""

from sparsenb.ir.core import Block, Function, Op, Value
from sparsenb.ir.merge import MergeOp
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import INDEX
from sparsenb.transforms.vector.merge_body import WideBody


def safe_limits(
    rewriter: Rewriter, function: Function, merge: MergeOp, wide: WideBody, reach: int
) -> dict[int, Value]:
    """The greatest value from which a step is safe, for each position and each counter.

    A step touches up to `reach` elements from each of them on. They are numbered with the
    positions first, and then the merge's carried values.
    """
    b, count = rewriter.builder, len(merge.iterators)
    arrays = {number: [it.coordinates] for number, it in enumerate(merge.iterators)}
    for op in merge.body.walk():
        if op.name == "load" and wide.may_overrun(op):
            arrays[merge.iterators.index(wide.positions[op.operands[-1]])].append(op.operands[0])
        elif op.name == "store" and op.operands[-1] in wide.counters:
            number = count + merge.carried.index(op.operands[-1])
            arrays.setdefault(number, []).append(op.operands[1])
    limits = {}
    for number, own in arrays.items():
        ends = [b.dim(rewriter.new(array)) for array in own]
        end_of_run = _end_of_run(rewriter, function.entry, merge.op) if number >= count else None
        limits[number] = b.sub(end_of_run or b.combine("min", ends), reach)
    return limits


def _end_of_run(
    rewriter: Rewriter, block: Block, merge: Op, loop: Op | None = None
) -> Value | None:
    """Where the entries that this thread appends one after another end, if they are in slots.

    It looks from `block` inwards, for the load of the start of the slot that the merge is in.
    """
    around = next(op for op in block.ops if merge in op.walk())
    for op in block.ops[: block.ops.index(around)]:
        if op.attrs.get("role") == "starts":
            b, (starts, slot) = rewriter.builder, op.operands
            end = b.add(rewriter.new(slot), 1)
            if loop and loop.name != "while" and loop.blocks[0].arguments[0] is slot:
                end = rewriter.new(loop.operands[1])  # it fills all the slots up to its bound
            return b.cast(b.load(rewriter.new(starts), end), INDEX)
    if around is merge:
        return None
    inner = next(own for own in around.blocks if merge in own.walk())
    return _end_of_run(rewriter, inner, merge, loop if around.name == "if" else around)
