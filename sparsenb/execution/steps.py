"""The steps that run a planned program. Each step writes its meaning as lines of Python.

For `C(i,j) = A(i,j) + B(j,i)` on csr matrices, the list and its lines are roughly:

    Validate B     b = canonical('B', B, threads)
    Convert  B_t   t = convert(b, csc, threads)
    Validate A     a = canonical('A', A, threads)
    Compute  C     c = assemble(nest(threads, a.positions[1], ..., m, n), (m, n))
    Finish   C

`executor.py` makes a function of each step's lines, and `fast_entry.py` one of them all.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from sparsenb.compiler.kernels import CompiledNest, Compiler
from sparsenb.emission.checks import MODEST
from sparsenb.emission.parameters import Layout, Parameter
from sparsenb.execution.assembling import assembler, store_result
from sparsenb.execution.operands.converting import convert
from sparsenb.execution.operands.regularity import are_regular
from sparsenb.execution.operands.taking import canonical
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access
from sparsenb.planning.plan import Assign, Conversion, Nest, Step
from sparsenb.planning.statement import StatementPlan
from sparsenb.storage.formats import Format, dense_format
from sparsenb.storage.memory import memory_limit, unbacked_zeros
from sparsenb.storage.packing import from_coordinates
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import ProductOutOfRange
from sparsenb.support.records import record


@record
class TensorCode:
    """Python expressions for a tensor's sizes, its arrays and its `Stored`.

    Until it `is_canonical`, its index arrays are not trusted; `quick_check` may be a condition
    under which they are canonical as they stand. `public` may be the value that a user would get.
    """

    format: Format
    shape: list[str]
    arrays: list[str]
    stored: str
    is_canonical: bool = True
    quick_check: str = ""
    public: str = ""

    @staticmethod
    def of_stored(
        stored: str, format: Format, shape: list[str], is_canonical: bool = True
    ) -> TensorCode:
        arrays = [f"{stored}.{role}[{depth}]" for role, depth in format.index_arrays]
        values = f"{stored}.values" if shape else f"{stored}.values[()]"
        return TensorCode(format, shape, [*arrays, values], stored, is_canonical)


class PythonWriter:
    """Writes a Python function line by line.

    `tensors` and `extents` say how the lines so far spell each tensor and each index's extent.
    `nests` has the compiled nest for each `Compute` step, and the expression that calls it.
    A user's names and objects enter as constants, never as text.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self.tensors: dict[str, TensorCode] = {}
        self.extents: dict[Index, str] = {}
        self.nests: dict[RunStep, tuple[CompiledNest, str]] = {}
        self._fresh = (f"v{number}" for number in count())

    def extent(self, index: Index) -> str:
        """Spells the extent of an index, which may be one part of a split one."""
        whole = self.extents[index.written]
        if index.is_within:
            return str(index.block_size)
        return f"{whole} // {index.block_size}" if index.block_size else whole

    def shape(self, access: Access) -> list[str]:
        """Spells the sizes of a tensor that a step makes."""
        return [self.extent(subscript.spanned) for subscript in access.subscripts]

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def assign(self, expression: str) -> str:
        name = next(self._fresh)
        self.lines.append(f"{name} = {expression}")
        return name

    def unpack(self, expression: str, length: int) -> list[str]:
        names = [next(self._fresh) for _ in range(length)]
        self.lines.append(f"[{', '.join(names)}] = {expression}")
        return names

    def guard(self, condition: str) -> None:
        """Makes the function give up, by returning `NotImplemented`, unless the condition holds."""
        line = f"if not ({condition}): return NotImplemented"
        if line not in self.lines:
            self.lines.append(line)

    def function(self, parameters: str, body: Sequence[str]) -> Callable[..., Any]:
        source = "\n ".join([f"def generated({parameters}):", *body])
        exec(_compiled(source), self.constants)
        return self.constants.pop("generated")


@lru_cache(maxsize=512)
def _compiled(source: str) -> Any:
    return compile(source, "<sparsenb steps>", "exec")


@record(eq=False)
class RunStep(ABC):
    """Gives the tensor `name` a value, from the tensors that it `reads`, for a statement."""

    statement: int
    name: str
    reads: tuple[str, ...]

    @property
    def others(self) -> tuple[Access, ...]:
        """The other tensors that it gives values to. Its lines put them in `code.tensors`."""
        return ()

    @abstractmethod
    def write(self, code: PythonWriter) -> TensorCode:
        """Adds the step's lines to `code`, and returns the expressions for what they make."""


