"""Two-way branches, whose sides may leave variables with different types or none."""

from collections.abc import Callable

from sparsenb.ir.builder import named
from sparsenb.ir.core import Block, Value
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.pyloops.number_types import union
from sparsenb.pyloops.numbers import Number, Slots, choose, from_slots, to_slots

Variables = dict[str, Number]


def slot_name(variable: str, slot: str) -> str:
    return f"{variable}_{slot}" if variable and slot else variable


def results_of(*blocks: Block) -> set[Value]:
    return {result for block in blocks for op in block.ops for result in op.results}


def branch(builder: NestBuilder, condition: Value, *sides: Callable[[], Variables]) -> Variables:
    """Runs the first side if `condition` holds and the second if not, and merges their variables.

    A value that both sides take from outside becomes a select, so that `if x > s: s = x` has the
    same IR as `s = max(s, x)`.
    """
    if condition.constant is not None:
        return sides[not condition.constant]()
    blocks, outcomes = [Block(), Block()], []
    for block, side in zip(blocks, sides):
        with builder.inside(block):
            outcomes.append(side())
    then, otherwise = outcomes
    merged = then | otherwise
    differing = [name for name in merged if then.get(name) is not otherwise.get(name)]
    types = {name: union(*(o[name].types for o in outcomes if name in o)) for name in differing}
    slots: list[dict[str, Slots]] = []
    for block, outcome in zip(blocks, outcomes):
        with builder.inside(block):
            slots.append({n: to_slots(builder, outcome.get(n), types[n]) for n in differing})

    inner = results_of(*blocks)
    pairs = {
        (name, slot): (slots[0][name].get(slot), slots[1][name].get(slot))
        for name in differing
        for slot in slots[0][name] | slots[1][name]
    }
    yielded = {key: pair for key, pair in pairs.items() if inner.intersection(pair)}
    results = _emit_if(builder, condition, blocks, yielded)
    computed = {name for name, _ in yielded}
    joined: dict[str, Slots] = {name: {} for name in differing}
    for (name, slot), (first, second) in pairs.items():
        if (name, slot) in yielded:
            joined[name][slot] = results[name, slot]
        elif first and second:
            joined[name][slot] = builder.pick(condition, first, second)
        elif value := first or second:
            joined[name][slot] = value
    for name in differing:
        numbers = then.get(name), otherwise.get(name)
        if name in computed or any(_uses(number, inner) for number in numbers):
            merged[name] = from_slots(builder, joined[name], types[name])
        else:
            merged[name] = choose(builder, condition, *numbers)
    return merged


def _uses(number: Number | None, values: set[Value]) -> bool:
    return bool(number and any(values.intersection(case[1:]) for case in number.cases))


def _emit_if(
    builder: NestBuilder,
    condition: Value,
    blocks: list[Block],
    pairs: dict[tuple[str, str], tuple[Value | None, Value | None]],
) -> dict[tuple[str, str], Value]:
    types = [next(filter(None, pair)).type for pair in pairs.values()]
    for side, block in enumerate(blocks):
        with builder.inside(block):
            values = [p[side] or builder.constant(0, t) for p, t in zip(pairs.values(), types)]
            builder.emit("yield", values)
    results = builder.emit("if", [condition], types, blocks).results
    return {key: named(result, slot_name(*key)) for key, result in zip(pairs, results)}
