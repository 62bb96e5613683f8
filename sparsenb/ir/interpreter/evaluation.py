"""What each operation without blocks computes, on NumPy scalars and arrays.

A vector is an array of its lanes, so most functions serve scalars and vectors alike.
"""

import functools
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from sparsenb.ir.core import Op
from sparsenb.ir.opcodes import MATH
from sparsenb.ir.types import Vector
from sparsenb.support.operators import OPERATORS, PLACES


class InterpreterError(Exception):
    """Raised where machine code would crash or misbehave, which is a fault of the compiler."""


def _remainder(a: Any, b: Any) -> Any:
    if a.dtype.kind != "f":
        overflows = a.dtype.kind == "i" and np.any((a == np.iinfo(a.dtype).min) & (b == -1))
        if overflows or not b.all():
            raise InterpreterError(f"Dividing {a} by {b} traps.")
    return np.fmod(a, b)


def _divide(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - _remainder(a, b)) // b


def _unsigned(a: Any) -> Any:
    return a.view(f"u{a.itemsize}")


def _popcount(a: Any) -> Any:
    return np.bitwise_count(_unsigned(a)).astype(a.dtype)


def _fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    if a.ndim:
        return np.array(list(map(_fused_multiply_add, a, b, c)))
    rounded_twice = a * b + c
    if not np.isfinite(rounded_twice):
        return rounded_twice
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    return a.dtype.type(float(exact)) if exact else a.dtype.type(rounded_twice * 0)


def _select(condition: Any, then: Any, otherwise: Any) -> Any:
    if condition.ndim:
        return np.where(condition, then, otherwise)
    return then if condition else otherwise


def _checked(array: np.ndarray, at: tuple[Any, ...]) -> tuple[Any, ...]:
    for subscript, extent in zip(at, array.shape):
        if not 0 <= subscript < extent:
            raise InterpreterError(f"{list(map(int, at))} is outside the shape {array.shape}.")
    return at


def _store(value: Any, array: np.ndarray, *at: Any) -> None:
    array[_checked(array, at)] = value


def _copy(source: np.ndarray, target: np.ndarray) -> None:
    if source.shape != target.shape:
        raise InterpreterError(f"The shapes {source.shape} and {target.shape} differ.")
    target[...] = source


def _lanes(array: np.ndarray, offsets: np.ndarray, at: tuple[Any, ...]) -> tuple[np.ndarray, ...]:
    """The subscripts of the elements that lie `offsets` after `at`, in row-major order.

    Only in a contiguous array does one row lead on to the next.
    """
    if not array.flags.c_contiguous:
        for offset in offsets:
            _checked(array, (*at[:-1], at[-1] + int(offset)))
    start = 0
    for subscript, extent in zip(at, array.shape):
        start = start * extent + subscript
    flat = start + offsets.astype(np.int64)
    if flat.size and not (flat.min() >= 0 and flat.max() < array.size):
        raise InterpreterError(f"Elements {flat.tolist()} leave the shape {array.shape}.")
    return np.unravel_index(flat, array.shape)


def _gather(array: np.ndarray, mask: np.ndarray, offsets: np.ndarray, *at: Any) -> np.ndarray:
    loaded = np.zeros(len(mask), array.dtype)
    if mask.any():
        loaded[mask] = array[_lanes(array, offsets[mask], at)]
    return loaded


def _scatter(value: Any, array: np.ndarray, mask: Any, offsets: Any, *at: Any) -> None:
    if mask.any():
        array[_lanes(array, offsets[mask], at)] = value[mask]


def _along_row(array: np.ndarray, mask: np.ndarray, at: tuple[Any, ...]) -> np.ndarray:
    """The offsets of consecutive lanes, none of which may run into another row."""
    offsets = np.arange(len(mask))
    for offset in offsets[mask]:
        _checked(array, (*at[:-1], at[-1] + offset))
    return offsets


