"""Long tables through `scipy.io`, which parses and prints numbers in C++, on threads.

It sees only a table, under a header that is made up for it. Whatever is odd or wrong in a file is
left to our own reader, so the values and the errors are the same either way.
"""

import io
import re
from collections.abc import Buffer, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import IO

import numpy as np
import scipy  # which loads `scipy.io` only once it is used
from scipy import sparse

LEAST_ENTRIES = 20_000  # fewer take less time than getting ready for this way does
_RUN = 2**18  # bytes, whose check stays in the cache
_HEADER = re.compile(r"(%.*\n)+.*\n")  # the banner, comments and sizes
_FIELDS = {"b": "integer", "i": "integer", "u": "unsigned-integer", "f": "real", "c": "complex"}
_WIDEST = {"b": "i8", "i": "i8", "u": "u8", "f": "f8", "c": "c16"}

# From some text, the numbers of coordinates and of a value's parts, and whether those are floats:
# how many lines there are, or 0 unless each holds just those numbers.
CountLines = Callable[[bytes, int, int, bool], int]


def parse(
    runs: Callable[[], Iterable[bytes]],
    shape: tuple[int, ...],
    dtype: np.dtype | None,
    count: int,
    count_lines: CountLines,
) -> tuple[list[np.ndarray], np.ndarray] | None:
    """A table's coordinates from 0, and its values in a type of 64-bit parts.

    It is None unless the table is plain, has `count` entries, and counts from 1 within the shape.
    A table of values alone has no shape. Each call of `runs` starts at the table's first line.
    """
    field = "pattern" if dtype is None else _FIELDS[dtype.kind]
    layout, sizes = ("coordinate", (*shape, count)) if shape else ("array", (count, 1))
    header = f"%%MatrixMarket matrix {layout} {field} general\n{' '.join(map(str, sizes))}\n"
    text, found = _PlainText(header, runs(), len(shape), field, count_lines), None
    with suppress(ValueError, OverflowError):
        found = scipy.io.mmread(io.BufferedReader(text, 2**16), spmatrix=False)
    if text.interruption:
        raise text.interruption
    if found is None or not text.is_plain or text.count != count:
        return None
    if shape:
        return list(found.coords), found.data
    values = found.reshape(-1)
    # SciPy adds each value of a dense table to a zero, and so loses the sign of -0.
    if values.dtype.kind in "fc" and not (parts := values.view(np.float64)).all():
        np.copysign(parts, 0.5 - np.concatenate([*map(_minus_signs, runs())]), out=parts)
    return [], values


def runs_of_lines(file: IO[bytes], start: int, is_ended: bool) -> Iterator[bytes]:
    """The file from `start`, in runs of whole lines. Its end is tidied, unless it `is_ended`."""
    file.seek(start)
    run = file.read(_RUN) + file.readline(_RUN)
    while following := file.read(_RUN):
        yield run
        run = following + file.readline(_RUN)
    yield run if is_ended else run.rstrip() + b"\n"


class _PlainText(io.RawIOBase):
    """The bytes of a header and then of some runs of lines, for as long as those are plain.

    SciPy's threads parse one run while the next is checked here.
    """

    def __init__(
        self, header: str, runs: Iterable[bytes], rank: int, field: str, count_lines: CountLines
    ) -> None:
        self.count_lines = count_lines
        self.count = 0  # of the lines
        self.is_plain = False  # known only at the end
        self.interruption: BaseException | None = None
        self._unread = memoryview(header.encode())
        self._runs = self._checked(runs, rank, field)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        try:
            self._unread = self._unread or memoryview(next(self._runs, b""))
        except BaseException as error:  # it waits until SciPy's threads have stopped
            self.interruption = error
        size = min(len(target := memoryview(buffer)), len(self._unread))
        target[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def _checked(self, runs: Iterable[bytes], rank: int, field: str) -> Iterator[bytes]:
        parts, are_floats = {"pattern": 0, "complex": 2}.get(field, 1), field in ("real", "complex")
        for run in runs:
            if not (lines := self.count_lines(run, rank, parts, are_floats)):
                return
            self.count += lines
            yield run
        self.is_plain = True


def _minus_signs(text: bytes) -> np.ndarray:
    """For each number, whether it starts with a minus."""
    codes = np.frombuffer(b" " + text, np.uint8)
    is_blank = codes <= ord(" ")
    return codes[1:][is_blank[:-1] & ~is_blank[1:]] == ord("-")


def write(file: IO[str], coordinates: Sequence[np.ndarray], values: np.ndarray) -> None:
    """Writes the lines of a table with two coordinates or none. Floats are exact."""
    kind = values.dtype.kind
    values = values.astype(_WIDEST[kind], copy=False)
    table = sparse.coo_array((values, tuple(coordinates))) if coordinates else values[:, None]
    lines = _TableLines(file)
    with io.BufferedWriter(lines, _RUN) as buffered:
        scipy.io.mmwrite(buffered, table, field=_FIELDS[kind], symmetry="general")
    if lines.interruption:
        raise lines.interruption


class _TableLines(io.RawIOBase):
    """Passes what SciPy writes on to a text file, without the header that its first run holds."""

    def __init__(self, file: IO[str]) -> None:
        self.interruption: BaseException | None = None
        self._file, self._is_first = file, True

    def writable(self) -> bool:
        return True

    def write(self, run: Buffer) -> int:
        try:
            text = str(run, "ascii")
            if not self.interruption:
                self._file.write(_HEADER.sub("", text, count=1) if self._is_first else text)
            self._is_first = False
        except BaseException as error:  # it waits until SciPy's threads have stopped
            self.interruption = error
        return len(memoryview(run))
