"""Small seeded inputs for any program, chosen so that pictures of them read well."""

from typing import Any

import numpy as np

from sparsenb.execution.operands.converting import convert
from sparsenb.notation.program import Program
from sparsenb.storage.formats import Format, dense_format
from sparsenb.storage.memory import allocate
from sparsenb.storage.packing import from_coordinates
from sparsenb.storage.stored import Stored
from sparsenb.views.samples.shapes import sample_shapes

_SEED = 7
_DENSITY = 0.4
_MOST_CELLS = 4096  # of a sparse tensor's cells, only so many are candidates for an entry
_MOST_FILLED = 2**22  # a dense array is zero past this many elements

Shape = tuple[int, ...]


def sample_inputs(program: Program) -> dict[str, Any]:
    """Each input in its declared format, shape and type, or else dense f64.

    Sparse inputs are `Stored`, dense ones NumPy arrays, and undeclared scalars Python numbers.
    The target of an update is left out, unless nothing else gives its size.
    """
    shapes, integers = sample_shapes(program)
    rng = np.random.default_rng(_SEED)
    names = [*program.inputs, *(name for name in program.updated if _is_needed(program, name))]
    formats = {n: program.declaration(n).format or dense_format(program.rank(n)) for n in names}
    sparse = {name: format for name, format in formats.items() if format.is_sparse}
    patterns = _patterns(program, sparse, shapes, rng)
    inputs: dict[str, Any] = {}
    for name, format in formats.items():
        declared, shape = program.declaration(name).dtype, shapes[name]
        dtype = np.dtype(float) if declared is None else declared
        if name in integers:
            inputs[name] = integers[name]
        elif not shape and declared is None:
            inputs[name] = float(rng.integers(2, 5))
        elif format.is_sparse:
            inputs[name] = _sparse(patterns[name], shape, format, dtype, rng)
        else:
            inputs[name] = _dense(shape, format, dtype, rng)
    return inputs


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
    """Each cell of `pattern` stands for a block, which gets a few entries along its diagonal."""
    blocks = format.block_shape
    along = np.arange(min(max(blocks), 8))
    coordinates = [
        (_spots(size // block, side)[cells, None] * block + along % block).reshape(-1)
        for cells, size, block, side in zip(np.nonzero(pattern), shape, blocks, pattern.shape)
    ]
    return from_coordinates(coordinates, _values(len(coordinates[0]), dtype, 9, rng), shape, format)


def _spots(size: int, count: int) -> np.ndarray:
    """`count` coordinates: the first few, then a spread. Equal axes agree, so entries meet."""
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
