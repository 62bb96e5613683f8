"""How far each index of a statement runs, given the shapes of its tensors."""

from collections.abc import Mapping
from math import prod

from sparsenb.notation.boundaries import dimension_of
from sparsenb.notation.printing import show, show_subscript
from sparsenb.notation.program import Statement
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Access, Coordinate, Extent, Reduce, Scatter, reduced_indices
from sparsenb.support.errors import SparseError, SubscriptError
from sparsenb.support.operators import PLACES
from sparsenb.support.records import record

_TOO_LONG = 2**62  # arithmetic on subscripts could overflow

Shapes = Mapping[str, tuple[int, ...]]


@record
class Use:
    """One subscript of one access."""

    access: Access
    axis: int
    subscript: Subscript

    def size(self, shapes: Shapes) -> int:
        return shapes[self.access.name][self.axis]

    def describe(self, shapes: Shapes) -> str:
        shape = "×".join(map(str, shapes[self.access.name]))
        return f"{self.size(shapes)} in `{show(self.access)}`, whose shape is {shape}"


class Sizer:
    """Finds the extents of a statement's indices from its tensors' shapes, and checks them."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        expression = statement.expression
        uses = [use for access in expression.accesses for use in _uses(access)]
        self.uses = [u for u in uses if not u.subscript.computed and u.subscript.pad is None]
        self.padded = [use for use in uses if use.subscript.pad is not None]
        self.gathers = [use for use in uses if use.subscript.computed]
        self.scattered = expression.target.own_computed if isinstance(expression, Scatter) else ()
        self.affine = [use for use in self.uses if not use.subscript.plain]
        # These may stop short of a dimension that they subscript.
        self.partial = frozenset(i for use in self.affine for i in use.subscript.indices)
        self.exact = [u for u in self.uses if u.subscript.plain not in (None, *self.partial)]
        self.left = _uses(statement.target)
        self.reduced = reduced_indices(statement.expression)
        self.coordinates = [n for n in expression.walk_all() if isinstance(n, Coordinate)]
        # In `u((i + 1) % len(i))`, `i` takes the dimension's size unless something else gives one.
        pinned = {index for use in self.uses for index in use.subscript.indices}
        self.cyclic = [
            (index, use) for use in self.gathers for index in _lengths(use) if index not in pinned
        ]
        own = (dimension_of(use.access, use.axis) for use in (*self.gathers, *self.padded))
        self.flat = [n for n in expression.walk() if isinstance(n, Reduce) and _numbers_terms(n)]
        self.indices = (*statement.target.indices, *dict.fromkeys([*self.reduced, *own]))

    def extents(
        self, shapes: Shapes, result: tuple[int, ...] | None, integers: Mapping[str, int]
    ) -> dict[Index, int]:
        """Each index's extent. `result` is the target's shape, if that is already fixed.

        If it is not, a scattered dimension gets none, since that depends on the data.
        """
        extents: dict[Index, int] = {}
        self._match(self.exact, shapes, extents)
        if result is not None:
            self._match_result(result, shapes, extents)
        for use in (*self.gathers, *self.padded):
            extents[dimension_of(use.access, use.axis)] = use.size(shapes)
        for index, use in self.cyclic:
            extents.setdefault(index, use.size(shapes))
        if self.affine:
            self._stretch(shapes, integers, extents)
        if self.padded:
            self._size_by_padded(shapes, integers, extents)
        for use in self.uses if self.affine else ():
            _check_bounds(use, shapes, integers, extents)
        for index in self.indices if len(extents) < len(self.indices) else ():
            if index not in extents and all(index != each.index for each in self.scattered):
                raise self._unsized(index, extents)
        for node in self.flat:
            if prod(extents[index] for index in node.over) >= _TOO_LONG:
                message = f"This `{node.operator}` has too many terms to number in 64 bits."
                raise SparseError(message, node.span, "Take it over one index at a time.")
        return extents

    def _match(
        self, uses: list[Use], shapes: Shapes, extents: dict[Index, int], only: Index | None = None
    ) -> None:
        """Gives each index the size of the dimensions that it subscripts, which must agree."""
        for use in uses:
            index, size = only or use.subscript.indices[0], use.size(shapes)
            if extents.setdefault(index, size) != size:
                first = next(other for other in uses if index in other.subscript.indices)
                raise SparseError(
                    f"The sizes of `{index.name}` do not match: it is "
                    f"{first.describe(shapes)}, but {use.describe(shapes)}.",
                    use.access.span,
                )

    def _match_result(
        self, result: tuple[int, ...], shapes: Shapes, extents: dict[Index, int]
    ) -> None:
        for use, size in zip(self.left, result):
            index = use.subscript.indices[0]
            if extents.setdefault(index, size) != size:
                first = next(other for other in self.exact if other.subscript.plain == index)
                raise SparseError(
                    f"The sizes of `{index}` do not match: it is {first.describe(shapes)}, "
                    f"but {use.describe({use.access.name: result})}.",
                    use.access.span,
                )

    def _stretch(
        self, shapes: Shapes, integers: Mapping[str, int], extents: dict[Index, int]
    ) -> None:
        """Runs each index of an affine sum as far as every access stays in bounds.

        In `x(i+k) * w(k)`, either index could give way to the other. The window `w(k)` pins `k`:
        it is settled first, by the subscripts in which it is the only unknown.
        """
        windows_first = sorted(self.partial - extents.keys(), key=self._urgency)
        while ready := [i for i in windows_first if i not in extents and self._limits(i, extents)]:
            index, limits = ready[0], self._limits(ready[0], extents)
            if all(use.subscript.plain for use in limits):
                self._match(limits, shapes, extents)
            else:
                reaches = (_reach(use, index, shapes, integers, extents) for use in limits)
                extents[index] = max(0, min(reaches))

    def _size_by_padded(
        self, shapes: Shapes, integers: Mapping[str, int], extents: dict[Index, int]
    ) -> None:
        """Gives each index that has no size yet that of the padded dimensions which it is in."""
        affine = [use for use in self.padded if not use.subscript.computed]
        for index in sorted(
            {i for use in affine for i in use.subscript.indices}, key=self._urgency
        ):
            if index not in extents:
                self._match(
                    [u for u in affine if index in u.subscript.indices], shapes, extents, index
                )
                self._stretch(shapes, integers, extents)
        for use in self.padded:
            _check_padded(use, shapes, integers, extents)

    def _urgency(self, index: Index) -> tuple[bool, int]:
        return index not in self.reduced, -self.indices.index(index)

    def _limits(self, index: Index, extents: dict[Index, int]) -> list[Use]:
        return [u for u in self.uses if set(u.subscript.indices) - extents.keys() == {index}]

    def _unsized(self, index: Index, extents: dict[Index, int]) -> SparseError:
        target = self.statement.target
        places = [*(use.access for use in self.affine), *self.coordinates, target]
        place = next((node for node in places if index in node.indices), target)
        shape = "x".join(str(extents.get(own, 8)) for own in target.indices)
        hint = f"Declare the result's shape, as in `{target.name}: {shape}`."
        message = f"Nothing gives the size of `{index.name}`."
        return SparseError(message, place.span, hint if index in target.indices else "")


def _lengths(gather: Use) -> list[Index]:
    """The indices that a computed subscript uses both as they are and in `len`."""
    computed = gather.subscript.computed
    assert computed
    lengths = (node.index for node in computed.walk() if isinstance(node, Extent))
    return [index for index in lengths if index in computed.indices]


def _numbers_terms(node: Reduce) -> bool:
    """Whether it is an `argmax` or `argmin` that gives a place in a flattened array."""
    return node.operator in PLACES and len(node.over) > 1


def _uses(access: Access) -> list[Use]:
    return [Use(access, axis, subscript) for axis, subscript in enumerate(access.subscripts)]


def span_of(
    subscript: Subscript, integers: Mapping[str, int], extents: Mapping[Index, int]
) -> tuple[int, int]:
    """A subscript's least and greatest value. Indices with no extent yet stay at 0."""
    start = subscript.offset + sum(factor * integers[name] for name, factor in subscript.inputs)
    moves = [factor * max(0, extents.get(index, 1) - 1) for index, factor in subscript.terms]
    return start + sum(m for m in moves if m < 0), start + sum(m for m in moves if m > 0)


