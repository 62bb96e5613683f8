"""Prints a program as one function of `linalg.generic` operations on tensors."""

from collections.abc import Sequence

import numpy as np

from sparsenb.compiler.linalg.bodies import Body
from sparsenb.compiler.linalg.generics import Generic, steps_of
from sparsenb.compiler.linalg.operands import OperandPrinter
from sparsenb.compiler.linalg.syntax import Tensor, affine_map, dimension_names, fill_attribute
from sparsenb.ir.core import Op
from sparsenb.ir.listing import Line, Listing, one_line
from sparsenb.ir.mlir.syntax import type_text, types_text
from sparsenb.ir.types import BOOL, scalar_type
from sparsenb.notation.printing import show
from sparsenb.notation.program import Program
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access
from sparsenb.planning.absence import same
from sparsenb.planning.plan import Conversion
from sparsenb.planning.statement import StatementPlan
from sparsenb.storage.formats import dense_format
from sparsenb.support.operators import OPERATORS


def print_linalg(program: Program, plans: Sequence[StatementPlan]) -> Listing:
    return _Printer(program).print_program(plans)


class _Printer(OperandPrinter):
    def print_program(self, plans: Sequence[StatementPlan]) -> Listing:
        """The function's body comes first, since it decides the arguments and the constants."""
        with self.indented():
            for plan in plans:
                self.start_statement(plan)
                for step in steps_of(plan):
                    if isinstance(step, Conversion):
                        self.print_conversion(step)
                    else:
                        self.print_generic(step)
            results = [self.tensors[name] for name in self.program.results]
            self.line(f"return {_typed(results)}")
        types = ", ".join(result.type for result in results)
        returns = types if len(results) == 1 else f"({types})"
        head = [
            *self.encodings.definitions(),
            *[""] * bool(self.encodings.aliases),
            "func.func @kernel(",
            *_with_commas([f"    {argument}" for argument in self.arguments]),
            f") -> {returns} {{",
        ]
        constants = (Line(f"  {n} = {text}", op, 1) for text, (n, op) in self.constants.items())
        return Listing((*map(Line, head), *constants, *self.lines, Line("}")))

    def print_conversion(self, conversion: Conversion) -> None:
        source = self.tensors[conversion.source]
        copy = self.tensor(conversion.name, conversion.format, source.dtype)
        self.line(f"{copy.name} = sparse_tensor.convert {source} to {copy.type}")
        self.tensors[conversion.name] = copy

    def print_generic(self, generic: Generic) -> None:
        self.line("// " + one_line(str(generic).replace("'", "")))
        read = [access for access in generic.body.accesses if self.is_mapped(access)]
        sized = {s.plain for access in (*read, generic.target) for s in access.subscripts}
        shapes = [_shape_only(index) for index in generic.summed if index not in sized]
        inputs = [*map(self.trimmed, read), *(self.empty(shape, "shape") for shape in shapes)]
        operands, start = [*read, *shapes], self.start_of(generic)
        result = self.tensor(generic.target.name, generic.target.format, generic.target.dtype)
        self.line(f"{result.name} = linalg.generic {{")
        with self.indented(2):
            self.print_traits(generic, [*operands, generic.target])
        with self.indented():
            self.line(f"}} ins({_typed(inputs)})" if inputs else "}")
            self.line(f"  outs({start}) {{")
            block = Body(generic, self.scalars.__getitem__).build(operands)
            self.print_label("^bb0", block)
            self.print_body(block, "linalg.yield")
        self.line(f"}} -> {result.type}")
        self.tensors[generic.target.name] = result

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

    def start_of(self, generic: Generic) -> Tensor:
        """What the result holds before the loops run."""
        target = generic.target
        if generic.initial:
            return self.tensors[generic.initial.name]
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

    def empty(self, like: Access, name: str) -> Tensor:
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

    def print_stored(self, op: Op) -> None:
        self.define(op, f"sparse_tensor.unary {self.typed(op.operands)} to i1")
        entry = f"^bb0({self.supply.fresh('entry')}: {types_text(op.operands)}): "
        with self.indented():
            for region, head, holds in (("present", entry, True), ("absent", "", False)):
                answer = f"sparse_tensor.yield {self.constant(holds, BOOL)} : i1"
                self.line(f"{region} = {{ {head}{answer} }}", op)


def _shape_only(index: Index) -> Access:
    """A loop takes its size from an operand that it indexes alone, even one that is never read."""
    return Access("shape'", (Subscript.of(index),), dense_format(1), dtype=np.dtype(bool))


def _typed(tensors: Sequence[Tensor]) -> str:
    return f"{', '.join(t.name for t in tensors)} : {', '.join(t.type for t in tensors)}"


def _with_commas(items: list[str]) -> list[str]:
    return [f"{item}," for item in items[:-1]] + items[-1:]
