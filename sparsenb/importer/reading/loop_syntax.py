"""The syntax of loops and of the arrays that they work on: `affine`, `scf`, `memref` and `cf`."""

import re
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from sparsenb.importer.reading.reader import Reader
from sparsenb.importer.reading.syntax import (
    an_index,
    element_of_first,
    pattern,
    read_pattern,
    syntax,
    terminator,
)
from sparsenb.importer.tree import (
    INDEX_TYPE,
    AffineExpr,
    AffineMap,
    AffineName,
    AffineSet,
    Elements,
    ElementType,
    MlirType,
    Operation,
    ShapedType,
    SsaValue,
    TypedNumber,
)
from sparsenb.support.errors import SparseError

# The kinds of reduction in `affine.parallel`, in MLIR's order, which numbers them.
REDUCTIONS = """addf addi andi assign maximumf maxnumf maxs maxu minimumf minnumf mins minu mulf
    muli ori xori""".split()  # noqa: SIM905

syntax("scf.yield scf.reduce.return affine.yield")(terminator)
pattern("cf.assert", "%condition , $msg")
pattern("math.cttz math.ctpop", "%bits : type(bits,result)")
pattern("llvm.mlir.poison llvm.mlir.undef", ": type(result)")

pattern("memref.load", "%array [ %place... ] : type(array)", element_of_first)
pattern("memref.store", "%value , %array [ %place... ] : type(array)")
pattern("memref.dim sparse_tensor.lvl", "%array , %axis : type(array)", an_index)
pattern("memref.alloc memref.alloca", "( %sizes... ) : type(result)")
pattern("memref.dealloc", "%array : type(array)")
pattern("memref.copy", "%source , %target : type(source) to type(target)")
pattern(
    "memref.cast sparse_tensor.positions sparse_tensor.coordinates sparse_tensor.values"
    " sparse_tensor.reinterpret_map",
    "%source : type(source) to type(result)",
)


@syntax("bufferization.to_buffer bufferization.to_tensor sparse_tensor.load")
def _same_data(reader: Reader, op: Operation) -> Sequence[MlirType]:
    read_pattern(reader, op, "%source")
    while reader.sees("read_only", "restrict", "writable", "hasInserts"):
        op.attributes[reader.take().text] = True
    read_pattern(reader, op, ":")
    source = reader.type_of(*op.operands)
    if op.name == "sparse_tensor.load":
        return [source]
    return read_pattern(reader, op, "to type(result)")


@syntax("llvm.insertvalue llvm.extractvalue")
def _struct_field(reader: Reader, op: Operation) -> Sequence[MlirType]:
    """Reads `%new, %struct[1] : type`. The generic form has the struct first."""
    op.operands = reader.separated(reader.operand)[::-1]
    position = op.attributes["position"] = tuple(reader.enclosed("[", reader.integer))
    reader.expect(":")
    fields = struct_fields(type := reader.type_of(op.operands[0]))
    if len(position) != 1 or position[0] not in range(len(fields)):
        raise op.unsupported("of anything but a struct of numbers")
    return [type if op.name == "llvm.insertvalue" else fields[position[0]]]


def struct_fields(type: MlirType) -> list[ElementType]:
    """The types in an `!llvm.struct`, or none if it is another type."""
    listed = re.fullmatch(r"!llvm\.struct<\(([\w, ]+)\)>", str(type))
    return [ElementType(name.strip()) for name in listed[1].split(",")] if listed else []


# What the loops share


def _bindings(reader: Reader) -> tuple[list[SsaValue], list[SsaValue]]:
    """Reads `(%a = %x, %b = %y)`, and returns the new values and the old."""

    def binding() -> tuple[SsaValue, SsaValue]:
        new = reader.new_value()
        reader.expect("=")
        old = reader.operand()
        new.type = old.type
        return new, old

    pairs = reader.enclosed("(", binding)
    return [new for new, _ in pairs], [old for _, old in pairs]


def _iter_args(reader: Reader, op: Operation) -> list[SsaValue]:
    """Reads `iter_args(%sum = %zero) -> f64`, if it is there, and returns the carried values."""
    if not reader.accept("iter_args"):
        return []
    carried, initial = _bindings(reader)
    reader.check_types(initial, reader.arrow_types(), reader.last)
    op.operands += initial
    return carried


def _variables(reader: Reader) -> list[SsaValue]:
    """Reads `(%i, %j) =`."""
    variables = reader.enclosed("(", reader.new_value)
    reader.expect("=")
    return variables


