"""Cuts a small part out of large inputs, for views that follow every step of a kernel.

A window is a smaller problem of its own: some coordinates of each input, numbered from 0, with
everything that the input holds at them. Nothing is masked or made up.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sparsenb.compiler.kernels import Compiler
from sparsenb.execution.binding import Variables, bind
from sparsenb.execution.operands.taking import canonical
from sparsenb.storage.stored import Stored
from sparsenb.views.samples.choosing import Chooser
from sparsenb.views.samples.cutting import Labels, part_of
from sparsenb.views.samples.shapes import Shapes, ShapeSolver

_MOST_WHOLE = {0: 1, 1: 24, 2: 12, 3: 6}  # by rank, the longest side that needs no window


@dataclass(frozen=True)
class Window:
    """`kept` has, for each input that was cut, the original coordinates along each dimension.

    `shrunk` has the new shapes of the results whose declared shapes were cut, and `unsorted` the
    inputs for which a sorted copy stands. If `moves_values`, the kernel uses a coordinate as a
    value, and that coordinate has been renumbered.
    """

    compiler: Compiler
    variables: Variables
    kept: dict[str, list[Labels]] = field(default_factory=dict)
    shrunk: Shapes = field(default_factory=dict)
    unsorted: Sequence[str] = ()
    moves_values: bool = False

    @property
    def is_cut(self) -> bool:
        return bool(self.kept or self.shrunk)


def window_of(compiler: Compiler, inputs: Mapping[str, Any]) -> Window:
    """The inputs themselves if they are small, and otherwise a part of them that has entries."""
    program = compiler.program
    variables = bind(program, inputs)
    given = variables.stored
    stored = variables.stored = {name: canonical(name, s) for name, s in given.items()}
    unsorted = [name for name in stored if _was_sorted(given[name], stored[name])]
    shapes = {name: operand.shape for name, operand in stored.items()}
    declared = [d.shape for d in program.declarations.values() if d.shape]
    if all(max(s, default=0) <= _MOST_WHOLE.get(len(s), 4) for s in (*shapes.values(), *declared)):
        return Window(compiler, variables, unsorted=unsorted)
    # The solver takes block sizes from declarations, and these operands may have had none.
    formats = {n: replace(program.declaration(n), format=s.format) for n, s in stored.items()}
    whole = replace(program, declarations=program.declarations | formats)
    solver = ShapeSolver(whole, shapes, variables.integers)
    sparse = {n: s for n, s in stored.items() if s.format.is_sparse and s.values.size}
    for may_move in (False, True):
        chooser = Chooser(solver, sparse, may_move)
        kept = {n: chooser.labels(n) for n in stored if solver.shape(solver.first[n]) != shapes[n]}
        variables.stored = stored | {name: part_of(stored[name], kept[name]) for name in kept}
        if all(variables.stored[name].values.size for name in sparse):
            break
    results = {name: solver.shape(solver.seen[-1][name]) for name in program.results}
    shrunk = {n: s for n, s in results.items() if program.declaration(n).shape not in (None, s)}
    smaller = _resized(compiler, shrunk)
    return Window(smaller, variables, kept, shrunk, unsorted, chooser.moves_values)


def _was_sorted(given: Stored, stored: Stored) -> bool:
    """Arrays that were in order are kept, and any others are copied."""
    return bool(stored.values.size) and not np.may_share_memory(given.values, stored.values)


def _resized(compiler: Compiler, shapes: Shapes) -> Compiler:
    """The same plans and code, with other declared shapes."""
    program, smaller = compiler.program, copy.copy(compiler)
    declarations = {n: replace(program.declaration(n), shape=s) for n, s in shapes.items()}
    smaller.program = replace(program, declarations=program.declarations | declarations)
    return smaller
