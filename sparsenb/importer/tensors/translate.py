"""Runs a function's own operations, which make whole tensors."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparsenb.importer.calls import CallStack
from sparsenb.importer.scalars import CONSTANTS, SCALARS
from sparsenb.importer.tensors import layouts
from sparsenb.importer.tensors.bodies import Bindings
from sparsenb.importer.tensors.draft import (
    Draft,
    NamedTensor,
    argument,
    format_of,
    indices_for,
    tensor_type,
)
from sparsenb.importer.tensors.formulas import I64, Formula, apply, cast, number, presence, product
from sparsenb.importer.tensors.named import NAMED_NESTS, converted, elementwise
from sparsenb.importer.tensors.nests import generic, ins_and_outs, run_nest
from sparsenb.importer.tensors.source import KernelText, write_source
from sparsenb.importer.tree import (
    Elements,
    MlirFunction,
    Operation,
    ShapedType,
    UnsupportedError,
)
from sparsenb.storage.formats import Format, coo_format
from sparsenb.storage.packing import from_coordinates
from sparsenb.storage.spelling import parse_format
from sparsenb.storage.values import check_fill
from sparsenb.support.errors import SparseError
from sparsenb.support.source import MAX_RANK, MAX_SOURCE_BYTES
from sparsenb.support.stack import recursive

type Symbol = Formula | NamedTensor

_TOP = r"sparsenb\.top_along_([0-9]{1,2})(_[0-9]+)?"  # our own `linalg` stage only declares these


def translate(function: MlirFunction, functions: Mapping[str, MlirFunction]) -> KernelText:
    """The function as a kernel in index notation. `functions` are those that it may call."""
    if function.refusal:
        raise function.refusal
    arguments = []
    for position, value in enumerate(function.blocks[0].arguments):
        tensor = argument(value.name, position, value.type, value.span)
        for attributes in function.argument_attributes[position : position + 1]:
            tensor.format = _with_fill(tensor.format, attributes, tensor.dtype)
        arguments.append(tensor)
    draft = Draft()
    is_tensor = [isinstance(type, ShapedType) for type in function.type.inputs]
    symbols = [each if whole else each.read() for each, whole in zip(arguments, is_tensor)]
    results = _call(Bindings(draft, CallStack(functions)), function, symbols)
    if not results:
        raise UnsupportedError(f"`@{function.name}` has no result to compute.", function.span)
    text = write_source(draft, arguments, _as_results(draft, results))
    if len(text.source) > MAX_SOURCE_BYTES:
        message = (
            f"In index notation, it passes a kernel's limit of {MAX_SOURCE_BYTES // 1024} KiB."
        )
        raise UnsupportedError(message, function.span, "Split it into several functions.")
    return text


def _as_results(draft: Draft, symbols: Sequence[Symbol]) -> list[NamedTensor]:
    """The returned values, each as a different tensor that a statement makes."""
    results: list[NamedTensor] = []
    for each in symbols:
        if isinstance(each, Formula):
            is_whole = each.operator == "read" and not each.arguments
            each = each.detail if is_whole else NamedTensor("", each.dtype, uniform=each)
        if each.is_input or each.uniform or each in results:
            each = draft.copy(each, "" if each.is_input else each.hint)
        results.append(each)
    return results


@recursive
def _call(at: Bindings, function: MlirFunction, given: Sequence[Symbol]) -> list[Symbol]:
    """Runs a function's body, and returns its results."""
    with at.calls.inside(function):
        block, *others = function.blocks
        if others:
            raise UnsupportedError("Branches among tensors are not supported.", function.span)
        if not block.operations or (last := block.operations[-1]).name != "func.return":
            raise SparseError(f"`@{function.name}` must end in `return`.", function.span)
        last.check_types(last.operands, function.type.results)
        at = replace(at, values=dict(zip(block.arguments, given)))
        for op in block.operations[:-1]:
            at.draft.span = op.span
            at.define(op, _run(at, op))
    return [at.values[value] for value in last.operands]


