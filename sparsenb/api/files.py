"""`read` and `write`: Matrix Market, TACO and FROSTT files, plain or compressed."""

import os
from pathlib import Path
from typing import IO, Any

from sparsenb.api.tensor import Tensor
from sparsenb.execution.operands.taking import take, take_spelled
from sparsenb.storage.files.disk import WRITERS, File, name_of, read_file, write_file
from sparsenb.storage.formats import default_format
from sparsenb.support.errors import SparseError

PathOrFile = str | os.PathLike[str] | IO[Any]


def read(path: PathOrFile, format: str | None = None, *, base: int | None = None) -> Tensor:
    """The tensor in a Matrix Market, `.ttx` or `.tns` file, given by its path or already open.

    A path may end in `.gz`, `.bz2` or `.xz`. Without a format, an array file is dense, and any
    other is as in `Tensor.from_coordinates`. `base` says whether coordinates count from 0 or 1.
    """
    if base not in (None, 0, 1):
        raise SparseError(f"`base` is 0 or 1, not {base!r}.")
    file = _checked(path, "read")
    stored = read_file(file, None if base is None else int(base))
    default = default_format(stored.shape, stored.values.size) if stored.format.is_sparse else None
    return Tensor.wrap(take_spelled(name_of(file) or "file", stored, format, default))


def write(path: PathOrFile, tensor: Any, *, kind: str | None = None) -> None:
    """Writes a `Tensor`, or anything that one can be made from, to a path or an open file.

    `kind` is "mtx", "ttx" or "tns". By default it is the ending of the file's name, or Matrix
    Market for an open file without one. If writing to a path fails, its old file is kept.
    """
    if kind not in (None, *WRITERS):
        raise SparseError(f'`kind` is "mtx", "ttx" or "tns", not {kind!r}.')
    file = _checked(path, "write")
    data = tensor.stored if isinstance(tensor, Tensor) else take("tensor", tensor)
    write_file(file, take_spelled("tensor", data, None), kind)


def _checked(path: Any, method: str) -> File:
    """A path, or an open file, which is whatever else has the method."""
    if isinstance(path, str | bytes | os.PathLike) and "\0" not in os.fsdecode(path):
        return Path(os.path.expanduser(os.fsdecode(path)))
    if hasattr(path, method):
        return path
    what = type(path).__name__
    raise SparseError(f"The first argument must be a path or an open file, not this {what}.")
