"""The reductions that carry two values: an extreme, and the place where it was found.

    for j carrying best, at:
      yield max(best, x[j]), argmax(at, j, best, x[j])

The extreme is an ordinary `max` or `min`. Its place is always carried just after it. Of equal
values the lesser place wins, so the pairs may be combined in any order and give the same answer.
"""

from collections.abc import Sequence

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.rewriter import Rewriter
from sparsenb.support.operators import PLACES


def step_operands[T](
    kinds: Sequence[str], totals: Sequence[T], terms: Sequence[T]
) -> list[list[T]]:
    """The operands with which each reduction takes in its term. A place needs both extremes too."""
    pairs = [[total, term] for total, term in zip(totals, terms)]
    return [pairs[n] + (pairs[n - 1] if kind in PLACES else []) for n, kind in enumerate(kinds)]


def grouped[T](reduce: Op, items: Sequence[T]) -> list[list[T]]:
    """Items that go with a reduce's operands, with each place's beside its extreme's."""
    groups: list[list[T]] = []
    for kind, item in zip(reduce.attrs.get("kinds", ()), items):
        groups += [[*groups.pop(), item] if kind in PLACES else [item]]
    return groups


def has_places(scope: Op | Function) -> bool:
    return any(op.name in PLACES for op in scope.walk())


def holds_its_own(b: Builder, kind: str, value: Value, rival: Value) -> Value:
    """Builds the test that a value wins or ties. As in NumPy, NaN wins over any number."""
    is_as_good = arithmetic.apply(b, "ge" if kind == "argmax" else "le", [value, rival])
    return b.op("or", is_as_good, arithmetic.apply(b, "isnan", [value]))


def best_place(b: Builder, kind: str, operands: Sequence[Value]) -> Value:
    """Builds an `argmax` or an `argmin` from plain operations."""
    first, second, first_value, second_value = operands
    nowhere = b.identity(kind, first.type)
    first = b.select(holds_its_own(b, kind, first_value, second_value), first, nowhere)
    second = b.select(holds_its_own(b, kind, second_value, first_value), second, nowhere)
    return b.op("min", first, second)


def lower_places(function: Function) -> Function:
    """Writes out each `argmax` and `argmin`, once no pass needs to know them as reductions."""
    return (
        _PlaceLowering(Builder(function.name)).run(function) if has_places(function) else function
    )


class _PlaceLowering(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.name in PLACES:
            return [best_place(self.builder, op.name, self.all_new(op.operands))]
        return super().rewrite(op)