def _run(at: Bindings, op: Operation) -> Sequence[Symbol]:
    dialect, _, name = op.name.partition(".")
    if op.name == "func.call":
        callee = at.calls.callee(op)
        if not callee.blocks and (top := re.fullmatch(_TOP, callee.name)):
            return [_top(at, op, int(top[1]))]
        return _call(at, callee, [at.values[value] for value in op.operands])
    if op.name == "bufferization.dealloc_tensor":
        return ()
    if op.name in _OPERATIONS:
        return [_OPERATIONS[op.name](at, op)]
    if op.name == "linalg.generic":
        return run_nest(at, op, generic(at, op))
    if dialect == "linalg" and name in NAMED_NESTS:
        return run_nest(at, op, NAMED_NESTS[name](at, op, name))
    if not any(isinstance(value.type, ShapedType) for value in op.results):
        return at.run(op)
    if op.name in SCALARS:
        return run_nest(at, op, elementwise(at, op))
    if op.name in CONSTANTS:
        return [_constant(op)]
    raise op.unsupported("on tensors")


def _with_fill(format: Format, attributes: Mapping[str, Any], dtype: np.dtype) -> Format:
    """The format with the fill that our own `linalg` stage records, since MLIR's is always 0."""
    if "sparsenb.fill" not in attributes:
        return format
    fill = parse_format(f"dense fill={attributes['sparsenb.fill']!s:.100}", 0).fill
    if dtype.kind == "i" and isinstance(fill, int):  # it may be written as unsigned
        fill = int(number(fill, dtype).number)
    check_fill(dtype, fill)
    return replace(format, fill=fill)


def _like_result(op: Operation, shape: Sequence[Formula], **fields: Any) -> NamedTensor:
    (value,) = op.results
    dtype, format = value.type.element.dtype(op.span), format_of(value.type, op.span)
    format = _with_fill(format, op.attributes, dtype)
    return NamedTensor(value.name, dtype, format, tuple(shape), **fields)


def _constant(op: Operation) -> NamedTensor:
    op.check(operands=0, results=1)
    given = op.attribute("value", Elements)
    if given.type != op.results[0].type:
        raise op.error(f"needs a value of the type `{op.results[0].type}`")
    shape = tuple(size or 0 for size in given.type.shape)
    tensor, values = _like_result(op, list(map(number, shape))), given.values
    if given.coordinates is not None:
        if not shape:
            raise op.unsupported("with `sparse<…>` of rank 0")
        tensor.format = coo_format(len(shape))
        tensor.data = from_coordinates(list(given.coordinates.T), values, shape, tensor.format)
        return tensor
    if len(shape) == 1 and shape[0] <= MAX_RANK:
        tensor.elements = tuple(number(n, tensor.dtype) for n in np.broadcast_to(values, shape))
    first = values.flat[0] if values.size else 0
    if values.tobytes() == np.full_like(values, first).tobytes():
        tensor.uniform = number(first, tensor.dtype)
    else:
        tensor.data = values
    return tensor


def _empty(at: Bindings, op: Operation) -> NamedTensor:
    """`tensor.empty` and `alloc_tensor`. Their elements, which MLIR leaves undefined, are 0."""
    op.check(results=1)
    declared = tensor_type(op.results[0].type, op.span).shape
    if op.operands and op.operands[0].type == op.results[0].type:  # `copy(%t)`
        return at.tensor(op, op.operands[0])
    hints = op.name == "bufferization.alloc_tensor"
    if len(op.operands) - declared.count(None) not in (0, hints):
        raise op.error(f"needs a size for each `?`, of which there are {declared.count(None)}")
    sizes = iter(at.scalars(op))
    shape = [at.draft.size(next(sizes), op) if n is None else number(n) for n in declared]
    tensor = _like_result(op, shape)
    tensor.uniform = number(tensor.format.fill, tensor.dtype)
    return tensor


def _splat(at: Bindings, op: Operation) -> NamedTensor:
    if not op.operands:
        raise op.error("needs a value")
    tensor = _empty(at, replace(op, operands=op.operands[1:]))
    return replace(tensor, uniform=converted(op, at.scalar(op, op.operands[0]), tensor.dtype))


