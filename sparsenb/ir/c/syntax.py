"""How C spells types, numbers, names, strings and comments."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from sparsenb.ir.listing import one_line
from sparsenb.ir.opcodes import MATH
from sparsenb.ir.types import MemRef, Scalar, Type

WIDTH = 100  # of a line, where there is a choice

_FLOATS = {"f32": "float", "f64": "double", "c64": "float complex", "c128": "double complex"}
_KEYWORDS = """
    alignas alignof asm auto bool break case char complex const constexpr continue default do
    double else enum extern false float for goto if imaginary inline int linux long nullptr register
    restrict return short signed sizeof static static_assert struct switch thread_local true typedef
    typeof union unix unsigned void volatile while
"""
_OWN_WORDS = """
    I INFINITY NAN NULL MAXFLOAT REQUIRE as_written error free kernel math_errhandling regrouped
    size_t zeros
"""
_CALLED = "|".join([*MATH, "fabs", "fmod", "rint", "creal", "cimag"])
# What a variable must not hide: keywords, the headers' macros, and what the file itself defines.
_RESERVED = re.compile(
    "|".join([*_KEYWORDS.split(), *_OWN_WORDS.split()])
    + rf"|({_CALLED})f?|CMPLX.?|W[A-Z]+|u?int\d+_t"
    + r"|\w+_([iufc]\d+|bool|out|pair|MIN|MAX|ENDIAN)"
    + r"|(M|FP|FD|HUGE|EXIT|MATH|MB|BYTE)_[A-Z\d]\w*|(omp|compute|convert|swap|pair)_\w+"
)


def identifier(name: str) -> str:
    """A name that C takes: `A.pos1` is `A_pos1`, `α` is `alpha`, and `int` is `int_`."""
    plain = "".join(map(_in_ascii, unicodedata.normalize("NFKD", name)))
    plain = plain if plain[:1].isalpha() else f"v{plain}"
    if not _RESERVED.fullmatch(plain):
        return plain
    return f"v_{plain}_" if _RESERVED.fullmatch(f"{plain}_") else f"{plain}_"


def _in_ascii(character: str) -> str:
    if character.isascii():
        return character if character.isalnum() else "_"
    *kind, letter = unicodedata.name(character, "_").lower().split()
    return letter if "greek" in kind else "_"


def suffix(type: Scalar) -> str:
    """The type's part of a helper's name, as in `min_f64`."""
    return type.name.replace("index", "i64")


def type_name(type: Scalar) -> str:
    if type.kind in "iu":
        return f"{type.dtype.name}_t"
    return _FLOATS.get(type.name, "bool")


def declaration(type: Type, name: str) -> str:
    """Declares a variable. An array is a pointer to its first element."""
    return f"{type_name(type.element)} {'*' * isinstance(type, MemRef)}{name}"


def number(value: np.generic) -> str:
    """A constant, which reads back to the same bits."""
    if isinstance(value, np.bool_):
        return str(value).lower()
    if isinstance(value, np.complexfloating):
        return f"CMPLX{'F' * (value.itemsize == 8)}({number(value.real)}, {number(value.imag)})"
    if isinstance(value, np.floating):
        if not np.isfinite(value):
            return "NAN" if np.isnan(value) else f"{'-' * bool(value < 0)}INFINITY"
        return f"{value!s}{'f' * (value.itemsize == 4)}"
    assert isinstance(value, np.integer)
    limits, name = np.iinfo(value.dtype), value.dtype.name.upper()
    if value.itemsize >= 4 and value and value in (limits.min, limits.max):
        return f"{name}_{'MIN' if value < 0 else 'MAX'}"
    return f"{value}{'u' * (value.dtype.kind == 'u' and value.itemsize >= 4)}"


def string(text: str) -> str:
    """A string literal. A `?` is escaped too, since two of them may begin a trigraph."""
    encoded = text.encode(errors="replace")
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in encoded)
    return f'"{"".join(plain)}"'


def comment(lines: Iterable[str]) -> list[str]:
    """A block comment, which no text can end, nest or continue."""
    safe = (re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", one_line(x)) for x in lines)
    return ["/*", *(f" * {line}".rstrip() for line in safe), " */"]


def wrapped(start: str, items: Iterable[str], end: str, indent: int = 0) -> list[str]:
    """A list in parentheses, such as a call, on as few lines as fit after `indent` spaces."""
    items = list(items)
    if indent + len(whole := f"{start}({', '.join(items)}){end}") <= WIDTH:
        return [whole]
    lines = [f"{start}(", "   "]
    for item in items:
        if indent + len(lines[-1]) + len(item) + 3 > WIDTH:
            lines.append("   ")
        lines[-1] += f" {item},"
    return [*lines[:-1], f"{lines[-1].removesuffix(',')}){end}"]
