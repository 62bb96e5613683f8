"""Prints a program as one function of `linalg.generic` operations on tensors."""

from collections.abc import Sequence

import numpy as np

from sparsenb.compiler.linalg.body import BodyBuilder
from sparsenb.compiler.linalg.generics import Generic, generics_of
from sparsenb.compiler.linalg.syntax import (
    Encodings,
    TensorValue,
    affine_map,
    dimension_names,
    fill_attribute,
)
from sparsenb.ir.core import Block, Op, Value
from sparsenb.ir.listing import Line, Listing, one_line
from sparsenb.ir.mlir.printer import MlirPrinter
from sparsenb.ir.mlir.syntax import type_text, types_text
from sparsenb.ir.types import BOOL, INDEX, Scalar, scalar_type
from sparsenb.notation.printing import show
from sparsenb.notation.program import Program
from sparsenb.notation.sizes import Sizer
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Expr, Extent
from sparsenb.planning.absence import same
from sparsenb.planning.plan import Conversion
from sparsenb.planning.statement import StatementPlan
from sparsenb.storage.formats import Format, dense_format
from sparsenb.support.operators import OPERATORS


class OperandPrinter(MlirPrinter):
    """Prints the function's arguments and the sizes of indices.

    `tensors` has each name's latest value.
    """

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.start_function()
        self.program = program
        self.assigned = {*program.results, *program.temporaries}
        self.encodings = Encodings()
        self.arguments: list[str] = []
        self.tensors: dict[str, TensorValue] = {}
        self.scalars: dict[str, Value] = {}
        for name in program.inputs:
            if program.declaration(name).is_integer:
                self.scalars[name] = self.number_argument(INDEX, name)

    def tensor(self, name: str, format: Format, dtype: np.dtype) -> TensorValue:
        type = self.encodings.tensor_type(format, dtype)
        return TensorValue(self.supply.fresh(name.rstrip("'")), type, dtype)

    def number_argument(self, type: Scalar, name: str) -> Value:
        value = Value(type, name)
        self.arguments.append(self.parameters([value]))
        return value

    def start_statement(self, plan: StatementPlan) -> None:
        self.sizer = Sizer(plan.statement)
        self.extents: dict[Index, str] = {}
        for access in (*plan.expression.accesses, *filter(None, [plan.supplied])):
            if access.name not in self.tensors and access.name not in self.scalars:
                self._take(access)
        self.operands = dict(self.tensors)

    def _take(self, access: Access) -> None:
        if not access.subscripts and access.name not in self.assigned:
            self.scalars[access.name] = self.number_argument(scalar_type(access.dtype), access.name)
            return
        tensor = self.tensors[access.name] = self.tensor(access.name, access.format, access.dtype)
        self.arguments.append(f"{tensor.name}: {tensor.type}{fill_attribute(access.format)}")

    def is_mapped(self, access: Access) -> bool:
        """Is it an operand with an indexing map? Those maps have no inputs and no pads."""
        is_affine = not any(s.inputs or s.computed or s.pad is not None for s in access.subscripts)
        return access.name in self.tensors and is_affine

    def extent(self, index: Index) -> str:
        """A dimension that the index runs over, or else an argument for the caller to work out."""
        index = index.written
        if index not in self.extents:
            name = f"size_{index.name}"
            uses = (*self.sizer.uses, *self.sizer.gathers)
            use = next((use for use in uses if use.subscript.spanning == index), None)
            if use and not self._stops_short(index):
                self.extents[index] = self.dim(self.operands[use.access.name], use.axis, name)
            else:
                self.extents[index] = self.name(self.number_argument(INDEX, name))
        return self.extents[index]

    def size(self, index: Index) -> Value:
        """An index's extent, as a value that a generic's body can use."""
        value = Value(INDEX)
        self.value_names[value] = self.extent(index)
        return value

    def _stops_short(self, index: Index) -> bool:
        """Whether an index stops short of its dimension, as `i` does in `x(i+k) * w(k)`."""
        statement = self.sizer.statement
        is_fixed = self.program.declaration(statement.target.name).has_shape or statement.update
        free = set(statement.target.indices)
        others = set() if is_fixed or index in free else free
        sums = (use.subscript.indices for use in self.sizer.affine)
        return any(index in indices and not others.intersection(indices) for indices in sums)

    def trimmed(self, access: Access) -> TensorValue:
        """The operand cut to its indices' extents, since a generic covers whole dimensions."""
        whole = self.tensors[access.name]
        plain = (subscript.plain for subscript in access.subscripts)
        short = [index if index and self._stops_short(index) else None for index in plain]
        if not any(short):
            return whole
        sizes = [self.extent(i) if i else self.dim(whole, axis) for axis, i in enumerate(short)]
        part = self.tensor("part", access.format, access.dtype)
        zeros, ones = (", ".join(digit * len(sizes)) for digit in "01")
        place = f"{whole.name}[{zeros}] [{', '.join(sizes)}] [{ones}]"
        self.line(f"{part.name} = tensor.extract_slice {place} : {whole.type} to {part.type}")
        return part

    def dim(self, tensor: TensorValue, axis: int, name: str = "") -> str:
        text = self.dim_text(tensor, axis)
        self.line(f"{(size := self.supply.fresh(name))} = {text}")
        return size

    def dim_text(self, tensor: TensorValue, axis: int) -> str:
        return f"tensor.dim {tensor.name}, {self.constant(axis, INDEX)} : {tensor.type}"


