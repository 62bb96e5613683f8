"""Elementwise operations. None of them gives poison or traps, whatever its operands are."""

from collections.abc import Sequence

from sparsenb.backend.codegen.parts import Parts, register_type
from sparsenb.backend.writer import LlvmWriter, Register, like, literal
from sparsenb.ir.opcodes import COMPARISONS, POLYNOMIAL_MATH
from sparsenb.ir.types import Scalar
from sparsenb.support.process import IMPORTING

_INTRINSICS = {"abs": "fabs", "fma": "fmuladd", "round": "roundeven"}


def elementwise(writer: LlvmWriter, name: str, element: Scalar, operands: Sequence[Parts]) -> Parts:
    """Writes an elementwise operation other than `cast`. `element` is its last operand's type."""
    if name == "select":
        (condition,), then, otherwise = operands
        return [writer.select(condition, *sides) for sides in zip(then, otherwise)]
    parts = [part for operand in operands for part in operand]
    if name == "complex":
        return parts
    if element.kind == "c":
        return _complex(writer, name, *parts)
    if element.kind == "f":
        return [_float(writer, name, *parts)]
    return [_integer(writer, name, element, *parts)]


def select_bits(
    writer: LlvmWriter, condition: Register, then: Register, other: Register
) -> Register:
    """Picks between floats in integer registers. Empty assembly keeps LLVM from undoing that."""
    bits = "i32" if then.type == "float" else "i64"
    sides = [writer.convert("bitcast", side, bits) for side in (then, other)]
    hide = f'call {bits} asm "", "=r,0"({{}}) nounwind willreturn memory(none)'
    picked = writer.select(condition, *(writer.value(bits, hide.format(side)) for side in sides))
    return writer.convert("bitcast", picked, then.type)


def _complex(writer: LlvmWriter, name: str, *parts: Register) -> Parts:
    match name, parts:
        case "real" | "imag", (real, imag):
            return [real if name == "real" else imag]
        case "neg", _:
            return [_float(writer, name, part) for part in parts]
        case "add" | "sub", (a, b, c, d):
            return [_float(writer, name, a, c), _float(writer, name, b, d)]
        case "mul", (a, b, c, d):
            ac, bd, ad, bc = (_float(writer, name, *p) for p in ((a, c), (b, d), (a, d), (b, c)))
            return [writer.binary("fsub", ac, bd), writer.binary("fadd", ad, bc)]
        case "eq" | "ne", (a, b, c, d):
            both = _float(writer, name, a, c), _float(writer, name, b, d)
            return [writer.binary("and" if name == "eq" else "or", *both)]
    raise ValueError(f"`{name}` is not an operation on complex numbers")


def _float(writer: LlvmWriter, name: str, *operands: Register) -> Register:
    first = operands[0]
    if name in POLYNOMIAL_MATH:
        with IMPORTING:  # few kernels call these
            from sparsenb.backend.codegen.elementary import elementary

        return elementary(writer, name, *operands)
    match name:
        case "add" | "sub" | "mul" | "div" | "rem":
            return writer.binary(f"f{name}", *operands)
        case "neg":
            return writer.value(first.type, f"fneg {first}")
        case "min" | "max":
            # The first select is one instruction, which gives its second operand on any NaN.
            wins = _float(writer, "lt" if name == "min" else "gt", *operands)
            is_nan = writer.compare("fcmp uno", first, first)
            # LLVM would join two selects of one scalar into a branch, which data mispredicts.
            nan = first if first.type.startswith("<") else writer.binary("fadd", first, first)
            return writer.select(is_nan, nan, writer.select(wins, *operands))
    if name in COMPARISONS:
        return writer.compare("fcmp une" if name == "ne" else f"fcmp o{name}", *operands)
    return writer.call(first.type, f"@llvm.{_INTRINSICS.get(name, name)}", *operands)


