"""NumPy's spelling of a product kernel."""

import re
from collections.abc import Iterable
from functools import lru_cache
from string import ascii_uppercase
from typing import Any

import numpy as np
from scipy import sparse

from sparsenb.api.calls import Caller
from sparsenb.api.kernel import Kernel
from sparsenb.api.out import check_out, fill_out
from sparsenb.api.tensor import Tensor
from sparsenb.backend.processors import default_threads
from sparsenb.backend.records import MAX_THREADS
from sparsenb.execution.operands.taking import about
from sparsenb.notation.parsing.reader import MAX_ACCESSES
from sparsenb.storage.borrowing import as_array
from sparsenb.storage.values import value_type
from sparsenb.support.errors import SparseError
from sparsenb.support.promotion import DTYPES

_TERM = re.compile(r"([A-Za-z]*)(?:(\.\.\.)([A-Za-z]*))?")


def einsum(subscripts: str, *operands: Any, out: np.ndarray | None = None, **options: Any) -> Any:
    """As `np.einsum`, with an explicit `->`: `einsum("ij,j->i", A, x)`.

    The options are those of `kernel`. For `formats`, the operands are named A, B, C and so on, and
    the result is named `result`.
    """
    subscripts, is_plain = str(subscripts), out is None and not options
    if is_plain:
        latest = _latest(subscripts, default_threads())
        if latest and (result := latest[0].replayed(operands)) is not NotImplemented:
            return result
    inputs = {_name(number): _array(_name(number), x) for number, x in enumerate(operands)}
    left, factors = _accesses(subscripts, tuple(array.ndim for array in inputs.values()))
    types = [value_type(array.dtype) for array in inputs.values()]
    dtype, one = _working_type(types, out), None
    if np.result_type(*types[:2]) != dtype:  # NumPy promotes every operand before it multiplies
        one, factors = dtype, f"one * {factors}"
    # A kernel's sums widen narrow integers, but NumPy's einsum lets them wrap.
    narrow = None if dtype.kind in "fc" or dtype.itemsize == 8 else dtype
    if is_plain:
        product = _product(f"{left} = {factors}", default_threads(), one, narrow)
        latest[:] = [product]
        return product.run(inputs)
    kernel, inputs = Kernel(f"{left} = {factors}", **options), inputs | _ones(one)
    if isinstance(out, np.ndarray) and out.dtype.kind == "b" == dtype.kind:
        return Kernel(f"{left} |= {factors}", **options)(**inputs, result=out & False, out=out)
    if out is None:
        return _narrowed(kernel(**inputs), narrow)
    check_out(kernel.program, out, inputs)
    return fill_out(out, _narrowed(kernel(**inputs), narrow if out.dtype == dtype else None))


class _Product:
    """A statement, and what its operands' types call for before and after it.

    Its caller is its own. So the operands that a replay accepts have types that lead here, and
    need no other look.
    """

    def __init__(self, source: str, threads: int, one: Any, narrow: Any) -> None:
        self.caller = Caller(Kernel(source).compiler, min(threads, MAX_THREADS))
        self.ones = _ones(one)
        self.narrow = narrow

    def replayed(self, operands: Iterable[Any]) -> Any:
        inputs = dict(zip(_NAMES, operands))
        inputs |= self.ones
        for replay in self.caller.replays:
            if (result := replay(inputs)) is not NotImplemented:
                return result if self.narrow is None else _narrowed(result, self.narrow)
        return NotImplemented

    def run(self, inputs: dict[str, Any]) -> Any:
        if (result := self.replayed(inputs.values())) is not NotImplemented:
            return result
        return _narrowed(self.caller.run(inputs | self.ones), self.narrow)


_product = lru_cache(maxsize=128, typed=True)(_Product)


@lru_cache(maxsize=128)
def _latest(subscripts: str, threads: int) -> list[_Product]:
    """Holds the product that these subscripts last came to, if any."""
    return []


def _working_type(types: list[np.dtype], out: Any) -> np.dtype:
    """NumPy computes in the type of `out`, if that is wider than the operands'."""
    dtype = np.result_type(*types)
    is_usable = isinstance(out, np.ndarray) and out.dtype in DTYPES.values()
    return out.dtype if is_usable and np.can_cast(dtype, out.dtype) else dtype


def _ones(dtype: np.dtype | None) -> dict[str, Any]:
    return {} if dtype is None else {"one": dtype.type(1)}


def _name(number: int) -> str:
    return ascii_uppercase[number % 26] * (number // 26 + 1)


_NAMES = [_name(number) for number in range(MAX_ACCESSES + 1)]  # so no replay takes too many


def _array(name: str, operand: Any) -> Any:
    try:
        is_array = isinstance(operand, Tensor) or sparse.issparse(operand)
        array = operand if is_array else as_array(operand)
        value_type(array.dtype)
    except SparseError as error:
        raise about(name, error) from None
    return array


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
    """The dimensions that `...` hides line up from the right, as in broadcasting."""
    middle = [f"d{n}" for n in reversed(range(hidden))] if term[2] else []
    # Operands have capital letters, so such indices are marked.
    before, after = ([c + "_" * c.isupper() for c in part or ""] for part in (term[1], term[3]))
    return f"{name}({','.join([*before, *middle, *after])})"


def _narrowed(result: Any, dtype: np.dtype | None) -> Any:
    if dtype is None or result.dtype == dtype or result.dtype.kind in "fc":
        return result
    if isinstance(result, Tensor):
        coordinates, values = result.to_coordinates()
        return Tensor.from_coordinates(
            coordinates, values.astype(dtype), result.shape, result.format
        )
    return result.astype(dtype)
