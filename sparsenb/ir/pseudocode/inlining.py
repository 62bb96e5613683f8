"""Decides which values pseudocode keeps in variables, and which it writes out where used."""

from bisect import bisect
from collections.abc import Iterable

import numpy as np

from sparsenb.ir.core import Block, Function, Op, Value, users
from sparsenb.ir.opcodes import COMPARISONS, LOOPS, PURE, READS, WRITES
from sparsenb.ir.structure import initial_values
from sparsenb.ir.types import BOOL, INDEX

_LARGEST_EXPRESSION = 12  # operations

Move = tuple[Value, Value]  # an assignment's target and source


class Inlining:
    """`moves` holds the assignments that stand for block arguments and results: those before a
    loop, and those at a yield. They all read their sources before any target changes.
    """

    rereads_bounds = False  # whether a loop evaluates its bounds again in every iteration

    def __init__(self, function: Function) -> None:
        self.aliases: dict[Value, Value] = {}
        self.moves: dict[Op, list[Move]] = {}
        self.inlined: dict[Value, list[Op]] = {}  # the operations in each one's expression
        self._positions: dict[Op, int] = {}
        self._loops: dict[Op, Op | None] = {}  # the innermost one around each operation
        self._trivial: set[Value] = set()
        self._ends: dict[Op, int] = {}  # the position after each operation's blocks
        self._users = users(function)
        self._survey(function.entry, None)
        self._writes = [op for op in self._positions if op.name in WRITES]
        self._arguments = set(function.arguments)
        uses: dict[Value, list[Op]] = {}
        for op in self._positions:
            for operand in self.operands(op) if not self.is_alias(op) else ():
                uses.setdefault(operand, []).append(op)
        for op in self._positions:
            if (op.name in PURE or op.name in READS) and not self.is_alias(op):
                self._consider(op, uses.get(op.result, []))

    def hides(self, op: Op) -> bool:
        """Whether it is a cast that is left out."""
        return is_hidden_cast(op)

    def source(self, value: Value) -> Value:
        while value in self.aliases:
            value = self.aliases[value]
        return value

    def operands(self, op: Op) -> list[Value]:
        shown = op.operands[:1] if op.name == "condition" else op.operands
        return [self.source(value) for value in shown]

    def is_alias(self, op: Op) -> bool:
        return not op.blocks and any(result in self.aliases for result in op.results)

    def statements(self, block: Block) -> list[Op]:
        """The operations that get lines of their own, without the terminator."""
        shown = (op for op in block.ops[:-1] if not self.is_alias(op))
        return [op for op in shown if not (op.results and op.results[0] in self.inlined)]

    def inlined_ops(self, values: Iterable[Value]) -> list[Op]:
        return [op for value in values for op in self.inlined.get(self.source(value), ())]

    def variables(self, values: Iterable[Value]) -> set[Value]:
        """The variables that are read when these values are written out."""
        values = list(map(self.source, values))
        values += [operand for op in self.inlined_ops(values) for operand in self.operands(op)]
        return {value for value in values if value not in self.inlined}

    def _survey(self, block: Block, loop: Op | None) -> None:
        for op in block.ops:
            self._positions[op], self._loops[op] = len(self._positions), loop
            if self.hides(op) and op.result.name in ("", self.source(op.operands[0]).name):
                self.aliases[op.result] = op.operands[0]
            elif self._is_safe_subscript(op):
                self.aliases[op.result] = op.operands[1]
            elif op.blocks and op.name != "reduce":
                self._connect(op)
                for inner in op.blocks:
                    self._survey(inner, op if op.name in LOOPS else loop)
                self._ends[op] = len(self._positions)

    def _is_safe_subscript(self, op: Op) -> bool:
        """Whether it is a choice that only keeps a load in range, as in `a[p if c else 0]`."""
        if op.name != "select" or op.result.type != INDEX or op.operands[2].constant != 0:
            return False
        loads = self._users.get(op.result, [])
        return bool(loads) and all(
            load.name == "load" and self._only_if(load.result, op.operands[0]) for load in loads
        )

    def _only_if(self, value: Value, condition: Value) -> bool:
        match self._users.get(value, []):
            case [cast] if is_hidden_cast(cast):
                return self._only_if(cast.result, condition)
            case [choice] if choice.name == "select" and not value.name:
                return choice.operands[:2] == [condition, value]
        return False

    def _connect(self, op: Op) -> None:
        """Records the assignments that stand for a structured operation's arguments and results."""
        first, last = op.blocks[0], op.blocks[-1]
        targets = {"for": first.arguments[1:], "while": first.arguments}.get(op.name, op.results)
        if op.name != "if":
            initial = op.operands if op.name == "while" else initial_values(op)
            self.moves[op] = list(zip(targets, initial))
        for block in op.blocks:
            if block.terminator.name == "yield":
                self.moves[block.terminator] = list(zip(targets, block.terminator.operands))
        if op.name == "for":
            self.aliases.update(zip(op.results, targets))
        if op.name == "while":
            for copies in (op.results, last.arguments):
                self.aliases.update(zip(copies, first.terminator.operands[1:]))

    def _consider(self, op: Op, uses: list[Op]) -> None:
        value = op.result
        expression = [] if op.name == "constant" else [*self.inlined_ops(op.operands), op]
        is_anonymous = not value.name or op.name == "dim"
        if op.name == "constant" or (is_anonymous and self._is_trivial(op)):
            self.inlined[value] = expression
            self._trivial.add(value)
        elif len(uses) == 1 and len(expression) <= _LARGEST_EXPRESSION:
            (user,) = uses
            assigned = user.name == "yield"
            # Writing it inside a loop would hide that it is computed once, before.
            nearby = self._loops[user] is self._loops[op]
            if (assigned or not value.name) and nearby and not self._overwritten(expression, user):
                self.inlined[value] = expression

    def _is_trivial(self, op: Op) -> bool:
        """Is it, like `i + 1`, easier to read again than to remember?"""
        if op.name in ("add", "sub") or op.name in COMPARISONS:
            return op.operands[0].type == INDEX and not self.inlined_ops(op.operands)
        if op.name == "and" and op.result.type == BOOL:
            is_short = len(self.inlined_ops(op.operands)) < _LARGEST_EXPRESSION // 2
            return is_short and self._trivial.issuperset(self.operands(op))
        return op.name in ("dim", "threads") and not self.inlined_ops(op.operands)

    def _overwritten(self, expression: list[Op], user: Op) -> bool:
        """May a store change what the expression loads, before `user` runs?"""
        arrays = [self.operands(op)[0] for op in expression if op.name in READS]
        position = self._positions.__getitem__
        first = bisect(self._writes, position(expression[-1]), key=position)
        is_reread = self.rereads_bounds and user.name in ("for", "parallel")
        end = self._ends[user] if is_reread else position(user)
        last = bisect(self._writes, end - 1, key=position)
        return any(
            not self._apart(array, self.operands(write)[1])
            for array in arrays
            for write in self._writes[first:last]
        )

    def _apart(self, first: Value, second: Value) -> bool:
        """Whether two arrays surely do not overlap. Arguments may, but a new array never does."""
        new = [array for array in {first, second} if array.op and array.op.name == "alloc"]
        return bool(new) and len({*new, *({first, second} & self._arguments)}) == 2


def is_hidden_cast(op: Op) -> bool:
    """Whether it is a cast that changes no number, which pseudocode leaves out."""
    if op.name != "cast":
        return False
    ends = op.operands[0].type.element, op.result.type.element
    whole = all(end.kind in "iu" for end in ends)
    return whole and (INDEX in ends or np.can_cast(ends[0].dtype, ends[1].dtype))
