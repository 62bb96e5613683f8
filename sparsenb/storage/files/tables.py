"""What the file formats share: numbered lines, and a table of coordinates and values."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import IO, Any

import numpy as np

from sparsenb.storage.files import through_scipy
from sparsenb.storage.memory import memory_limit, size_text
from sparsenb.storage.values import cast
from sparsenb.support.errors import SparseError, TooLargeError
from sparsenb.support.promotion import DTYPES

MAX_LINE = 2**20
_CHUNK = 2**20
_COMMENT = re.compile(r"(?<!\S)[%#].*")
_NOTE = re.compile(r"[%#]\s*sparsenb\s+(dtype|shape|entries|last)\b(.*)")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII)
_FORTRAN_EXPONENTS = str.maketrans("dD", "ee")
_WIDEST = {"b": "i64", "i": "i64", "u": "u64", "f": "f64", "c": "f64"}
_EXACT_FLOATS = 2**40  # an f64 below this has digits to spare, which show any fraction

Chunk = tuple[int, str]  # the number of a line, and a run of whole lines that starts with it


def error_at(line: int, problem: str, hint: str = "") -> SparseError:
    return SparseError(f"Line {line} {problem}.", hint=hint)


def _integer(word: str) -> int:
    """The exact value of an integer, which may be spelled as a float, such as `1.2e+01`."""
    if _NUMBER.fullmatch(word) and (exact := Decimal(word)).adjusted() < 99 and int(exact) == exact:
        return int(exact)
    raise ValueError(word)


@dataclass(frozen=True)
class NumberedLine:
    number: int
    text: str

    @property
    def words(self) -> list[str]:
        return _COMMENT.sub("", self.text).split()

    def refused(self, wanted: str, hint: str = "") -> SparseError:
        if re.search("[,;]", "".join(self.words)):
            hint = hint or "Separate numbers with spaces, not commas, and write decimals as 2.5."
        shown = " ".join(self.text[:200].split())[:60]
        return error_at(self.number, f"should hold {wanted}, but is {shown!r}", hint)

    def sizes(self, count: int, wanted: str) -> tuple[int, ...]:
        try:
            sizes = tuple(map(_integer, self.words))
        except ValueError:
            raise self.refused(wanted) from None
        if len(sizes) != count or min(sizes) < 0:
            raise self.refused(wanted)
        if max(sizes) >= 2**63:
            raise error_at(self.number, "claims a size of 2^63 or more")
        return sizes


@dataclass(frozen=True)
class EntryTable:
    """The entries of a file. `lines` has the number of each entry's line, for errors."""

    coordinates: list[np.ndarray]
    values: np.ndarray
    lines: np.ndarray | range

    def forbid(self, bad: np.ndarray, problem: str, hint: str = "") -> None:
        if bad.any():
            raise error_at(self.lines[bad.argmax()], problem, hint)

    def from_zero(self, shape: Sequence[int], base: int) -> list[np.ndarray]:
        """The coordinates, which the file counts from `base`, checked against the shape."""
        for axis, size in zip(self.coordinates, shape):
            outside = (axis < base) | (axis > size - 1 + base)
            if outside.any():
                value, other = axis[outside.argmax()], 1 - base
                problem = f"has the coordinate {value}, outside {base} to {size - 1 + base}"
                hint = f"The file seems to count from {other}. If so, read it with `base={other}`."
                self.forbid(outside, problem, hint * self._fits(shape, other))
        return [axis - base for axis in self.coordinates]

    def _fits(self, shape: Sequence[int], base: int) -> bool:
        pairs = zip(self.coordinates, shape)
        return all(base <= axis.min() and int(axis.max()) < size + base for axis, size in pairs)


