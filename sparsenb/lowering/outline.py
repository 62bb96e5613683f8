"""Moves each outermost `parallel` into a function of its own, which threads run in chunks.

r = parallel i in 0..n init(s)        t = launch(n, work, shares, x) {body, combine}
  reduce(x[i]) {+}                    r = s + t

                                      body(first, last, x):
                                        return parallel i in first..last init(0)
                                                 reduce(x[i]) {+}
                                      combine(total, partial):
                                        return total + partial
"""

from collections.abc import Callable, Sequence

from sparsenb.analysis.work import estimate_work, walked_positions
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, Op, Value, block_like, defined_inside
from sparsenb.ir.rewriter import DecidingRewriter, Rewriter
from sparsenb.ir.structure import initial_values, loop_ranges, share_count
from sparsenb.ir.types import INDEX
from sparsenb.lowering.bands import Axis, count_iterations, run_chunk
from sparsenb.lowering.sequential import apply_reduce
from sparsenb.support.decisions import Decision

_THREADS, _PARENT = "threads", "parent's thread"


def outline(function: Function) -> tuple[list[Function], list[Decision]]:
    """The main function, then the outlined ones; and how each labelled `parallel` runs."""
    outliner = _Outliner(Builder(function.name))
    main = outliner.run(function)
    return [main, *outliner.functions], outliner.decisions


class _Outliner(DecidingRewriter):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.functions: list[Function] = []
        self.launches = 0

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name != "parallel":
            return super().rewrite(op)
        if not op.attrs.get("threads", True):
            self.decide(
                "threads", op, _PARENT, "It is not worth sharing, so one thread runs all of it."
            )
            return super().rewrite(op)
        positions = walked_positions(op)
        self.explain(op, positions)
        totals = self.launch(op, positions)
        return apply_reduce(self, op.blocks[0].terminator, self.all_new(initial_values(op)), totals)

    def launch(self, op: Op, positions: Value | None) -> list[Value]:
        builder = self.builder
        name = f"{builder.function.name}_loop{self.launches}"
        self.launches += 1
        captured = _captured(op)
        self.functions.append(_Body(Builder(name), op).build(captured))
        combine = f"{name}_combine" if op.results else None
        if combine:
            self.functions.append(_combiner(combine, op))

        axes = _axes(self, op)
        count = share_count(op)
        shares = builder.op("max", self.new(count), 1) if count else builder.constant(0)
        operands = [count_iterations(builder, axes), estimate_work(builder, op, self.new), shares]
        operands += self.all_new(captured)
        if positions:
            operands += [self.new(positions), axes[0].lower, axes[0].step]
        types = [result.type for result in op.results]
        attrs = {"body": name, "combine": combine, "balanced": bool(positions), "label": op.label}
        return builder.emit("launch", operands, types, (), **attrs).results

    def explain(self, op: Op, positions: Value | None) -> None:
        measure = "work in rows and stored entries" if positions else "numbers of iterations"
        pieces = "one run for each thread" if op.attrs.get("shares") else "chunks that threads take"
        reason = f"Given enough work, it is cut into {pieces}, with equal {measure}."
        self.decide("threads", op, _THREADS, reason, positions.name if positions else None)
        for inner in op.blocks[0].walk():
            if inner.name == "parallel":
                self.decide(
                    "threads", inner, _PARENT, "A loop around it already keeps the threads busy."
                )


class _Body(Rewriter):
    """Builds the function that runs one chunk of `loop`."""

    def __init__(self, builder: Builder, loop: Op) -> None:
        super().__init__(builder)
        self.loop = loop
        (self.block,) = loop.blocks
        builder.origin = loop.origin

    def build(self, captured: Sequence[Value]) -> Function:
        builder = self.builder
        first, last = builder.argument(INDEX, "first"), builder.argument(INDEX, "last")
        self.mapping.update({old: builder.argument(old.type, old.name) for old in captured})
        self.worker = builder.worker()
        axes = _axes(self, self.loop)
        totals = run_chunk(
            builder, axes, first, last, self.make_loop, lambda ivs: self.inline(self.block, ivs)
        )
        return builder.finish(*totals)

    def rewrite(self, op: Op) -> Sequence[Value]:
        """One worker runs the whole chunk, so what depends on its number can leave the loop."""
        return [self.worker] if op.name == "worker" else super().rewrite(op)

    def make_loop(self, number: int, axis: Axis, body: Callable[..., list[Value]]) -> list[Value]:
        builder, reduce = self.builder, self.block.terminator
        types = [result.type for result in self.loop.results]
        neutral = list(map(builder.identity, reduce.attrs.get("kinds", ()), types))
        with builder.inside(block_like([self.block.arguments[number]])) as block:
            contributions = body(*block.arguments)
            blocks = [self.copy_block(old) for old in reduce.blocks]
            builder.emit("reduce", contributions, (), blocks, **reduce.attrs).origin = reduce.origin
        attrs = {**self.loop.attrs, "threads": False}
        attrs.pop("shares", None)
        return builder.emit("parallel", [*axis, *neutral], types, [block], **attrs).results


def _combiner(name: str, loop: Op) -> Function:
    builder = Builder(name)
    builder.origin = loop.origin
    totals, partials = (
        [builder.argument(result.type, role) for result in loop.results]
        for role in ("total", "partial")
    )
    reduce = loop.blocks[0].terminator
    return builder.finish(*apply_reduce(Rewriter(builder), reduce, totals, partials))


def _axes(rewriter: Rewriter, loop: Op) -> list[Axis]:
    return [Axis(*rewriter.all_new((r.lower, r.upper, r.step))) for r in loop_ranges(loop)]


def _captured(loop: Op) -> list[Value]:
    """What a chunk needs from outside the loop, in order of first use."""
    inside = defined_inside(loop)
    ranges = loop_ranges(loop)
    used = [value for r in ranges for value in (r.lower, r.upper, r.step)]
    used += [operand for op in loop.blocks[0].walk() for operand in op.operands]
    return [v for v in dict.fromkeys(used) if v not in inside and v.constant is None]
