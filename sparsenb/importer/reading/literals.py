"""Gives the numbers in the text their values, which depend on a type that is written after them."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsenb.importer.tree import Elements, ElementType, MlirType, Opaque, ShapedType, TypedNumber
from sparsenb.support.errors import SparseError
from sparsenb.support.source import Span


@dataclass(frozen=True)
class Spelling:
    """A number as it was written."""

    text: str
    span: Span


def typed_number(number: Spelling, type: MlirType | None) -> TypedNumber:
    """A number of a type, which is i64 or f64 if it is not named."""
    type = type or ElementType("f64" if "." in number.text else "i64")
    if not isinstance(type, ElementType) or type.name.startswith("complex"):
        raise SparseError(f"A single number cannot have the type `{type}`.", number.span)
    if not type.is_supported:
        return TypedNumber(math.nan, type)  # whatever uses it is refused for its type
    return TypedNumber(_value(number, type.dtype()).item(), type)


def _value(number: Spelling, dtype: np.dtype) -> np.generic:
    text, bits = number.text, 1 if dtype.kind == "b" else 8 * dtype.itemsize
    if dtype.kind == "f" and "x" not in text:
        with np.errstate(over="ignore"):
            return dtype.type(float(text))
    if "." in text:
        raise SparseError("An integer cannot have a decimal point.", number.span)
    whole = int(text[:42], 16 if "x" in text else 10)
    if len(text) > 42 or not -(2 ** (bits - 1)) <= whole < 2**bits:
        raise SparseError(f"This number does not fit in {bits} bits.", number.span)
    # A signless integer is only its bits, and so is a float in hexadecimal.
    return np.dtype(f"u{dtype.itemsize}").type(whole % 2**bits).view(dtype)


def elements(keyword: str, parts: list[Any], type: MlirType, span: Span) -> Elements | Opaque:
    """The value of `dense<values>` or of `sparse<coordinates, values>`."""
    if not isinstance(type, ShapedType) or None in type.shape:
        raise SparseError(f"`{keyword}<…>` needs a type with a fixed shape, not `{type}`.", span)
    if not type.element.is_supported:
        return Opaque(keyword)
    dtype, shape = type.element.dtype(), tuple(size or 0 for size in type.shape)
    if len(parts) not in (0, 1 if keyword == "dense" else 2):
        raise SparseError("Expected `dense<values>` or `sparse<coordinates, values>`.", span)
    if keyword == "dense":
        values = _array(parts[0], dtype, shape, span) if parts else None
        if values is None and 0 not in shape:
            raise SparseError("`dense<>` has no values, but its type has elements.", span)
        return Elements(type, np.zeros((), dtype) if values is None else values)
    places, stored = parts or ([], [])
    if isinstance(places, Spelling):
        places = [[places] * len(shape)]
    count = len(places) if isinstance(places, list) else 0
    is_flat = count and len(shape) == 1 and not isinstance(places[0], list)
    listed = (count,) if is_flat or not count else (count, len(shape))
    coordinates = _array(places, np.dtype(np.int64), listed, span)
    coordinates = np.resize(coordinates, (count, len(shape)))
    if ((coordinates < 0) | (coordinates >= shape)).any():
        raise SparseError(f"A coordinate lies outside `{type}`.", span)
    values = np.broadcast_to(_array(stored, dtype, (count,), span), count)
    return Elements(type, values, coordinates)


def _array(literal: Any, dtype: np.dtype, shape: tuple[int, ...], span: Span) -> np.ndarray:
    """Nested lists as an array of this shape, or one number as an array of rank 0."""
    if isinstance(literal, str):
        return _from_bytes(literal, dtype, shape, span)
    if not isinstance(literal, list):
        return np.asarray(_element(literal, dtype, span))
    rows = [literal]
    for size in shape:
        if not all(isinstance(row, list) and len(row) == size for row in rows):
            raise SparseError(f"These values do not have the shape {list(shape)}.", span)
        rows = [item for row in rows for item in row]
    flat = np.array([_element(item, dtype, span) for item in rows], dtype)
    return flat.reshape(shape) if rows or len(shape) == 1 else np.zeros((), dtype)


def _element(item: Any, dtype: np.dtype, span: Span) -> Any:
    match item:
        case Spelling() if dtype.kind != "c":
            return _value(item, dtype)
        case tuple((real, imaginary)) if dtype.kind == "c":
            part = np.finfo(dtype).dtype
            return dtype.type(complex(_value(real, part), _value(imaginary, part)))
    wanted = "a pair such as `(1.0, 0.0)`" if dtype.kind == "c" else "one number"
    raise SparseError(f"Each of these elements must be {wanted}.", span)


def _from_bytes(text: str, dtype: np.dtype, shape: tuple[int, ...], span: Span) -> np.ndarray:
    """Reads "0x…", in which MLIR prints a large constant. It packs truth values in bits."""
    count = math.prod(shape)
    if re.fullmatch(r"0x([0-9A-Fa-f]{2})+", text):
        data = np.frombuffer(bytes.fromhex(text[2:]), np.uint8)
        if dtype.kind == "b" and len(data) == (count + 7) // 8:
            return np.unpackbits(data, count=count, bitorder="little").view(bool).reshape(shape)
        if dtype.kind != "b" and len(data) in (dtype.itemsize, count * dtype.itemsize):
            values = data.view(dtype)
            return values.reshape(shape if len(values) == count else ())
    raise SparseError(f"This string is not the bytes of {count} elements, in hexadecimal.", span)
