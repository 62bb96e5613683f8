"""Opens files by the endings of their names, and replaces them in one step."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from sparsenb.storage.files import frostt, matrix_market
from sparsenb.storage.files.tables import TextReader
from sparsenb.storage.files.through_scipy import CountLines
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError, TooLargeError

_OPENERS: dict[str, Callable[..., IO[str]]] = {
    ".gz": partial(gzip.open, compresslevel=6),  # type: ignore[dict-item]
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
WRITERS: dict[str, Callable[[IO[str], Stored], None]] = {
    "mtx": matrix_market.write,
    "mm": matrix_market.write,
    "ttx": partial(matrix_market.write, tensors=True),
    "tns": frostt.write,
}

File = Path | IO[Any]


class FileError(SparseError, OSError):
    """The system could not read or write a file."""


class MissingFileError(FileError, FileNotFoundError):
    """There is no such file or folder."""


def name_of(file: File) -> str:
    """The file's path, or nothing for an open file that has none."""
    name = file if isinstance(file, Path) else getattr(file, "name", "")
    return os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else ""


def read_file(file: File, base: int | None, count_lines: CountLines) -> Stored:
    """Reads a tensor. An array file gives a dense one, and any other an unsorted `coo`."""
    kind = _kind(file)
    with _explained("read", file), _reading(file) as text:
        is_ours = text is not file  # so its bytes are UTF-8, and none has been read ahead
        reader = TextReader(text, text.buffer if is_ours and text.seekable() else None)
        first = reader.next_line(comments=True)
        if first and matrix_market.is_banner(first):
            return matrix_market.read(reader, first, base, count_lines)
        if kind != "tns" and (isinstance(file, Path) or kind in WRITERS):
            raise SparseError(
                f"It does not start with a line such as `{matrix_market.BANNER}`.",
                hint="Files are ASCII or UTF-8, and a FROSTT file's name ends in `.tns`.",
            )
        reader.put_back(first)
        return frostt.read(reader, base)


def write_file(file: File, stored: Stored, kind: str | None) -> None:
    kind = kind or _kind(file)
    if kind not in WRITERS and not isinstance(file, Path):
        kind = "ttx" if len(stored.shape) > 2 else "mtx"
    with _explained("write", file):
        if kind not in WRITERS:
            hint = "End it in `.mtx`, `.ttx` or `.tns`. Add `.gz`, `.bz2` or `.xz` to compress it."
            raise SparseError("Its name does not say which kind of file to write.", hint=hint)
        if stored.format.is_sparse and stored.format.fill != 0:
            raise SparseError(
                f"A file's absent entries are 0, but this tensor's are {stored.format.fill}.",
                hint="Write `Tensor(tensor, 'coo fill=0')` to keep only the stored entries.",
            )
        with _writing(file) as text:
            WRITERS[kind](text, stored)


def _kind(file: File) -> str:
    """The ending of the file's name, apart from the compression's and without its dot."""
    path = Path(name_of(file).lower())
    return (Path(path.stem) if path.suffix in _OPENERS else path).suffix[1:]


def _open(path: Path, mode: str, **options: str) -> IO[str]:
    return _OPENERS.get(path.suffix.lower(), open)(path, mode, **options)


def _is_text(file: IO[Any]) -> bool:
    return hasattr(file, "encoding")  # `tempfile`'s text files are no `TextIOBase`


@contextmanager
def _reading(file: File) -> Iterator[Any]:
    """Opens the file to read its text. A file that was given open stays open."""
    if isinstance(file, Path):
        with _open(file, "rt", encoding="utf-8", errors="replace") as text:
            yield text
    elif _is_text(file):
        yield file
    else:
        text = io.TextIOWrapper(file, encoding="utf-8", errors="replace")
        try:
            yield text
        finally:
            text.detach()


@contextmanager
def _writing(file: File) -> Iterator[Any]:
    """Opens the file to write its text. A file that was given open stays open."""
    if isinstance(file, Path):
        with _replacing(file) as draft, _open(draft, "wt", encoding="utf-8", newline="\n") as text:
            yield text
    else:
        yield file if _is_text(file) else codecs.getwriter("utf-8")(file)
        file.flush()


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A new file beside the old one, which takes its place only once it is whole."""
    if path.exists() and not path.is_file():  # a pipe or a device must stay what it is
        yield path
        return
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise FileError("It is read-only.")
    folder = target.parent / f".sparsenb-{uuid.uuid4().hex}"  # `tempfile` would take a lock
    folder.mkdir(0o700)
    try:
        draft = folder / path.name  # whose ending says how to compress it
        yield draft
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        shutil.rmtree(folder)


@contextmanager
def _explained(verb: str, file: File) -> Iterator[None]:
    start = f"Cannot {verb} `{name_of(file)}`." if name_of(file) else f"Cannot {verb} the file."
    try:
        if getattr(file, "closed", False):
            raise FileError("It is closed.")
        yield
    except SparseError as error:
        raise type(error)(f"{start} {error.message}", hint=error.hint) from None
    except FileNotFoundError:
        raise MissingFileError(f"{start} There is no such file or folder.") from None
    except io.UnsupportedOperation:
        raise FileError(f"{start} It was not opened to {verb}.") from None
    except (OSError, EOFError, UnicodeError, lzma.LZMAError, zlib.error) as error:
        raise FileError(f"{start} {getattr(error, 'strerror', None) or error}.") from None
    except MemoryError:
        raise TooLargeError(f"{start} It does not fit in memory.") from None
