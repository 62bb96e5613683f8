"""A tensor in C: a struct of its shape and its arrays, or a plain number if its rank is 0."""

import re
from dataclasses import dataclass

from sparsenb.ir.c.prelude import Prelude
from sparsenb.ir.c.syntax import type_name
from sparsenb.ir.types import Scalar, scalar_type
from sparsenb.storage.formats import Format, dense_format, fortran_format
from sparsenb.storage.levels import Compressed, Dense, Singleton
from sparsenb.storage.spelling import format_name
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError
from sparsenb.support.names import fresh_name


@dataclass(frozen=True)
class StructType:
    """A format, and the type of each of its arrays. The values' comes last."""

    format: Format
    elements: tuple[Scalar, ...]

    @staticmethod
    def of(stored: Stored) -> StructType:
        return StructType(stored.format, tuple(scalar_type(a.dtype) for a in stored.arrays))

    @property
    def fields(self) -> dict[str, Scalar]:
        names = (array.name for array in self.format.index_arrays)
        return dict(zip((*names, "values"), self.elements, strict=True))

    @property
    def description(self) -> str:
        rank = self.format.rank
        if self.format == dense_format(rank):
            return "dense" + ", row-major" * (rank > 1) if rank else "a number"
        is_fortran = self.format == fortran_format(rank)
        return "dense, column-major" if is_fortran else format_name(self.format)


@dataclass(frozen=True)
class CTensor:
    """A variable of the generated code. Its methods spell expressions."""

    name: str
    type: StructType

    @property
    def arrays(self) -> list[str]:
        """The arrays in the order in which nests take them, or the number itself."""
        return [f"{self.name}.{f}" for f in self.type.fields] if self.shape else [self.name]

    @property
    def shape(self) -> list[str]:
        return [f"{self.name}.shape[{axis}]" for axis in range(self.type.format.rank)]

    def level_size(self, depth: int) -> str:
        level = self.type.format.levels[depth]
        size = self.shape[level.dimension]
        return str(level.modulus or (f"({size} / {level.divisor})" if level.is_blocked else size))

    def positions_in(self, levels: int) -> str:
        """The number of positions in the last of so many levels."""
        length = "1"
        for depth, level in enumerate(self.type.format.levels[:levels]):
            if isinstance(level, Compressed):
                length = f"{self.name}.pos{depth}[{length}]"
            elif isinstance(level, Dense):
                length = f"{length} * {self.level_size(depth)}".removeprefix("1 * ")
        return length

    def length(self, number: int) -> str:
        """The length of one of the `arrays`."""
        format = self.type.format
        if number == len(format.index_arrays):
            return self.positions_in(len(format.levels))
        role, depth = format.index_arrays[number]
        if role == "positions":
            return f"{self.positions_in(depth)} + 1"
        return self.positions_in(depth + 1)


class StructNames:
    """Names each type of tensor, as in `csr_f64`, and defines it when it is first met."""

    def __init__(self, prelude: Prelude) -> None:
        self.prelude = prelude
        self._names: dict[StructType, str] = {}

    def __getitem__(self, type: StructType) -> str:
        if not type.format.rank:
            return type_name(type.elements[-1])
        if type not in self._names:
            taken, ending = set(self._names.values()), type.elements[-1].name
            name = fresh_name(_stem(type.format), taken, "_", lambda stem: f"{stem}_{ending}")
            self._names[type] = name
            self.prelude.define(name, _definition(type, name))
        return self._names[type]


def _stem(format: Format) -> str:
    if not format.is_sparse:
        return {1: "vector", 2: "matrix"}.get(format.rank, "dense")
    short = re.match("[a-z]+", format_name(format))
    return short[0] if short else "sparse"


def _definition(type: StructType, name: str) -> str:
    for level in type.format.levels:
        if level.__class__ not in (Dense, Compressed, Singleton):
            raise SparseError(f"sparsenb cannot write C for a `{level.kind}` level.")
    fields = "".join(f"    {type_name(element)} *{f};\n" for f, element in type.fields.items())
    start = f"typedef struct {{ /* {type.description} */\n"
    return f"{start}    int64_t shape[{type.format.rank}];\n{fields}}} {name};"
