"""Loop collapsing: runs two dense loops as one, if together they only count through memory.

    for h in a..b:                              for hf in a * n..b * n:
      for f in 0..n:                     =>       Y[i,hf] = s[i] * X[i,hf]
        Y[i,h,f] = s[i] * X[i,h,f]

Each array is viewed with its last two dimensions as one. Narrow rows then fill whole vectors.
"""

from collections.abc import Sequence

from sparsenb.analysis.reductions import continued_totals
from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.rewriter import DecidingRewriter
from sparsenb.ir.structure import initial_values, is_dense_loop
from sparsenb.ir.types import MemRef
from sparsenb.support.decisions import Decision
from sparsenb.transforms.cleanup.simplify import simplify

_WHY = "It runs as one with the loop inside it, since their elements lie one after another."
_NARROW = 12  # a wider row fills its registers alone, and gains from being compiled for its width


def collapse_loops(function: Function) -> tuple[Function, list[Decision]]:
    """Collapses pairs of loops, from the innermost out."""
    decisions: list[Decision] = []
    while any(map(_row_loop, function.walk())):
        function, made = _Collapser.apply(function)
        function, decisions = simplify(function), decisions + made
    return function, decisions


def _row_loop(loop: Op) -> Op | None:
    """The loop along whole rows that is all of this one's work, if the two can be collapsed."""
    if not is_dense_loop(loop) or not loop.attrs.get("independent"):
        return None
    row = loop.blocks[0].ops[0]
    if row.name != "for" or row.operands[0].constant != 0:
        return None
    if not (is_dense_loop(row) and row.attrs.get("independent") and row.attrs.get("whole")):
        return None
    known = row.attrs.get("width")
    if known and known.least > _NARROW:
        return None
    pair = [loop.blocks[0].arguments[0], row.blocks[0].arguments[0]]
    uses = [op for op in loop.walk() if not set(pair).isdisjoint(op.operands)]
    only_count = all(
        op.name in ("load", "store")
        and op.operands[-2:] == pair
        and set(pair).isdisjoint(op.operands[:-2])
        for op in uses
    )
    return row if uses and only_count and _only_sums_rows(loop, row) else None


def _only_sums_rows(loop: Op, row: Op) -> bool:
    """Whether the loop just hands its totals through the row's, or combines the two alike."""
    (body,) = loop.blocks
    if len(body.ops) == 2:
        return initial_values(row) == body.arguments[1:] and body.terminator.operands == row.results
    steps = len(body.ops) - 2
    return steps == len(continued_totals(loop, row)) == len(row.results) == len(loop.results)


class _Collapser(DecidingRewriter):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.pair: list[Value] = []  # the variables of the two loops that are being collapsed

    def rewrite(self, op: Op) -> Sequence[Value]:
        if self.pair and op.operands[-2:] == self.pair:
            return self.access(op)
        if self.pair or not (row := _row_loop(op)):
            return super().rewrite(op)
        b, (body,) = self.builder, op.blocks
        self.decide("rows", op, "joined", _WHY)
        lower, upper, _, *initial = self.all_new(op.operands)
        self.mapping.update(zip(body.arguments[1:], initial))
        bounds = [b.mul(bound, self.new(row.operands[1])) for bound in (lower, upper)]
        self.pair = [body.arguments[0], row.blocks[0].arguments[0]]
        with b.at(**vars(row.origin)):
            whole = self.copy(row)
        self.pair = []
        whole.operands[:2] = bounds
        whole.attrs.pop("width", None)
        whole.attrs["whole"] = op.attrs.get("whole", False)
        self.mapping.update(zip(row.results, whole.results))
        for step in body.ops[1:-1]:
            self.visit(step)
        return self.all_new(body.terminator.operands)

    def access(self, op: Op) -> Sequence[Value]:
        """Builds a load or a store through a view, at the row loop's variable alone."""
        b, at = self.builder, int(op.name == "store")
        operands = self.all_new([*op.operands[:-2], op.operands[-1]])
        array = operands[at]
        assert isinstance(array.type, MemRef)
        view = b.emit("collapse", [array], [MemRef(array.type.element, array.type.rank - 1)])
        operands[at] = named(view.result, array.name)
        return b.emit(op.name, operands, [result.type for result in op.results], **op.attrs).results
