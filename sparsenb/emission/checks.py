"""Checks that a kernel makes as it runs: on index arrays, subscripts and regrouped products."""

from functools import partial
from math import inf

from sparsenb.emission.parameters import Parameters
from sparsenb.ir.builder import Builder, Values
from sparsenb.ir.core import Value
from sparsenb.ir.numerics import arithmetic
from sparsenb.ir.types import INDEX
from sparsenb.notation.printing import show
from sparsenb.notation.tree import Access, Computed
from sparsenb.support.errors import CorruptOperand, ProductOutOfRange, StraySubscript

MODEST, _NEARLY_UNDERFLOWS = 2.0**64, 2.0**-960
_MAGNIFIER = 2.0**960
IN_RANGE = "the product is in range"


def check_lengths(b: Builder, parameters: Parameters, access: Access) -> None:
    """Checks that the arrays are as long as the shape says. SciPy's have one compressed level."""
    arrays = parameters.arrays[access.name]
    depths = [depth for depth, level in enumerate(access.format.levels) if level.is_sparse]
    depth, positions = depths[0], arrays.positions(depths[0])
    with b.at(housekeeping="check", tensor=access.name):
        above, below = b.constant(1), b.dim(arrays.coordinates(depth))
        facts = [b.op("eq", b.dim(arrays.coordinates(other)), below) for other in depths]
        for other, (level, subscript) in enumerate(access.levels):
            if not level.is_sparse:
                whole = subscript.spanning
                size = parameters.extent(whole) if whole else parameters.level_size(access, other)
                if other < depth:
                    above = b.mul(above, size)
                else:
                    below = b.mul(below, size)
        facts += [b.op("eq", b.dim(positions), b.add(above, 1))]
        facts += [b.op("eq", b.dim(arrays.values), below)]
        _require(b, access.name, b.combine("and", facts), "the lengths of the arrays agree")
        start = b.cast(b.load(positions, 0), INDEX)
        _require(b, access.name, b.op("eq", start, 0), "the positions start at 0")


def check_segment(b: Builder, tensor: str, first: Value, last: Value, coordinates: Value) -> None:
    """Checks that a segment's bounds are in order and inside the coordinates."""
    with b.at(housekeeping="check", tensor=tensor):
        inside = b.op("below", last, b.add(b.dim(coordinates), 1))
        _require(b, tensor, inside, "a position is in range")
        _require(b, tensor, b.negate(b.op("below", last, first)), "positions do not decrease")


def check_coordinate(b: Builder, tensor: str, coordinate: Value, extent: Value) -> None:
    with b.at(housekeeping="check", tensor=tensor):
        _require(b, tensor, b.op("below", coordinate, extent), "a coordinate is in range")


def check_subscript(b: Builder, node: Computed, place: Value, size: Value, at: Values) -> None:
    """Checks that a computed subscript is inside its dimension. `at` has its indices' values."""

    def error(*found: int) -> Exception:
        stray = StraySubscript(f"`{show(node)}` is {found[0]}, outside `{node.tensor}`.", node.span)
        stray.found = node, *found
        return stray

    with b.at(housekeeping="check"):
        b.require(b.op("below", place, size), "a subscript is in range", error, place, *at[:2])


def check_range(
    b: Builder, operator: str, operands: Values, product: Value, present: Value, has_nan: bool
) -> None:
    """Stops the kernel if moving a factor out of a sum may have cost more than rounding.

    That is so if the product is not finite, or if the factor magnifies a sum that has underflowed.
    """
    with b.at(housekeeping="check"):
        first, second, size = (_magnitude(b, value) for value in (*operands, product))
        is_finite = partial(b.op, "ne" if has_nan else "lt")
        if operator == "mul":  # one test does for both, since a factor past MODEST overflows here
            is_tiny = b.op("lt", second, _NEARLY_UNDERFLOWS)
            in_range = is_finite(b.mul(first, b.select(is_tiny, _MAGNIFIER, second)), inf)
        else:
            is_lost = b.op(
                "and", b.op("lt", first, _NEARLY_UNDERFLOWS), b.op("lt", second, 1 / MODEST)
            )
            in_range = b.op("and", is_finite(size, inf), b.negate(is_lost))
        b.require(b.op("or", b.negate(present), in_range), IN_RANGE, ProductOutOfRange)


def _magnitude(b: Builder, value: Value) -> Value:
    if value.type.element.kind != "c":
        return b.op("abs", value)
    return b.add(*(b.op("abs", arithmetic.apply(b, part, [value])) for part in ("real", "imag")))


def _require(b: Builder, tensor: str, condition: Value, message: str) -> None:
    b.require(condition, message, lambda: CorruptOperand(tensor))
