"""A function's text, its syntax tree, and the way from the tree's nodes back to the text."""

import ast
import itertools

from sparsenb.support.errors import SparseError
from sparsenb.support.source import MAX_SOURCE_BYTES, Span


def parse_statements(text: str) -> list[ast.stmt]:
    """The statements of a text, which may be indented."""
    statements = ast.parse(_header(text) + text).body
    if _header(text) and isinstance(header := statements[0], ast.If):
        return header.body + header.orelse + statements[1:]
    return statements


def _header(text: str) -> str:
    """Python parses indented text only under a header, which then counts as a line."""
    code = (line for line in text.split("\n") if line.strip() and line.lstrip()[0] != "#")
    return "if 1:\n" if next(code, "x")[0].isspace() else ""


class Source:
    """Holds one `def`, which `imports` may come before."""

    def __init__(self, text: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        if len(self.text.lstrip("\n").encode(errors="replace")) > MAX_SOURCE_BYTES:
            raise SparseError(f"The source is longer than {MAX_SOURCE_BYTES // 1024} KiB.")
        self._lines = self.text.split("\n")
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self._lines)]
        self._header = _header(self.text)

        statements = self._parse()
        self.imports = [s for s in statements if isinstance(s, ast.Import | ast.ImportFrom)]
        others = [statement for statement in statements if statement not in self.imports]
        if len(others) != 1 or not isinstance(others[0], ast.FunctionDef):
            extra = others[isinstance(others[0], ast.FunctionDef)] if others else None
            raise SparseError(
                "A loop nest is exactly one function, written with `def`.",
                self.span(extra) if extra else None,
            )
        self.definition: ast.FunctionDef = others[0]

    def span(self, node: ast.AST) -> Span:
        place = vars(node)
        start = self._offset(place["lineno"], place["col_offset"])
        return Span(self.text, start, self._offset(place["end_lineno"], place["end_col_offset"]))

    def error(self, node: ast.AST, message: str, hint: str = "") -> SparseError:
        return SparseError(message, self.span(node), hint)

    def _row(self, line_number: int) -> int:
        return max(0, min(line_number - 1 - bool(self._header), len(self._lines) - 1))

    def _offset(self, line_number: int, byte_column: int) -> int:
        row = self._row(line_number)
        line = self._lines[row]
        if line.isascii():
            return self._starts[row] + byte_column
        return self._starts[row] + len(line.encode()[:byte_column].decode(errors="ignore"))

    def _parse(self) -> list[ast.stmt]:
        try:
            # Compiling finds the mistakes that parsing alone lets through. Nothing is run.
            compile(self._header + self.text, "<loops>", "exec", dont_inherit=True)
            return parse_statements(self.text)
        except SyntaxError as error:
            row = self._row(error.lineno or 1)
            start = self._starts[row] + min(max(error.offset or 1, 1) - 1, len(self._lines[row]))
            span = Span(self.text, start, start + 1)
            raise SparseError(f"This is not valid Python: {error.msg}.", span) from None
        except (RecursionError, MemoryError):
            raise SparseError("The source is nested too deeply for Python to parse.") from None
        except ValueError as error:
            raise SparseError(f"This is not valid Python: {error}.") from None
