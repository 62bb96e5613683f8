"""The IR's types. Unlike MLIR's, integers know their sign, so one opcode serves every type."""

from dataclasses import field

import numpy as np

from sparsenb.support.promotion import DTYPES, dtype_name
from sparsenb.support.records import record


@record
class Scalar:
    name: str
    dtype: np.dtype = field(compare=False, repr=False)

    @property
    def kind(self) -> str:
        """NumPy's letter: b, i, u, f or c."""
        return self.dtype.kind

    @property
    def element(self) -> Scalar:
        return self


@record
class Vector:
    element: Scalar
    lanes: int


@record
class MemRef:
    """A NumPy array: C-contiguous, or with any whole-element strides if `strided`."""

    element: Scalar
    rank: int = 1
    strided: bool = False


Type = Scalar | Vector | MemRef

_SCALARS = {name: Scalar(name, dtype) for name, dtype in DTYPES.items()}
BOOL, U8, I32, U32, I64, U64, F32, F64 = (
    _SCALARS[name] for name in ("bool", "u8", "i32", "u32", "i64", "u64", "f32", "f64")
)
INDEX = Scalar("index", DTYPES["i64"])


def scalar_type(dtype: np.dtype) -> Scalar:
    return _SCALARS[dtype_name(dtype)]


def with_element(shape: Type, element: Scalar) -> Scalar | Vector:
    """`element`, in as many lanes as `shape` has."""
    return Vector(element, shape.lanes) if isinstance(shape, Vector) else element
