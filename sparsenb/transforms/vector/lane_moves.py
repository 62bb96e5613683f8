"""Builds operations that move lanes, and that treat a mask as the bits of an integer."""

from collections.abc import Iterable

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Value
from sparsenb.ir.types import BOOL, I32, INDEX, U64, Vector


def width_of(vector: Value) -> int:
    assert isinstance(vector.type, Vector)
    return vector.type.lanes


def permute(b: Builder, table: Value, places: Value) -> Value:
    return _moved(b, "permute", table, places)


def compress(b: Builder, vector: Value, mask: Value) -> Value:
    return _moved(b, "compress", vector, mask)


def expand(b: Builder, vector: Value, mask: Value) -> Value:
    return _moved(b, "expand", vector, mask)


def _moved(b: Builder, name: str, vector: Value, guide: Value) -> Value:
    """Builds a move of lanes. Processors move 32 bits or more, so narrower ones are widened."""
    element = vector.type.element
    wide = b.cast(vector, I32) if element.dtype.itemsize < 4 else vector
    type = Vector(wide.type.element, width_of(guide))
    return b.cast(b.emit(name, [wide, guide], [type]).result, element)


def load_whole(b: Builder, array: Value, position: Value, width: int) -> Value:
    operands = [array, b.constant(True, Vector(BOOL, width)), position]
    return b.emit("masked_load", operands, [Vector(array.type.element, width)]).result


def joined(b: Builder, vectors: Values) -> Value:
    """The vectors, whose number is a power of two, laid end to end."""
    if len(vectors) == 1:
        return vectors[0]
    first, second = joined(b, vectors[: len(vectors) // 2]), joined(b, vectors[len(vectors) // 2 :])
    return shuffle(b, first, range(2 * width_of(first)), second)


def exchanged(b: Builder, vector: Value, distance: int) -> Value:
    """The vector with each lane `n` and lane `n xor distance` exchanged."""
    return shuffle(b, vector, (lane ^ distance for lane in range(width_of(vector))))


def shuffle(b: Builder, first: Value, lanes: Iterable[int], second: Value | None = None) -> Value:
    """The chosen lanes of the two vectors, laid end to end."""
    chosen = tuple(lanes)
    if chosen == tuple(range(width_of(first))):
        return first
    type = Vector(first.type.element, len(chosen))
    return b.emit("shuffle", [first, second or first], [type], lanes=chosen).result


def window(b: Builder, first: Value, second: Value, start: int) -> Value:
    """A register's worth of the two vectors, from the lane `start` on."""
    return shuffle(b, first, range(start, start + width_of(first)), second)


def bits_of(b: Builder, mask: Value) -> Value:
    if mask.op and mask.op.name == "bits_mask":
        return b.op("and", mask.op.operands[0], 2 ** width_of(mask) - 1)
    return b.emit("mask_bits", [mask], [U64]).result


def mask_of(b: Builder, bits: Value, width: int) -> Value:
    return b.emit("bits_mask", [bits], [Vector(BOOL, width)]).result


def part_of_mask(b: Builder, mask: Value, lanes: range) -> Value:
    if mask.op and mask.op.name == "bits_mask":
        return mask_of(b, b.op("shr", bits_of(b, mask), lanes.start), len(lanes))
    return shuffle(b, mask, lanes)


def count_lanes(b: Builder, mask: Value) -> Value:
    return b.cast(b.op("popcount", bits_of(b, mask)), INDEX)


def low_bits(b: Builder, number: Value) -> Value:
    """An integer with that many low bits set: below 64, which `and` tells LLVM to spare a test."""
    return b.sub(b.op("shl", 1, b.op("and", b.cast(number, U64), 63)), 1)


def first_lanes(b: Builder, number: Value, width: int) -> Value:
    return mask_of(b, low_bits(b, number), width)
