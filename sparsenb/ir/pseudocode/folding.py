"""Keeps housekeeping out of a reader's way: drops the checks, and folds the other chores.

A *chore* is work that is not the kernel's own, such as filling an array.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, Op, users
from sparsenb.ir.listing import Line, one_line
from sparsenb.ir.opcodes import PURE, READS
from sparsenb.ir.rewriter import Rewriter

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
