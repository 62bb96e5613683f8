"""Merge steps that need no sorting, only to know which coordinates the blocks share.

A  1 4 7      common     4              for a product: A's coordinates that B has too
B  2 4        tallied    1 4 7 | 2 .    for counting a sum, where order does not matter
"""

from collections.abc import Sequence
from functools import partial

from sparsenb.ir.builder import Values
from sparsenb.ir.core import Value
from sparsenb.ir.types import BOOL, U32, Vector
from sparsenb.transforms.vector.masks import count, low_bits, mask_of
from sparsenb.transforms.vector.merge_steps import Block, Piece, Source, Step
from sparsenb.transforms.vector.sorting_network import HALF, LANES, PADDING, compress, find, pick
from sparsenb.transforms.vector.widen import iota


def tallied(step: Step, carried: Values) -> Values:
    """Each block's lanes that no earlier block has. The body must not ask who has them."""
    b, blocks = step.builder, step.next_blocks()
    for number, own in enumerate(blocks):
        earlier = (_among(step, own.coordinates, other.coordinates) for other in blocks[:number])
        is_new = b.combine("and", [own.taken, *map(b.negate, earlier)])
        carried = step.run(Piece(own.coordinates, is_new), carried)
    return [*(block.length for block in blocks), *carried]


def tallied_in_common(step: Step, carried: Values) -> Values:
    blocks = step.next_blocks()
    shared = _shared(step, blocks)
    sources = [Source(block.position, shared) for block in blocks]
    carried = step.run(Piece(blocks[0].coordinates, shared, sources), carried)
    return [*(block.length for block in blocks), *carried]


def common(step: Step, carried: Values) -> Values:
    b, blocks = step.builder, step.next_blocks()
    shared = _shared(step, blocks)
    coordinates = compress(b, blocks[0].coordinates, shared)
    places = [_places(step, blocks, own, shared) for own in blocks]
    bits = low_bits(b, count(b, shared))

    def piece(start: int, carried: Values) -> Values:
        lanes, active = range(start, start + HALF), mask_of(b, b.op("shr", bits, start), HALF)
        sources = [
            Source(block.position, active, pick(b, own, lanes), block)
            for block, own in zip(blocks, places)
        ]
        return step.run(Piece(pick(b, coordinates, lanes), active, sources), carried)

    # The number of matches would be harder to predict than the lengths of the rows.
    is_long = b.op("gt", b.combine("min", [unread.left for unread in step.operands]), HALF)
    carried = piece(0, carried)
    carried = b.if_(is_long, partial(piece, HALF, carried), partial(list, carried))
    return [*(block.length for block in blocks), *carried]


def _shared(step: Step, blocks: Sequence[Block]) -> Value:
    first, *others = blocks
    hits = (_among(step, first.coordinates, other.coordinates) for other in others)
    return step.builder.combine("and", [first.taken, *hits])


def _places(step: Step, blocks: Sequence[Block], own: Block, shared: Value) -> Value:
    """The lanes of `own` that have the first block's `shared` coordinates."""
    b, first = step.builder, blocks[0].coordinates
    if own is blocks[0]:
        return compress(b, iota(b, LANES, U32), shared)
    if not step.hardware.has_matching:
        return compress(b, find(b, own.coordinates, first)[0], shared)
    # Lanes that match but are not taken, such as padding, come after those that count.
    wanted = first if len(blocks) == 2 else b.select(shared, first, PADDING)
    return compress(b, iota(b, LANES, U32), _among(step, own.coordinates, wanted))


def _among(step: Step, keys: Value, table: Value) -> Value:
    if not step.hardware.has_matching:
        return find(step.builder, table, keys)[1]
    return step.builder.emit("among", [keys, table], [Vector(BOOL, LANES)]).result
