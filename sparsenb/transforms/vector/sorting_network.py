"""Merging and searching sorted vectors, with all lanes in step."""

from collections.abc import Iterable, Sequence

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Value
from sparsenb.ir.types import Vector

LANES, HALF = 16, 8  # a register's worth of coordinates, and of doubles
# In the lanes past a segment's end, where it sorts last. It is not all ones, because x86 makes
# those with an instruction that waits for the register's old value, and so for the last row.
PADDING = 2**32 - 2


def width_of(vector: Value) -> int:
    assert isinstance(vector.type, Vector)
    return vector.type.lanes


def permute(b: Builder, table: Value, places: Value) -> Value:
    type = Vector(table.type.element, width_of(places))
    return b.emit("permute", [table, places], [type]).result


def compress(b: Builder, vector: Value, mask: Value) -> Value:
    return b.emit("compress", [vector, mask], [vector.type]).result


def pick(b: Builder, first: Value, lanes: Iterable[int], second: Value | None = None) -> Value:
    """Lanes of `first`, numbered on into `second`."""
    chosen = tuple(lanes)
    type = Vector(first.type.element, len(chosen))
    return b.emit("shuffle", [first, second or first], [type], lanes=chosen).result


def window(b: Builder, first: Value, second: Value, start: int) -> Value:
    """A register's worth of the two, laid end to end, from the lane `start` on."""
    return pick(b, first, range(start, start + LANES), second)


def find(b: Builder, table: Value, keys: Value) -> tuple[Value, Value]:
    """A binary search for each key: where it would be in the table, and whether it is."""
    places, step = b.constant(0, keys.type), HALF
    while step:
        is_before = b.op("lt", permute(b, table, b.op("or", places, step - 1)), keys)
        places = b.select(is_before, b.op("or", places, step), places)
        step //= 2
    return places, b.op("eq", permute(b, table, places), keys)


def merged(b: Builder, registers: Values) -> Values:
    """Batcher's bitonic merge: a rising run, a falling one, then ever closer exchanges.

    Each register is sorted. So are the results, laid end to end.
    """
    if len(registers) == 1:
        return registers
    half = 1 << (len(registers) - 1).bit_length() - 1
    rising, others = merged(b, registers[:half]), merged(b, registers[half:])
    falling = [pick(b, register, reversed(range(LANES))) for register in reversed(others)]
    parts = _separated(b, [*rising, *[None] * (half - len(falling)), *falling])
    return [_sorted(b, part) for part in parts if part]


def merged_halves(b: Builder, registers: Values) -> Values:
    """The same in half as many registers, for those whose upper halves are padding."""
    up_then_down = [*range(HALF), *reversed(range(LANES, LANES + HALF))]
    pairs = zip(registers[::2], registers[1::2])
    joined = [_sorted(b, pick(b, first, up_then_down, second)) for first, second in pairs]
    return merged(b, [*joined, *registers[2 * len(joined) :]])


def _separated(b: Builder, run: Sequence[Value | None]) -> list[Value | None]:
    """Exchanges lanes until no register has a key above the next one's. None is all padding."""
    if len(run) == 1:
        return list(run)
    pairs = list(zip(run, run[len(run) // 2 :]))
    lower = [b.op("min", x, y) if x and y else x or y for x, y in pairs]
    upper = [b.op("max", x, y) if x and y else None for x, y in pairs]
    return _separated(b, lower) + _separated(b, upper)


def _sorted(b: Builder, keys: Value) -> Value:
    """For a register whose keys rise and then fall."""
    for distance in (8, 4, 2, 1):
        partners = pick(b, keys, (lane ^ distance for lane in range(LANES)))
        choices = (lane + LANES * bool(lane & distance) for lane in range(LANES))
        keys = pick(b, b.op("min", keys, partners), choices, b.op("max", keys, partners))
    return keys