def _integer(writer: LlvmWriter, name: str, element: Scalar, *operands: Register) -> Register:
    first = operands[0]
    sign = "s" if element.kind == "i" else "u"
    match name:
        case "add" | "sub" | "mul" | "and" | "or" | "xor":
            return writer.binary(name, *operands)
        case "neg":
            return writer.binary("sub", literal(first.type, 0), first)
        case "div" | "rem":
            return writer.binary(sign + name, first, _safe_divisor(writer, element, *operands))
        case "shl" | "shr":
            return _shift(writer, name, element, *operands)
        case "min" | "max":
            return writer.call(first.type, f"@llvm.{sign}{name}", *operands)
        case "popcount":
            return writer.call(first.type, "@llvm.ctpop", first)
        case "trailing_zeros":
            return writer.call(first.type, "@llvm.cttz", first, "i1 false")
        case "eq" | "ne":
            return writer.compare(f"icmp {name}", *operands)
        case "below":
            return writer.compare("icmp ult", *operands)
        case "lt" | "le" | "gt" | "ge":
            return writer.compare(f"icmp {sign}{name}", *operands)
    raise ValueError(f"`{name}` is not an operation on {element.name}")


def _safe_divisor(writer: LlvmWriter, element: Scalar, left: Register, right: Register) -> Register:
    """The divisor, or 1 where the processor would trap, as it might in a masked lane."""
    traps = writer.compare("icmp eq", right, literal(right.type, 0))
    if element.kind == "i":
        lowest = literal(left.type, -(1 << 8 * element.dtype.itemsize - 1))
        is_lowest = writer.compare("icmp eq", left, lowest)
        negates = writer.compare("icmp eq", right, literal(right.type, -1))
        traps = writer.binary("or", traps, writer.binary("and", is_lowest, negates))
    return writer.select(traps, literal(right.type, 1), right)


def _shift(
    writer: LlvmWriter, name: str, element: Scalar, value: Register, by: Register
) -> Register:
    """Shifts as NumPy does: a count that is negative or too large shifts every bit out."""
    most = literal(by.type, 8 * element.dtype.itemsize - 1)
    count = writer.call(by.type, "@llvm.umin", by, most)
    if name == "shr" and element.kind == "i":
        return writer.binary("ashr", value, count)
    shifted = writer.binary("shl" if name == "shl" else "lshr", value, count)
    return writer.select(writer.compare("icmp ule", by, most), shifted, literal(value.type, 0))


def cast(writer: LlvmWriter, value: Register, source: Scalar, target: Scalar) -> Register:
    type = like(value.type, register_type(target))
    widens = source.kind == "b" or target.dtype.itemsize > source.dtype.itemsize
    if target.kind == "b":
        test = "fcmp une" if source.kind == "f" else "icmp ne"
        return writer.compare(test, value, Register(value.type, "zeroinitializer"))
    if source.kind == "f":
        if target.kind == "f":
            return writer.convert("fpext" if widens else "fptrunc", value, type)
        return _float_to_integer(writer, value, target)
    if target.kind == "f":
        return writer.convert("sitofp" if source.kind == "i" else "uitofp", value, type)
    extend = "sext" if source.kind == "i" else "zext"
    return writer.convert(extend if widens else "trunc", value, type)


def _float_to_integer(writer: LlvmWriter, value: Register, target: Scalar) -> Register:
    """Converts a float to an integer. Out of range it gives what the processor does, like NumPy."""

    def convert(opcode: str, bits: int) -> Register:
        converted = writer.convert(opcode, value, like(value.type, f"i{bits}"))
        return writer.value(converted.type, f"freeze {converted}")

    if target.name == "u64":
        negative = writer.compare("fcmp olt", value, literal(value.type, "0.0"))
        return writer.select(negative, convert("fptosi", 64), convert("fptoui", 64))
    signed = convert("fptosi", 64 if target.dtype.itemsize == 8 or target.name == "u32" else 32)
    return writer.convert("trunc", signed, like(value.type, register_type(target)))
