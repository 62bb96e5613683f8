"""The rules for memrefs, and for the tensors that MLIR's sparsifier leaves around its loops."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from sparsenb.importer.loops.control_flow import Axis, counted_loops
from sparsenb.importer.loops.translator import Translator, own_name, rule
from sparsenb.importer.loops.values import Buffer, Meaning, SparseArgument, number_type
from sparsenb.importer.scalars import CONSTANTS, constant_value
from sparsenb.importer.tree import Operation, ShapedType, SsaValue, TypedNumber
from sparsenb.ir.builder import named
from sparsenb.ir.core import Op, Value
from sparsenb.ir.structure import keeps_every_bit
from sparsenb.ir.types import scalar_type
from sparsenb.storage.formats import Format
from sparsenb.storage.memory import too_large
from sparsenb.support.errors import SparseError

_APART = 128  # bytes between two threads' copies of a small array, so that they share no line


# Elements


def load(t: Translator, op: Operation, array: SsaValue, place: Sequence[Value]) -> Value:
    b, buffer = t.builder, t.buffer(op, array)
    is_distinct = _walks_a_segment(t, buffer, _checked(op, buffer, place))
    attrs = {"distinct": True} if is_distinct else {}
    element = b.load(buffer.memref, *buffer.prefix, *place, **attrs)
    type = number_type(array.type, op.span)
    return b.cast(element, type) if type.kind == "i" else element


def store(
    t: Translator, op: Operation, value: SsaValue, array: SsaValue, place: Sequence[Value]
) -> None:
    buffer = t.buffer(op, array)
    _write(t, op, t.number(op, value, number_type(array.type, op.span)), buffer, place)


def _write(t: Translator, op: Operation, value: Value, to: Buffer, place: Sequence[Value]) -> None:
    if to.is_index_array:
        raise op.unsupported("into a sparse tensor's positions or coordinates")
    element = to.memref.type.element
    value = t.builder.cast(value, element) if element.kind == "i" else value
    t.builder.store(value, to.memref, *to.prefix, *_checked(op, to, place))


def _checked(op: Operation, buffer: Buffer, place: Sequence[Value]) -> Sequence[Value]:
    if buffer.is_alias:
        raise op.unsupported("on an array that an `if` has chosen")
    if len(place) != len(buffer.sizes):
        raise op.error(f"has {len(place)} subscripts, but the array has rank {len(buffer.sizes)}")
    return place


def _walks_a_segment(t: Translator, coordinates: Buffer, place: Sequence[Value]) -> bool:
    """Whether this is `crd[p]`, in a loop of `p` from `pos[i]` to `pos[i + 1]`."""
    if not coordinates.segments or place[0] not in t.bounds:
        return False
    loads = [_before_casts(bound) for bound in t.bounds[place[0]]]
    own = [
        op for op in loads if op and op.name == "load" and op.operands[0] is coordinates.segments
    ]
    # Equal values are one `Value`, so this finds the text's own `i + 1`.
    return len(own) == 2 and own[1].operands[1] is t.builder.add(own[0].operands[1], 1)


def _before_casts(value: Value) -> Op | None:
    while value.op and keeps_every_bit(value.op):
        value = value.op.operands[0]
    return value.op


@rule("memref.load tensor.extract")
def _load(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(max(len(op.operands), 1), results=1)
    array, *place = op.operands
    return [load(t, op, array, t.indices(op, place))]


@rule("memref.store")
def _store(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(max(len(op.operands), 2))
    value, array, *place = op.operands
    store(t, op, value, array, t.indices(op, place))
    return []


# Whole arrays


def allocate(t: Translator, op: Operation, sizes: Sequence[Value]) -> Buffer:
    """A new array of zeros for an operation's result.

    The IR allocates nothing inside loops. So such an array is made once, before them, with a copy
    for each thread, and no loop around this place carries a dependence through it.
    """
    b, result = t.builder, op.results[0]
    element = scalar_type(result.type.element.dtype(op.span))
    name = t.unique(own_name(result, "buffer"))
    for size in sizes:
        if size not in t.sizes:
            b.check(b.op("ge", size, 0), SparseError, "The size of an array is negative.")
    if not t.scratch:
        error = partial(too_large, f"`{name}`", "")
        memref = b.alloc(element, sizes or [1], name, zeroed=True, error=error)
        return Buffer(memref, tuple(sizes), () if sizes else (b.constant(0),))
    entry = b.function.entry
    if not all(size in entry.arguments or size.op in entry.ops for size in sizes):
        raise op.unsupported("inside a loop, with a size that the loop computes,")
    known = math.prod(int(size.constant or _APART) for size in sizes) * element.dtype.itemsize
    spacing = -(-_APART // max(known, 1))
    with b.inside(entry):
        memref = b.alloc(element, [b.mul(b.threads(), spacing), *sizes], name, zeroed=True)
    for private in t.scratch:
        private.append(name)
    return Buffer(memref, tuple(sizes), (named(b.mul(b.worker(), spacing), "own"),))


def _dense_result(op: Operation) -> ShapedType:
    op.check(results=1)
    type = op.results[0].type
    if not isinstance(type, ShapedType) or type.kind == "vector":
        raise op.unsupported(f"of the type `{type}`")
    if type.kind == "tensor" and type.layout:
        raise op.unsupported("of a sparse tensor, in a function of loops,")
    return type


@rule("memref.alloc memref.alloca tensor.empty bufferization.alloc_tensor")
def _alloc(t: Translator, op: Operation) -> Sequence[Meaning]:
    shape, given = _dense_result(op).shape, iter(t.indices(op, op.operands))
    op.check(operands=shape.count(None), results=1)
    return [allocate(t, op, [next(given) if n is None else t.builder.constant(n) for n in shape])]


@rule("memref.dealloc bufferization.dealloc_tensor")
def _dealloc(t: Translator, op: Operation) -> Sequence[Meaning]:
    """An array lives until the call ends, so a use after this cannot stray."""
    return []


def _sweep(
    t: Translator, op: Operation, to: Buffer, element: Callable[[list[Value]], Value]
) -> None:
    """Builds loops that set every element of an array."""

    def body(place: list[Value], _: list[Meaning]) -> list[Meaning]:
        _write(t, op, element(place), to, place)
        return []

    zero, one = t.builder.constant(0), t.builder.constant(1)
    axes = [Axis(f"d{axis}", zero, size, one) for axis, size in enumerate(to.sizes)]
    counted_loops(t, op, axes, [], [], body)


def _filled(t: Translator, op: Operation, sizes: Sequence[Value], value: Value) -> Buffer:
    """A new tensor that holds one value."""
    new = allocate(t, op, sizes)
    if t.scratch or value.constant is None or any(value.constant.tobytes()):
        _sweep(t, op, new, lambda _: value)
    return new


@rule(" ".join(CONSTANTS))
def _constant(t: Translator, op: Operation) -> Sequence[Meaning]:
    """Makes a number, or a tensor that has it in every element."""
    b, number, type = t.builder, constant_value(op), op.results[0].type
    value = b.constant(number, number_type(type, op.span))
    if not isinstance(type, ShapedType):
        return [value]
    return [_filled(t, op, [b.constant(size or 0) for size in _dense_result(op).shape], value)]


@rule("linalg.fill")
def _fill(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(operands=2, results=len(op.results), regions=len(op.regions))
    number, array = op.operands
    value, old = t.number(op, number, number_type(array.type, op.span)), t.buffer(op, array)
    if op.results:
        op.check(operands=2, results=1, regions=len(op.regions))
        if op.results[0].type != array.type:
            raise op.error("needs a result of the type of its `outs`")
        return [_filled(t, op, old.sizes, value)]
    _sweep(t, op, old, lambda _: value)
    return []


@rule("memref.copy")
def _copy(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(operands=2)
    b, (source, target) = t.builder, (t.buffer(op, value) for value in op.operands)
    elements = {value.type.element for value in op.operands}
    if len(elements) > 1 or len(source.sizes) != len(target.sizes):
        raise op.error("needs two arrays of one shape and type")
    for pair in zip(source.sizes, target.sizes):
        b.check(b.op("eq", *pair), SparseError, "The shapes of a copy differ.")
    _sweep(t, op, target, lambda place: load(t, op, op.operands[0], place))
    return []


@rule(
    "memref.cast tensor.cast bufferization.to_buffer bufferization.to_tensor"
    " sparse_tensor.reinterpret_map sparse_tensor.load"
)
def _same_data(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(operands=1, results=1)
    b, (data,) = t.builder, t.all_of(op.operands)
    shape = getattr(op.results[0].type, "shape", ())
    for size, declared in zip(data.sizes, shape) if isinstance(data, Buffer) else ():
        if declared is not None:
            b.check(b.op("eq", size, declared), SparseError, "A cast's shape is not the array's.")
    return [data]


# Sizes, and the arrays of a sparse tensor


def _axis(t: Translator, op: Operation, rank: int) -> int:
    if (axis := t.indices(op, op.operands[1:])[0].constant) is None:
        raise op.unsupported("along an axis that is not a constant")
    if axis not in range(rank):
        raise op.error(f"has no axis {axis} here")
    return int(axis)


@rule("memref.dim tensor.dim")
def _dim(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(operands=2, results=1)
    array = op.operands[0]
    data, format = t.meanings[array], getattr(array.type, "layout", None)
    if isinstance(data, SparseArgument) and isinstance(format, Format):
        axis, levels = _axis(t, op, format.rank), zip(format.levels, data.level_sizes)
        return [t.builder.combine("mul", [size for own, size in levels if own.dimension == axis])]
    sizes = t.buffer(op, array).sizes
    return [sizes[_axis(t, op, len(sizes))]]


@rule("sparse_tensor.lvl")
def _level_size(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(operands=2, results=1)
    sizes = t.operand(op, op.operands[0], SparseArgument, "a sparse tensor").level_sizes
    return [sizes[_axis(t, op, len(sizes))]]


@rule("sparse_tensor.positions sparse_tensor.coordinates sparse_tensor.values")
def _level_array(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(operands=1, results=1)
    arrays = t.operand(op, op.operands[0], SparseArgument, "a sparse tensor").arrays
    name = op.name.removeprefix("sparse_tensor.")
    if name != "values":
        level = op.attribute("level", TypedNumber).value
        if (name := f"{'pos' if name == 'positions' else 'crd'}{level}") not in arrays:
            raise op.error(f"finds no such array in level {level}")
    return [arrays[name]]