def _body(reader: Reader, op: Operation, arguments: Sequence[SsaValue]) -> None:
    op.regions.append(reader.region(arguments))
    op.attributes |= reader.optional_dictionary()


def _branches(reader: Reader, op: Operation) -> Sequence[MlirType]:
    types = reader.arrow_types()
    op.regions = [reader.region(), reader.region() if reader.accept("else") else []]
    op.attributes |= reader.optional_dictionary()
    return types


# scf


@syntax("scf.for")
def _for(reader: Reader, op: Operation) -> Sequence[MlirType]:
    if reader.accept("unsigned"):
        op.attributes["unsignedCmp"] = True
    variable = reader.new_value()
    read_pattern(reader, op, "= %lower to %upper step %step")
    carried = _iter_args(reader, op)
    if reader.accept(":"):
        variable.type = reader.type()
    _body(reader, op, [variable, *carried])
    return [value.type for value in carried]


@syntax("scf.parallel")
def _parallel(reader: Reader, op: Operation) -> Sequence[MlirType]:
    variables, groups = _variables(reader), []
    for keyword in ("to", "step", ""):
        groups.append(reader.enclosed("(", reader.operand))
        reader.expect(*keyword.split())
    groups.append(reader.enclosed("(", reader.operand) if reader.accept("init") else [])
    op.operands = list(chain(*groups))
    op.attributes["operandSegmentSizes"] = tuple(map(len, groups))
    types = reader.arrow_types()
    _body(reader, op, variables)
    return types


@syntax("scf.reduce")
def _reduce(reader: Reader, op: Operation) -> Sequence[MlirType]:
    if reader.accept("("):
        op.operands = reader.typed_operands()
        reader.expect(")")
    if op.operands:
        op.regions = reader.separated(reader.region)
    op.attributes |= reader.optional_dictionary()
    return ()


@syntax("scf.while")
def _while(reader: Reader, op: Operation) -> Sequence[MlirType]:
    carried, op.operands = _bindings(reader) if reader.sees("(") else ([], [])
    reader.expect(":")
    types = reader.signature_of(op.operands)
    op.regions.append(reader.region(carried))
    reader.expect("do")
    op.regions.append(reader.region())
    if reader.accept("attributes"):
        op.attributes |= reader.dictionary()
    return types


@syntax("scf.condition")
def _condition(reader: Reader, op: Operation) -> Sequence[MlirType]:
    read_pattern(reader, op, "( %go )")
    op.attributes |= reader.optional_dictionary()
    op.operands += reader.typed_operands()
    return ()


@syntax("scf.if")
def _if(reader: Reader, op: Operation) -> Sequence[MlirType]:
    read_pattern(reader, op, "%condition")
    return _branches(reader, op)


# affine


def _applied[T: (AffineMap, AffineSet)](reader: Reader, op: Operation, kind: type[T]) -> T:
    """Reads a map or a set with its operands, as in `#map(%i, %j)[%n]`."""
    first, mapping = reader.next, reader.attribute()
    if not isinstance(mapping, kind):
        wanted = "affine_map" if kind is AffineMap else "affine_set"
        raise SparseError(f"`{op.name}` needs an `{wanted}` here.", reader.since(first))
    dimensions = reader.enclosed("(", reader.operand)
    symbols = reader.enclosed("[", reader.operand) if reader.sees("[") else []
    if (len(dimensions), len(symbols)) != (len(mapping.dimensions), len(mapping.symbols)):
        counts = f"{len(mapping.dimensions)} dimensions and {len(mapping.symbols)} symbols"
        raise SparseError(f"This takes {counts}.", reader.since(first))
    op.operands += dimensions + symbols
    return mapping


def _map_in_place(
    reader: Reader, op: Operation, read: Callable[[Callable[[], AffineExpr]], list[AffineExpr]]
) -> AffineMap:
    """Makes a map of expressions that hold values, as in `%i + symbol(%n)`.

    `read` reads them all, given a reader of one.
    """
    groups: tuple[dict[SsaValue, int], ...] = {}, {}  # the dimensions' and symbols' positions

    def name() -> AffineExpr:
        if is_symbol := reader.accept("symbol"):
            reader.expect("(")
        value, group = reader.operand(), groups[is_symbol]
        if is_symbol:
            reader.expect(")")
        return AffineName(group.setdefault(value, len(group)), is_symbol)

    results = read(lambda: reader.affine_expression(name))
    op.operands += chain(*groups)
    dimensions, symbols = (tuple(value.name for value in group) for group in groups)
    return AffineMap(dimensions, symbols, tuple(results))


