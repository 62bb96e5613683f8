"""Finds the arrays that a function may write, under any of their names."""

from collections.abc import Sequence

from sparsenb.ir.core import Function, Value
from sparsenb.ir.opcodes import WRITES
from sparsenb.ir.structure import initial_values
from sparsenb.ir.types import MemRef


def written_arrays(function: Function, overlapping: Sequence[Value] = ()) -> set[Value]:
    """The memrefs whose elements may change."""
    ops = list(function.walk())
    written = {op.operands[1] for op in ops if op.name in WRITES}
    for view in reversed([op for op in ops if op.name == "collapse"]):
        written.update(view.operands if view.result in written else ())
    # Arrays that are selected, carried or captured go by several names.
    aliased = set(overlapping)
    for op in ops:
        if op.blocks or op.name in ("select", "yield", "condition", "launch"):
            arguments = [argument for block in op.blocks for argument in block.arguments]
            operands = initial_values(op) if op.name == "merge" else op.operands
            arrays = [v for v in operands + op.results + arguments if isinstance(v.type, MemRef)]
            aliased.update(arrays)
            written.update(arrays if op.name == "launch" else ())
    written |= aliased if written & aliased else set()
    for view in (op for op in ops if op.name == "collapse"):
        written.update(view.results if view.operands[0] in written else ())
    return written
