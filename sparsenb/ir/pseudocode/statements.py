"""Turns SSA into statements that assign to variables. Pseudocode and C each spell them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from sparsenb.ir.core import Block, Op, Value
from sparsenb.ir.listing import ListingWriter
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.pseudocode.expressions import ExpressionPrinter
from sparsenb.ir.pseudocode.inlining import Move


class StatementPrinter(ListingWriter, ABC):
    indent = "    "

    def __init__(self, show: ExpressionPrinter) -> None:
        super().__init__()
        self.show, self.inlining, self.names = show, show.inlining, show.names
        self.chore = ""  # that of the enclosing operations

    @abstractmethod
    def print_loop(self, op: Op) -> None: ...

    @abstractmethod
    def print_if(self, op: Op) -> None: ...

    @abstractmethod
    def simple_code(self, op: Op) -> str:
        """The statement for an operation without blocks."""

    @abstractmethod
    def move_code(self, target: Value, source: Value) -> str:
        """The statement for one assignment."""

    @abstractmethod
    def swap_code(self, moves: list[Move]) -> str:
        """The statement for assignments that must all read before any of them writes."""

    def statement(self, code: str, op: Op | None, reads: Sequence[Value] = ()) -> None:
        inlined = tuple(inner for inner in self.inlining.inlined_ops(reads) if inner is not op)
        self.line(code, op, self.chore or (op.origin.housekeeping if op else ""), inlined)

    def print_statements(self, block: Block) -> None:
        outer = self.chore
        for op in self.inlining.statements(block):
            self.chore = outer or op.origin.housekeeping
            if op.name in LOOPS:
                self.print_loop(op)
            elif op.name == "if":
                self.print_if(op)
            else:
                self.statement(self.simple_code(op), op, op.operands)
        self.chore = outer

    def else_if(self, op: Op) -> Op | None:
        """The `if` that is all of this one's other side, if there is one."""
        otherwise = op.blocks[1]
        match self.inlining.statements(otherwise):
            case [Op("if") as only] if not self.real_moves(otherwise.terminator):
                return only
        return None

    def has_else(self, op: Op) -> bool:
        otherwise = op.blocks[1]
        return bool(self.inlining.statements(otherwise) or self.real_moves(otherwise.terminator))

    def real_moves(self, op: Op) -> list[Move]:
        moves = self.inlining.moves.get(op, [])
        return [(target, new) for target, new in moves if self.names[target] != self.show.code(new)]

    def print_moves(self, op: Op) -> None:
        """Prints one assignment a line, ordered so that none overwrites what a later one reads."""
        pending = self.real_moves(op)
        owner = None if op.blocks else op
        while move := next(
            (move for move in pending if not self.overwrites_source(move, pending)), None
        ):
            pending.remove(move)
            target, source = move
            computed = self.inlining.inlined_ops([source])
            code = self.move_code(target, source)
            self.statement(code, computed[-1] if computed else owner, [source])
        if pending:
            self.statement(self.swap_code(pending), owner, [source for _, source in pending])

    def overwrites_source(self, move: Move, pending: list[Move]) -> bool:
        read = self.inlining.variables(other[1] for other in pending if other is not move)
        return self.names[move[0]] in map(self.names.get, read)
