"""Generates a kernel's fast entry: one straight-line function, specialized to one kind of call.

The general entry binds, sizes and looks up plans, which takes far longer than a small kernel. The
fast entry has the same steps' lines, behind guards that the inputs are like those of a past call:

    def generated(inputs):
        v0 = inputs['A']
        if type(v0) is not csr_array: return NotImplemented
        n0, n1 = v0._shape
        ...
        return nest(threads, v0.indptr, v0.indices, v0.data, v1, n0, n1)

Machine code checks each array's type and layout itself. A call that is unusual or wrong gets
`NotImplemented`, and goes on to the general entry.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from sparsenb.backend.allocation import recycling
from sparsenb.execution.executor import Execution
from sparsenb.execution.operands.taking import take
from sparsenb.execution.operands.validation import compiled_validator
from sparsenb.execution.size_guards import Bind, guard_sizes, guard_widths, spell_reach
from sparsenb.execution.steps import Compute, Convert, PythonWriter, TensorCode
from sparsenb.execution.subscripts import unchecked_subscripts
from sparsenb.notation.program import Declaration
from sparsenb.notation.tree import Literal
from sparsenb.planning.backgrounds import Background
from sparsenb.storage.borrowing import borrow
from sparsenb.storage.formats import coo_format, dense_format
from sparsenb.storage.scipy_arrays import SHAPE_ATTRIBUTE
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import CorruptOperand, NotFormed, ProductOutOfRange, SparseError

FastEntry = Callable[[Mapping[str, Any]], Any]

_KEPT_SCALARS = 16


def can_specialize(execution: Execution) -> bool:
    """Whether guards can tell the calls that get these plans: not if values decided one."""
    is_late = not execution.program.sized_late.isdisjoint(execution.inputs.reached)
    return not is_late and not any(each.sizes.not_finite for each in execution.plans)


def specialize(
    execution: Execution,
    given: Mapping[str, Any],
    bind: Bind,
    publish: Callable[[Stored], Any],
    pack: Callable[[list[Any]], Any],
) -> FastEntry:
    """The fast entry for calls like `execution`, which has finished on the inputs `given`.

    `bind` takes inputs as the general entry does. `publish` makes a user's value of a tensor, and
    `pack` makes one value of several results.
    """
    code = PythonWriter()
    code.constants["threads"] = execution.threads
    _read_inputs(code, execution, given)
    for background, fill in {pair for sized in execution.plans for pair in sized.sizes.fills}:
        _guard_fill(code, background, fill)
    extents = guard_sizes(code, execution, bind)
    for number, computed in unchecked_subscripts(execution.plans):
        code.lines.append(spell_reach(code, computed, extents[number]))
    guard_widths(code, execution, extents)
    code.nests = {s: (nest, code.constant(nest.native)) for s, nest in execution.nests.items()}
    for step in execution.steps:
        code.extents = extents[step.statement]
        code.tensors[step.name] = step.write(code)
    tensors = [code.tensors[name] for name in execution.program.results]
    results = [tensor.public or code.call(publish, tensor.stored) for tensor in tensors]
    result = results[0] if len(results) == 1 else code.call(pack, f"[{', '.join(results)}]")
    body = [
        "try:",
        *(f" {line}" for line in [*code.lines, f"return {result}"]),
        "except Exception as error:",
        f" if {code.call(_is_miss, 'error')}: return NotImplemented",
        " raise",
    ]
    entry = code.function("inputs", body)
    return recycling(entry) if _has_scratch_arrays(execution) else entry


def _is_miss(error: Exception) -> bool:
    """Whether an error in a fast entry only means that the general entry must take the call.

    Reading an input of another kind raises in the entry's own lines, as `inputs['A']` does. What
    it calls raises errors of our own. Anything else, such as a signal handler's, is the caller's.
    """
    is_own_line = error.__traceback__ is not None and error.__traceback__.tb_next is None
    return is_own_line or isinstance(
        error, SparseError | CorruptOperand | NotFormed | ProductOutOfRange | MemoryError
    )


def _has_scratch_arrays(execution: Execution) -> bool:
    """Whether a call may allocate more than its result: not if it is one nest with one array."""
    first, *rest = execution.steps
    if not isinstance(first, Compute) or len(rest) > 1:  # the one is the statement's `Finish`
        return True
    return len(execution.nests[first].part.stages.machine.program.sites.allocs) > 1


def _guard_fill(code: PythonWriter, background: Background, fill: Literal | None) -> None:
    """Guards that the scalar inputs make the same of absent entries, whatever their values."""
    names = [scalar.name for scalar in background.value.accesses]
    expected = fill and fill.value.tobytes()

    @lru_cache(maxsize=_KEPT_SCALARS)
    def has_same_fill(bits: tuple[bytes, ...], *values: Any) -> bool:
        with suppress(OverflowError):  # a Python integer past 64 bits
            number = background.number(dict(zip(names, values)))
            return expected == (None if number is None else number.tobytes())
        return False

    values = [code.tensors[name].arrays[0] for name in names]
    # 0.0 equals -0.0, so the cache is keyed by the bits too.
    bits = "".join(f"{code.call(np.asarray, value)}.tobytes(), " for value in values)
    code.guard(code.call(has_same_fill, f"({bits})", *values))


def _read_inputs(code: PythonWriter, execution: Execution, given: Mapping[str, Any]) -> None:
    """Writes the lines that read each input, and guard its type and format."""
    steps, bound = execution.steps, execution.inputs
    # Machine code checks the arrays that go straight to it, so Python need not.
    direct = {name for step in steps if isinstance(step, Compute) for name in step.reads}
    direct -= {step.reads[0] for step in steps if isinstance(step, Convert)}
    code.guard(f"len(inputs) == {len(given)}")
    for name, example in given.items():
        value = code.assign(f"inputs[{code.constant(name)}]")
        code.guard(f"type({value}) is {code.constant(type(example))}")
        declared, stored = execution.program.declaration(name), bound.stored[name]
        if declared.is_integer:
            code.guard(f"{value} == {bound.integers[name]}")
        # Entries that had to be sorted will probably have to be sorted again.
        was_sorted = not stored.canonical and execution.tensors[name].values is not stored.values
        is_direct = (name in direct and not was_sorted) or declared.is_integer
        tensor = _read_in_place(code, value, example, stored) if is_direct else None
        code.tensors[name] = tensor or _read_by_taking(code, name, value, example, stored, declared)
        if declared.has_shape:
            code.guard(f"[{', '.join(code.tensors[name].shape)}] == {list(stored.shape)}")


def _read_in_place(
    code: PythonWriter, value: str, example: Any, stored: Stored
) -> TensorCode | None:
    """Reads an input's own arrays, if it is of a usual kind and `example` needed no conversion."""
    rank, format = len(stored.shape), stored.format
    if rank and getattr(example, "stored", None) is stored:
        held, known = code.assign(f"{value}.stored"), code.constant(format)
        code.guard(f"{held}.format is {known} or {held}.format == {known}")
        return TensorCode.of_stored(held, format, code.unpack(f"{held}.shape", rank))
    if np.isscalar(example) and np.dtype(type(example)) == stored.values.dtype:
        return TensorCode(format, [], [value], "")
    if example is stored.values and rank and format == dense_format(rank):
        return TensorCode(format, code.unpack(f"{value}.shape", rank), [value], "")
    if not sparse.issparse(example) or stored.canonical or format.declares_widths:
        return None
    if example.format == "coo" and format == coo_format(2):
        indices, read = example.coords, _read_coo
    elif example.format in ("csr", "csc", "bsr") and rank == 2:
        indices, read = (example.indptr, example.indices), _read_compressed
    else:
        return None
    pairs = zip([*indices, example.data], stored.arrays[-3:])
    is_shared = all(type(a) is np.ndarray and np.may_share_memory(a, own) for a, own in pairs)
    return read(code, value, stored) if is_shared else None


