"""A merge step that sorts its blocks together, as a sum needs.

    A  1 4 7      keys        1a 2b 4a 4b 7a    a coordinate, with its operand in the low bits
    B  2 4        distinct    1  2  4  7
                  owners      a  b  ab a        a bit for each operand

The keys fill a register for each operand. Loops take them a register at a time, and then a piece
at a time, so the body is written once however many operands there are.
"""

from collections.abc import Callable, Sequence

from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Value
from sparsenb.transforms.vector.masks import count
from sparsenb.transforms.vector.merge_steps import Block, Piece, Source, Step
from sparsenb.transforms.vector.sorting_network import (
    HALF,
    LANES,
    PADDING,
    compress,
    merged,
    merged_halves,
    pick,
    window,
)


def in_order(step: Step, carried: Values) -> Values:
    b, operands = step.builder, len(step.operands)
    is_short = b.op("le", b.combine("max", [unread.left for unread in step.operands]), HALF)
    found = b.if_(
        is_short,
        lambda: _sort(b, step.last_blocks(), merged_halves),
        lambda: _sort(b, step.next_blocks(), merged),
    )
    lengths, keys = found[:operands], found[operands:]
    padding = b.constant(PADDING, keys[0].type)

    def take_register(left: Value, previous: Value, *values: Value) -> Values:
        own, *later = values[:operands]
        distinct = _distinct(b, previous, own, later[0], operands)
        state = _run_pieces(step, *distinct, values[operands:])
        return [b.sub(left, LANES), own, *later, padding, *state]

    state = [*(unread.position for unread in step.operands), *carried]
    initial = [b.combine("add", lengths), padding, *keys, *state]
    results = _while_any_left(b, initial, take_register)
    return [*lengths, *results[len(results) - len(carried) :]]


def _tag_bits(operands: int) -> int:
    return (operands - 1).bit_length()


def _sort(b: Builder, blocks: Sequence[Block], merge: Callable[..., Values]) -> Values:
    """Each block's length, then the registers of keys."""
    runs = []
    for number, block in enumerate(blocks):
        tagged = b.op("or", b.op("shl", block.coordinates, _tag_bits(len(blocks))), number)
        runs.append(b.select(block.taken, tagged, PADDING))
    keys = merge(b, runs)
    padding = [b.constant(PADDING, keys[0].type)] * (len(blocks) - len(keys))
    return [*(block.length for block in blocks), *keys, *padding]


def _distinct(
    b: Builder, previous: Value, keys: Value, following: Value, operands: int
) -> tuple[Value, Value, Value]:
    """How many coordinates have their last key in this register; those; and their owners."""
    tag_bits = _tag_bits(operands)

    def coordinate(keys: Value) -> Value:
        return b.op("shr", keys, tag_bits)

    def owner(keys: Value) -> Value:
        tags = b.op("and", keys, 2**tag_bits - 1)
        return b.add(tags, 1) if operands == 2 else b.op("shl", 1, tags)

    coordinates, owners = coordinate(keys), owner(keys)
    for distance in range(1, operands):
        earlier = window(b, previous, keys, LANES - distance)
        is_same = b.op("eq", coordinate(earlier), coordinates)
        owners = b.select(is_same, b.op("or", owners, owner(earlier)), owners)
    is_last = b.op("ne", coordinates, coordinate(window(b, keys, following, 1)))
    return count(b, is_last), compress(b, coordinates, is_last), compress(b, owners, is_last)


def _run_pieces(
    step: Step, total: Value, coordinates: Value, owners: Value, state: Values
) -> Values:
    """`state` is each operand's position, and then what the body carries."""
    b, operands = step.builder, len(step.operands)

    def take_piece(left: Value, coordinates: Value, owners: Value, *state: Value) -> Values:
        own = pick(b, owners, range(HALF))
        hits = [b.op("ne", b.op("and", own, 1 << number), 0) for number in range(operands)]
        sources = [Source(position, hit) for position, hit in zip(state, hits)]
        piece = Piece(pick(b, coordinates, range(HALF)), b.op("ne", own, 0), sources)
        carried = step.run(piece, state[operands:])
        positions = [b.add(source.position, count(b, source.hit)) for source in sources]
        rest = (window(b, lanes, lanes, HALF) for lanes in (coordinates, owners))
        return [b.sub(left, HALF), *rest, *positions, *carried]

    return _while_any_left(b, [total, coordinates, owners, *state], take_piece)[3:]


def _while_any_left(b: Builder, initial: Values, body: Callable[..., Values]) -> Values:
    return b.while_(initial, lambda left, *_: b.op("gt", left, 0), body, brief=True)
