"""How MLIR spells types, numbers, strings and names, and a writer of its lines."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from sparsenb.ir.core import Op, Value
from sparsenb.ir.listing import ListingWriter, one_line
from sparsenb.ir.types import INDEX, MemRef, Type, Vector


def has_complex_lanes(type: Type) -> bool:
    """Whether it is a vector of complex numbers, which MLIR can only print as a tensor."""
    return isinstance(type, Vector) and type.element.kind == "c"


@cache
def type_text(type: Type) -> str:
    """The type in MLIR, whose integers have no sign."""
    if isinstance(type, Vector):
        container = "tensor" if has_complex_lanes(type) else "vector"
        return f"{container}<{type.lanes}x{type_text(type.element)}>"
    if isinstance(type, MemRef):
        layout = f", strided<[{', '.join('?' * type.rank)}], offset: ?>" if type.strided else ""
        return f"memref<{'?x' * type.rank}{type_text(type.element)}{layout}>"
    bits = 8 * type.dtype.itemsize
    spellings = {"b": "i1", "f": f"f{bits}", "c": f"complex<f{bits // 2}>"}
    return "index" if type == INDEX else spellings.get(type.kind, f"i{bits}")


def types_text(values: Iterable[Value]) -> str:
    return ", ".join(type_text(value.type) for value in values)


def result_types_text(values: list[Value]) -> str:
    """The list after an arrow, where one type needs no parentheses."""
    return types_text(values) if len(values) == 1 else f"({types_text(values)})"


def number_text(number: np.generic) -> str:
    if isinstance(number, np.bool_):
        return str(number).lower()
    if isinstance(number, np.complexfloating):
        return f"({number_text(number.real)}, {number_text(number.imag)})"
    if not isinstance(number, np.floating):
        return str(number)
    if not np.isfinite(number):
        return f"0x{number.view(f'u{number.itemsize}'):X}"
    # MLIR wants a point in every float.
    return re.sub(r"^(-?\d+)e", r"\1.0e", str(number))


def constant_text(number: np.generic, type: Type) -> str:
    if isinstance(type, Vector):
        return f"arith.constant dense<{number_text(number)}> : {type_text(type)}"
    if isinstance(number, np.complexfloating):
        parts = (f"{number_text(p)} : f{8 * p.itemsize}" for p in (number.real, number.imag))
        return f"complex.constant [{', '.join(parts)}] : {type_text(type)}"
    suffix = "" if isinstance(number, np.bool_) else f" : {type_text(type)}"
    return f"arith.constant {number_text(number)}{suffix}"


def constant_name(number: np.generic, type: Type) -> str:
    """The name that MLIR itself would give, or a shorter one for the greatest integer."""
    if isinstance(type, Vector) or type.element.kind in "fc":
        return "cst"
    if type.element.kind == "b":
        return number_text(number)
    digits = "max" if number == 2**63 - 1 else number
    return f"c{digits}" if type == INDEX else f"c{digits}_{type_text(type)}"


def string_text(text: str) -> str:
    encoded = text.encode(errors="replace")
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in encoded)
    return f'"{"".join(plain)}"'


def symbol_text(name: str) -> str:
    return f"@{name if re.fullmatch(r'[A-Za-z_][A-Za-z0-9_.]*', name) else string_text(name)}"


class Names:
    """Hands out SSA names, each once: numbers, or hints cut down to MLIR's alphabet."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._tries: Counter[str] = Counter()

    def fresh(self, hint: str = "") -> str:
        stem = re.sub(r"^(?=[0-9-])|[^A-Za-z0-9_.-]", "_", hint)
        while True:
            count = self._tries[stem]
            self._tries[stem] += 1
            name = str(count) if not stem else f"{stem}_{count}" if count else stem
            if name not in self._taken:
                self._taken.add(name)
                return f"%{name}"


def only_changes_sign(op: Op) -> bool:
    """Whether it is a cast between integers of one width, which MLIR does not need."""
    return op.name == "cast" and types_text(op.operands) == types_text(op.results)


class MlirWriter(ListingWriter):
    def start_function(self) -> None:
        self.supply = Names()
        self.value_names: dict[Value, str] = {}
        self.constants: dict[str, tuple[str, Op | None]] = {}

    def name(self, value: Value) -> str:
        if value not in self.value_names:
            self.value_names[value] = self._first_name(value)
        return self.value_names[value]

    def _first_name(self, value: Value) -> str:
        if value.constant is not None:
            return self.constant(value.constant, value.type, value.op)
        if value.op and only_changes_sign(value.op):
            return self.name(value.op.operands[0])
        return self.supply.fresh(value.name)

    def names(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.name, values))

    def typed(self, values: Sequence[Value]) -> str:
        return f"{self.names(values)} : {types_text(values)}"

    def parameters(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {type_text(value.type)}" for value in values)

    def bindings(self, arguments: Iterable[Value], initial: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(a)} = {self.name(b)}" for a, b in zip(arguments, initial))

    def constant(self, number: Any, type: Type, op: Op | None = None) -> str:
        """The name of a constant, which is defined at the top of the function."""
        number = np.asarray(number, type.element.dtype)[()]
        text = constant_text(number, type)
        if text not in self.constants:
            self.constants[text] = self.supply.fresh(constant_name(number, type)), op
        return self.constants[text][0]

    def define(self, op: Op, text: str) -> None:
        self.line(f"{self.names(op.results)} = {text}" if op.results else text, op)

    def temporary(self, text: str, op: Op) -> str:
        """Prints an extra step that MLIR needs for `op`, and returns its result's name."""
        name = self.supply.fresh()
        self.line(f"{name} = {text}", op)
        return name

    def open_loop(self, op: Op, header: str) -> None:
        self.define(op, loop_header(op, header))


def loop_header(op: Op, header: str, note: str = "") -> str:
    """A loop's first line, with a comment that says what the loop runs over."""
    about = [", ".join(op.label.indices), op.label.driver] if op.label else []
    comment = one_line(": ".join(filter(None, [*about, note])))
    return f"{header} {{  // {comment}" if comment else f"{header} {{"
