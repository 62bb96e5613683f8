"""One step of a merge on vector lanes: it intersects or unites a block of each operand.

    A  1 4 7 9 | 12 ...      A step takes coordinates up to the least last one, here 8,
    B  2 4 5 8 | 10 ...      since nothing unread can come before them.

It lays the result out on lanes, and runs the merge's body on them. These are the kinds of step:

    take                  1 4 7 9        for a single operand
    intersect             4              for a product
    intersect_to_count    . 4 . .        the same, left in place, for a body that only counts
    unite                 1 2 4 5 7 8    for any other formula, by a sorting network
    unite_to_count        1 4 7 | 2 5 8  the same in no order, for a body that only counts

`rank_steps` has two more, which suit processors without AVX-512.

A register holds `lanes` coordinates of 32 bits, but only half as many doubles. So with AVX-512, a
body that reads values runs on half a register at a time.
"""

from collections.abc import Callable, Sequence
from functools import partial

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Value
from sparsenb.ir.types import BOOL, I32, U32, Vector
from sparsenb.support.hardware import Hardware
from sparsenb.support.records import record
from sparsenb.transforms.loops.prefetch import prefetch_stream
from sparsenb.transforms.vector.lane_moves import (
    compress,
    count_lanes,
    exchanged,
    first_lanes,
    low_bits,
    mask_of,
    permute,
    shuffle,
    width_of,
    window,
)
from sparsenb.transforms.vector.widen import broadcast, iota

# Fills the lanes past a segment's end, and sorts last. It is not all ones, because x86 makes
# those with an instruction that waits for the register's old value, and so for the last row.
PADDING = 2**32 - 2
_ALL_PAIRS_LANES = 8  # with more, a binary search takes fewer instructions


def body_lanes(hardware: Hardware) -> int:
    """How many lanes the body runs on. With AVX-512, as many as a register has doubles."""
    return hardware.vector_bits // (64 if hardware.has_packing else 32)


@record
class Remainder:
    """What is still unread of an operand: `left` coordinates, from `position` on."""

    array: Value
    position: Value
    left: Value


@record
class CoordinateBlock:
    """A register of one operand's coordinates. The step consumes `length` lanes, those `taken`."""

    position: Value
    coordinates: Value
    taken: Value
    length: Value


@record
class ValueSource:
    """Where the lanes in `hit` find an operand's values, counting from `position`.

    The values are consecutive, unless `places` names a lane of `block` for each.
    """

    position: Value
    hit: Value
    places: Value | None = None
    block: CoordinateBlock | None = None


@record
class LaneGroup:
    """The lanes for one run of the body. If it `is_packed`, the active ones come first."""

    coordinates: Value
    active: Value
    sources: Sequence[ValueSource] = ()
    is_packed: bool = True


@record
class MergeStep:
    """What each kind of step is given. It returns each block's length, then the carried values."""

    builder: Builder
    operands: Sequence[Remainder]
    run_body: Callable[[LaneGroup, Values], Values]
    lanes: int
    hardware: Hardware

    @property
    def body_lanes(self) -> int:
        return body_lanes(self.hardware)

    @property
    def padding(self) -> int:
        """Before AVX-512, x86 compares only signed lanes, so there it must not look negative."""
        return PADDING if self.hardware.has_packing else PADDING // 2

    def next_blocks(self) -> list[CoordinateBlock]:
        """Loads a block of each operand, and takes the lanes up to the least last coordinate."""
        b, blocks = self.builder, []
        loaded = self.whole_blocks()
        bound = self._bound(loaded)
        for block in loaded:
            taken = b.op("le", b.cast(block.coordinates, bound.type.element), bound)
            if self.hardware.has_packing:  # elsewhere the bound is below the padding
                taken = b.op("and", block.taken, taken)
            length = count_lanes(b, taken)
            blocks.append(CoordinateBlock(block.position, block.coordinates, taken, length))
        return blocks

    def _bound(self, blocks: Sequence[CoordinateBlock]) -> Value:
        """The least last coordinate of the blocks that are full, in every lane."""
        b, end = self.builder, self.lanes - 1
        if self.hardware.has_packing:
            least = b.combine("min", [block.coordinates for block in blocks])
            return shuffle(b, least, [end] * self.lanes)

        def last(rest: Remainder) -> Value:  # loading it again is quicker than moving it across
            stored = b.cast(b.load(rest.array, b.add(rest.position, end)), I32)
            return b.select(b.op("gt", rest.left, end), stored, self.padding - 1)

        return broadcast(b, b.combine("min", list(map(last, self.operands))), self.lanes)

    def whole_blocks(self) -> list[CoordinateBlock]:
        """Loads and takes a block of each operand."""
        b = self.builder
        return [self._load(rest, b.op("min", rest.left, self.lanes)) for rest in self.operands]

    def last_blocks(self) -> list[CoordinateBlock]:
        """Loads and takes all that is left, which must fit in one block of each operand."""
        return [self._load(rest, rest.left) for rest in self.operands]

    def first_lanes(self, number: Value) -> Value:
        """The mask of so many lanes. Only AVX-512 can make one from bits in one instruction."""
        b = self.builder
        if self.hardware.has_packing:
            return first_lanes(b, number, self.lanes)
        return b.op("lt", iota(b, self.lanes, I32), broadcast(b, b.cast(number, I32), self.lanes))

    def stored(self, rest: Remainder, inside: Value) -> Value:
        """Loads the next coordinates. The lanes that are not `inside` may hold anything."""
        b, type = self.builder, Vector(rest.array.type.element, self.lanes)
        prefetch_stream(b, self.hardware.tuning, rest.array, rest.position, self.lanes)
        mask = inside if self.hardware.has_packing else b.constant(True, inside.type)
        return b.emit("masked_load", [rest.array, mask, rest.position], [type]).result

    def _load(self, rest: Remainder, length: Value) -> CoordinateBlock:
        b, inside = self.builder, self.first_lanes(length)
        coordinates = b.select(inside, b.cast(self.stored(rest, inside), U32), self.padding)
        return CoordinateBlock(rest.position, coordinates, inside, length)


