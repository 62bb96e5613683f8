"""Compiler text with light highlighting: operations in colour, types and comments in grey."""

from collections.abc import Iterable
from itertools import groupby, islice

from markupsafe import Markup, escape
from pygments import token
from pygments.lexer import Lexer, RegexLexer
from pygments.lexers.asm import GasLexer, LlvmLexer
from pygments.lexers.python import PythonLexer


class _MlirLexer(RegexLexer):
    tokens = {
        "root": [
            (r"//.*", token.Comment),
            (r'"(\\.|[^"\\])*"', token.String),
            (r"[%@#][\w.$#]+", token.Name),
            (r"\^\w+", token.Name.Label),
            (r"(memref|vector|tensor|complex)<.*?>+|\b(index|[if]\d+)\b", token.Keyword.Type),
            (r"\w+\.[\w.]+(?<!\d)|\breturn\b", token.Keyword),
            (r"\w+|\s+|.", token.Text),
        ]
    }


_LEXERS = {"pseudocode": PythonLexer, "llvm": LlvmLexer, "assembly": GasLexer}
# The shortest tags there are, since a listing has thousands.
_TAGS = {
    token.Keyword.Type: "i",
    token.Comment: "i",
    token.Keyword: "b",
    token.Name.Function: "b",
    token.Name.Label: "u",
    token.String: "u",
}
REMOVED = "snb-bad"  # marks a line that is shown, but is no part of the text
_MOST_HIGHLIGHTED = 1500  # lines
_PAGE = 250  # lines


def listing(lines: Iterable[tuple[str, str]], stage: str = "mlir") -> Markup:
    """All of the lines, each with the class that marks it, if any.

    The element's text is exactly the lines that are not `REMOVED`, so any copy of it is valid.
    Past the first lines, there is no highlighting, and there are pages that a browser lays out
    only when they come into sight.
    """
    lexer, rest = _LEXERS.get(stage, _MlirLexer)(), iter(lines)
    parts = [_rows([text], mark, lexer) for text, mark in islice(rest, _MOST_HIGHLIGHTED)]
    while page := list(islice(rest, _PAGE)):
        runs = groupby(page, key=lambda line: line[1])
        rows = "".join(_rows([text for text, _ in run], mark) for mark, run in runs)
        parts.append(f'<span class="snb-page" style="--lines:{len(page)}">{rows}</span>')
    return Markup(f'<pre class="snb-listing" tabindex="0">{"".join(parts)}</pre>')


def _rows(texts: list[str], mark: str, lexer: Lexer | None = None) -> str:
    """One element for consecutive lines that have the same mark."""
    text = "\n".join(texts)
    if mark == REMOVED:
        return f'<span class="{mark}" data-removed="{escape(text)}"></span>'
    classes = f' class="{mark}"' if mark else ""
    return f"<span{classes}>{_line(text, lexer) if lexer else escape(text)}\n</span>"


def _line(text: str, lexer: Lexer) -> str:
    parts = []
    for _, kind, word in lexer.get_tokens_unprocessed(text + "\n"):
        tag = next((tag for parent, tag in _TAGS.items() if kind in parent), None)
        safe = escape(word.rstrip("\n"))
        parts.append(f"<{tag}>{safe}</{tag}>" if tag else safe)
    return "".join(parts)
