"""The types of Python's and NumPy's numbers, and the type that covers several of them."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsenb.ir.types import BOOL, F64, INDEX, Scalar, scalar_type


@dataclass(frozen=True)
class NumberType:
    """A NumPy scalar's type, or with `python`, the class of a Python number, which is weak."""

    scalar: Scalar
    python: type | None = None

    @property
    def kind(self) -> str:
        return self.scalar.kind

    @property
    def name(self) -> str:
        if self.python:
            return self.python.__name__
        return "bool_" if self.kind == "b" else self.scalar.dtype.name

    def make(self, number: Any) -> Any:
        return (self.python or self.scalar.dtype.type)(number)


TRUTH, INT, FLOAT = NumberType(BOOL, bool), NumberType(INDEX, int), NumberType(F64, float)
COMPLEX = NumberType(scalar_type(np.dtype(complex)), complex)
PYTHON_TYPES = {type.python: type for type in (TRUTH, INT, FLOAT, COMPLEX)}

Types = tuple[NumberType, ...]


def union(*groups: Iterable[NumberType]) -> Types:
    """Python's types come first, then NumPy's from the narrowest."""
    types = set(itertools.chain(*groups))
    return tuple(sorted(types, key=lambda t: (not t.python, "buifc".index(t.kind), _size(t))))


def _size(type: NumberType) -> int:
    return type.scalar.dtype.itemsize


def joint_scalar(types: Types) -> Scalar:
    if len(types) == 1 or types[-1].python:
        return types[-1].scalar
    return scalar_type(np.result_type(*(type.make(0) for type in types)))
