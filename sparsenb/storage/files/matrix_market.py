"""Matrix Market files, after NIST's report NISTIR 5935.

Its optional `vector` object is read too, and so is the `tensor` object of TACO's `.ttx` files.
"""

import math
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from sparsenb.storage.borrowing import borrow, check_rank, listed
from sparsenb.storage.files.tables import (
    Chunk,
    EntryTable,
    NumberedLine,
    TextReader,
    error_at,
    read_plain_table,
    read_table,
    write_notes,
    write_table,
)
from sparsenb.storage.files.through_scipy import CountLines
from sparsenb.storage.formats import coo_format
from sparsenb.storage.memory import allocate
from sparsenb.storage.packing import coordinates_of, repack, to_dense
from sparsenb.storage.sorting import changes, stable_order
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError, did_you_mean
from sparsenb.support.promotion import dtype_name

BANNER = "%%MatrixMarket matrix coordinate real general"

_OBJECTS = {
    "matrix": "the numbers of rows and columns",
    "vector": "the number of elements",
    "tensor": "the numbers of elements along each dimension",
}
_LAYOUTS = ("coordinate", "array")
_FIELDS = {
    "real": "f64", "double": "f64", "complex": "c128", "integer": "i64",
    "unsigned-integer": "u64", "pattern": "",
}  # fmt: skip
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")


class _Banner(NamedTuple):
    object: str
    is_array: bool
    field: str
    symmetry: str

    def rank_from(self, size_line: NumberedLine) -> int:
        counted = max(1, len(size_line.words) - (not self.is_array))
        return {"matrix": 2, "vector": 1}.get(self.object, counted)


def is_banner(line: NumberedLine) -> bool:
    return line.text.lstrip("% \t").lower().startswith("matrixmarket")


def read(
    reader: TextReader, first: NumberedLine, base: int | None, count_lines: CountLines
) -> Stored:
    banner, line = _parse_banner(first), reader.next_line()
    dtype = reader.dtype(_FIELDS[banner.field]) if _FIELDS[banner.field] else None
    body = partial(_read_body, banner, dtype, 1 if base is None else base, reader.shape())
    comment = reader.commented_sizes
    if comment and banner.rank_from(comment) == len(comment.words) - (not banner.is_array):
        return _read_either_way(body, comment, line, list(reader.chunks()))
    if line is None:
        raise SparseError("It ends before the line that gives its size.")
    return body(line, reader.chunks(), partial(read_plain_table, reader, count_lines))


def _read_either_way(
    body: Callable[[NumberedLine, Iterable[Chunk]], Stored],
    comment: NumberedLine,
    line: NumberedLine | None,
    rest: list[Chunk],
) -> Stored:
    """Takes the size from the comment or from the line after it, as the entries bear out."""
    if line is None:
        return body(comment, [])
    if line.words == comment.words:  # or a file that lost an entry would gain its size line as one
        return body(line, rest)
    readings = [(line, rest), (comment, [(line.number, line.text), *rest])]
    if len(line.words) != len(comment.words) or not "".join(line.words).isdigit():
        readings.reverse()
    errors = []
    for sizes, chunks in readings:
        try:
            return body(sizes, chunks)
        except SparseError as error:
            errors.append(error)
    message = f"With line {readings[0][0].number} as its size line: {errors[0].message}"
    hint = f"Nor can line {readings[1][0].number} give the size: {errors[1].message}"
    raise type(errors[0])(message, hint=errors[0].hint or errors[1].hint or hint)


def _read_body(
    banner: _Banner,
    dtype: np.dtype | None,
    base: int,
    noted_shape: tuple[int, ...] | None,
    size_line: NumberedLine,
    chunks: Iterable[Chunk],
    quickly: Callable[..., EntryTable | None] = lambda shape, dtype, count: None,
) -> Stored:
    rank, symmetry = banner.rank_from(size_line), banner.symmetry
    check_rank(rank)
    wanted = _OBJECTS[banner.object] + ", then of entries" * (not banner.is_array)
    sizes = size_line.sizes(rank + (not banner.is_array), wanted)
    shape = sizes[:rank]
    if symmetry != "general" and (rank != 2 or shape[0] != shape[1]):
        raise size_line.refused(f"the size of a square matrix, as the file is {symmetry}")
    kept = 1 if noted_shape and (*noted_shape, 1) == shape else rank  # a vector, as one column
    if banner.is_array:
        table = quickly((), dtype, _array_length(shape, symmetry))
        array = _array(table or _array_values(chunks, dtype, shape, symmetry), shape, symmetry)
        return borrow(array.reshape(shape[:kept]))
    table = quickly(shape, dtype, sizes[-1]) if base == 1 else None
    if not table:
        table = read_table(chunks, rank, dtype, sizes[-1])
        table = EntryTable(table.from_zero(shape, base), table.values, table.lines)
    *coordinates, values = _whole_table(table, shape, symmetry)
    return listed(coordinates[:kept], values, shape[:kept])


def _parse_banner(banner: NumberedLine) -> _Banner:
    words = banner.text.lower().lstrip("% \t").split()[1:]
    if len(words) != 4:
        raise banner.refused("an object, a layout, a field and a symmetry", f"Such as `{BANNER}`.")
    for word, choices in zip(words, (_OBJECTS, _LAYOUTS, _FIELDS, _SYMMETRIES)):
        if word not in choices:
            hint = did_you_mean(word[:40], choices) or f"The choices are: {', '.join(choices)}."
            raise error_at(banner.number, f"has the unknown word {word[:40]!r}", hint)
    kind, layout, field, symmetry = words
    if field == "pattern" and (layout == "array" or symmetry == "skew-symmetric"):
        raise error_at(banner.number, "says `pattern`, but such a matrix needs values")
    return _Banner(kind, layout == "array", field, symmetry)


