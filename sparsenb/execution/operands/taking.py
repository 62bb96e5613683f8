"""Takes users' operands as they come, and gives compiled code arrays that it can trust."""

from dataclasses import replace
from typing import Any

import numpy as np

from sparsenb.backend.processors import default_threads
from sparsenb.execution.operands.converting import convert
from sparsenb.execution.operands.validation import Validity, validate
from sparsenb.notation.program import UNDECLARED, Declaration
from sparsenb.storage.borrowing import borrow, malformed
from sparsenb.storage.faults import first_fault, trimmed
from sparsenb.storage.formats import Format
from sparsenb.storage.spelling import fill_option, format_name, parse_format
from sparsenb.storage.stored import Stored
from sparsenb.storage.values import cast, check_fill, type_holding
from sparsenb.support.errors import SparseError


def take(name: str, value: Any, declared: Declaration = UNDECLARED, threads: int = 1) -> Stored:
    """The operand in its declared format and type, or else in its own.

    SciPy arrays that need no conversion are borrowed unchecked, with `canonical` false.
    """
    try:
        stored = borrow(value)
        format, dtype = declared.format or stored.format, declared.dtype
        if stored.format.fill != 0 and not declared.names_fill:
            format = replace(format, fill=stored.format.fill)
        if format == stored.format and (dtype is None or dtype == stored.values.dtype):
            return stored
        return _as_declared(stored, format, dtype, threads)
    except SparseError as error:
        raise about(name, error) from None


def canonical(name: str, stored: Stored, threads: int = 1) -> Stored:
    """Validates a borrowed operand. Sorts it and adds up its duplicates, in a copy, if need be."""
    if stored.canonical:
        return stored
    try:
        return _validated(stored, stored.format, threads)
    except SparseError as error:
        raise about(name, error) from None


def take_spelled(
    name: str, stored: Stored, spelling: str | None, default: Format | None = None
) -> Stored:
    """The operand, canonical, in a format that is given as text. Large ones use every processor."""
    format = default if spelling is None else parse_format(spelling, len(stored.shape))
    declared = Declaration(format, names_fill=bool(fill_option(spelling or "")))
    threads = default_threads()
    return canonical(name, take(name, stored, declared, threads), threads)


def diagnose(name: str, stored: Stored) -> SparseError:
    """The error for an operand that failed a check in compiled code."""
    return about(name, _corruption(stored))


def about(name: str, error: SparseError) -> SparseError:
    """The same error, with the name of the operand that it concerns."""
    message = f"Cannot use `{name}`. {error.message}"
    return type(error)(message, error.span, error.hint)


def _corruption(stored: Stored) -> SparseError:
    return malformed(first_fault(stored) or "its arrays changed while they were being read")


def _validated(stored: Stored, format: Format, threads: int) -> Stored:
    """Validates a tensor and converts it to the sparse `format`, with at most one sort."""
    verdict = validate(stored, threads)
    if verdict is Validity.CANONICAL:
        arrays = stored.positions, stored.coordinates, stored.values
        stored = Stored(stored.format, stored.shape, *arrays)
    elif verdict is Validity.SPARE_ROOM:
        stored = trimmed(stored, canonical=True)
    elif verdict is Validity.UNSORTED:
        stored = trimmed(stored, canonical=False)
    else:
        raise _corruption(stored)
    is_done = stored.canonical and format is stored.format
    return stored if is_done else convert(stored, format, threads)


def _as_declared(stored: Stored, format: Format, dtype: np.dtype | None, threads: int) -> Stored:
    """Casts an operand to its declared type, and converts it to its declared format."""
    source = stored.format
    if format.rank != source.rank:
        raise SparseError(
            f"It has rank {source.rank}, with shape {stored.shape},"
            f" but the format `{format_name(format)}` is for rank {format.rank}."
        )
    if format.plain and source.plain:
        format = replace(format, levels=source.levels)  # C order or Fortran order, as it comes
    fill = format.fill
    if dtype is not None:
        check_fill(dtype, fill)
    dtype = type_holding(stored.values.dtype, fill) if dtype is None else dtype
    if dtype != stored.values.dtype:
        if not stored.canonical:  # as in SciPy, duplicates add up before they are cast
            stored = _validated(stored, source, threads)
        stored = replace(stored, values=cast(stored.values, dtype))
    if source.fill != fill:
        stored = stored.labelled(replace(source, fill=fill))
    if stored.format == format:
        return stored
    if not stored.canonical:
        stored = _validated(stored, format if format.is_sparse else stored.format, threads)
    return convert(stored, format, threads)
