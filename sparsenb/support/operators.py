"""The operator table. Types, constant folding, lattices and reductions all derive from it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sparsenb.support.records import record

# Binding strengths, as in Python.
COMPARISON, OR, XOR, AND, SUM, PRODUCT, UNARY, POWER, ATOM = range(9)


@record
class Operator:
    """An operator with NumPy's meaning.

    `name` is also its opcode in the IR, where it is one. An operator of precedence `ATOM` is
    spelled as a call. `reduction` spells its use over an index, as in `sum[j](...)`. One of
    arity 0 has only that use. Typing writes a `shorthand` out in terms of other operators.
    """

    name: str
    spelling: str
    arity: int
    function: Callable[..., Any]
    precedence: int = ATOM
    reduction: str = ""
    shorthand: bool = False

    def identity(self, dtype: np.dtype) -> np.generic | None:
        """The value `e` with `op(e, x) == x`, if the operator can reduce."""
        match self.name:
            case "add" | "or" | "xor" | "run":
                return dtype.type(0)
            case "argmin" | "argmax":  # no place, which is after all others
                return extremes(dtype)[1]
            case "mul":
                return dtype.type(1)
            case "and":
                return ~dtype.type(0)
            case "min" | "max":
                lowest, highest = extremes(dtype)
                return highest if self.name == "min" else lowest
        return None

    def annihilates(self, position: int, value: Any) -> bool:
        """Does an absent `value` in this argument fix the result, whatever the other one is?"""
        kind = value.dtype.kind
        match self.name:
            case "mul" | "and":
                return bool(value == 0)
            case "div" | "floordiv" | "mod" | "rem" | "shl" | "shr":
                return position == 0 and bool(value == 0)
            case "add" | "sub" if kind == "f":
                return bool(np.isinf(value))
            case "add" if kind == "b":
                return bool(value)
            case "or":
                return bool(np.invert(value) == 0)
            case "min" | "max" if kind in "biu":
                return bool(value == extremes(value.dtype)[self.name == "max"])
        return False

    def fold(self, *values: Any) -> Any:
        """The result on constants. Overflow and division by zero are quiet, as in machine code."""
        with np.errstate(all="ignore"):
            return np.asarray(self.function(*values))[()]


def extremes(dtype: np.dtype) -> tuple[np.generic, np.generic]:
    """The least and the greatest value of a type; complex numbers order by real part first."""
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min), dtype.type(np.iinfo(dtype).max)
    if dtype.kind == "b":
        return np.False_, np.True_
    highest = dtype.type(complex(np.inf, np.inf) if dtype.kind == "c" else np.inf)
    return -highest, highest


_FUNCTIONS = (
    *("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tanh"),
    *("floor", "ceil", "round", "sign", "isnan", "isinf", "tan", "sinh", "cosh"),
)
PLACES = {"argmin": "min", "argmax": "max"}  # each finds the place of that reduction's result
IN_REGISTERS = (*PLACES, "run")  # reductions whose partial results cannot be kept in an array


def _best_place(is_as_good: np.ufunc, first: Any, second: Any, one: Any, other: Any) -> Any:
    """Of two places, the one whose value is better or NaN, or else the lesser."""
    first_holds = is_as_good(one, other) | (one != one)
    second_holds = is_as_good(other, one) | (other != other)
    return np.where(first_holds & (~second_holds | (first < second)), first, second)[()]


def _from_parts(real: Any, imaginary: Any) -> Any:
    """The complex number with these parts. `real + 1j * imaginary` is wrong at infinity."""
    parts = np.stack(np.broadcast_arrays(real, imaginary), axis=-1)
    return parts.view(np.result_type(parts, np.complex64))[..., 0]


def _lengthened(run: Any, number: Any) -> Any:
    """The length of the run 1, 2, 3, ... after one more of some increasing numbers."""
    return np.where(number == run + 1, number, run)


OPERATORS = {
    operator.name: operator
    for operator in (
        Operator("add", "+", 2, np.add, SUM, reduction="sum"),
        Operator("sub", "-", 2, np.subtract, SUM),
        Operator("mul", "*", 2, np.multiply, PRODUCT, reduction="prod"),
        Operator("div", "/", 2, np.true_divide, PRODUCT),
        Operator("floordiv", "//", 2, np.floor_divide, PRODUCT),
        Operator("mod", "%", 2, np.remainder, PRODUCT),
        Operator("pow", "**", 2, np.power, POWER),
        Operator("neg", "-", 1, np.negative, UNARY),
        Operator("not", "~", 1, np.invert, UNARY),
        Operator("and", "&", 2, np.bitwise_and, AND, reduction="all"),
        Operator("or", "|", 2, np.bitwise_or, OR, reduction="any"),
        Operator("xor", "^", 2, np.bitwise_xor, XOR, reduction="xor"),
        Operator("eq", "==", 2, np.equal, COMPARISON),
        Operator("ne", "!=", 2, np.not_equal, COMPARISON),
        Operator("lt", "<", 2, np.less, COMPARISON),
        Operator("le", "<=", 2, np.less_equal, COMPARISON),
        Operator("gt", ">", 2, np.greater, COMPARISON),
        Operator("ge", ">=", 2, np.greater_equal, COMPARISON),
        Operator("min", "min", 2, np.minimum, reduction="min"),
        Operator("max", "max", 2, np.maximum, reduction="max"),
        Operator("select", "where", 3, np.where),
        Operator("abs", "abs", 1, np.absolute),
        Operator("conj", "conj", 1, np.conjugate),
        Operator("real", "real", 1, np.real),
        Operator("imag", "imag", 1, np.imag),
        Operator("complex", "complex", 2, _from_parts),
        Operator("rem", "fmod", 2, np.fmod),
        Operator("shl", "left_shift", 2, np.left_shift),
        Operator("shr", "right_shift", 2, np.right_shift),
        Operator("atan2", "arctan2", 2, np.arctan2),
        Operator("copysign", "copysign", 2, np.copysign),
        *(Operator(name, name, 1, getattr(np, name)) for name in _FUNCTIONS),
        Operator("relu", "relu", 1, lambda x: np.maximum(x, 0), shorthand=True),
        Operator("sigmoid", "sigmoid", 1, lambda x: 1 / (1 + 1 / np.exp(x)), shorthand=True),
        Operator("mean", "mean", 0, np.mean, reduction="mean", shorthand=True),
        Operator("argmin", "argmin", 0, partial(_best_place, np.less_equal), ATOM, "argmin"),
        Operator("argmax", "argmax", 0, partial(_best_place, np.greater_equal), ATOM, "argmax"),
        Operator("run", "run", 0, _lengthened, reduction="run"),  # only the planner writes it
    )
}
