"""Names for the operands of the operations that have several groups of them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sparsenb.ir.core import Block, Op, Value
from sparsenb.support.operators import OPERATORS


class Range(NamedTuple):
    iv: Value
    lower: Value
    upper: Value
    step: Value


def loop_ranges(loop: Op) -> list[Range]:
    """The variable and bounds of each dimension, outermost first. Only counted loops have any."""
    ivs = loop.blocks[0].arguments
    rank = {"for": 1, "parallel": len(ivs), "while": 0, "merge": 0}[loop.name]
    return [Range(ivs[axis], *loop.operands[axis : 3 * rank : rank]) for axis in range(rank)]


def initial_values(loop: Op) -> list[Value]:
    start = first_initial(loop)
    return loop.operands[start : start + len(loop.results)]


def first_initial(loop: Op) -> int:
    """Where the initial values start among a loop's operands."""
    if loop.name == "merge":
        return len(loop.operands) - len(loop.results)
    return 3 * len(loop_ranges(loop))


def carried_arguments(loop: Op) -> list[Value]:
    """The values that a `for` or a `merge` carries, as its body sees them."""
    arguments = loop.blocks[0].arguments
    return arguments[len(arguments) - len(loop.results) :]


def handovers(op: Op) -> Iterator[tuple[Op, int, Value]]:
    """Each operand that control flow hands on unchanged: its user, its place, and who gets it."""
    ends = [block.terminator for block in op.blocks]
    groups: list[tuple[Op, int, list[Value]]] = []
    match op.name:
        case "if":
            groups = [(end, 0, op.results) for end in ends]
        case "for" | "merge":
            for receivers in (carried_arguments(op), op.results):
                groups += [(op, first_initial(op), receivers), (ends[0], 0, receivers)]
        case "while":
            before, after = (block.arguments for block in op.blocks)
            groups = [(op, 0, before), (ends[1], 0, before)]
            groups += [(ends[0], 1, after), (ends[0], 1, op.results)]
        case "parallel":
            groups = [(op, first_initial(op), op.results)]
    for user, first, receivers in groups:
        yield from ((user, place, value) for place, value in enumerate(receivers, first))


def is_unit_for(op: Op) -> bool:
    return op.name == "for" and op.operands[2].constant == 1


def is_sparse_loop(op: Op) -> bool:
    """Whether this is a `for` over the stored entries of a sparse level."""
    return op.name == "for" and not op.attrs.get("dense", True)


def is_dense_loop(op: Op) -> bool:
    """Whether this is a `for` that counts through every value of a range."""
    return is_unit_for(op) and not is_sparse_loop(op)


def label_and_brief(loop: Op) -> dict[str, Any]:
    """The attributes of a loop that still matter once no pass will transform it."""
    return {name: loop.attrs[name] for name in ("label", "brief") if name in loop.attrs}


def for_a_part(loop: Op) -> dict[str, Any]:
    """The attributes of a loop that also hold for a part of its range."""
    return {name: value for name, value in loop.attrs.items() if name not in ("width", "whole")}


def successors(op: Op) -> list[tuple[Block, list[Value]]]:
    """The blocks that a terminator may go to, each with the arguments that it passes."""
    if op.name == "jump":
        return [(op.attrs["target"], op.operands)]
    if op.name == "branch":
        first, second = op.attrs["targets"]
        split = 1 + len(first.arguments)
        return [(first, op.operands[1:split]), (second, op.operands[split:])]
    return []


def share_count(parallel: Op) -> Value | None:
    return parallel.operands[-1] if parallel.attrs.get("shares") else None


def captured_values(launch: Op) -> list[Value]:
    return launch.operands[3 : -3 if launch.attrs.get("balanced") else None]


def uncast(value: Value) -> Op | None:
    """The operation that makes a value, looking through a cast."""
    return value.op.operands[0].op if value.op and value.op.name == "cast" else value.op


def is_identity(value: Value, kind: str) -> bool:
    """Whether it is the constant that a reduction by the operator `kind` starts from."""
    return bool(value.constant == OPERATORS[kind].identity(value.type.element.dtype))


def keeps_every_bit(op: Op) -> bool:
    """Whether it casts an integer to one at least as wide, so that different values stay so."""
    if op.name != "cast":
        return False
    old, new = op.operands[0].type.element.dtype, op.result.type.element.dtype
    return old.kind in "iu" and new.kind in "iu" and new.itemsize >= old.itemsize


def is_picked_row(loop: Op) -> bool:
    """Whether a `for` runs over a sparse row that an index array picks."""
    first = position_read(loop.operands[0])
    row = first and uncast(first.operands[1])
    return bool(row and row.attrs.get("role") == "subscripts")


def position_read(bound: Value) -> Op | None:
    """The load from a positions array that gives a loop this bound, if one does."""
    load = uncast(bound)
    return load if load and load.attrs.get("role") == "positions" else None


def leading_coordinate(loop: Op) -> Op | None:
    """The first load of a coordinate at the position that a loop counts, if it makes one."""
    (body,) = loop.blocks
    reads = (op for op in body.ops if op.attrs.get("role") == "coordinates")
    return next((read for read in reads if read.operands[1] is body.arguments[0]), None)


def leading_to(ends: list[Op], body: Block) -> list[Op]:
    """These operations, and those of the block that they are computed from, in order."""
    found, needed = [], {end.result for end in ends}
    for op in reversed(body.ops):
        if not needed.isdisjoint(op.results):
            found.append(op)
            needed.update(value for inner in op.walk() for value in inner.operands)
    return found[::-1]
