"""Compiles a program without running it. Empty tensors stand in for what it would compute."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparsenb.compiler.compilation import Compilation, Part
from sparsenb.compiler.kernels import Compiler
from sparsenb.compiler.linalg.differences import sparsifier_notes
from sparsenb.compiler.linalg.generics import may_meet_nan
from sparsenb.compiler.linalg.printer import print_linalg
from sparsenb.execution.binding import Variables, bind
from sparsenb.execution.c_program.compiled import CompiledProgram, CompiledStep
from sparsenb.execution.executor import Execution, Executor
from sparsenb.execution.steps import Compute, Convert, Finish, RunStep, Validate
from sparsenb.ir.listing import Listing
from sparsenb.ir.mlir.printer import print_mlir
from sparsenb.notation.program import Program
from sparsenb.notation.subscript import Index
from sparsenb.planning.iterations import Estimate, estimate_each
from sparsenb.planning.options import Options
from sparsenb.planning.plan import Sizes
from sparsenb.planning.program import SizedPlan
from sparsenb.storage.formats import Format, dense_format
from sparsenb.storage.levels import index_type
from sparsenb.storage.stored import Stored, with_index_types
from sparsenb.support.errors import SparseError
from sparsenb.support.process import IMPORTING


def explain(
    compiler: Compiler, inputs: Mapping[str, Any], supplied: Sequence[str] = ()
) -> Compilation:
    """Compiles each nest among the steps that a call would run, on these or on declared inputs.

    Declared inputs leave out the targets of updates, except those that are `supplied`.
    """
    program = compiler.program
    variables = bind(program, inputs) if inputs else _declared(program, supplied)
    is_sized = bool(inputs) or (not supplied and _sizes_itself(compiler))
    compiled = _compile(compiler, variables, {}, is_sized)
    sized, plans = compiled.plans, [each.plan for each in compiled.plans]
    by_statement: list[list[Part]] = [[] for _ in plans]
    for step, nest, _ in compiled.steps:
        by_statement[step.statement] += [nest.part] if nest else []
    parts = [part for own in by_statement for part in own]
    extents = [each.extents for each, own in zip(sized, by_statement) for _ in own]
    notes = [
        note
        for plan, own in zip(plans, by_statement)
        for note in sparsifier_notes(plan, own, compiler.options)
    ]
    alone = [plan.alone or plan for plan in plans]
    meets_nan = may_meet_nan(alone, variables.stored.values())
    first_stages = {
        "linalg": lambda: print_linalg(program, alone, meets_nan),
        "scf": lambda: print_mlir([part.sequential for part in parts]),
    }
    options = compiler.options
    estimate = _estimator(sized, variables, options) if is_sized else list
    c = partial(_c_file, compiler, _emptied(variables), compiled)
    return Compilation(
        program.source, parts, first_stages, plans, options, extents, lambda: notes, estimate, c
    )


def _compile(
    compiler: Compiler, variables: Variables, revised: Mapping[int, Sizes], is_sized: bool
) -> CompiledProgram:
    sized, steps = _plan(compiler, variables, revised, is_sized)
    tensors, compiled = dict(variables.stored), []
    for step in steps:
        extents = sized[step.statement].extents
        nest = step.compile(compiler, tensors, extents) if isinstance(step, Compute) else None
        made = {o.name: _stand_in(o.format, o.dtype, (0,) * len(o.indices)) for o in step.others}
        made[step.name] = _stand_in_for(step, tensors, extents)
        tensors |= made
        compiled.append(CompiledStep(step, nest, made))
    return CompiledProgram(sized, compiled)


def _emptied(variables: Variables) -> Variables:
    """The same types, and the scalars. A compilation must not keep its inputs' arrays alive."""

    def emptied(stored: Stored) -> Stored:
        arrays = (np.empty(0, array.dtype) for array in stored.arrays)
        empty = Stored.from_arrays(stored.format, stored.shape, arrays)
        return replace(empty, canonical=stored.canonical) if stored.shape else stored

    return replace(variables, stored={n: emptied(s) for n, s in variables.stored.items()})


