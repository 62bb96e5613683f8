"""Numbers as text. A spelling is either the value itself, or starts with ≈."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

Place = tuple[int, ...]  # the subscripts of an element

_MOST_DIGITS = 6  # a fraction with more significant digits is rounded for a picture
_ROUNDED_DIGITS = 3


def exact(value: Any) -> str:
    """The shortest spelling that reads back as the same value of its type."""
    if isinstance(value, np.bool_ | bool):
        return str(bool(value))
    return _by_parts(value, _in_full)


def number(value: Any) -> str:
    """A spelling that is short enough for a cell. Integers are never rounded."""
    if isinstance(value, np.bool_ | bool):
        return "T" if value else "F"
    text = _by_parts(value, _rounded)
    return text if text == exact(value) else f"≈{text}"


def _by_parts(value: Any, spell: Callable[[Any], str]) -> str:
    if isinstance(value, np.complexfloating | complex):
        imaginary = spell(value.imag)
        return f"{spell(value.real)}{'' if imaginary.startswith('-') else '+'}{imaginary}j"
    return spell(value) if isinstance(value, np.floating | float) else str(value)


def _in_full(value: Any) -> str:
    return _tidied(repr(float(np.format_float_scientific(value))))  # an f32 keeps its few digits


def _rounded(value: Any) -> str:
    """Under a million, it keeps the whole part and a decimal, so that 100.43 is not 100."""
    text, size = _in_full(value), abs(float(value))
    digits = re.sub(r"e.*|\D", "", text).strip("0")
    if len(digits) <= _MOST_DIGITS or text.lstrip("-").isdigit():
        return text
    with_a_decimal = math.floor(math.log10(size)) + 2 if size < 1e6 else 0
    return _tidied(f"{value:.{max(_ROUNDED_DIGITS, with_a_decimal)}g}")


def _tidied(text: str) -> str:
    return re.sub(r"e\+?(-?)0*", r"e\1", text.removesuffix(".0")).replace("inf", "∞")
