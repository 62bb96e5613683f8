"""Reads types, attributes and affine maps, and the aliases that stand for them."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sparsenb.importer.reading.literals import Spelling, elements, typed_number
from sparsenb.importer.reading.scanner import Scanner, unquoted
from sparsenb.importer.tree import (
    AffineExpr,
    AffineMap,
    AffineName,
    AffineOperation,
    AffineSet,
    ElementType,
    FunctionType,
    MlirType,
    Opaque,
    ShapedType,
    UnsupportedError,
)
from sparsenb.storage.formats import Format
from sparsenb.storage.spelling import ENCODING, parse_format
from sparsenb.support.errors import SparseError, did_you_mean
from sparsenb.support.operators import OPERATORS
from sparsenb.support.source import MAX_NESTING, MAX_RANK

_SHAPED = ("tensor", "memref", "vector")
_BUILTIN = re.compile(r"[su]?i[0-9]+|index|none|[bt]?f[0-9]+(E\w+)?|complex|tuple")
_UNRANKED = re.compile(r"<\s*[*\[]")  # or a vector whose length is scalable
_NEAREST_KINDS = {
    "batch": "dense",
    "loose_compressed": "compressed",
    r"structured ?\[[0-9, ]*\]": "compressed",
}
_OPERATORS = {"+": "add", "-": "sub", "*": "mul"}
_KEPT_AS_TEXT = ("strided", "loc", "dense_resource", "distinct")


class AttributeReader(Scanner):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.aliases: dict[str, Any] = {}

    def alias_definition(self) -> None:
        """Reads `#name = attribute` or `!name = type`."""
        name = self.take()
        self.expect("=")
        if name.text in self.aliases:
            raise SparseError(f"The alias {name} is defined twice.", name.span)
        self.aliases[name.text] = self.type() if name.kind == "type" else self.attribute()

    def _alias(self) -> Any:
        name = self.take()
        if name.text not in self.aliases:
            hint = did_you_mean(name.text[:40], self.aliases) or "Define it above its first use."
            raise SparseError(f"The alias {name} is not defined.", name.span, hint)
        return self.aliases[name.text]

    def _text_in_angles(self) -> str:
        return self.skip_brackets() if self.sees("<") else ""

    # Types

    def type(self) -> MlirType:
        if self.next.kind == "type" and "." not in self.next.text:
            return self._alias()
        if self.sees(*_SHAPED):
            return self.nested(self._shaped_type)
        if self.sees("("):
            self.function_type()
            return ElementType("function")
        if self.next.kind != "type" and not _BUILTIN.fullmatch(self.next.text):
            raise self.expected("a type")
        name = self.take().text
        if name == "complex":
            self.expect("<")
            name = f"complex<{self.nested(self.type)}>"[:100]
            self.expect(">")
        elif body := self._text_in_angles():
            name = f"{name}<{body}>"
        return ElementType(name)

    def _shaped_type(self) -> MlirType:
        first = self.take()
        if _UNRANKED.match(self.source, self.next.span.start):
            return ElementType(f"{first.text}<{self.skip_brackets()}>")
        self.expect("<")
        shape = []
        while size := self.accept_pattern(r"(\?|[0-9]{1,40})\s*x").rstrip("x").strip():
            shape.append(None if size == "?" else int(size))
        element = ElementType(str(self.type())[:100])
        layouts = self.separated(self.attribute) if self.accept(",") else [None]
        self.expect(">")
        span = self.since(first)
        if len(shape) > MAX_RANK:
            raise SparseError(f"This has {len(shape)} dimensions; the limit is {MAX_RANK}.", span)
        if max(filter(None, shape), default=0) >= 2**62:
            raise SparseError("This shape is too large for any array.", span)
        layout = layouts[0]
        if isinstance(layout, Format) and layout.rank != len(shape):
            message = f"The encoding is for rank {layout.rank}, but this has rank {len(shape)}."
            raise SparseError(message, span)
        if not isinstance(layout, Format | Opaque | None):
            layout = Opaque("layout", repr(layout) if isinstance(layout, AffineMap) else "")
        return ShapedType(first.text, tuple(shape), element, layout)

    def types(self) -> list[MlirType]:
        return self.separated(self.type)

    def result_types(self) -> list[MlirType]:
        """What follows an arrow: one type, or any number in parentheses."""
        return self.enclosed("(", self.type) if self.sees("(") else [self.type()]

    def arrow_types(self) -> list[MlirType]:
        """An arrow and its types, if there is one."""
        return self.result_types() if self.accept("->") else []

    def function_type(self) -> FunctionType:
        inputs = self.enclosed("(", self.type)
        self.expect("->")
        return FunctionType(tuple(inputs), tuple(self.result_types()))

    # Attributes

    def attribute(self) -> Any:
        token = self.next
        match token.kind, token.text:
            case "attribute", name:
                return self._dialect_attribute() if "." in name else self._alias()
            case "string", _:
                text = self.string()
                if self.accept(":"):
                    self.type()
                return text
            case "symbol", _:
                return self.symbol()
            case ("integer" | "float", _) | (_, "-"):
                number = self._number()
                type = self.type() if self.accept(":") else None
                return typed_number(number, type)
            case _, "true" | "false" | "unit":
                return self.take().text != "false"
            case _, "[":
                return tuple(self.enclosed("[", self.attribute))
            case _, "{":
                return self.dictionary()
            case _, "(":
                return self.function_type()
            case _, "affine_map":
                return self._affine_map()
            case _, "affine_set":
                return self._affine_set()
            case _, "array":
                return self._array()
            case _, "dense" | "sparse":
                return self._elements()
            case _, name if name in _KEPT_AS_TEXT:
                self.take()
                return Opaque(name, self.skip_brackets() if self.sees("<", "(", "[") else "")
            case kind, name if kind == "type" or name in _SHAPED or _BUILTIN.fullmatch(name):
                return self.type()
        raise self.expected("an attribute")

    def dictionary(self) -> dict[str, Any]:
        """Reads `{name = value, flag}`."""

        def entry() -> tuple[str, Any]:
            if self.next.kind not in ("word", "string"):
                raise self.expected("an attribute's name")
            name = unquoted(self.take().text)
            return name, self.attribute() if self.accept("=") else True

        return dict(self.enclosed("{", entry))

    def optional_dictionary(self) -> dict[str, Any]:
        return self.dictionary() if self.sees("{") else {}

    def skip_location(self) -> None:
        if self.sees("loc"):
            self.attribute()

    def _dialect_attribute(self) -> Format | Opaque:
        name = self.take()
        body = self._text_in_angles()
        if name.text != ENCODING:
            return Opaque(name.text, body)
        try:
            return parse_format(f"{ENCODING}<{body}>")
        except SparseError as error:
            refusal = UnsupportedError(error.message, name.span, error.hint)
            return Opaque(name.text, body, refusal, _nearest_format(body))

    def _array(self) -> tuple[Any, ...]:
        """Reads `array<i32: 1, 2>`, as plain numbers."""
        self.expect("array", "<")
        type = self.type()
        numbers = self.separated(self._number) if self.accept(":") else []
        self.expect(">")
        return tuple(typed_number(number, type).value for number in numbers)

    def _number(self) -> Spelling:
        first = self.next
        if self.sees("true", "false"):
            return Spelling(str(int(self.take().text == "true")), first.span)
        sign = "-" * self.accept("-")
        if self.next.kind not in ("integer", "float"):
            raise self.expected("a number")
        return Spelling(sign + self.take().text, self.since(first))

    def _elements(self) -> Any:
        first = self.take()
        self.expect("<")
        parts = [] if self.sees(">") else self.separated(self._literal)
        self.expect(">", ":")
        return elements(first.text, parts, self.type(), first.span)

    def _literal(self) -> Any:
        """A number, a pair that is a complex number, a list, or a string of hexadecimal bytes."""
        if self.sees("["):
            return self.enclosed("[", self._literal)
        if self.sees("("):
            return tuple(self.enclosed("(", self._number))
        return self.string() if self.next.kind == "string" else self._number()

    # Affine maps

    def _affine_map(self) -> AffineMap:
        dimensions, symbols, name = self._affine_names()
        self.expect("->")
        results = self.enclosed("(", lambda: self.affine_expression(name))
        self.expect(">")
        return AffineMap(dimensions, symbols, tuple(results))

    def _affine_set(self) -> AffineSet:
        dimensions, symbols, name = self._affine_names()

        def constraint() -> tuple[AffineExpr, bool]:
            left = self.affine_expression(name)
            if not self.sees(">=", "<=", "=="):
                raise self.expected("`>=`, `<=` or `==`")
            relation, right = self.take().text, self.affine_expression(name)
            greater, less = (right, left) if relation == "<=" else (left, right)
            return _combined("-", greater, less), relation == "=="

        self.expect(":")
        constraints = self.enclosed("(", constraint)
        self.expect(">")
        results, are_exact = zip(*constraints) if constraints else ((), ())
        return AffineSet(dimensions, symbols, results, are_exact)

    def _affine_names(self) -> tuple[tuple[str, ...], tuple[str, ...], Callable[[], AffineExpr]]:
        """Reads as far as `(i, j)[n]`. Returns those names, and a reader of their uses."""

        def declared(opener: str) -> tuple[str, ...]:
            return tuple(self.enclosed(opener, lambda: self.expect_kind("word", "a name").text))

        def use() -> AffineExpr:
            if self.next.text not in known:
                raise self.expected("a number, or one of the map's dimensions and symbols")
            return known[self.take().text]

        first = self.take()
        self.expect("<")
        dimensions = declared("(")
        symbols = declared("[") if self.sees("[") else ()
        known = {name: AffineName(n) for n, name in enumerate(dimensions)}
        known |= {name: AffineName(n, is_symbol=True) for n, name in enumerate(symbols)}
        if len(known) < len(dimensions + symbols):
            raise SparseError("This map declares a name twice.", self.since(first))
        return dimensions, symbols, use

    def affine_expression(self, name: Callable[[], AffineExpr]) -> AffineExpr:
        """Reads a sum of products. `name` reads whatever is neither a number nor an operator."""
        first, operators = self.next, 0

        def combined(operator: str, left: AffineExpr, right: AffineExpr) -> AffineExpr:
            nonlocal operators
            if (operators := operators + 1) > MAX_NESTING:
                message = f"This affine expression has more than {MAX_NESTING} operators."
                raise SparseError(message, self.since(first))
            return _combined(operator, left, right)

        def total() -> AffineExpr:
            left = product()
            while self.sees("+", "-"):
                left = combined(self.take().text, left, product())
            return left

        def product() -> AffineExpr:
            left = factor()
            while self.sees("*", "floordiv", "ceildiv", "mod"):
                left = combined(self.take().text, left, factor())
            return left

        def factor() -> AffineExpr:
            if self.accept("-"):
                return combined("*", self.nested(factor), -1)
            if self.accept("("):
                inner = self.nested(total)
                self.expect(")")
                return inner
            if self.next.kind != "integer":
                return name()
            if (number := self.integer()) >= 2**63:
                raise SparseError("This number does not fit in an index.", self.last.span)
            return number

        return total()


def _nearest_format(encoding: str) -> Format | None:
    """The format with `dense` or `compressed` in place of the kinds of level that only MLIR has.

    A slice is a tensor of its own, so where it lies in its parent does not matter.
    """
    encoding = re.sub(r": ?#sparse_tensor ?< ?slice ?\([0-9?, ]*\) ?>", "", encoding)
    for kind, nearest in _NEAREST_KINDS.items():
        encoding = re.sub(rf": ?{kind}", f": {nearest}", encoding)
    with suppress(SparseError):
        return parse_format(f"{ENCODING}<{encoding}>")
    return None


def _combined(sign: str, left: AffineExpr, right: AffineExpr) -> AffineExpr:
    """An operation as it was spelled, in its simplest form. `a + b * -1` is `a - b`."""
    operator = _OPERATORS.get(sign, sign)
    match sign, left, right:
        case "ceildiv", _, _:
            return _combined("-", 0, _combined("floordiv", _combined("-", 0, left), right))
        case "+" | "-" | "*", int(), int():
            if abs(folded := OPERATORS[operator].function(left, right, dtype=object)) < 2**63:
                return folded
        case "+", _, AffineOperation("mul", negated, -1):
            return _combined("-", left, negated)
        case "+", _, int(number) if number < 0:
            return _combined("-", left, -number)
    return AffineOperation(operator, left, right)