def _array_values(
    chunks: Iterable[Chunk], dtype: np.dtype | None, shape: tuple[int, ...], symmetry: str
) -> EntryTable:
    """Reads a dense file's values. Like TACO, it skips any past a tensor's last element."""
    length = _array_length(shape, symmetry)
    table = read_table(chunks, 0, dtype, length, surplus=len(shape) > 2)
    if len(table.values) > length:
        warnings.warn(
            f"The shape {shape} has {length} elements, so as in TACO, the values from line "
            f"{table.lines[length]} on are skipped.",
            stacklevel=6,  # the caller of `sparsenb.read`
        )
    return EntryTable([], table.values[:length], table.lines[:length])


def _array_length(shape: tuple[int, ...], symmetry: str) -> int:
    if symmetry == "general":
        return math.prod(shape)
    return shape[0] * (shape[0] + (-1 if symmetry == "skew-symmetric" else 1)) // 2


def _array(table: EntryTable, shape: tuple[int, ...], symmetry: str) -> np.ndarray:
    """Reads a dense file: column by column, and with a symmetry only the lower triangle."""
    array = allocate(shape, table.values.dtype, len(shape))
    if symmetry == "general":
        array.T[...] = table.values.reshape(shape[::-1])
    else:
        columns, rows = np.triu_indices(shape[0], 1 if symmetry == "skew-symmetric" else 0)
        array[columns, rows] = _mirror_values(table, symmetry)
        array[rows, columns] = table.values
    return array


def _whole_table(table: EntryTable, shape: tuple[int, ...], symmetry: str) -> list[np.ndarray]:
    """The arrays of coordinates and values, with the mirror images that a symmetry implies."""
    if symmetry == "general":
        return [*table.coordinates, table.values]
    rows, columns = table.coordinates
    is_off = rows != columns
    if symmetry == "skew-symmetric":
        table.forbid(~is_off & (table.values != 0), "has a value on a skew-symmetric diagonal")
    if (rows < columns).any() and (rows > columns).any():
        _forbid_both_triangles(table, shape, symmetry)
    pairs = (rows, columns), (columns, rows), (table.values, _mirror_values(table, symmetry))
    (off,) = is_off.nonzero()
    return [_joined(own, mirrored, off) for own, mirrored in pairs]


def _joined(first: np.ndarray, second: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`np.append(first, second[places])`, with no array in between."""
    whole = np.empty(len(first) + len(places), first.dtype)
    whole[: len(first)] = first
    second.take(places, out=whole[len(first) :], mode="clip")  # the default mode uses a buffer
    return whole


def _mirror_values(table: EntryTable, symmetry: str) -> np.ndarray:
    """The values on the other side of the diagonal."""
    values, dtype = table.values, table.values.dtype
    if symmetry != "skew-symmetric":
        return values.conj() if symmetry == "hermitian" and dtype.kind == "c" else values
    problem = f"has a value whose negative does not fit in {dtype_name(dtype)}"
    if dtype.kind in "bu":
        table.forbid(values != 0, problem)
        return values
    if dtype.kind == "i":
        table.forbid(values == np.iinfo(dtype).min, problem)
    return -values


def _forbid_both_triangles(table: EntryTable, shape: tuple[int, ...], symmetry: str) -> None:
    """Refuses a symmetric file that has an entry on both sides, since it would count twice."""
    rows, columns = table.coordinates
    folded = [np.maximum(rows, columns), np.minimum(rows, columns)]
    order = stable_order(folded, shape)
    clashes = ~changes([key[order] for key in folded]) & changes([rows[order]])
    if clashes.any():
        later, earlier = order[clashes], order[np.flatnonzero(clashes) - 1]
        first = later.argmin()
        raise error_at(
            table.lines[later[first]],
            f"mirrors line {table.lines[earlier[first]]}, but {symmetry} files hold one triangle",
            "If the file holds the whole matrix, make its first line end in `general`.",
        )


def write(file: IO[str], stored: Stored, tensors: bool = False) -> None:
    """Writes Matrix Market. With `tensors`, any rank but 2 is TACO's `tensor`.

    Without, a vector is written as one column.
    """
    shape, dtype = stored.shape, stored.values.dtype
    if not shape or (len(shape) > 2 and not tensors):
        message = f"Matrix Market holds vectors and matrices, but the rank is {len(shape)}."
        raise SparseError(message, hint="Write a `.tns` or `.ttx` file." if shape else "")
    if shape[0] == 0:  # SciPy crashes on an `array` file without rows
        stored = repack(stored, coo_format(len(shape)))
    is_sparse = stored.format.is_sparse
    coordinates, values = coordinates_of(stored) if is_sparse else ((), to_dense(stored).ravel("F"))
    field = {"f": "real", "c": "complex"}.get(dtype.kind, "integer")
    field = "unsigned-integer" if dtype == np.uint64 else field
    notes: dict[str, object] = {}
    if dtype_name(dtype) != _FIELDS[field]:
        notes["dtype"] = dtype_name(dtype)
    if len(shape) == 1 and not tensors:  # SciPy does not read the `vector` object
        notes["shape"], shape = shape[0], (*shape, 1)
        coordinates = (*coordinates, np.zeros_like(coordinates[0])) if is_sparse else ()
    kind = "matrix" if len(shape) == 2 else "tensor"
    file.write(f"%%MatrixMarket {kind} {'coordinate' if is_sparse else 'array'} {field} general\n")
    write_notes(file, "%", values, **notes)
    print(*shape, *([len(values)] if is_sparse else []), file=file)
    write_table(file, coordinates, values)