class Validate(RunStep):
    """Checks an input's index arrays, and sorts a copy of its entries if they need it."""

    def write(self, code: PythonWriter) -> TensorCode:
        tensor = code.tensors[self.name]
        if tensor.is_canonical:
            return tensor
        if tensor.quick_check:
            code.guard(tensor.quick_check)
            return replace(tensor, is_canonical=True)
        checked = code.call(canonical, code.constant(self.name), tensor.stored, "threads")
        return TensorCode.of_stored(code.assign(checked), tensor.format, tensor.shape)


@record(eq=False)
class Convert(RunStep):
    """Copies a tensor into another format."""

    format: Format
    reason: str

    def write(self, code: PythonWriter) -> TensorCode:
        source = code.tensors[self.reads[0]]
        copy = code.call(convert, source.stored, code.constant(self.format), "threads")
        return TensorCode.of_stored(code.assign(copy), self.format, source.shape)


@record(eq=False)
class Compute(RunStep):
    """Calls a loop nest, and assembles a tensor from the arrays that it returns.

    The operands in `blanks` have not been formed.
    """

    nest: Nest
    blanks: frozenset[str] = frozenset()

    @property
    def others(self) -> tuple[Access, ...]:
        return self.nest.others

    def compile(
        self, compiler: Compiler, tensors: Mapping[str, Stored], extents: Mapping[Index, int]
    ) -> CompiledNest:
        """Compiles the nest for its operands' index types, which are known only once they exist."""
        layouts = tuple(
            Layout(tuple(array.dtype for array in stored.arrays[:-1]), not stored.canonical)
            for stored in (tensors[name] for name in self.reads)
        )
        is_regular = are_regular(self.nest, compiler.program, tensors)
        return compiler.compile(
            self.statement, self.nest, layouts, compiler.widths(self.nest, extents), is_regular
        )

    def write(self, code: PythonWriter) -> TensorCode:
        compiled, function = code.nests[self]
        arrays = {name: _padded_arrays(code, code.tensors[name]) for name in self.reads}
        arguments = [
            str(each.name not in self.blanks)
            if each.kind == "formed"
            else _argument(code, each, arrays)
            for each in compiled.parameters
        ]
        outputs = code.assign(f"{function}({', '.join(['threads', *arguments])})")
        code.guard(f"{outputs} is not NotImplemented")  # machine code checks its arguments' types
        code.lines += [code.call(_check_modest, arrays[n][-1]) for n in sorted(self.nest.modest)]
        if self.others:
            *values, outputs = code.unpack(outputs, len(self.others) + 1)
            for other, value in zip(self.others, values):
                code.tensors[other.name] = self._assemble(code, Nest(Assign(other, other)), value)
        return self._assemble(code, self.nest, outputs)

    @staticmethod
    def _assemble(code: PythonWriter, nest: Nest, outputs: str) -> TensorCode:
        format, like, shape = nest.target.format, nest.pattern, code.shape(nest.target)
        sizes = f"({''.join(f'{size}, ' for size in shape)})"
        pattern = code.tensors[like].stored if like else "None"
        stored = code.call(assembler(nest), outputs, sizes, pattern, "threads")
        if format.is_sparse:
            return TensorCode.of_stored(code.assign(stored), format, shape)
        # A dense output is used as it is, so its `Stored` is made only if a later line names it.
        is_c_order = format.levels == dense_format(len(shape)).levels
        return TensorCode(format, shape, [outputs], stored, public=outputs if is_c_order else "")


@record(eq=False)
class Blank(RunStep):
    """Stands in for a temporary that is formed on demand. It has the `access`'s type, and no data.

    A conversion's blank has the shape of the tensor that it reads.
    """

    access: Access

    def write(self, code: PythonWriter) -> TensorCode:
        shape = code.tensors[self.reads[0]].shape if self.reads else code.shape(self.access)
        made = code.call(_blank, code.constant(self.access), *shape)
        return TensorCode.of_stored(code.assign(made), self.access.format, shape)


