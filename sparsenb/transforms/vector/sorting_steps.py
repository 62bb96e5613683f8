"""Steps of a merge that unite blocks in order, by a sorting network.

They sort *keys*: a key is a coordinate, with the number of its operand in the low bits.
"""

from collections.abc import Callable, Sequence
from functools import partial

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Value
from sparsenb.ir.types import I32, INDEX, U64
from sparsenb.transforms.vector.lane_moves import (
    bits_of,
    compress,
    count_lanes,
    exchanged,
    low_bits,
    mask_of,
    shuffle,
    width_of,
    window,
)
from sparsenb.transforms.vector.merge_steps import (
    PADDING,
    CoordinateBlock,
    LaneGroup,
    MergeStep,
    ValueSource,
)


def unite(step: MergeStep, carried: Values) -> Values:
    """Runs the body on the coordinates that any block has, in order.

        A  1 4 7      keys        1a 2b 4a 4b 7a
        B  2 4        distinct    1  2  4  7
                      owners      a  b  ab a        a bit for each operand

    The keys fill a register for each operand. Loops take them a register at a time, and then half
    a register at a time, so the body is written once however many operands there are.
    """
    b, operands = step.builder, len(step.operands)
    is_short = b.op("le", b.combine("max", [rest.left for rest in step.operands]), step.body_lanes)
    found = b.if_(
        is_short,
        lambda: _sorted_keys(b, step.last_blocks(), _bitonic_merge_of_halves),
        lambda: _sorted_keys(b, step.next_blocks(), _bitonic_merge),
    )
    lengths, keys = found[:operands], found[operands:]
    padding = b.constant(PADDING, keys[0].type)

    def take_register(left: Value, previous: Value, *values: Value) -> Values:
        own, *later = values[:operands]
        distinct = _distinct(b, previous, own, later[0], operands)
        state = _run_halves(step, *distinct, values[operands:])
        return [b.sub(left, step.lanes), own, *later, padding, *state]

    state = [*(rest.position for rest in step.operands), *carried]
    initial = [b.combine("add", lengths), padding, *keys, *state]
    results = _while_any_left(b, initial, take_register)
    return [*lengths, *results[len(results) - len(carried) :]]


def unite_least(step: MergeStep, carried: Values) -> Values:
    """Runs the body on the coordinates of the least keys: one register of them.

        A  1 4 7 9      keys   1a 2b 4a 4b
        B  2 4 5 8      lanes  1  2  .  4       a coordinate stays in the lane of its last key

    No unread key can be less than those.
    """
    b, blocks = step.builder, step.whole_blocks()
    first, count = blocks[0], len(blocks)

    def as_they_are() -> Values:
        return [
            first.coordinates,
            *[low_bits(b, first.length)] * (1 + count),
            *[first.length] * count,
        ]

    # Operands often have one pattern, and then nothing need be sorted.
    differences = [b.op("xor", first.coordinates, other.coordinates) for other in blocks[1:]]
    are_alike = b.op("eq", bits_of(b, b.op("ne", b.combine("or", differences), 0)), 0)
    coordinates, *found = b.if_(are_alike, as_they_are, partial(_least_keys, b, blocks))
    active, *hits = (mask_of(b, bits, step.lanes) for bits in found[:-count])
    sources = [ValueSource(block.position, hit) for block, hit in zip(blocks, hits)]
    carried = step.run_body(LaneGroup(coordinates, active, sources, is_packed=False), carried)
    return [*found[-count:], *carried]


def _least_keys(b: Builder, blocks: Sequence[CoordinateBlock]) -> Values:
    """The lanes' coordinates, the bits of those that count and of each block's, and its length."""
    (keys, *others), tag_bits = _keys(b, blocks), _tag_bits(len(blocks))
    lanes = width_of(keys)
    for other in others:
        keys = _bitonic_sort(b, b.op("min", keys, _reversed(b, other)))
    coordinates, tags = b.op("shr", keys, tag_bits), b.op("and", keys, 2**tag_bits - 1)
    inside = low_bits(b, b.op("min", b.combine("add", [each.length for each in blocks]), lanes))
    following = shuffle(b, coordinates, [*range(1, lanes), lanes - 1])
    repeated = b.op("and", bits_of(b, b.op("eq", coordinates, following)), b.op("shr", inside, 1))
    owns = [b.op("and", bits_of(b, b.op("eq", tags, n)), inside) for n in range(len(others))]
    owns.append(b.combine("xor", [inside, *owns]))
    counts = [b.cast(b.op("popcount", own), INDEX) for own in owns]
    if len(blocks) == 2:
        lengths = _merge_path(b, *blocks)
    else:  # a key has shed its top bits, so padding is above even the last lane
        last = shuffle(b, coordinates, [lanes - 1] * lanes)
        lengths = [counts[0], *(_count_up_to(b, each.coordinates, last) for each in blocks[1:])]
    active = b.op("xor", inside, repeated)
    hits = [b.op("and", b.add(own, repeated), active) for own in owns]  # carried past the repeats
    for n in range(1, len(blocks)):  # its key for the last coordinate may not have fitted
        missing = b.cast(b.sub(lengths[n], counts[n]), U64)
        hits[n] = b.op("or", hits[n], b.op("shl", missing, lanes - 1))
    return [coordinates, active, *hits, *lengths]


def _merge_path(b: Builder, first: CoordinateBlock, second: CoordinateBlock) -> Values:
    """How many coordinates a step takes from each of two blocks. It need not wait for the sort."""
    rising, falling = first.coordinates, _reversed(b, second.coordinates)
    counts = _count_up_to(b, rising, falling), _count_up_to(b, falling, rising)
    return [b.op("min", count, block.length) for count, block in zip(counts, (first, second))]


