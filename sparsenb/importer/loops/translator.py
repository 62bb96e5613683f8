"""Translates blocks, calls and scalar operations, and looks the other operations up in `RULES`.

The generic form can give an operation any operands and results, so each rule checks its own, and
the translator checks what a rule makes against the types that the text declares.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sparsenb.importer.calls import CallStack
from sparsenb.importer.loops.values import Buffer, Meaning, SparseArgument, number_type
from sparsenb.importer.reading.loop_syntax import struct_fields
from sparsenb.importer.scalars import SCALARS, check_scalar, compute
from sparsenb.importer.tree import (
    BasicBlock,
    MlirFunction,
    MlirType,
    Operation,
    ShapedType,
    SsaValue,
    entry_in,
    types_of,
)
from sparsenb.ir.builder import named
from sparsenb.ir.core import Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.types import BOOL, I64, INDEX, Scalar, scalar_type
from sparsenb.pyloops.builder import NestBuilder
from sparsenb.pyloops.errors import DivisionError
from sparsenb.support.errors import SparseError
from sparsenb.support.names import fresh_name
from sparsenb.support.source import MAX_NESTING, Span
from sparsenb.support.stack import recursive

type Rule = Callable[[Translator, Operation], Sequence[Meaning]]

RULES: dict[str, Rule] = {}
rule = partial(entry_in, RULES)
_BY_ZERO = "An integer is divided by zero."
_BEFORE_TYPES = re.compile(r"[^:{\n]{0,80}")
# The functions that sparsenb's own stages declare. One thread always runs such text rightly.
_INTRINSICS = {"sparsenb.threads": 1, "sparsenb.worker": 0}


class IrAlgebra:
    """Builds the formulas of `scalars` as IR. An `index` stays one, so that it can be analysed."""

    def __init__(self, builder: NestBuilder) -> None:
        self.builder = builder

    def apply(self, operator: str, arguments: Sequence[Value]) -> Value:
        b = self.builder
        if any(value.type == INDEX for value in arguments):
            arguments = [b.cast(v, INDEX) if v.type == I64 else v for v in arguments]
        return arithmetic.apply(b, operator, arguments)

    def cast(self, value: Value, dtype: np.dtype) -> Value:
        return arithmetic.convert(self.builder, value, scalar_type(dtype))

    def constant(self, number: np.generic) -> Value:
        return self.builder.constant(number, scalar_type(number.dtype))

    def dtype(self, value: Value) -> np.dtype:
        return value.type.element.dtype


class Translator:
    """Holds what each value of the text means so far, and the loops around the builder's place."""

    def __init__(self, name: str, functions: Mapping[str, MlirFunction]) -> None:
        self.builder = NestBuilder(name)
        self.algebra = IrAlgebra(self.builder)
        self.calls = CallStack(functions)
        self.meanings: dict[SsaValue, Meaning] = {}
        self.bounds: dict[Value, tuple[Value, Value]] = {}  # of each loop's variable
        self.sizes: set[Value] = set()  # of the arguments, which cannot be negative
        self.scratch: list[list[str]] = []  # for each open loop, the arrays allocated inside it
        self._names: set[str] = set()
        self._depth = 0

    def unique(self, name: str) -> str:
        """A name for an argument or an array. The analyses tell those apart by name."""
        return fresh_name(name, self._names, "_")

    # Operands

    def operand[T](self, op: Operation, value: SsaValue, kind: type[T], what: str) -> T:
        if not isinstance(meaning := self.meanings[value], kind):
            raise op.error(f"needs {what}, but `%{value.name}` is `{value.type}`")
        return meaning

    def number(self, op: Operation, value: SsaValue, type: Scalar | None = None) -> Value:
        number = self.operand(op, value, Value, "a number")
        if type and number.type != type:
            wanted = type.name.replace("bool", "i1")
            raise op.error(f"needs `{wanted}`, but `%{value.name}` is `{value.type}`")
        return number

    def indices(self, op: Operation, values: Sequence[SsaValue]) -> list[Value]:
        return [self.number(op, value, INDEX) for value in values]

    def buffer(self, op: Operation, value: SsaValue) -> Buffer:
        return self.operand(op, value, Buffer, "a memref or a dense tensor")

    def all_of(self, values: Sequence[SsaValue]) -> list[Meaning]:
        return [self.meanings[value] for value in values]

    def formula(self, name: str, operands: Sequence[Value], result: Scalar) -> Value:
        """What the scalar operation `name` makes of operands that are known to suit it."""
        made = SCALARS[name].build(self.algebra, operands, result.dtype)
        return self.builder.cast(made, result) if result.kind == "i" else made

    # Blocks and operations

    def body(self, op: Operation, number: int = 0) -> BasicBlock:
        """The one block of a region. An empty region counts as an empty block."""
        first, *others = op.regions[number] or [BasicBlock()]
        if others:
            raise op.unsupported("with several blocks")
        return first

    @recursive
    def inline(
        self, op: Operation, block: BasicBlock, arguments: Sequence[Meaning], ending: str
    ) -> Operation:
        """Translates one of `op`'s blocks in place, and returns its terminator, an `ending`."""
        if len(block.arguments) != len(arguments):
            found = len(block.arguments)
            raise op.error(f"has a block with {found} arguments, but it needs {len(arguments)}")
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise SparseError(f"Regions and calls nest more than {MAX_NESTING} deep.", op.span)
        self.define(op, block.arguments, arguments)
        *inside, end = block.operations or [Operation(ending, op.span)]
        if end.name != ending:
            inside, end = block.operations, Operation(ending, op.span)
        for inner in inside:
            self.translate(inner)
        self._depth -= 1
        return end

    def yielded(self, end: Operation, like: Sequence[SsaValue]) -> list[Meaning]:
        """A terminator's operands, which must have the types of other values."""
        end.check_types(end.operands, types_of(like))
        return self.all_of(end.operands)

    def translate(self, op: Operation) -> None:
        self.calls.count(op)
        if not (translate := RULES.get(op.name, _scalar if op.name in SCALARS else None)):
            if op.name.endswith(("yield", "return", "reduce", "condition")):
                raise op.error("cannot stand here")
            raise op.unsupported("in a function of loops")
        with self.builder.at(span=_without_types(op.span)):
            self.define(op, op.results, translate(self, op))

    def define(self, op: Operation, values: Sequence[SsaValue], made: Sequence[Meaning]) -> None:
        if len(values) != len(made):
            raise op.error(f"has {len(values)} results, but must have {len(made)}")
        for value, meaning in zip(values, made):
            if not _has_type(meaning, value.type, op.span):
                raise op.error(f"cannot give `%{value.name}` the type `{value.type}`")
            if isinstance(meaning, Value):
                named(meaning, own_name(value))
            self.meanings[value] = meaning


