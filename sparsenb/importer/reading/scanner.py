"""Cuts MLIR's text into tokens, one at a time, since a shape such as `4x?xf32` is no token."""

import re
from collections.abc import Callable
from typing import NamedTuple

from sparsenb.importer.tree import MlirSpan
from sparsenb.support.errors import SparseError
from sparsenb.support.source import MAX_NESTING
from sparsenb.support.stack import recursive

_BLANK = re.compile(r"(?:[\s\ufeff]+|//[^\r\n]*)*+")
_STRING = r'"(?:[^"\\\r\n]|\\.)*+"'
_SUFFIX = r"(?:[0-9]+|[A-Za-z_$.-][\w$.-]*)"
_LEXEME = re.compile(
    rf"""(?P<float>[0-9]+\.[0-9]*(?:[eE][-+]?[0-9]+)?)
       | (?P<integer>0x[0-9A-Fa-f]+|[0-9]+)
       | (?P<word>[A-Za-z_][\w$.]*)
       | (?P<string>{_STRING})
       | (?P<value>%{_SUFFIX})
       | (?P<label>\^{_SUFFIX})
       | (?P<symbol>@(?:[A-Za-z_][\w$.]*|{_STRING}))
       | (?P<attribute>\#{_SUFFIX})
       | (?P<type>!{_SUFFIX})
       | (?P<mark>->|>=|<=|==|\{{-\#|\#-\}}|[^"])
       | (?P<end>\Z)""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_ESCAPES = {"n": "\n", "t": "\t"}
CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">", "{-#": "#-}"}


class Lexeme(NamedTuple):
    kind: str  # the name of a group in `_LEXEME`
    text: str
    span: MlirSpan

    def __str__(self) -> str:
        return "the end of the text" if self.kind == "end" else f"`{self.text[:40]}`"


class Scanner:
    """A place in the text. `next` is the token there, and `last` the one before it."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.depth = 0
        self.move_to(0)
        self.last = self.next

    def move_to(self, place: int) -> None:
        blank = _BLANK.match(self.source, place)
        start = blank.end() if blank else place
        if not (found := _LEXEME.match(self.source, start)):
            raise SparseError("This string is not closed.", MlirSpan(self.source, start, start + 1))
        self.next = Lexeme(str(found.lastgroup), found[0], MlirSpan(self.source, *found.span()))

    def take(self) -> Lexeme:
        self.last = self.next
        self.move_to(self.last.span.end)
        return self.last

    def sees(self, *texts: str) -> bool:
        return self.next.text in texts

    def accept(self, text: str) -> bool:
        """Takes the next token if it is `text`."""
        if text == ">" and self.sees(">="):  # as in `!t = tensor<f32>=`, never a comparison
            return bool(self.accept_pattern(">"))
        return self.next.text == text and bool(self.take())

    def accept_pattern(self, pattern: str) -> str:
        """Takes the characters that match, whatever tokens they would make."""
        if not (found := re.compile(pattern).match(self.source, self.next.span.start)):
            return ""
        self.last = Lexeme("mark", found[0], MlirSpan(self.source, *found.span()))
        self.move_to(found.end())
        return found[0]

    def expect(self, *texts: str) -> None:
        """Takes these tokens, one after another."""
        for text in texts:
            if not self.accept(text):
                raise self.expected(f"`{text}`")

    def expect_kind(self, kind: str, what: str) -> Lexeme:
        if self.next.kind != kind:
            raise self.expected(what)
        return self.take()

    def expected(self, what: str, hint: str = "") -> SparseError:
        return SparseError(f"Expected {what}, but found {self.next}.", self.next.span, hint)

    def since(self, first: Lexeme) -> MlirSpan:
        return MlirSpan(self.source, first.span.start, self.last.span.end)

    def integer(self) -> int:
        sign = -1 if self.accept("-") else 1
        token = self.expect_kind("integer", "an integer")
        if len(token.text) > 40:
            raise SparseError("This integer is too large for any type.", token.span)
        return sign * int(token.text, 16 if "x" in token.text else 10)

    def string(self) -> str:
        return unquoted(self.expect_kind("string", "a string").text)

    def symbol(self) -> str:
        return unquoted(self.expect_kind("symbol", "a name such as `@kernel`").text[1:])

    def separated[T](self, item: Callable[[], T]) -> list[T]:
        """One item or more, with commas between."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed[T](self, opener: str, item: Callable[[], T]) -> list[T]:
        """Any number of items between brackets, with commas between."""
        self.expect(opener)
        closer = CLOSERS[opener]
        items = [] if self.sees(closer) else self.nested(lambda: self.separated(item))
        if not self.accept(closer):
            raise self.expected(f"`,` or `{closer}`")
        return items

    @recursive
    def nested[T](self, read: Callable[[], T]) -> T:
        if self.depth >= MAX_NESTING:
            raise SparseError(f"The text is nested more than {MAX_NESTING} deep.", self.next.span)
        self.depth += 1
        try:
            return read()
        finally:
            self.depth -= 1

    def skip_brackets(self) -> str:
        """Passes from an opening bracket to its closer, and returns the tokens between them."""
        opener, depth = self.take(), 1
        closer, words = CLOSERS[opener.text], []
        while depth := depth + self.sees(opener.text) - self.sees(closer):
            if self.next.kind == "end":
                raise SparseError(f"This {opener} is never closed.", opener.span)
            has_gap = self.next.span.start > self.last.span.end
            words.append(" " * has_gap + self.take().text)
        self.take()
        return "".join(words).strip()


def unquoted(text: str) -> str:
    """A string's characters. Its escapes spell bytes of UTF-8."""
    if not text.startswith('"'):
        return text

    def unescaped(escape: re.Match[bytes]) -> bytes:
        code = escape[1].decode(errors="replace")
        return bytes.fromhex(code) if len(code) == 2 else _ESCAPES.get(code, code).encode()

    quoted = text[1:-1].encode(errors="replace")
    return re.sub(rb"\\([0-9A-Fa-f]{2}|.)", unescaped, quoted).decode(errors="replace")
