"""Prints an extreme and its place as one struct, since `scf.reduce` gives each block one value."""

from collections.abc import Sequence
from typing import NamedTuple

from sparsenb.ir.core import Value
from sparsenb.ir.mlir.syntax import MlirWriter, types_text


class PackedPair(NamedTuple):
    """The name and the type of one value in MLIR."""

    name: str
    type: str


def declared(printer: MlirWriter, group: Sequence[Value], hint: str = "pair") -> PackedPair:
    """A name for a group that is about to be defined."""
    if not group[1:]:
        return PackedPair(printer.names(group), types_text(group))
    return PackedPair(printer.supply.fresh(hint), f"!llvm.struct<({types_text(group)})>")


def packed(printer: MlirWriter, group: Sequence[Value]) -> PackedPair:
    """Prints the lines that make one value of a group, if it has several."""
    name, type = declared(printer, group)
    if group[1:]:
        empty, half = printer.supply.fresh(), printer.supply.fresh()
        printer.line(f"{empty} = llvm.mlir.poison : {type}")
        for number, (old, new) in enumerate([(empty, half), (half, name)]):
            value = printer.name(group[number])
            printer.line(f"{new} = llvm.insertvalue {value}, {old}[{number}] : {type}")
    return PackedPair(name, type)


def unpack(printer: MlirWriter, whole: PackedPair, group: Sequence[Value]) -> None:
    """Prints the lines that take a group's values out again."""
    for number, value in enumerate(group if group[1:] else ()):
        part = f"{whole.name}[{number}] : {whole.type}"
        printer.line(f"{printer.name(value)} = llvm.extractvalue {part}")


def listed(values: Sequence[PackedPair]) -> tuple[str, str]:
    """The names and the types, with commas."""
    return ", ".join(each.name for each in values), ", ".join(each.type for each in values)
