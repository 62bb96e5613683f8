"""Steps of a merge that only ask which coordinates the blocks share, and where they have them.

    A            1  4  7  9
    B            2  4  5  8
    rank in B    0  1  3  4      how many of B's coordinates are less
    is in B      .  x  .  .      whether B has the coordinate at that rank

Narrow registers compare all pairs of lanes, and wide ones do a binary search.
"""

from collections.abc import Callable, Sequence
from functools import partial

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Value
from sparsenb.ir.types import BOOL, I32, U32, Vector
from sparsenb.transforms.vector.lane_moves import (
    compress,
    count_lanes,
    exchanged,
    low_bits,
    mask_of,
    permute,
    shuffle,
    width_of,
)
from sparsenb.transforms.vector.merge_steps import (
    PADDING,
    CoordinateBlock,
    LaneGroup,
    MergeStep,
    ValueSource,
)
from sparsenb.transforms.vector.widen import iota

_ALL_PAIRS_LANES = 8  # with more, a binary search takes fewer instructions


def intersect(step: MergeStep, carried: Values) -> Values:
    """Runs the body on the coordinates that every block has, packed to the front."""
    b, blocks, half = step.builder, step.next_blocks(), step.lanes // 2
    shared = _shared(step, blocks)
    coordinates = compress(b, blocks[0].coordinates, shared)
    places = [_places(step, blocks, own, shared) for own in blocks]
    bits = low_bits(b, count_lanes(b, shared))

    def run_half(start: int, carried: Values) -> Values:
        lanes, active = range(start, start + half), mask_of(b, b.op("shr", bits, start), half)
        sources = [
            ValueSource(block.position, active, shuffle(b, own, lanes), block)
            for block, own in zip(blocks, places)
        ]
        return step.run_body(LaneGroup(shuffle(b, coordinates, lanes), active, sources), carried)

    # A branch on the number of matches would be harder to predict than one on the rows' lengths.
    is_long = b.op("gt", b.combine("min", [rest.left for rest in step.operands]), half)
    carried = run_half(0, carried)
    carried = b.if_(is_long, partial(run_half, half, carried), partial(list, carried))
    return [*(block.length for block in blocks), *carried]


def intersect_in_place(step: MergeStep, carried: Values) -> Values:
    """Runs the body on the first block's lanes that every other block has.

    Compressing by way of a table is slow, so they stay where they are.
    """
    b, blocks = step.builder, step.next_blocks()
    first, *others = blocks
    found = [_ranks(b, first.coordinates, other.coordinates) for other in others]
    shared = b.combine("and", [first.taken, *(is_there for _, is_there in found)])
    sources = [ValueSource(first.position, shared, None, first)]
    for block, (ranks, _) in zip(others, found):
        sources.append(ValueSource(block.position, shared, _as_places(b, ranks), block))
    carried = step.run_body(LaneGroup(first.coordinates, shared, sources, is_packed=False), carried)
    return [*(block.length for block in blocks), *carried]


def intersect_to_count(step: MergeStep, carried: Values) -> Values:
    """Runs the body on the first block's lanes that every other block has."""
    blocks = step.next_blocks()
    shared = _shared(step, blocks)
    sources = [ValueSource(block.position, shared) for block in blocks]
    carried = step.run_body(LaneGroup(blocks[0].coordinates, shared, sources), carried)
    return [*(block.length for block in blocks), *carried]


def unite_to_count(step: MergeStep, carried: Values) -> Values:
    """Runs the body on each block's lanes that no earlier block has."""
    b, blocks = step.builder, step.next_blocks()
    for number, own in enumerate(blocks):
        earlier = (_among(step, own.coordinates, other.coordinates) for other in blocks[:number])
        is_new = b.combine("and", [own.taken, *map(b.negate, earlier)])
        carried = step.run_body(LaneGroup(own.coordinates, is_new), carried)
    return [*(block.length for block in blocks), *carried]


def _shared(step: MergeStep, blocks: Sequence[CoordinateBlock]) -> Value:
    first, *others = blocks
    hits = (_among(step, first.coordinates, other.coordinates) for other in others)
    return step.builder.combine("and", [first.taken, *hits])


def _places(
    step: MergeStep, blocks: Sequence[CoordinateBlock], own: CoordinateBlock, shared: Value
) -> Value:
    """The numbers of the lanes of `own` that have the first block's `shared` coordinates."""
    b, first = step.builder, blocks[0].coordinates
    if own is blocks[0]:
        return compress(b, iota(b, step.lanes, U32), shared)
    if not step.hardware.has_matching:
        return compress(b, _binary_search(b, own.coordinates, first)[0], shared)
    # Lanes that match but are not taken, such as padding, come after those that count.
    wanted = first if len(blocks) == 2 else b.select(shared, first, PADDING)
    return compress(b, iota(b, step.lanes, U32), _among(step, own.coordinates, wanted))


def _among(step: MergeStep, keys: Value, table: Value) -> Value:
    """For each key, whether the table has it."""
    if step.hardware.has_matching:
        return step.builder.emit("among", [keys, table], [Vector(BOOL, step.lanes)]).result
    if step.lanes <= _ALL_PAIRS_LANES:
        b = step.builder  # the least `xor` is zero if some lane is equal
        return b.op("eq", _all_pairs(b, keys, table, partial(b.op, "xor"), "min"), 0)
    return _binary_search(step.builder, table, keys)[1]


def _ranks(b: Builder, keys: Value, table: Value) -> tuple[Value, Value]:
    """For each key, how many of the sorted table's lanes are less, and whether it is there."""

    def is_less(keys: Value, table: Value) -> Value:
        return b.cast(b.op("lt", b.cast(table, I32), b.cast(keys, I32)), U32)

    ranks = _all_pairs(b, keys, table, is_less, "add")
    return ranks, b.op("eq", permute(b, table, _as_places(b, ranks)), keys)


def _as_places(b: Builder, ranks: Value) -> Value:
    """A rank past the last lane wraps round to the first, which has some other coordinate."""
    return b.op("and", ranks, width_of(ranks) - 1)


def _all_pairs(
    b: Builder, keys: Value, table: Value, compare: Callable[[Value, Value], Value], total: str
) -> Value:
    """Compares each key with every lane of the table, and combines its answers by `total`.

    Lanes move quickest within a group of four. So the table turns within its groups, and only the
    keys, and then their answers, change groups.
    """
    turned, answers = [exchanged(b, table, distance) for distance in range(4)], []
    for distance in range(0, width_of(keys), 4):
        moved = exchanged(b, keys, distance)
        own = b.combine(total, [compare(moved, other) for other in turned])
        answers.append(exchanged(b, own, distance))
    return b.combine(total, answers)


def _binary_search(b: Builder, table: Value, keys: Value) -> tuple[Value, Value]:
    """For each key, where it would be in the sorted table, and whether it is there."""
    places, distance = b.constant(0, keys.type), width_of(table) // 2
    while distance:
        is_before = b.op("lt", permute(b, table, b.op("or", places, distance - 1)), keys)
        places = b.select(is_before, b.op("or", places, distance), places)
        distance //= 2
    return places, b.op("eq", permute(b, table, places), keys)
