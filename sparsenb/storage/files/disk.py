"""Opens files by the endings of their names, and replaces them in one step."""

import bz2
import encodings.utf_8_sig  # noqa: F401  (or the first read imports it, which a fork could cut short)
import gzip
import lzma
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from sparsenb.storage.files import frostt, matrix_market
from sparsenb.storage.files.tables import TextReader
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError, TooLargeError

_OPENERS: dict[str, Callable[..., IO[str]]] = {
    ".gz": partial(gzip.open, compresslevel=6),  # type: ignore[dict-item]
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_WRITERS = {".mtx": matrix_market.write, ".mm": matrix_market.write, ".tns": frostt.write}


class FileError(SparseError, OSError):
    """The system could not read or write a file."""


class MissingFileError(FileError, FileNotFoundError):
    """There is no such file or folder."""


def read_file(path: Path) -> Stored:
    """An array file is dense. Any other is an unsorted list of entries."""
    opener, ending = _kind(path)
    with (
        _explained("read", path),
        opener(path, "rt", encoding="utf-8-sig", errors="replace") as file,
    ):
        reader = TextReader(file)
        first = reader.next_line(comments=True)
        if first and matrix_market.is_banner(first):
            return matrix_market.read(reader, first)
        if ending != ".tns":
            raise SparseError(
                f"It does not start with a line such as `{matrix_market.BANNER}`.",
                hint="Files are ASCII or UTF-8, and a FROSTT file's name ends in `.tns`.",
            )
        reader.put_back(first)
        return frostt.read(reader)


def write_file(path: Path, stored: Stored) -> None:
    opener, ending = _kind(path)
    with _explained("write", path):
        if ending not in _WRITERS:
            hint = "End it in `.mtx` or `.tns`, and add `.gz`, `.bz2` or `.xz` to compress it."
            raise SparseError("Its name does not say which kind of file to write.", hint=hint)
        if stored.format.is_sparse and stored.format.fill != 0:
            raise SparseError(
                f"A file's absent entries are 0, but this tensor's are {stored.format.fill}.",
                hint="Write `Tensor(tensor, 'coo')` to keep only the stored entries.",
            )
        with _replacing(path) as draft, opener(draft, "wt", encoding="utf-8", newline="\n") as file:
            _WRITERS[ending](file, stored)


def _kind(path: Path) -> tuple[Callable[..., IO[str]], str]:
    """How to open the file, and the ending of its name apart from the compression's."""
    ending = path.suffix.lower()
    if ending in _OPENERS:
        return _OPENERS[ending], Path(path.stem).suffix.lower()
    return open, ending


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A new file beside the old one, which takes its place only once it is whole."""
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise FileError("It is read-only.")
    folder = target.parent / f".sparsenb-{uuid.uuid4().hex}"  # `tempfile` would take a lock
    folder.mkdir(0o700)
    try:
        draft = folder / target.name
        yield draft
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        shutil.rmtree(folder)


@contextmanager
def _explained(verb: str, path: Path) -> Iterator[None]:
    start = f"Cannot {verb} `{path}`."
    try:
        yield
    except SparseError as error:
        raise type(error)(f"{start} {error.message}", hint=error.hint) from None
    except FileNotFoundError:
        raise MissingFileError(f"{start} There is no such file or folder.") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise FileError(f"{start} {getattr(error, 'strerror', None) or error}.") from None
    except MemoryError:
        raise TooLargeError(f"{start} It does not fit in memory.") from None
