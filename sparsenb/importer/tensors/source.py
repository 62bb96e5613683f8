"""Spells a draft as a kernel's source."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from sparsenb.importer.tensors.draft import (
    Assignment,
    BoundsCheck,
    Draft,
    NamedTensor,
    SizeCheck,
    temporary,
)
from sparsenb.importer.tensors.formulas import (
    I64,
    Formula,
    evaluated,
    is_affine,
    number,
    substituted,
    when,
)
from sparsenb.notation.parser import SOFT_CALLS, UPDATES, WORDS
from sparsenb.storage.spelling import format_name
from sparsenb.support.names import fresh_name
from sparsenb.support.operators import ATOM, COMPARISON, OPERATORS, POWER, SUM, UNARY
from sparsenb.support.promotion import dtype_name
from sparsenb.support.source import Span
from sparsenb.support.stack import recursive

_TAKEN = frozenset({*WORDS, *SOFT_CALLS, "len", "let", "int", "out"})


@dataclass(frozen=True)
class KernelText:
    """A kernel's source, and how a call of the MLIR function becomes a call of the kernel.

    `inputs` are by their names in the source, and `results` are names there too. `origins` has
    the operation that each statement and each gather comes from, by its text.
    """

    source: str
    arguments: Sequence[NamedTensor]
    inputs: dict[str, NamedTensor]
    results: tuple[str, ...]
    checks: Sequence[SizeCheck | BoundsCheck]
    origins: Mapping[str, Span | None]

    def origin(self, part: Span) -> Span | None:
        """The operation that made the innermost gather or statement around a part of the source."""

        def surrounds(text: str) -> bool:
            places = re.finditer(rf"\b{re.escape(text)}", self.source)
            return text != part.text and any(m.start() <= part.start < m.end() for m in places)

        return self.origins.get(min(filter(surrounds, self.origins), key=len, default=""))

    def sizing_arguments(self) -> list[NamedTensor]:
        """The scalar arguments on which sizes and checks depend."""
        formulas = [each.formula for each in self.inputs.values() if each.formula]
        read = _tensors_in(*formulas, *(f for check in self.checks for f in check.formulas))
        read |= _tensors_in(*(each.formula for each in read if each.formula))
        return [each for each in self.arguments if each in read]

    def integers(
        self, shapes: Sequence[Sequence[int]], scalars: Mapping[NamedTensor, Any]
    ) -> dict[str, int]:
        """Checks a call with arguments of these shapes, and works out the kernel's sizes."""

        def value_of(part: Formula) -> Any:
            if part.operator == "size":
                return shapes[part.detail[0].position][part.detail[1]]
            tensor = part.detail
            return evaluated(tensor.formula, value_of) if tensor.formula else scalars[tensor]

        for check in self.checks:
            check.run(value_of)
        worked_out = ((name, each.formula) for name, each in self.inputs.items())
        return {name: int(evaluated(each, value_of)) for name, each in worked_out if each}


def write_source(
    draft: Draft, arguments: Sequence[NamedTensor], results: Sequence[NamedTensor]
) -> KernelText:
    writer = _SourceWriter(draft, arguments, results)
    source = writer.program(_needed(draft.assignments, results))
    inputs = {writer.names[tensor]: tensor for tensor in writer.declared if tensor.is_input}
    names = tuple(writer.names[tensor] for tensor in results)
    return KernelText(source, arguments, inputs, names, draft.checks, writer.origins)


def _tensors_in(*formulas: Formula) -> set[NamedTensor]:
    return {part.detail for each in formulas for part in each.walk() if part.operator == "read"}


def _needed(assignments: Sequence[Assignment], results: Sequence[NamedTensor]) -> list[Assignment]:
    """The statements on which the results depend."""
    needed, wanted = [], set(results)
    for each in reversed(assignments):
        if each.target in wanted:
            needed.append(each)
            wanted |= _tensors_in(each.value, *each.subscripts)
    return needed[::-1]


