"""`einsum`: translates NumPy's subscripts into a statement of index notation, and calls it."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from sparsenb.api.calls import Dispatcher, dispatcher_for
from sparsenb.api.kernel import Kernel
from sparsenb.api.results import check_out, fill_out
from sparsenb.api.tensor import Tensor, unwrapped
from sparsenb.backend.processors import default_threads
from sparsenb.backend.records import MAX_THREADS
from sparsenb.execution.operands.taking import about
from sparsenb.storage.borrowing import borrow
from sparsenb.storage.stored import Stored
from sparsenb.storage.values import value_type
from sparsenb.support.errors import SparseError
from sparsenb.support.promotion import DTYPES

_Type = tuple[np.dtype, int]  # an operand's type and rank
_ARRAYS = np.ndarray, sparse.sparray, sparse.spmatrix, Tensor
_TERM = re.compile(r"([A-Za-z]*)(?:(\.\.\.)([A-Za-z]*))?")
# What each label of a sublist stands for. NumPy too puts the capitals first.
_LETTERS: dict[Any, str] = {...: "..."} | dict(enumerate(ascii_uppercase + ascii_lowercase))


def einsum(
    *arguments: Any,
    out: np.ndarray | None = None,
    dtype: DTypeLike | None = None,
    optimize: Any = False,
    **options: Any,
) -> Any:
    """As `np.einsum`: `einsum("ij,j->i", A, x)`, `einsum("ij,j", A, x)` or with sublists.

    The options are those of `kernel`. For `formats`, the operands are named A, B, C and so on, and
    the result is named `result`. `optimize` changes nothing: the planner always orders a product.
    """
    if arguments and isinstance(arguments[0], str):
        subscripts, operands = arguments[0], arguments[1:]
    else:
        subscripts, operands = _from_sublists(arguments)
    inputs, types = _named_operands(operands)
    if out is None and dtype is None and not options:
        return _call(subscripts, inputs, types, None)
    working = _working_type(types, out, dtype)
    left, factors, ones = _translate(subscripts, types, working)
    kernel, inputs = Kernel(f"{left} = {factors}", **options), inputs | ones
    if isinstance(out, np.ndarray) and out.dtype.kind == "b" == working.kind:
        return Kernel(f"{left} |= {factors}", **options)(**inputs, result=out & False, out=out)
    if out is None:
        return _narrowed(kernel(**inputs), working)
    check_out(kernel.program, out, inputs)
    result = kernel(**inputs)
    is_exact = out.dtype == working or dtype is not None
    return fill_out(out, _narrowed(result, working) if is_exact else result)


def matmul(left: Any, right: Any) -> Any:
    """`left @ right`. As in SciPy, the result is dense if either operand is."""
    inputs, types = _named_operands([left, right])
    first, second = (operand.shape for operand in inputs.values())
    if not first or not second or first[-1] != second[-2:][0]:
        raise SparseError(f"`@` cannot multiply the shapes {first} and {second}.")
    rows, columns = "i" * (len(first) > 1), "k" * (len(second) > 1)
    subscripts = f"...{rows}j,...j{columns}->...{rows}{columns}"
    is_dense = any(map(_is_dense, inputs.values())) and len(first) + len(second) > 2
    return _call(subscripts, inputs, types, "dense" if is_dense else None)


def _is_dense(operand: Any) -> bool:
    stored = unwrapped(operand)
    return isinstance(stored, np.ndarray) or (
        isinstance(stored, Stored) and not stored.format.is_sparse
    )


def _from_sublists(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """Turns `A, [0, 1], x, [1], [0]` into subscripts and operands."""
    paired = len(arguments) // 2 * 2
    try:
        terms = ["".join(_LETTERS[label] for label in labels) for labels in arguments[1::2]]
        result = ["".join(_LETTERS[label] for label in labels) for labels in arguments[paired:]]
    except KeyError, TypeError:
        terms = []
    if not terms:
        raise SparseError(
            "`einsum` takes subscripts and operands, or operands that each have a list of indices.",
            hint="An index in a list is `...` or a number from 0 to 51: `einsum(A, [0, 1], [1])`.",
        )
    return "->".join([",".join(terms), *result]), arguments[:paired:2]


def _named_operands(operands: Sequence[Any]) -> tuple[dict[str, Any], list[_Type]]:
    inputs, types = {}, []
    for name, array in zip(_names(len(operands)), operands):
        if isinstance(array, _ARRAYS):
            inputs[name] = array
            types.append((array.dtype, array.ndim))
        else:
            inputs[name] = stored = _named(name, borrow, array)
            types.append((stored.values.dtype, len(stored.shape)))
    return inputs, types


def _call(subscripts: str, inputs: dict[str, Any], types: list[_Type], format: str | None) -> Any:
    """Makes a call that has no options, but perhaps the result's format."""
    dispatcher, ones, narrow = _plain_call(subscripts, format, default_threads(), *types)
    result = dispatcher.call(inputs | ones if ones else inputs)
    return result if narrow is None else _narrowed(result, narrow)


