"""`read` and `write`: Matrix Market and FROSTT files, plain or compressed."""

import os
from pathlib import Path
from typing import Any

from sparsenb.api.tensor import Tensor
from sparsenb.driver.operands.taking import take, take_spelled
from sparsenb.storage.files.disk import read_file, write_file
from sparsenb.storage.formats import default_format
from sparsenb.support.errors import SparseError


def read(path: str | os.PathLike[str], format: str | None = None) -> Tensor:
    """The tensor in a Matrix Market or `.tns` file, which may end in `.gz`, `.bz2` or `.xz`.

    Without a format, an array file is dense, and any other is as in `Tensor.from_coordinates`.
    """
    stored = read_file(_checked(path))
    default = default_format(stored.shape, stored.values.size) if stored.format.is_sparse else None
    return Tensor.wrap(take_spelled(os.fsdecode(path), stored, format, default))


def write(path: str | os.PathLike[str], tensor: Any) -> None:
    """Writes a `Tensor`, or anything that one can be made from, in the way that `path` ends.

    If this fails, a file that was already there is left as it was.
    """
    file = _checked(path)
    data = tensor.stored if isinstance(tensor, Tensor) else take("tensor", tensor)
    write_file(file, take_spelled("tensor", data, None))


def _checked(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in os.fsdecode(path):
        raise SparseError(
            f"The first argument must be a file's path, not this {type(path).__name__}."
        )
    return Path(os.path.expanduser(os.fsdecode(path)))
