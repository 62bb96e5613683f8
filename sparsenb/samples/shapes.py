"""Chooses small sizes that satisfy all of a program's subscripts."""

import math
from collections.abc import Hashable, Iterator

from sparsenb.notation.boundaries import dimension_of
from sparsenb.notation.program import Program
from sparsenb.notation.sizes import Sizer, Use, span_of
from sparsenb.notation.subscript import Index, Subscript
from sparsenb.notation.tree import Reduce
from sparsenb.support.operators import PLACES

Shapes = dict[str, tuple[int, ...]]

# Sides differ, so that a picture tells rows from columns. Higher ranks get shorter ones.
_SIDES = {0: (8,), 1: (8,), 2: (6, 7, 5), 3: (4, 5, 4, 3), 4: (3, 4), 5: (3, 2)}
_WINDOW, _SCATTERED = 3, 5


def _sized_by_pads(sizer: Sizer) -> Iterator[tuple[Index, Use]]:
    """Each index that is as long as a padded dimension, with the subscript that says so."""
    sized = {index for use in sizer.uses for index in use.subscript.indices}
    for use in sizer.padded:
        own = (index for index, _ in use.subscript.terms if index not in sized)
        yield from ((index, use) for index in (dimension_of(use.access, use.axis), *own))


def _sliding(sizer: Sizer) -> set[Index]:
    """The indices in subscripts such as `i + k`."""
    sums = (use.subscript for use in sizer.padded if use.subscript.terms[1:])
    return {*sizer.partial, *(index for subscript in sums for index in subscript.indices)}


