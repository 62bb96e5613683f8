"""One step of a merge on vector lanes: it intersects or unites a block of each operand.

    A  1 4 7 9 | 12 ...      A step takes coordinates up to the least last one, here 8,
    B  2 4 5 8 | 10 ...      since nothing unread can come before them.

It lays the result out on lanes, and runs the merge's body on them. These are the kinds of step:

    take                  1 4 7 9        for a single operand
    intersect             4              for a product                        `matching_steps`
    intersect_in_place    . 4 . .        the same, without AVX-512
    intersect_to_count    . 4 . .        the same, for a body that only counts
    unite_to_count        1 4 7 | 2 5 8  a union in no order, for such a body
    unite                 1 2 4 5 7 8    for any other formula                `sorting_steps`
    unite_least           1 2 . 4        the same for one register, without AVX-512

A register holds `lanes` coordinates of 32 bits, but only half as many doubles. So with AVX-512, a
body that reads values runs on half a register at a time.
"""

from collections.abc import Callable, Sequence

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Value
from sparsenb.ir.types import I32, U32, Vector
from sparsenb.support.hardware import Hardware
from sparsenb.support.records import record
from sparsenb.transforms.loops.prefetch import prefetch_stream
from sparsenb.transforms.vector.lane_moves import count_lanes, first_lanes, shuffle
from sparsenb.transforms.vector.widen import broadcast, iota

# Fills the lanes past a segment's end, and sorts last. It is not all ones, because x86 makes
# those with an instruction that waits for the register's old value, and so for the last row.
PADDING = 2**32 - 2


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
