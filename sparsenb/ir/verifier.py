"""Checks that a function keeps the contract in `opcodes`: attributes, scopes and control flow.

`signatures` checks the types of the operations that have no blocks.
"""

from collections.abc import Sequence
from typing import Any, get_args, get_origin

from sparsenb.ir.core import Block, Function, Op, Value
from sparsenb.ir.merge import Presence
from sparsenb.ir.opcodes import (
    LOOPS,
    OPCODES,
    TERMINATORS,
)
from sparsenb.ir.places import step_operands
from sparsenb.ir.signatures import Mistake, check_types, expect, expect_types, types_of
from sparsenb.ir.structure import captured_values, loop_ranges, successors
from sparsenb.ir.types import (
    BOOL,
    INDEX,
    MemRef,
    Type,
)

_BLOCK_COUNTS = {"for": 1, "parallel": 1, "merge": 1, "while": 2, "if": 2}


class VerificationError(Exception):
    """The IR is malformed. That is a fault of the compiler, never of its user."""


def verify(function: Function, others: Sequence[Function] = ()) -> None:
    """Raises if the IR is malformed. Launches are checked against `others`, if those are given."""
    verifier = _Verifier(function, others)
    try:
        verifier.check_function()
    except Mistake as mistake:
        place = " > ".join(map(_mention, verifier.path)) or "its blocks"
        raise VerificationError(f"In {function.name}, at {place}: {mistake}.") from None


def _mention(op: Op) -> str:
    names = op.label.indices if op.label else [value.name for value in op.results if value.name]
    return f"`{op.name}` ({', '.join(names)})" if names else f"`{op.name}`"


class _Verifier:
    def __init__(self, function: Function, others: Sequence[Function]) -> None:
        self.function = function
        self.others = {other.name: other for other in others}
        self.path: list[Op] = []  # the operation in hand, after those that enclose it
        self.visible: set[Value] = set()
        self.defined: set[Value] = set()
        self.returned: list[Type] | None = None

    def check_function(self) -> None:
        blocks = self.function.blocks
        expect(blocks, "there are none")
        for block in blocks:
            self.check_ending(block, "return", "jump", "branch")
            for target, _ in successors(block.terminator):
                expect(target in blocks[1:], "a branch goes to the entry or out of the function")
        for block, dominating in _dominators(blocks).items():
            self.visible = {value for other in dominating - {block} for value in _defines(other)}
            self.check_block(block)

    def check_ending(self, block: Block, *allowed: str) -> None:
        last = f"`{block.terminator.name}`" if block.ops else "nothing"
        wanted = " or ".join(f"`{name}`" for name in allowed)
        ends_well = block.ops and block.terminator.name in allowed
        expect(ends_well, f"a block ends in {last}, not {wanted}")

    def check_block(self, block: Block) -> None:
        self.define(block.arguments, None)
        for op in block.ops:
            self.path.append(op)
            expect(op.name not in TERMINATORS or op is block.terminator, "it must end its block")
            expect(op.name != "constant" or block is self.function.entry, "it must be in the entry")
            self.check_op(op)
            self.define(op.results, op)
            self.path.pop()
        self.visible.difference_update(_defines(block))

    def define(self, values: list[Value], op: Op | None) -> None:
        for value in values:
            expect(value not in self.defined, "a value is defined twice")
            expect(value.op is op, "a value does not point back at what defines it")
            self.defined.add(value)
            self.visible.add(value)

    def check_op(self, op: Op) -> None:
        _check_attributes(op)
        for number, operand in enumerate(op.operands):
            if operand not in self.visible:
                source = _mention(operand.op) if operand.op else f"block argument `{operand.name}`"
                raise Mistake(f"operand {number}, from {source}, does not dominate this use")
        count = len(op.operands) if op.name == "reduce" else _BLOCK_COUNTS.get(op.name, 0)
        expect(len(op.blocks) == count, f"it should have {count} blocks, not {len(op.blocks)}")
        if op.name == "alloc":
            expect(not any(outer.name in LOOPS for outer in self.path), "it is inside a loop")
        if op.name in TERMINATORS:
            expect(not op.results, "a terminator has no results")
        getattr(self, f"check_{op.name}", check_types)(op)

    def check_region(
        self, block: Block, arguments: list[Type], terminator: str, gives: list[Type]
    ) -> None:
        expect_types("its block's arguments", block.arguments, arguments)
        self.check_ending(block, terminator)
        self.check_block(block)
        expect_types(f"the operands of its `{terminator}`", block.terminator.operands, gives)

    def check_for(self, op: Op) -> None:
        carried = types_of(op.results)
        expect_types("its operands", op.operands, [INDEX, INDEX, INDEX, *carried])
        _check_steps(op)
        is_from_zero = op.operands[0].constant == 0
        expect(is_from_zero or "width" not in op.attrs, "a loop with a width must start at 0")
        self.check_region(op.blocks[0], [INDEX, *carried], "yield", carried)

    def check_while(self, op: Op) -> None:
        carried, passed = types_of(op.operands), types_of(op.results)
        self.check_region(op.blocks[0], carried, "condition", [BOOL, *passed])
        self.check_region(op.blocks[1], passed, "yield", carried)

    def check_merge(self, op: Op) -> None:
        strides = [stride for _, stride, _ in op.attrs["iterators"]]
        expect(strides and all(strides), "it needs iterators, whose strides are not 0")
        carried, count = types_of(op.results), len(strides)
        segments: list[Type] = []
        for array in types_of(op.operands[2 : 2 + 4 * count : 4]):
            is_list = isinstance(array, MemRef) and array.rank == 1 and array.element.kind in "iu"
            expect(is_list, "an iterator's coordinates are not a list of integers")
            segments += [array, INDEX, INDEX, INDEX]
        conditions = [BOOL] * (len(op.operands) - 2 - 4 * count - len(carried))
        expect(len(segments) == 4 * count, "an iterator has no operands")
        expect_types("its operands", op.operands, [INDEX, INDEX, *segments, *conditions, *carried])
        _check_presence(op.attrs["presence"], count + len(conditions))
        places = [INDEX, BOOL, INDEX] * count
        self.check_region(op.blocks[0], [INDEX, *places, *carried], "yield", carried)

    def check_if(self, op: Op) -> None:
        expect_types("its operands", op.operands, [BOOL])
        for block in op.blocks:
            self.check_region(block, [], "yield", types_of(op.results))

    def check_parallel(self, op: Op) -> None:
        variables: list[Type] = [INDEX] * len(op.blocks[0].arguments)
        expect(variables, "it needs an induction variable")
        reduced, shares = types_of(op.results), [INDEX] if op.attrs.get("shares") else []
        expect_types("its operands", op.operands, [*variables * 3, *reduced, *shares])
        _check_steps(op)
        self.check_region(op.blocks[0], variables, "reduce", reduced)

    def check_reduce(self, op: Op) -> None:
        expect(len(op.attrs.get("kinds", ())) == len(op.blocks), "each block needs a kind")
        types = types_of(op.operands)
        for block, taken in zip(op.blocks, step_operands(op.attrs.get("kinds", ()), types, types)):
            self.check_region(block, taken, "yield", taken[:1])

    def check_launch(self, op: Op) -> None:
        expect_types("its first operands", op.operands[:3], [INDEX] * 3)
        if op.attrs.get("balanced"):
            expect_types("its last operands", op.operands[4:][-2:], [INDEX] * 2)
        body, combine = op.attrs["body"], op.attrs.get("combine")
        results = types_of(op.results)
        expect(bool(combine) == bool(results), "it needs `combine` exactly when it has results")
        if self.others:
            self.check_callee(body, [INDEX, INDEX, *types_of(captured_values(op))], results)
        if self.others and combine:
            self.check_callee(combine, results * 2, results)

    def check_callee(self, name: object, arguments: list[Type], results: list[Type]) -> None:
        expect(name in self.others, f"there is no function {name}")
        callee = self.others[str(name)]
        expect_types(f"the arguments of {name}", callee.arguments, arguments)
        for block in callee.blocks:
            if block.terminator.name == "return":
                expect_types(f"the results of {name}", block.terminator.operands, results)

    def check_yield(self, op: Op) -> None:
        """The enclosing operation checks the types."""

    check_condition = check_yield

    def check_return(self, op: Op) -> None:
        if self.returned is None:
            self.returned = types_of(op.operands)
        expect_types("like another return's, its operands", op.operands, self.returned)

    def check_jump(self, op: Op) -> None:
        for target, passed in successors(op):
            expect_types("the arguments for its target", passed, types_of(target.arguments))

    def check_branch(self, op: Op) -> None:
        expect_types("its condition", op.operands[:1], [BOOL])
        self.check_jump(op)


