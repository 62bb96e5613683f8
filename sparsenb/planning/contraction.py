"""Keeps one row of a temporary matrix at a time: loop fusion, and then array contraction.

    for all i                            for all i
      for all j                            y(i) = sum[j](E(i,j) * x(j)) / sum[k](E(i,k))
        E(i,j) = exp(A(i,j))      =>       where, one row at a time,
    for all i                                for all j
      y(i) = … E(i,j) … E(i,k) …               E(i,j) = exp(A(i,j))

That is possible if one nest alone reads the matrix, and each `i` of it reads only row `i`.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import takewhile

from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access, Expr
from sparsenb.planning.costs import Costs
from sparsenb.planning.editing import swapped
from sparsenb.planning.lattice import iterators
from sparsenb.planning.plan import (
    Assembly,
    Assign,
    Conversion,
    Forall,
    Nest,
    Plan,
    Sequence,
    Sizes,
    Step,
    Where,
    value_of,
    walk,
)
from sparsenb.storage.formats import sparse_format
from sparsenb.support.promotion import accumulator

_NEVER_HUGE, _SLACK = 2**22, 16
_PER_HUGE_ELEMENT = 1000.0  # it is better to compute such an element many times than to store it


def contracted(steps: Mapping[Step, float], huge: Collection[Step] = ()) -> dict[Step, float]:
    """The steps and their costs, with temporaries kept by rows where that is possible and pays.

    It always pays for the `huge` ones, which would take far more memory than the operands.
    """
    done = dict(steps)
    for producer in reversed(list(steps)):
        if not isinstance(producer, Nest) or not producer.is_temporary:
            continue
        readers = [step for step in done if producer.name in _reads(step)]
        consumer = readers[0] if len(readers) == 1 else None
        if not isinstance(consumer, Nest) or not (producer in huge or _pays(producer, consumer)):
            continue
        if fused := _fused(producer, consumer):
            done[consumer] += done.pop(producer)
            done = {fused if step is consumer else step: cost for step, cost in done.items()}
    return done


def room_for(value: Expr, result: Access, sizes: Sizes, temporaries: Collection[str] = ()) -> float:
    """How many elements a dense temporary may have before it is huge, beside these tensors."""
    costs = Costs(value, sizes)
    tensors = value.accesses if result.is_sparse else (result, *value.accesses)
    lasting = (access for access in tensors if access.name not in temporaries)
    held = (costs.stored(a) if a.is_sparse else costs.size(a.indices) for a in lasting)
    return max(_NEVER_HUGE, _SLACK * max(held, default=0))


def memory_costs(steps: Iterable[Step], room: float) -> dict[Step, float]:
    """A price on each tensor that the steps make, if its dense levels take more than `room`."""
    sizes: dict[Step, float] = {}
    for nest in (step for step in steps if isinstance(step, Nest)):
        dense = takewhile(lambda pair: not pair[0].is_sparse, nest.target.levels)
        indices = tuple(index for _, subscript in dense for index in subscript.indices)
        sizes[nest] = Costs(nest.target, nest.sizes).size(indices)
    return {step: _PER_HUGE_ELEMENT * size for step, size in sizes.items() if size > room}


def _reads(step: Step) -> Collection[str]:
    return [step.source] if isinstance(step, Conversion) else step.operands


def _pays(producer: Nest, consumer: Nest) -> bool:
    """Whether rows are worth it. A nest that counts its entries first computes each row twice.

    That still pays if it filters a sparse product, which would have been counted anyway.
    """
    if consumer.assembly.keeps:  # a `top` promises never to hold more
        return True
    if producer.name in consumer.modest:  # a row is not scanned, so each product would be checked
        return False
    modes = producer.assembly.mode, consumer.assembly.mode
    return modes[1] in ("dense", "pattern") or modes == ("workspace", "append")


def _fused(producer: Nest, consumer: Nest) -> Nest | None:
    """One nest that computes each row just before it reads it, if that is possible."""
    row = _row_index(producer)
    if row is None or (consumer.initial and consumer.initial.name == producer.name):
        return None
    reads = [a for value in consumer.values for a in value.accesses if a.name == producer.name]
    loops = [loop for loop in _outermost_loops(consumer.body) if _mentions(loop, producer.name)]
    if [loop.index for loop in loops] != [row] or not reads:
        return None
    if not all(_reads_row(access, producer, row) for access in reads):
        return None
    assert isinstance(producer.body, Forall)
    inside = Where(loops[0].body, producer.body.body, whole=producer)
    # A row can be computed from an operand's row only if that is sorted, and comes once.
    unordered = frozenset(
        name
        for name in consumer.unordered - {producer.name, *producer.operands}
        if not consumer.operands[name].format.levels[0].is_sparse
    )
    body = swapped(consumer.body, loops[0], replace(loops[0], body=inside))
    wide = consumer.sizes.wide or producer.sizes.wide
    sizes = replace(consumer.sizes, wide=wide)
    modest = (consumer.modest | producer.modest) - {producer.name}
    return _assembled(replace(consumer, body=body, unordered=unordered, sizes=sizes, modest=modest))


def _row_index(producer: Nest) -> Index | None:
    """The index of the rows, if the nest makes a dense or csr-like matrix one row after another."""
    target, loop = producer.target, producer.body
    is_special = producer.scan or producer.places or producer.assembly.keeps
    if not isinstance(loop, Forall) or loop.tile or len(target.levels) != 2 or is_special:
        return None
    row, column = (subscript.plain for _, subscript in target.levels)
    by_rows = sparse_format(target.format.dimension_order, dense_first=True)
    if target.is_sparse and target.format.levels != by_rows.levels:
        return None
    if loop.index != row or column in producer.sizes.vast or iterators(value_of(loop), row, ()):
        return None
    # A row is summed in place only if it is dense, and its type is that of a running total.
    can_sum = producer.assembly.mode == "dense" and target.dtype == accumulator(target.dtype)
    is_in_place = producer.assembly.mode in ("dense", "pattern")
    return None if is_in_place and producer.assignment.combine and not can_sum else row


def _reads_row(access: Access, producer: Nest, row: Index) -> bool:
    """Whether the access reads `row` of the matrix as it is made, along some other index."""
    if access.format != producer.target.format:
        return False
    first, second = (subscript.plain for _, subscript in access.levels)
    return first == row and second not in (None, row)


def _assembled(nest: Nest) -> Nest | None:
    """The nest, made to list its own entries if it took its pattern from a row, which is gone."""
    if not nest.assembly.like or nest.pattern in nest.operands:
        return nest
    levels = tuple(subscript.plain for _, subscript in nest.target.levels)
    if nest.loops != levels:
        return None
    return replace(nest, assembly=Assembly("append", nest.loops, dense_first=True))


def _outermost_loops(plan: Plan) -> Iterator[Forall]:
    match plan:
        case Forall():
            yield plan
        case Where(consumer, producer):
            yield from (*_outermost_loops(consumer), *_outermost_loops(producer))
        case Sequence(parts):
            yield from (loop for part in parts for loop in _outermost_loops(part))


def _mentions(plan: Plan, name: str) -> bool:
    values = (node.value for node in walk(plan) if isinstance(node, Assign))
    return any(access.name == name for value in values for access in value.accesses)
