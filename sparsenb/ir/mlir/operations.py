"""The MLIR for single operations, in the arith, math, complex, memref and vector dialects."""

from sparsenb.ir.core import Op, Value
from sparsenb.ir.mlir.syntax import MlirWriter, type_text, types_text
from sparsenb.ir.opcodes import COMPARISONS, MATH
from sparsenb.ir.types import BOOL, I64, INDEX, MemRef, Scalar, Type, Vector, with_element

# For floats, signed integers and unsigned ones.
_ARITH = {
    "add": ("addf", "addi", "addi"),
    "sub": ("subf", "subi", "subi"),
    "mul": ("mulf", "muli", "muli"),
    "neg": ("negf", "subi", "subi"),
    "div": ("divf", "divsi", "divui"),
    "rem": ("remf", "remsi", "remui"),
    "min": ("minimumf", "minsi", "minui"),
    "max": ("maximumf", "maxsi", "maxui"),
    "and": ("", "andi", "andi"),
    "or": ("", "ori", "ori"),
    "xor": ("", "xori", "xori"),
    "shl": ("", "shli", "shli"),
    "shr": ("", "shrsi", "shrui"),
}
_RENAMED = {
    "abs": "math.absf",
    "pow": "math.powf",
    "round": "math.roundeven",
    "trailing_zeros": "math.cttz",
    "popcount": "math.ctpop",
    "real": "complex.re",
    "imag": "complex.im",
}


def arith_name(name: str, element: Scalar) -> str:
    """The arith dialect's name for an opcode on a real type, such as "addf" or "minui"."""
    return _ARITH[name][{"f": 0, "i": 1}.get(element.kind, 2)]


def elementwise_text(printer: MlirWriter, op: Op) -> str:
    """An elementwise operation's text, to the right of `=`."""
    operands = printer.names(op.operands)
    type = op.operands[0].type
    kind = type.element.kind
    if op.name == "cast":
        return _cast_text(printer, op)
    if op.name == "select":
        typed = op.operands[:2] if isinstance(type, Vector) else op.results
        return f"arith.select {operands} : {types_text(typed)}"
    if op.name == "complex":
        return f"complex.create {operands} : {types_text(op.results)}"
    if op.name == "neg" and kind in "iu":
        operands = f"{printer.constant(0, type)}, {operands}"
    return f"{_opcode(op.name, type.element)} {operands} : {type_text(type)}"


def _opcode(name: str, element: Scalar) -> str:
    if name in _RENAMED:
        return _RENAMED[name]
    if element.kind == "c":
        return f"complex.{'neq' if name == 'ne' else name}"
    if name in COMPARISONS:
        return _comparison(name, element.kind)
    return f"math.{name}" if name in MATH else f"arith.{arith_name(name, element)}"


def _comparison(name: str, kind: str) -> str:
    if kind == "f":
        return f"arith.cmpf {'u' if name == 'ne' else 'o'}{name},"
    if name == "below":
        return "arith.cmpi ult,"
    sign = "" if name in ("eq", "ne") else "s" if kind == "i" else "u"
    return f"arith.cmpi {sign}{name},"


def _cast_text(printer: MlirWriter, op: Op) -> str:
    source, target = op.operands[0].type, op.result.type
    operand = printer.names(op.operands)
    if target.element == BOOL:
        differs = _comparison("ne", source.element.kind)
        return f"{differs} {operand}, {printer.constant(0, source)} : {type_text(source)}"
    ends = source.element, target.element
    if INDEX in ends and any(end.kind == "f" for end in ends):
        between = with_element(source, I64)
        operand, source = printer.temporary(_conversion(operand, source, between), op), between
    return _conversion(operand, source, target)


def _conversion(operand: str, source: Type, target: Type) -> str:
    opcode = _conversion_opcode(source.element, target.element)
    return f"arith.{opcode} {operand} : {type_text(source)} to {type_text(target)}"


def _conversion_opcode(source: Scalar, target: Scalar) -> str:
    narrows = target.dtype.itemsize < source.dtype.itemsize
    if INDEX in (source, target):
        return "index_cast" if source.kind == "i" else "index_castui"
    if source.kind == "f" and target.kind == "f":
        return "truncf" if narrows else "extf"
    if source.kind == "f":
        return "fptosi" if target.kind == "i" else "fptoui"
    if target.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    return "trunci" if narrows else "extsi" if source.kind == "i" else "extui"


