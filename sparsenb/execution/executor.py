"""Runs a program on any operands, one step at a time. This is the general entry to a kernel.

It plans the whole program, lists the steps, and makes each step's lines into a function when it
first meets that step. Whatever is wrong with a call gets its error message here.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparsenb.compiler.kernels import CompiledNest, Compiler
from sparsenb.execution.binding import Variables
from sparsenb.execution.operands.regularity import are_regular
from sparsenb.execution.operands.taking import diagnose
from sparsenb.execution.steps import Compute, Finish, PythonWriter, RunStep, TensorCode, list_steps
from sparsenb.execution.subscripts import Subscripts, check_subscripts
from sparsenb.notation.subscript import Index
from sparsenb.notation.tree import is_apply
from sparsenb.planning.plan import Nest, Sizes
from sparsenb.planning.program import KEPT_VARIANTS, SizedPlan, plan_program
from sparsenb.planning.statement import StatementPlan
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import (
    CorruptOperand,
    NotFormed,
    ProductOutOfRange,
    SparseError,
    StraySubscript,
)

_HUGE = 2.0**100  # ten smaller numbers can be multiplied without overflow

# Runs one nest on a number of threads and its arguments, and returns the function's results.
Execute = Callable[[CompiledNest, int, list[Any]], Sequence[Any]]
# Is told of each step and the tensor that it made, while the step's operands are still in place.
Watch = Callable[[RunStep, Stored], None]
_StepFunction = tuple[Callable[..., Any], CompiledNest | None]


def natively(compiled: CompiledNest, threads: int, arguments: list[Any]) -> Sequence[Any]:
    """The `Execute` that runs machine code."""
    results = compiled.native(threads, *arguments)
    if results is NotImplemented:
        raise _changed_operand()
    return results if isinstance(results, tuple) else [results]


class Executor:
    """Plans one program's calls, and caches their lists of steps and each step's function."""

    def __init__(self, compiler: Compiler) -> None:
        self.compiler = compiler
        self._steps: dict[tuple[Any, ...], tuple[list[StatementPlan], list[RunStep]]] = {}
        self._functions: dict[tuple[Any, ...], _StepFunction] = {}

    def plan(
        self,
        inputs: Variables,
        revised: Mapping[int, Sizes],
        sized: bool = True,
        demanded: frozenset[str] | None = None,
    ) -> tuple[list[SizedPlan], list[RunStep]]:
        """Each statement's plan, and the steps. Unless `sized`, only the inputs' types count.

        With `demanded`, other temporaries are left blank if only rare branches read them.
        """
        compiler, sizes = self.compiler, inputs.sizes() if sized else None
        plans = plan_program(compiler.program, compiler.planner, inputs.types(), sizes, revised)
        key = demanded, *[id(each.plan) for each in plans]  # the cache keeps those plans alive
        if not (cached := self._steps.get(key)):
            if len(self._steps) >= KEPT_VARIANTS:
                self._steps, self._functions = {}, {}
            kept = [each.plan for each in plans]
            sparse = [name for name, stored in inputs.stored.items() if stored.format.is_sparse]
            cached = self._steps[key] = kept, list(list_steps(kept, sparse, demanded))
        return plans, cached[1]

    def function(
        self, step: RunStep, tensors: Mapping[str, Stored], extents: Mapping[Index, int]
    ) -> _StepFunction:
        """The step's function for these operands' index types, and its compiled nest if any."""
        key: tuple[Any, ...] = (step,)
        if isinstance(step, Compute):
            key += self.compiler.widths(step.nest, extents)
            key += (are_regular(step.nest, self.compiler.program, tensors),)
        for name in step.reads:
            if (stored := tensors[name]).format.is_sparse:
                key += stored.canonical, *[array.dtype for array in stored.arrays]
        if not (cached := self._functions.get(key)):
            cached = self._functions[key] = self._generate(step, tensors, extents)
        return cached

    def _generate(
        self, step: RunStep, tensors: Mapping[str, Stored], extents: Mapping[Index, int]
    ) -> _StepFunction:
        """Puts the step's lines behind some that look up its operands and extents."""
        code, compiled, names = PythonWriter(), None, list(step.reads)
        if isinstance(step, Compute):
            compiled = step.compile(self.compiler, tensors, extents)
            code.nests[step] = compiled, "nest"
            names += [each.name for each in compiled.parameters if each.kind == "integer"]
        for name in names:
            stored, held = tensors[name], code.assign(f"tensors[{code.constant(name)}]")
            shape = [f"{held}.shape[{axis}]" for axis in range(len(stored.shape))]
            code.tensors[name] = TensorCode.of_stored(held, stored.format, shape, stored.canonical)
        code.extents = {index: f"extents[{code.constant(index)}]" for index in extents}
        code.tensors[step.name] = step.write(code)
        made = (*(other.name for other in step.others), step.name)
        pairs = (f"{code.constant(name)}: {code.tensors[name].stored}" for name in made)
        result = f"return {{{', '.join(pairs)}}}"
        return code.function("tensors, extents, threads, nest", [*code.lines, result]), compiled


