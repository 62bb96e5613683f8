"""Makes Python's integers raise where 64 bits would wrap, unless intervals show that they cannot.

    k = i * m          =>      k = i * m
                               assert |float(k) - float(i) * float(m)| < 2**63

A parallel sum or product gets a twin in floats, since no thread sees its running value. The copy
also moves arithmetic out of the loops that do not change it, while each check stays in its place.
"""

from collections.abc import Collection, Sequence

from sparsenb.analysis.affine.intervals import MAY_WRAP, Intervals
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.numerics.formula import Term
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.structure import initial_values
from sparsenb.ir.types import F64, INDEX
from sparsenb.pyloops.errors import RangeError
from sparsenb.pyloops.python_arithmetic import TOO_BIG, TOO_BIG_HINT, has_not_wrapped
from sparsenb.transforms.cleanup.placement import PlacingRewriter

_MAX_BOUND = 2**62  # leaves room for later passes to add steps and lanes to a bound


def check_overflow(function: Function, large: Collection[str]) -> Function:
    return _Checker(function, Intervals(function, large)).run(function)


class _Checker(PlacingRewriter):
    def __init__(self, function: Function, intervals: Intervals) -> None:
        super().__init__(function.name)
        self.intervals = intervals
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
        return value.type == INDEX and value not in self.intervals.exact

    def require(self, condition: Value, op: Op, message: str = TOO_BIG) -> None:
        span = op.origin.span
        self.builder.require(condition, message, lambda: RangeError(message, span, TOO_BIG_HINT))

    def fits(self, op: Op) -> Value:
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
                estimate = self.add_twin(new, position, kind, initial[position])
                total = Term(self.builder, new.results[position])
                step = old.blocks[0].terminator.blocks[position].ops[0]
                self.require(has_not_wrapped(total, estimate), step)

    def add_twin(self, loop: Op, position: int, kind: str, initial: Value) -> Value:
        """Gives the loop, which was just built, the same reduction in floats."""
        builder, body = self.builder, loop.blocks[0]
        builder.block.ops.remove(loop)
        loop.operands.append(self.as_float(initial))
        builder.block.ops.append(loop)
        reduce = body.ops.pop()
        twin = Op("cast", [reduce.operands[position]], origin=reduce.origin)
        twin.results = [Value(F64, "", twin)]
        body.ops += [twin, reduce]
        reduce.operands.append(twin.result)
        combining = builder.region(twin.results * 2, lambda a, b: [builder.op(kind, a, b)])
        reduce.blocks.append(combining)
        reduce.attrs["kinds"] = (*reduce.attrs["kinds"], kind)
        loop.results.append(Value(F64, "estimate", loop))
        return loop.results[-1]
