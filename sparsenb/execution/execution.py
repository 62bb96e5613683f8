"""Runs a program on data: each statement's conversions and nests, in order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from sparsenb.compiler.kernels import CompiledNest, Compiler
from sparsenb.emission.parameters import Parameter
from sparsenb.execution.assembled import assembler
from sparsenb.execution.binding import Variables
from sparsenb.execution.operands.converting import convert
from sparsenb.execution.operands.taking import canonical, diagnose
from sparsenb.execution.preparation import Prepared, layouts_of, prepare
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import Access
from sparsenb.planning.plan import Conversion, Nest, Step
from sparsenb.storage.memory import memory_limit
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import CorruptOperand, OutOfRange, SparseError

# Runs one nest on a number of threads and its arguments, and returns the function's results.
Execute = Callable[[CompiledNest, int, list[Any]], Sequence[Any]]
# Is told of each step, the tensors that it could read, and the one that it made.
Watch = Callable[[Conversion | Nest, Mapping[str, Stored], Stored], None]


def natively(compiled: CompiledNest, threads: int, arguments: list[Any]) -> Sequence[Any]:
    results = compiled.part.stages.native.call(threads, *arguments)
    if results is NotImplemented:
        raise SparseError("An operand changed its type or layout while the kernel was starting.")
    return results if isinstance(results, tuple) else [results]


class Done(NamedTuple):
    """How a statement was run."""

    prepared: Prepared
    nests: list[CompiledNest]


def run(
    compiler: Compiler,
    variables: Variables,
    threads: int,
    execute: Execute = natively,
    history: list[Done] | None = None,
    watch: Watch | None = None,
) -> dict[str, Stored]:
    """Each result's final value. The interpreter can `execute` in place of machine code."""
    for number, statement in enumerate(compiler.program.statements):
        prepared, result = None, None
        while prepared is None or result is None:
            prepared = prepare(compiler, number, variables, failed=prepared)
            steps = _Steps(compiler, number, variables, prepared.extents, threads, execute)
            with suppress(OutOfRange):
                result = steps.run(prepared.plan.steps, watch)
        with _storing(statement.target):
            result = convert(result, prepared.plan.result.format, threads)
        variables.stored[statement.target.name] = result
        variables.weak.discard(statement.target.name)
        if history is not None:
            history.append(Done(prepared, steps.nests))
    return {name: variables.stored[name] for name in compiler.program.results}


@contextmanager
def _storing(target: Access) -> Iterator[None]:
    """Storage knows no names, so its refusals get the result's here."""
    try:
        yield
    except SparseError as error:
        message = f"Cannot store `{target.name}`. {error.message}"
        raise type(error)(message, target.span, error.hint) from None


class _Steps:
    """Runs one statement's steps. Its temporaries live in `stored`, and die with it."""

    def __init__(
        self,
        compiler: Compiler,
        number: int,
        variables: Variables,
        extents: dict[Index, int],
        threads: int,
        execute: Execute,
    ) -> None:
        self.compiler = compiler
        self.number = number
        self.variables = variables
        self.stored = dict(variables.stored)
        self.extents = dict(extents)
        self.nests: list[CompiledNest] = []
        self.threads = threads
        self.execute = execute

    def run(self, steps: Sequence[Step], watch: Watch | None) -> Stored:
        for step in steps:
            result = self.convert(step) if isinstance(step, Conversion) else self.compute(step)
            if watch:
                watch(step, self.stored, result)
            self.stored[step.name] = result
        return result

    def convert(self, conversion: Conversion) -> Stored:
        return convert(self.validated(conversion.source), conversion.format, self.threads)

    def compute(self, nest: Nest) -> Stored:
        for name in nest.operands.keys() - nest.unordered:
            self.validated(name)
        compiled = self.compiler.compile(self.number, nest, layouts_of(nest, self.stored))
        self.nests.append(compiled)
        for split in nest.splits:
            self.extents[split.block] = self.extents[split.index] // split.size
            self.extents[split.within] = split.size
        arrays = {name: _arrays(self.stored[name]) for name in nest.operands}
        arguments = [self.argument(parameter, arrays) for parameter in compiled.parameters]
        try:
            outputs = self.execute(compiled, self.threads, arguments)
        except CorruptOperand as error:
            (name,) = error.args
            raise diagnose(name, self.stored[name]) from None
        shape = tuple(self.extents[nest.whole_index(s)] for s in nest.target.subscripts)
        like = nest.assembly.like
        with _storing(nest.target):
            return assembler(nest, self.threads)(
                outputs, shape, self.stored[like.name] if like else None
            )

    def validated(self, name: str) -> Stored:
        if not self.stored[name].canonical:
            checked = canonical(name, self.stored[name], self.threads)
            self.stored[name] = self.variables.stored[name] = checked
        return self.stored[name]

    def argument(self, parameter: Parameter, arrays: Mapping[str, list[np.ndarray]]) -> Any:
        match parameter.kind:
            case "array":
                return arrays[parameter.name][parameter.number]
            case "extent":
                return self.extents[parameter.name]
            case "size":
                return self.stored[parameter.name].shape[parameter.number]
            case "memory":
                return memory_limit()
            case "integer":
                return self.variables.integers[parameter.name]
        return self.stored[parameter.name].values[()]


def _arrays(stored: Stored) -> list[np.ndarray]:
    """Merges read element 0 in place of an absent one, so an empty operand lends them one."""
    if stored.values.size or not stored.format.is_sparse or not stored.canonical:
        return stored.arrays
    return [array if array.size else np.zeros(1, array.dtype) for array in stored.arrays]
