"""Makes small seeded inputs for any program, with shapes that satisfy all its subscripts."""

import math
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from sparsenb.execution.operands.converting import convert
from sparsenb.execution.operands.taking import about
from sparsenb.notation.program import Program
from sparsenb.notation.sizes import Sizer, span_of
from sparsenb.notation.subscript import Subscript
from sparsenb.storage.formats import Fill, Format, dense_format
from sparsenb.storage.memory import allocate
from sparsenb.storage.packing import from_coordinates
from sparsenb.storage.stored import Stored
from sparsenb.storage.values import check_fill, type_holding
from sparsenb.support.errors import SparseError

_SEED = 7
_DENSITY = 0.4
_MOST_CELLS = 4096  # of a sparse tensor's cells, only so many are candidates for an entry
_MOST_FILLED = 2**22  # a dense array is zero past this many elements

Shape = tuple[int, ...]


def sample_inputs(program: Program) -> dict[str, Any]:
    """Makes each input in its declared format, shape and type, or else as dense f64.

    Sparse inputs are `Stored`, dense ones NumPy arrays, and undeclared scalars Python numbers.
    The target of an update is left out, unless nothing else gives its size.
    """
    solver = ShapeSolver(program)
    shapes = {name: solver.shape(axes) for name, axes in solver.first.items()}
    rng = np.random.default_rng(_SEED)
    names = [*program.inputs, *(name for name in program.updated if _is_needed(program, name))]
    formats = {n: program.declaration(n).format or dense_format(program.rank(n)) for n in names}
    sparse = {name: format for name, format in formats.items() if format.is_sparse}
    patterns = _patterns(program, sparse, shapes, rng)
    inputs: dict[str, Any] = {}
    for name, format in formats.items():
        declared, shape = program.declaration(name).dtype, shapes[name]
        dtype = _element_type(name, declared, format.fill)
        if name in solver.integers:
            inputs[name] = solver.integers[name]
        elif not shape and declared is None:
            inputs[name] = float(rng.integers(2, 5))
        elif format.is_sparse:
            inputs[name] = _sparse(patterns[name], shape, format, dtype, rng)
        else:
            inputs[name] = _dense(shape, format, dtype, rng)
    return inputs


def _element_type(name: str, declared: np.dtype | None, fill: Fill) -> np.dtype:
    """The declared type, which must hold the fill, or else f64 or its complex counterpart."""
    if declared is None:
        return type_holding(np.dtype(float), fill)
    try:
        check_fill(declared, fill)
    except SparseError as error:
        raise about(name, error) from None
    return declared


def _is_needed(program: Program, name: str) -> bool:
    first = next(statement for statement in program.statements if statement.target.name == name)
    sized = {index for access in first.expression.accesses for index in access.indices}
    return program.declaration(name).shape is None and not sized >= set(first.target.indices)


def _values(count: int, dtype: np.dtype, highest: int, rng: np.random.Generator) -> np.ndarray:
    values = rng.integers(1, highest + 1, count)
    if dtype.kind == "c":
        return (values + 1j * rng.integers(-2, 3, count)).astype(dtype)
    return values > 1 if dtype.kind == "b" else values.astype(dtype)


def _dense(shape: Shape, format: Format, dtype: np.dtype, rng: np.random.Generator) -> Any:
    array = allocate(shape, dtype, len(shape))
    filled = array.reshape(-1)[:_MOST_FILLED]
    filled[:] = _values(len(filled), dtype, 4, rng)
    if format.plain:
        return array
    return convert(Stored.dense(dense_format(len(shape)), shape, array), format)


