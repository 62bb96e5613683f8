"""From the operands at hand to a statement's plan and extents. Running and explaining share it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from sparsenb.compiler.kernels import Compiler
from sparsenb.emission.parameters import Layout
from sparsenb.execution.binding import Variables
from sparsenb.notation.sizes import Sizer
from sparsenb.notation.subscript import Index
from sparsenb.notation.types import TensorType
from sparsenb.planning.plan import Nest, Sizes
from sparsenb.planning.statement import StatementPlan
from sparsenb.storage.stored import Stored

NEVER_VAST = 2**16  # a dense array this long costs next to nothing
SLACK = 4  # and so does one that is a few times the size of the operands
WIDE = 2**30  # a shorter index leaves 32-bit lanes two bits to tell merged operands apart
HUGE = 2.0**100  # ten smaller numbers can be multiplied without overflow


@dataclass(frozen=True)
class Prepared:
    plan: StatementPlan
    extents: dict[Index, int]
    shapes: dict[str, tuple[int, ...]]
    sizes: Sizes


def prepare(
    compiler: Compiler,
    number: int,
    variables: Variables,
    sized: bool = True,
    failed: Prepared | None = None,
) -> Prepared:
    """Plans a statement for these operands, or again once a regrouped plan has `failed` on them.

    Unless `sized`, the variables only stand for formats and types, and there are no extents.
    """
    sizer, stored = compiler.sizers[number], variables.stored
    statement = sizer.statement
    operands = {access.name: stored[access.name] for access in statement.expression.accesses}
    target = statement.target.name
    shape = compiler.program.declaration(target).shape
    if statement.update and target in stored:
        operands[target], shape = stored[target], stored[target].shape
    shapes = {name: operand.shape for name, operand in operands.items()}
    extents = sizer.extents(shapes, shape, variables.integers) if sized else {}
    types = tuple(
        (name, TensorType(operand.format, operand.values.dtype, name in variables.weak))
        for name, operand in operands.items()
    )
    sizes = _warier(failed.sizes, operands) if failed else _sizes(sizer, extents, operands)
    return Prepared(compiler.plan(number, types, sizes), extents, shapes, sizes)


def _sizes(sizer: Sizer, extents: Mapping[Index, int], operands: Mapping[str, Stored]) -> Sizes:
    empty = frozenset(index for index in sizer.reduced if extents.get(index) == 0)
    longest = max(extents.values(), default=0)
    if longest <= NEVER_VAST:
        return Sizes(empty, partial=sizer.partial)
    data = sum(array.size for operand in operands.values() for array in operand.arrays)
    vast = frozenset(i for i, extent in extents.items() if extent > max(NEVER_VAST, SLACK * data))
    return Sizes(empty, vast, longest >= WIDE, sizer.partial)


def _warier(sizes: Sizes, operands: Mapping[str, Stored]) -> Sizes:
    """The facts to plan with once a product has left the range of floats. A NaN may be data."""
    arrays = [stored.values for stored in operands.values() if stored.values.dtype.kind in "fc"]
    has_nan = any(np.isnan(array).any() for array in arrays)
    if has_nan and not sizes.has_nan and not any((abs(array) > HUGE).any() for array in arrays):
        return replace(sizes, has_nan=True)
    return replace(sizes, extreme=True)


def layouts_of(nest: Nest, stored: Mapping[str, Stored]) -> tuple[Layout, ...]:
    """An unordered operand is checked as it is read. The others have been validated by then."""
    return tuple(
        Layout(
            tuple(array.dtype for array in stored[name].arrays[:-1]),
            name in nest.unordered and not stored[name].canonical,
        )
        for name in nest.operands
    )