def take(step: MergeStep, carried: Values) -> Values:
    """Runs the body on the next entries of the only operand."""
    b, (rest,) = step.builder, step.operands
    length = b.op("min", rest.left, step.lanes)
    taken = first_lanes(b, length, step.lanes)
    block = CoordinateBlock(rest.position, step.stored(rest, taken), taken, length)
    group = LaneGroup(block.coordinates, taken, [ValueSource(rest.position, taken, None, block)])
    return [length, *step.run_body(group, carried)]


# Steps that only ask which coordinates the blocks share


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
        return b.op("eq", all_pairs(b, keys, table, partial(b.op, "xor"), "min"), 0)
    return _binary_search(step.builder, table, keys)[1]


def all_pairs(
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


# The step that sorts


def unite(step: MergeStep, carried: Values) -> Values:
    """Runs the body on the coordinates that any block has, in order.

        A  1 4 7      keys        1a 2b 4a 4b 7a    a coordinate, with its operand in the low bits
        B  2 4        distinct    1  2  4  7
                      owners      a  b  ab a        a bit for each operand

    The keys fill a register for each operand. Loops take them a register at a time, and then half
    a register at a time, so the body is written once however many operands there are.
    """
    b, operands = step.builder, len(step.operands)
    is_short = b.truth(False)
    if step.body_lanes < step.lanes:
        is_short = b.op(
            "le", b.combine("max", [rest.left for rest in step.operands]), step.body_lanes
        )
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


def _tag_bits(operands: int) -> int:
    return (operands - 1).bit_length()


def _sorted_keys(
    b: Builder, blocks: Sequence[CoordinateBlock], network: Callable[[Builder, Values], Values]
) -> Values:
    """Each block's length, then the registers of keys in order."""
    runs = []
    for number, block in enumerate(blocks):
        tagged = b.op("or", b.op("shl", block.coordinates, _tag_bits(len(blocks))), number)
        runs.append(b.select(block.taken, tagged, PADDING))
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

    if half == step.lanes:
        return take_half(total, coordinates, owners, *state)[3:]
    return _while_any_left(b, [total, coordinates, owners, *state], take_half)[3:]


def _while_any_left(b: Builder, initial: Values, body: Callable[..., Values]) -> Values:
    return b.while_(initial, lambda left, *_: b.op("gt", left, 0), body, brief=True)


# Batcher's bitonic merging network. A bitonic sequence is one that rises and then falls.


def _bitonic_merge(b: Builder, registers: Values) -> Values:
    """Merges sorted registers. The results, laid end to end, are sorted too."""
    if len(registers) == 1:
        return registers
    half, lanes = 1 << (len(registers) - 1).bit_length() - 1, range(width_of(registers[0]))
    rising, others = _bitonic_merge(b, registers[:half]), _bitonic_merge(b, registers[half:])
    falling = [shuffle(b, register, reversed(lanes)) for register in reversed(others)]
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
