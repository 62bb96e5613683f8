"""A function's pseudocode, indexed so that a run of the IR can be told line by line."""

from collections import defaultdict

from sparsenb.ir.core import Block, Function, Op, Value
from sparsenb.ir.listing import Line
from sparsenb.ir.pseudocode.printer import Fold, PseudocodePrinter, folded, without_checks
from sparsenb.support.caching import cached_property


class Script(PseudocodePrinter):
    """`shown` is what readers see, in which a chore is one item. `place` maps lines to its items.

    A move is an assignment that stands for a carried value. `moves` lists, under the loop or the
    terminator that passes the value, each one's line, variable and source.
    """

    def __init__(self, function: Function) -> None:
        self.function = without_checks(function)
        self.moves: dict[Op, list[tuple[int, str, Value]]] = defaultdict(list)
        super().__init__(self.function)
        self.shown: list[Line | Fold] = list(folded(self.lines))
        self.place = [
            number
            for number, item in enumerate(self.shown)
            for _ in (item.lines if isinstance(item, Fold) else [item])
        ]
        moved = {line for moves in self.moves.values() for line, _, _ in moves}
        self.lines_of: dict[Op, list[int]] = defaultdict(list)
        for number, line in enumerate(self.lines):
            is_own = line.op and not (number in moved and line.op.name in ("yield", "condition"))
            for op in [line.op, *line.inlined] if line.op and is_own else line.inlined:
                self.lines_of[op].append(number)
        self.block_of: dict[Op, Block] = dict.fromkeys(self.function.entry.ops, self.function.entry)
        self.parent_of: dict[Block, Op] = {}
        for op in self.function.walk():
            for block in op.blocks:
                self.parent_of[block] = op
                self.block_of.update(dict.fromkeys(block.ops, block))

    def print_moves(self, op: Op) -> None:
        start = len(self.lines)
        super().print_moves(op)
        for number, line in enumerate(self.lines[start:], start):
            targets = line.code.partition("=")[0].replace(",", " ").split()
            for target, source in self.real_moves(op):
                if self.names[target] in targets:
                    self.moves[op].append((number, self.names[target], source))

    @cached_property
    def cursors(self) -> dict[Op, list[Value]]:
        accesses = (op for op in self.lines_of if op.name in ("load", "store"))
        return {op: self._cursors_of(op) for op in accesses}

    def _cursors_of(self, access: Op) -> list[Value]:
        """The variables that may be the position in a load or store of a vector."""
        position = plain_subscript(access.operands[-1])
        op = None if position in self.names else position.op
        parts = op.operands if op and op.name == "add" else [position]
        return [part for part in map(plain_subscript, parts) if self.show.code(part).isidentifier()]


def plain_subscript(value: Value) -> Value:
    """Without casts, and without the choice of element 0 in place of an absent one."""
    while (op := value.op) and not value.name:
        if op.name == "cast":
            value = op.operands[0]
        elif op.name == "select" and op.operands[2].constant == 0:
            value = op.operands[1]
        else:
            break
    return value
