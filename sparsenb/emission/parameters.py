"""The arguments of a nest's function, and where the driver finds each one."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Value
from sparsenb.ir.types import BOOL, INDEX, MemRef, Type, scalar_type
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access
from sparsenb.planning.plan import Nest
from sparsenb.storage.formats import IndexArray
from sparsenb.support.records import record


@record
class Layout:
    """The types of an operand's index arrays. With `checked`, they are not yet trusted."""

    index_types: tuple[np.dtype, ...] = ()
    checked: bool = False


@record
class Parameter:
    """An operand's `number`th array, its size in dimension `number`, or a single number."""

    kind: Literal["array", "size", "extent", "scalar", "integer", "memory", "formed"]
    name: Any  # a tensor's or an input's name, or an index
    number: int = 0


@record
class Arrays:
    """An operand's memrefs. With `checked`, the kernel must check its indices as it reads them."""

    indices: dict[IndexArray, Value]
    values: Value
    checked: bool

    def positions(self, depth: int) -> Value:
        return self.indices[IndexArray("positions", depth)]

    def coordinates(self, depth: int) -> Value:
        return self.indices[IndexArray("coordinates", depth)]


class Parameters:
    """Declares a function's arguments: arrays first, then each number when it is first used."""

    def __init__(self, builder: Builder, nest: Nest, layouts: Mapping[str, Layout]) -> None:
        self.builder = builder
        self.nest = nest
        self.values: dict[Parameter, Value] = {}
        self.arrays = {
            name: self._arrays(access, layouts[name])
            for name, access in nest.operands.items()
            if access.subscripts
        }

    def scalar(self, access: Access) -> Value:
        return self._get(Parameter("scalar", access.name), scalar_type(access.dtype), access.name)

    def integer(self, name: str) -> Value:
        return self._get(Parameter("integer", name), INDEX, name)

    def memory(self) -> Value:
        """The most bytes that the process may use."""
        return self._get(Parameter("memory", ""), INDEX, "memory")

    def is_formed(self, name: str) -> Value:
        """Whether a temporary that is formed on demand holds its values, and not a blank."""
        return self._get(Parameter("formed", name), BOOL, f"has_{name}")

    def extent(self, index: Index) -> Value:
        if index.is_within:
            return self.builder.constant(index.block_size)
        if index.block_size:
            blocks = self.builder.op("div", self.extent(index.whole), index.block_size)
            return named(blocks, f"blocks_{index.whole}")
        return self._get(Parameter("extent", index.written), INDEX, f"size_{index.name}")

    def level_size(self, access: Access, depth: int) -> Value:
        level, subscript = access.levels[depth]
        if level.is_blocked:
            return self.extent(subscript.indices[0])
        parameter = Parameter("size", access.name, level.dimension)
        return self._get(parameter, INDEX, f"{access.name}.size{depth}")

    def _get(self, parameter: Parameter, type: Type, name: str) -> Value:
        if parameter not in self.values:
            self.values[parameter] = self.builder.argument(type, name)
        return self.values[parameter]

    def _arrays(self, access: Access, layout: Layout) -> Arrays:
        types = list(enumerate([*layout.index_types, access.dtype]))

        def following(suffix: str, rank: int = 1) -> Value:
            number, dtype = types.pop(0)
            type = MemRef(scalar_type(dtype), rank)
            return self._get(Parameter("array", access.name, number), type, access.name + suffix)

        indices = {array: following(f".{array.name}") for array in access.format.index_arrays}
        values = following(".values") if access.is_sparse else following("", len(access.levels))
        return Arrays(indices, values, layout.checked)
