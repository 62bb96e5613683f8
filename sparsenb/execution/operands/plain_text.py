"""Checks that every line of a text holds just the numbers that it should, with a routine in the IR.

SciPy's reader stops quietly at the first character that it does not expect, and so takes `2,5` or
`2D+5` for 2. It may be given only text that passes this check.

This is matching by parallel bit streams (Cameron and others, 2014). Each class of characters is a
stream with a bit for each place in the text. So are the *markers*, one in each line, which all
move at once. Adding the markers to a class carries each of them past a run of that class:

    text        12 345|7 89|
    digits      11.111.1.11.
    markers     1......1....
    after       ..1.....1...

A marker that meets a fault is dropped, or stays short of its line's end.
"""

from collections.abc import Callable
from functools import cache
from itertools import count

import numpy as np

from sparsenb.compiler.pipeline import compile_routine
from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Function, Value
from sparsenb.ir.numerics.formula import Term
from sparsenb.ir.types import BOOL, INDEX, U8, U64, MemRef, Vector

_WORD = 64  # characters in each step
_MOST_CARRIES = 64
_FAULT = -1


def count_plain_lines(text: bytes, coordinates: int, parts: int, are_floats: bool) -> int:
    """The number of lines, if each has so many coordinates and then parts of a value, or else 0."""
    if not text.endswith(b"\n"):
        return 0
    # The routine takes whole words. Only the lines that end past the last of them are copied.
    length = len(text) // _WORD * _WORD
    rest = text[text.rfind(b"\n", 0, length) + 1 :]
    pieces = memoryview(text)[:length], rest + bytes(-len(rest) % _WORD)
    routine = _compiled(coordinates, parts, are_floats)
    counts = [routine(1, np.frombuffer(piece, np.uint8)) for piece in pieces]
    return 0 if _FAULT in counts else sum(counts)


@cache
def _compiled(coordinates: int, parts: int, are_floats: bool) -> Callable[..., int]:
    return compile_routine(_line_counter(coordinates, parts, are_floats), "none")


def _line_counter(coordinates: int, parts: int, are_floats: bool) -> Function:
    """The IR of `(text) -> count`, for the lines that end within the text, or else `_FAULT`."""
    b = Builder("count_plain_lines")
    text = b.argument(MemRef(U8), "text")
    carries = b.alloc(U64, [_MOST_CARRIES], "carries", zeroed=True)
    b.store(1, carries, 0)  # as if a line had ended just before the text

    def step(at: Value, lines: Value, missed: Value) -> Values:
        word = _Word(b, text, at, carries)
        ends = word.any_of("\n")
        markers = word.past_numbers(word.advanced(ends), coordinates, parts, are_floats)
        return [
            (ends.op("popcount") + Term(b, lines)).value,
            (ends & ~markers | Term(b, missed)).value,
        ]

    zero = b.constant(0, U64)
    lines, missed = b.for_(0, b.dim(text), step, [zero, zero], _WORD, "at")
    return b.finish(b.select(b.op("eq", missed, zero), b.cast(lines, INDEX), _FAULT))


class _Word:
    """One word of every stream. Each shift and each sum keeps a carry of its own for the next."""

    def __init__(self, builder: Builder, text: Value, at: Value, carries: Value) -> None:
        self.builder, self.carries, self.slots = builder, carries, count()
        everyone = builder.constant(True, Vector(BOOL, _WORD))
        loaded = builder.emit("masked_load", [text, everyone, at], [Vector(U8, _WORD)])
        self.codes = Term(builder, loaded.result)
        self.digits = self.stream(self.codes - ord("0") < 10)

    def past_numbers(self, markers: Term, coordinates: int, parts: int, are_floats: bool) -> Term:
        """Moves each marker from the start of its line to the end, if the line is plain."""
        blanks, minus = self.any_of(" \t"), self.any_of("-")
        for column in range(coordinates + parts):
            markers = self.past(markers & blanks if column else markers, blanks)
            if column >= coordinates:
                markers = self.past_one(markers, minus)
            is_float = are_floats and column >= coordinates
            markers = self.past_float(markers) if is_float else self.past_integer(markers)
        return self.past_one(self.past(markers, blanks), self.any_of("\r"))

    def past_integer(self, markers: Term) -> Term:
        return self.past(markers & self.digits, self.digits)

    def past_float(self, markers: Term) -> Term:
        """Moves past a number such as 2, 2.5, .5 or 2.e-5. SciPy itself refuses a point alone."""
        digits, points = self.digits, self.any_of(".")
        markers = self.past(markers & (digits | points), digits)
        markers = self.past(self.past_one(markers, points), digits)
        raised = markers & self.any_of("eE")
        exponents = self.past_one(self.advanced(raised), self.any_of("+-"))
        return (markers ^ raised) | self.past_integer(exponents)

    def past_one(self, markers: Term, characters: Term) -> Term:
        """Moves each marker past one of the characters, if it is on one."""
        found = markers & characters
        return (markers ^ found) | self.advanced(found)

    def past(self, markers: Term, characters: Term) -> Term:
        """Moves each marker past any run of the characters that it is on."""
        slot = next(self.slots)
        total = markers + characters + self.carry(slot)
        self.keep(slot, markers & characters | (markers | characters) & ~total)
        return total & ~characters

    def advanced(self, markers: Term) -> Term:
        slot = next(self.slots)
        moved = markers.op("shl", 1) | self.carry(slot)
        self.keep(slot, markers)
        return moved

    def carry(self, slot: int) -> Term:
        return Term(self.builder, self.builder.load(self.carries, slot))

    def keep(self, slot: int, bits: Term) -> None:
        """Keeps the top bit as the next word's carry."""
        self.builder.store(bits.op("shr", _WORD - 1).value, self.carries, slot)

    def any_of(self, characters: str) -> Term:
        found = [self.codes.equals(ord(character)).value for character in characters]
        return self.stream(Term(self.builder, self.builder.combine("or", found)))

    def stream(self, mask: Term) -> Term:
        return Term(self.builder, self.builder.emit("mask_bits", [mask.value], [U64]).result)