def _sparse(
    pattern: np.ndarray, shape: Shape, format: Format, dtype: np.dtype, rng: np.random.Generator
) -> Stored:
    """Makes a sparse tensor with a few diagonal entries in each block that `pattern` marks."""
    blocks = format.block_shape
    along = np.arange(min(max(blocks), 8))
    coordinates = [
        (_spots(size // block, side)[cells, None] * block + along % block).reshape(-1)
        for cells, size, block, side in zip(np.nonzero(pattern), shape, blocks, pattern.shape)
    ]
    return from_coordinates(coordinates, _values(len(coordinates[0]), dtype, 9, rng), shape, format)


def _spots(size: int, count: int) -> np.ndarray:
    """Picks `count` coordinates: the first few, then a spread. Equal axes get the same ones."""
    near = min(count, 8) if size > count else count
    far = [near + (size - near) * k // (count - near) for k in range(count - near)]
    return np.array([*range(near), *far], np.int64)


def _patterns(
    program: Program, formats: dict[str, Format], shapes: dict[str, Shape], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Which candidate cells hold an entry. Tensors of one shape are drawn together."""
    groups: dict[Shape, list[str]] = {}
    for name, format in formats.items():
        side = int(_MOST_CELLS ** (1 / format.rank))
        sides = (min(size // block, side) for size, block in zip(shapes[name], format.block_shape))
        groups.setdefault(tuple(sides), []).append(name)
    patterns: dict[str, np.ndarray] = {}
    for grid, names in groups.items():
        rows = [formats[name].levels[0].dimension for name in names]
        patterns.update(zip(names, _overlapping(grid, rows, rng)))
    for access in (a for s in program.statements for a in s.expression.accesses):
        if access.name in patterns and len(set(access.subscripts)) < len(access.subscripts):
            pattern = patterns[access.name]
            pattern[(np.arange(1, min(pattern.shape), 2),) * pattern.ndim] = True  # a diagonal
    return patterns


def _overlapping(grid: Shape, rows: list[int], rng: np.random.Generator) -> np.ndarray:
    """A pattern for each of `rows`, with one empty slice along that dimension.

    As far as there is room, each subset of the tensors has a cell that it alone stores.
    """
    count = len(rows)
    density = _DENSITY * (1.5 if len(grid) == 2 and max(grid) < 5 else 1 if len(grid) < 3 else 0.7)
    patterns = rng.random((count, *grid)) < density
    free = np.ones(grid, bool)
    for number, (pattern, dimension) in enumerate(zip(patterns, rows)):
        if len(grid) > 1 and grid[dimension] > 2:
            _fill_empty_slices(np.moveaxis(pattern, dimension, 0), rng)
            empty = 2 + 2 * number % (grid[dimension] - 2)
            np.moveaxis(pattern, dimension, 0)[empty] = False
            np.moveaxis(free, dimension, 0)[empty] = False
    cells = rng.permutation(np.flatnonzero(free))
    everything = 2**count - 1
    for cell, subset in zip(cells, range(everything, -1, -1)):
        patterns.reshape(count, -1)[:, cell] = [subset >> number & 1 for number in range(count)]
    return patterns


def _fill_empty_slices(slices: np.ndarray, rng: np.random.Generator) -> None:
    for cells in slices:
        if cells.size and not cells.any():
            cells[tuple(rng.integers(cells.shape))] = True


# Shapes

Shapes = dict[str, tuple[int, ...]]

# Sides differ, so that a picture tells rows from columns. Higher ranks get shorter ones.
_SIDES = {0: (8,), 1: (8,), 2: (6, 7, 5), 3: (4, 5, 4, 3), 4: (3, 4), 5: (3, 2)}
_WINDOW = 3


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
            for use in sizer.exact:
                self._merge((number, use.subscript.plain), latest[use.access.name][use.axis])
            name = sizer.statement.target.name
            is_new = not (sizer.statement.update or self.program.declaration(name).shape)
            if is_new or name not in latest:
                latest[name] = self._axes(name, number)
            for use in sizer.left:
                self._merge((number, use.subscript.plain), latest[name][use.axis])
        self.seen.append(latest)

    def _declare(self) -> None:
        for name, axes in (item for seen in self.seen for item in seen.items()):
            declared = self.program.declaration(name)
            shape = self.actual.get(name) if self.actual and axes is self.first.get(name) else None
            self.limits.update(zip((self.sets[a] for a in axes), shape or declared.shape or ()))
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
            if use.subscript.plain in sizer.partial and use.subscript.plain in sizer.reduced
        }
        running = dict.fromkeys(self.sets[index] for index in indices)
        for place, root in enumerate(running):
            yield root, self._rounded(root, windows.get(root, sides[place % len(sides)]))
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
        self._stretch(number)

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
