"""Tells whether a product of floats is safe to take in parts.

2 * 0.5 * 2 * 0.5 ... is 1, but its 2s alone overflow. No part can if the sum of |log |x|| over all
the factors is modest. `max(|x|, 1 / |x|) - 1` bounds that term, and needs no logarithm.
"""

from collections.abc import Sequence

import numpy as np

from sparsenb.analysis.reductions import Reduction
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Op, Value
from sparsenb.ir.opcodes import LOOPS, WRITES
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.types import F64


def can_be_checked(loop: Op, products: Sequence[Reduction]) -> bool:
    """Whether the loop can be run again at will, and has each real factor in its own body."""
    body = loop.blocks[0]
    is_plain = not any(op.name in LOOPS or op.name in WRITES for op in body.walk())
    steps = [step for product in products for step in product.steps]
    return is_plain and all(s in body.ops and s.name == "mul" and _is_real(s) for s in steps)


def may_leave_range(rewriter: Rewriter, loop: Op, products: Sequence[Reduction]) -> Value:
    """Builds a loop over the products' factors, and the test that some part could overflow."""
    b = rewriter.builder
    lower, upper, step, *initial = rewriter.all_new(loop.operands)
    factors = [
        operand
        for product in products
        for each in product.steps
        for operand in each.operands
        if operand not in product.partials
    ]

    def add_terms(index: Value, total: Value) -> list[Value]:
        copier = Rewriter(b)
        copier.mapping = dict(rewriter.mapping)
        copier.inline(loop.blocks[0], [index, *initial])
        return [b.combine("add", [total, *(_drift(b, copier.new(x)) for x in factors)])]

    (total,) = b.for_(lower, upper, add_terms, [b.constant(0, F64)], step, independent=True)
    least = max(float(np.finfo(factor.type.element.dtype).tiny) for factor in factors)
    return b.negate(b.op("lt", total, -np.log(least)))


def _drift(b: Builder, factor: Value) -> Value:
    size, one = b.op("abs", b.cast(factor, F64)), b.constant(1, F64)
    return b.sub(b.select(b.op("lt", size, one), b.op("div", one, size), size), one)


def _is_real(step: Op) -> bool:
    return step.result.type.element.kind == "f"