class TextReader:
    """Reads a header line by line, and then the rest in chunks.

    A comment such as `% sparsenb dtype f32` is a note: it says what the format itself cannot.
    `commented_sizes` is the last comment that holds nothing but integers. `binary` is the file
    under the text, if it can seek.
    """

    def __init__(self, file: IO[str], binary: IO[bytes] | None = None) -> None:
        self.notes: dict[str, NumberedLine] = {}
        self.commented_sizes: NumberedLine | None = None
        self._file, self._binary = file, binary
        self._start = binary.tell() if binary else 0
        self.lines_read = 0
        self._unread: list[NumberedLine] = []

    def next_line(self, comments: bool = False) -> NumberedLine | None:
        """The next line with something on it."""
        if self._unread:
            return self._unread.pop(0)
        while text := self._rest_of_line(self.lines_read + 1):
            self.lines_read += 1
            if "\0" in text:
                hint = "Files are ASCII or UTF-8. Pass a compressed one by its path."
                raise error_at(self.lines_read, "is not text", hint)
            line = NumberedLine(self.lines_read, text.removeprefix("\ufeff"))
            bare = line.text.strip().lower()
            if note := _NOTE.match(bare):
                self.notes[note[1]] = NumberedLine(self.lines_read, note[2])
            elif sizes := re.fullmatch(r"[%#]+\s*([0-9][0-9\s]*)", bare):
                self.commented_sizes = NumberedLine(self.lines_read, sizes[1])
            if bare and (comments or line.words):
                return line
        return None

    def put_back(self, *lines: NumberedLine | None) -> None:
        self._unread[:0] = [line for line in lines if line and line.words]

    def dtype(self, default: str) -> np.dtype:
        note = self.notes.get("dtype")
        if note and note.text.strip() not in DTYPES:
            raise note.refused(f"one of the types {', '.join(DTYPES)}")
        return DTYPES[note.text.strip() if note else default]

    def shape(self) -> tuple[int, ...] | None:
        note = self.notes.get("shape")
        return note.sizes(max(1, len(note.words)), "the size of each dimension") if note else None

    def chunks(self) -> Iterator[Chunk]:
        """The rest of the file."""
        yield from ((line.number, self._checked_ending(line.text)) for line in self._unread)
        while text := self._file.read(_CHUNK):
            first = self.lines_read + 1
            self.lines_read += text.count("\n") + 1
            yield first, self._checked_ending(text + self._rest_of_line(self.lines_read))

    @contextmanager
    def rest_as_bytes(self) -> Iterator[IO[bytes] | None]:
        """Lends the binary file, just past the lines that have been read, if that can be done."""
        if not self._binary:
            yield None
            return
        place = self._binary.tell()
        self._binary.seek(self._start)
        header = (self._binary.readline(MAX_LINE) for _ in range(self.lines_read))
        # As text, a carriage return alone ends a line too.
        is_alike = all(re.fullmatch(rb"[^\r]*\r?\n", line) for line in header)
        yield self._binary if is_alike else None
        self._binary.seek(place)

    def _rest_of_line(self, number: int) -> str:
        text = self._file.readline(MAX_LINE)
        if len(text) == MAX_LINE:
            raise error_at(number, "is longer than a million characters")
        return text

    def _checked_ending(self, text: str) -> str:
        """Refuses text that is cut short within its last number, which a comment records."""
        if (note := self.notes.get("last")) and not text[-1].isspace():
            found, written = text.rsplit(None, 1)[-1].lower(), note.text.strip()
            if found != written and written.startswith(found):
                raise SparseError(f"It is cut short: it ends in {found}, not in {written}.")
        return text


def read_table(
    chunks: Iterable[Chunk],
    rank: int,
    dtype: np.dtype | None,
    promised: int | None,
    surplus: bool = False,
) -> EntryTable:
    """The entries in the chunks. Without a type they have no values, which are taken to be 1.

    There must be as many as were `promised`, or with `surplus`, at least as many.
    """
    layout = _Layout(rank, dtype)
    if promised and promised * layout.record.itemsize > memory_limit():
        size = size_text(promised * layout.record.itemsize)
        raise TooLargeError(f"Its header claims {promised} entries: {size}, more than memory.")
    records, lines, count = [np.empty(0, layout.record)], [np.empty(0, np.int64)], 0
    for first, text in chunks:
        parsed, numbers = layout.parse(first, text)
        records.append(parsed)
        lines.append(numbers)
        count += len(parsed)
        if promised is not None and count > promised and not surplus:
            extra = numbers[promised - count]
            raise error_at(extra, f"is past the {promised} entries that the header claims")
    if promised is not None and count < promised:
        raise SparseError(f"Its header claims {promised} entries, but it ends after {count}.")
    table = np.concatenate(records)
    coordinates = list(np.ascontiguousarray(table["at"].T))
    return EntryTable(coordinates, layout.values(table["value"]), np.concatenate(lines))


def read_plain_table(
    reader: TextReader,
    count_lines: through_scipy.CountLines,
    shape: tuple[int, ...],
    dtype: np.dtype | None,
    count: int,
) -> EntryTable | None:
    """The rest of a file by the quick way, with its coordinates checked and counted from 0.

    It is None, and the reader is where it was, unless the table is long and has nothing odd in it.
    A table of values alone has no shape.
    """
    most = memory_limit() // _Layout(len(shape), dtype).record.itemsize
    if len(shape) not in (0, 2) or not through_scipy.LEAST_ENTRIES <= count <= most:
        return None
    with reader.rest_as_bytes() as file:
        if not file:
            return None
        runs = partial(through_scipy.runs_of_lines, file, file.tell(), "last" in reader.notes)
        found = through_scipy.parse(runs, shape, dtype, count, count_lines)
    if not found:
        return None
    (coordinates, values), first = found, reader.lines_read + 1
    values = values if dtype is None else cast(values, dtype)
    return EntryTable(coordinates, values, range(first, first + count))


