"""Reads a whole text, and finds its functions.

What sparsenb does not know is passed over by its brackets. So it costs only the function that
holds it, and a test file's driver does not hide the file's kernels.
"""

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from sparsenb.importer.reading import loop_syntax, tensor_syntax  # noqa: F401  (they add their rows)
from sparsenb.importer.reading.reader import Reader
from sparsenb.importer.reading.scanner import Lexeme
from sparsenb.importer.reading.syntax import SYNTAX
from sparsenb.importer.tree import (
    BasicBlock,
    FunctionType,
    MlirFunction,
    MlirType,
    SsaValue,
    UnsupportedError,
)
from sparsenb.support.errors import SparseError

MAX_MLIR_BYTES = 2**20  # a test file's `CHECK` comments far outweigh its code
_MODULES = ("module", "builtin.module", '"builtin.module"')
_FUNCTIONS = ("func.func", '"func.func"')


def read_module(source: str) -> dict[str, MlirFunction]:
    """The functions that a text defines or declares, by name."""
    if not isinstance(source, str):
        raise SparseError(f"MLIR's source is a string, not {type(source).__name__}.")
    if len(source.encode(errors="replace")) > MAX_MLIR_BYTES:
        raise SparseError(f"The source is longer than the limit of {MAX_MLIR_BYTES // 2**20} MiB.")
    reader = _ModuleReader(source)
    reader.items()
    if reader.next.kind != "end":
        raise reader.expected("`func.func`")
    return reader.functions


class _ModuleReader(Reader):
    def __init__(self, source: str) -> None:
        super().__init__(source, SYNTAX)
        self.functions: dict[str, MlirFunction] = {}
        self.part = 0
        self.defined: set[tuple[str, int]] = set()

    def items(self) -> None:
        """Reads what stands at the top of a text or of a module."""
        while self.next.kind != "end" and not self.sees("}"):
            self._note_part()
            if self.next.kind in ("attribute", "type"):
                self.alias_definition()
            elif self.sees(*_MODULES):
                self.nested(self._module)
            elif self.sees(*_FUNCTIONS):
                self._function()
            elif self.sees("{-#"):
                self.skip_brackets()
            else:
                self._skip_operation()

    def _note_part(self) -> None:
        """Forgets the aliases at a line `// -----`, which parts a test file into several texts."""
        if "// -----" in self.source[self.last.span.end : self.next.span.start]:
            self.part += 1
            self.aliases.clear()

    def _module(self) -> None:
        if is_generic := self.take().kind == "string":
            self.expect("(", ")")
            if self.sees("<"):
                self.skip_brackets()
            self.expect("(")
        elif self.next.kind == "symbol":
            self.take()
        if self.accept("attributes"):
            self.dictionary()
        self.expect("{")
        if self.next.kind == "label":
            self.take()
            self.expect(":")
        self.items()
        self.expect("}")
        if is_generic:
            self.expect(")")
            self._generic_ending()
        self.skip_location()

    def _generic_ending(self) -> dict[str, Any]:
        attributes = self.optional_dictionary()
        self.expect(":", "(", ")", "->", "(", ")")
        return attributes

    def _skip_operation(self) -> None:
        """Passes over something like `memref.global`, as far as the next thing that is known."""
        if self.next.kind not in ("word", "string") or "." not in self.next.text:
            raise self.expected("`func.func`", "Operations must stand inside a function.")
        while self.next.kind != "end" and not self.sees("}", *_MODULES, *_FUNCTIONS):
            if self.next.kind in ("attribute", "type") and self.next.span.column == 1:
                return
            if self.sees("{"):
                self.skip_brackets()
            else:
                self.take()

    def _function(self) -> None:
        self.values = ChainMap()
        keyword = self.take()
        function = self._generic_function(keyword) if keyword.kind == "string" else self._own_form()
        self.skip_location()
        if function.blocks:
            entry = tuple(argument.type for argument in function.blocks[0].arguments)
            if entry != function.type.inputs:
                message = f"The arguments of `@{function.name}` do not match its type."
                raise SparseError(message, function.span)
        elif not function.refusal:
            message = f"`@{function.name}` is only declared: it has no body."
            function.refusal = UnsupportedError(message, function.span)
        self._add(function)

    def _add(self, function: MlirFunction) -> None:
        """Records a function. If another part of the file has its name, the first one keeps it."""
        if (function.name, self.part) in self.defined:
            raise SparseError(f"`@{function.name}` is defined twice.", function.span)
        self.defined.add((function.name, self.part))
        self.functions.setdefault(function.name, function)

    def _own_form(self) -> MlirFunction:
        """Reads `private @name(%x: type {attributes}) -> types attributes {…} {body}`."""
        is_public = not (self.accept("private") or self.accept("nested"))
        self.accept("public")
        name, span = self.symbol(), self.last.span
        parameters = self.enclosed("(", self._parameter)
        results = self._results() if self.accept("->") else []
        if self.accept("attributes"):
            self.dictionary()
        arguments = [value for value, _ in parameters]
        type = FunctionType(tuple(value.type for value in arguments), tuple(results))
        blocks, refusal = self._body(arguments) if self.sees("{") else ([], None)
        attributes = tuple(attributes for _, attributes in parameters)
        return MlirFunction(name, span, type, blocks, is_public, attributes, refusal)

    def _parameter(self) -> tuple[SsaValue, dict[str, Any]]:
        is_named = self.next.kind == "value"
        value = self.argument() if is_named else SsaValue("", self.type(), self.last.span)
        attributes = self.optional_dictionary()
        self.skip_location()
        return value, attributes

    def _results(self) -> list[MlirType]:
        if not self.sees("("):
            return [self.type()]
        return [value.type for value, _ in self.enclosed("(", self._parameter)]

    def _generic_function(self, keyword: Lexeme) -> MlirFunction:
        self.expect("(", ")")
        attributes = {}
        if self.accept("<"):
            attributes = self.dictionary()
            self.expect(">")
        self.expect("(")
        blocks, refusal = self._body(())
        self.expect(")")
        attributes |= self._generic_ending()
        name, type = attributes.get("sym_name"), attributes.get("function_type")
        if not isinstance(name, str) or not isinstance(type, FunctionType):
            raise SparseError("`func.func` needs a `sym_name` and a `function_type`.", keyword.span)
        is_public = attributes.get("sym_visibility", "public") == "public"
        listed = attributes.get("arg_attrs")
        is_valid = isinstance(listed, tuple) and all(isinstance(each, dict) for each in listed)
        extras = listed if listed and is_valid else ()
        return MlirFunction(name, keyword.span, type, blocks, is_public, extras, refusal)

    def _body(
        self, arguments: Sequence[SsaValue]
    ) -> tuple[list[BasicBlock], UnsupportedError | None]:
        """A function's blocks, or else the reason that they cannot be read."""
        start = self.next.span.start
        try:
            return self.region(arguments), None
        except UnsupportedError as refusal:
            self.move_to(start)
            self.skip_brackets()
            return [], refusal
