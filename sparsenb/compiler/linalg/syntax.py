"""How MLIR spells tensor types, their encodings and affine maps."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sparsenb.ir.mlir.syntax import Names, string_text, type_text
from sparsenb.ir.types import scalar_type
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.storage.formats import Format, sparse_format
from sparsenb.storage.spelling import format_name, level_map_text


@dataclass(frozen=True)
class TensorValue:
    """An SSA value of tensor type."""

    name: str
    type: str
    dtype: np.dtype

    def __str__(self) -> str:
        return f"{self.name} : {self.type}"


class Encodings:
    """Gives each format an alias, such as `#csr`, to be defined at the top of the module."""

    def __init__(self) -> None:
        self.aliases: dict[Format, str] = {}
        self.names = Names()

    def tensor_type(self, format: Format, dtype: np.dtype) -> str:
        shape = "?x" * format.rank + type_text(scalar_type(dtype))
        if format.plain or not format.levels:
            return f"tensor<{shape}>"
        format = replace(format, fill=0)
        if format not in self.aliases:
            name = format_name(Format(format.levels))
            stem = "levels" if name.startswith("(") else re.sub(r"\W+", "_", name).strip("_")
            self.aliases[format] = "#" + self.names.fresh(stem)[1:]
        return f"tensor<{shape}, {self.aliases[format]}>"

    def definitions(self) -> list[str]:
        lines = []
        for format, alias in self.aliases.items():
            widths = {"posWidth": format.position_bits, "crdWidth": format.coordinate_bits}
            nearest = _expressible(format)
            if nearest.levels != format.levels:
                lines.append(f"// The nearest that MLIR has to {level_map_text(format)}")
            fields = {"map": level_map_text(nearest).replace(":", " :"), **widths}
            listed = ", ".join(f"{key} = {value}" for key, value in fields.items() if value)
            lines += [f"{alias} = #sparse_tensor.encoding<{{", f"  {listed}", "}>"]
        return lines


def _expressible(format: Format) -> Format:
    """The nearest format that MLIR takes: no blocks of size 1, and a block's number first."""
    levels = tuple(level for level in format.levels if level.modulus != 1 or level.is_sparse)
    for depth, level in enumerate(levels):
        is_above = any(a.dimension == level.dimension for a in levels[:depth])
        if level.modulus == 1 or (level.modulus and not is_above):
            return sparse_format(format.dimension_order, dense_first=False)
    return Format(levels)


def fill_attribute(format: Format) -> str:
    """The attribute that records a fill other than 0, which MLIR itself does not have."""
    return "" if format.fill == 0 else f" {{sparsenb.fill = {string_text(str(format.fill))}}}"


def dimension_names(indices: Sequence[Index]) -> dict[Index, str]:
    """The user's names for the loops, where an affine map can take them all."""
    names = [index.name for index in indices]
    usable = all(re.fullmatch(r"[A-Za-z][0-9]*", name) for name in names)
    if not usable or len(set(names)) < len(names):
        names = [f"d{number}" for number in range(len(names))]
    return dict(zip(indices, names))


def affine_map(names: Mapping[Index, str], subscripts: Sequence[Subscript]) -> str:
    results = (_affine(names, subscript) for subscript in subscripts)
    return f"affine_map<({', '.join(names.values())}) -> ({', '.join(results)})>"


def _affine(names: Mapping[Index, str], subscript: Subscript) -> str:
    parts = [names[index] + f" * {n}" * (n != 1) for index, n in subscript.terms]
    if subscript.offset or not parts:
        parts.append(str(subscript.offset))
    return " + ".join(parts)
