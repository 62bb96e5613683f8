"""Translates `if` and `for … in range(…)` to SSA form.

A variable that a branch assigns becomes a result of the `if`, and one that a loop assigns is
carried by it. The paths may leave a variable with different types, or unassigned.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Block, LoopLabel, Value
from sparsenb.ir.types import INDEX
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.pyloops.numbers import (
    Number,
    Slots,
    Types,
    choose,
    from_slots,
    slot_types,
    to_slots,
    union,
)
from sparsenb.support.errors import SparseError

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


class PythonRange:
    """Python's range. Unless it surely rises, the IR counts the distance from its start."""

    def __init__(self, builder: NestBuilder, start: Value, stop: Value, step: Value) -> None:
        self.builder, self.start = builder, start
        builder.check(builder.op("ne", step, 0), SparseError, "The step of this range is zero.")
        self.rising = builder.op("gt", step, 0)
        if self.rising.constant:
            self.bounds = start, stop, step
        else:
            low, high = (
                builder.select(self.rising, *ends) for ends in ((start, stop), (stop, start))
            )
            size = builder.op("max", step, builder.op("neg", step))
            self.bounds = builder.constant(0), builder.sub(high, low), size
        self.runs = builder.op("lt", *self.bounds[:2])

    def variable(self, counter: Value) -> Value:
        """The Python variable's value in the iteration that the IR calls `counter`."""
        if self.rising.constant:
            return counter
        offset = self.builder.select(self.rising, counter, self.builder.op("neg", counter))
        return self.builder.add(self.start, offset)

    def last(self) -> Value:
        return self.variable(last_iteration(self.builder, *self.bounds))


def last_iteration(builder: Builder, lower: Value, upper: Value, step: Value) -> Value:
    """The counter's last value, if the loop runs at all."""
    final = builder.sub(upper, 1)
    if step.constant == 1:
        return final
    return builder.sub(final, builder.op("rem", builder.sub(final, lower), step))


@dataclass
class CarriedVariables:
    """The types of a loop's variables, which grow with each attempt until they are a fixed point.

    `changing` has the `as_…` slots that the body sets. The others keep their initial values, which
    are often constants.
    """

    types: dict[str, Types] = field(default_factory=dict)
    changing: set[tuple[str, str]] = field(default_factory=set)

    def include(self, variables: Variables, names: Sequence[str]) -> bool:
        """Adds the variables' present types, and says whether any was new."""
        old = dict(self.types)
        for name in (name for name in names if name in variables):
            self.types[name] = union(old.get(name, ()), variables[name].types)
        return old != self.types

    def slots(self) -> list[tuple[str, str]]:
        every = ((name, slot) for name, types in self.types.items() for slot in slot_types(types))
        return [key for key in every if not key[1].startswith("as_") or key in self.changing]


def try_loop(
    builder: NestBuilder,
    range_: PythonRange,
    label: LoopLabel,
    variables: Variables,
    names: Sequence[str],
    carried: CarriedVariables,
    body: Callable[[Value, Variables], Variables],
) -> Variables | None:
    """Builds a loop that assigns `names`, and returns the variables after it.

    If the body gives a variable a type that `carried` did not foresee, it notes that and returns
    None, and the caller tries again.
    """
    carried.include(variables, names)
    types, keys = dict(carried.types), carried.slots()
    before = {name: to_slots(builder, variables.get(name), types[name]) for name in types}
    initial = [before[n].get(s) or builder.constant(0, slot_types(types[n])[s]) for n, s in keys]
    arguments = [Value(value.type, slot_name(*key)) for key, value in zip(keys, initial)]

    def having(values: Sequence[Value]) -> Variables:
        slots = {name: dict(known) for name, known in before.items()}
        for (name, slot), value in zip(keys, values):
            if not (slot == "assigned" and before[name][slot].constant):
                slots[name][slot] = value
        return variables | {name: from_slots(builder, slots[name], types[name]) for name in types}

    builder.forget_loads()
    block = Block([Value(INDEX, label.indices[0] + "_distance" * (not range_.rising.constant))])
    with builder.inside(block):
        variable = named(range_.variable(block.arguments[0]), label.indices[0])
        if variable.op:
            variable.op.attrs["loop_variable"] = True
        block.arguments += arguments
        ending = body(variable, having(arguments))
        if carried.include(ending, names):
            return None
        after = {name: to_slots(builder, ending.get(name), types[name]) for name in types}
        if newly := _set_slots(before, after) - set(keys):
            carried.changing |= newly
            return None
        yielded = [after[name].get(slot, same) for (name, slot), same in zip(keys, arguments)]
        builder.emit("yield", yielded)

    operands, result_types = [*range_.bounds, *initial], [value.type for value in initial]
    loop = builder.emit(
        "for", operands, result_types, [block], label=label, extra_slots=_extra_slots(types)
    )
    # A value that each iteration sets to the same thing need not be carried to the end.
    inner = results_of(block).union(block.arguments)
    finals = [
        named(result, slot_name(*key)) if last in inner else builder.pick(range_.runs, last, first)
        for key, result, first, last in zip(keys, loop.results, initial, yielded)
    ]
    return having(finals)


def _set_slots(before: dict[str, Slots], after: dict[str, Slots]) -> set[tuple[str, str]]:
    return {
        (name, slot)
        for name, slots in after.items()
        for slot, value in slots.items()
        if value is not before[name].get(slot)
    }


def _extra_slots(types: dict[str, Types]) -> dict[str, str]:
    """For the name of each slot beside a variable's main one, a clause that says why it exists."""
    clauses = {}
    for name, possible in types.items():
        for slot in filter(None, slot_types(possible)):
            states = ["unassigned"] if slot == "assigned" else [type.name for type in possible]
            clauses[slot_name(name, slot)] = f"`{name}` can be {' or '.join(states)}"
    return clauses