def _read_compressed(code: PythonWriter, value: str, stored: Stored) -> TensorCode:
    """Reads a SciPy csr, csc or bsr matrix, perhaps under another fill."""
    format, shape = stored.format, code.unpack(f"{value}.{SHAPE_ATTRIBUTE}", 2)
    starts, indices, data = (f"{value}.{part}" for part in ("indptr", "indices", "data"))
    major, minor = (shape[level.dimension] for level in format.levels[:2])
    values, inner = data, "None, " * (len(format.levels) - 2)
    if format.is_blocked:
        rows, columns = format.block_shape
        code.guard(f"{data}.shape[1:] == {rows, columns}")
        code.guard(f"{major} % {rows} == {minor} % {columns} == 0")
        major, minor = f"{major} // {rows}", f"{minor} // {columns}"
        values = code.assign(f"{data}.ravel()")
    types = [array.dtype for array in stored.arrays[:2]]
    validator = code.call(lambda: compiled_validator(*types))  # compiled only if it is needed
    quick_check = (
        f"len({starts}) == {major} + 1 and len({indices}) == len({data}) > 0 "
        f"and {validator}(threads, {starts}, {indices}, {minor}) == 0"
    )
    arrays = f"(None, {starts}, {inner})", f"(None, {indices}, {inner})", values
    whole = code.call(Stored, code.constant(format), f"({', '.join(shape)})", *arrays)
    return TensorCode(format, shape, [starts, indices, values], whole, False, quick_check)


def _read_coo(code: PythonWriter, value: str, stored: Stored) -> TensorCode:
    shape = code.unpack(f"{value}.{SHAPE_ATTRIBUTE}", 2)
    code.guard(f"len({value}.data) < {2**31}")
    ends = code.call(np.array, f"(0, len({value}.data))", code.constant(np.int32))
    arrays = [ends, *code.unpack(f"{value}.coords", 2), f"{value}.data"]
    return TensorCode(stored.format, shape, arrays, code.call(borrow, value), is_canonical=False)


def _read_by_taking(
    code: PythonWriter, name: str, value: str, example: Any, stored: Stored, declared: Declaration
) -> TensorCode:
    """Reads any input as the general entry does, and guards that it comes out like `stored`."""
    source = f"{value}.stored" if isinstance(getattr(example, "stored", None), Stored) else value
    taken = code.call(take, code.constant(name), source, code.constant(declared), "threads")
    held = code.assign(taken)
    expected = code.constant((stored.format, stored.values.dtype, stored.canonical))
    code.guard(f"({held}.format, {held}.values.dtype, {held}.canonical) == {expected}")
    shape = code.unpack(f"{held}.shape", len(stored.shape))
    return TensorCode.of_stored(held, stored.format, shape, stored.canonical)