def memory_text(printer: MlirWriter, op: Op) -> str:
    """A memory operation's text, without its result."""
    name, names = printer.name, printer.names
    result = types_text(op.results)

    def element(memref: Value, subscripts: list[Value]) -> str:
        return f"{name(memref)}[{names(subscripts)}]"

    def zeros() -> str:
        return printer.constant(0, op.result.type)

    match op.name, op.operands:
        case "dim", [memref]:
            axis = printer.constant(op.attrs["axis"], INDEX)
            return f"memref.dim {name(memref)}, {axis} : {type_text(memref.type)}"
        case "collapse", [memref] if isinstance(type := memref.type, MemRef):
            *kept, outer, inner = range(type.rank)
            groups = [*([axis] for axis in kept), [outer, inner]]
            return (
                f"memref.collapse_shape {name(memref)} {groups} : {type_text(type)} into {result}"
            )
        case "load", [memref, *at]:
            return f"memref.load {element(memref, at)} : {type_text(memref.type)}"
        case "store", [value, memref, *at]:
            return f"memref.store {name(value)}, {element(memref, at)} : {type_text(memref.type)}"
        case "copy", [source, target]:
            types = f"{type_text(source.type)} to {type_text(target.type)}"
            return f"memref.copy {names(op.operands)} : {types}"
        case "prefetch", [memref, *at]:
            hint = "read, locality<3>, data"
            return f"memref.prefetch {element(memref, at)}, {hint} : {type_text(memref.type)}"
        case "masked_load", [memref, mask, *at] if _is_whole(memref, mask):
            return f"vector.load {element(memref, at)} : {type_text(memref.type)}, {result}"
        case "masked_store", [value, memref, mask, *at] if _is_whole(memref, mask):
            types = types_text([memref, value])
            return f"vector.store {name(value)}, {element(memref, at)} : {types}"
        case "masked_load", [memref, mask, *at]:
            types = f"{types_text([memref, mask])}, {result} into {result}"
            how = "expandload" if op.attrs.get("packed") else "maskedload"
            return f"vector.{how} {element(memref, at)}, {name(mask)}, {zeros()} : {types}"
        case "masked_store", [value, memref, mask, *at]:
            types = types_text([memref, mask, value])
            return f"vector.maskedstore {element(memref, at)}, {names([mask, value])} : {types}"
        case "gather", [memref, mask, offsets, *at]:
            lanes = f"{element(memref, at)} [{name(offsets)}], {name(mask)}, {zeros()}"
            types = f"{types_text([memref, offsets, mask])}, {result} into {result}"
            return f"vector.gather {lanes} : {types}"
        case "scatter", [value, memref, mask, offsets, *at]:
            lanes = f"{element(memref, at)} [{name(offsets)}], {names([mask, value])}"
            return f"vector.scatter {lanes} : {types_text([memref, offsets, mask, value])}"
    raise NotImplementedError(f"No MLIR is known for `{op.name}`.")


def _is_whole(memref: Value, mask: Value) -> bool:
    return bool(mask.constant) and isinstance(memref.type, MemRef) and not memref.type.strided


def lanes_text(printer: MlirWriter, op: Op) -> str:
    operands, types = printer.names(op.operands), types_text(op.operands)
    type, result = op.result.type, types_text(op.results)
    match op.name:
        case "broadcast":
            return f"vector.broadcast {operands} : {types} to {result}"
        case "iota" if type.element == INDEX:
            return f"vector.step : {result}"
        case "iota":
            assert isinstance(type, Vector)
            return f"arith.constant dense<{list(range(type.lanes))}> : {result}"
        case "bits_mask":
            assert isinstance(type, Vector)
            bits = f"i{type.lanes}"
            low = printer.temporary(f"arith.trunci {operands} : i64 to {bits}", op)
            one = printer.temporary(f"vector.broadcast {low} : {bits} to vector<1x{bits}>", op)
            return f"vector.bitcast {one} : vector<1x{bits}> to {result}"
        case "compress" | "expand" | "permute":
            return _through_memory(printer, op)
        case "assemble":
            dialect = "tensor" if type.element.kind == "c" else "vector"
            return f"{dialect}.from_elements {operands} : {result}"
        case "extract":
            return f"vector.extract {operands}[{op.attrs['lane']}] : {result} from {types}"
        case "shuffle":
            return f"vector.shuffle {operands} {[int(n) for n in op.attrs['lanes']]} : {types}"
        case "horizontal":
            kind = op.attrs["kind"]
            kind = arith_name(kind, type.element) if kind in ("min", "max") else kind
            return f"vector.reduction <{kind}>, {operands} : {types} into {result}"
    return _mask_bits_text(printer, op)


def _through_memory(printer: MlirWriter, op: Op) -> str:
    """Prints a run-time shuffle as a store and a load, since MLIR has no such operation."""
    vector, guide = op.operands
    assert isinstance(vector.type, Vector) and isinstance(guide.type, Vector)
    memref = f"memref<{vector.type.lanes}x{type_text(vector.type.element)}>"
    place = f"{printer.temporary(f'memref.alloca() : {memref}', op)}[{printer.constant(0, INDEX)}]"
    zeros, result = printer.constant(0, op.result.type), types_text(op.results)
    first = zeros if op.name == "compress" else printer.name(vector)
    printer.line(f"vector.store {first}, {place} : {memref}, {type_text(vector.type)}", op)
    if op.name == "compress":
        lanes = f"{printer.names([guide, vector])} : {memref}, {types_text([guide, vector])}"
        printer.line(f"vector.compressstore {place}, {lanes}", op)
        return f"vector.load {place} : {memref}, {result}"
    if op.name == "expand":
        types = f"{memref}, {type_text(guide.type)}, {result} into {result}"
        return f"vector.expandload {place}, {printer.name(guide)}, {zeros} : {types}"
    mask = Vector(BOOL, guide.type.lanes)
    lanes = f"{place} [{printer.name(guide)}], {printer.constant(True, mask)}, {zeros}"
    types = f"{memref}, {type_text(guide.type)}, {type_text(mask)}, {result} into {result}"
    return f"vector.gather {lanes} : {types}"


def _mask_bits_text(printer: MlirWriter, op: Op) -> str:
    (mask,) = op.operands
    assert isinstance(mask.type, Vector)
    bits = f"i{mask.type.lanes}"
    bitcast = f"vector.bitcast {printer.name(mask)} : {type_text(mask.type)} to vector<1x{bits}>"
    text = f"vector.extract {printer.temporary(bitcast, op)}[0] : {bits} from vector<1x{bits}>"
    return text if bits == "i64" else f"arith.extui {printer.temporary(text, op)} : {bits} to i64"