def print_linalg(
    program: Program, plans: Sequence[StatementPlan], meets_nan: bool = False
) -> Listing:
    return _Printer(program).print_program(plans, meets_nan)


class _Printer(OperandPrinter):
    def print_program(self, plans: Sequence[StatementPlan], meets_nan: bool) -> Listing:
        """Prints the function's body first, since that decides its arguments and constants."""
        with self.indented():
            for plan in plans:
                self.start_statement(plan)
                for step in generics_of(plan, meets_nan):
                    if isinstance(step, Conversion):
                        source = self.tensors[step.source]
                        self.tensors[step.name] = self.converted(source, step.name, step.format)
                    else:
                        self.print_generic(step)
            results = [self.tensors[name] for name in self.program.results]
            self.line(f"return {_typed(results)}")
        head = [
            *self.encodings.definitions(),
            *[""] * bool(self.encodings.aliases),
            "func.func @kernel(",
            *_with_commas([f"    {argument}" for argument in self.arguments]),
            f") -> {_types(results)} {{",
        ]
        body = (*self.constant_lines(), *self.lines)
        return Listing((*map(Line, head), *body, Line("}"), *self.declared()))

    def converted(self, source: TensorValue, name: str, format: Format) -> TensorValue:
        copy = self.tensor(name, format, source.dtype)
        self.line(f"{copy.name} = sparse_tensor.convert {source} to {copy.type}")
        return copy

    def print_generic(self, generic: Generic) -> None:
        self.line("// " + one_line(str(generic).replace("'", "")))
        if generic.runs_dense:
            self.line(
                "// Sparse, so that an empty sum beats NaN. The loops keep it dense, and check."
            )
        read = [access for access in generic.body.accesses if self.is_mapped(access)]
        sized = {s.plain for access in (*read, generic.target) for s in access.subscripts}
        shapes = [_shape_only(index) for index in generic.summed if index not in sized]
        inputs = [*map(self.trimmed, read), *(self.empty(shape, "shape") for shape in shapes)]
        operands, start = [*read, *shapes], self.start_of(generic)
        lengths = (node.index for node in generic.body.walk_all() if isinstance(node, Extent))
        sizes = {index: self.size(index) for index in lengths}
        result = self.tensor(generic.target.name, generic.target.format, generic.target.dtype)
        self.line(f"{result.name} = linalg.generic {{")
        with self.indented(2):
            self.print_traits(generic, [*operands, generic.target])
        with self.indented():
            self.line(f"}} ins({_typed(inputs)})" if inputs else "}")
            self.line(f"  outs({start}) {{")
            block = BodyBuilder(generic, {**self.scalars, **sizes}).build(operands)
            self.print_label("^bb0", block)
            self.print_body(block, "linalg.yield")
        self.line(f"}} -> {result.type}")
        self.tensors[generic.target.name] = result
        if generic.top:
            self.print_top(generic.target, *generic.top)

    def print_top(self, target: Access, along: Index, count: Expr) -> None:
        """Prints a `top` as a call to a function that is only declared, since MLIR has none."""
        body = BodyBuilder(Generic(target, count), self.scalars)
        with body.builder.inside(Block()) as block:
            most = body.value(count)
        for op in block.ops:
            self.print_op(op)
        whole, kept = self.tensors[target.name], self.tensor("top", target.format, target.dtype)
        signature = f"({whole.type}, i64) -> {kept.type}"
        callee = self.callee(f"sparsenb.top_along_{target.indices.index(along)}", signature)
        self.line(
            f"{kept.name} = func.call {callee}({whole.name}, {self.name(most)}) : {signature}"
        )
        self.tensors[target.name] = kept

    def print_traits(self, generic: Generic, operands: list[Access]) -> None:
        names = dimension_names(generic.indices)
        maps = _with_commas([affine_map(names, access.subscripts) for access in operands])
        self.line("indexing_maps = [")
        for text, access in zip(maps, operands):
            text = text.ljust(max(map(len, maps)))
            self.line(f"  {text}  // " + one_line(show(access).replace("'", "")))
        self.line("],")
        kinds = ('"reduction"' if i in generic.summed else '"parallel"' for i in generic.indices)
        self.line(f"iterator_types = [{', '.join(kinds)}]")

    def start_of(self, generic: Generic) -> TensorValue:
        """What the result holds before the loops run."""
        target = generic.target
        if generic.initial:
            start = self.tensors[generic.initial.name]
            is_alike = start.type == self.encodings.tensor_type(target.format, target.dtype)
            return start if is_alike else self.converted(start, "init", target.format)
        empty = self.empty(target, "empty")
        if not generic.combine:
            return empty
        identity = OPERATORS[generic.combine.replace("sub", "add")].identity(target.dtype)
        if target.is_sparse and same(identity, target.format.fill):
            return empty
        element = scalar_type(target.dtype)
        filled = self.tensor("init", target.format, target.dtype)
        value = f"{self.constant(identity, element)} : {type_text(element)}"
        self.line(f"{filled.name} = linalg.fill ins({value}) outs({empty}) -> {filled.type}")
        return filled

    def empty(self, like: Access, name: str) -> TensorValue:
        sizes = ", ".join(self.extent(index) for index in like.indices)
        empty = self.tensor(name, like.format, like.dtype)
        fill = fill_attribute(like.format)
        self.line(f"{empty.name} = tensor.empty({sizes}){fill} : {empty.type}")
        return empty

    def print_loop_index(self, op: Op) -> None:
        self.define(op, f"linalg.index {op.attrs['dimension']} : index")

    def print_element(self, op: Op) -> None:
        tensor = self.tensors[op.attrs["tensor"]]
        self.define(op, f"tensor.extract {tensor.name}[{self.names(op.operands)}] : {tensor.type}")

    def print_size(self, op: Op) -> None:
        self.define(op, self.dim_text(self.tensors[op.attrs["tensor"]], op.attrs["axis"]))

    def print_power(self, op: Op) -> None:
        name = "complex.pow" if op.result.type.element.kind == "c" else "math.ipowi"
        self.define(op, f"{name} {self.names(op.operands)} : {types_text(op.results)}")

    def print_stored(self, op: Op) -> None:
        self.define(op, f"sparse_tensor.unary {self.typed(op.operands)} to i1")
        entry = f"^bb0({self.supply.fresh('entry')}: {types_text(op.operands)}): "
        with self.indented():
            for region, head, holds in (("present", entry, True), ("absent", "", False)):
                answer = f"sparse_tensor.yield {self.constant(holds, BOOL)} : i1"
                self.line(f"{region} = {{ {head}{answer} }}", op)


def _shape_only(index: Index) -> Access:
    """An operand that is never read, and only gives a loop its size."""
    return Access("shape'", (Subscript.of(index),), dense_format(1), dtype=np.dtype(bool))


def _typed(tensors: Sequence[TensorValue]) -> str:
    return f"{', '.join(t.name for t in tensors)} : {', '.join(t.type for t in tensors)}"


def _types(results: Sequence[TensorValue]) -> str:
    types = ", ".join(result.type for result in results)
    return types if len(results) == 1 else f"({types})"


def _with_commas(items: list[str]) -> list[str]:
    return [f"{item}," for item in items[:-1]] + items[-1:]
