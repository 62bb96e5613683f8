"""Reads operations and regions, and finds the value that each `%name` stands for."""

import difflib
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence

from sparsenb.importer.reading.attributes import AttributeReader
from sparsenb.importer.reading.scanner import Lexeme
from sparsenb.importer.tree import INDEX_TYPE, BasicBlock, MlirType, Operation, SsaValue
from sparsenb.support.errors import SparseError, did_you_mean

# Reads what follows an operation's name into the operation, and returns its results' types.
type Syntax = Callable[[Reader, Operation], Sequence[MlirType]]


class Reader(AttributeReader):
    """Reads any operation in the generic form, and those of `syntax` in their own."""

    def __init__(self, source: str, syntax: Mapping[str, Syntax]) -> None:
        super().__init__(source)
        self.syntax = syntax
        self.values: ChainMap[str, list[SsaValue]] = ChainMap()

    # Values

    def operand(self) -> SsaValue:
        """Reads a use, such as `%x` or `%pair#1`."""
        name = self.expect_kind("value", "a value such as `%x`")
        if name.text not in self.values:
            hint = did_you_mean(name.text[:40], self.values)
            raise SparseError(f"{name} is not defined.", name.span, hint)
        group = self.values[name.text]
        number = int(self.accept_pattern("#[0-9]{1,9}")[1:] or 0)
        if number >= len(group):
            raise SparseError(f"{name} has no result number {number}.", self.since(name))
        return group[number]

    def operands(self) -> list[SsaValue]:
        """Any number of uses, with commas between."""
        return self.separated(self.operand) if self.next.kind == "value" else []

    def typed_operands(self) -> list[SsaValue]:
        """Reads `%a, %b : f32, i64`, or nothing."""
        values = self.operands()
        if values:
            self.expect(":")
            self.types_of(values)
        return values

    def type_of(self, *values: SsaValue) -> MlirType:
        """Reads one type, which all these values must have."""
        first, type = self.next, self.type()
        self.check_types(values, [type] * len(values), first)
        return type

    def types_of(self, values: Sequence[SsaValue]) -> None:
        """Reads a type for each of these values."""
        first = self.next
        self.check_types(values, self.types(), first)

    def check_types(
        self, values: Sequence[SsaValue], types: Sequence[MlirType], first: Lexeme
    ) -> None:
        """Checks values against the types that have been read since the token `first`."""
        if len(values) != len(types):
            message = f"There are {len(values)} values, but {len(types)} types."
            raise SparseError(message, self.since(first))
        for value, type in zip(values, types):
            if value.type != type:
                message = f"`%{value.name}` is `{value.type}`, but is used as `{type}`."
                raise SparseError(message, self.since(first))

    def new_value(self) -> SsaValue:
        """Reads the name of a block's argument. It is an `index` until it is given a type."""
        name = self.expect_kind("value", "a name such as `%x`")
        return SsaValue(name.text[1:], INDEX_TYPE, name.span)

    def argument(self) -> SsaValue:
        """Reads `%x: f32`."""
        value = self.new_value()
        self.expect(":")
        value.type = self.type()
        self.skip_location()
        return value

    def _define(self, group: list[SsaValue]) -> None:
        first = group[0]
        if earlier := self.values.get(f"%{first.name}"):
            message = f"`%{first.name}` is already defined, on line {earlier[0].span.line}."
            raise SparseError(message, first.span)
        self.values[f"%{first.name}"] = group

    # Operations

    def operation(self) -> Operation:
        names = self.separated(self._result_name) if self.next.kind == "value" else []
        if names:
            self.expect("=")
        op, read = self._operation_name()
        types = list(read(self, op))
        self.skip_location()
        if names and (named := sum(count for _, count in names)) != len(types):
            raise op.error(f"has {len(types)} results here, but {named} are named")
        op.results = [SsaValue("", type, op.span) for type in types]
        unnamed = iter(op.results)
        for name, count in names:
            group = [next(unnamed) for _ in range(count)]
            for value in group:
                value.name, value.span = name.text[1:], name.span
            self._define(group)
        return op

    def _result_name(self) -> tuple[Lexeme, int]:
        name = self.expect_kind("value", "a name such as `%x`")
        count = self.integer() if self.accept(":") else 1
        if count < 1:
            raise SparseError("A name stands for one result or more.", self.since(name))
        return name, count

    def _operation_name(self) -> tuple[Operation, Syntax]:
        """An operation with only its name, and the function that reads the rest."""
        if self.next.kind == "string":
            return Operation(self.string(), self.last.span), Reader._generic_form
        word = self.expect_kind("word", "an operation")
        op = Operation(word.text if "." in word.text else f"func.{word.text}", word.span)
        if op.name not in self.syntax:
            op.name = word.text
            raise op.unsupported(hint=_misspelling_hint(word.text, self.syntax))
        return op, self.syntax[op.name]

    def _generic_form(self, op: Operation) -> Sequence[MlirType]:
        """Reads `(operands) [successors] <{properties}> (regions) {attributes} : type`."""
        op.operands = self.enclosed("(", self.operand)
        if self.sees("["):
            self.enclosed("[", self.label)
        if self.accept("<"):
            op.attributes |= self.dictionary()
            self.expect(">")
        if self.sees("("):
            op.regions = self.enclosed("(", self.region)
        op.attributes |= self.optional_dictionary()
        self.expect(":")
        return self.signature_of(op.operands)

    def signature_of(self, operands: Sequence[SsaValue]) -> Sequence[MlirType]:
        """Reads the type of a function that takes these operands, and returns its results."""
        first, signature = self.next, self.function_type()
        self.check_types(operands, signature.inputs, first)
        return signature.results

    # Regions

    def label(self) -> str:
        return self.expect_kind("label", "a block's label such as `^bb1`").text

    def region(self, arguments: Sequence[SsaValue] = ()) -> list[BasicBlock]:
        """Reads `{…}`. `arguments` are the first block's, if the operation has declared them."""
        self.expect("{")
        outer, self.values = self.values, self.values.new_child()
        try:
            blocks = self.nested(lambda: self._blocks(list(arguments)))
        finally:
            self.values = outer
        self.expect("}")
        return blocks

    def _blocks(self, arguments: list[SsaValue]) -> list[BasicBlock]:
        is_unlabelled = arguments or not (self.sees("}") or self.next.kind == "label")
        blocks = [self._block(arguments)] if is_unlabelled else []
        labels = set()
        while self.next.kind == "label":
            if (label := self.label()) in labels:
                raise SparseError(f"There is already a block `{label}`.", self.last.span)
            labels.add(label)
            arguments = self.enclosed("(", self.argument) if self.sees("(") else []
            self.expect(":")
            blocks.append(self._block(arguments))
        return blocks

    def _block(self, arguments: list[SsaValue]) -> BasicBlock:
        block = BasicBlock(arguments)
        for argument in arguments:
            self._define([argument])
        while not self.sees("}") and self.next.kind not in ("label", "end"):
            block.operations.append(self.operation())
        return block


def _misspelling_hint(name: str, known: Iterable[str]) -> str:
    """Offers only a very close name, since the operations of one dialect all look alike."""
    return did_you_mean(name[:40], difflib.get_close_matches(name[:40], list(known), 1, 0.9))