@record(eq=False)
class Finish(RunStep):
    """Ends a statement: its last tensor becomes the `result`, in that one's format."""

    result: Access

    def write(self, code: PythonWriter) -> TensorCode:
        source, format = code.tensors[self.reads[0]], self.result.format
        if source.format == format:
            return source
        copy = code.call(store_result, code.constant(self.result), source.stored, "threads")
        return TensorCode.of_stored(code.assign(copy), format, source.shape)


def list_steps(
    plans: Sequence[StatementPlan],
    sparse_inputs: Collection[str],
    demanded: Collection[str] | None = None,
) -> Iterator[RunStep]:
    """The program's steps in order. An input is validated just before that is first needed.

    A nest that reads an operand `unordered` checks it as it reads, and needs no such step.
    Nor does one that checks it by row, until it meets an unsorted row and so demands that step.
    If `demanded` is given, any other temporary that only a rare branch reads is left blank.
    """
    unchecked = set(sparse_inputs)
    for number, plan in enumerate(plans):
        idle = set() if demanded is None else plan.idle(demanded)
        blanks = frozenset(planned.name for planned in idle)
        for planned in plan.steps:
            step: RunStep
            trusted: tuple[str, ...]
            if planned in idle:
                yield from _blank_step(number, planned, plan.steps)
                continue
            if isinstance(planned, Conversion):
                trusted = reads = (planned.source,)
                step = Convert(number, planned.name, reads, planned.format, planned.reason)
            else:
                by_row = planned.checked_by_row.difference([planned.pattern], demanded or ())
                trusted = tuple(n for n in planned.operands if n not in planned.unordered | by_row)
                step = Compute(number, planned.name, tuple(planned.operands), planned, blanks)
            yield from [Validate(number, name, (name,)) for name in trusted if name in unchecked]
            unchecked.difference_update(trusted)
            yield step
        if not plan.fate:
            yield Finish(number, plan.result.name, (step.name,), plan.result)
            unchecked -= {plan.result.name, *(other.name for other in step.others)}


def _blank_step(number: int, planned: Step, steps: Sequence[Step]) -> list[Blank]:
    """The step that stands in for one that is put off, if any nest reads what it makes."""
    if isinstance(planned, Nest):
        return [Blank(number, planned.name, (), planned.target)]
    reads = [s.operands.get(planned.name) for s in steps if isinstance(s, Nest)]
    return [Blank(number, planned.name, (planned.source,), read) for read in reads if read][:1]


@lru_cache(maxsize=16)
def _blank(access: Access, *shape: int) -> Stored:
    """A tensor with no data. It is cached, since a call may cost less than clearing its arrays."""
    format = access.format
    if format.is_sparse or format.is_blocked:
        nowhere = [np.empty(0, np.intp)] * len(shape)
        arrays = from_coordinates(nowhere, np.empty(0, access.dtype), shape, format).arrays
    else:
        arrays = [np.empty([shape[axis] for axis in format.dimension_order], access.dtype)]
    return Stored.from_arrays(format, shape, map(unbacked_zeros, arrays))


def _check_modest(values: Any) -> None:
    """Raises if a value is huge or NaN. Otherwise products stay in range, however grouped."""
    least, most = float(np.min(values, initial=0)), float(np.max(values, initial=0))
    if not -MODEST <= least <= most <= MODEST:
        raise ProductOutOfRange


def _padded_arrays(code: PythonWriter, tensor: TensorCode) -> list[str]:
    """The arrays to pass for an operand. Merges read element 0 even of an empty one."""
    if not tensor.format.is_sparse or not tensor.is_canonical or tensor.quick_check:
        return tensor.arrays  # it is not merged, or else its quick check found entries
    stored = tensor.stored
    padded = code.assign(f"{stored} if {stored}.values.size else {code.call(_padded, stored)}")
    return TensorCode.of_stored(padded, tensor.format, tensor.shape).arrays


def _padded(stored: Stored) -> Stored:
    arrays = [array if array.size else np.zeros(1, array.dtype) for array in stored.arrays]
    return Stored.from_arrays(stored.format, stored.shape, arrays)


def _argument(code: PythonWriter, parameter: Parameter, arrays: Mapping[str, list[str]]) -> str:
    match parameter.kind:
        case "array":
            return arrays[parameter.name][parameter.number]
        case "extent":
            return code.extents[parameter.name]
        case "size":
            return code.tensors[parameter.name].shape[parameter.number]
        case "memory":
            return code.call(memory_limit)
    return code.tensors[parameter.name].arrays[0]  # a scalar
