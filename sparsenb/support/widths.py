"""Classes of dense widths. A nest is compiled for a class, and runs on any width in it."""

from functools import cache
from typing import NamedTuple

STEP = 4  # widths in a class
PERIOD = 32  # a wide row is some steps of this length, and then a narrow row
WIDEST = 512  # in a longer row, what it costs to find the end does not matter


class Width(NamedTuple):
    """The numbers from `least` to `most`, or with `repeats`, those plus any multiple of PERIOD."""

    least: int
    most: int
    repeats: bool = False

    def __str__(self) -> str:
        narrow = str(self.most) if self.least == self.most else f"{self.least} to {self.most}"
        return f"a multiple of {PERIOD} plus {narrow}" if self.repeats else narrow


def width_class(extent: int) -> Width | None:
    """The class of a width: 1, 2, 3, 4, 5 to 8, 9 to 12 and so on. None if it is 0 or too wide."""
    return _narrow_class(extent) if 0 < extent <= WIDEST else None


@cache
def _narrow_class(extent: int) -> Width:
    if extent <= STEP:
        return Width(extent, extent)
    periods, rest = divmod(extent - STEP - 1, PERIOD)
    least = STEP + 1 + rest // STEP * STEP
    return Width(least, least + STEP - 1, repeats=periods > 0)
