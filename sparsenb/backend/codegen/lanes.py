"""Operations that move values between the lanes of vectors."""

from collections.abc import Iterable, Sequence

from sparsenb.backend.codegen.elementwise import elementwise
from sparsenb.backend.codegen.parts import Parts, part_types
from sparsenb.backend.writer import (
    LlvmWriter,
    Register,
    lane_count,
    lane_type,
    literal,
    vector_type,
)
from sparsenb.ir.core import Op
from sparsenb.ir.types import Scalar


def lane_operation(writer: LlvmWriter, op: Op, operands: Sequence[Parts]) -> Parts:
    type = part_types(op.result.type)[0]
    match op.name:
        case "broadcast":
            return [broadcast(writer, part, lane_count(type)) for part in operands[0]]
        case "iota":
            return [iota(lane_count(type), lane_type(type))]
        case "bits_mask":
            return [bits_mask(writer, operands[0][0], lane_count(type))]
        case "among":  # only where the target `has_matching`
            return [_among(writer, operands[0][0], operands[1][0], type)]
        case "assemble":
            return [_assemble(writer, lanes) for lanes in zip(*operands)]
        case "extract":
            return [_extract(writer, part, op.attrs["lane"]) for part in operands[0]]
        case "shuffle":
            return [shuffle(writer, op.attrs["lanes"], *pair) for pair in zip(*operands)]
        case "horizontal":
            return _horizontal(writer, op.attrs["kind"], op.result.type.element, operands[0])
    ((mask,),) = operands
    bits = writer.convert("bitcast", mask, f"i{lane_count(mask.type)}")
    return [writer.convert("zext" if lane_count(mask.type) < 64 else "trunc", bits, type)]


def bits_mask(writer: LlvmWriter, bits: Register, lanes: int) -> Register:
    return writer.convert(
        "bitcast", writer.convert("trunc", bits, f"i{lanes}"), vector_type(lanes, "i1")
    )


def spread_bits(writer: LlvmWriter, bits: Register, lanes: int) -> Register:
    """The same mask where there are no mask registers, and LLVM would move it a bit at a time."""
    every = broadcast(writer, writer.convert("trunc", bits, "i32"), lanes)
    own = writer.binary("shl", literal(every.type, 1), iota(lanes, "i32"))
    return writer.compare("icmp ne", writer.binary("and", every, own), literal(every.type, 0))


def broadcast(writer: LlvmWriter, scalar: Register, lanes: int) -> Register:
    type = vector_type(1, scalar.type)
    single = writer.value(type, f"insertelement {type} poison, {scalar}, i32 0")
    return shuffle(writer, [0] * lanes, single)


def iota(lanes: int, element: str = "i64") -> Register:
    point = ".0" if element in ("float", "double") else ""
    numbers = ", ".join(f"{element} {lane}{point}" for lane in range(lanes))
    return Register(vector_type(lanes, element), f"<{numbers}>")


def shuffle(
    writer: LlvmWriter, lanes: Iterable[int], first: Register, second: Register | None = None
) -> Register:
    picks = [f"i32 {lane}" for lane in lanes]
    mask = f"<{len(picks)} x i32> <{', '.join(picks)}>"
    type = vector_type(len(picks), lane_type(first.type))
    return writer.value(type, f"shufflevector {first}, {second or first}, {mask}")


def _among(writer: LlvmWriter, keys: Register, table: Register, mask: str) -> Register:
    """The mask of the keys that are in the table.

    The instruction answers for both operands. With them in a fixed order, one serves twice.
    """
    pair = sorted([keys, table], key=lambda register: register.name)
    both = writer.call(f"{{{mask}, {mask}}}", "@llvm.x86.avx512.vp2intersect.d.512", *pair)
    return writer.value(mask, f"extractvalue {both}, {pair.index(keys)}")


def _assemble(writer: LlvmWriter, lanes: Sequence[Register]) -> Register:
    vector = Register(vector_type(len(lanes), lanes[0].type), "poison")
    for number, lane in enumerate(lanes):
        vector = writer.value(vector.type, f"insertelement {vector}, {lane}, i32 {number}")
    return vector


def _extract(writer: LlvmWriter, vector: Register, lane: int) -> Register:
    return writer.value(lane_type(vector.type), f"extractelement {vector}, i32 {lane}")


def _horizontal(writer: LlvmWriter, kind: str, element: Scalar, vector: Parts) -> Parts:
    """Folds the upper half onto the lower half, again and again. An odd lane joins last."""
    lanes = lane_count(vector[0].type)
    if lanes == 1:
        return [_extract(writer, part, 0) for part in vector]
    half = lanes // 2
    halves = [[shuffle(writer, range(at, at + half), part) for part in vector] for at in (0, half)]
    total = _horizontal(writer, kind, element, elementwise(writer, kind, element, halves))
    if lanes % 2:
        odd = [_extract(writer, part, lanes - 1) for part in vector]
        return elementwise(writer, kind, element, [total, odd])
    return total
