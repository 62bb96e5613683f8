"""Finds a function's text, parses it, and maps the syntax tree's nodes back to the text."""

import ast
import dis
import inspect
import itertools
import linecache
import re
import tokenize
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, combinations, islice
from types import CodeType, FunctionType
from typing import Any

from sparsenb.support.errors import SparseError
from sparsenb.support.source import MAX_SOURCE_BYTES, Span

_MOST_TRIES = 64  # a loop nest calls on only two modules, so more would be refused anyway


def parse_statements(text: str) -> list[ast.stmt]:
    """The statements of a text, which may be indented."""
    statements = ast.parse(_header(text) + text).body
    if _header(text) and isinstance(header := statements[0], ast.If):
        return header.body + header.orelse + statements[1:]
    return statements


def _header(text: str) -> str:
    """The line "if 1:" if the text is indented, since Python parses that only under a header."""
    code = (line for line in text.split("\n") if line.strip() and line.lstrip()[0] != "#")
    return "if 1:\n" if next(code, "x")[0].isspace() else ""


class FunctionSource:
    """The text and syntax tree of one `def`, and of any imports before it."""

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
        except RecursionError, MemoryError:
            raise SparseError("The source is nested too deeply for Python to parse.") from None
        except ValueError as error:
            raise SparseError(f"This is not valid Python: {error}.") from None


def text_of(function: FunctionType) -> str:
    """The function's lines, after enough empty ones that errors give its file's line numbers.

    Python keeps only a file's name and a line's number, and the file may have been edited since. So
    a text is accepted only if it compiles to the function's own instructions.
    """
    code = function.__code__
    for line in _likely_lines(code):
        # After an edit, there may be anything at that line, or nothing.
        with suppress(OSError, IndexError, SyntaxError, ValueError, tokenize.TokenError):
            lines, first = inspect.getsourcelines(code.replace(co_firstlineno=line))
            text = "\n" * (first - 1) + "".join(lines)
            if _is_text_of(code, text):
                return text
    if linecache.getlines(code.co_filename):
        raise SparseError(
            f"The text in `{code.co_filename}` is not what `{code.co_name}` was compiled from.",
            hint="If the file was edited, reload it. Or pass the function's source as a string.",
        )
    raise SparseError(
        f"Python has not kept the source of `{function.__name__}`.",
        hint="Pass its source as a string, or define it in a file or a notebook.",
    )


def _likely_lines(code: CodeType) -> Iterator[int]:
    """Where the function began, and then wherever an edit may have moved it."""
    yield code.co_firstlineno
    start = re.compile(rf"\s*def\s+{re.escape(code.co_name)}\b")
    lines = linecache.getlines(code.co_filename)
    yield from (number for number, line in enumerate(lines, 1) if start.match(line))


def _is_text_of(code: CodeType, text: str) -> bool:
    match parse_statements(text):
        case [ast.FunctionDef() | ast.AsyncFunctionDef() as node] if node.name == code.co_name:
            if any(isinstance(part, ast.Assert) for part in ast.walk(node)):
                return True  # pytest rewrites assertions, and the syntax check will refuse them
            versions = (_compiled(node, code.co_freevars, names) for names in _imports(node))
            return _behaviour(code) in map(_behaviour, versions)
    return False


def _imports(definition: ast.stmt) -> Iterator[Sequence[str]]:
    """Each set of names that its file may have imported: `m.f(x)` compiles otherwise if `m` was."""
    callees = (node.func for node in ast.walk(definition) if isinstance(node, ast.Call))
    values = (callee.value for callee in callees if isinstance(callee, ast.Attribute))
    owners = {value.id for value in values if isinstance(value, ast.Name)}
    subsets = (combinations(sorted(owners), count) for count in range(len(owners), -1, -1))
    return islice(chain.from_iterable(subsets), _MOST_TRIES)


def _compiled(
    definition: ast.FunctionDef | ast.AsyncFunctionDef,
    enclosed: Sequence[str],
    imported: Sequence[str],
) -> CodeType:
    """The definition's code, inside a function that has the variables `enclosed`. Nothing runs."""
    imports = "".join(f"import {name}\n" for name in imported)
    own_name = "pass" if definition.name in enclosed else f"global {definition.name}"
    module: Any = ast.parse(f"{imports}def _({', '.join(enclosed)}): {own_name}")
    module.body[-1].body.append(definition)
    module.body[-1].name = "<enclosing>"
    code = compile(module, "<loops>", "exec", dont_inherit=True)
    while code.co_name != definition.name:
        *_, code = filter(inspect.iscode, code.co_consts)  # a lambda in a default comes earlier
    return code


def _behaviour(code: CodeType) -> tuple[Any, ...]:
    """The code's parameters and instructions. `repr` tells 1 from 1.0, and 0.0 from -0.0."""
    steps = [
        (step.opname, step.argval.co_name if inspect.iscode(step.argval) else repr(step.argval))
        for step in dis.get_instructions(code)
    ]
    return inspect.getargs(code), code.co_argcount, steps
