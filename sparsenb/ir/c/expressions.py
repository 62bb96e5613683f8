"""Writes values as C expressions.

Every expression has its value's own type, or else one that C converts to that without loss.
"""

from collections.abc import Collection
from enum import IntEnum, auto

import numpy as np

from sparsenb.ir.c.prelude import Prelude
from sparsenb.ir.c.syntax import number, type_name
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.opcodes import COMPARISONS, MATH
from sparsenb.ir.pseudocode.expressions import ExpressionPrinter, Text, is_negation
from sparsenb.ir.pseudocode.inlining import Inlining, is_hidden_cast
from sparsenb.ir.types import BOOL, U64, Scalar
from sparsenb.support.operators import OPERATORS


class Binding(IntEnum):
    """How tightly an expression binds. `!a` ranks low, because gcc warns of `!a == b`."""

    CONDITIONAL = -20
    EITHER = auto()
    BOTH = auto()
    BITS = auto()
    COMPARISON = auto()
    NOT = auto()
    SUM = auto()
    PRODUCT = auto()
    UNARY = auto()


# Each operator's spelling, its binding, and the binding that its operands need. Operands of the
# logical and bitwise ones get the parentheses that gcc asks for.
_INFIX = {
    "add": ("+", Binding.SUM, Binding.SUM),
    "sub": ("-", Binding.SUM, Binding.SUM),
    "mul": ("*", Binding.PRODUCT, Binding.PRODUCT),
    "div": ("/", Binding.PRODUCT, Binding.PRODUCT),
    "rem": ("%", Binding.PRODUCT, Binding.PRODUCT),
    "and": ("&", Binding.BITS, Binding.UNARY),
    "or": ("|", Binding.BITS, Binding.UNARY),
    "xor": ("^", Binding.BITS, Binding.UNARY),
    "shr": (">>", Binding.BITS, Binding.UNARY),
    **{
        name: (OPERATORS[name].spelling, Binding.COMPARISON, Binding.SUM)
        for name in COMPARISONS - {"below"}
    },
}
_LOGICAL = {
    "and": ("&&", Binding.BOTH, Binding.COMPARISON),
    "or": ("||", Binding.EITHER, Binding.COMPARISON),
    "xor": _INFIX["ne"],
}
_LIBRARY = {name: name for name in MATH}
_LIBRARY |= {"abs": "fabs", "round": "rint", "real": "creal", "imag": "cimag"}


class CInlining(Inlining):
    """Inlines only where C then computes the same: it keeps the casts that change a type.

    `a[p if c else 0]` becomes `a[p]` only inside the `c ? … : …` that guards it, so the
    subscripts that would end up elsewhere are `unguarded`.
    """

    rereads_bounds = True

    def __init__(self, function: Function, unguarded: Collection[Op] = ()) -> None:
        self._unguarded = unguarded
        super().__init__(function)

    @classmethod
    def of(cls, function: Function) -> CInlining:
        unguarded: set[Op] = set()
        while found := (inlining := cls(function, unguarded)).unguarded_subscripts():
            unguarded |= found
        return inlining

    def unguarded_subscripts(self) -> set[Op]:
        selects = (value.op for value in self.aliases if value.op and value.op.name == "select")
        return {op for op in selects if not all(map(self._is_lazy, self._users[op.result]))}

    def _is_lazy(self, op: Op) -> bool:
        """Whether a load, or a cast of it, is written inside the choice that uses it."""
        if op.name == "select":
            return True
        is_inside = op.result in self.inlined or op.result in self.aliases
        return is_inside and all(map(self._is_lazy, self._users[op.result]))

    def hides(self, op: Op) -> bool:
        return op.name == "cast" and op.result.type.element.dtype == _source(op).dtype

    def _is_safe_subscript(self, op: Op) -> bool:
        return op not in self._unguarded and super()._is_safe_subscript(op)

    def _is_trivial(self, op: Op) -> bool:
        is_cast_variable = is_hidden_cast(op) and not self.inlined_ops(op.operands)
        return is_cast_variable or super()._is_trivial(op)