def own_name(value: SsaValue, stem: str = "") -> str:
    """A value's name. One like `%5` is anonymous, or with a `stem` is called `stem5`."""
    is_numbered = not value.name or value.name[0].isdigit()
    return (stem and stem + value.name) if is_numbered else value.name


def _has_type(meaning: Meaning, type: MlirType, span: Span) -> bool:
    if isinstance(meaning, tuple):
        return [v.type for v in meaning] == [number_type(t, span) for t in struct_fields(type)]
    if not isinstance(type, ShapedType):
        return isinstance(meaning, Value) and meaning.type == number_type(type, span)
    if isinstance(meaning, SparseArgument):
        return len(getattr(type.layout, "levels", ())) == len(meaning.level_sizes)
    if not isinstance(meaning, Buffer) or type.kind == "vector" or type.rank != len(meaning.sizes):
        return False
    stored, declared = meaning.memref.type.element, number_type(type, span)
    return declared.kind == "i" if meaning.is_index_array else stored.dtype == declared.dtype


def _without_types(name: Span) -> Span:
    """From an operation's name to its types, as reasons quote it: `memref.load %a[%i]`."""
    rest = _BEFORE_TYPES.match(name.source, name.end)
    return replace(name, end=name.end + len(rest[0].partition("//")[0].rstrip() if rest else ""))


