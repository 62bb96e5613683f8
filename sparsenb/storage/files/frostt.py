"""FROSTT `.tns` files: a line for each entry, with its coordinates and then its value.

Two headers are in use, besides none: `rank` and `rank entries`, each followed by a line of sizes.
"""

from typing import IO

from sparsenb.storage.borrowing import check_rank, listed
from sparsenb.storage.files.tables import (
    NumberedLine,
    TextReader,
    read_table,
    write_notes,
    write_table,
)
from sparsenb.storage.formats import coo_format
from sparsenb.storage.packing import coordinates_of, repack
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError
from sparsenb.support.promotion import dtype_name

_FIRST_LINE = "an entry, or the rank and perhaps a count of entries"


def read(reader: TextReader, base: int | None) -> Stored:
    """Reads a `.tns` file. Without a `base`, it counts from 1 unless it has a coordinate 0."""
    first, second, third = (reader.next_line() for _ in range(3))
    dtype, shape, promised = reader.dtype("f64"), reader.shape(), _noted_count(reader)
    if shape:
        rank, base = len(shape), 1 if base is None else base
        reader.put_back(first, second, third)
    elif first is None:
        raise SparseError("It has no entries, and no header to give its shape.")
    elif _is_header(first, second, third):
        rank, *counted = first.sizes(len(first.words), _FIRST_LINE)
        check_rank(rank)
        if second is None or rank == 0:
            raise first.refused("an entry, or a rank that is followed by a line of sizes")
        shape = second.sizes(rank, f"the sizes of {rank} dimensions")
        promised = counted[0] if counted else None
        reader.put_back(third)
    else:
        rank = max(1, len(first.words) - (2 if dtype.kind == "c" else 1))
        reader.put_back(first, second, third)
    check_rank(rank)
    table = read_table(reader.chunks(), rank, dtype, promised)
    if base is None:
        base = 0 if any((axis == 0).any() for axis in table.coordinates) else 1
    shape = shape or tuple(min(int(axis.max()) + 1 - base, 2**63 - 1) for axis in table.coordinates)
    return listed(table.from_zero(shape, base), table.values, shape)


def _noted_count(reader: TextReader) -> int | None:
    if "entries" not in reader.notes:
        return None
    if "dtype" not in reader.notes:  # which is the last note that `write` gives
        raise SparseError("It is cut short: the comment with its type is missing.")
    return reader.notes["entries"].sizes(1, "the number of entries")[0]


def _is_header(
    first: NumberedLine, second: NumberedLine | None, third: NumberedLine | None
) -> bool:
    """Whether the file starts with a header.

    `rank entries` looks like an entry of a vector, but then every line would have two words.
    """
    if len(first.words) != 2:
        return len(first.words) == 1
    if second and not third and first.words == ["2", "0"]:
        return True
    return any(line and len(line.words) != 2 for line in (second, third))


def write(file: IO[str], stored: Stored) -> None:
    """Writes a `.tns` file. A header trips most readers, so the count and shape are comments."""
    if not stored.shape:
        raise SparseError("A `.tns` file cannot hold a scalar.")
    if not stored.format.is_sparse:
        stored = repack(stored, coo_format(len(stored.shape)))
    coordinates, values = coordinates_of(stored)
    shape, dtype = " ".join(map(str, stored.shape)), dtype_name(values.dtype)
    write_notes(file, "#", values, entries=len(values), shape=shape, dtype=dtype)
    write_table(file, coordinates, values)
