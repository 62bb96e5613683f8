"""Run-time checks that make a user's loops raise where Python would.

`check_subscripts` checks every subscript, as far outside its loops as is exact:

    for i in 1..n                  assert 1 >= n or n - 1 < len(a)
      b[i] = a[i]          =>      for i in 1..n
                                     b[i] = a[i]

A linear subscript is least and greatest in the first or the last iteration. Both of those happen,
so a hoisted check fails only if the loop itself would have. A check that the bounds prove is
left out, as is the one on the low side here.

`check_overflow` makes integers raise where 64 bits would wrap, unless intervals rule that out:

    k = i * m              =>      k = i * m
                                   assert |float(k) - float(i) * float(m)| < 2**63

A parallel sum or product is also computed in floats, since no thread sees its running value.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sparsenb.analysis.affine.intervals import MAY_WRAP, Intervals
from sparsenb.analysis.affine.linear import Forms, Linear
from sparsenb.analysis.affine.nests import ArrayAccess, accesses, array_sizes
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Block, Function, Op, Value, defined_inside
from sparsenb.ir.numerics.formula import Term
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import initial_values
from sparsenb.ir.types import F64, INDEX
from sparsenb.pyloops.control_flow import last_iteration
from sparsenb.pyloops.errors import RangeError, subscript_error
from sparsenb.pyloops.operators import TOO_BIG, TOO_BIG_HINT, has_not_wrapped
from sparsenb.transforms.cleanup.code_motion import HoistingRewriter

_MAX_BOUND = 2**62  # leaves room for later passes to add steps and lanes to a bound


@dataclass(frozen=True)
class _BoundsCheck:
    """`subscript` must be in range, provided that control enters each of the `guards`."""

    array: Value
    axis: int
    subscript: Linear
    guards: tuple[tuple[Op, Block], ...] = ()


def check_subscripts(function: Function, large: Collection[str]) -> Function:
    planner = _CheckPlanner(function, large)
    for access in accesses(function.entry):
        planner.plan(access)
    return _CheckInserter(function, planner).run(function)


class _CheckPlanner:
    """Finds the checks that are needed, and the operation before which each one goes."""

    def __init__(self, function: Function, large: Collection[str]) -> None:
        self.intervals = Intervals(function, large)
        self.forms = Forms(function, self.intervals.exact.__contains__)
        self.sizes = array_sizes(function)
        self.inside = {op: defined_inside(op) for op in function.walk() if op.blocks}
        self.before: dict[Op, list[tuple[_BoundsCheck, ArrayAccess]]] = {}
        self.done: set[tuple[Block | None, _BoundsCheck]] = set()
        self.last_iterations: dict[Op, Value] = {}  # stand-ins, for loops with other steps than 1

    def plan(self, access: ArrayAccess) -> None:
        for axis, subscript in enumerate(access.subscripts):
            check = _BoundsCheck(access.array, axis, self.forms[subscript])
            for direction in (-1, 1):
                if not self.is_proved(check, direction, access):
                    self.place(check, direction, access)

    def is_proved(self, check: _BoundsCheck, direction: int, access: ArrayAccess) -> bool:
        """Is the subscript surely not negative, or for `direction` 1, surely below the size?"""
        excess = check.subscript * direction
        if direction > 0:
            if (check.array, check.axis) not in self.sizes:
                return False
            excess += Linear({self.sizes[check.array, check.axis]: -1}, 1)
        for loop, body in reversed(access.path):
            if loop.name in ("for", "parallel"):
                lower, upper = (self.forms[bound] for bound in loop.operands[:2])
                counter = body.arguments[0]
                worst = upper - 1 if excess.terms.get(counter, 0) > 0 else lower
                excess = excess.substitute(counter, worst)
        terms = (max(f * end for end in self.intervals[a]) for a, f in excess.terms.items())
        return excess.constant + sum(terms) <= 0

    def place(self, check: _BoundsCheck, direction: int, access: ArrayAccess) -> None:
        """Hoists a check out of each loop that it can leave, unless it is made already."""
        depth, site, placed = len(access.path), access.op, check
        for outer, (op, block) in reversed(list(enumerate(access.path))):
            if op.name == "while":  # nothing says beforehand whether it runs
                break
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


class _CheckInserter(Rewriter):
    def __init__(self, function: Function, plan: _CheckPlanner) -> None:
        super().__init__(Builder(function.name))
        self.checks = plan.before
        self.loops_by_last = {last: loop for loop, last in plan.last_iterations.items()}

    def rewrite(self, op: Op) -> Sequence[Value]:
        for check, access in self.checks.get(op, ()):
            with self.builder.at(**vars(access.op.origin)):
                self.emit(check)
        return super().rewrite(op)

    def emit(self, check: _BoundsCheck) -> None:
        builder = self.builder
        terms = [builder.mul(self.atom(a), factor) for a, factor in check.subscript.terms.items()]
        subscript = builder.combine("add", [*terms, builder.constant(check.subscript.constant)])
        size = builder.dim(self.new(check.array), check.axis)
        skipped = [self.is_skipped(*guard) for guard in reversed(check.guards)]
        holds = builder.combine("or", [*skipped, builder.op("below", subscript, size)])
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


def check_overflow(function: Function, large: Collection[str], wraps: bool = False) -> Function:
    """Adds the checks. If the source's integers may wrap, only the loops' bounds need any."""
    return _OverflowChecker(function, Intervals(function, large), wraps).run(function)


class _OverflowChecker(HoistingRewriter):
    """Adds the checks. Arithmetic may leave a loop, but each check stays in its place."""

    def __init__(self, function: Function, intervals: Intervals, wraps: bool) -> None:
        super().__init__(function.name)
        self.intervals, self.wraps = intervals, wraps
        self.checking = True

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name == "assert" and self.intervals[op.operands[0]].least:
            return []
        if op.name in ("for", "parallel"):
            self.check_bounds(op)
        operands, types = self.all_new(op.operands), [result.type for result in op.results]
        checking, self.checking = self.checking, self.checking and op.name != "reduce"
        blocks = [self.rewrite_block(block, op.name in LOOPS) for block in op.blocks]
        self.checking = checking
        new = self.builder.emit(op.name, operands, types, blocks, **op.attrs)
        if op.name == "parallel":
            self.check_reductions(op, new)
        elif op.name in MAY_WRAP and self.checking and self.may_wrap(op.result):
            self.require(self.fits(new), op)
        return new.results

    def may_wrap(self, value: Value) -> bool:
        return not self.wraps and value.type == INDEX and value not in self.intervals.exact

    def require(self, condition: Value, op: Op, message: str = TOO_BIG) -> None:
        span = op.origin.span
        self.builder.require(condition, message, lambda: RangeError(message, span, TOO_BIG_HINT))

    def fits(self, op: Op) -> Value:
        """Builds the condition that an integer operation has not wrapped."""
        result, *operands = (Term(self.builder, value) for value in (op.result, *op.operands))
        if op.name == "mul":
            return has_not_wrapped(result, self.builder.mul(*map(self.as_float, op.operands)))
        if op.name == "neg":
            return operands[0].differs(-(2**63)).value
        a, b = operands
        if b.value.constant is not None and b.value.constant >= 0:
            limit = int(b.value.constant)
            return (a <= 2**63 - 1 - limit if op.name == "add" else a >= limit - 2**63).value
        # A sum has wrapped if its sign is that of neither term.
        a, result = (a, result) if op.name == "add" else (result, a)
        return (((result ^ a) & (result ^ b)) >= 0).value

    def as_float(self, value: Value) -> Value:
        return self.builder.cast(value, F64)

    def check_bounds(self, loop: Op) -> None:
        for bound in loop.operands[:3]:
            if self.intervals[bound].magnitude > _MAX_BOUND:
                term = Term(self.builder, self.new(bound))
                fits = (term > -_MAX_BOUND) & (term < _MAX_BOUND)
                self.require(fits.value, loop, "The numbers in this range must be below 2**62.")

    def check_reductions(self, old: Op, new: Op) -> None:
        kinds, initial = old.blocks[0].terminator.attrs["kinds"], initial_values(new)
        for position, (result, kind) in enumerate(zip(old.results, kinds)):
            if kind in MAY_WRAP and self.may_wrap(result):
                estimate = self.add_float_reduction(new, position, kind, initial[position])
                total = Term(self.builder, new.results[position])
                step = old.blocks[0].terminator.blocks[position].ops[0]
                self.require(has_not_wrapped(total, estimate), step)

    def add_float_reduction(self, loop: Op, position: int, kind: str, initial: Value) -> Value:
        """Gives the loop, which was just built, the same reduction in floats."""
        builder, body = self.builder, loop.blocks[0]
        builder.block.ops.remove(loop)
        loop.operands.append(self.as_float(initial))
        builder.block.ops.append(loop)
        reduce = body.ops.pop()
        term = Op("cast", [reduce.operands[position]], origin=reduce.origin)
        term.results = [Value(F64, "", term)]
        body.ops += [term, reduce]
        reduce.operands.append(term.result)
        combining = builder.region(term.results * 2, lambda a, b: [builder.op(kind, a, b)])
        reduce.blocks.append(combining)
        reduce.attrs["kinds"] = (*reduce.attrs["kinds"], kind)
        loop.results.append(Value(F64, "estimate", loop))
        return loop.results[-1]
