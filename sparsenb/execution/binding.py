"""Matches a call's inputs to a program's names."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sparsenb.execution.operands.taking import take
from sparsenb.execution.subscripts import Subscripts
from sparsenb.notation.parser import FUNCTIONS
from sparsenb.notation.printing import show
from sparsenb.notation.program import Program
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Computed
from sparsenb.notation.types import TensorType
from sparsenb.planning.program import InputSizes
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError, did_you_mean
from sparsenb.support.promotion import DTYPES

_PYTHON_NUMBERS = (int, float, complex)


@dataclass
class Variables:
    """A call's inputs, by name."""

    stored: dict[str, Stored] = field(default_factory=dict)
    weak: set[str] = field(default_factory=set)  # the Python numbers among them
    integers: dict[str, int] = field(default_factory=dict)  # those that subscripts may use
    reached: dict[int, dict[Index, int]] = field(default_factory=dict)  # as in `InputSizes`

    def types(self) -> dict[str, TensorType]:
        return {
            name: TensorType(stored.format, stored.values.dtype, name in self.weak)
            for name, stored in self.stored.items()
        }

    def sizes(self) -> InputSizes:
        shapes = {name: stored.shape for name, stored in self.stored.items()}
        data = sum([array.size for stored in self.stored.values() for array in stored.arrays])
        entries = {name: s.values.size for name, s in self.stored.items() if s.format.is_sparse}
        scalars = {name: s.values for name, s in self.stored.items() if not s.shape}
        return InputSizes(shapes, self.integers, data, entries, scalars, self._reach, self.reached)

    def _reach(self, computed: Computed, extents: Mapping[Index, int]) -> int:
        return Subscripts(self.stored, extents).reach(computed)


def bind(program: Program, inputs: Mapping[str, Any], threads: int = 1) -> Variables:
    """Takes each input in its declared format and type, and checks its name and rank."""
    if not all(name in inputs for name in program.inputs):
        raise missing_inputs(program, inputs)
    variables = Variables()
    for name, value in inputs.items():
        if name not in program.inputs and name not in program.updated:
            raise _unexpected(program, name)
        declared = program.declaration(name)
        if declared.is_integer:
            value = variables.integers[name] = as_integer(program, name, value)
        if type(value) in _PYTHON_NUMBERS and declared.dtype is None:
            variables.weak.add(name)
            value = _as_number(name, value)
        if isinstance(value, list | tuple | range) and not value and name in program.index_arrays:
            value = np.empty(0, np.int64)  # NumPy would make floats of it
        stored = take(name, value, declared, threads)
        variables.stored[name] = stored
    for name, stored in variables.stored.items():
        _check_shape(program, name, stored, variables.integers)
    return variables


def missing_inputs(program: Program, defined: Mapping[str, Any], hint: str = "") -> SparseError:
    """The error for a call that lacks some of the program's inputs."""
    missing = [name for name in program.inputs if name not in defined]
    unused = [name for name in defined if name not in program.mentions]
    listed = ", ".join(f"`{name}`" for name in missing)
    subject = f"inputs {listed} are" if len(missing) > 1 else f"input {listed} is"
    message = f"The {subject} not defined."
    guesses = [did_you_mean(name, unused) for name in missing]
    for call in (program.mentions[name] for name in missing if program.mentions[name].computed):
        close = did_you_mean(call.name, [*FUNCTIONS, *DTYPES])
        guesses.append(f"No function has the name `{call.name}` either. {close}".strip())
    hints = " ".join(filter(None, [*guesses, hint]))
    return SparseError(message, program.mentions[missing[0]].span, hints)


def _unexpected(program: Program, name: str) -> SparseError:
    if name in program.results:
        hint = "To receive a dense result in an array of your own, pass it as `out=`."
        hint *= len(program.results) == 1
        return SparseError(f"`{name}` is a result of this kernel, not an input.", hint=hint)
    if name in program.temporaries:
        return SparseError(f"`{name}` is a temporary of this kernel, not an input.")
    inputs = ", ".join(program.inputs + program.updated) or "none"
    hint = did_you_mean(name, program.inputs + program.updated) or f"Its inputs are {inputs}."
    return SparseError(f"The kernel has no input `{name}`.", hint=hint)


def as_integer(program: Program, name: str, value: Any) -> int:
    try:
        if abs(operator.index(value)) < 2**62:
            return operator.index(value)
    except TypeError:
        pass
    message = f"`{name}` is declared `int`, but it is {value!r:.40}."
    raise SparseError(message, program.declaration(name).span)


def _as_number(name: str, value: int | float | complex) -> np.ndarray:
    """A Python number as an array of rank 0. An integer past 64 bits becomes a float."""
    try:
        is_huge = type(value) is int and not -(2**63) <= value < 2**64
        return np.array(float(value.real) if is_huge else value)
    except OverflowError:
        raise SparseError(f"`{name}` is too large for any type.") from None


def _check_shape(program: Program, name: str, stored: Stored, integers: Mapping[str, int]) -> None:
    mention, declared, shape = program.mentions[name], program.declaration(name), stored.shape
    if len(shape) != len(mention.subscripts):
        actual = f"has shape {shape}" if shape else "is a scalar"
        is_column = len(mention.subscripts) == 1 and len(shape) == 2 and 1 in shape
        raise SparseError(
            f"`{name}` {actual}, but `{mention.span.text}` needs rank {len(mention.subscripts)}.",
            mention.span,
            _as_vector(mention, stored) if is_column else "",
        )
    if (sizes := declared.shape_for(integers)) is not None and sizes != shape:
        wanted = "x".join(map(str, sizes))
        message = f"`{name}` has shape {shape}, but it is declared {wanted}."
        raise SparseError(message, declared.span)


def _as_vector(mention: Access, stored: Stored) -> str:
    """How to use a matrix of one row or one column as a vector. NumPy cannot ravel a sparse one."""
    if not stored.format.is_sparse:
        return f"Pass `np.ravel({mention.name})`."
    subscripts = mention.subscripts[0], Subscript()
    both = subscripts if stored.shape[1] == 1 else subscripts[::-1]
    return f"Write `{show(replace(mention, subscripts=both))}`."
