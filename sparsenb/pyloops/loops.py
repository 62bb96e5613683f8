"""`for … in range(…)`: a loop with a positive step, which carries the variables it assigns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Block, LoopLabel, Value
from sparsenb.ir.types import INDEX
from sparsenb.pyloops.branches import Variables, results_of, slot_name
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.pyloops.number_types import Types, union
from sparsenb.pyloops.numbers import Slots, from_slots, slot_types, to_slots
from sparsenb.support.errors import SparseError


class Range:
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
class Carried:
    """What is known about a loop's variables. It only grows, and outlives each attempt.

    `changing` has the `as_…` slots that the body sets. The others keep their initial values, which
    are often constants.
    """

    types: dict[str, Types] = field(default_factory=dict)
    changing: set[tuple[str, str]] = field(default_factory=set)

    def include(self, variables: Variables, names: Sequence[str]) -> bool:
        """Says whether any variable gained a type."""
        old = dict(self.types)
        for name in (name for name in names if name in variables):
            self.types[name] = union(old.get(name, ()), variables[name].types)
        return old != self.types

    def slots(self) -> list[tuple[str, str]]:
        every = ((name, slot) for name, types in self.types.items() for slot in slot_types(types))
        return [key for key in every if not key[1].startswith("as_") or key in self.changing]


def try_loop(
    builder: NestBuilder,
    range_: Range,
    label: LoopLabel,
    variables: Variables,
    names: Sequence[str],
    carried: Carried,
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
