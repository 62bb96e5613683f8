"""Printed IR, in which each line knows the operation that it shows."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparsenb.ir.core import Op
from sparsenb.support.records import record


@record
class Line:
    """One printed line. `text` includes its indentation, which is `depth` steps.

    In pseudocode, `chore` names the housekeeping that the line is part of, so that a view can
    fold a run of such lines away, and `inlined` holds the other operations that it writes out.
    """

    text: str
    op: Op | None = None
    depth: int = 0
    chore: str = ""
    inlined: tuple[Op, ...] = ()

    @property
    def code(self) -> str:
        return self.text.lstrip()


@record
class Listing:
    lines: tuple[Line, ...]

    @property
    def text(self) -> str:
        return "".join(f"{line.text}\n" for line in self.lines)

    def __str__(self) -> str:
        return self.text


class ListingWriter:
    """Collects indented lines."""

    indent = "  "

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.depth = 0

    def line(
        self, code: str, op: Op | None = None, chore: str = "", inlined: tuple[Op, ...] = ()
    ) -> None:
        self.lines.append(Line(self.indent * self.depth + code, op, self.depth, chore, inlined))

    @contextmanager
    def indented(self, steps: int = 1) -> Iterator[None]:
        self.depth += steps
        yield
        self.depth -= steps


def one_line(text: str) -> str:
    """Users' text, made unable to leave the line or comment that it is put in."""
    return "".join(character if character.isprintable() else " " for character in text)
