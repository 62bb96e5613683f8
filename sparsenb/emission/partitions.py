"""Cuts an outermost merge into parts that threads can share.

Each step of a merge starts where the last one ended. But a binary search finds where any range of
coordinates starts in each operand, so ranges can be merged side by side:

    a   1  4  7 | 9  12  15         for each part:
    b   2  4    | 9  10  11  20         merge a and b from one cut to the next

The cuts divide the longest operand evenly. They do not depend on the number of threads, so neither
do the results. Runs of equal coordinates, as in COO, are never cut.
"""

from collections.abc import Callable
from dataclasses import replace

from sparsenb.emission.levels import Levels
from sparsenb.emission.scope import Scope
from sparsenb.ir.builder import Values, named
from sparsenb.ir.core import LoopLabel, Value
from sparsenb.planning.absence import may_be_present
from sparsenb.planning.lattice import iterators
from sparsenb.planning.plan import Forall, value_of

ENTRIES_PER_PART, MAX_PARTS = 2048, 256


def needs_parts(levels: Levels, loop: Forall, scope: Scope) -> bool:
    """Whether this is the outermost loop of a large nest, and cannot be a `for`."""
    nest, value = levels.nest, value_of(loop)
    if not nest.is_partitioned or scope.coordinates or scope.ranges or nest.scan or loop.place:
        return False
    drivers = iterators(value, loop.index, (), scope.absent)
    if len(drivers) != 1:
        return bool(drivers)
    level, _ = drivers[0].levels[scope.cursors[drivers[0]].depth]
    has_runs = not level.unique and drivers[0].name not in nest.unordered
    return has_runs or may_be_present(value, scope.absent.union(drivers))


def part_count(levels: Levels) -> Value:
    """Emits the number of parts, which follows the number of the operands' entries."""
    b, arrays = levels.builder, levels.parameters.arrays
    sparse = (name for name, access in levels.nest.operands.items() if access.is_sparse)
    with b.at(housekeeping=b.origin.housekeeping or "partition"):
        entries = b.combine("add", [b.dim(arrays[name].values) for name in sparse])
        return named(
            b.op("min", b.add(b.op("div", entries, ENTRIES_PER_PART), 1), MAX_PARTS), "parts"
        )


def in_parts(
    levels: Levels,
    loop: Forall,
    scope: Scope,
    carried: Values,
    body: Callable[[Value, Scope, Values], Values],
) -> Values:
    """Emits a loop over parts. `body` gets each one's number, and a scope that keeps to it."""
    b, index, parts = levels.builder, loop.index, part_count(levels)
    with b.at(housekeeping=b.origin.housekeeping or "partition"):
        cut = _cutter(levels, loop, scope, parts)

    def part(number: Value, *carried: Value) -> Values:
        with b.at(housekeeping=b.origin.housekeeping or "partition"):
            first, end = (
                named(cut(number), f"{index}_first"),
                named(cut(b.add(number, 1)), f"{index}_end"),
            )
        return body(number, replace(scope.moved({}), ranges={index: (first, end)}), carried)

    label = LoopLabel((str(index),), f"parts of the range of {index}", dense=False)
    shown = None if b.origin.housekeeping else label
    return b.for_(
        0, parts, part, carried, name="part", index=index, label=shown, work=ENTRIES_PER_PART
    )


def _cutter(levels: Levels, loop: Forall, scope: Scope, parts: Value) -> Callable[[Value], Value]:
    """The function that emits the coordinate at which a part starts."""
    b, value, index = levels.builder, value_of(loop), loop.index
    drivers, extent = iterators(value, index, (), scope.absent), levels.parameters.extent(index)
    is_universal = may_be_present(value, scope.absent.union(drivers))
    opened = [] if is_universal else [levels.iterator(access, index, scope) for access in drivers]
    rising = [iterator for iterator in opened if iterator.stride > 0]

    def share(length: Value, number: Value) -> Value:
        return b.mul(b.op("div", length, parts), number)

    def cut(number: Value) -> Value:
        found, longest = share(extent, number), b.constant(0)
        for iterator in rising:
            segment = iterator.segment
            length = b.sub(segment.last, segment.first)
            _, stored = segment.peek(
                b.add(segment.first, b.op("div", b.mul(length, number), parts))
            )
            found = b.select(b.op("gt", length, longest), iterator.index(stored), found)
            longest = b.op("max", length, longest)
        inner = b.select(b.op("lt", number, parts), found, extent)
        return b.select(b.op("gt", number, 0), inner, 0)

    return cut