@lru_cache(maxsize=128)
def _plain_call(
    subscripts: str, format: str | None, threads: int, *types: _Type
) -> tuple[Dispatcher, dict[str, Any], np.dtype | None]:
    """Translates such a call, once. Its code is cached as any other kernel's is."""
    dtype = _working_type(types, None, None)
    left, factors, ones = _translate(subscripts, types, dtype)
    kernel = Kernel(f"{left} = {factors}", formats={"result": format} if format else None)
    dispatcher = dispatcher_for(kernel.compiler, min(threads, MAX_THREADS))
    return dispatcher, ones, None if dtype.kind in "fc" else dtype


def _translate(
    subscripts: str, types: Sequence[_Type], dtype: np.dtype
) -> tuple[str, str, dict[str, Any]]:
    """The two sides of the statement that computes in `dtype`, and any extra input it reads."""
    left, factors = _accesses(subscripts, tuple(rank for _, rank in types))
    if np.result_type(*_value_types(types[:2])) == dtype:
        return left, factors, {}
    # NumPy promotes every operand before it multiplies, and a leading 1 does the same.
    return left, f"one * {factors}", {"one": dtype.type(1)}


def _value_types(types: Sequence[_Type]) -> list[np.dtype]:
    return [_named(_name(n), value_type, dtype) for n, (dtype, _) in enumerate(types)]


def _working_type(types: Sequence[_Type], out: Any, asked: DTypeLike | None) -> np.dtype:
    """The type that NumPy computes in: the one asked for, the operands', or a wider `out`'s."""
    dtype = np.result_type(bool, *_value_types(types))
    if asked is not None:
        wanted = _named("dtype", value_type, np.dtype(asked))
        if not all(np.can_cast(own, wanted) for own in _value_types(types)):
            message = f"`dtype` is {wanted}, which cannot hold operands of type {dtype}."
            raise SparseError(message, hint="Convert them first.")
        return wanted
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
    if not arrow:  # the result has the indices that appear once, in alphabetical order
        once = [index for index in operands if index.isalpha() and operands.count(index) == 1]
        result = "..." + "".join(sorted(once))
    texts = [*operands.split(","), result]
    terms = [term for text in texts if (term := _TERM.fullmatch(text))]
    if len(terms) < len(texts):
        hint = "Name every index with a letter, as in 'ij,j->i'."
        raise SparseError(f"Cannot read the subscripts {subscripts!r:.80}.", hint=hint)
    if len(terms) - 1 != len(ranks):
        message = f"The subscripts name {len(terms) - 1} operands, but {len(ranks)} were given."
        raise SparseError(message)
    if unknown := [index for index in result if index != "." and index not in operands]:
        raise SparseError(f"The result's index `{unknown[0]}` is in no operand.")
    if len(set(named := result.replace("...", ""))) < len(named):
        raise SparseError("The result's subscripts must be different indices.")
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
