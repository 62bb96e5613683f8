"""Writes the statements of a C function that ends at the label `done`."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparsenb.execution.c_program.tensors import StructNames
from sparsenb.ir.listing import ListingWriter


class CWriter(ListingWriter):
    """Collects lines. A check that fails sets `error`, and goes to `done`."""

    indent = "    "

    def __init__(self, structs: StructNames) -> None:
        super().__init__()
        self.structs, self.prelude = structs, structs.prelude

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        with self.indented():
            yield
        self.line("}")

    def require(self, condition: str, message: str) -> None:
        self.line(self.prelude.check(condition, message, "done"))

    def allocate(self, array: str, count: str) -> None:
        self.line(f"{array} = {self.prelude.use('zeros')}({count}, sizeof *{array});")
        self.require(array, "a tensor fits in memory")
