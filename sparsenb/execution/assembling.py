"""Makes a tensor of the arrays that a nest returns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparsenb.execution.operands.converting import convert
from sparsenb.notation.tree import Access
from sparsenb.planning.plan import Nest
from sparsenb.storage.borrowing import listed
from sparsenb.storage.formats import Format, coordinate_format, with_dense_levels
from sparsenb.storage.levels import Shape, index_type
from sparsenb.storage.packing import from_coordinates
from sparsenb.storage.sorting import sorted_entries
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError
from sparsenb.support.operators import OPERATORS

# Takes a nest's outputs, its target's shape, and the operand whose pattern that has, if any.
_Build = Callable[[Sequence[Any], Shape, Any], Stored]


def assembler(nest: Nest) -> Callable[[Any, Shape, Any, int], Stored]:
    """The function that makes the nest's target. It takes what a `_Build` does, and `threads`."""
    target, assembly = nest.target, nest.assembly
    if assembly.mode == "dense":
        return lambda values, shape, *_: Stored.dense(target.format, shape, np.asarray(values))
    if assembly.like:
        build = _with_pattern(target.format)
    elif assembly.block and target.format.is_blocked:
        build = _in_blocks(target.format)
    elif assembly.mode == "unordered" and target.format.rank == 1 and target.is_sparse:
        build = _sorted_vector(nest)
    else:
        build = _unordered(nest) if assembly.mode == "unordered" else _in_order(nest)

    def assemble(outputs: Sequence[Any], shape: Shape, like: Stored | None, threads: int) -> Stored:
        try:
            stored = build(outputs, shape, like)
        except SparseError as error:
            raise _cannot_store(target, error) from None
        is_done = stored.format is target.format and stored.canonical
        return stored if is_done else store_result(target, stored, threads)

    return assemble


def assembled_format(nest: Nest) -> Format:
    """The format in which a nest writes its target. Entries that come unordered are a list."""
    wanted, assembly = nest.target.format, nest.assembly
    if assembly.mode == "dense" or assembly.like or (assembly.block and wanted.is_blocked):
        return wanted
    order, block = (
        [nest.target.indices.index(index) for index in indices]
        for indices in (assembly.indices, assembly.block)
    )
    format = with_dense_levels(coordinate_format(order, assembly.dense_first, wanted.fill), block)
    return wanted if format == wanted else format


def store_result(target: Access, stored: Stored, threads: int) -> Stored:
    """Converts a computed tensor to the format of its target."""
    try:
        return convert(stored, target.format, threads)
    except SparseError as error:
        raise _cannot_store(target, error) from None


def _cannot_store(target: Access, error: SparseError) -> SparseError:
    """The same error with the result's name, which storage does not know."""
    return type(error)(f"Cannot store `{target.name}`. {error.message}", target.span, error.hint)


def _with_pattern(format: Format) -> _Build:
    """For a result that has the entries of the operand `like`."""
    if format.declares_widths:  # converting then narrows the arrays
        format = replace(format, position_bits=None, coordinate_bits=None)

    def build(arrays: Sequence[np.ndarray], shape: Shape, like: Stored) -> Stored:
        if not like.values.size:  # its empty arrays were padded for the call
            arrays = [array[: own.size] for array, own in zip(arrays, like.arrays)]
        return Stored.from_arrays(format, shape, arrays)

    return build


def _in_blocks(format: Format) -> _Build:
    """For a result whose outputs are the arrays of bsr."""

    def build(outputs: Sequence[np.ndarray], shape: Shape, _: None) -> Stored:
        starts, columns, values = outputs
        positions = None, np.asarray(starts, index_type(len(columns))), None, None
        return Stored(format, shape, positions, (None, columns, None, None), values)

    return build


def _combiner(nest: Nest) -> np.ufunc:
    """The function that combines the terms that land on one element."""
    function = OPERATORS[nest.assignment.combine or "add"].function
    assert isinstance(function, np.ufunc)
    return function


def _unordered(nest: Nest) -> _Build:
    """For entries in any order. Those that add up are an unsorted `coo`; others are sorted here."""
    target, combine = nest.target, _combiner(nest)
    places = [nest.assembly.indices.index(index) for index in target.indices]

    def build(outputs: Sequence[np.ndarray], shape: Shape, _: None) -> Stored:
        coordinates, values = [outputs[place] for place in places], outputs[-1]
        if combine is np.add and target.format.is_sparse:
            return listed(coordinates, values, shape)
        return from_coordinates(coordinates, values, shape, target.format, combine=combine)

    return build


def _sorted_vector(nest: Nest) -> _Build:
    """For a vector's entries in any order. Once they are sorted, they need no packing."""
    combine, in_order = _combiner(nest), _in_order(nest)

    def build(outputs: Sequence[np.ndarray], shape: Shape, _: None) -> Stored:
        keys, values = sorted_entries(outputs[:1], shape, outputs[-1], combine)
        return in_order([*keys, values], shape, None)

    return build


def _in_order(nest: Nest) -> _Build:
    """For sorted entries, which are already a tensor: COO, or with a dense first level."""
    format, dense_first = assembled_format(nest), nest.assembly.dense_first
    above, below = (None,) * dense_first, (None,) * (len(nest.assembly.indices) - dense_first - 1)
    dense = (None,) * len(nest.assembly.block)

    def build(outputs: Sequence[np.ndarray], shape: Shape, _: None) -> Stored:
        *indices, values = outputs
        count = len(indices[-1])
        starts = np.asarray(indices.pop(0) if dense_first else (0, count), index_type(count))
        positions = *above, starts, *below, *dense
        return Stored(format, shape, positions, (*above, *indices, *dense), values)

    return build
