"""The reduce-block rewrite: a `for` that carries reductions becomes a `parallel`.

    r = for i (s = s0)                r = parallel i init (s0)
      x = ...                  =>       x = ...
      t = s + x                         reduce(x) { (a, b): yield a + b }
      yield t

An iteration's contribution is what it would yield if the accumulator were the neutral value.
A step on the accumulator itself then has nothing left to do, and leaves the body. The old steps
and the operation in the reduce block get the attribute {combines: position}, for views.
"""

from collections.abc import Sequence

from sparsenb.analysis.reductions import Reduction
from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Block, Op, Value, block_like
from sparsenb.ir.places import step_operands
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import is_identity


def to_parallel(
    rewriter: Rewriter,
    loop: Op,
    reductions: Sequence[Reduction],
    *,
    fold_initial_after: bool = False,
) -> list[Value]:
    """Builds the `parallel` for the old `loop`, and returns what replaces its results.

    With `fold_initial_after` it starts from neutral values, as `affine.parallel` must, and the
    initial values are combined with its results afterwards.
    """
    builder = rewriter.builder
    bounds, results = rewriter.all_new(loop.operands[:3]), rewriter.all_new(loop.operands[3:])
    changing = [reduction for reduction in reductions if reduction.steps]
    for reduction in changing:
        for step in reduction.steps:
            step.attrs["combines"] = reduction.position

    initial = [results[reduction.position] for reduction in changing]
    neutrals = [builder.identity(r.kind, value.type) for r, value in zip(changing, initial)]
    carried = list(results)
    for reduction, value in zip(changing, neutrals):
        carried[reduction.position] = value
    body = _body(rewriter, loop, changing, carried)

    operands = [*bounds, *(neutrals if fold_initial_after else initial)]
    parallel = builder.emit("parallel", operands, [value.type for value in initial], [body])
    parallel.attrs.update(loop.attrs)
    for reduction, start, total in zip(changing, initial, parallel.results):
        named(total, loop.results[reduction.position].name)
        results[reduction.position] = total
        if fold_initial_after and not _starts_neutral(loop, reduction, start):
            results[reduction.position] = _combine(builder, reduction, start, total)
    return results


def _starts_neutral(loop: Op, reduction: Reduction, start: Value) -> bool:
    """Whether `start` is the neutral value that replaced an outer loop's accumulator."""
    was_carried = loop.operands[3 + reduction.position].constant is None
    return was_carried and is_identity(start, reduction.kind)


def _body(rewriter: Rewriter, loop: Op, reductions: list[Reduction], carried: list[Value]) -> Block:
    builder, old = rewriter.builder, loop.blocks[0]
    index, *accumulators = old.arguments
    leaving = {
        step: accumulators[reduction.position]
        for reduction in reductions
        for step in reduction.steps
        if step.name != "select" and accumulators[reduction.position] in step.operands
    }
    with builder.inside(block_like([index])) as body:
        rewriter.mapping.update(zip(old.arguments, [*body.arguments, *carried]))
        for op in old.ops[:-1]:
            if op in leaving:
                rewriter.mapping[op.result] = _contribution(rewriter, op, leaving[op])
            else:
                rewriter.visit(op)
        contributions = [rewriter.new(old.terminator.operands[r.position]) for r in reductions]
        kinds = tuple(reduction.kind for reduction in reductions)
        sides = ([Value(x.type, side) for x in contributions] for side in ("lhs", "rhs"))
        steps = zip(reductions, step_operands(kinds, *sides))
        blocks = [_reduce_block(builder, reduction, arguments) for reduction, arguments in steps]
        builder.emit("reduce", contributions, (), blocks, kinds=kinds)
    return body


def _contribution(rewriter: Rewriter, step: Op, accumulator: Value) -> Value:
    """What `step` gives when the accumulator is neutral."""
    other = rewriter.new(step.operands[step.operands[0] is accumulator])
    with rewriter.builder.at(**vars(step.origin)):
        return rewriter.builder.op("neg", other) if step.name == "sub" else other


def _reduce_block(builder: Builder, reduction: Reduction, arguments: list[Value]) -> Block:
    return builder.region(arguments, lambda *operands: [_combine(builder, reduction, *operands)])


def _combine(builder: Builder, reduction: Reduction, *operands: Value) -> Value:
    with builder.at(**vars(reduction.steps[-1].origin)):
        op = builder.emit(reduction.kind, operands, [operands[0].type], combines=reduction.position)
    return op.result
