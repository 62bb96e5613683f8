"""A kernel's inputs in each format that the user picks, converted once for all strategies."""

import math
from collections.abc import Mapping
from typing import Any

from sparsenb.driver.operands.taking import take
from sparsenb.notation.program import Declaration, Program
from sparsenb.storage.results import export
from sparsenb.storage.spelling import format_name
from sparsenb.storage.stored import Stored

_LARGEST_DENSE = 2**26  # elements; a menu offers nothing that could fill the memory
_BY_RANK = {
    1: ("dense", "compressed"),
    2: ("dense", "csr", "csc", "dcsr", "dcsc", "coo", "bsr(2,2)"),
}


class Operands:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = dict(given)
        self._latest: dict[str, tuple[tuple[Any, ...], Any]] = {}

    def declared(self, program: Program) -> dict[str, Any]:
        """Each input in the format and type that the program declares."""
        return {name: self._converted(name, program.declaration(name)) for name in self.given}

    def _converted(self, name: str, declared: Declaration) -> Any:
        if declared.format is None or not declared.format.rank:
            return self.given[name]
        key = declared.format, declared.dtype, declared.names_fill
        if name not in self._latest or self._latest[name][0] != key:
            stored = take(name, self.given[name], declared)
            # SciPy's arrays stay as they are, so that a timed call checks them like any other.
            is_borrowed = not stored.canonical
            self._latest[name] = key, self.given[name] if is_borrowed else export(stored)
        return self._latest[name][1]


def format_menu(stored: Stored) -> list[str]:
    """The formats worth trying, each with the operand's own fill."""
    shape, own = stored.shape, format_name(stored.format)
    fill = "".join(f" {word}" for word in own.split() if word.startswith("fill="))
    names = list(_BY_RANK.get(len(shape), ("dense", "csf", "coo")))
    if stored.format.is_sparse and math.prod(shape) > _LARGEST_DENSE:
        names.remove("dense")
    if max(shape) > _LARGEST_DENSE:
        names = [name for name in names if not name.startswith(("csr", "csc", "bsr"))]
    if any(size % 2 for size in shape):
        names = [name for name in names if name != "bsr(2,2)"]
    return list(dict.fromkeys([*(name + fill * (name != "dense") for name in names), own]))