class _Layout:
    """The columns of a table."""

    def __init__(self, rank: int, dtype: np.dtype | None) -> None:
        self.rank, self.dtype = rank, dtype
        kind = "" if dtype is None else dtype.kind
        parts, part = {"": 0, "c": 2}.get(kind, 1), DTYPES[_WIDEST.get(kind, "f64")]
        self.record = np.dtype([("at", np.int64, (rank,)), ("value", part, (parts,))])
        self.floats = np.dtype([("at", float, (rank,)), ("value", float, (parts,))])
        self.has_integers = part.kind != "f"
        places = [f"{rank} integer coordinate{'s' * (rank > 1)}"] if rank else []
        value = {"": [], "f": ["a number"], "c": ["two numbers, the real and imaginary parts"]}
        self.wanted = " and ".join(places + value.get(kind, ["a 64-bit integer"]))

    def parse(self, first: int, text: str) -> tuple[np.ndarray, np.ndarray]:
        """The records, and the number of each one's line."""
        clean = _COMMENT.sub("", text) if "%" in text or "#" in text else text
        if "d" in clean or "D" in clean:
            clean = clean.translate(_FORTRAN_EXPONENTS)
        lines = clean.removesuffix("\n").split("\n")
        records = self._loaded(lines)
        if records is None:
            at = self._first_bad(lines)
            raise NumberedLine(first + at, text.split("\n")[at]).refused(
                self.wanted, self._hint(lines[at])
            )
        if len(records) == len(lines):
            return records, np.arange(first, first + len(lines))
        return records, first + np.flatnonzero([bool(line.strip()) for line in lines])

    def values(self, parts: np.ndarray) -> np.ndarray:
        if self.dtype is None:
            return np.ones(len(parts))
        parts = np.ascontiguousarray(parts).reshape(-1)
        return cast(parts.view(np.complex128) if self.dtype.kind == "c" else parts, self.dtype)

    def _loaded(self, lines: list[str]) -> np.ndarray | None:
        """The records, by the quickest way that is exact, or None if a line is malformed."""
        if not any(map(str.strip, lines)):
            return np.empty(0, self.record)
        with suppress(ValueError):
            return _load(lines, self.record)
        with suppress(ValueError):
            return self._loaded_as_floats(lines)
        return None

    def _loaded_as_floats(self, lines: list[str]) -> np.ndarray:
        """Loads integers that are spelled as floats, as `np.savetxt` writes them."""
        records = _load(lines, self.floats)
        integers = np.hstack([records["at"], records["value"][:, : self.has_integers]])
        if (integers != np.trunc(integers)).any():
            raise ValueError("a fraction")
        least = 0 if self.record["value"].base.kind == "u" else -_EXACT_FLOATS
        if ((least <= integers) & (integers < _EXACT_FLOATS)).all():
            return records.astype(self.record)
        return _load(lines, self.record, dict.fromkeys(range(integers.shape[1]), _integer))

    def _first_bad(self, lines: list[str]) -> int:
        """Finds the first malformed line by bisection, since NumPy's error has no field for it."""
        low, high = 0, len(lines)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self._loaded(lines[low:middle]) is None else (middle, high)
        return low

    def _hint(self, line: str) -> str:
        """The hint for a line that would be right if the header named another field."""
        if _Layout(self.rank, DTYPES["f64"])._loaded([line]) is None:
            return ""
        if self.dtype is None:
            return "The header says `pattern`, which has no values. To keep them, make it `real`."
        mend = "The header says `integer`. To keep fractions and the like, make it `real`."
        return mend * self.has_integers


def _load(lines: list[str], record: np.dtype, converters: Any = None) -> np.ndarray:
    return np.loadtxt(lines, record, comments=None, converters=converters, ndmin=1)


def write_notes(file: IO[str], mark: str, values: np.ndarray, **notes: object) -> None:
    """Writes each note as a comment, after one with the last number that the file will hold."""
    last = "".join(_rows((), values[-1:])).split()[-1:]
    for name, note in [*(("last", word) for word in last), *notes.items()]:
        file.write(f"{mark} sparsenb {name} {note}\n")


def write_table(file: IO[str], coordinates: Sequence[np.ndarray], values: np.ndarray) -> None:
    """Writes the entries. The last is always spelled by us, since a note has promised it so."""
    is_long = len(values) >= through_scipy.LEAST_ENTRIES and len(coordinates) in (0, 2)
    rest = len(values) - 1 if is_long else 0
    if rest:
        through_scipy.write(file, [axis[:rest] for axis in coordinates], values[:rest])
    for text in _rows([axis[rest:] for axis in coordinates], values[rest:]):
        file.write(text)


def _rows(coordinates: Sequence[np.ndarray], values: np.ndarray) -> Iterator[str]:
    """The table's text, in runs of lines. Coordinates count from 1, and floats are exact."""
    parts = [values.real, values.imag] if values.dtype.kind == "c" else [values]
    spelling = "%r" if values.dtype.kind in "fc" else "%d"
    row = " ".join(["%d"] * len(coordinates) + [spelling] * len(parts)) + "\n"
    for start in range(0, len(values), 2**16):
        chunk = slice(start, start + 2**16)
        columns = [axis[chunk] + 1 for axis in coordinates] + [part[chunk] for part in parts]
        yield "".join(map(row.__mod__, zip(*(column.tolist() for column in columns))))
