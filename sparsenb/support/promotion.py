"""Value types, and NumPy's rules for combining them."""

import numpy as np

from sparsenb.support.operators import COMPARISON, OPERATORS, Operator

DTYPES: dict[str, np.dtype] = {
    "bool": np.dtype(bool),
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind, size in zip("ffcc", (4, 8, 8, 16))},
}

# A Python number is weak: it takes the width of what it meets. Its class stands for its type.
Weak = type[int] | type[float] | type[complex]
ValueType = np.dtype | Weak


def dtype_name(dtype: np.dtype) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def resolve(operator: Operator, types: list[ValueType]) -> tuple[list[np.dtype], np.dtype]:
    """The types that the arguments are cast to, and the result's. Raises NumPy's `TypeError`.

    Arguments all get one type, except `where`'s condition and a comparison of i64 with u64.
    """
    if operator.name == "select":
        common = np.result_type(*(t if isinstance(t, np.dtype) else t(0) for t in types[1:]))
        return [DTYPES["bool"], common, common], common
    if operator.name == "complex":
        parts, part = resolve(OPERATORS["atan2"], types)  # which also takes two floats
        return parts, np.result_type(part, np.complex64)
    if not any(isinstance(t, np.dtype) for t in types) or _compares_integers(operator, types):
        types = [np.dtype(t) for t in types]
    if not isinstance(operator.function, np.ufunc):
        result = _supported(operator.function(np.zeros(1, types[0])).dtype)
        return [np.promote_types(types[0], result)], result
    resolved = operator.function.resolve_dtypes((*types, None))
    *arguments, result = map(_supported, resolved)
    return arguments, result


def _supported(dtype: np.dtype) -> np.dtype:
    return DTYPES["f32"] if dtype == np.float16 else np.dtype(dtype.str)


def _compares_integers(operator: Operator, types: list[ValueType]) -> bool:
    """Whether this compares integers. NumPy then does not narrow a Python integer."""
    return operator.precedence == COMPARISON and all(np.dtype(t).kind in "biu" for t in types)


def widened(dtype: np.dtype) -> np.dtype:
    """The type in which `np.sum` and `np.prod` accumulate."""
    return {"b": DTYPES["i64"], "i": DTYPES["i64"], "u": DTYPES["u64"]}.get(dtype.kind, dtype)


def accumulator(dtype: np.dtype) -> np.dtype:
    """The type that holds a running sum. In f32, adding 1 to 16,777,216 would change nothing."""
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


def total_dtype(operator: str | None, dtype: np.dtype) -> np.dtype:
    """The type of a reduction's running total. Only a sum's is wider than its result."""
    return accumulator(dtype) if operator == "add" else dtype
