"""What one step of a merge on lanes works with.

It reads a block of each operand's coordinates, lays them out on lanes, and runs the merge's body
on pieces of those lanes.

    A  1 4 7 9 | 12 ...      The step takes those up to the least last one, here 8,
    B  2 4 5 8 | 10 ...      since nothing unread can come before them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Value
from sparsenb.ir.types import U32, Vector
from sparsenb.support.hardware import Hardware
from sparsenb.transforms.loops.prefetch import prefetch_stream
from sparsenb.transforms.vector.masks import count, first_lanes
from sparsenb.transforms.vector.sorting_network import LANES, PADDING, pick


@dataclass(frozen=True)
class Unread:
    """An operand's `left` coordinates from `position` on."""

    array: Value
    position: Value
    left: Value


@dataclass(frozen=True)
class Block:
    """The step consumes the first `length` lanes, which are those in `taken`."""

    position: Value
    coordinates: Value
    taken: Value
    length: Value


@dataclass(frozen=True)
class Source:
    """Where the lanes in `hit` find an operand's values, counting from `position`.

    They are consecutive, unless each lane has that of the lane which `places` names in `block`.
    """

    position: Value
    hit: Value
    places: Value | None = None
    block: Block | None = None


@dataclass(frozen=True)
class Piece:
    """Lanes for the body to run on. If it stores anything, the active ones come first."""

    coordinates: Value
    active: Value
    sources: Sequence[Source] = ()


@dataclass(frozen=True)
class Step:
    builder: Builder
    operands: Sequence[Unread]
    run: Callable[[Piece, Values], Values]  # the body, from what it carries to what it carries on
    hardware: Hardware

    def next_blocks(self) -> list[Block]:
        b, blocks = self.builder, []
        loaded = [self._load(unread, b.op("min", unread.left, LANES)) for unread in self.operands]
        least = b.combine("min", [block.coordinates for block in loaded])
        bound = pick(b, least, [LANES - 1] * LANES)
        for block in loaded:
            taken = b.op("and", block.taken, b.op("le", block.coordinates, bound))
            blocks.append(Block(block.position, block.coordinates, taken, count(b, taken)))
        return blocks

    def last_blocks(self) -> list[Block]:
        """For operands that each have at most a block left."""
        return [self._load(unread, unread.left) for unread in self.operands]

    def _load(self, unread: Unread, length: Value) -> Block:
        b, array, position = self.builder, unread.array, unread.position
        inside, type = first_lanes(b, length, LANES), Vector(array.type.element, LANES)
        prefetch_stream(b, self.hardware.tuning, array, position, LANES)
        stored = b.emit("masked_load", [array, inside, position], [type]).result
        return Block(position, b.select(inside, b.cast(stored, U32), PADDING), inside, length)


# Given what the body carries, returns each operand's `length`, and then what the body carries on.
Layout = Callable[[Step, Values], Values]
