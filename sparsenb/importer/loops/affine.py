"""The rules for `affine`: maps become arithmetic, and the loops are built as `scf`'s are."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from sparsenb.importer.loops.arrays import load, store
from sparsenb.importer.loops.control_flow import Axis, branch, counted_loops, for_loop, segments
from sparsenb.importer.loops.translator import Translator, own_name, rule
from sparsenb.importer.loops.values import Meaning, number_type, numbers_in
from sparsenb.importer.reading.loop_syntax import REDUCTIONS
from sparsenb.importer.tree import (
    AffineMap,
    AffineName,
    AffineSet,
    Operation,
    SsaValue,
    TypedNumber,
    fold_affine,
)
from sparsenb.ir.core import Value
from sparsenb.ir.types import Scalar
from sparsenb.pyloops.errors import DivisionError
from sparsenb.support.operators import OPERATORS

# For each kind of reduction, its operation in `arith`, and the operator with its neutral value.
_REDUCTIONS = {
    **{f"{name}{t}": (f"{name}{t}", name) for name in ("add", "mul") for t in "fi"},
    **{f"{name}i": (f"{name}i", name) for name in ("and", "or", "xor")},
    **{f"{n}{t}": (f"{n}{t}", n) for n in ("min", "max") for t in ("imumf", "numf")},
    **{f"{name}s": (f"{name}si", name) for name in ("min", "max")},
    "minu": ("minui", "and"),
    "maxu": ("maxui", "or"),
}


def evaluate(
    t: Translator, op: Operation, mapping: AffineMap | AffineSet, operands: Sequence[SsaValue]
) -> list[Value]:
    """The value of each of the results of a map or a set."""
    b, split = t.builder, len(mapping.dimensions)
    if len(operands) != split + len(mapping.symbols):
        raise op.error("needs an operand for each dimension and symbol of its map")
    values = t.indices(op, operands)

    def leaf(part: int | AffineName) -> Value:
        if isinstance(part, AffineName):
            return values[part.position + split * part.is_symbol]
        return b.constant(part)

    def apply(operator: str, left: Value, right: Value) -> Value:
        if operator in ("floordiv", "mod"):
            b.check(b.op("gt", right, 0), DivisionError, "An affine divisor must be positive.")
        return t.algebra.apply(operator, [left, right])

    return [fold_affine(result, leaf, apply) for result in mapping.results]


def _extreme(t: Translator, op: Operation, kind: str, values: Sequence[Value]) -> Value:
    if not values:
        raise op.error("needs a map with a result")
    return t.builder.combine(kind, values)


@rule("affine.apply affine.min affine.max")
def _apply(t: Translator, op: Operation) -> Sequence[Meaning]:
    values = evaluate(t, op, op.attribute("map", AffineMap), op.operands)
    return values if op.name == "affine.apply" else [_extreme(t, op, op.name[-3:], values)]


@rule("affine.load")
def _load(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(max(len(op.operands), 1), results=1)
    array, *operands = op.operands
    return [load(t, op, array, evaluate(t, op, op.attribute("map", AffineMap), operands))]


@rule("affine.store")
def _store(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(max(len(op.operands), 2))
    value, array, *operands = op.operands
    store(t, op, value, array, evaluate(t, op, op.attribute("map", AffineMap), operands))
    return []


@rule("affine.if")
def _if(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(results=len(op.results), regions=2)
    b, condition = t.builder, op.attribute("condition", AffineSet)
    pairs = zip(evaluate(t, op, condition, op.operands), condition.are_exact)
    tests = [b.op("eq" if is_exact else "ge", value, 0) for value, is_exact in pairs]
    return branch(t, op, b.combine("and", [b.truth(True), *tests]))


@rule("affine.for")
def _for(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(results=len(op.results), regions=1)
    *operands, initial = segments(op, 3)
    bounds = [
        _extreme(t, op, kind, evaluate(t, op, op.attribute(name, AffineMap), own))
        for kind, name, own in zip(("max", "min"), ("lowerBoundMap", "upperBoundMap"), operands)
    ]
    return for_loop(t, op, [*bounds, _step(t, op, op.attributes.get("step"))], initial)


def _step(t: Translator, op: Operation, step: object) -> Value:
    if not isinstance(step, TypedNumber) or not isinstance(step.value, int) or step.value >= 2**62:
        raise op.error("needs a whole step, below 2**62")
    return t.builder.constant(max(step.value, 0))


@rule("affine.parallel")
def _parallel(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(results=len(op.results), regions=1)
    block, lower = t.body(op), op.attribute("lowerBoundsMap", AffineMap)
    split = len(lower.dimensions + lower.symbols)
    columns = [
        _bounds(t, op, "lowerBounds", "max", op.operands[:split]),
        _bounds(t, op, "upperBounds", "min", op.operands[split:]),
        [_step(t, op, step) for step in op.attribute("steps", tuple)],
    ]
    kinds = op.attribute("reductions", tuple)
    if {len(column) for column in columns} != {len(block.arguments)}:
        raise op.error("needs a lower bound, an upper bound and a step for each variable")
    op.check(results=len(kinds), regions=1)
    types = [number_type(result.type, op.span) for result in op.results]
    reductions = [_reduction(t, op, *pair) for pair in zip(kinds, types)]

    def body(variables: list[Value], totals: list[Meaning]) -> list[Meaning]:
        end = t.inline(op, block, variables, "affine.yield")
        t.yielded(end, op.results)
        pairs = zip(numbers_in(totals), [t.number(end, term) for term in end.operands])
        return [
            t.formula(name, pair, pair[0].type.element)
            for (name, _), pair in zip(reductions, pairs)
        ]

    axes = list(map(Axis, (own_name(variable, "i") for variable in block.arguments), *columns))
    return counted_loops(t, op, axes, [start for _, start in reductions], op.results, body)


def _bounds(
    t: Translator, op: Operation, name: str, kind: str, operands: Sequence[SsaValue]
) -> list[Value]:
    """Each loop's bound, which is the extreme of a group of a map's results."""
    values = evaluate(t, op, op.attribute(f"{name}Map", AffineMap), operands)
    sizes = op.integers(f"{name}Groups", len(t.body(op).arguments))
    ends = accumulate(sizes, initial=0)
    return [_extreme(t, op, kind, values[start:end]) for start, end in pairwise(ends)]


def _reduction(t: Translator, op: Operation, kind: object, type: Scalar) -> tuple[str, Value]:
    """The operation that combines a reduction's terms, and its neutral value."""
    if not isinstance(kind, TypedNumber) or kind.value not in range(len(REDUCTIONS)):
        raise op.error("needs a valid attribute `reductions`")
    if (spelling := REDUCTIONS[int(kind.value)]) not in _REDUCTIONS:
        raise op.unsupported(f'with the reduction "{spelling}"')
    name, operator = _REDUCTIONS[spelling]
    accepted = "f" if name.endswith("f") else "i" if operator in ("min", "max") else "ib"
    if type.kind not in accepted:
        raise op.error(f'cannot reduce `{type.name}` by "{spelling}"')
    start = np.nan if "num" in name else OPERATORS[operator].identity(type.dtype)
    return f"arith.{name}", t.builder.constant(start, type)
