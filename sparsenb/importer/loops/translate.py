"""Translates a whole function, for given types of its arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sparsenb.importer.loops import affine  # noqa: F401  (it brings all the rules)
from sparsenb.importer.loops.translator import Translator, inline_function, own_name
from sparsenb.importer.loops.values import Buffer, Meaning, SparseArgument, number_type
from sparsenb.importer.tree import MlirFunction, MlirType, Opaque, ShapedType, UnsupportedError
from sparsenb.ir.core import Function, Value
from sparsenb.ir.types import INDEX, MemRef, Type, scalar_type
from sparsenb.storage.formats import Format
from sparsenb.support.promotion import DTYPES
from sparsenb.support.source import Span

_LOOPS = ("scf.for", "scf.parallel", "scf.while", "affine.for", "affine.parallel")


class Piece(NamedTuple):
    """An argument of the IR. A sparse tensor gives several: its arrays, then its levels' sizes."""

    position: int
    suffix: str
    type: Type


class Returned(NamedTuple):
    """Where a result is found: among the IR's results, or else among the text's arguments."""

    number: int
    is_argument: bool = False


@dataclass(frozen=True)
class Translation:
    function: Function
    results: tuple[Returned, ...]

    @property
    def written(self) -> list[int]:
        """The numbers of the pieces that it stores into."""
        arrays = {op.operands[1] for op in self.function.walk() if op.name == "store"}
        return [n for n, value in enumerate(self.function.arguments) if value in arrays]


def has_loops(function: MlirFunction, functions: Mapping[str, MlirFunction]) -> bool:
    """Whether a function is for this front end: it has a loop or a memref, or no tensor."""
    reached, kinds = {function.name: function}, set[str]()
    for each in (pending := [function]):
        types = [*each.type.inputs, *(value.type for op in each.walk() for value in op.results)]
        kinds.update(type.kind for type in types if isinstance(type, ShapedType))
        kinds.update("loop" for op in each.walk() if op.name in _LOOPS)
        for name in (op.attributes.get("callee") for op in each.walk()):
            if isinstance(name, str) and name in functions and name not in reached:
                pending.append(reached.setdefault(name, functions[name]))
    return not kinds.isdisjoint({"loop", "memref"}) or "tensor" not in kinds


def sparse_format(type: MlirType) -> Format | None:
    """The encoding of a tensor, if it has one."""
    if not isinstance(type, ShapedType) or type.kind != "tensor":
        return None
    if isinstance(type.layout, Opaque):
        raise type.layout.refusal or UnsupportedError(f"`{type.layout}` is not supported.")
    return type.layout


def declared_pieces(function: MlirFunction) -> list[Piece]:
    """The IR's arguments, if arrays are contiguous and level arrays as the encoding says."""
    pieces = enumerate(_pieces(type, function.span) for type in function.type.inputs)
    return [Piece(position, *piece) for position, own in pieces for piece in own]


def _pieces(type: MlirType, span: Span) -> Iterator[tuple[str, Type]]:
    if not isinstance(type, ShapedType):
        yield "", number_type(type, span)
        return
    if type.kind == "vector":
        raise UnsupportedError(f"An argument of the type `{type}` is not supported.", span)
    element = scalar_type(type.element.dtype(span))
    if format := sparse_format(type):
        for array in format.index_arrays:
            bits = format.position_bits if array.role == "positions" else format.coordinate_bits
            yield f".{array.name}", MemRef(scalar_type(DTYPES[f"i{bits or 64}"]))
        yield ".values", MemRef(element)
        yield from ((f".size{depth}", INDEX) for depth in range(len(format.levels)))
    else:
        yield "", MemRef(element, max(type.rank, 1))


def translate(
    function: MlirFunction, functions: Mapping[str, MlirFunction], pieces: Sequence[Piece]
) -> Translation:
    """The function's sequential IR. Later passes add the checks on its subscripts."""
    if function.refusal:
        raise function.refusal
    t = Translator(function.name, functions)
    given = []
    for position, parameter in enumerate(function.blocks[0].arguments):
        name, own = own_name(parameter, "arg"), (p for p in pieces if p.position == position)
        values = {p.suffix[1:]: t.builder.argument(p.type, t.unique(name + p.suffix)) for p in own}
        given.append(_meaning(t, parameter.type, values))
    returned: list[Value] = []
    results = []
    for meaning in inline_function(t, function, given):
        if isinstance(meaning, tuple):
            raise UnsupportedError("A struct as a result is not supported.", function.span)
        if isinstance(meaning, SparseArgument) or (
            isinstance(meaning, Buffer) and meaning in given
        ):
            results.append(Returned(given.index(meaning), is_argument=True))
        elif isinstance(meaning, Buffer) and meaning.memref in returned:
            results.append(Returned(returned.index(meaning.memref)))
        else:
            results.append(Returned(len(returned)))
            returned.append(meaning.memref if isinstance(meaning, Buffer) else meaning)
    return Translation(t.builder.finish(*returned), tuple(results))


def _meaning(t: Translator, type: MlirType, values: Mapping[str, Value]) -> Meaning:
    """What a parameter stands for, from its pieces by their suffixes."""
    if not isinstance(type, ShapedType):
        return values[""]
    if not (format := sparse_format(type)):
        return _buffer(t, values[""], type.shape)
    arrays = {"values": _buffer(t, values["values"], [None])}
    for array in format.index_arrays:
        is_unique = array.role == "coordinates" and format.levels[array.depth].unique
        arrays[array.name] = replace(
            _buffer(t, values[array.name], [None]),
            is_index_array=True,
            segments=values.get(f"pos{array.depth}") if is_unique else None,
        )
    sizes = tuple(values[f"size{depth}"] for depth in range(len(format.levels)))
    t.sizes.update(sizes)
    return SparseArgument(sizes, arrays)


def _buffer(t: Translator, memref: Value, shape: Sequence[int | None]) -> Buffer:
    b = t.builder
    sizes = tuple(
        b.size(memref, axis) if n is None else b.constant(n) for axis, n in enumerate(shape)
    )
    t.sizes.update(sizes)
    return Buffer(memref, sizes, () if sizes else (b.constant(0),))
