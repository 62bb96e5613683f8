"""A kernel as a SciPy `LinearOperator`, for iterative solvers."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from sparsenb.api.calls import stored_inputs
from sparsenb.api.tensor import Tensor
from sparsenb.execution.binding import as_integer, bind, missing_inputs
from sparsenb.execution.executor import Execution, Executor
from sparsenb.execution.operands.taking import canonical, take
from sparsenb.notation.program import Program
from sparsenb.notation.transposing import transposed
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError, did_you_mean

if TYPE_CHECKING:
    from sparsenb.api.kernel import Kernel


def linear_operator(kernel: Kernel, name: str, inputs: Mapping[str, Any]) -> LinearOperator:
    """The map from the input `name` to the result, both flattened in C order."""
    program = kernel.program
    _check_names(program, name, inputs)
    fixed = {key: _fixed(program, key, value) for key, value in stored_inputs(inputs).items()}
    example = fixed.pop(name, None)
    shape = _inferred_shape(program, name, fixed) if example is None else np.shape(example)
    # A solver's vectors are dense, whatever format the result would have had.
    (result,) = program.results
    if program.rank(result):
        kernel = kernel.replace(formats=kernel.formats | {result: "dense"})

    def apply(vector: np.ndarray) -> np.ndarray:
        return kernel(**fixed, **{name: np.asarray(vector).reshape(shape)}).ravel()

    dtype = _vector_type(list(fixed.values()) if example is None else [example])
    probe = (np.arange(math.prod(shape)) % 7 + 1).astype(dtype)
    image = apply(probe)
    _check_linear(name, image, apply(-2 * probe))
    transpose = cache(lambda: _transpose(kernel, name, fixed | {name: probe.reshape(shape)}))

    def apply_adjoint(vector: np.ndarray) -> np.ndarray:
        return transpose()(np.asarray(vector).conj()).conj()

    return LinearOperator((len(image), len(probe)), apply, apply_adjoint, dtype=image.dtype)


def _transpose(
    kernel: Kernel, name: str, inputs: dict[str, Any]
) -> Callable[[np.ndarray], np.ndarray]:
    """The transposed map, as a kernel of its own. One call with these inputs finds the shapes."""
    bound = bind(kernel.program, stored_inputs(inputs))
    call = Execution(Executor(kernel.compiler), bound, threads=1)
    ((result_name, result),) = call.run().items()
    shapes = {**call.plans[-1].shapes, result_name: result.shape}
    try:
        source, given = transposed(kernel.program, name, shapes, [p.extents for p in call.plans])
    except SparseError as error:
        raise SparseError(f"The operator has no adjoint. {error.message}", error.span) from None
    # The loops are other ones, so the options about loops do not carry over.
    backward = type(kernel)(source, formats=kernel.formats, threads=kernel.threads)
    return lambda vector: backward(**inputs, **{given: vector.reshape(result.shape)}).ravel()


def _check_names(program: Program, name: str, inputs: Mapping[str, Any]) -> None:
    if name not in program.inputs:
        hint = did_you_mean(str(name), program.inputs)
        raise SparseError(f"The kernel has no input `{name}`.", hint=hint)
    if any(other != name and other not in inputs for other in program.inputs):
        raise missing_inputs(program, {**inputs, name: None})
    if len(program.results) > 1:
        hint = "Start the other statements with `let`."
        raise SparseError("An operator has one result, but this kernel has several.", hint=hint)


def _fixed(program: Program, name: str, value: Any) -> Any:
    """An input, converted and checked, in a copy that no later change to it can reach."""
    if np.isscalar(value):
        return value
    given = take(name, value)
    declared = canonical(name, take(name, given, program.declaration(name)))
    return Tensor.wrap(declared, [] if isinstance(value, Stored) else given.arrays)


def _inferred_shape(program: Program, name: str, fixed: Mapping[str, Any]) -> tuple[int, ...]:
    """The shape of an input, from its declaration or the tensors that it shares indices with."""
    whole = [key for key in fixed if program.declaration(key).is_integer]
    integers = {key: as_integer(program, key, fixed[key]) for key in whole}
    shapes = {key: each.shape_for(integers) or () for key, each in program.declarations.items()}
    shapes |= {key: np.shape(value) for key, value in fixed.items()}
    sizes = {(key, axis): size for key in shapes for axis, size in enumerate(shapes[key])}
    groups = _equal_dimensions(program)
    for group in groups * len(groups):  # each round carries a size through one more statement
        if known := [sizes[dimension] for dimension in group if dimension in sizes]:
            sizes = dict.fromkeys(group, known[0]) | sizes
    dimensions = [(name, axis) for axis in range(program.rank(name))]
    if not all(dimension in sizes for dimension in dimensions):
        hint = f"Pass an array of that shape too, as in `{name}=np.zeros(n)`."
        raise SparseError(f"The other inputs do not give the shape of `{name}`.", hint=hint)
    return tuple(sizes[dimension] for dimension in dimensions)


def _equal_dimensions(program: Program) -> list[list[tuple[str, int]]]:
    """For each index of each statement, the tensors and axes that it subscripts by itself."""
    groups: dict[object, list[tuple[str, int]]] = {}
    for number, statement in enumerate(program.statements):
        for access in (*statement.expression.accesses, statement.target):
            for axis, subscript in enumerate(access.subscripts):
                if subscript.plain:
                    groups.setdefault((number, subscript.plain), []).append((access.name, axis))
    return list(groups.values())


def _vector_type(inputs: list[Any]) -> np.dtype:
    """The type of the tensors among the inputs that hold floats, or else f64."""
    floats = [each.dtype for each in inputs if isinstance(each, Tensor) and each.dtype.kind in "fc"]
    return np.result_type(*floats) if floats else np.dtype(float)


def _check_linear(name: str, image: np.ndarray, scaled: np.ndarray) -> None:
    """Checks f(-2x) = -2 f(x), which has no rounding in it unless a number leaves its range."""
    finite = np.isfinite(image) & np.isfinite(scaled)
    underflow = np.finfo(np.result_type(image, np.float32)).tiny
    if not np.allclose(scaled[finite] / -2, image[finite], rtol=1e-4, atol=underflow):
        hint = f"Scaling `{name}` must scale the result, so every term needs `{name}` once."
        raise SparseError(f"The kernel is not linear in `{name}`.", hint=hint)
