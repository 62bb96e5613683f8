"""Finds the loops of a control-flow graph, and chooses where each one polls for interrupts.

Each thread has a count of fuel, and polls the runtime when that runs out; this is how an interrupt,
a `Stopper` or a failure on another thread stops it. A loop pays in one of four ways:

    in strips     a `for` with no loop around it or inside it runs a strip at a time
    in advance    a light inner loop that walks an array, so it cannot run for long
    never         it is unrolled or {brief}, or every iteration enters a loop that pays in advance
    each time     any other loop pays one unit on every iteration
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sparsenb.ir.core import Block, Function, Op, Value
from sparsenb.ir.opcodes import LIBRARY_MATH, PURE
from sparsenb.ir.structure import Range, successors
from sparsenb.ir.types import MemRef
from sparsenb.support.hardware import Tuning

_MAX_LIGHT_OPS = 100
_MAX_SMALL_STEP = 1 << 20
# For each access: where its memref is, and where its subscripts start.
_ACCESSES = {"load": (0, 1), "store": (1, 2), "masked_load": (0, 2), "masked_store": (1, 3)}


@dataclass
class NaturalLoop:
    """A loop of basic blocks. `before` jumps to the first of `blocks`, and so does the last."""

    before: Block
    blocks: list[Block]
    size: int = 0  # operations in one iteration, once inner loops are unrolled
    innermost: bool = False
    unrolled: bool = False
    pays: Literal["in strips", "in advance", "never", "each time"] = "each time"
    may_overflow: bool = False  # iv + step

    @property
    def body(self) -> Block:
        """Where an iteration starts, once the test has passed."""
        inside = set(self.blocks)
        branches = (block.terminator.attrs.get("targets") for block in self.blocks)
        return next(targets[0] for targets in branches if targets and targets[1] not in inside)

    @property
    def range(self) -> Range | None:
        test = self.blocks[0].terminator
        if not test.attrs.get("counted"):
            return None
        compare, advance = test.operands[0].op, self.blocks[-1].terminator.operands[0].op
        assert compare and advance
        iv, upper = compare.operands
        return Range(iv, self.before.terminator.operands[0], upper, advance.operands[1])

    @property
    def trips(self) -> int | None:
        if not self.range or not self.range.step.constant:
            return None
        _, lower, upper, step = self.range
        if lower.constant is not None and upper.constant is not None:
            length = int(upper.constant) - int(lower.constant)
        elif upper.op and upper.op.name == "add" and upper.op.operands[0] is lower:
            length = upper.op.operands[1].constant
        else:
            return None
        return None if length is None else max(0, -(-int(length) // int(step.constant)))


def find_loops(function: Function, tuning: Tuning) -> list[NaturalLoop]:
    """The function's loops, with inner loops before the loops around them."""
    numbers = {block: number for number, block in enumerate(function.blocks)}
    loops: list[NaturalLoop] = []
    for last, block in enumerate(function.blocks):
        end = block.terminator
        if end.name == "jump" and (first := numbers[end.attrs["target"]]) <= last:
            loop = NaturalLoop(function.blocks[first - 1], function.blocks[first : last + 1])
            _classify(loop, [inner for inner in loops if numbers[inner.before] >= first], tuning)
            loops.append(loop)
    nested = {block for loop in loops for block in loop.blocks}
    for loop in loops:
        if loop.innermost and loop.range and not loop.unrolled and loop.before not in nested:
            loop.pays = "in strips"
    return loops


def _classify(loop: NaturalLoop, inner_loops: list[NaturalLoop], tuning: Tuning) -> None:
    ops = [op for block in loop.blocks for op in block.ops]
    copies = (inner.size * ((inner.trips or 1) - 1) for inner in inner_loops if inner.unrolled)
    loop.size = len(ops) + sum(copies)
    loop.innermost = all(inner.unrolled for inner in inner_loops)
    certain = list(_always_run(loop.blocks))
    walks = list(_walking_accesses(loop, certain))
    trips, range_ = loop.trips, loop.range

    if range_ and range_.step.constant != 1:
        small_step = 0 < (range_.step.constant or 0) <= _MAX_SMALL_STEP
        known_end = range_.upper.constant is not None and range_.upper.constant < 1 << 62
        loop.may_overflow = not (small_step and (known_end or walks))
    if loop.innermost and trips is not None and trips <= tuning.full_unroll_max_trips:
        loop.unrolled = trips * loop.size <= tuning.full_unroll_max_ops and not loop.may_overflow
    light = loop.size <= _MAX_LIGHT_OPS and not any(op.name in LIBRARY_MATH for op in ops)
    is_brief = loop.unrolled or loop.blocks[0].terminator.attrs.get("brief")
    if is_brief or any(i.pays == "in advance" and i.before in certain for i in inner_loops):
        loop.pays = "never"
    elif loop.innermost and light and any(map(_is_unmasked, walks)):
        loop.pays = "in advance"


def _always_run(blocks: list[Block]) -> Iterator[Block]:
    """The blocks of a loop that no branch inside it jumps over."""
    numbers = {block: number for number, block in enumerate(blocks)}
    reach = 0
    for number, block in enumerate(blocks):
        if reach <= number:
            yield block
        reach = max([reach, *(numbers.get(to, 0) for to, _ in successors(block.terminator))])


def _walking_accesses(loop: NaturalLoop, blocks: list[Block]) -> Iterator[Op]:
    """The accesses that move along a contiguous array, one step in each iteration."""
    if not loop.range:
        return
    moving, varying = {loop.range.iv}, _varying_values(loop)
    for op in (op for block in blocks for op in block.ops):
        if op.name in ("add", "sub"):
            changing = [operand for operand in op.operands if operand in varying]
            if len(changing) == 1 and changing[0] in moving:
                moving.add(op.result)
        elif op.name in _ACCESSES:
            memref, subscripts = _ACCESSES[op.name]
            type = op.operands[memref].type
            # A strided array may be a broadcast, which is far longer than any memory.
            contiguous = isinstance(type, MemRef) and not type.strided
            if contiguous and not moving.isdisjoint(op.operands[subscripts:]):
                yield op


def _varying_values(loop: NaturalLoop) -> set[Value]:
    varying = {argument for block in loop.blocks for argument in block.arguments}
    for op in (op for block in loop.blocks for op in block.ops):
        if op.name not in PURE or not varying.isdisjoint(op.operands):
            varying.update(op.results)
    return varying


def _is_unmasked(access: Op) -> bool:
    mask = access.operands[_ACCESSES[access.name][1] - 1]
    return not access.name.startswith("masked") or bool(mask.constant)
