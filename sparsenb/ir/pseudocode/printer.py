"""Prints the loops that users see as Python-like pseudocode, for people to read.

    def kernel(n, A.pos1, A.crd1, A.values, x, y):
        parallel for i in 0 .. n:
            sum = 0.0
            for pA in A.pos1[i] .. A.pos1[i + 1]:
                j = A.crd1[pA]
                sum += A.values[pA] * x[j]
            y[i] = sum

A loop's operation is on its header alone, and its body is the deeper lines that follow.
It is for the stages before loops are outlined or put on vector lanes.
"""

from collections.abc import Sequence

from sparsenb.ir.core import Block, Function, Op, Value
from sparsenb.ir.listing import Line, Listing, one_line
from sparsenb.ir.pseudocode.expressions import EITHER, ExpressionPrinter
from sparsenb.ir.pseudocode.folding import Fold, folded, without_checks
from sparsenb.ir.pseudocode.inlining import Inlining, Move
from sparsenb.ir.pseudocode.statements import StatementPrinter
from sparsenb.ir.pseudocode.variables import name_variables
from sparsenb.ir.structure import Range, loop_ranges, share_count
from sparsenb.support.operators import OPERATORS


def print_pseudocode(functions: Sequence[Function]) -> Listing:
    """Prints functions without their checks, and with each chore as one line of comment."""
    lines: list[Line] = []
    for function in functions:
        lines += [Line("")] * bool(lines) + list(map(_as_line, outline(function)))
    return Listing(tuple(lines))


def outline(function: Function) -> list[Line | Fold]:
    """The lines that matter to a reader, with housekeeping in folds between them."""
    return list(folded(PseudocodePrinter(without_checks(function)).lines))


def _as_line(item: Line | Fold) -> Line:
    if isinstance(item, Line):
        return item
    text = f"{PseudocodePrinter.indent * item.depth}# {item.summary}"
    return Line(text, None, item.depth, item.lines[0].chore)


class PseudocodePrinter(StatementPrinter):
    def __init__(self, function: Function) -> None:
        inlining = Inlining(function)
        super().__init__(ExpressionPrinter(inlining, name_variables(function, inlining)))
        self.line(f"def {one_line(function.name)}({self.show.listed(function.arguments)}):")
        self.body(function.entry)

    def body(self, block: Block, parent: Op | None = None) -> None:
        start = len(self.lines)
        with self.indented():
            self.print_statements(block)
            end = block.terminator
            if end.name == "return" and end.operands:
                self.statement(f"return {self.show.listed(end.operands)}", end, end.operands)
            if end.name == "reduce" and parent:
                self.print_reduce(end, parent)
            self.print_moves(end)
            if len(self.lines) == start:
                self.statement("pass", None)

    def simple_code(self, op: Op) -> str:
        show = self.show
        if op.name == "copy":
            return f"{show.code(op.operands[1])}[...] = {show.code(op.operands[0])}"
        if op.name == "store":
            return show.assignment(show.place(op), op.operands[0])
        if op.name == "assert":
            return f"assert {show.code(op.operands[0])}, {op.attrs['message']!r}"
        return show.definition(show.listed(op.results), op)

    def move_code(self, target: Value, source: Value) -> str:
        return self.show.assignment(self.names[target], source)

    def swap_code(self, moves: list[Move]) -> str:
        targets, sources = zip(*moves)
        return f"{self.show.listed(targets)} = {self.show.listed(sources)}"

    def print_if(self, op: Op, keyword: str = "if") -> None:
        self.statement(f"{keyword} {self.show.listed(op.operands)}:", op, op.operands)
        self.body(op.blocks[0])
        if following := self.else_if(op):
            self.print_if(following, "elif")
        elif self.has_else(op):
            self.statement("else:", op)
            self.body(op.blocks[1])

    def print_loop(self, op: Op) -> None:
        self.print_moves(op)
        if op.name == "while":
            self.print_while(op)
            return
        ranges, shares = loop_ranges(op), share_count(op)
        header = f"for {', '.join(map(self.range_code, ranges))}"
        header = f"parallel {header}" if op.name == "parallel" else header
        note = f"  # cut into {self.show.code(shares)}" if shares else ""
        self.statement(f"{header}:{note}", op, [bound for axis in ranges for bound in axis[1:]])
        self.body(op.blocks[0], op)

    def range_code(self, axis: Range) -> str:
        counter, lower, upper, step = (self.show.text(value).within(EITHER) for value in axis)
        return f"{counter} in {lower} .. {upper}" + ("" if step == "1" else f" step {step}")

    def print_while(self, op: Op) -> None:
        before, after = op.blocks
        go = before.terminator.operands[0]
        if not self.inlining.statements(before):
            self.statement(f"while {self.show.code(go)}:", op, [go])
        else:
            self.statement("while True:", op)
            with self.indented():
                self.print_statements(before)
                stop = f"if {self.show.opposite(go)}: break"
                self.statement(stop, before.terminator, [go])
        self.body(after)

    def print_reduce(self, reduce: Op, loop: Op) -> None:
        for kind, total, value in zip(reduce.attrs.get("kinds", ()), loop.results, reduce.operands):
            spelling = OPERATORS[kind].spelling
            code = f"reduce({spelling}) {self.names[total]} ← {self.show.code(value)}"
            self.statement(code, reduce, [value])