class Execution:
    """One call of a program. The interpreter can `execute` its nests in place of machine code.

    While it runs, `tensors` has every tensor's value, and `extents` those of the statement at hand.
    `nests` has the compiled nest that each `Compute` step has called.
    """

    def __init__(
        self, executor: Executor, inputs: Variables, threads: int, execute: Execute | None = None
    ) -> None:
        self.executor = executor
        self.program = executor.compiler.program
        self.inputs = inputs
        self.threads = threads
        self.execute = execute
        self.tensors = dict(inputs.stored)
        self.extents: Mapping[Index, int] = {}
        self.nests: dict[RunStep, CompiledNest] = {}
        self._revised: dict[int, Sizes] = {}
        self._demanded = frozenset[str]()
        self._list_steps()

    def run(self, watch: Watch | None = None) -> dict[str, Stored]:
        """Runs the steps, and returns each result's final value."""
        check_subscripts(self.plans, self.inputs.stored)
        position = 0
        start, before = 0, self.inputs.stored  # where the statement at hand began, and with what
        while position < len(self.steps):
            step = self.steps[position]
            if step.statement in self.program.sized_late and self.plans[step.statement].is_waiting:
                self._measure(step.statement)
                continue
            try:
                made = self._run_step(step)
            except NotFormed as missing:
                self._demanded = self._demanded.union(missing.args)
                self._list_steps()
                start, before = 0, self.inputs.stored  # an earlier statement may gain a step too
                position, self.tensors = start, dict(before)
                continue
            except ProductOutOfRange:
                self.tensors = dict(before)
                self._plan_again(step.statement)
                if self.program.temporaries:  # others of them may now be formed
                    start, before = 0, self.inputs.stored
                position, self.tensors = start, dict(before)
                continue
            if watch:
                watch(step, made[step.name])
            self.tensors |= made
            position += 1
            if isinstance(step, Finish):  # the statement's temporaries die here
                before = {n: t for n, t in self.tensors.items() if n in self.program.mentions}
                start, self.tensors = position, dict(before)
        return {name: self.tensors[name] for name in self.program.results}

    def _run_step(self, step: RunStep) -> dict[str, Stored]:
        """Runs a step, and returns the tensors that it made."""
        self.extents = self.plans[step.statement].extents
        function, compiled = self.executor.function(step, self.tensors, self.extents)
        nest = None
        if compiled:
            self.nests[step] = compiled
            nest = partial(self._call, compiled) if self.execute else compiled.native
        try:
            made = function(self.tensors, self.extents, self.threads, nest)
        except CorruptOperand as error:
            (name,) = error.args
            raise diagnose(name, self.tensors[name]) from None
        except StraySubscript as stray:
            raise Subscripts(self.tensors, self.extents).diagnose(stray) from None
        if made is NotImplemented:
            raise _changed_operand()
        return made

    def _measure(self, number: int) -> None:
        """Gives a scatter the shape that its subscripts need, and plans the rest of the program."""
        sized = self.plans[number]
        subscripts = Subscripts(self.tensors, sized.extents)
        self.inputs.reached[number] = {c.index: subscripts.reach(c) for c in sized.measured}
        self._list_steps()
        check_subscripts(self.plans, self.inputs.stored)

    def _call(self, compiled: CompiledNest, threads: int, *arguments: Any) -> Any:
        """Calls `execute`, and returns its results as machine code would."""
        assert self.execute
        results = self.execute(compiled, threads, list(arguments))
        return results[0] if len(results) == 1 else results

    def _plan_again(self, number: int) -> None:
        """Plans a statement more warily, once a regrouped product has left the range of floats.

        That may have been only a NaN in the data, or an infinity times a sum with no terms. If it
        happens again, nothing is regrouped.
        """
        sizes = self.plans[number].sizes
        names = {name for step in self.steps if step.statement == number for name in step.reads}
        values = (self.tensors[name].values for name in names if name in self.tensors)
        arrays = [array for array in values if array.dtype.kind in "fc"]
        if sizes.not_finite:
            self._revised[number] = replace(sizes, extreme=True)
        else:
            has_nan = any(np.isnan(array).any() for array in arrays)
            nests = (step for step in self.plans[number].plan.steps if isinstance(step, Nest))
            parts = (part for nest in nests for value in nest.values for part in value.walk())
            divides = any(is_apply(part, "div", "pow") for part in parts)
            is_modest = has_nan and not any(_has_extremes(array, divides) for array in arrays)
            self._revised[number] = replace(sizes, not_finite=True, has_nan=is_modest)
        self._list_steps()

    def _list_steps(self) -> None:
        planned = self.executor.plan(self.inputs, self._revised, demanded=self._demanded)
        self.plans, self.steps = planned


def run(
    compiler: Compiler, inputs: Variables, threads: int, execute: Execute | None = None
) -> dict[str, Stored]:
    """Runs a program once, and returns each result's final value."""
    return Execution(Executor(compiler), inputs, threads, execute).run()


def _has_extremes(array: np.ndarray, divides: bool) -> bool:
    """Whether some value is huge, or so tiny that a statement that `divides` makes it huge."""
    sizes = abs(array)
    return bool((sizes > _HUGE).any() or (divides and ((sizes > 0) & (sizes < 1 / _HUGE)).any()))


def _changed_operand() -> SparseError:
    return SparseError("An operand changed its type or layout while the kernel was starting.")
