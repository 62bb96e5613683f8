"""The syntax of the operations on tensors: `tensor`, `bufferization`, `linalg`, `sparse_tensor`."""

from collections.abc import Sequence

from sparsenb.importer.linalg import ELEMENTWISE, PRODUCTS
from sparsenb.importer.reading.reader import Reader
from sparsenb.importer.reading.syntax import (
    an_index,
    element_of_first,
    pattern,
    read_pattern,
    syntax,
)
from sparsenb.importer.tree import BasicBlock, MlirType, Operation, ShapedType, SsaValue

DYNAMIC = -(2**63)  # in a list of sizes, it stands for the next operand

pattern("tensor.empty", "( %sizes... ) : type(result)")
pattern("tensor.dim", "%source , %axis : type(source)", an_index)
pattern("tensor.extract", "%source [ %place... ] : type(source)", element_of_first)
pattern("tensor.insert", "%value into %target [ %place... ] : type(target,result)")
pattern("tensor.cast sparse_tensor.convert", "%source : type(source) to type(result)")
pattern("tensor.collapse_shape", "%source $reassociation : type(source) into type(result)")
pattern("tensor.from_elements", "%elements... : type(result)")
pattern("bufferization.dealloc_tensor", "%source : type(source)")
pattern("sparse_tensor.number_of_entries", "%source : type(source)", an_index)
pattern("sparse_tensor.concatenate", "%parts... : types(parts) to type(result)")
pattern("linalg.index", "$dim", an_index)  # `0 : index` reads as one attribute


def _mixed_list(reader: Reader, op: Operation, name: str) -> None:
    """Reads `[%n, 4]`, whose numbers make an attribute and whose values are operands."""

    def item() -> int:
        if reader.next.kind != "value":
            return reader.integer()
        op.operands.append(reader.operand())
        return DYNAMIC

    op.attributes[name] = tuple(reader.enclosed("[", item))


def _from_and_to(reader: Reader, op: Operation, word: str) -> Sequence[MlirType]:
    read_pattern(reader, op, ":")
    reader.type_of(op.operands[0])
    return read_pattern(reader, op, f"{word} type(result)")


@syntax("tensor.expand_shape")
def _expand_shape(reader: Reader, op: Operation) -> Sequence[MlirType]:
    read_pattern(reader, op, "%source $reassociation")
    if reader.accept("output_shape"):  # before MLIR 19, the result's type was enough
        _mixed_list(reader, op, "static_output_shape")
    return _from_and_to(reader, op, "into")


@syntax("tensor.pad")
def _pad(reader: Reader, op: Operation) -> Sequence[MlirType]:
    read_pattern(reader, op, "%source")
    reader.accept("nofold")
    for side in ("low", "high"):
        reader.expect(side)
        _mixed_list(reader, op, f"static_{side}")
    op.regions.append(reader.region())
    return _from_and_to(reader, op, "to")


@syntax("tensor.extract_slice")
def _extract_slice(reader: Reader, op: Operation) -> Sequence[MlirType]:
    read_pattern(reader, op, "%source")
    for name in ("static_offsets", "static_sizes", "static_strides"):
        _mixed_list(reader, op, name)
    return _from_and_to(reader, op, "to")


@syntax("tensor.splat")
def _splat(reader: Reader, op: Operation) -> Sequence[MlirType]:
    read_pattern(reader, op, "%value")
    if reader.sees("["):
        read_pattern(reader, op, "[ %sizes... ]")
    return read_pattern(reader, op, ": type(result)")


@syntax("tensor.reshape")
def _reshape(reader: Reader, op: Operation) -> Sequence[MlirType]:
    read_pattern(reader, op, "%source ( %shape ) :")
    return reader.signature_of(op.operands)


@syntax("bufferization.alloc_tensor")
def _alloc_tensor(reader: Reader, op: Operation) -> Sequence[MlirType]:
    """Reads `(%sizes) copy(%source) size_hint = %count : type`, whose middle is optional."""
    read_pattern(reader, op, "( %sizes... )")
    if reader.sees("copy"):
        read_pattern(reader, op, "copy ( %source )")
    if reader.sees("size_hint"):
        read_pattern(reader, op, "size_hint = %count")
    return read_pattern(reader, op, ": type(result)")


# linalg


