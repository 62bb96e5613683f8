"""Writes out the padded accesses that loops cannot read as they stand.

A dense array takes any pad, and a sparse one is simply absent beyond its ends if its pad is its
fill. The other cases, and all computed subscripts, become gathers and choices:

    pad=wrap    A(i, (j + 1) % n)
    pad=edge    A(i, min(max(j + 1, 0), n - 1))
    pad=1       where((j + 1 < 0) | (j + 1 >= n), 1, A(i, j + 1))
"""

from dataclasses import replace

from sparsenb.notation.boundaries import dimension_of, pad_of
from sparsenb.notation.subscript import Subscript
from sparsenb.notation.tree import Access, Computed, Coordinate, Expr
from sparsenb.notation.types import I64, alike, apply, chained, integer, length_of, literal
from sparsenb.planning.absence import same
from sparsenb.storage.values import holds
from sparsenb.support.errors import SparseError
from sparsenb.support.promotion import dtype_name


def with_boundaries(node: Expr) -> Expr:
    """The typed expression, with only those pads left that emission takes."""
    if all(pad_of(access) is None for access in node.accesses):
        return node
    node = node.map_parts(with_boundaries)
    if not isinstance(node, Access) or (pad := pad_of(node)) is None:
        return node
    axes = [axis for axis, subscript in enumerate(node.subscripts) if subscript.pad is not None]
    gathered = [axis for axis in axes if node.subscripts[axis].computed]
    if isinstance(pad, str):
        return _folded(node, axes if node.is_sparse else gathered)
    if not holds(node.dtype, pad):
        message = f"`{node.name}` is {dtype_name(node.dtype)}, which cannot hold its pad, {pad}."
        raise SparseError(message, node.span)
    is_fill = node.is_sparse and same(pad, node.format.fill)
    tested = axes if node.is_sparse and not is_fill else gathered
    if not tested:
        return node
    is_outside = chained("or", [_is_outside(node, axis) for axis in tested])
    return apply("select", is_outside, literal(pad, node.dtype, is_fill), _within(node, gathered))


def _within(access: Access, gathered: list[int]) -> Access:
    """A read that is safe wherever a constant pad will be chosen in its place."""
    access = _folded(access, gathered)
    if not access.is_sparse:
        return access
    fill = access.format.fill
    subscripts = (s if s.pad is None else replace(s, pad=fill) for s in access.subscripts)
    return replace(access, subscripts=tuple(subscripts))


def _folded(access: Access, axes: list[int]) -> Access:
    """The access with its subscripts on these axes wrapped round, or else clamped."""
    subscripts = list(access.subscripts)
    for axis in axes:
        place, size = _place_and_size(access, axis)
        if subscripts[axis].pad == "wrap":
            place = alike("mod", place, size)
        else:
            place = alike("min", alike("max", place, integer(0)), alike("sub", size, integer(1)))
        index = dimension_of(access, axis)
        computed = Computed(place, index, access.name, axis, dtype=I64, span=access.span)
        subscripts[axis] = Subscript(computed=computed)
    return replace(access, subscripts=tuple(subscripts))


def _is_outside(access: Access, axis: int) -> Expr:
    place, size = _place_and_size(access, axis)
    return alike("or", apply("lt", place, integer(0)), apply("ge", place, size))


def _place_and_size(access: Access, axis: int) -> tuple[Expr, Expr]:
    subscript, size = access.subscripts[axis], length_of(dimension_of(access, axis))
    if subscript.computed:
        return subscript.computed.value, size
    return Coordinate(replace(subscript, pad=None), dtype=I64), size
