"""The types that each operation without blocks takes and gives, for the verifier to check."""

from collections.abc import Sequence

import numpy as np

from sparsenb.ir.core import Op, Value
from sparsenb.ir.opcodes import (
    COMPARISONS,
    ELEMENTWISE,
    LANE_OPS,
    MATH,
    OPCODES,
    REDUCTION_KINDS,
)
from sparsenb.ir.types import (
    BOOL,
    I64,
    INDEX,
    U32,
    U64,
    MemRef,
    Scalar,
    Type,
    Vector,
    scalar_type,
    with_element,
)

# The operands' types, and the results'.
type Signature = tuple[list[Type], list[Type]]

# The kinds of element, by NumPy's letters, that each opcode accepts.
_KINDS = {
    **dict.fromkeys(MATH | {"complex"}, "f"),
    **dict.fromkeys(("add", "sub", "mul", "neg"), "iufc"),
    **dict.fromkeys(("div", "rem", "min", "max", "lt", "le", "gt", "ge"), "iuf"),
    **dict.fromkeys(("and", "or", "xor"), "biu"),
    **dict.fromkeys(("shl", "shr", "below", "trailing_zeros", "popcount"), "iu"),
    **dict.fromkeys(("eq", "ne", "cast"), "biuf"),
    **dict.fromkeys(("real", "imag"), "c"),
}


class Mistake(Exception):
    """What is wrong with one operation. The verifier adds where it is."""


def expect(holds: object, complaint: str) -> None:
    if not holds:
        raise Mistake(complaint)