class ShapeSolver:
    """Chooses small sizes that keep all of a program's subscripts in bounds.

    An axis is (name, statement that made it, dimension), and an index is (statement, name). Those
    that must be equally long share a set. `sizes` are by set, and `fixed` ones cannot change. Given
    the `actual` shapes and `integers` of some data, it sizes a small part of that.
    """

    def __init__(
        self, program: Program, actual: Shapes | None = None, integers: dict[str, int] | None = None
    ) -> None:
        self.program = program
        self.actual = actual
        self.sizers = [Sizer(statement) for statement in program.statements]
        free = {n: 1 for n in program.inputs if program.declaration(n).is_integer}
        shapes = (declared.sizes or () for declared in program.declarations.values())
        free |= {name: _SIDES[2][0] for shape in shapes for s in shape for name, _ in s.inputs}
        self.integers = integers or free
        self.sets: dict[Hashable, Hashable] = {}  # each member's representative
        self.first = {name: self._axes(name, -1) for name in (*program.inputs, *program.updated)}
        self.seen: list[dict[str, list[Hashable]]] = []
        self._join()
        self.limits: dict[Hashable, int] = {}
        self.multiples: dict[Hashable, int] = {}
        self._declare()
        self.fixed = {r: n for r, n in self.limits.items() if actual is None or n <= _SIDES[0][0]}
        self.sizes = dict(self._defaults()) | self.fixed
        self._settle()

    def resize(self, root: Hashable, size: int) -> None:
        self.sizes[root] = self._rounded(root, size)
        self._settle()

    def _settle(self) -> None:
        for _ in range(2 * len(self.sizers) + 2):  # a change reaches one statement a round
            for number in range(len(self.sizers)):
                self.fit(number)
            self.fixed |= {r: n for r, n in self.limits.items() if self.sizes[r] >= n}
            self.sizes |= self.fixed

    def _axes(self, name: str, number: int) -> list[Hashable]:
        axes: list[Hashable] = [(name, number, axis) for axis in range(self.program.rank(name))]
        self.sets |= {axis: axis for axis in axes}
        return axes

    def _merge(self, one: Hashable, other: Hashable) -> None:
        kept, gone = self.sets[other], self.sets[one]
        self.sets |= {member: kept for member, root in self.sets.items() if root == gone}

    def _join(self) -> None:
        latest = dict(self.first)
        for number, sizer in enumerate(self.sizers):
            self.seen.append(dict(latest))
            self.sets |= {(number, index): (number, index) for index in sizer.indices}
            spanning = [(use.subscript.spanned, use) for use in (*sizer.exact, *sizer.gathers)]
            for index, use in (*spanning, *sizer.cyclic, *_sized_by_pads(sizer)):
                self._merge((number, index), latest[use.access.name][use.axis])
            name = sizer.statement.target.name
            is_new = not (sizer.statement.update or self.program.declaration(name).has_shape)
            if is_new or name not in latest:
                latest[name] = self._axes(name, number)
            for use in sizer.left:
                self._merge((number, use.subscript.plain), latest[name][use.axis])
        self.seen.append(latest)

    def _declare(self) -> None:
        for name, axes in (item for seen in self.seen for item in seen.items()):
            declared = self.program.declaration(name)
            shape = self.actual.get(name) if self.actual and axes is self.first.get(name) else None
            shape = shape or declared.shape_for(self.integers)
            self.limits.update(zip((self.sets[axis] for axis in axes), shape or ()))
            for axis, block in zip(axes, declared.format.block_shape if declared.format else ()):
                root = self.sets[axis]
                self.multiples[root] = math.lcm(self.multiples.get(root, 1), block)

    def _defaults(self) -> Iterator[tuple[Hashable, int]]:
        sides = _SIDES.get(max(map(self.program.rank, self.program.mentions)), (2,))
        indices = [(n, index) for n, sizer in enumerate(self.sizers) for index in sizer.indices]
        # The `k` of `x(i+k) * w(k)` is short, unless the length of `w` is given.
        windows = {
            self.sets[number, use.subscript.plain]: self.fixed.get(
                self.sets[self.seen[number][use.access.name][use.axis]], min(_WINDOW, sides[0])
            )
            for number, sizer in enumerate(self.sizers)
            for use in sizer.uses
            if use.subscript.plain in _sliding(sizer) and use.subscript.plain in sizer.reduced
        }
        running = dict.fromkeys(self.sets[index] for index in indices)
        # A scattered dimension is shorter than its terms are many, so that some of them collide.
        short = {self.sets[n, c.index] for n, s in enumerate(self.sizers) for c in s.scattered}
        for place, root in enumerate(running):
            side = min(_SCATTERED, sides[0]) if root in short else sides[place % len(sides)]
            yield root, self._rounded(root, windows.get(root, side))
        for root in set(self.sets.values()) - running.keys():
            yield root, self._rounded(root, 1)  # `fit` makes it as long as its subscripts reach

    def _rounded(self, root: Hashable, size: int) -> int:
        block = self.multiples.get(root, 1)
        return max(-(-size // block), 2 if 1 < block <= 8 else 1) * block

    def shape(self, axes: list[Hashable]) -> tuple[int, ...]:
        return tuple(self.sizes[self.sets[axis]] for axis in axes)

    def fit(self, number: int) -> None:
        """Keeps each subscript in bounds: by a longer axis if it may grow, or a shorter index."""
        sizer = self.sizers[number]
        for use in (use for use in sizer.uses if use not in sizer.exact):
            root, subscript = self.sets[self.seen[number][use.access.name][use.axis]], use.subscript
            if (least := self._span(number, subscript)[0]) < 0:
                self._pull_back(number, subscript, -least, sign=-1)
            room = self.sizes[root] - 1 - self._span(number, subscript)[1]
            if room < 0 and root in self.fixed:
                self._pull_back(number, subscript, -room, sign=1)
            elif room < 0:
                self.sizes[root] = self._rounded(root, self.sizes[root] - room)
            elif not subscript.indices and root not in self.fixed:
                self.sizes[root] = max(self.sizes[root], self._rounded(root, 4))
        for use in sizer.gathers:
            root = self.sets[number, use.subscript.spanned]
            if root not in self.fixed:
                self.sizes[root] = self._rounded(
                    root, max(self._places(number, use), self.sizes[root])
                )
        self._stretch(number)

    def _places(self, number: int, gather: Use) -> int:
        """How far the coordinates reach that earlier statements put in an index array."""
        computed = gather.subscript.computed
        assert computed
        sizes = [0]
        for earlier, sizer in enumerate(self.sizers[:number]):
            if any(sizer.statement.target.name == access.name for access in computed.accesses):
                nodes = sizer.statement.expression.walk()
                places = (n.over for n in nodes if isinstance(n, Reduce) and n.operator in PLACES)
                for indices in (*places, *(node.indices for node in sizer.coordinates)):
                    sizes.append(math.prod(self.sizes[self.sets[earlier, i]] for i in indices))
        return max(sizes)

    def _span(self, number: int, subscript: Subscript) -> tuple[int, int]:
        extents = {index: self.sizes[self.sets[number, index]] for index in subscript.indices}
        return span_of(subscript, self.integers, extents)

    def _pull_back(self, number: int, subscript: Subscript, excess: int, sign: int) -> None:
        """Pulls back a subscript that passes the end (`sign` 1) or the start (-1) by `excess`."""
        for name, factor in subscript.inputs if self.actual is None else ():
            self.integers[name] -= sign * (1 if factor > 0 else -1) * -(-excess // abs(factor))
            return
        for index, factor in subscript.terms:
            root = self.sets[number, index]
            if factor * sign > 0 and root not in self.fixed and excess > 0:
                cut = min(self.sizes[root] - 1, -(-excess // abs(factor)))
                self.sizes[root] -= cut
                excess -= cut * abs(factor)

    def _stretch(self, number: int) -> None:
        """Lengthens each index of an affine subscript as far as the axes allow."""
        sizer = self.sizers[number]
        for index in sorted(sizer.partial, key=sizer.indices.index):
            root = self.sets[number, index]
            spare = []
            for use in (use for use in sizer.uses if index in use.subscript.indices):
                size = self.shape(self.seen[number][use.access.name])[use.axis]
                least, greatest = self._span(number, use.subscript)
                step = use.subscript.coefficient(index)
                spare.append((size - 1 - greatest if step > 0 else least) // abs(step))
            if root not in self.fixed:
                self.sizes[root] += max(0, min(spare))
