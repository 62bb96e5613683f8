"""Hands results to the user: as an array, in a named tuple, or in the array given as `out=`."""

from collections import namedtuple
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from sparsenb.api.tensor import Tensor
from sparsenb.execution.operands.converting import export
from sparsenb.notation.program import Program
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError


def public(stored: Stored) -> Any:
    """A result as NumPy, SciPy or `Tensor` holds it."""
    exported = export(stored)
    return Tensor.wrap(exported) if isinstance(exported, Stored) else exported


def named_results(names: tuple[str, ...], values: Iterable[Any]) -> tuple[Any, ...]:
    """The named tuple that a kernel with several results returns."""
    return _class_for(names)._make(values)


@lru_cache(maxsize=256)
def _class_for(names: tuple[str, ...]) -> Any:
    fields = namedtuple("Results", names, rename=True)  # type: ignore[misc]

    class Results(fields):
        __slots__ = ()

        def __reduce__(self) -> tuple[Any, ...]:
            """Pickles a call of `named_results`, because no module holds this class."""
            return named_results, (names, tuple(self))

    return Results


def check_out(program: Program, out: Any, supplied: Collection[str]) -> None:
    """Refuses an `out=` that no result of this program could fill."""
    if len(program.results) > 1:
        raise SparseError("`out=` takes one result, but this kernel assigns several.")
    if not isinstance(out, np.ndarray) or isinstance(out, np.ma.MaskedArray):
        raise SparseError(f"`out` must be a NumPy array, not {type(out).__name__}.")
    if not out.flags.writeable:
        raise SparseError("`out` is read-only.")
    for name in program.updated:
        if name not in supplied:
            hint = f"Pass both, as in `{name}={name}, out={name}`."
            raise SparseError(f"With `out=`, the update needs its target `{name}` too.", hint=hint)


def fill_out(out: np.ndarray, result: Any) -> np.ndarray:
    """Copies a finished result into `out`, which may therefore overlap an input."""
    if not isinstance(result, np.ndarray | np.generic):
        raise SparseError("`out=` needs a dense result.", hint="Declare the result `dense`.")
    if out.shape != result.shape:
        raise SparseError(f"`out` has shape {out.shape}, but the result has shape {result.shape}.")
    if out.dtype != result.dtype and not _holds(out.dtype, result):
        raise SparseError(
            f"`out` has type {out.dtype}, which cannot hold these {result.dtype} values."
        )
    np.copyto(out, result, casting="unsafe")
    return out


def _holds(dtype: np.dtype, values: np.ndarray | np.generic) -> bool:
    """Whether the type can take these values. Floats may round, but integers may not wrap."""
    if dtype.kind in "iu" and values.dtype.kind in "iu":
        return bool(np.all(values.astype(dtype) == values))
    return dtype.kind in "biufc" and np.can_cast(values.dtype, dtype, "same_kind")
