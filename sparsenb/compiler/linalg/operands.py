"""The values that generics are made of: the function's arguments, and the sizes of indices."""

import numpy as np

from sparsenb.compiler.linalg.syntax import Encodings, Tensor, fill_attribute
from sparsenb.ir.core import Value
from sparsenb.ir.mlir.printer import MlirPrinter
from sparsenb.ir.types import INDEX, Scalar, scalar_type
from sparsenb.notation.program import Program
from sparsenb.notation.sizes import Sizer
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access
from sparsenb.planning.statement import StatementPlan
from sparsenb.storage.formats import Format


class OperandPrinter(MlirPrinter):
    """`tensors` has each name's latest value. Inputs that are single numbers are `scalars`."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.start_function()
        self.program = program
        self.encodings = Encodings()
        self.arguments: list[str] = []
        self.tensors: dict[str, Tensor] = {}
        self.scalars: dict[str, Value] = {}
        for name in program.inputs:
            if program.declaration(name).is_integer:
                self.scalars[name] = self.number_argument(INDEX, name)

    def tensor(self, name: str, format: Format, dtype: np.dtype) -> Tensor:
        type = self.encodings.tensor_type(format, dtype)
        return Tensor(self.supply.fresh(name.rstrip("'")), type, dtype)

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
        if not access.subscripts and access.name not in self.program.results:
            self.scalars[access.name] = self.number_argument(scalar_type(access.dtype), access.name)
            return
        tensor = self.tensors[access.name] = self.tensor(access.name, access.format, access.dtype)
        self.arguments.append(f"{tensor.name}: {tensor.type}{fill_attribute(access.format)}")

    def is_mapped(self, access: Access) -> bool:
        """Is it an operand with an indexing map? Those maps cannot use integer inputs."""
        return access.name in self.tensors and not any(s.inputs for s in access.subscripts)

    def extent(self, index: Index) -> str:
        """A dimension that the index runs over, or else an argument for the caller to work out."""
        if index not in self.extents:
            name = f"size_{index.name}"
            use = next((use for use in self.sizer.uses if use.subscript.plain == index), None)
            if use and not self._stops_short(index):
                tensor, axis = self.operands[use.access.name], self.constant(use.axis, INDEX)
                self.extents[index] = size = self.supply.fresh(name)
                self.line(f"{size} = tensor.dim {tensor.name}, {axis} : {tensor.type}")
            else:
                self.extents[index] = self.name(self.number_argument(INDEX, name))
        return self.extents[index]

    def _stops_short(self, index: Index) -> bool:
        """In `y(i) = x(i+k) * w(k)` it is `i` that gives way, unless `y` has a size of its own."""
        statement = self.sizer.statement
        is_fixed = self.program.declaration(statement.target.name).shape or statement.update
        free = set(statement.target.indices)
        others = set() if is_fixed or index in free else free
        sums = (use.subscript.indices for use in self.sizer.affine)
        return any(index in indices and not others.intersection(indices) for indices in sums)

    def trimmed(self, access: Access) -> Tensor:
        """A loop covers all of each dimension that it indexes alone, so longer ones are cut."""
        whole = self.tensors[access.name]
        plain = (subscript.plain for subscript in access.subscripts)
        short = [index if index and self._stops_short(index) else None for index in plain]
        if not any(short):
            return whole
        sizes = [self.extent(i) if i else self._dim(whole, axis) for axis, i in enumerate(short)]
        part = self.tensor("part", access.format, access.dtype)
        zeros, ones = (", ".join(digit * len(sizes)) for digit in "01")
        place = f"{whole.name}[{zeros}] [{', '.join(sizes)}] [{ones}]"
        self.line(f"{part.name} = tensor.extract_slice {place} : {whole.type} to {part.type}")
        return part

    def _dim(self, tensor: Tensor, axis: int) -> str:
        size, number = self.supply.fresh(), self.constant(axis, INDEX)
        self.line(f"{size} = tensor.dim {tensor.name}, {number} : {tensor.type}")
        return size
