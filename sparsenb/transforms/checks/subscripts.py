"""Checks every subscript, as far outside its loops as is exact.

    for i in 1..n                  assert 1 >= n or n - 1 < len(a)
      b[i] = a[i]          =>      for i in 1..n
                                     b[i] = a[i]

A linear subscript is least and greatest in the first or the last iteration. Both of those happen,
so a hoisted check fails only if the loop itself would have. A check that the bounds prove is
left out, as is the one on the low side here.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sparsenb.analysis.affine.intervals import Intervals
from sparsenb.analysis.affine.linear import Forms, Linear
from sparsenb.analysis.affine.nests import Access, accesses, array_sizes
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Block, Function, Op, Value, defined_inside
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import INDEX
from sparsenb.pyloops.errors import subscript_error
from sparsenb.pyloops.loops import last_iteration


@dataclass(frozen=True)
class _Check:
    """`subscript` must be in range, provided that control enters each of the `guards`."""

    array: Value
    axis: int
    subscript: Linear
    guards: tuple[tuple[Op, Block], ...] = ()


def check_subscripts(function: Function, large: Collection[str]) -> Function:
    planner = _Planner(function, large)
    for access in accesses(function.entry):
        planner.plan(access)
    return _Emitter(function, planner).run(function)


class _Planner:
    def __init__(self, function: Function, large: Collection[str]) -> None:
        self.intervals = Intervals(function, large)
        self.forms = Forms(function, self.intervals.exact.__contains__)
        self.sizes = array_sizes(function)
        self.inside = {op: defined_inside(op) for op in function.walk() if op.blocks}
        self.before: dict[Op, list[tuple[_Check, Access]]] = {}
        self.done: set[tuple[Block | None, _Check]] = set()
        self.last_iterations: dict[Op, Value] = {}  # stand-ins, for loops with other steps than 1

    def plan(self, access: Access) -> None:
        for axis, subscript in enumerate(access.subscripts):
            check = _Check(access.array, axis, self.forms[subscript])
            for direction in (-1, 1):
                if not self.is_proved(check, direction, access):
                    self.place(check, direction, access)

    def is_proved(self, check: _Check, direction: int, access: Access) -> bool:
        """Is the subscript surely not negative, or for `direction` 1, surely below the size?"""
        excess = check.subscript * direction
        if direction > 0:
            if (check.array, check.axis) not in self.sizes:
                return False
            excess += Linear({self.sizes[check.array, check.axis]: -1}, 1)
        for loop, body in reversed(access.path):
            if loop.name != "if":
                lower, upper = (self.forms[bound] for bound in loop.operands[:2])
                counter = body.arguments[0]
                worst = upper - 1 if excess.terms.get(counter, 0) > 0 else lower
                excess = excess.substitute(counter, worst)
        terms = (max(f * end for end in self.intervals[a]) for a, f in excess.terms.items())
        return excess.constant + sum(terms) <= 0

    def place(self, check: _Check, direction: int, access: Access) -> None:
        depth, site, placed = len(access.path), access.op, check
        for outer, (op, block) in reversed(list(enumerate(access.path))):
            moved = replace(check, guards=(*check.guards, (op, block)))
            if op.name != "if":
                counter = block.arguments[0]
                rises = check.subscript.terms.get(counter, 0) * direction > 0
                end = self.last(op) if rises else self.forms[op.operands[0]]
                moved = replace(moved, subscript=check.subscript.substitute(counter, end))
            needed = [v for guard, _ in moved.guards for v in guard.operands[:3]]
            if self.inside[op].intersection([*moved.subscript.terms, *needed]):
                break
            check = moved
            if op.name != "if":
                depth, site, placed = outer, op, moved
        blocks = [None, *(block for _, block in access.path[:depth])]
        if not any((block, placed) in self.done for block in blocks):
            self.done.add((blocks[-1], placed))
            self.before.setdefault(site, []).append((placed, access))

    def last(self, loop: Op) -> Linear:
        if loop.operands[2].constant == 1:
            return self.forms[loop.operands[1]] - 1
        return Linear({self.last_iterations.setdefault(loop, Value(INDEX)): 1})


class _Emitter(Rewriter):
    def __init__(self, function: Function, plan: _Planner) -> None:
        super().__init__(Builder(function.name))
        self.checks = plan.before
        self.loops_by_last = {last: loop for loop, last in plan.last_iterations.items()}

    def rewrite(self, op: Op) -> Sequence[Value]:
        for check, access in self.checks.get(op, ()):
            with self.builder.at(**vars(access.op.origin)):
                self.emit(check)
        return super().rewrite(op)

    def emit(self, check: _Check) -> None:
        builder = self.builder
        terms = [builder.mul(self.atom(a), factor) for a, factor in check.subscript.terms.items()]
        subscript = builder.combine("add", [*terms, builder.constant(check.subscript.constant)])
        size = builder.dim(self.new(check.array), check.axis)
        excuses = [self.is_skipped(*guard) for guard in reversed(check.guards)]
        holds = builder.combine("or", [*excuses, builder.op("below", subscript, size)])
        message, error = subscript_error(check.array.name, check.axis, builder.origin.span)
        builder.require(holds, message, error, subscript, size)

    def atom(self, atom: Value) -> Value:
        builder = self.builder
        if atom not in self.loops_by_last:
            return builder.cast(self.new(atom), INDEX)
        return last_iteration(builder, *self.all_new(self.loops_by_last[atom].operands[:3]))

    def is_skipped(self, op: Op, block: Block) -> Value:
        if op.name != "if":
            return self.builder.op("ge", *self.all_new(op.operands[:2]))
        condition = self.new(op.operands[0])
        return self.builder.negate(condition) if block is op.blocks[0] else condition