def _fill(at: Bindings, op: Operation) -> NamedTensor:
    op.check(operands=2, results=1, regions=len(op.regions))
    _, (outs,) = ins_and_outs(at, op)
    value = converted(op, at.scalar(op, op.operands[0]), outs.dtype)
    return NamedTensor(
        op.results[0].name, outs.dtype, outs.declared_format, outs.shape, uniform=value
    )


def _convert(at: Bindings, op: Operation) -> NamedTensor:
    """`sparse_tensor.convert` and `tensor.cast`. Either may change only what the type knows."""
    op.check(operands=1, results=1)
    source = at.tensor(op, op.operands[0])
    result = _like_result(op, at.draft.fitted(source.shape, op))
    if result.format.is_sparse and "sparsenb.fill" not in op.attributes:
        result.format = replace(result.format, fill=source.format.fill)
    if (result.format, result.dtype) == (source.declared_format, source.dtype):
        return source
    place = indices_for(len(source.shape))
    value = converted(op, source.uniform or source.read(place), result.dtype)
    if source.uniform:
        return replace(result, uniform=value)
    return at.draft.assign(result, place, value)


def _from_elements(at: Bindings, op: Operation) -> NamedTensor:
    op.check(results=1)
    shape, elements = tensor_type(op.results[0].type, op.span).shape, at.scalars(op)
    tensor = _like_result(op, [number(len(elements))] * len(shape), elements=tuple(elements))
    if shape not in ((), (len(elements),)) or not 0 < len(elements) <= MAX_RANK:
        raise op.unsupported(f"that makes anything but a vector of up to {MAX_RANK} elements")
    if {element.dtype for element in elements} != {tensor.dtype} or elements[1:] and not shape:
        raise op.error(f"needs the elements of `{op.results[0].type}`")
    place, value = indices_for(len(shape)), elements[-1]
    for position, element in enumerate(elements[:-1]):
        value = apply("select", apply("eq", place[0], number(position)), element, value)
    return at.draft.assign(tensor, place, value)


def _number_of_entries(at: Bindings, op: Operation) -> Formula:
    op.check(operands=1, results=1)
    source = at.tensor(op, op.operands[0])
    if not source.is_sparse:
        return product(source.shape)
    if source.uniform:
        source = at.draft.copy(source, source.hint)
    place = indices_for(len(source.shape))
    each = cast(presence(source.read(place)), I64)
    count = Formula("reduce", (each,), I64, ("add", tuple(index.detail for index in place)))
    return at.draft.assign(NamedTensor(op.results[0].name, I64), (), count).read()


def _top(at: Bindings, op: Operation, axis: int) -> NamedTensor:
    """Applies `top` to a nest's own value, whose zeros a sparse result might have dropped."""
    op.check(operands=2, results=1)
    source, count = at.tensor(op, op.operands[0]), at.scalar(op, op.operands[1])
    if axis >= len(source.shape):
        raise op.error(f"needs a tensor with an axis {axis}")
    place: Sequence[Formula] = indices_for(len(source.shape))
    value = source.read(place)
    for made in at.draft.assignments:
        if made.target is source and made.start:
            place, value = made.subscripts, made.value
    kept = Formula("top", (value, count), source.dtype, place[axis].detail)
    result = NamedTensor(op.results[0].name, source.dtype, source.declared_format, source.shape)
    return at.draft.assign(result, place, kept)


_OPERATIONS: dict[str, Callable[[Bindings, Operation], Symbol]] = {
    "tensor.empty": _empty,
    "bufferization.alloc_tensor": _empty,
    "linalg.fill": _fill,
    "sparse_tensor.convert": _convert,
    "tensor.cast": _convert,
    "sparse_tensor.load": _convert,  # insertions are complete as soon as they are made
    "tensor.splat": _splat,
    "tensor.from_elements": _from_elements,
    "sparse_tensor.number_of_entries": _number_of_entries,
    "tensor.collapse_shape": layouts.collapse_shape,
    "tensor.expand_shape": layouts.expand_shape,
    "tensor.reshape": layouts.reshape,
    "tensor.pad": layouts.pad,
    "tensor.insert": layouts.insert,
    "tensor.extract_slice": layouts.extract_slice,
    "sparse_tensor.concatenate": layouts.concatenate,
}
