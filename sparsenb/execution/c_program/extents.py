"""Spells each index's extent in C, as `notation/sizes.py` finds it, and checks the shapes.

An extent that is not simply some tensor's size, like that of `i` in `x(i+k) * w(k)`, is left to the
caller, and checked too.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from sparsenb.compiler.kernels import Compiler
from sparsenb.execution.c_program.tensors import CTensor
from sparsenb.execution.c_program.writer import CWriter
from sparsenb.ir.c.syntax import identifier
from sparsenb.notation.boundaries import dimension_of
from sparsenb.notation.sizes import Sizer, Use
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.planning.program import SizedPlan


class Extents:
    """Writes the checks to `code`. `given` names the argument for a statement's index."""

    def __init__(
        self,
        code: CWriter,
        given: Callable[[int, Index], str],
        compiler: Compiler,
        plans: Sequence[SizedPlan],
        inputs: Mapping[str, CTensor],
    ) -> None:
        self.code, self.given, self.plans, self.inputs = code, given, plans, inputs
        self.program = compiler.program
        self.shapes = {name: tensor.shape for name, tensor in inputs.items()}
        self.known: dict[tuple[int, Index], str] = {}
        self.checked: set[str] = set()
        for number, sizer in enumerate(compiler.planner.sizers):
            self.find(number, sizer)

    def spell(self, statement: int, index: Index) -> str:
        """The extent of an index in a statement's plan, which may come from another statement."""
        if index.is_within:
            return str(index.block_size)
        origins = self.plans[statement].plan.origins
        whole = self.of(*origins.get(index.written, (statement, index.written)))
        return f"{whole} / {index.block_size}" if index.block_size else whole

    def of(self, statement: int, index: Index) -> str:
        if (statement, index) not in self.known:
            size = self.known[statement, index] = self.given(statement, index)
            self.require(f"{size} >= 0 && {size} < INT64_MAX / 4", f"{size} is in range")
        return self.known[statement, index]

    def find(self, number: int, sizer: Sizer) -> None:
        target = sizer.statement.target
        for use in sizer.exact:
            self.match(number, use.subscript.indices[0], self.size(use))
        for use, size in zip(sizer.left, self.fixed_shape(sizer)):
            self.match(number, use.subscript.indices[0], size)
        for use in (*sizer.gathers, *sizer.padded):
            self.known[number, dimension_of(use.access, use.axis)] = self.size(use)
        padded = [(i, use) for use in sizer.padded for i in use.subscript.indices]
        for index, use in (*sizer.cyclic, *(() if sizer.affine else padded)):
            self.known.setdefault((number, index), self.size(use))
        for use in (use for use in sizer.uses if use not in sizer.exact):
            self.check_bounds(number, use)
        self.shapes[target.name] = [self.of(number, index) for index in target.indices]

    def size(self, use: Use) -> str:
        return self.shapes[use.access.name][use.axis]

    def fixed_shape(self, sizer: Sizer) -> Sequence[str]:
        """The target's shape, if it is declared or the statement continues it."""
        name = sizer.statement.target.name
        declared = self.program.declaration(name)
        if sizer.statement.update and name in self.shapes:
            return self.shapes[name]
        if declared.sizes:
            return [f"({size})" if " " in size else size for size in map(self.sum, declared.sizes)]
        return [str(size) for size in declared.shape or ()]

    def sum(self, subscript: Subscript, moves: Iterable[tuple[str, int]] = ()) -> str:
        """A subscript's constant and its integer inputs, with multiples of other things."""
        terms = [*((self.inputs[name].name, n) for name, n in subscript.inputs), *moves]
        parts = [term if factor == 1 else f"{factor} * {term}" for term, factor in terms]
        parts += [str(subscript.offset)] * bool(subscript.offset or not parts)
        return " + ".join(parts).replace("+ -", "- ")

    def match(self, number: int, index: Index, size: str) -> None:
        if (first := self.known.setdefault((number, index), size)) != size:
            self.require(f"{first} == {size}", f"the sizes of {identifier(index.name)} match")

    def check_bounds(self, number: int, use: Use) -> None:
        """Checks that an affine subscript stays inside its dimension, unless it has no values."""
        extents = [(self.of(number, index), factor) for index, factor in use.subscript.terms]
        least, greatest = (
            self.sum(use.subscript, [(f"({size} - 1)", n) for size, n in extents if n * sign > 0])
            for sign in (-1, 1)
        )
        inside = f"{least} >= 0 && " * (least != "0") + f"{greatest} < {self.size(use)}"
        condition = " || ".join([*(f"{size} == 0" for size, _ in extents), f"({inside})"])
        self.require(condition, f"a subscript of {identifier(use.access.name)} is in range")

    def require(self, condition: str, message: str) -> None:
        if condition not in self.checked:
            self.checked.add(condition)
            self.code.require(condition, message)