def _packed_load(array: np.ndarray, mask: np.ndarray, *at: Any) -> np.ndarray:
    return _gather(array, mask, np.cumsum(mask) - 1, *at)


def _allocate(op: Op, *sizes: Any) -> np.ndarray:
    dtype = op.result.type.element.dtype
    if any(size < 0 for size in sizes):
        raise InterpreterError(f"The sizes {list(map(int, sizes))} include a negative one.")
    try:
        array = np.zeros(sizes, dtype)
    except MemoryError, ValueError:
        needed = functools.reduce(operator.mul, map(int, sizes), dtype.itemsize)
        raise op.attrs.get("error", MemoryError)(needed) from None
    if not op.attrs.get("zeroed"):
        # Whatever relies on an element that was never written goes visibly wrong.
        array.fill(np.iinfo(dtype).max // 3 if dtype.kind in "iu" else np.nan)
    return array


def _require(op: Op, holds: Any, *details: Any) -> None:
    if not holds:
        raise op.attrs["error"](*map(int, details))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in MATH - {"fma"}},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "xor")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "div": _divide,
    "rem": _remainder,
    "min": np.minimum,
    "max": np.maximum,
    **{name: OPERATORS[name].function for name in (*PLACES, "real", "imag")},
    "fma": _fused_multiply_add,
    "below": lambda a, b: _unsigned(a) < _unsigned(b),
    "select": _select,
    "popcount": _popcount,
    "trailing_zeros": lambda a: _popcount(~a & (a - 1)),
    "complex": OPERATORS["complex"].fold,
    "mask_bits": lambda mask: np.uint64(sum(1 << int(lane) for lane in np.flatnonzero(mask))),
    "compress": lambda vector, mask: np.concatenate([vector[mask], np.zeros_like(vector[~mask])]),
    "expand": lambda vector, mask: _packed_load(vector, mask, 0),
    "assemble": lambda *lanes: np.array(lanes),
    "permute": lambda table, places: table[places],
    "among": np.isin,
    "load": lambda array, *at: array[_checked(array, at)],
    "store": _store,
    "copy": _copy,
    "prefetch": lambda *operands: None,
    "gather": _gather,
    "scatter": _scatter,
    "masked_load": lambda array, mask, *at: _gather(array, mask, _along_row(array, mask, at), *at),
    "masked_store": lambda value, array, mask, *at: _scatter(
        value, array, mask, _along_row(array, mask, at), *at
    ),
}


def evaluator(op: Op) -> Callable[..., Any]:
    """The function from the operation's operands to its result."""
    if op.attrs.get("packed"):
        return _packed_load
    if op.name in _FUNCTIONS:
        return _FUNCTIONS[op.name]
    if op.name in ("assert", "alloc"):
        return functools.partial(_require if op.name == "assert" else _allocate, op)
    type = op.result.type
    dtype, attrs = type.element.dtype, op.attrs
    lanes = type.lanes if isinstance(type, Vector) else 0
    typed: dict[str, Callable[..., Any]] = {
        "constant": lambda: np.full(lanes, attrs["value"]) if lanes else attrs["value"],
        "cast": lambda a: a.astype(dtype),
        "dim": lambda array: np.int64(array.shape[attrs["axis"]]),
        "collapse": lambda a: a.reshape(*a.shape[:-2], a.shape[-2] * a.shape[-1], copy=False),
        "broadcast": lambda a: np.full(lanes, a),
        "bits_mask": lambda bits: bits >> np.arange(lanes, dtype=np.uint64) & 1 == 1,
        "iota": lambda: np.arange(lanes, dtype=dtype),
        "extract": lambda a: a[attrs["lane"]],
        "shuffle": lambda a, b: np.concatenate([a, b])[list(attrs["lanes"])],
        "horizontal": lambda a: functools.reduce(_FUNCTIONS[attrs["kind"]], a),
    }
    return typed[op.name]
