"""The table of each operation's own syntax.

Most rows are patterns. Their words are matched one by one:

    %x  %xs...      an operand, or any number of them
    $name           an attribute
    type(x,y)       one type, which the operands x and y must have; `result` names the result's
    types(xs)       a type for each of those operands
    anything else   itself

A dictionary of attributes may stand before a pattern's `:`, or at its end.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial

from sparsenb.importer.reading.reader import Reader, Syntax
from sparsenb.importer.scalars import PREDICATES, SCALARS
from sparsenb.importer.tree import (
    I1,
    INDEX_TYPE,
    Elements,
    ElementType,
    MlirType,
    Opaque,
    Operation,
    SsaValue,
    TypedNumber,
    entry_in,
    with_element_type,
)
from sparsenb.support.errors import SparseError

SYNTAX: dict[str, Syntax] = {}
syntax = partial(entry_in, SYNTAX)


def pattern(names: str, text: str, result: Callable[[Operation], MlirType] | None = None) -> None:
    """Enters a pattern in the table. `result` gives a result's type that is not written."""

    @syntax(names)
    def read(reader: Reader, op: Operation) -> Sequence[MlirType]:
        written = read_pattern(reader, op, text)
        op.attributes |= reader.optional_dictionary()
        return [result(op)] if result else written


def read_pattern(reader: Reader, op: Operation, text: str) -> list[MlirType]:
    """Reads a pattern into an operation, and returns the types that it gives to `result`."""
    groups: dict[str, list[SsaValue]] = {"result": []}
    results = []
    for word in text.split():
        if word.startswith("%"):
            group = reader.operands() if word.endswith("...") else [reader.operand()]
            groups[word.strip("%.")] = group
            op.operands += group
        elif word.startswith("$"):
            op.attributes[word[1:]] = reader.attribute()
        elif word.startswith("types("):
            reader.types_of(groups[word[6:-1]])
        elif word.startswith("type("):
            names = word[5:-1].split(",")
            type = reader.type_of(*(value for name in names for value in groups[name]))
            results += [type] * ("result" in names)
        else:
            op.attributes |= reader.optional_dictionary() if word == ":" else {}
            reader.expect(word)
    return results


def element_of_first(op: Operation) -> MlirType:
    return op.operands[0].type.element


def an_index(op: Operation) -> MlirType:
    return INDEX_TYPE


# func, and the operations that end a region


@syntax("func.return linalg.yield sparse_tensor.yield tensor.yield")
def terminator(reader: Reader, op: Operation) -> Sequence[MlirType]:
    op.attributes |= reader.optional_dictionary()
    op.operands = reader.typed_operands()
    return ()


@syntax("func.call")
def _call(reader: Reader, op: Operation) -> Sequence[MlirType]:
    op.attributes["callee"] = reader.symbol()
    read_pattern(reader, op, "( %arguments... ) :")
    return reader.signature_of(op.operands)


# arith, math and complex


@syntax("arith.constant")
def _constant(reader: Reader, op: Operation) -> Sequence[MlirType]:
    op.attributes |= reader.optional_dictionary()
    value = op.attributes["value"] = reader.attribute()
    if isinstance(value, Opaque):
        raise op.unsupported("of this type")
    if not isinstance(value, bool | TypedNumber | Elements):
        raise op.error("needs a number, or `dense<…>`")
    return [I1 if isinstance(value, bool) else value.type]


pattern("complex.constant", "$value : type(result)")


@syntax(" ".join(SCALARS))
def _scalar(reader: Reader, op: Operation) -> Sequence[MlirType]:
    """Reads `predicate, %a, %b flags : type`, or `%a : type to type` for a cast."""
    if op.name in PREDICATES:
        op.attributes["predicate"] = _predicate(reader, PREDICATES[op.name])
    op.operands = reader.separated(reader.operand)
    while reader.next.kind == "word":  # such as `fastmath<fast>` or `exact`, which only permit
        flag = reader.take()
        if reader.sees("<"):
            reader.skip_brackets()
        elif op.name == "arith.truncf" and flag.text != "to_nearest_even":
            raise op.unsupported(f"with the rounding mode {flag}")
    read_pattern(reader, op, ":")
    first, *others = op.operands
    match SCALARS[op.name].gives:
        case "same" if op.name == "arith.select":
            start, types = reader.next, reader.types()
            reader.check_types(others, types[-1:] * len(others), start)
            return types[-1:]
        case "same" if op.name == "math.fpowi":
            reader.types_of(op.operands)
            return [first.type]
        case "same":
            return [reader.type_of(*op.operands)]
        case "truth":
            return [with_element_type(reader.type_of(*op.operands), I1)]
        case "part":
            whole = reader.type_of(*op.operands)
            part = re.sub(r"^complex<|>$", "", whole.element.name)
            return [with_element_type(whole, ElementType(part))]
        case "complex":
            return [reader.type()]
    reader.type_of(*op.operands)
    return read_pattern(reader, op, "to type(result)")


def _predicate(reader: Reader, names: Sequence[str]) -> TypedNumber:
    """Reads `slt,`. The generic form has a predicate's number in place of its name."""
    word = reader.take()
    if word.text.strip('"') not in names:
        hint = f"The predicates are {', '.join(names)}."
        raise SparseError(f"{word} is not a predicate of this comparison.", word.span, hint)
    reader.expect(",")
    return TypedNumber(names.index(word.text.strip('"')), ElementType("i64"))