def _reach(
    use: Use, index: Index, shapes: Shapes, integers: Mapping[str, int], extents: dict[Index, int]
) -> int:
    least, greatest = span_of(use.subscript, integers, extents)
    step = use.subscript.coefficient(index)
    room = use.size(shapes) - 1 - greatest if step > 0 else least
    return room // abs(step) + 1


def _check_padded(
    use: Use, shapes: Shapes, integers: Mapping[str, int], extents: dict[Index, int]
) -> None:
    """Refuses a padded subscript that has no element to go back to, or that could overflow."""
    if not all(extents.get(index) for index in use.subscript.indices):
        return
    if isinstance(pad := use.subscript.pad, str) and not use.size(shapes):
        message = f"`pad={pad}` needs an element to read, but the size is {use.describe(shapes)}."
        raise SubscriptError(message, use.access.span)
    if max(map(abs, span_of(use.subscript, integers, extents))) >= _TOO_LONG:
        raise SubscriptError("This subscript is too large for any array.", use.access.span)


def _check_bounds(
    use: Use, shapes: Shapes, integers: Mapping[str, int], extents: dict[Index, int]
) -> None:
    """Refuses a subscript that can leave its dimension."""
    if not all(extents.get(index) for index in use.subscript.indices):
        return
    least, greatest = span_of(use.subscript, integers, extents)
    if least < 0 or greatest >= use.size(shapes):
        raise SubscriptError(
            f"The subscript `{show_subscript(use.subscript)}` reaches "
            f"{f'the negative value {least}' if least < 0 else greatest}, "
            f"but the size is {use.describe(shapes)}.",
            use.access.span,
        )