def _ins_and_outs(reader: Reader, op: Operation) -> list[MlirType]:
    """Reads `ins(%a : type) outs(%b : type)`, and returns the types of the tensors in `outs`."""
    groups: list[list[SsaValue]] = []
    for keyword in ("ins", "outs"):
        groups.append([])
        if reader.accept(keyword):
            reader.expect("(")
            groups[-1] += reader.typed_operands()
            reader.expect(")")
    op.operands = groups[0] + groups[1]
    op.attributes["operandSegmentSizes"] = tuple(map(len, groups))
    types = (value.type for value in groups[1])
    return [type for type in types if isinstance(type, ShapedType) and type.kind == "tensor"]


@syntax("linalg.generic")
def _generic(reader: Reader, op: Operation) -> Sequence[MlirType]:
    first, traits = reader.next, reader.attribute()
    if not isinstance(traits, dict):
        reader.move_to(first.span.start)
        raise reader.expected("a dictionary with `indexing_maps` and `iterator_types`")
    op.attributes |= traits
    _ins_and_outs(reader, op)
    if reader.sees("attrs"):
        reader.expect("attrs", "=")
        op.attributes |= reader.dictionary()
    op.regions.append(reader.region())
    return reader.arrow_types()


@syntax(" ".join(f"linalg.{name}" for name in ("fill", "copy", *PRODUCTS, *ELEMENTWISE)))
def _named(reader: Reader, op: Operation) -> Sequence[MlirType]:
    if reader.sees("indexing_maps"):
        read_pattern(reader, op, "indexing_maps = $indexing_maps")
    op.attributes |= reader.optional_dictionary()
    _ins_and_outs(reader, op)
    op.attributes |= reader.optional_dictionary()
    return reader.arrow_types()


@syntax("linalg.transpose linalg.broadcast")
def _rearrangement(reader: Reader, op: Operation) -> Sequence[MlirType]:
    results = _ins_and_outs(reader, op)
    _axes(reader, op, "permutation" if op.name == "linalg.transpose" else "dimensions")
    return results


def _axes(reader: Reader, op: Operation, name: str) -> None:
    reader.expect(name, "=")
    op.attributes[name] = tuple(reader.enclosed("[", reader.integer))
    op.attributes |= reader.optional_dictionary()


@syntax("linalg.reduce linalg.map")
def _with_payload(reader: Reader, op: Operation) -> Sequence[MlirType]:
    """The body is either one operation's name before the operands, or a region after them."""
    payload = None
    if reader.accept("{"):
        name = reader.expect_kind("word", "an operation")
        payload = Operation(name.text, name.span, attributes=reader.optional_dictionary())
        reader.expect("}")
    results = _ins_and_outs(reader, op)
    if op.name == "linalg.reduce":
        _axes(reader, op, "dimensions")
    if payload and op.operands:
        op.regions.append([_block_around(payload, op)])
    else:
        op.regions.append(reader.region(reader.enclosed("(", reader.argument)))
    return results


def _block_around(payload: Operation, op: Operation) -> BasicBlock:
    """The body that applies one operation to an element of each input, and yields its result."""
    arguments = [SsaValue("", value.type.element, op.span) for value in op.operands]
    *inputs, old = arguments
    payload.operands = [old, *inputs] if op.name == "linalg.reduce" else inputs
    payload.results = [SsaValue("", old.type, op.span)]
    return BasicBlock(arguments, [payload, Operation("linalg.yield", op.span, payload.results)])


# sparse_tensor's operations on one entry


@syntax("sparse_tensor.unary sparse_tensor.binary")
def _cases(reader: Reader, op: Operation) -> Sequence[MlirType]:
    """Reads the operands and a region for each case, such as `left = {…}` or `left = identity`."""
    results = read_pattern(reader, op, "%entries... : types(entries) to type(result)")
    is_unary = op.name == "sparse_tensor.unary"
    for case in ("present", "absent") if is_unary else ("overlap", "left", "right"):
        reader.expect(case, "=")
        if case in ("left", "right") and reader.accept("identity"):
            op.attributes[f"{case}_identity"] = True
        op.regions.append([] if f"{case}_identity" in op.attributes else reader.region())
    return results


@syntax("sparse_tensor.reduce sparse_tensor.select")
def _with_region(reader: Reader, op: Operation) -> Sequence[MlirType]:
    results = read_pattern(reader, op, "%entries... : type(entries,result)")
    op.regions.append(reader.region())
    return results
