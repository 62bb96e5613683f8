"""Jamming: several iterations of an outer loop are built side by side, and share the loops inside.

Each iteration is a *copy*: a rewriter with its own mapping, on a builder that they all share.
"""

from collections.abc import Sequence
from itertools import groupby, product

from sparsenb.ir.builder import Values
from sparsenb.ir.core import Block, Op, Value
from sparsenb.ir.rewriter import Rewriter


def copies_of(outer: Rewriter, loop: Op, first: Value, count: int) -> list[Rewriter]:
    """A copy for each of so many iterations of a `for`, from `first` on."""
    copies = [Rewriter(outer.builder) for _ in range(count)]
    for number, copy in enumerate(copies):
        copy.mapping = outer.mapping | {
            loop.blocks[0].arguments[0]: outer.builder.add(first, number)
        }
    return copies


def jam(block: Block, copies: Sequence[Rewriter]) -> None:
    """Builds a block once for each of the `copies`, but with one of each `for` for them all.

    Each copy has mapped the block's arguments. The loops' bounds must be the same in all.
    """
    for is_loop, group in groupby(block.ops[:-1], lambda op: op.name == "for"):
        if is_loop:
            for loop in group:
                fuse(loop, copies)
        else:
            for copy, op in product(copies, group):
                copy.visit(op)


def fuse(loop: Op, copies: Sequence[Rewriter]) -> None:
    """Builds one `for` that does the work of each copy's, and carries the values of all."""
    b, (body,), count = copies[0].builder, loop.blocks, len(loop.results)

    def deal(olds: Values, news: Values) -> None:
        for number, copy in enumerate(copies):
            copy.mapping.update(zip(olds, news[number * count :]))

    def together(iv: Value, *carried: Value) -> Values:
        deal(body.arguments[1:], carried)
        for copy in copies:
            copy.mapping[body.arguments[0]] = iv
        jam(body, copies)
        return [value for copy in copies for value in copy.all_new(body.terminator.operands)]

    lower, upper, step = copies[0].all_new(loop.operands[:3])
    initial = [value for copy in copies for value in copy.all_new(loop.operands[3:])]
    with b.at(**vars(loop.origin)):
        name = body.arguments[0].name
        deal(loop.results, b.for_(lower, upper, together, initial, step, name, **loop.attrs))
