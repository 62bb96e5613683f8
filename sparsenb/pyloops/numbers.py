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
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sparsenb.ir.core import Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.numerics.formula import Term
from sparsenb.ir.opcodes import COMPARISONS
from sparsenb.ir.types import BOOL, F64, I64, INDEX, U64, Scalar, scalar_type
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.pyloops.errors import RangeError
from sparsenb.support.promotion import DTYPES


@dataclass(frozen=True)
class NumberType:
    """A NumPy scalar's type, or with `python`, the class of a Python number, which is weak."""

    scalar: Scalar
    python: type | None = None

    @property
    def kind(self) -> str:
        return self.scalar.kind

    @property
    def name(self) -> str:
        if self.python:
            return self.python.__name__
        return "bool_" if self.kind == "b" else self.scalar.dtype.name

    def make(self, number: Any) -> Any:
        return (self.python or self.scalar.dtype.type)(number)


TRUTH, INT, FLOAT = NumberType(BOOL, bool), NumberType(INDEX, int), NumberType(F64, float)
COMPLEX = NumberType(scalar_type(np.dtype(complex)), complex)
PYTHON_TYPES = {type.python: type for type in (TRUTH, INT, FLOAT, COMPLEX)}

Types = tuple[NumberType, ...]


def union(*groups: Iterable[NumberType]) -> Types:
    """The types of all the groups, sorted: Python's first, then NumPy's from the narrowest."""
    types = set(itertools.chain(*groups))
    return tuple(sorted(types, key=lambda t: (not t.python, "buifc".index(t.kind), _size(t))))


def _size(type: NumberType) -> int:
    return type.scalar.dtype.itemsize


def joint_scalar(types: Types) -> Scalar:
    """The IR type that covers all of these types."""
    if len(types) == 1 or types[-1].python:
        return types[-1].scalar
    return scalar_type(np.result_type(*(type.make(0) for type in types)))


Slots = dict[str, Value]


class Case(NamedTuple):
    """One type that a number may have: when it does, its value, and that in the joint type."""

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
    """A Python variable's number: a case for each possible type, and whether it is assigned."""

    cases: tuple[Case, ...]
    assigned: Value

    @property
    def types(self) -> Types:
        return tuple(case.type for case in self.cases)

    @property
    def value(self) -> Value:
        return self.cases[0].joint


def single(builder: NestBuilder, type: NumberType, value: Value) -> Number:
    """A number whose type is known."""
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
    found[""] = select_case(builder, [(c.holds, c.to(builder, joint)) for c in number.cases])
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


def select_case(builder: NestBuilder, options: Sequence[tuple[Value, Value]]) -> Value:
    """The value whose condition holds. Exactly one does."""
    _, result = options[-1]
    for holds, value in options[-2::-1]:
        result = builder.pick(holds, value, result)
    return result


def choose(
    builder: NestBuilder, condition: Value, then: Number | None, otherwise: Number | None
) -> Number:
    """Selects between two numbers that are already computed. None is an unassigned variable."""
    types = union(*(side.types for side in (then, otherwise) if side))
    first, second = (to_slots(builder, side, types) for side in (then, otherwise))
    kept = {
        f"is_{case.type.name}": _condition_given(builder, condition, case)
        for case in (otherwise.cases if otherwise else ())
        if then and case.type not in then.types
    }
    slots = first | second
    for slot in (slot for slot in first if slot in second):
        slots[slot] = builder.pick(kept.get(slot, condition), first[slot], second[slot])
    return from_slots(builder, slots, types)


def _condition_given(builder: NestBuilder, condition: Value, case: Case) -> Value:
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
    """Builds `rule(*cases)` for all combinations of cases, and selects the true one."""
    result = None
    for cases in reversed(list(itertools.product(*(number.cases for number in arguments)))):
        holds = builder.combine("and", [case.holds for case in cases])
        with builder.assuming(holds):
            outcome = rule(*cases)
        result = choose(builder, holds, outcome, result) if result else outcome
    assert result
    return result


def type_of(number: Any) -> NumberType | None:
    """The type of a Python or NumPy number, or None if the compiler has no type for it."""
    if isinstance(number, np.generic):
        return NumberType(scalar_type(number.dtype)) if number.dtype in DTYPES.values() else None
    return next((t for t in PYTHON_TYPES.values() if isinstance(number, t.python or ())), None)


def constant(builder: NestBuilder, number: Any) -> Number:
    type = type_of(number)
    assert type
    if type.python is int and not -(2**63) <= number < 2**63:
        hint = "Write it as a float."
        raise RangeError("This integer does not fit in 64 bits.", builder.origin.span, hint)
    return single(builder, type, builder.constant(number, type.scalar))


def truth(builder: NestBuilder, number: Number) -> Value:
    return select_case(builder, [(case.holds, case.to(builder, BOOL)) for case in number.cases])


def as_index(builder: NestBuilder, number: Number, role: str) -> Value:
    for type in number.types:
        if type.kind not in "iu":
            hint = "Divide with `//`, or convert it with `int(…)`."
            raise builder.refuse(f"{role} must be an integer, but this can be {type.name}.", hint)
    return convert_number(builder, number, INDEX)


def convert_number(builder: NestBuilder, number: Number, target: Scalar) -> Value:
    """Converts a number as assigning it to an element of an array of type `target` would."""
    options = []
    for case in number.cases:
        with builder.assuming(case.holds):
            options.append((case.holds, convert_case(builder, case, target)))
    return select_case(builder, options)


def convert_case(builder: NestBuilder, case: Case, target: Scalar) -> Value:
    if case.type.kind == "c" and target.kind not in "bc":
        raise builder.refuse(
            f"A complex number cannot become {target.dtype.name}.",
            "Take its `.real`, its `.imag` or its `abs`.",
        )
    # NumPy lets its own scalars wrap around into unsigned types, and checks the rest.
    if target.kind == "i" or (target.kind == "u" and case.type.python):
        check_fits(builder, case, target)
    if case.type.kind == "f" and target.kind == "u":
        wrapped = builder.cast(builder.cast(case.value, I64), target)
        huge = builder.op("ge", case.value, 2.0**63) if target == U64 else builder.truth(False)
        return builder.select(huge, builder.cast(case.value, target), wrapped)
    return case.to(builder, target)


def check_fits(builder: NestBuilder, case: Case, target: Scalar) -> None:
    """Raises unless the number, without its fraction, lies in the integer type's range."""
    if case.type.kind != "f" and np.can_cast(case.type.scalar.dtype, target.dtype):
        return
    limits = np.iinfo(target.dtype)
    if case.type.kind == "f":
        x = Term(builder, arithmetic.convert(builder, case.value, F64))
        below = min(limits.min - 1.0, np.nextafter(float(limits.min), -np.inf))
        fits = (x > below) & (x < limits.max + 1.0)
    else:
        x, own = Term(builder, case.value), np.iinfo(case.type.scalar.dtype)
        fits = (x >= max(limits.min, own.min)) & (x <= min(limits.max, own.max))
    builder.check(fits.value, RangeError, f"This number does not fit in {target.dtype.name}.")