@syntax("affine.apply affine.min affine.max")
def _apply(reader: Reader, op: Operation) -> Sequence[MlirType]:
    op.attributes["map"] = _applied(reader, op, AffineMap)
    op.attributes |= reader.optional_dictionary()
    return [INDEX_TYPE]


@syntax("affine.load affine.store")
def _access(reader: Reader, op: Operation) -> Sequence[MlirType]:
    is_store = op.name == "affine.store"
    read_pattern(reader, op, "%value , %array" if is_store else "%array")
    array = op.operands[-1]
    op.attributes["map"] = _map_in_place(reader, op, lambda each: reader.enclosed("[", each))
    read_pattern(reader, op, ":")
    element = reader.type_of(array).element
    return [] if is_store else [element]


@syntax("affine.if")
def _affine_if(reader: Reader, op: Operation) -> Sequence[MlirType]:
    op.attributes["condition"] = _applied(reader, op, AffineSet)
    return _branches(reader, op)


@syntax("affine.for")
def _affine_for(reader: Reader, op: Operation) -> Sequence[MlirType]:
    variable = reader.new_value()
    reader.expect("=")
    op.attributes["lowerBoundMap"] = _bound(reader, op, "max")
    split = len(op.operands)
    reader.expect("to")
    op.attributes["upperBoundMap"] = _bound(reader, op, "min")
    step = reader.integer() if reader.accept("step") else 1
    op.attributes["step"] = TypedNumber(step, INDEX_TYPE)
    sizes = split, len(op.operands) - split
    carried = _iter_args(reader, op)
    op.attributes["operandSegmentSizes"] = (*sizes, len(carried))
    _body(reader, op, [variable, *carried])
    return [value.type for value in carried]


def _bound(reader: Reader, op: Operation, keyword: str) -> AffineMap:
    """Reads a number, a value, or a map. One with several results follows `max` or `min`."""
    first, has_keyword = reader.next, reader.accept(keyword)
    if reader.next.kind == "value":
        op.operands.append(reader.operand())
        return AffineMap((), ("s0",), (AffineName(0, is_symbol=True),))
    if reader.next.kind == "integer" or reader.sees("-"):
        return AffineMap((), (), (reader.integer(),))
    bound = _applied(reader, op, AffineMap)
    if bound.results[1:] and not has_keyword:
        raise SparseError(f"A bound with several results needs `{keyword}`.", reader.since(first))
    return bound


@syntax("affine.parallel")
def _affine_parallel(reader: Reader, op: Operation) -> Sequence[MlirType]:
    variables, i64 = _variables(reader), ElementType("i64")
    _bounds(reader, op, "lowerBounds", "max")
    reader.expect("to")
    _bounds(reader, op, "upperBounds", "min")
    steps = reader.enclosed("(", reader.integer) if reader.accept("step") else [1] * len(variables)
    op.attributes["steps"] = tuple(TypedNumber(step, i64) for step in steps)

    def kind() -> TypedNumber:
        if (name := reader.string()) not in REDUCTIONS:
            hint = f"The kinds are {', '.join(REDUCTIONS)}."
            raise SparseError("There is no such kind of reduction.", reader.last.span, hint)
        return TypedNumber(REDUCTIONS.index(name), i64)

    kinds = reader.enclosed("(", kind) if reader.accept("reduce") else []
    op.attributes["reductions"] = tuple(kinds)
    types = reader.arrow_types()
    _body(reader, op, variables)
    return types


def _bounds(reader: Reader, op: Operation, name: str, keyword: str) -> None:
    """Reads `(0, max(%i, 4))` as one map, and the number of its results for each loop."""
    sizes: list[int] = []

    def groups(each: Callable[[], AffineExpr]) -> list[AffineExpr]:
        found = reader.enclosed(
            "(", lambda: reader.enclosed("(", each) if reader.accept(keyword) else [each()]
        )
        sizes.extend(map(len, found))
        return list(chain(*found))

    op.attributes[f"{name}Map"] = _map_in_place(reader, op, groups)
    type = ShapedType("tensor", (len(sizes),), ElementType("i32"))
    op.attributes[f"{name}Groups"] = Elements(type, np.array(sizes, np.int32))