def types_of(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _listed(types: Sequence[Type]) -> str:
    """Spells types for a message. Unlike MLIR's spelling, it shows an integer's sign."""
    return f"({', '.join(map(_describe, types))})"


def _describe(type: Type) -> str:
    if isinstance(type, Vector):
        return f"vector<{type.lanes}x{type.element.name}>"
    if isinstance(type, MemRef):
        return f"memref<{'?x' * type.rank}{type.element.name}{', strided' * type.strided}>"
    return type.name


def expect_types(what: str, values: Sequence[Value], wanted: Sequence[Type]) -> None:
    if types_of(values) != list(wanted):
        raise Mistake(f"{what} should be {_listed(wanted)}, not {_listed(types_of(values))}")


def check_types(op: Op) -> None:
    """Checks the operand and result types of an operation without blocks."""
    if op.name in ELEMENTWISE:
        operands, results = _elementwise_signature(op)
    elif op.name in LANE_OPS:
        operands, results = _lane_signature(op)
    else:
        operands, results = _other_signature(op)
    expect_types("its operands", op.operands, operands)
    expect_types("its results", op.results, results)


def _result(op: Op) -> Type:
    expect(len(op.results) == 1, "it should have one result")
    return op.result.type


def _elementwise_signature(op: Op) -> Signature:
    arity = len(OPCODES[op.name].operands.split(","))
    expect(len(op.operands) == arity, f"it takes {arity} operands, not {len(op.operands)}")
    first, type = op.operands[0].type, op.operands[-1].type
    if op.name == "select":
        return [BOOL if first == BOOL else with_element(type, BOOL), type, type], [type]
    if op.name in ("argmin", "argmax"):
        place = with_element(type, I64)
        return [place, place, type, type], [place]
    accepted = not isinstance(first, MemRef) and first.element.kind in _KINDS[op.name]
    expect(accepted, f"it is not defined on {_describe(first)}")
    element = first.element
    if op.name in COMPARISONS:
        element = BOOL
    elif op.name == "cast":
        element = _result(op).element
        expect(element.kind != "c", "it cannot make a complex number")
    elif op.name == "complex":
        element = scalar_type(np.result_type(element.dtype, np.complex64))
    elif op.name in ("real", "imag"):
        element = scalar_type(np.finfo(element.dtype).dtype)
    return [first] * arity, [with_element(first, element)]


def _vector(type: Type) -> Vector:
    if not isinstance(type, Vector):
        raise Mistake(f"it needs a vector where it has {_describe(type)}")
    return type


def _lane_signature(op: Op) -> Signature:
    if op.name in ("broadcast", "iota"):
        made = _vector(_result(op))
        expect(op.name == "broadcast" or made.element.kind in "iu", "it counts in integers")
        return [made.element] if op.name == "broadcast" else [], [made]
    if op.name == "assemble":
        made = _vector(_result(op))
        return [made.element] * made.lanes, [made]
    if op.name == "bits_mask":
        return [U64], [Vector(BOOL, _vector(_result(op)).lanes)]
    expect(op.operands, "it needs an operand")
    vector = _vector(op.operands[0].type)
    if op.name == "permute":
        width = _vector(_result(op)).lanes
        return [vector, Vector(U32, width)], [Vector(vector.element, width)]
    if op.name == "among":
        return [Vector(U32, vector.lanes)] * 2, [Vector(BOOL, vector.lanes)]
    if op.name in ("compress", "expand"):
        return [vector, Vector(BOOL, vector.lanes)], [vector]
    if op.name == "mask_bits":
        expect(vector.lanes <= 64, "a u64 holds only 64 lanes")
        return [Vector(BOOL, vector.lanes)], [U64]
    if op.name == "shuffle":
        lanes = op.attrs["lanes"]
        expect(all(0 <= lane < 2 * vector.lanes for lane in lanes), "a lane is out of range")
        return [vector, vector], [Vector(vector.element, len(lanes))]
    if op.name == "extract":
        expect(op.attrs["lane"] in range(vector.lanes), "its lane is out of range")
    else:
        kind = op.attrs["kind"]
        combines = kind in REDUCTION_KINDS and vector.element.kind in _KINDS[kind]
        expect(combines, f"`{kind}` cannot combine the lanes of {_describe(vector)}")
    return [vector], [vector.element]


def _other_signature(op: Op) -> Signature:
    match op.name:
        case "constant":
            type = _result(op)
            fits = isinstance(op.attrs["value"], type.element.dtype.type)
            expect(fits and not isinstance(type, MemRef), "its value is not of its type")
            return [], [type]
        case "threads" | "worker":
            return [], [INDEX]
        case "assert":
            expect(len(op.operands) <= 4, "it may have at most 3 details")
            return [BOOL, *[INDEX] * len(op.operands[1:])], []
        case "alloc":
            return [INDEX] * len(op.operands), [MemRef(_result(op).element, len(op.operands))]
    return _memory_signature(op)


def _memory_signature(op: Op) -> Signature:
    place = int(op.name in ("store", "masked_store", "scatter"))
    memref = op.operands[place].type if place < len(op.operands) else None
    if not isinstance(memref, MemRef):
        raise Mistake(f"operand {place} should be a memref")
    subscripts: list[Scalar] = [INDEX] * memref.rank
    match op.name:
        case "dim":
            expect(op.attrs["axis"] in range(memref.rank), "its axis is out of range")
            return [memref], [INDEX]
        case "collapse":
            expect(memref.rank > 1, "it needs an array of at least two dimensions")
            return [MemRef(memref.element, memref.rank)], [MemRef(memref.element, memref.rank - 1)]
        case "copy":
            return [MemRef(memref.element, memref.rank)] * 2, []
        case "prefetch":
            return [memref, *subscripts], []
        case "load":
            return [memref, *subscripts], [memref.element]
        case "store":
            return [memref.element, memref, *subscripts], []
    expect(memref.rank, "lanes need an array of at least one dimension")
    lanes = _vector(op.operands[0].type if place else _result(op)).lanes
    data = Vector(memref.element, lanes)
    operands: list[Type] = [memref, Vector(BOOL, lanes)]
    if op.name in ("gather", "scatter"):
        given = types_of(op.operands[place + 2 : place + 3])
        whole = given and given[0].element.kind in "iu"
        operands.append(Vector(given[0].element if whole else INDEX, lanes))
    return ([data, *operands, *subscripts], []) if place else ([*operands, *subscripts], [data])
