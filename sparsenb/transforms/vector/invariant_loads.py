"""Keeps a dense row in registers while a sparse loop runs, if each iteration loads all of it.

    for p in a..b:                        if a < b:
      u = U[i, 0:4]               =>        u = U[i, 0:4]
      ... u * X[crd[p], 0:4] ...            for p in a..b: ... u * X[crd[p], 0:4] ...

Unlike arithmetic, a load can fault. So it leaves a loop only under the loop's own test.
"""

from collections.abc import Sequence

from sparsenb.analysis.aliasing import written_arrays
from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Op, Value, defined_inside
from sparsenb.ir.rewriter import Rewriter


def hoist_vector_loads(function: Function) -> Function:
    written = written_arrays(function)
    loops = (op for op in function.walk() if op.name == "for")
    loads = {loop: found for loop in loops if (found := _invariant_loads(loop, written))}
    return _LoadHoister(Builder(function.name), loads).run(function) if loads else function


def _invariant_loads(loop: Op, written: set[Value]) -> list[Op]:
    """The vector loads that every iteration makes alike, unless a check may be guarding them."""
    inside = defined_inside(loop)
    if any(op.name == "assert" and op.operands[0] not in inside for op in loop.walk()):
        return []
    loads = (op for op in loop.blocks[0].ops if op.name == "masked_load")
    return [op for op in loads if inside.isdisjoint(op.operands) and op.operands[0] not in written]


class _LoadHoister(Rewriter):
    def __init__(self, builder: Builder, loads: dict[Op, list[Op]]) -> None:
        super().__init__(builder)
        self.loads = loads
        self.hoisted: set[Op] = set()

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op in self.hoisted:
            return self.all_new(op.results)
        if op not in self.loads:
            return super().rewrite(op)
        lower, upper, _, *initial = self.all_new(op.operands)

        def run() -> Values:
            for load in self.loads[op]:
                self.visit(load)
            self.hoisted.update(self.loads[op])
            return self.copy(op).results

        return self.builder.if_(self.builder.op("lt", lower, upper), run, lambda: initial)
