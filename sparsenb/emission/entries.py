"""The entries of a sparse result: their arrays, and the stores into them."""

from collections.abc import Mapping, Sequence
from math import prod

from sparsenb.emission.refusals import too_many_entries
from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Value
from sparsenb.ir.types import F64, I32, I64, Scalar, scalar_type
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Guard
from sparsenb.notation.types import astype
from sparsenb.planning.conditions import is_condition
from sparsenb.planning.plan import Nest, Path, value_of
from sparsenb.support.errors import SparseError

_TOO_MANY = 2**56  # values, for any machine


def coordinate_type(nest: Nest) -> Scalar:
    return I64 if nest.sizes.wide else I32


def block_size(nest: Nest) -> int:
    """How many values each entry has, if that is known while compiling. Otherwise 1."""
    return prod(nest.target.format.block_shape) if nest.assembly.block else 1


def entry_bytes(nest: Nest) -> int:
    """What an entry's coordinates and value take. A block counts as one entry."""
    coordinates = len(nest.assembly.indices) - nest.assembly.dense_first
    values = block_size(nest)
    return coordinates * coordinate_type(nest).dtype.itemsize + values * nest.target.dtype.itemsize


class Entries:
    """Allocates the arrays for `count` entries, and emits the stores into them.

    Each entry has a `block` of values, whose shape is empty unless the result has dense levels.
    """

    def __init__(self, builder: Builder, nest: Nest, count: Value, block: Values) -> None:
        self.builder = builder
        self.nest = nest
        self.count = count
        listed = list(enumerate(nest.assembly.indices))[nest.assembly.dense_first :]
        self.block = block
        self.values = self._allocate(scalar_type(nest.target.dtype), "values", block)
        self.coordinates = {i: self._allocate(coordinate_type(nest), f"crd{n}") for n, i in listed}
        self.depends_on_values = any(
            isinstance(node, Guard) or (is_condition(node) and node.accesses)
            for node in value_of(nest.body).walk()
        )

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
            self.store(b.cast(coordinates[index], array.type.element), array, position)

    def write_value(self, position: Value, value: Value, block: tuple[Index, ...] = ()) -> None:
        self.store(value, self.values, position, block)

    def clear_block(self, entry: Value) -> None:
        """Sets all the values of one entry to the fill."""
        b, target = self.builder, self.nest.target
        size = b.combine("mul", self.block)
        fill = b.constant(astype(target.format.fill, target.dtype), self.values.type.element)

        def clear(offset: Value) -> None:
            position = b.add(b.mul(entry, size), offset)
            b.store(fill, self.values, position, indices=self.nest.loops[:1])

        with b.at(housekeeping="fill", tensor=target.name):
            b.for_(0, size, clear, name="offset", independent=True)

    def store(self, value: Value, array: Value, position: Value, block: Path = ()) -> None:
        with self.builder.at(tensor=self.nest.name, span=self.nest.target.span):
            indices = self.nest.loops[:1] + block
            self.builder.store(value, array, position, indices=indices, appends=not self.block)

    def _allocate(self, element: Scalar, suffix: str, block: Sequence[Value] = ()) -> Value:
        b, nest, name = self.builder, self.nest, f"{self.nest.name}.{suffix}"
        size = b.combine("mul", [self.count, *block])
        if any(extent.constant is None for extent in block):  # their product may pass 2⁶⁴
            roughly = b.combine("mul", [b.cast(n, F64) for n in (self.count, *block)])
            size = b.select(b.op("lt", roughly, float(_TOO_MANY)), size, _TOO_MANY)
        width = (block_size(nest) if block else 1) * element.dtype.itemsize

        def error(needed: int) -> Exception:
            return too_many_entries(nest, entry_bytes(nest), needed // width)

        return b.alloc(element, [size], name, error=error)
