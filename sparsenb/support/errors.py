"""The errors that a user's mistake raises."""

import difflib
from collections.abc import Iterable
from typing import Any

from sparsenb.support.source import Span


class SparseError(ValueError):
    """Says what is wrong, where, and what to write instead."""

    def __init__(self, message: str, span: Span | None = None, hint: str = "") -> None:
        super().__init__(message, span, hint)
        self.message = message
        self.span = span
        self.hint = hint

    def __str__(self) -> str:
        parts = [self.message, self.span.excerpt() if self.span else "", self.hint]
        return "\n".join(part for part in parts if part)

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback through the library."""
        return f"{type(self).__name__}: {self}".split("\n")


class SubscriptError(SparseError, IndexError):
    """A subscript falls outside its array."""


class StraySubscript(SubscriptError):
    """Compiled code computed a subscript outside its array. The executor then says where.

    `found` is that subscript's node, its value, and the values of its first indices.
    """

    found: tuple[Any, ...] = ()


class TooLargeError(SparseError, MemoryError):
    """An array would not fit in memory."""


class CorruptOperand(Exception):
    """Compiled code met a bad position or coordinate. The executor then finds out which."""


class ProductOutOfRange(Exception):
    """A regrouped product overflowed or underflowed. The executor then computes it as written."""


class NotFormed(Exception):
    """A nest needs the tensor that this names: a temporary, or an operand's sorted copy.

    The executor forms it, and starts again.
    """


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A hint that offers close spellings, or nothing if there are none."""
    choices = list(choices)
    other_case = [choice for choice in choices if choice.lower() == word.lower()]
    close = dict.fromkeys(other_case + difflib.get_close_matches(word, choices))
    return f"Did you mean {' or '.join(f'`{choice}`' for choice in close)}?" if close else ""