def _count_up_to(b: Builder, coordinates: Value, bounds: Value) -> Value:
    return count_lanes(b, b.op("le", b.cast(coordinates, I32), b.cast(bounds, I32)))


def _keys(b: Builder, blocks: Sequence[CoordinateBlock]) -> Values:
    shift = _tag_bits(len(blocks))
    return [b.op("or", b.op("shl", each.coordinates, shift), n) for n, each in enumerate(blocks)]


def _reversed(b: Builder, vector: Value) -> Value:
    return shuffle(b, vector, reversed(range(width_of(vector))))


def _tag_bits(operands: int) -> int:
    return (operands - 1).bit_length()


def _sorted_keys(
    b: Builder, blocks: Sequence[CoordinateBlock], network: Callable[[Builder, Values], Values]
) -> Values:
    """Each block's length, then the registers of keys in order."""
    runs = [b.select(block.taken, own, PADDING) for block, own in zip(blocks, _keys(b, blocks))]
    keys = network(b, runs)
    padding = [b.constant(PADDING, keys[0].type)] * (len(blocks) - len(keys))
    return [*(block.length for block in blocks), *keys, *padding]


def _distinct(
    b: Builder, previous: Value, keys: Value, following: Value, operands: int
) -> tuple[Value, Value, Value]:
    """The coordinates whose last key is in this register: their number, they, and their owners."""
    tag_bits = _tag_bits(operands)

    def coordinate(keys: Value) -> Value:
        return b.op("shr", keys, tag_bits)

    def owner(keys: Value) -> Value:
        tags = b.op("and", keys, 2**tag_bits - 1)
        return b.add(tags, 1) if operands == 2 else b.op("shl", 1, tags)

    coordinates, owners = coordinate(keys), owner(keys)
    for distance in range(1, operands):
        earlier = window(b, previous, keys, width_of(keys) - distance)
        is_same = b.op("eq", coordinate(earlier), coordinates)
        owners = b.select(is_same, b.op("or", owners, owner(earlier)), owners)
    is_last = b.op("ne", coordinates, coordinate(window(b, keys, following, 1)))
    return count_lanes(b, is_last), compress(b, coordinates, is_last), compress(b, owners, is_last)


def _run_halves(
    step: MergeStep, total: Value, coordinates: Value, owners: Value, state: Values
) -> Values:
    """Runs the body on `total` lanes. `state` is each position, then what the body carries."""
    b, operands, half = step.builder, len(step.operands), step.body_lanes

    def take_half(left: Value, coordinates: Value, owners: Value, *state: Value) -> Values:
        own = shuffle(b, owners, range(half))
        hits = [b.op("ne", b.op("and", own, 1 << number), 0) for number in range(operands)]
        sources = [ValueSource(position, hit) for position, hit in zip(state, hits)]
        group = LaneGroup(shuffle(b, coordinates, range(half)), b.op("ne", own, 0), sources)
        carried = step.run_body(group, state[operands:])
        positions = [b.add(source.position, count_lanes(b, source.hit)) for source in sources]
        rest = (window(b, lanes, lanes, half) for lanes in (coordinates, owners))
        return [b.sub(left, half), *rest, *positions, *carried]

    return _while_any_left(b, [total, coordinates, owners, *state], take_half)[3:]


def _while_any_left(b: Builder, initial: Values, body: Callable[..., Values]) -> Values:
    return b.while_(initial, lambda left, *_: b.op("gt", left, 0), body, brief=True)


# Batcher's bitonic merging network. A bitonic sequence is one that rises and then falls.


def _bitonic_merge(b: Builder, registers: Values) -> Values:
    """Merges sorted registers. The results, laid end to end, are sorted too."""
    if len(registers) == 1:
        return registers
    half = 1 << (len(registers) - 1).bit_length() - 1
    rising, others = _bitonic_merge(b, registers[:half]), _bitonic_merge(b, registers[half:])
    falling = [_reversed(b, register) for register in reversed(others)]
    parts = _bitonic_split(b, [*rising, *[None] * (half - len(falling)), *falling])
    return [_bitonic_sort(b, part) for part in parts if part]


def _bitonic_merge_of_halves(b: Builder, registers: Values) -> Values:
    """Merges sorted registers whose upper halves are padding, into half as many."""
    lanes = width_of(registers[0])
    up_then_down = [*range(lanes // 2), *reversed(range(lanes, lanes + lanes // 2))]
    pairs = zip(registers[::2], registers[1::2])
    joined = [_bitonic_sort(b, shuffle(b, first, up_then_down, second)) for first, second in pairs]
    return _bitonic_merge(b, [*joined, *registers[2 * len(joined) :]])


def _bitonic_split(b: Builder, run: Sequence[Value | None]) -> list[Value | None]:
    """Exchanges lanes until no register has a key above the next one's. None is all padding."""
    if len(run) == 1:
        return list(run)
    pairs = list(zip(run, run[len(run) // 2 :]))
    lower = [b.op("min", x, y) if x and y else x or y for x, y in pairs]
    upper = [b.op("max", x, y) if x and y else None for x, y in pairs]
    return _bitonic_split(b, lower) + _bitonic_split(b, upper)


def _bitonic_sort(b: Builder, keys: Value) -> Value:
    """Sorts one bitonic register, by exchanges between ever closer lanes."""
    lanes = width_of(keys)
    distance = lanes // 2
    while distance:
        partners = exchanged(b, keys, distance)
        choices = (lane + lanes * bool(lane & distance) for lane in range(lanes))
        keys = shuffle(b, b.op("min", keys, partners), choices, b.op("max", keys, partners))
        distance //= 2
    return keys
