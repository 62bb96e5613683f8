"""Cuts a source into logical lines, and a line into tokens."""

import re
import unicodedata
from collections.abc import Iterator

from sparsenb.storage.spelling import ENCODING
from sparsenb.support.errors import SparseError
from sparsenb.support.records import record
from sparsenb.support.source import Span

# What may stand between two tokens, besides spaces.
IGNORED = re.compile(r"#[^\r\n]*|\\(?=[ \t]*[\r\n])")
# Code, and then a comment. A format that follows a colon may be MLIR's, which starts with `#` too.
_LINE = re.compile(rf"((?::[ \t]*{re.escape(ENCODING)}|[^#\r\n])*+)[^\r\n]*")


def logical_lines(source: str) -> Iterator[Span]:
    """Joins the lines that go on inside brackets or after a backslash.

    A bracket that is never closed joins nothing, so its error shows on its own line.
    """
    pending: list[Span] = []
    depth = 0
    for line in _physical_lines(source):
        pending.append(line)
        depth += sum(map(line.text.count, "([{")) - sum(map(line.text.count, ")]}"))
        if depth <= 0 and not line.text.endswith("\\"):
            yield pending[0].through(line)
            pending, depth = [], 0
    yield from pending


def _physical_lines(source: str) -> Iterator[Span]:
    """Each line that has something before its comment, without the space around it."""
    for line in _LINE.finditer(source):
        if code := line[1].lstrip("\ufeff").strip():
            start = line.start() + line[1].index(code[0])
            yield Span(source, start, start + len(code))


_TOKEN = re.compile(
    r"""(?P<space>\s+)
      | (?P<number>([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?(j(?!\w))?)
      | (?P<name>[^\W\d]\w*)
      | (?P<symbol>\*\*|//|[-+*|&<>=!]=|[-+*/%&|^~<>=()\[\],])""",
    re.VERBOSE,
)
_INSTEAD = {
    "@": "Write a matrix product with indices, as in `C(i,j) = A(i,k) * B(k,j)`.",
    ";": "Put each statement on a line of its own.",
    "!": "Write `~` for not.",
    "'": "Transpose by swapping the indices, as in `A(j,i)`.",
    ".": "Functions take no prefix, and `A(j,i)` is a transpose.",
    ":": "Use an index in place of a slice. A declaration stands alone, as in `A: csr`.",
    "−": "Write `-`.",
    "×": "Write `*`.",
    "·": "Write `*`.",
    "²": "Write `**2`.",
}


@record
class Token:
    kind: str  # number, name, symbol or end
    text: str
    span: Span

    def __str__(self) -> str:
        return "the end of the line" if self.kind == "end" else f"`{self.text[:40]}`"


def tokenize(line: Span) -> list[Token]:
    """The line's tokens, and then an `end` token."""
    tokens, place = [], line.start
    while place < line.end:
        window = line.source, place, line.end
        match = _TOKEN.match(*window) or IGNORED.match(*window)
        if not match:
            raise _stray_character(line.source, place)
        span = Span(line.source, *match.span())
        if match.lastgroup == "name":
            tokens.append(Token("name", identifier(span), span))
        elif match.lastgroup in ("number", "symbol"):
            tokens.append(Token(match.lastgroup, span.text, span))
        place = match.end()
    return [*tokens, Token("end", "", Span(line.source, line.end, line.end + 1))]


def identifier(span: Span) -> str:
    """The name at a span, normalised as in Python, so that a keyword `µ=` finds its input."""
    if not span.text.isidentifier():
        offset = next(n for n, c in enumerate(span.text) if not ("_" * bool(n) + c).isidentifier())
        raise _stray_character(span.source, span.start + offset)
    return unicodedata.normalize("NFKC", span.text)


def _stray_character(source: str, place: int) -> SparseError:
    message = f"The character {source[place]!r} has no meaning here."
    return SparseError(message, Span(source, place, place + 1), _INSTEAD.get(source[place], ""))