def _check_attributes(op: Op) -> None:
    expect(op.name in OPCODES, "there is no such opcode")
    declared = OPCODES[op.name].attributes
    for name, value in op.attrs.items():
        if name not in declared:
            raise Mistake(f"it has the undeclared attribute `{name}`")
        if not _has_type(value, declared[name].type):
            raise Mistake(f"its attribute `{name}` cannot be {value!r}")
    for name, attribute in declared.items():
        if attribute.required and name not in op.attrs:
            raise Mistake(f"it lacks the attribute `{name}`")


def _has_type(value: object, type: Any) -> bool:
    """Like `isinstance`, but it also takes a type such as `tuple[int, ...]`."""
    if get_origin(type) is tuple:
        return isinstance(value, tuple) and all(_has_type(v, get_args(type)[0]) for v in value)
    return isinstance(value, type)


def _check_steps(loop: Op) -> None:
    steps = [axis.step for axis in loop_ranges(loop)]
    expect(all(step.constant is None or step.constant > 0 for step in steps), "a step is below 1")


def _check_presence(formula: Presence, leaves: int) -> None:
    if isinstance(formula, int):
        expect(formula in range(leaves), f"its formula names leaf {formula}, of {leaves}")
        return
    operator, parts = formula
    expect(operator in ("and", "or") and parts, "its formula may only join parts by `and` or `or`")
    for part in parts:
        _check_presence(part, leaves)


def _defines(block: Block) -> list[Value]:
    return [*block.arguments, *(result for op in block.ops for result in op.results)]


def _dominators(blocks: list[Block]) -> dict[Block, set[Block]]:
    """For each block, those that every path from the entry to it goes through."""
    dominators = {block: set(blocks) for block in blocks}
    dominators[blocks[0]] = {blocks[0]}
    changed = [blocks[0]]
    while changed:
        block = changed.pop()
        for target, _ in successors(block.terminator):
            narrowed = dominators[target] & (dominators[block] | {target})
            if narrowed != dominators[target]:
                dominators[target] = narrowed
                changed.append(target)
    return dominators
