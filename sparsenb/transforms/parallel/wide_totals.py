"""Gives a 64-bit total to each f32 or c64 sum that threads or lanes will regroup.

    s = parallel i init (0)             t = parallel i init (f64(0))
      reduce(x[i]) {+}          =>        reduce(f64(x[i])) {+}
                                        s = f32(t)

A narrow total loses more of each term as it grows, by an amount that depends on the grouping. The
sums of a loop that runs in order are left alone, so they keep Python's bits.
"""

from collections.abc import Iterator, Sequence

from sparsenb.analysis.reductions import Reduction, recognize
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Block, Function, Op, Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import carried_arguments, first_initial
from sparsenb.ir.types import Scalar, Type, scalar_type
from sparsenb.support.promotion import accumulator


def widen_totals(function: Function) -> Function:
    totals = {value for op in function.walk() for value in _narrow_totals(op)}
    return _TotalWidener(function, totals).run(function) if totals else function


def _narrow_totals(loop: Op) -> Iterator[Value]:
    """The values inside a loop that hold a part of a narrow sum which is regrouped."""
    if loop.name == "parallel":
        reduce = loop.blocks[0].terminator
        for result, kind, block in zip(loop.results, reduce.attrs["kinds"], reduce.blocks):
            if kind == "add" and _is_narrow(result):
                yield from (*block.arguments, *block.terminator.operands)
    for verdict in recognize(loop) if loop.name == "for" else ():
        if not isinstance(verdict, Reduction) or verdict.kind != "add":
            continue
        is_shared = any("combines" in step.attrs for step in verdict.steps)  # with a loop around it
        if (is_shared or loop.attrs.get("independent")) and _is_narrow(verdict.partials[0]):
            yield from verdict.partials


def _is_narrow(value: Value) -> bool:
    return accumulator(value.type.element.dtype) != value.type.element.dtype


def _wide_type(value: Value) -> Scalar:
    return scalar_type(accumulator(value.type.element.dtype))


class _TotalWidener(Rewriter):
    """Retypes the `totals`. A term is widened as it enters, and a sum is rounded as it leaves."""

    def __init__(self, function: Function, totals: set[Value]) -> None:
        super().__init__(Builder(function.name))
        self.totals = totals

    def rewrite(self, op: Op) -> Sequence[Value]:
        wide = self._wide_operands(op)
        if not wide and self.totals.isdisjoint(op.results):
            return super().rewrite(op)
        b, operands = self.builder, self.all_new(op.operands)
        for position in wide:
            operand = operands[position]
            operands[position] = arithmetic.convert(b, operand, _wide_type(operand))
        types = [self._type(result) for result in op.results]
        if op.name in ("for", "parallel"):
            types = [operand.type for operand in operands[first_initial(op) :][: len(types)]]
        copied = b.emit(op.name, operands, types, list(map(self.copy_block, op.blocks)))
        copied.attrs.update(op.attrs)
        pairs = zip(op.results, copied.results)
        return [arithmetic.convert(b, new, self._type(old).element) for old, new in pairs]

    def empty_block(self, block: Block) -> Block:
        return Block([Value(self._type(old), old.name) for old in block.arguments])

    def _wide_operands(self, op: Op) -> list[int]:
        """The positions of the operands that enter a total: terms, and initial values."""
        if op.name in ("add", "sub"):
            return [0, 1] if op.result in self.totals else []
        if op.name == "reduce":
            return [n for n, block in enumerate(op.blocks) if block.arguments[0] in self.totals]
        if op.name == "parallel":
            return [first_initial(op) + n for n in self._wide_operands(op.blocks[0].terminator)]
        if op.name == "for":
            carried = enumerate(carried_arguments(op), first_initial(op))
            return [position for position, value in carried if value in self.totals]
        return []

    def _type(self, old: Value) -> Type:
        return _wide_type(old) if old in self.totals else old.type
