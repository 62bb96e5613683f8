"""Compiles a program without running it. Empty tensors stand in for what it would compute."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sparsenb.compiler.compilation import Compilation, Part
from sparsenb.compiler.kernels import Compiler
from sparsenb.compiler.linalg.differences import sparsifier_notes
from sparsenb.compiler.linalg.printer import print_linalg
from sparsenb.execution.binding import Variables, bind
from sparsenb.execution.preparation import layouts_of, prepare
from sparsenb.ir.mlir.printer import print_mlir
from sparsenb.notation.program import Program
from sparsenb.planning.plan import Conversion
from sparsenb.storage.formats import Format, dense_format
from sparsenb.storage.levels import index_type
from sparsenb.storage.stored import Stored, with_index_types


def explain(compiler: Compiler, inputs: Mapping[str, Any]) -> Compilation:
    program = compiler.program
    variables = bind(program, inputs) if inputs else _declared(program)
    plans, parts, extents, notes = [], list[Part](), [], []
    for number, statement in enumerate(program.statements):
        prepared = prepare(compiler, number, variables, sized=bool(inputs))
        stored, result = dict(variables.stored), prepared.plan.result
        shape = tuple(prepared.extents.get(index, 0) for index in result.indices)
        first_part = len(parts)
        for step in prepared.plan.steps:
            if isinstance(step, Conversion):
                source = stored[step.source]
                stored[step.name] = _stand_in(step.format, source.values.dtype, source.shape)
                continue
            parts.append(compiler.compile(number, step, layouts_of(step, stored)).part)
            extents.append(prepared.extents)
            stored[step.name] = _stand_in(step.target.format, step.target.dtype, shape)
        variables.stored[statement.target.name] = _stand_in(result.format, result.dtype, shape)
        variables.weak.discard(statement.target.name)
        plans.append(prepared.plan)
        notes += sparsifier_notes(prepared.plan, parts[first_part:], compiler.options)
    first_stages = {
        "linalg": lambda: print_linalg(program, plans),
        "scf": lambda: print_mlir([part.sequential for part in parts]),
    }
    return Compilation(
        program.source, parts, first_stages, plans, compiler.options, extents, lambda: notes
    )


def _declared(program: Program) -> Variables:
    """Each input in its declared format and type, or else dense f64."""
    variables = Variables()
    for name in program.inputs:
        declared, rank = program.declaration(name), program.rank(name)
        dtype = declared.dtype or np.dtype(int if declared.is_integer else float)
        format = declared.format or dense_format(rank)
        variables.stored[name] = _stand_in(format, dtype, declared.shape or (0,) * rank)
        if not rank and declared.dtype is None:
            variables.weak.add(name)
    return variables


def _stand_in(format: Format, dtype: np.dtype, shape: tuple[int, ...]) -> Stored:
    nothing = np.empty(0, index_type(*shape))
    empty = {"positions": np.zeros(1, np.int32), "coordinates": nothing}
    arrays = [*(empty[role] for role, _ in format.index_arrays), np.empty(0, dtype)]
    stand_in = Stored.from_arrays(format, shape, arrays)
    return with_index_types(stand_in) if format.declares_widths else stand_in
