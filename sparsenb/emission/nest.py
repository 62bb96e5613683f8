"""A planned nest as one function of sequential loops."""

from collections.abc import Mapping

from sparsenb.emission.checks import check_lengths
from sparsenb.emission.dense_results import emit_in_place
from sparsenb.emission.levels import Levels
from sparsenb.emission.loops import LoopEmitter
from sparsenb.emission.parameters import Layout, Parameter, Parameters
from sparsenb.emission.rows import keep_rows
from sparsenb.emission.scans import accumulate
from sparsenb.emission.workspace import Workspace
from sparsenb.ir.builder import Builder
from sparsenb.ir.core import Function, Origin
from sparsenb.planning.lattice import LatticeTooLarge
from sparsenb.planning.plan import Nest
from sparsenb.support.decisions import Decision
from sparsenb.support.process import IMPORTING
from sparsenb.support.records import record


@record
class Emitted:
    function: Function
    parameters: tuple[Parameter, ...]
    decisions: tuple[Decision, ...]


def emit_nest(nest: Nest, layouts: Mapping[str, Layout], name: str, guarded: bool) -> Emitted:
    """Emits a nest.

    Merges follow their lattices, unless they are `guarded` or those are too large.
    """
    if guarded:
        why = "it compiles faster than a loop for each lattice point, and skips ahead in a product"
        return _emit(nest, layouts, name, why)
    try:
        return _emit(nest, layouts, name, None)
    except LatticeTooLarge:
        return _emit(nest, layouts, name, "the lattice has too many cases to write each one out")


def _emit(nest: Nest, layouts: Mapping[str, Layout], name: str, why_guarded: str | None) -> Emitted:
    builder = Builder(name)
    builder.origin = Origin(nest.target.span)
    parameters = Parameters(builder, nest, layouts)
    for operand, arrays in parameters.arrays.items():
        if arrays.checked:
            check_lengths(builder, parameters, nest.operands[operand])
    loops = LoopEmitter(Levels(builder, parameters, nest), guarded=why_guarded is not None)
    for where in nest.rows:
        keep_rows(loops, where)
    if nest.assembly.mode in ("dense", "pattern"):
        results = emit_in_place(loops, nest)
        if nest.scan:
            accumulate(builder, results[-1], nest.target, nest.scan)
        function = builder.finish(*results)
    else:
        with IMPORTING:  # a dense result needs neither
            from sparsenb.emission.sparse_results import Assembler
            from sparsenb.emission.top import TopAssembler

        workspace = Workspace.of(loops, nest.body, nest.assembly)
        assembler = TopAssembler if nest.assembly.keeps else Assembler
        function = builder.finish(*assembler(loops, nest, workspace).emit())
    why = why_guarded or "a subscript passes over coordinates, or runs backwards"
    merges = (op.label for op in function.walk() if op.label and op.name == "merge")
    reason = f"One guarded loop does the whole merge, because {why}."
    decisions = (Decision("merge", label, "guarded", reason) for label in merges)
    return Emitted(function, tuple(parameters.values), tuple(decisions))
