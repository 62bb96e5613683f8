"""Writes the text of one LLVM function, an instruction at a time."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

_UNLIKELY = '!prof !{!"branch_weights", i32 1, i32 100000}'


class Register(NamedTuple):
    """An LLVM value: a register or a constant. It prints with its type, as operands mostly do."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def word(number: int) -> Register:
    return Register("i64", str(number))


def identifier(name: str) -> str:
    """A user's name, with each character that LLVM does not take replaced."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name)


class LlvmWriter:
    """Collects the lines of one function, and names its registers and blocks."""

    def __init__(self) -> None:
        self.lines = ["entry:"]
        self.label = "entry"
        self.hint = ""  # what to name the next registers after
        self._count = 0
        self._stack_slots: list[str] = []

    def text(self, header: str) -> str:
        return "\n".join([f"{header} {{", "entry:", *self._stack_slots, *self.lines[1:], "}\n"])

    def fresh(self, hint: str) -> str:
        self._count += 1
        return f"{hint[:64] if hint[:1].isalpha() else 'v'}.{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def value(self, type: str, instruction: str) -> Register:
        name = f"%{self.fresh(self.hint)}"
        self.lines.append(f"  {name} = {instruction}")
        return Register(type, name)

    def binary(self, opcode: str, left: Register, right: Register) -> Register:
        return self.value(left.type, f"{opcode} {left}, {right.name}")

    def compare(self, opcode: str, left: Register, right: Register) -> Register:
        return self.value(like(left.type, "i1"), f"{opcode} {left}, {right.name}")

    def select(self, condition: Register, then: Register, otherwise: Register) -> Register:
        # Without the hint, LLVM turns some selects in loops back into branches.
        return self.value(
            then.type, f"select {condition}, {then}, {otherwise}, !unpredictable !{{}}"
        )

    def convert(self, opcode: str, value: Register, type: str) -> Register:
        return value if value.type == type else self.value(type, f"{opcode} {value} to {type}")

    def call(self, type: str, function: str, *arguments: Register | str) -> Register:
        instruction = f"call {type} {function}({', '.join(map(str, arguments))})"
        if type != "void":
            return self.value(type, instruction)
        self.do(instruction)
        return Register(type, "")

    # Memory

    def stack_slot(self, size: int, hint: str) -> Register:
        name = f"%{self.fresh(hint)}"
        self._stack_slots.append(f"  {name} = alloca [{size} x i8], align 16")
        return Register("ptr", name)

    def offset(self, base: Register, distance: Register | int, unit: str = "i8") -> Register:
        if distance in (0, word(0)):
            return base
        index = word(distance) if isinstance(distance, int) else distance
        type = like(index.type, "ptr") if lane_count(index.type) else base.type
        return self.value(type, f"getelementptr {unit}, {base}, {index}")

    def load(self, type: str, base: Register, offset: int = 0, align: int = 8) -> Register:
        return self.value(type, f"load {type}, {self.offset(base, offset)}, align {align}")

    def store(self, value: Register, base: Register, offset: int = 0, align: int = 8) -> None:
        self.do(f"store {value}, {self.offset(base, offset)}, align {align}")

    # Control flow

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def jump(self, label: str, note: str = "") -> None:
        self.do(f"br label %{label}" + (f", {note}" if note else ""))

    def branch(self, condition: Register, then: str, otherwise: str, rare: bool = False) -> None:
        weights = f", {_UNLIKELY}" if rare else ""
        self.do(f"br {condition}, label %{then}, label %{otherwise}{weights}")

    @contextmanager
    def when(self, condition: Register, hint: str = "then", rare: bool = False) -> Iterator[None]:
        then, after = self.fresh(hint), self.fresh("next")
        self.branch(condition, then, after, rare)
        self.start(then)
        yield
        if not self.lines[-1].startswith(("  ret ", "  br ")):
            self.jump(after)
        self.start(after)


def lane_count(type: str) -> int:
    """The number of lanes of an LLVM type, which is 0 for a scalar."""
    return int(type[1 : type.index(" ")]) if type[0] == "<" else 0


def lane_type(type: str) -> str:
    return type[type.rindex(" ") + 1 : -1] if type[0] == "<" else type


def vector_type(lanes: int, element: str) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def like(type: str, element: str) -> str:
    """The type of `element` in as many lanes as `type` has."""
    return vector_type(lane_count(type), element)


def literal(type: str, text: object) -> Register:
    """A constant with the same value in every lane."""
    return Register(type, f"splat ({lane_type(type)} {text})" if lane_count(type) else str(text))
