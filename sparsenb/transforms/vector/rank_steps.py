"""Steps of a merge on up to 8 lanes, which are compressed and expanded by way of a table.

Each look-up is slow to answer, so these steps move coordinates as little as they can. They find
each coordinate's *rank* in the other block, by comparing all pairs, and derive the rest from that.

    A                   1  4  7  9
    B                   2  4  5  8
    rank in B           0  1  3  4      how many of B's coordinates are less
    is in B             .  x  .  .      whether B has the coordinate at that rank
    place in A or B     0  2  4  6      lane + rank - the number of earlier ones that are in B
"""

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Value
from sparsenb.ir.types import I32, INDEX, U32, U64
from sparsenb.transforms.vector import lane_moves as moves
from sparsenb.transforms.vector import merge_steps as steps
from sparsenb.transforms.vector.lane_moves import width_of
from sparsenb.transforms.vector.merge_steps import (
    CoordinateBlock,
    LaneGroup,
    MergeStep,
    ValueSource,
)
from sparsenb.transforms.vector.widen import horizontal, iota


def intersect_in_place(step: MergeStep, carried: Values) -> Values:
    """Runs the body on the first block's lanes that every other block has."""
    b, blocks = step.builder, step.next_blocks()
    first, *others = blocks
    found = [_ranks(b, first.coordinates, other.coordinates) for other in others]
    shared = b.combine("and", [first.taken, *(is_there for _, is_there in found)])
    sources = [ValueSource(first.position, shared, None, first)]
    for block, (ranks, _) in zip(others, found):
        sources.append(ValueSource(block.position, shared, _as_places(b, ranks), block))
    carried = step.run_body(LaneGroup(first.coordinates, shared, sources, is_packed=False), carried)
    return [*(block.length for block in blocks), *carried]


def unite_by_ranks(step: MergeStep, carried: Values) -> Values:
    """Runs the body on the least coordinates that either of two blocks has: one register of them.

    No unread coordinate can be among those.
    """
    b, blocks = step.builder, step.whole_blocks()
    # Operands often have one pattern, and then the next step need not wait for the ranks.
    differ = moves.bits_of(b, b.op("ne", *(block.coordinates for block in blocks)))
    found = b.if_(
        b.op("eq", differ, 0),
        lambda: [moves.low_bits(b, blocks[0].length)] * 3,
        lambda: _least_of_both(b, *blocks),
    )
    *hits, active = (moves.mask_of(b, bits, step.lanes) for bits in found)
    sides = [moves.expand(b, block.coordinates, hit) for block, hit in zip(blocks, hits)]
    sources = [ValueSource(block.position, hit) for block, hit in zip(blocks, hits)]
    carried = step.run_body(LaneGroup(b.combine("or", sides), active, sources), carried)
    return [*(moves.count_lanes(b, hit) for hit in hits), *carried]


def _least_of_both(
    b: Builder, first: CoordinateBlock, second: CoordinateBlock
) -> tuple[Value, Value, Value]:
    """In the union's first register, a bit for each lane that the first, second or either fills."""
    lanes = width_of(first.coordinates)
    ranks, is_shared = _ranks(b, first.coordinates, second.coordinates)
    shared = b.cast(is_shared, U32)
    places = b.sub(b.add(b.add(iota(b, lanes, U32), ranks), shared), _prefix_sums(b, shared))
    # One word gets a bit at each place, and the same again in its upper half if that is shared.
    marks = b.select(first.taken, b.op("or", b.op("shl", shared, 16), 1), 0)
    word = b.cast(horizontal(b, "or", b.op("shl", marks, b.op("and", places, 31))), U64)
    both = b.op("shr", word, 16)
    length = b.sub(b.add(first.length, second.length), b.cast(b.op("popcount", both), INDEX))
    either = moves.low_bits(b, b.op("min", length, lanes))
    seconds = b.op("or", b.op("xor", word, 2**lanes - 1), both)
    return word, b.op("and", seconds, either), either


def _ranks(b: Builder, keys: Value, table: Value) -> tuple[Value, Value]:
    """For each key, how many of the sorted table's lanes are less, and whether it is there."""

    def is_less(keys: Value, table: Value) -> Value:
        return b.cast(b.op("lt", b.cast(table, I32), b.cast(keys, I32)), U32)

    ranks = steps.all_pairs(b, keys, table, is_less, "add")
    return ranks, b.op("eq", moves.permute(b, table, _as_places(b, ranks)), keys)


def _as_places(b: Builder, ranks: Value) -> Value:
    """A rank past the last lane wraps round to the first, which has some other coordinate."""
    return b.op("and", ranks, width_of(ranks) - 1)


def _prefix_sums(b: Builder, vector: Value) -> Value:
    """Each lane plus all those before it, by Sklansky's network."""
    lanes, zeros, size = width_of(vector), b.constant(0, vector.type), 1
    while size < lanes:  # each block of `size` lanes at an odd place adds the last lane before it
        before = (lane // size * size - 1 if lane & size else lanes for lane in range(lanes))
        vector = b.add(vector, moves.shuffle(b, vector, before, zeros))
        size *= 2
    return vector
