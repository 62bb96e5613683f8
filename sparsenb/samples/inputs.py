"""Makes small seeded inputs for any program, with shapes that satisfy all its subscripts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sparsenb.execution.binding import Variables, bind
from sparsenb.execution.operands.converting import convert
from sparsenb.execution.operands.taking import about
from sparsenb.notation.program import Program
from sparsenb.notation.tree import Top
from sparsenb.samples.index_arrays import Ranges, fit_subscripts
from sparsenb.samples.shapes import ShapeSolver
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

_INDEX = np.dtype(np.int64)

Shape = tuple[int, ...]
Draw = Callable[[int], np.ndarray]  # makes so many values


def sample_inputs(program: Program) -> dict[str, Any]:
    """Makes each input in its declared format, shape and type, or else as dense f64 or i64 places.

    Sparse inputs are `Stored`, dense ones NumPy arrays, and undeclared scalars Python numbers.
    The target of an update is left out, unless nothing else gives its size.
    """
    solver, inputs = ShapeSolver(program), dict[str, Any]()

    def make(ranges: Ranges) -> Variables:
        inputs.update(_drawn(solver, ranges))
        return bind(program, inputs) if program.computes_subscripts else Variables()

    fit_subscripts(solver, make)
    return inputs


def _drawn(solver: ShapeSolver, ranges: Ranges) -> dict[str, Any]:
    """Inputs of the solver's sizes, whose index arrays keep to their `ranges`."""
    program = solver.program
    shapes = {name: solver.shape(axes) for name, axes in solver.first.items()}
    rng = np.random.default_rng(_SEED)
    names = [*program.inputs, *(name for name in program.updated if _is_needed(program, name))]
    formats = {n: program.declaration(n).format or dense_format(program.rank(n)) for n in names}
    sparse = {name: format for name, format in formats.items() if format.is_sparse}
    patterns = _patterns(program, sparse, shapes, rng)
    inputs: dict[str, Any] = {}
    for name, format in formats.items():
        declared, shape = program.declaration(name).dtype, shapes[name]
        dtype = _element_type(name, declared or (_INDEX if name in ranges else None), format.fill)
        values: Draw = partial(_values, 9 if format.is_sparse else 4, dtype, rng)
        if name in ranges:
            values = partial(_places, ranges[name], dtype, rng)
        if name in solver.integers:
            inputs[name] = solver.integers[name]
        elif not shape and declared is None:
            inputs[name] = ranges[name][-1] if name in ranges else float(rng.integers(2, 5))
            inputs[name] = 2 if name in _counts(program) else inputs[name]
        elif format.is_sparse:
            inputs[name] = _sparse(patterns[name], shape, format, values)
        else:
            inputs[name] = _dense(shape, format, dtype, values)
    return inputs


def _counts(program: Program) -> set[str]:
    """The scalars that say how many entries a `top` keeps."""
    nodes = (node for statement in program.statements for node in statement.expression.walk())
    return {a.name for node in nodes if isinstance(node, Top) for a in node.count.accesses}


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
    sized.update(computed.index for computed in first.expression.computed)
    return not program.declaration(name).has_shape and not sized >= set(first.target.indices)


def _places(allowed: range, dtype: np.dtype, rng: np.random.Generator, count: int) -> np.ndarray:
    """An index array's values. One is the last place, which so gives a scatter its whole size."""
    places = rng.integers(allowed.start, allowed.stop, count)
    places[count // 2 :][:1] = allowed[-1]
    return places.astype(dtype)


def _values(highest: int, dtype: np.dtype, rng: np.random.Generator, count: int) -> np.ndarray:
    values = rng.integers(1, highest + 1, count)
    if dtype.kind == "c":
        return (values + 1j * rng.integers(-2, 3, count)).astype(dtype)
    return values > 1 if dtype.kind == "b" else values.astype(dtype)


def _dense(shape: Shape, format: Format, dtype: np.dtype, values: Draw) -> Any:
    array = allocate(shape, dtype, len(shape))
    filled = array.reshape(-1)[:_MOST_FILLED]
    filled[:] = values(len(filled))
    if format.plain:
        return array
    return convert(Stored.dense(dense_format(len(shape)), shape, array), format)


def _sparse(pattern: np.ndarray, shape: Shape, format: Format, values: Draw) -> Stored:
    """Makes a sparse tensor with a few diagonal entries in each block that `pattern` marks."""
    blocks = format.block_shape
    along = np.arange(min(max(blocks), 8))
    coordinates = [
        (_spots(size // block, side)[cells, None] * block + along % block).reshape(-1)
        for cells, size, block, side in zip(np.nonzero(pattern), shape, blocks, pattern.shape)
    ]
    return from_coordinates(coordinates, values(len(coordinates[0])), shape, format)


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
