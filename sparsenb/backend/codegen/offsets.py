"""Finds the accesses to a fixed part of an array, such as a worker's own, so it gets a pointer.

    for p:                          part = &array[offset]
      array[offset + j]      =>     for p:
                                      part[j]

LLVM would need its whole loop pipeline to see this, which takes longer than all its other work.
"""

from collections.abc import Iterator
from itertools import permutations

from sparsenb.ir.core import Function, Op, Value


def offset_accesses(function: Function) -> Iterator[tuple[Op, Value, Value, Value]]:
    """Each such load or store, its array, its offset, and the rest of its subscript."""
    entry, *others = function.blocks
    computed = (result for op in entry.ops if op.name != "constant" for result in op.results)
    fixed = {*entry.arguments, *computed}
    for access in (op for block in others for op in block.ops if op.name in ("load", "store")):
        array, *subscripts = access.operands[access.name == "store" :]
        addition = subscripts[0].op if len(subscripts) == 1 and array in fixed else None
        if addition and addition.name == "add":
            for offset, rest in permutations(addition.operands):
                if offset in fixed and rest not in fixed:
                    yield access, array, offset, rest
