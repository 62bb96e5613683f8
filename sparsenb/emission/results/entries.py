"""The coordinate and value arrays of a sparse result."""

from collections.abc import Callable, Mapping
from math import prod

from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Value
from sparsenb.ir.types import I32, I64, Scalar, scalar_type
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Guard
from sparsenb.planning.plan import Nest
from sparsenb.storage.memory import too_large, too_many_entries
from sparsenb.support.errors import SparseError


def coordinate_type(nest: Nest) -> Scalar:
    return I64 if nest.sizes.wide else I32


def block_size(nest: Nest) -> int:
    """How many values each entry has."""
    return prod(nest.target.format.block_shape) if nest.assembly.block else 1


def entry_bytes(nest: Nest) -> int:
    """What an entry's coordinates and value take. A block counts as one entry."""
    coordinates = len(nest.assembly.indices) - nest.assembly.dense_first
    values = block_size(nest)
    return coordinates * coordinate_type(nest).dtype.itemsize + values * nest.target.dtype.itemsize


def refusal(nest: Nest) -> Callable[[int], Exception]:
    """Makes the error for a result of so many bytes."""
    return lambda size: too_large(nest.name, size, len(nest.target.subscripts))


class Entries:
    def __init__(self, builder: Builder, nest: Nest, count: Value) -> None:
        self.builder = builder
        self.nest = nest
        self.count = count
        listed = list(enumerate(nest.assembly.indices))[nest.assembly.dense_first :]
        self.block_size = block_size(nest)
        self.values = self._allocate(scalar_type(nest.target.dtype), "values", self.block_size)
        self.coordinates = {i: self._allocate(coordinate_type(nest), f"crd{n}") for n, i in listed}
        self.depends_on_values = any(isinstance(node, Guard) for node in nest.expression.walk())

    @property
    def arrays(self) -> list[Value]:
        return [*self.coordinates.values(), self.values]

    def write(self, position: Value, coordinates: Mapping[Index, Value], value: Value) -> None:
        self.write_coordinates(position, coordinates)
        self.write_value(position, value)

    def write_coordinates(self, position: Value, coordinates: Mapping[Index, Value]) -> None:
        b = self.builder
        if self.depends_on_values:  # another thread may have changed them since the count
            message = "An operand changed while the kernel was running."
            with b.at(housekeeping="check"):
                b.require(b.op("lt", position, self.count), message, lambda: SparseError(message))
        for index, array in self.coordinates.items():
            self._store(b.cast(coordinates[index], array.type.element), array, position, ())

    def write_value(self, position: Value, value: Value, block: tuple[Index, ...] = ()) -> None:
        self._store(value, self.values, position, block)

    def _store(self, value: Value, array: Value, position: Value, block: tuple[Index, ...]) -> None:
        with self.builder.at(tensor=self.nest.name, span=self.nest.target.span):
            self.builder.store(value, array, position, indices=self.nest.loops[:1] + block)

    def _allocate(self, element: Scalar, suffix: str, each: int = 1) -> Value:
        name, size = f"{self.nest.name}.{suffix}", self.builder.mul(self.count, each)
        nest, width = self.nest, each * element.dtype.itemsize

        def error(needed: int) -> Exception:
            return too_many_entries(nest.name, entry_bytes(nest), needed // width)

        return self.builder.alloc(element, [size], name, error=error)
