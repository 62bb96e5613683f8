"""Places in a user's source text."""

from dataclasses import field

from sparsenb.support.records import record

MAX_SOURCE_BYTES = 64 * 1024
MAX_NESTING = 100
MAX_RANK = 12
_EXCERPT_WIDTH = 100


@record
class Span:
    """The characters `source[start:end]`."""

    source: str = field(repr=False)
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.rfind("\n", 0, self.start)

    @property
    def place(self) -> str:
        return f"line {self.line}"

    def through(self, last: Span) -> Span:
        return Span(self.source, self.start, last.end)

    def excerpt(self) -> str:
        """The span's line with carets under it; a long line is cut down to the span's part."""
        line_start = self.source.rfind("\n", 0, self.start) + 1
        first = max(line_start, self.start - _EXCERPT_WIDTH // 2)
        shown = self.source[first : first + _EXCERPT_WIDTH].split("\n")[0].replace("\t", " ")
        column = self.start - first
        carets = "^" * max(1, min(self.end - self.start, len(shown) - column))
        label = f"{self.place}: " + ("…" if first > line_start else "")
        return f"{label}{shown.rstrip()}\n{' ' * (len(label) + column)}{carets}"