class _SourceWriter:
    def __init__(
        self, draft: Draft, arguments: Sequence[NamedTensor], results: Sequence[NamedTensor]
    ) -> None:
        self.draft = draft
        self.results = results
        self.names: dict[NamedTensor | str, str] = {}  # of tensors, and of indices
        self.taken = set(_TAKEN)
        self.declared: dict[NamedTensor, str] = {}  # each one's shape, as it is declared
        self.integers: set[NamedTensor] = set()
        self.aliases: dict[NamedTensor, NamedTensor] = {}  # the argument that each update assigns
        self.origins: dict[str, Span | None] = {}
        for tensor in arguments:
            self.name(tensor, tensor.hint, "arg")

    def name(self, owner: NamedTensor | str, hint: str, stem: str) -> str:
        """A name that nothing else has. `stem` goes before a hint that is only a number."""
        if owner not in self.names:
            base = re.sub(r"^(?=[\d_]|$)", stem, re.sub(r"\W", "_", hint[:40]))
            self.names[owner] = fresh_name(base, self.taken, "_")
        return self.names[owner]

    def tensor(self, tensor: NamedTensor) -> str:
        sizes = [size.number for size in tensor.shape]
        self.declared.setdefault(tensor, "" if None in sizes else "x".join(map(str, sizes)))
        is_unnamed = tensor in self.results and not re.search("[A-Za-z]", tensor.hint)
        return self.name(tensor, "result" if is_unnamed else tensor.hint, "t")

    def program(self, assignments: Sequence[Assignment]) -> str:
        for each in assignments:  # indices choose their names before temporaries do
            for name in (name for part in (*each.subscripts, each.value) for name in part.indices):
                self.name(name, name, "i")
        reads = [_tensors_in(each.value, *each.subscripts) for each in assignments]
        last_reader = {tensor: each for each, read in zip(assignments, reads) for tensor in read}
        free = [
            each.start in last_reader and last_reader[each.start] is each for each in assignments
        ]
        statements = [*chain.from_iterable(map(self.statements, assignments, free))]
        return "\n".join([*self.declarations(), *statements])

    def declarations(self) -> Iterator[str]:
        alike: dict[str, list[str]] = {}
        for tensor in sorted(
            self.declared, key=lambda each: (each.position is None, each.position)
        ):
            shape = self.declared[tensor]
            words = [
                format_name(tensor.format) * bool(tensor.shape and not tensor.presence),
                shape,
                dtype_name(tensor.dtype),
            ]
            is_integer = tensor in self.integers or tensor.formula
            text = "int" if is_integer else " ".join(filter(None, words))
            alike.setdefault(text, []).append(self.names[tensor])
        return (f"{', '.join(names)}: {text}" for text, names in alike.items())

    def statements(self, each: Assignment, is_start_free: bool = False) -> Iterator[str]:
        """An assignment's lines. If nothing later reads its `outs`, it may be an update of that."""
        target, update, value = each.target, each.update, each.value
        if is_start_free and each.start and (change := _as_update(each, each.start)):
            update, value, keyword = each.value.operator, change, ""
            name = self.names[target] = self.tensor(each.start)
            self.aliases[target] = each.start
        else:
            name, keyword = self.tensor(target), "let " * (target not in self.results)
            if not self.declared[target] and not _shows_its_shape(each):
                self.declared[target] = f"[{', '.join(map(self.size, target.shape))}]"
        # The notation refuses a maximum of nothing, unless it is a whole update.
        if extremum := next((part for part in value.walk() if part.operator == "extremum"), None):
            operator = extremum.detail[0]
            if extremum == value and update in ("", operator):
                update = operator
            else:
                apart = temporary(operator, extremum, target.shape)
                yield from self.statements(
                    Assignment(apart, each.subscripts, extremum, span=each.span)
                )
                value = substituted(value, {extremum: apart.read(each.subscripts)})
        sign = f"{OPERATORS[update].spelling if update else ''}="
        line = f"{keyword}{self.access(name, each.subscripts)} {sign} {self.spell(value)}"
        self.origins[line] = each.span
        yield line

    def size(self, size: Formula) -> str:
        return self.subscript(size if size.number is not None else self.draft.integer(size))

    def access(self, name: str, subscripts: Sequence[Formula]) -> str:
        texts = list(map(self.subscript, subscripts))
        comma = ", " if any(" " in text for text in texts) else ","
        return f"{name}({comma.join(texts)})" if texts else name

    def subscript(self, formula: Formula) -> str:
        """A subscript's text. A bare name there is an index, unless it is an integer input."""
        scalars = {tensor for tensor in _tensors_in(formula) if not tensor.shape}
        self.integers |= {each for each in scalars if each.is_input and each.dtype == I64}
        is_ambiguous = is_affine(formula) and not scalars <= self.integers
        return self.call("i64", formula) if is_ambiguous else self.spell(formula)

    @recursive
    def spell(self, formula: Formula, weakest: int = COMPARISON) -> str:
        """A formula's text, in parentheses if it binds less tightly than `weakest`."""
        text, precedence = self._text(formula)
        return text if precedence >= weakest else f"({text})"

    def _text(self, formula: Formula) -> tuple[str, int]:
        arguments, detail = formula.arguments, formula.detail
        match formula.operator:
            case "number":
                return _number_text(formula.number)
            case "index":
                return self.name(detail, detail, "i"), ATOM
            case "len":
                return f"len({self.name(detail, detail, 'i')})", ATOM
            case "size":
                return self._text(self.draft.integer(formula))
            case "read":
                text = self.access(self.tensor(self.aliases.get(detail, detail)), arguments)
                if formula.span and not all(map(is_affine, arguments)):
                    self.origins.setdefault(text, formula.span)
                return text, ATOM
            case "stored":
                return self.call("stored", *arguments), ATOM
            case "cast":
                return self.call(dtype_name(formula.dtype), *arguments), ATOM
            case "always":
                return self._text(arguments[0])
            case "when" if _is_union(*arguments):
                (has_x, has_y), (_, with_x, y) = arguments[0].arguments, arguments[1].arguments
                return self.choice(has_x, with_x, when(has_y, y)), ATOM
            case "when":
                return self.choice(arguments[0], arguments[1], number(0, formula.dtype)), ATOM
            case "select":
                return self.choice(*arguments), ATOM
            case "top":
                return self.call(f"top[{self.name(detail, detail, 'i')}]", *arguments), ATOM
            case "reduce" | "extremum":
                over = ",".join(self.name(name, name, "i") for name in detail[1])
                return self.call(f"{OPERATORS[detail[0]].reduction}[{over}]", *arguments), ATOM
        return self.operation(formula), OPERATORS[formula.operator].precedence

    def operation(self, formula: Formula) -> str:
        operator = OPERATORS[formula.operator]
        own = operator.precedence
        if own == ATOM:
            return self.call(operator.spelling, *formula.arguments)
        if own == UNARY:
            return operator.spelling + self.spell(formula.arguments[0], own)
        left, right = formula.arguments
        left_binding = own + 1 if own in (POWER, COMPARISON) else own
        return f"{self.spell(left, left_binding)} {operator.spelling} {self.spell(right, own + 1)}"

    def call(self, name: str, *arguments: Formula) -> str:
        return f"{name}({', '.join(map(self.spell, arguments))})"

    def choice(self, condition: Formula, then: Formula, otherwise: Formula) -> str:
        """`where`. Numbers take their type from what they meet, so one of two numbers is cast."""
        is_weak = None not in (then.number, otherwise.number)
        if is_weak and dtype_name(then.dtype) not in ("bool", "i64", "f64"):
            then = Formula("cast", (then,), then.dtype)
        return self.call("where", condition, then, otherwise)


