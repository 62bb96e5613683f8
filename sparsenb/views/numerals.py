"""Spells numbers, times and array elements as text."""

import math
import re
from collections.abc import Callable, Sequence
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
    """A spelling that is short enough for a cell. If rounded, it starts with ≈. No integer is."""
    if isinstance(value, np.bool_ | bool):
        return "T" if value else "F"
    text = _by_parts(value, _rounded)
    return text if text == exact(value) else f"≈{text}"


def six_digits(value: Any) -> str:
    """A value to six significant digits, or with all those before the point."""
    if isinstance(value, np.floating) and 1e6 <= abs(float(value)) < 1e15:
        return f"{value:.0f}"
    return f"{value:.6g}" if isinstance(value, np.inexact) else str(value)


def duration(seconds: float) -> str:
    """A time in a fitting unit, such as "1.2 ms", or "120 µs"."""
    units = ("s", 1), ("ms", 1e3), ("µs", 1e6)
    unit, scale = next((u for u in units if seconds * u[1] >= 0.9995), units[-1])
    amount = seconds * scale
    return f"{amount:.{int(amount < 9.95)}f} {unit}"


def percent(share: float) -> str:
    """A share, which is "0%" or "100%" only if it is exactly so."""
    text = f"{share:.0%}"
    return text if share in (0, 1) else {"0%": "under 1%", "100%": "over 99%"}.get(text, text)


def operation(operator: str, *operands: str) -> str:
    """An operation on numbers that are already spelled, such as "3 * (-2)" or "max(-1, 0)"."""
    if operator.isidentifier():
        return f"{operator}({', '.join(operands)})"
    terms = [f"({text})" if re.search(r"^≈?-|j$", text) else text for text in operands]
    return f" {operator} ".join(terms) if terms[1:] else operator + terms[0]


def roughly(count: float) -> str:
    """An estimate to two significant digits, such as "12,000" or "2.5 billion"."""
    rounded = float(f"{count:.2g}")
    if rounded >= 1e15:
        return _tidied(f"{rounded:.1e}")
    for word, unit in ("trillion", 1e12), ("billion", 1e9), ("million", 1e6):
        if rounded >= unit:
            return f"{rounded / unit:g} {word}"
    return f"{rounded:,g}"


def element_name(array: str, subscripts: Sequence[Any]) -> str:
    """An array's element, such as "A[2, 3]". A scalar has only its name."""
    return f"{array}[{', '.join(map(str, subscripts))}]" if subscripts else array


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
