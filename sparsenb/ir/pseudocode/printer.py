"""Prints structured IR as Python-like pseudocode, for people to read.

    def kernel(n, A.pos1, A.crd1, A.values, x, y):
        parallel for i in 0 .. n:
            sum = 0.0
            for pA in A.pos1[i] .. A.pos1[i + 1]:
                j = A.crd1[pA]
                sum += A.values[pA] * x[j]
            y[i] = sum

A loop's operation is on its header alone, and its body is the deeper lines that follow.
A *chore* is housekeeping, such as filling an array, whose lines a view can fold away.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Block, Function, Op, Value, users
from sparsenb.ir.listing import Line, Listing, ListingWriter, one_line
from sparsenb.ir.opcodes import PURE, READS, WRITES
from sparsenb.ir.pseudocode.expressions import EITHER, ExpressionPrinter
from sparsenb.ir.pseudocode.inlining import Inlining, Move
from sparsenb.ir.pseudocode.statements import StatementPrinter
from sparsenb.ir.pseudocode.variables import name_variables
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import Range, loop_ranges, share_count
from sparsenb.support.operators import OPERATORS

_ASSIGNED = re.compile(r"([\w.]+)(\[.*\])? \S{0,2}= ")
_DEFINED = re.compile(r"(?:^|for )([\w.]+) (?:=|in) ", re.MULTILINE)
_MOST_NAMED = 4


@dataclass(frozen=True)
class Fold:
    """Consecutive lines of one chore, and a few words to stand for them."""

    summary: str
    lines: tuple[Line, ...]

    @property
    def depth(self) -> int:
        return self.lines[0].depth


def print_pseudocode(functions: Sequence[Function], brief: bool = False) -> Listing:
    """Prints functions. With `brief`, checks are left out and each chore is one line of comment."""
    writer = ListingWriter()
    for function in functions:
        if writer.lines:
            writer.line("")
        if brief:
            writer.lines += map(_as_line, outline(function))
        else:
            writer.lines += PseudocodePrinter(function).lines
    return Listing(tuple(writer.lines))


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
        if len(function.blocks) > 1:
            raise ValueError("Pseudocode is for structured IR, not for a control-flow graph.")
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
        if op.name in WRITES:
            return show.assignment(show.place(op), op.operands[0])
        if op.name == "prefetch":
            return f"prefetch({show.place(op)})"
        if op.name == "assert":
            return f"assert {show.code(op.operands[0])}, {op.attrs['message']!r}"
        if op.results:
            return show.definition(show.listed(op.results), op)
        return show.computation(op).code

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


def without_checks(function: Function) -> Function:
    """A copy for reading, with no assertion and nothing that only assertions need."""
    used_by, dropped = users(function), set[Op]()
    for op in reversed(list(function.walk())):
        if op.name in PURE or op.name in READS:
            is_unneeded = dropped.issuperset(used_by.get(op.result, ()))
        elif op.name == "if" and not op.results:
            is_unneeded = all(dropped.issuperset(block.ops[:-1]) for block in op.blocks)
        else:
            is_unneeded = op.name == "assert"
        if is_unneeded:
            dropped.add(op)
    return _OpRemover(function, dropped).run(function)


class _OpRemover(Rewriter):
    def __init__(self, function: Function, dropped: set[Op]) -> None:
        super().__init__(Builder(function.name))
        self.dropped = dropped

    def visit(self, op: Op) -> None:
        if op not in self.dropped:
            super().visit(op)


def folded(lines: Sequence[Line]) -> Iterator[Line | Fold]:
    start = 0
    while start < len(lines):
        first, end = lines[start], start + 1
        while first.chore and end < len(lines) and _continues(first, lines[end]):
            end += 1
        run = tuple(lines[start:end])
        yield Fold(_summary(run, [*lines[:start], *lines[end:]]), run) if run[1:] else first
        start = end


def _continues(first: Line, line: Line) -> bool:
    return line.depth > first.depth or (line.depth == first.depth and line.chore == first.chore)


def _summary(run: Sequence[Line], others: Sequence[Line]) -> str:
    """A few words for a folded chore, with the variables it sets that the other lines use."""
    shown = "\n".join(line.code for line in others if not line.chore)
    mentioned, own = set(re.findall(r"[\w.]+", shown)), set(_DEFINED.findall(shown))
    assigned = {match[1]: match[2] for line in run if (match := _ASSIGNED.match(line.code))}
    names = [n for n, element in assigned.items() if n in mentioned and (element or n not in own)]
    listed = ", ".join(names[:_MOST_NAMED] + ["…"] * (len(names) > _MOST_NAMED))
    return one_line(run[0].chore) + (f": sets {listed}" if names else "")
