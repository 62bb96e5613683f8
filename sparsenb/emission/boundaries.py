"""Reads of a dense array whose subscripts may leave it.

Each such subscript is tested, and `transforms/loops/interior.py` later takes the tests out of the
iterations that stay inside.
"""

from sparsenb.emission.levels import Levels
from sparsenb.emission.scope import Scope
from sparsenb.ir.builder import Builder, named
from sparsenb.ir.core import Value
from sparsenb.notation.boundaries import pad_of
from sparsenb.notation.subscript import Pad
from sparsenb.notation.tree import Access, Expr
from sparsenb.notation.types import astype
from sparsenb.support.records import record


@record(eq=False)
class _Folded(Expr):
    """The key under which a scope keeps the place that one level of an access reads."""

    access: Access
    depth: int


def load_padded(levels: Levels, access: Access, scope: Scope) -> Value:
    """Emits the read of an element, or of what the pad puts in its place."""
    b, array = levels.builder, levels.parameters.arrays[access.name].values
    depths = range(len(access.levels))
    place = [_place(levels, access, depth, scope) for depth in depths]
    if isinstance(pad := pad_of(access), str):
        return b.load(array, *place)
    padded = (depth for depth in depths if access.levels[depth][1].pad is not None)
    is_inside = b.combine("and", [levels.is_inside(access, d, place[d]) for d in padded])
    outside = b.constant(astype(pad, access.dtype), array.type.element)
    return b.if_(is_inside, lambda: [b.load(array, *place)], lambda: [outside])[0]


def fold_known_subscripts(levels: Levels, access: Access, scope: Scope) -> None:
    """Wraps or clamps the subscripts that no deeper loop changes."""
    for depth, (_, subscript) in enumerate(access.levels):
        if all(index in scope.coordinates for index in subscript.indices):
            _place(levels, access, depth, scope)


def _place(levels: Levels, access: Access, depth: int, scope: Scope) -> Value:
    b, subscript, key = levels.builder, access.levels[depth][1], _Folded(access, depth)
    if not isinstance(subscript.pad, str):
        return levels.subscript(subscript, scope)
    if key not in scope.computed:
        place = levels.subscript(subscript, scope)
        size = levels.parameters.level_size(access, depth)
        is_inside = levels.is_inside(access, depth, place)
        scope.computed[key] = folded(b, subscript.pad, place, size, is_inside)
    return scope.computed[key]


def folded(b: Builder, pad: Pad | None, place: Value, size: Value, is_inside: Value) -> Value:
    """Emits the place wrapped round, or else the nearest one that is inside."""
    if pad != "wrap":
        edge = b.select(b.op("lt", place, 0), 0, b.sub(size, 1))
        return named(b.select(is_inside, place, edge), "nearest")

    def around() -> list[Value]:  # a division is slow, so it has a branch to itself
        rest = named(b.op("rem", place, size), "rest")
        return [b.select(b.op("lt", rest, 0), b.add(rest, size), rest)]

    return named(b.if_(is_inside, lambda: [place], around)[0], "wrapped")
