"""Checks that every line of a text holds just the numbers that it should, 64 characters at a time.

SciPy's reader stops quietly at the first character that it does not expect, and so takes `2,5` or
`2D+5` for 2. It may be given only text that passes this check.

This is matching by parallel bit streams (Cameron and others, 2014). Each class of characters is a
stream with a bit for each place in the text. So are the *markers*, one in each line, which all
move at once. Adding the markers to a class carries each of them past a run of that class:

    text        12 345|7 89|
    digits      11.111.1.11.
    markers     1......1....
    after       ..1.....1...
"""

from functools import reduce

import numpy as np

Bits = np.ndarray  # of u64, with the text's first place in the lowest bit


def count_plain_lines(text: bytes, coordinates: int, parts: int, are_floats: bool) -> int:
    """The number of lines, if each has so many coordinates and then parts of a value, or else 0.

    A marker that meets a fault is dropped, or stays short of its line's end. One that would cross
    a whole word is dropped too, which errs on the safe side.
    """
    codes = np.frombuffer(text, np.uint8)
    nothing = np.zeros(len(text) // 64 + 1, "<u8")

    def stream(found: np.ndarray) -> Bits:
        bits, packed = nothing.copy(), np.packbits(found, bitorder="little")
        bits.view(np.uint8)[: len(packed)] = packed
        return bits

    def any_of(characters: bytes) -> Bits:
        streams = [stream(codes == code) for code in characters if code in text]
        return reduce(np.bitwise_or, streams or [nothing])

    digits, blanks, ends = stream(codes - ord("0") < 10), any_of(b" \t"), any_of(b"\n")
    minus = any_of(b"-")
    starts = _advanced(ends)
    starts[0] |= 1
    markers = _past(starts, blanks)
    for column in range(coordinates + parts):
        if column:
            markers = _past(markers & blanks, blanks)
        if column >= coordinates:
            markers = _past_one(markers, minus)
        if column < coordinates or not are_floats:
            markers = _past(markers & digits, digits)
        else:
            markers = _past_float(
                markers, digits, any_of(b"."), any_of(b"eE"), minus | any_of(b"+")
            )
    markers = _past_one(_past(markers, blanks), any_of(b"\r"))
    is_plain = text.endswith(b"\n") and np.array_equal(markers & ends, ends)
    return int(np.bitwise_count(ends).sum()) if is_plain else 0


def _past_float(markers: Bits, digits: Bits, points: Bits, exponents: Bits, signs: Bits) -> Bits:
    """Moves past a number such as 2, 2.5, .5 or 2.e-5. SciPy itself refuses a point alone."""
    markers = _past(_past_one(_past(markers & (digits | points), digits), points), digits)
    raised = markers & exponents
    return (markers ^ raised) | _past(_past_one(_advanced(raised), signs) & digits, digits)


def _advanced(markers: Bits) -> Bits:
    moved = markers << 1
    moved[1:] |= markers[:-1] >> 63
    return moved


def _past_one(markers: Bits, characters: Bits) -> Bits:
    """Moves each marker past one of the characters, if it is on one."""
    found = markers & characters
    return (markers ^ found) | _advanced(found)


def _past(markers: Bits, characters: Bits) -> Bits:
    """Moves each marker past any run of the characters that it is on."""
    total = markers + characters
    total[1:] += total[:-1] < characters[:-1]  # the carries between words
    return total & ~characters
