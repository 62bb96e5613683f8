"""Dead code elimination: removes what no effect and no result depends on.

    s, t = for i carrying a, b:           s = for i carrying a:
      yield a + x[i], b * y[i]              yield a + x[i]
    return s                              return s

Everything is dead until it is found to be needed, so a value that only feeds itself goes too.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import compress, pairwise
from typing import Any

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Block, Function, Op, Value
from sparsenb.ir.opcodes import PURE, READS
from sparsenb.ir.rewriter import Rewriter
from sparsenb.ir.structure import first_initial
from sparsenb.support.operators import PLACES

_REMOVABLE = PURE | READS | {"alloc", "worker"}

Node = Value | Op


def remove_dead_code(function: Function, keep: Iterable[Op] = ()) -> None:
    """Changes `function` in place. The operations in `keep` stay, even if nothing uses them."""
    end = function.entry.terminator
    needs: defaultdict[Node, list[Node]] = defaultdict(list, {end: [*end.operands]})
    _record_needs(function.entry, end, needs, end)
    needs[end] += keep
    live: set[Node] = {end}
    pending = list(live)
    while pending:
        for needed in needs.get(pending.pop(), ()):
            if needed not in live:
                live.add(needed)
                pending.append(needed)
    _sweep(function.entry, live)


def remove_dead_arithmetic(function: Function) -> Function:
    """A copy of a user's loops without dead code, but with all their loads and variables.

    An unused load can still be out of range, and reasons speak of the loops' own variables.
    """
    function = Rewriter(Builder(function.name)).run(function)
    keep = [op for op in function.walk() if op.name == "load" or "loop_variable" in op.attrs]
    remove_dead_code(function, keep)
    return function


def _slots(op: Op) -> list[tuple[list[Any], int]]:
    """The operand lists that hold a value for each result of `op`, and where those start."""
    ends = [block.terminator.operands for block in op.blocks]
    if op.name == "if":
        return [(ends[0], 0), (ends[1], 0)]
    if op.name == "while":
        return [(op.operands, 0), (ends[0], 1), (ends[1], 0)]
    return [(op.operands, first_initial(op)), (ends[0], 0)]


def _carried(op: Op) -> list[tuple[list[Any], int]]:
    """The lists of block arguments that hold a value for each result, and where those start."""
    if op.name in ("for", "merge"):
        return [(block.arguments, len(block.arguments) - len(op.results)) for block in op.blocks]
    return [(block.arguments, 0) for block in op.blocks if op.name == "while"]


def _record_needs(block: Block, parent: Node, needs: dict[Node, list[Node]], end: Op) -> None:
    """Records what each operation and value needs. The function's `end` needs every effect."""
    for op in block.ops[:-1]:
        needs[op].append(parent)
        for result in op.results:
            needs[result].append(op)
        if op.label or not (op.blocks or op.name in _REMOVABLE):
            needs[end].append(op)
        if op.blocks:
            _record_structured(op, needs, end)
        else:
            needs[op] += op.operands


def _record_structured(op: Op, needs: dict[Node, list[Node]], end: Op) -> None:
    """Records that a carried value's start, arguments, next value and result live together."""
    count, slots = len(op.results), _slots(op)
    starts = {id(values): start for values, start in slots}
    for values in (op.operands, *(block.terminator.operands for block in op.blocks)):
        start = starts.get(id(values), len(values))
        needs[op] += values[:start] + values[start + count :]
        for result, value in zip(op.results, values[start:]):
            needs[result].append(value)
    for arguments, start in _carried(op):
        for result, argument in zip(op.results, arguments[start:]):
            needs[argument].append(result)
    for block in op.blocks:
        _record_needs(block, op, needs, end)
        for result, combining in zip(op.results, block.terminator.blocks):
            needs[result] += combining.terminator.operands
            _record_needs(combining, result, needs, end)
        for kind, pair in zip(block.terminator.attrs.get("kinds", ())[1:], pairwise(op.results)):
            if kind in PLACES:
                needs[pair[1]].append(pair[0])


def _sweep(block: Block, live: set[Node]) -> None:
    block.ops[:-1] = [op for op in block.ops[:-1] if op in live]
    for op in block.ops:
        if op.blocks and not live.issuperset(op.results):
            _drop_results(op, [result in live for result in op.results])
        for inner in op.blocks:
            _sweep(inner, live)


def _drop_results(op: Op, kept: list[bool]) -> None:
    lists = [(op.results, 0), *_slots(op), *_carried(op)]
    if op.name == "parallel":
        reduce = op.blocks[0].terminator
        reduce.attrs["kinds"] = tuple(compress(reduce.attrs["kinds"], kept))
        lists.append((reduce.blocks, 0))
    for items, start in lists:
        span = slice(start, start + len(kept))
        items[span] = compress(items[span], kept)
