"""`einsum`: translates NumPy's subscripts into a statement of index notation, and calls it."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from string import ascii_uppercase
from typing import Any

import numpy as np
from scipy import sparse

from sparsenb.api.calls import Dispatcher, dispatcher_for
from sparsenb.api.kernel import Kernel
from sparsenb.api.results import check_out, fill_out
from sparsenb.api.tensor import Tensor
from sparsenb.backend.processors import default_threads
from sparsenb.backend.records import MAX_THREADS
from sparsenb.execution.operands.taking import about
from sparsenb.storage.borrowing import as_array
from sparsenb.storage.values import value_type
from sparsenb.support.errors import SparseError
from sparsenb.support.promotion import DTYPES

_Type = tuple[np.dtype, int]  # an operand's type and rank
_ARRAYS = np.ndarray, sparse.sparray, sparse.spmatrix, Tensor
_TERM = re.compile(r"([A-Za-z]*)(?:(\.\.\.)([A-Za-z]*))?")


def einsum(subscripts: str, *operands: Any, out: np.ndarray | None = None, **options: Any) -> Any:
    """As `np.einsum`, with an explicit `->`: `einsum("ij,j->i", A, x)`.

    The options are those of `kernel`. For `formats`, the operands are named A, B, C and so on, and
    the result is named `result`.
    """
    inputs, types = {}, []
    for name, array in zip(_names(len(operands)), operands):
        if not isinstance(array, _ARRAYS):
            array = _named(name, as_array, array)
        inputs[name] = array
        types.append((array.dtype, array.ndim))
    if out is None and not options:
        dispatcher, ones, narrow = _plain_call(str(subscripts), default_threads(), *types)
        result = dispatcher.call(inputs | ones if ones else inputs)
        return result if narrow is None else _narrowed(result, narrow)
    left, factors, ones, dtype = _translate(str(subscripts), types, out)
    kernel, inputs = Kernel(f"{left} = {factors}", **options), inputs | ones
    if isinstance(out, np.ndarray) and out.dtype.kind == "b" == dtype.kind:
        return Kernel(f"{left} |= {factors}", **options)(**inputs, result=out & False, out=out)
    if out is None:
        return _narrowed(kernel(**inputs), dtype)
    check_out(kernel.program, out, inputs)
    result = kernel(**inputs)
    return fill_out(out, _narrowed(result, dtype) if out.dtype == dtype else result)


@lru_cache(maxsize=128)
def _plain_call(
    subscripts: str, threads: int, *types: _Type
) -> tuple[Dispatcher, dict[str, Any], np.dtype | None]:
    """Translates a call that has no options, once. Its code is cached as any other kernel's is."""
    left, factors, ones, dtype = _translate(subscripts, types, None)
    dispatcher = dispatcher_for(Kernel(f"{left} = {factors}").compiler, min(threads, MAX_THREADS))
    return dispatcher, ones, None if dtype.kind in "fc" else dtype


def _translate(
    subscripts: str, types: Sequence[_Type], out: Any
) -> tuple[str, str, dict[str, Any], np.dtype]:
    """The statement's two sides, any extra input that it reads, and the type that NumPy gives."""
    dtypes = [_named(_name(n), value_type, dtype) for n, (dtype, _) in enumerate(types)]
    left, factors = _accesses(subscripts, tuple(rank for _, rank in types))
    dtype = _working_type(dtypes, out)
    if np.result_type(*dtypes[:2]) == dtype:
        return left, factors, {}, dtype
    # NumPy promotes every operand before it multiplies, and a leading 1 does the same.
    return left, f"one * {factors}", {"one": dtype.type(1)}, dtype


def _working_type(types: list[np.dtype], out: Any) -> np.dtype:
    """The type that NumPy computes in: the operands', or that of `out` if it is wider."""
    dtype = np.result_type(*types)
    is_usable = isinstance(out, np.ndarray) and out.dtype in DTYPES.values()
    return out.dtype if is_usable and np.can_cast(dtype, out.dtype) else dtype


def _name(number: int) -> str:
    return ascii_uppercase[number % 26] * (number // 26 + 1)


@lru_cache(maxsize=32)
def _names(count: int) -> list[str]:
    return [_name(number) for number in range(count)]


def _named(name: str, function: Callable[[Any], Any], argument: Any) -> Any:
    """Calls a function on behalf of an operand, and puts the operand's name in its error."""
    try:
        return function(argument)
    except SparseError as error:
        raise about(name, error) from None


@lru_cache(maxsize=128)
def _accesses(subscripts: str, ranks: tuple[int, ...]) -> tuple[str, str]:
    """The two sides of the statement."""
    operands, arrow, result = subscripts.replace(" ", "").partition("->")
    texts = [*operands.split(","), result]
    terms = [term for text in texts if (term := _TERM.fullmatch(text))]
    if not arrow or len(terms) < len(texts):
        hint = "Name every index with a letter, and give the result's after `->`: 'ij,j->i'."
        raise SparseError(f"Cannot read the subscripts {subscripts!r:.80}.", hint=hint)
    if len(terms) - 1 != len(ranks):
        message = f"The subscripts name {len(terms) - 1} operands, but {len(ranks)} were given."
        raise SparseError(message)
    if unknown := [index for index in result if index != "." and index not in operands]:
        raise SparseError(f"The result's index `{unknown[0]}` is in no operand.")
    hidden = [rank + 3 - len(term[0]) if term[2] else 0 for term, rank in zip(terms, ranks)]
    if max(hidden) > 0 and "..." not in result:
        raise SparseError("The operands' `...` stands for dimensions, so the result needs it too.")
    factors = (_access(_name(n), term, count) for n, (term, count) in enumerate(zip(terms, hidden)))
    return _access("result", terms[-1], max(hidden)), " * ".join(factors)


def _access(name: str, term: re.Match[str], hidden: int) -> str:
    """One term as an access. What `...` hides lines up from the right, as in broadcasting."""
    middle = [f"d{n}" for n in reversed(range(hidden))] if term[2] else []
    # Operands have capital letters, so such indices are marked.
    before, after = ([c + "_" * c.isupper() for c in part or ""] for part in (term[1], term[3]))
    return f"{name}({','.join([*before, *middle, *after])})"


def _narrowed(result: Any, dtype: np.dtype) -> Any:
    """Wraps a result into NumPy's type, because a kernel's sums widen narrow integers."""
    if dtype.kind in "fc" or dtype.itemsize == 8:
        return result
    if result.dtype == dtype or result.dtype.kind in "fc":
        return result
    if isinstance(result, Tensor):
        coordinates, values = result.to_coordinates()
        return Tensor.from_coordinates(
            coordinates, values.astype(dtype), result.shape, result.format
        )
    return result.astype(dtype)
