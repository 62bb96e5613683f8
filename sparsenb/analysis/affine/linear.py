"""Integers as sums of multiples of other values, such as `2 * i + n - 1`."""

from collections.abc import Callable, Mapping
from dataclasses import field

from sparsenb.analysis.affine.intervals import MAY_WRAP, is_integer
from sparsenb.ir.core import Function, Op, Value
from sparsenb.support.records import record

_MAX_TERMS = 16
_MAX_FACTOR = 2**62


@record
class Linear:
    """A linear form. Its `terms` map *atoms*, values that are not such sums, to nonzero factors."""

    terms: Mapping[Value, int] = field(default_factory=dict)
    constant: int = 0

    def __hash__(self) -> int:
        return hash((frozenset(self.terms.items()), self.constant))

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.terms, self.constant + other)
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return Linear({a: f for a, f in terms.items() if f}, self.constant + other.constant)

    def __mul__(self, scale: int) -> Linear:
        terms = {atom: factor * scale for atom, factor in self.terms.items() if scale}
        return Linear(terms, self.constant * scale)

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    def substitute(self, atom: Value, form: Linear) -> Linear:
        return self + (form - Linear({atom: 1})) * self.terms.get(atom, 0)

    def text(self, name: Callable[[Value], str]) -> str:
        """The form in the notation that MLIR's affine maps and isl share."""
        parts = [(f, name(a) + f" * {abs(f)}" * (abs(f) != 1)) for a, f in self.terms.items()]
        if self.constant or not parts:
            parts.append((self.constant, str(abs(self.constant))))
        text = "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


class Forms:
    """The linear form of each integer in a function, through operations that cannot wrap."""

    def __init__(self, function: Function, is_exact: Callable[[Value], bool]) -> None:
        self._known: dict[Value, Linear] = {}
        for op in function.walk():
            if op.name in MAY_WRAP or op.name == "cast":
                whole = all(
                    is_integer(v) and v.type.element.kind != "b" for v in op.operands + op.results
                )
                if whole and is_exact(op.result) and (form := self._of(op)) and _is_small(form):
                    self._known[op.result] = form

    def __getitem__(self, value: Value) -> Linear:
        if value.constant is not None:
            return Linear({}, int(value.constant))
        return self._known.get(value) or Linear({value: 1})

    def _of(self, op: Op) -> Linear | None:
        first, *others = (self[operand] for operand in op.operands)
        match op.name:
            case "add":
                return first + others[0]
            case "sub":
                return first - others[0]
            case "neg":
                return first * -1
            case "mul" if not first.terms:
                return others[0] * first.constant
            case "mul":
                return None if others[0].terms else first * others[0].constant
        return first

    def floor_division(self, atom: Value) -> tuple[str, Linear, int] | None:
        """If the atom is Python's `x // c` or `x % c` for a positive constant: which, x and c.

        Those truncate, and then correct the result if the remainder is negative.
        """
        select = atom.op
        if select is None or select.name != "select" or atom.type.element.kind != "i":
            return None
        test, corrected, truncated = select.operands
        match test.op, truncated.op:
            case (
                Op("lt", [Value(op=Op("rem", operands)), zero]),
                Op("div" | "rem" as name, [x, c]),
            ) if operands == [x, c] and zero.constant == 0 and (c.constant or 0) > 0:
                kind, correction = ("floordiv", -1) if name == "div" else ("mod", int(c.constant))
                if self[corrected] == self[truncated] + correction:
                    return kind, self[x], int(c.constant)
        return None


def _is_small(form: Linear) -> bool:
    numbers = (form.constant, *form.terms.values())
    return len(form.terms) <= _MAX_TERMS and all(abs(number) < _MAX_FACTOR for number in numbers)