class CExpressionPrinter(ExpressionPrinter):
    def __init__(
        self, inlining: Inlining, names: dict[Value, str], prelude: Prelude, wrapping: set[Value]
    ) -> None:
        super().__init__(inlining, names)
        self.prelude, self.wrapping = prelude, wrapping

    def uncast(self, value: Value) -> Text:
        """The text for a place where C widens an integer itself, such as a subscript."""
        op = self.inlining.source(value).op
        is_implied = op and self._is_inlined(value, "cast") and _widens(op)
        return self.text(op.operands[0] if op and is_implied else value)

    def opposite(self, condition: Value) -> str:
        op = self.inlining.source(condition).op
        if op and self._is_inlined(condition, "lt") and _source(op).kind in "iu":
            left, right = map(self.text, op.operands)
            return _infix(left, right, *_INFIX["ge"]).code
        return f"!{self.text(condition).within(Binding.UNARY)}"

    def definition(self, target: str, op: Op) -> str:
        """`s = s + x` is written `s += x`, and C itself converts an integer that is assigned."""
        if is_hidden_cast(op):
            return f"{target} = {self.code(op.operands[0])}"
        if op.name in ("add", "sub", "mul", "and", "or", "xor") and op.result.type != BOOL:
            is_plain = not needs_helper(op.name, _source(op), op.result in self.wrapping)
            if is_plain and target in map(self.code, op.operands):
                return super().definition(target, op)
        return f"{target} = {self.computation(op).code}"

    def place(self, op: Op) -> str:
        array, offset = op.operands[-2:]
        return f"{self.text(array).within(Binding.UNARY + 1)}[{self.uncast(offset).code}]"

    def computation(self, op: Op) -> Text:
        operands, type = list(map(self.text, op.operands)), op.result.type.element
        if is_negation(op):
            return Text(f"!{operands[0].within(Binding.UNARY)}", Binding.NOT)
        match op.name, operands:
            case "constant", []:
                return Text(number(op.attrs["value"]), Binding.UNARY)
            case "load", _:
                return Text(self.place(op))
            case "threads", []:
                self.prelude.use("omp")
                return _cast(Text("omp_get_max_threads()"), type)
            case "worker", []:
                return _cast(Text("omp_get_thread_num()"), type)
            case "cast", [a]:
                return a if self.inlining.hides(op) else self.conversion(a, _source(op), type)
            case "select", [condition, a, b]:
                if type.kind in "iu" and all(x.constant is not None for x in op.operands[1:]):
                    a = _cast(a, type)  # or else both sides, and so the result, would be `int`
                test, then, otherwise = (x.within(Binding.COMPARISON) for x in (condition, a, b))
                return Text(f"{test} ? {then} : {otherwise}", Binding.CONDITIONAL)
            case name, [a, b] if name in COMPARISONS and a == b and _source(op).kind in "biu":
                return Text(number(np.bool_(name in ("eq", "le", "ge"))))  # gcc warns of `i == i`
            case "below", [a, b]:
                return _infix(_cast(a, U64), _cast(b, U64), *_INFIX["lt"])
            case "complex", _:
                return _call("CMPLXF" if type.name == "c64" else "CMPLX", operands)
            case "shr", [a, b] if op.operands[1].constant in range(8 * type.dtype.itemsize):
                return _infix(a, b, *_INFIX["shr"])
        return apply(self.prelude, op.name, _source(op), operands, op.result in self.wrapping)

    def conversion(self, text: Text, source: Scalar, target: Scalar) -> Text:
        if target == BOOL:
            return _infix(text, Text("0"), *_INFIX["ne"])
        if source.kind == "f" and target.kind != "f":
            function, given = self.prelude.from_float(target)
            text = _call(function, [text])
            return text if given.dtype == target.dtype else _cast(text, target)
        return _cast(text, target)


def apply(prelude: Prelude, name: str, type: Scalar, operands: list[Text], wraps: bool) -> Text:
    """An operation on operands of one type. If it `wraps`, integers may overflow."""
    if needs_helper(name, type, wraps):
        return _call(prelude.helper(name, type), operands)
    if name in _LIBRARY or (name, type.kind) == ("rem", "f"):
        return _call(_LIBRARY.get(name, "fmod") + "f" * (type.name in ("f32", "c64")), operands)
    if name == "neg":
        return Text(f"-{operands[0].within(Binding.UNARY + 1)}", Binding.UNARY)
    left, right = operands
    return _infix(left, right, *(_INFIX | _LOGICAL if type == BOOL else _INFIX)[name])


def needs_helper(name: str, type: Scalar, wraps: bool) -> bool:
    """Whether C has no operator that does the same. Only its wide unsigned integers wrap."""
    if name in ("add", "sub", "mul", "neg") and type.kind in "iu":
        return wraps and type.name not in ("u32", "u64")
    is_own = name in ("min", "max", "shl", "shr", "popcount", "trailing_zeros")
    return is_own or (name, type.kind) == ("mul", "c")


def _source(op: Op) -> Scalar:
    return op.operands[0].type.element


def _widens(cast: Op) -> bool:
    return _source(cast).kind in "iu" and np.can_cast(_source(cast).dtype, np.int64)


def _infix(left: Text, right: Text, spelling: str, binding: Binding, needed: Binding) -> Text:
    """Operators group from the left, and `&&` and `||` in any way."""
    is_logical = binding in (Binding.BOTH, Binding.EITHER)
    sides = [left.within(needed), right.within(max(needed, binding + 1))]
    if is_logical:
        sides = [x.code if x.strength == binding else x.within(needed) for x in (left, right)]
    return Text(f" {spelling} ".join(sides), binding)


def _cast(text: Text, type: Scalar) -> Text:
    return Text(f"({type_name(type)}){text.within(Binding.UNARY)}", Binding.UNARY)


def _call(function: str, operands: list[Text]) -> Text:
    return Text(f"{function}({', '.join(operand.code for operand in operands)})")
