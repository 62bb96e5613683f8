"""How a value is held in registers. Each is a short list of parts:

a real scalar or vector     one register; a bool is an i1
a complex one               the real part, then the imaginary part
a memref                    the array object, its data, its sizes, then any strides in bytes
"""

import struct
from collections.abc import Iterator, Sequence

import numpy as np

from sparsenb.backend.cpython import ArrayObject
from sparsenb.backend.writer import LlvmWriter, Register, lane_count, literal, vector_type
from sparsenb.ir.types import MemRef, Scalar, Type, Vector

Parts = Sequence[Register]


def register_type(element: Scalar) -> str:
    """The LLVM type of one part of a scalar."""
    if element.kind in "fc":
        return "float" if part_bytes(element) == 4 else "double"
    return "i1" if element.kind == "b" else f"i{8 * element.dtype.itemsize}"


def memory_type(element: Scalar) -> str:
    return "i8" if element.kind == "b" else register_type(element)


def part_count(element: Scalar) -> int:
    return 2 if element.kind == "c" else 1


def part_bytes(element: Scalar) -> int:
    return element.dtype.itemsize // part_count(element)


def part_types(type: Type) -> list[str]:
    if isinstance(type, MemRef):
        return ["ptr", "ptr"] + ["i64"] * (type.rank * (2 if type.strided else 1))
    lanes = type.lanes if isinstance(type, Vector) else 0
    return [vector_type(lanes, register_type(type.element))] * part_count(type.element)


def constant_parts(value: np.generic, type: Type) -> Parts:
    if type.element.kind in "fc":
        number = complex(value.item())
        texts = [f"0x{struct.pack('>d', part).hex()}" for part in (number.real, number.imag)]
    else:
        texts = [str(int(value.item()))]
    return [literal(part_type, text) for part_type, text in zip(part_types(type), texts)]


def array_parts(writer: LlvmWriter, array: Register, type: MemRef) -> Parts:
    parts = [array, writer.load("ptr", array, ArrayObject.data.offset)]
    for field in (ArrayObject.shape, ArrayObject.strides) if type.strided else (ArrayObject.shape,):
        numbers = writer.load("ptr", array, field.offset)
        parts += [writer.load("i64", numbers, 8 * axis) for axis in range(type.rank)]
    return parts


def spilled_size(types: Sequence[Type]) -> int:
    return sum(_spilled_size(part) for type in types for part in part_types(type))


def spill(writer: LlvmWriter, values: Sequence[Parts], buffer: Register) -> None:
    """Stores values one after another, for another function to `unspill`."""
    parts = [part for value in values for part in value]
    for part, offset in zip(parts, _offsets([part.type for part in parts])):
        writer.store(part, buffer, offset)


def unspill(writer: LlvmWriter, types: Sequence[Type], buffer: Register) -> list[Parts]:
    offsets = _offsets([part for type in types for part in part_types(type)])
    return [
        [writer.load(part, buffer, next(offsets)) for part in part_types(type)] for type in types
    ]


def _offsets(types: Sequence[str]) -> Iterator[int]:
    offset = 0
    for type in types:
        yield offset
        offset += _spilled_size(type)


def _spilled_size(type: str) -> int:
    return 8 * max(1, lane_count(type))
