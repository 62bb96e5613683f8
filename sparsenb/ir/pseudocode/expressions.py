"""Writes values as Python expressions, with only the parentheses that they need."""

from collections.abc import Sequence
from typing import NamedTuple

from sparsenb.ir.core import Op, Value
from sparsenb.ir.pseudocode.inlining import Inlining, is_hidden_cast
from sparsenb.ir.types import BOOL, INDEX
from sparsenb.support.operators import AND, ATOM, COMPARISON, OPERATORS, POWER, SUM, UNARY

# The binding strengths of Python that the notation has no use for.
CONDITIONAL, EITHER, BOTH, NOT = range(COMPARISON - 4, COMPARISON)
SHIFT = (AND + SUM) / 2

_INFIX: dict[str, tuple[str, float]] = {
    **{o.name: (o.spelling, o.precedence) for o in OPERATORS.values() if o.precedence != ATOM},
    "shl": ("<<", SHIFT),
    "shr": (">>", SHIFT),
}
_LOGICAL = {"and": ("and", BOTH), "or": ("or", EITHER)}
_COMMUTATIVE = ("add", "mul", "and", "or", "xor")


class Text(NamedTuple):
    code: str
    strength: float = ATOM

    def within(self, strength: float) -> str:
        """The code, for a place that needs at least this binding strength."""
        return self.code if self.strength >= strength else f"({self.code})"


class ExpressionPrinter:
    def __init__(self, inlining: Inlining, names: dict[Value, str]) -> None:
        self.inlining = inlining
        self.names = names

    def text(self, value: Value) -> Text:
        value = self.inlining.source(value)
        inlined = value in self.inlining.inlined
        return self.computation(value.op) if inlined and value.op else Text(self.names[value])

    def code(self, value: Value) -> str:
        return self.text(value).code

    def opposite(self, condition: Value) -> str:
        """`not a < b` is written `a >= b`, where no NaN can tell them apart."""
        op = self.inlining.source(condition).op
        if op and self._is_inlined(condition, "lt"):
            left, right = op.operands
            if left.type == INDEX:
                return _binary(self.text(left), self.text(right), ">=", COMPARISON).code
        return f"not {self.text(condition).within(NOT)}"

    def listed(self, values: Sequence[Value]) -> str:
        return ", ".join(map(self.code, values))

    def assignment(self, target: str, value: Value) -> str:
        value = self.inlining.source(value)
        if value in self.inlining.inlined and value.op:
            return self.definition(target, value.op)
        return f"{target} = {self.code(value)}"

    def definition(self, target: str, op: Op) -> str:
        """`s = s + x` is written `s += x`."""
        if op.name in (*_COMMUTATIVE, "sub") and not is_negation(op):
            left, right = map(self.code, op.operands)
            if left == target or (right == target and op.name in _COMMUTATIVE):
                return f"{target} {_INFIX[op.name][0]}= {right if left == target else left}"
        return f"{target} = {self.computation(op).code}"

    def computation(self, op: Op) -> Text:
        if op.name == "constant":
            return _number(op)
        if op.name == "load":
            return Text(self.place(op))
        operands = list(map(self.text, op.operands))
        if is_hidden_cast(op):
            return operands[0]
        if is_negation(op):
            return Text(f"not {operands[0].within(NOT)}", NOT)
        match op.name, operands:
            case "mul", [a, b] if any(map(_is_float_one, op.operands)):  # as from `stored(A) * x`
                return b if _is_float_one(op.operands[0]) else a
            case "neg", [a]:
                return Text(f"-{a.within(POWER)}", UNARY)
            case "select", [condition, a, b]:
                choice = f"{a.within(EITHER)} if {condition.within(EITHER)} else {b.code}"
                return Text(choice, CONDITIONAL)
            case "below", [a, b]:
                sides = (side.within(COMPARISON + 1) for side in (a, b))
                return Text("0 <= {} < {}".format(*sides), COMPARISON)
            case "min" | "max", [a, b] if self._is_inlined(op.operands[0], op.name):
                return Text(f"{a.code.removesuffix(')')}, {b.code})")
            case "argmin" | "argmax", [i, j, a, b]:
                return Text(f"{op.name}({a.code} at {i.code}, {b.code} at {j.code})")
            case "real" | "imag", [z]:
                return Text(f"{z.within(ATOM)}.{op.name}")
            case "dim", [array]:
                return Text(f"{array.within(ATOM)}.shape[{op.attrs['axis']}]")
            case _, [a, b] if infix := _infix(op):
                return _binary(a, b, *infix)
        return Text(_call(op, [operand.code for operand in operands]))

    def _is_inlined(self, value: Value, opcode: str) -> bool:
        value = self.inlining.source(value)
        return value in self.inlining.inlined and value.op is not None and value.op.name == opcode

    def place(self, op: Op) -> str:
        """The element that a load or a store touches."""
        array, *subscripts = op.operands[op.name == "store" :]
        return f"{self.text(array).within(ATOM)}[{self.listed(subscripts) or '()'}]"


def _number(constant: Op) -> Text:
    code = str(constant.attrs["value"]).replace(str(2**63 - 1), "MAX_I64")
    return Text(code, UNARY if code.startswith("-") else ATOM)


def _is_float_one(value: Value) -> bool:
    return value.type.element.kind == "f" and value.constant == 1


def is_negation(op: Op) -> bool:
    return op.name == "xor" and op.result.type == BOOL and bool(op.operands[1].constant)


def _infix(op: Op) -> tuple[str, float] | None:
    element = op.operands[0].type.element
    if op.name in _LOGICAL and op.result.type == BOOL:
        return _LOGICAL[op.name]
    if op.name == "rem" or (op.name == "div" and element.kind != "f"):
        # Python's // and % round down, which is the same only where nothing is negative.
        counts = element == INDEX or element.kind == "u"
        return _INFIX["mod" if op.name == "rem" else "floordiv"] if counts else None
    return _INFIX.get(op.name)


def _binary(left: Text, right: Text, spelling: str, strength: float) -> Text:
    """A binary operation's text. Operators group from the left, but powers from the right."""
    left_needs = strength + 0.1 if strength in (COMPARISON, POWER) else strength
    right_needs = {POWER: UNARY, BOTH: BOTH, EITHER: EITHER}.get(int(strength), strength + 0.1)
    return Text(f"{left.within(left_needs)} {spelling} {right.within(right_needs)}", strength)


def _call(op: Op, arguments: list[str]) -> str:
    name = {"div": "truncated_div", "rem": "fmod", "worker": "this_worker"}.get(op.name, op.name)
    match op.name:
        case "cast":
            element = op.result.type.element
            name = "int" if element == INDEX else element.name
        case "alloc":
            name = "zeros" if op.attrs.get("zeroed") else "empty"
            arguments = [*arguments, op.result.type.element.name]
    return f"{name}({', '.join(arguments)})"