def _is_union(condition: Formula, value: Formula) -> bool:
    """Whether a value is present where either of two operands is, and chooses by the first."""
    is_choice = (condition.operator, value.operator) == ("or", "select")
    return is_choice and condition.arguments[0] == value.arguments[0]


def _as_update(each: Assignment, start: NamedTensor) -> Formula | None:
    """The `e` of a statement that says `start = start + e` of an argument, or the like."""
    operator, old = each.value.operator, start.read(each.subscripts)
    if start.position is None or operator not in UPDATES.values():
        return None
    first, second = each.value.arguments
    change = second if first == old else first if second == old and operator != "sub" else None
    return change if change and start not in _tensors_in(change) else None


def _shows_its_shape(each: Assignment) -> bool:
    """Whether the notation would give the target its shape from the accesses on the right."""
    reads = (part for part in each.value.walk() if part.operator == "read")
    subscripts = {subscript for read in reads for subscript in read.arguments}
    sums = (s for s in subscripts if s.operator != "index" and is_affine(s))
    short = {name for subscript in sums for name in subscript.indices}
    return all(
        s.operator == "index" and s in subscripts and s.detail not in short for s in each.subscripts
    )


def _number_text(value: np.generic) -> tuple[str, int]:
    if isinstance(value, np.complexfloating):
        real, imaginary = (_number_text(part)[0] for part in (value.real, value.imag))
        if not np.isfinite(value):
            return f"{dtype_name(value.dtype)}(complex({real}, {imaginary}))", ATOM
        if not value.real and value.imag > 0:
            return f"{imaginary}j", ATOM
        return f"{real} + {imaginary}j".replace("+ -", "- "), SUM
    if value != value:
        return "inf - inf", SUM
    return (text := str(value)), UNARY if text.startswith("-") else ATOM
