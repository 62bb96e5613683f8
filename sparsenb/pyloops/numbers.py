"""Python's numbers, whose types may depend on the path taken, as typed IR values.

After `s = 0.0` and a loop of `s += a[i]` on an f32 array, `s` is a Python float if the loop never
ran and an f32 if it did. A `Number` therefore has a case for each type that it may have, and is
kept in several *slots*:

    ""            the value, converted to a type that covers every case
    "is_float"    whether that case holds; the last case holds when no other does
    "as_float"    that case's own value, if converting could change it
    "assigned"    whether there is a value at all

An operation is built once for each case. Mostly they all come to the same IR on the first slot,
and then the other slots are dead code.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sparsenb.ir.core import Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.opcodes import COMPARISONS
from sparsenb.ir.types import BOOL, F64, Scalar
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.pyloops.number_types import INT, NumberType, Types, joint_scalar, union

Slots = dict[str, Value]


class Case(NamedTuple):
    type: NumberType
    holds: Value
    value: Value
    joint: Value

    def to(self, builder: NestBuilder, target: Scalar) -> Value:
        """The value converted, unchecked."""
        if target == self.joint.type:
            return self.joint
        value = self.value
        if self.type == INT and target.kind in "fc":  # Python's integers go by way of its floats
            value = arithmetic.convert(builder, value, F64)
        return arithmetic.convert(builder, value, target)


@dataclass(frozen=True, eq=False)
class Number:
    cases: tuple[Case, ...]
    assigned: Value

    @property
    def types(self) -> Types:
        return tuple(case.type for case in self.cases)

    @property
    def value(self) -> Value:
        return self.cases[0].joint


def single(builder: NestBuilder, type: NumberType, value: Value) -> Number:
    true = builder.truth(True)
    return Number((Case(type, true, value, value),), true)


def slot_types(types: Types) -> dict[str, Scalar]:
    joint = joint_scalar(types)
    flags = {f"is_{type.name}": BOOL for type in types[:-1]}
    own = {f"as_{t.name}": t.scalar for t in types if t.scalar.dtype != joint.dtype}
    return {"": joint, **flags, **own, "assigned": BOOL}


def to_slots(builder: NestBuilder, number: Number | None, types: Types) -> Slots:
    """The slots of a number of these types. Those whose contents do not matter are left out."""
    if number is None:
        return {"assigned": builder.truth(False)}
    joint = joint_scalar(types)
    found = {f"is_{type.name}": builder.truth(False) for type in types}
    for case in number.cases:
        found |= {f"is_{case.type.name}": case.holds, f"as_{case.type.name}": case.value}
    found[""] = whichever(builder, [(c.holds, c.to(builder, joint)) for c in number.cases])
    found["assigned"] = number.assigned
    return {slot: found[slot] for slot in slot_types(types) if slot in found}


def from_slots(builder: NestBuilder, slots: Mapping[str, Value], types: Types) -> Number:
    filled = {s: slots.get(s) or builder.constant(0, t) for s, t in slot_types(types).items()}
    flags = [filled[f"is_{type.name}"] for type in types[:-1]]
    flags.append(builder.negate(builder.combine("or", [builder.truth(False), *flags])))
    joint = filled[""]
    values = [filled.get(f"as_{t.name}") or builder.cast(joint, t.scalar) for t in types]
    cases = (Case(*case, joint) for case in zip(types, flags, values))
    return Number(tuple(cases), filled["assigned"])


def whichever(builder: NestBuilder, options: Sequence[tuple[Value, Value]]) -> Value:
    """The value whose condition holds. Exactly one does."""
    _, result = options[-1]
    for holds, value in options[-2::-1]:
        result = builder.pick(holds, value, result)
    return result


def choose(
    builder: NestBuilder, condition: Value, then: Number | None, otherwise: Number | None
) -> Number:
    """One of two numbers that are already computed. None stands for an unassigned variable."""
    types = union(*(side.types for side in (then, otherwise) if side))
    first, second = (to_slots(builder, side, types) for side in (then, otherwise))
    kept = {
        f"is_{case.type.name}": _knowing(builder, condition, case)
        for case in (otherwise.cases if otherwise else ())
        if then and case.type not in then.types
    }
    slots = first | second
    for slot in (slot for slot in first if slot in second):
        slots[slot] = builder.pick(kept.get(slot, condition), first[slot], second[slot])
    return from_slots(builder, slots, types)


def _knowing(builder: NestBuilder, condition: Value, case: Case) -> Value:
    """The condition when `case` holds.

    In `s = max(s, x)`, the flag that says `s` still is its initial Python float can then be
    updated without reading the running maximum, which would spoil the reduction.
    """
    test = condition.op
    if test is None or test.name not in COMPARISONS or case.value is case.joint:
        return condition
    own = case._replace(joint=case.value).to(builder, case.joint.type.element)
    return builder.op(test.name, *(own if v is case.joint else v for v in test.operands))


def by_cases(builder: NestBuilder, rule: Callable[..., Number], *arguments: Number) -> Number:
    """`rule(builder, *cases)`, for whichever cases of the arguments hold."""
    result = None
    for cases in reversed(list(itertools.product(*(number.cases for number in arguments)))):
        holds = builder.combine("and", [case.holds for case in cases])
        with builder.assuming(holds):
            outcome = rule(builder, *cases)
        result = choose(builder, holds, outcome, result) if result else outcome
    assert result
    return result