# Scalars and calls


def _scalar(t: Translator, op: Operation) -> Sequence[Meaning]:
    check_scalar(op)
    b, result = t.builder, op.results[0].type
    if isinstance(result, ShapedType) and op.name != "arith.select":
        raise op.unsupported(f"on a {result.kind}, in a function of loops,")
    if isinstance(result, ShapedType):
        if (known := t.number(op, op.operands[0]).constant) is None:
            raise op.unsupported("between arrays")
        return t.all_of([op.operands[1 if known else 2]])
    operands, type = [t.number(op, value) for value in op.operands], number_type(result, op.span)
    if re.fullmatch(r"arith\.(\w*div|rem)[su]i", op.name):
        b.check(t.algebra.apply("ne", [operands[1], b.constant(0, type)]), DivisionError, _BY_ZERO)
    if op.name in ("arith.divsi", "arith.remsi") and type.kind == "i":
        return [_truncating(b, op.name[6:9], *operands)]
    made = compute(t.algebra, op, operands)
    return [b.cast(made, type) if type.kind == "i" else made]


def _truncating(b: NestBuilder, name: str, left: Value, right: Value) -> Value:
    """The IR's own `div` or `rem`. It may not divide the least integer by -1, which wraps."""
    negates = b.op("eq", right, -1)
    result = b.op(name, left, b.select(negates, b.constant(1, right.type), right))
    if name == "rem" or negates.constant == np.False_:
        return result
    return b.select(negates, b.op("neg", left), result)


@rule("math.cttz math.ctpop")
def _count_bits(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(operands=1, results=1)
    if (bits := t.number(op, op.operands[0])).type.element.kind != "i":
        raise op.unsupported(f"on `{op.operands[0].type}`")
    return [t.builder.op("popcount" if op.name == "math.ctpop" else "trailing_zeros", bits)]


@rule("math.fma")
def _fused(t: Translator, op: Operation) -> Sequence[Meaning]:
    """The IR's own `fma`, which rounds once."""
    check_scalar(op)
    return [t.builder.op("fma", *(t.number(op, value) for value in op.operands))]


@rule("cf.assert")
def _assert(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(operands=1)
    condition = t.number(op, op.operands[0], BOOL)
    message, span = op.attribute("msg", str), op.span
    t.builder.require(condition, message, lambda: SparseError(f"A check failed: {message}", span))
    return []


@rule("func.call")
def _call(t: Translator, op: Operation) -> Sequence[Meaning]:
    callee = t.calls.callee(op)
    if callee.name in _INTRINSICS and not callee.blocks:
        return [t.builder.constant(_INTRINSICS[callee.name])]
    return inline_function(t, callee, t.all_of(op.operands))


def inline_function(t: Translator, function: MlirFunction, given: list[Meaning]) -> list[Meaning]:
    """Translates a function's body in place, and returns its results."""
    op = Operation("func.func", function.span, regions=[function.blocks])
    with t.calls.inside(function):
        end = t.inline(op, t.body(op), given, "func.return")
    end.check_types(end.operands, function.type.results)
    return t.all_of(end.operands)


# A struct of numbers


@rule("llvm.mlir.poison llvm.mlir.undef")
def _empty_struct(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(operands=0, results=1)
    if not (fields := struct_fields(op.results[0].type)):
        raise op.unsupported("of this type")
    return [tuple(t.builder.constant(0, number_type(field, op.span)) for field in fields)]


@rule("llvm.insertvalue llvm.extractvalue")
def _struct_field(t: Translator, op: Operation) -> Sequence[Meaning]:
    op.check(operands=2 if op.name == "llvm.insertvalue" else 1, results=1)
    struct, *new = op.operands
    fields: tuple[Value, ...] = t.operand(op, struct, tuple, "a struct")
    match op.attributes.get("position"):
        case (int(n),) if n in range(len(fields)):
            return [(*fields[:n], t.number(op, new[0]), *fields[n + 1 :]) if new else fields[n]]
    raise op.error("needs the position of a field")