def _c_file(compiler: Compiler, variables: Variables, compiled: CompiledProgram) -> Listing:
    with IMPORTING:
        from sparsenb.execution.c_program.program import print_kernel  # few sessions want it

    def as_written() -> CompiledProgram:
        facts = (replace(each.sizes, not_finite=True, extreme=True) for each in compiled.plans)
        is_sized = any(each.extents for each in compiled.plans)
        return _compile(compiler, variables, dict(enumerate(facts)), is_sized)

    return print_kernel(compiler, variables.stored, compiled, as_written)


def planned(compiler: Compiler, inputs: Mapping[str, Any]) -> Compilation:
    """A compilation with only its plans and their cost. With no IR, it is quick to make."""
    variables, options = bind(compiler.program, inputs), compiler.options
    sized, _ = _plan(compiler, variables, {}, is_sized=True)
    plans, estimate = [each.plan for each in sized], _estimator(sized, variables, options)
    return Compilation(compiler.program.source, (), {}, plans, options, estimate=estimate)


def _plan(
    compiler: Compiler, variables: Variables, revised: Mapping[int, Sizes], is_sized: bool
) -> tuple[list[SizedPlan], list[RunStep]]:
    """The plans and steps of a call. If a shape depends on computed values, that takes a run."""
    executor = Executor(compiler)
    plans, steps = executor.plan(variables, revised, is_sized)
    if not any(each.is_waiting for each in plans):
        return plans, steps
    Execution(executor, variables, threads=1).run()
    return executor.plan(variables, revised, is_sized)


def _sizes_itself(compiler: Compiler) -> bool:
    """Whether a program needs no inputs, not even a target to take its sizes from."""
    try:
        return not compiler.program.inputs and bool(Executor(compiler).plan(Variables(), {}))
    except SparseError:
        return False


def _estimator(
    sized: Sequence[SizedPlan], variables: Variables, options: Options
) -> Callable[[], Iterable[Estimate]]:
    return partial(estimate_each, sized, variables.sizes().entries, options.is_auto)


def _declared(program: Program, supplied: Sequence[str]) -> Variables:
    """Each input in its declared format and type, or else dense f64, or i64 in a subscript."""
    variables = Variables()
    for name in (*program.inputs, *supplied):
        declared, rank = program.declaration(name), program.rank(name)
        is_whole = declared.is_integer or name in program.index_arrays
        dtype = declared.dtype or np.dtype(int if is_whole else float)
        format = declared.format or dense_format(rank)
        variables.stored[name] = _stand_in(format, dtype, declared.shape or (0,) * rank)
        if not rank and declared.dtype is None:
            variables.weak.add(name)
    return variables


def _stand_in_for(
    step: RunStep, tensors: Mapping[str, Stored], extents: Mapping[Index, int]
) -> Stored:
    """A tensor of the type that the step would make."""
    if isinstance(step, Validate):
        return replace(tensors[step.name], canonical=True)
    if isinstance(step, Compute):
        target = step.nest.target
        shape = tuple(s.spanned.extent(extents) if extents else 0 for s in target.subscripts)
        return _stand_in(target.format, target.dtype, shape)
    assert isinstance(step, Convert | Finish)
    source = tensors[step.reads[0]]
    format = step.format if isinstance(step, Convert) else step.result.format
    return _stand_in(format, source.values.dtype, source.shape)


def _stand_in(format: Format, dtype: np.dtype, shape: tuple[int, ...]) -> Stored:
    nothing = np.empty(0, index_type(*shape))
    empty = {"positions": np.zeros(1, np.int32), "coordinates": nothing}
    arrays = [*(empty[role] for role, _ in format.index_arrays), np.empty(0, dtype)]
    stand_in = Stored.from_arrays(format, shape, arrays)
    return with_index_types(stand_in) if format.declares_widths else stand_in
