"""The pipeline for index notation: plan each statement, emit each nest, apply the strategy.

Plans and compiled nests are kept, by the formats and types that they were made for.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from sparsenb.compiler.compilation import Part
from sparsenb.compiler.stages import Stages
from sparsenb.emission.nest import emit_nest
from sparsenb.emission.parameters import Layout, Parameter
from sparsenb.notation.parsing.reader import read_program
from sparsenb.notation.sizes import Sizer
from sparsenb.notation.types import TensorType
from sparsenb.planning.options import Options
from sparsenb.planning.plan import Nest, Sizes
from sparsenb.planning.reasons import explain_nest
from sparsenb.planning.statement import StatementPlan, plan_statement
from sparsenb.support.errors import SparseError, did_you_mean
from sparsenb.transforms.cleanup.simplify import simplify
from sparsenb.transforms.parallel.strategies import apply_strategy

KEPT_KERNELS, _KEPT_VARIANTS = 128, 64


@dataclass(frozen=True)
class CompiledNest:
    nest: Nest
    part: Part
    parameters: tuple[Parameter, ...]


@lru_cache(maxsize=KEPT_KERNELS)
def compiler_for(source: str, formats: tuple[tuple[str, str], ...], options: Options) -> "Compiler":
    """Kernels with the same text and options share their machine code, as when a cell is rerun."""
    return Compiler(source, dict(formats), options)


class Compiler:
    def __init__(self, source: str, formats: Mapping[str, str], options: Options) -> None:
        self.program = read_program(source, formats)
        self.formats = tuple(formats.items())
        self.options = options
        self.sizers = [Sizer(statement) for statement in self.program.statements]
        self._check_indices()
        kept = _KEPT_VARIANTS * len(self.sizers)
        self.plan = lru_cache(kept)(self._plan)
        self.compile = lru_cache(kept)(self._compile)

    def _plan(
        self, number: int, types: tuple[tuple[str, TensorType], ...], sizes: Sizes
    ) -> StatementPlan:
        statement = self.program.statements[number]
        declared = self.program.declaration(statement.target.name)
        taken = self.program.mentions
        return plan_statement(statement, dict(types), declared, sizes, self.options, taken)

    def _compile(self, number: int, nest: Nest, layouts: tuple[Layout, ...]) -> CompiledNest:
        """`layouts` follow `nest.operands`."""
        name = f"compute_{nest.name}" + (f"_{number + 1}" if len(self.sizers) > 1 else "")
        emitted = emit_nest(nest, dict(zip(nest.operands, layouts)), name, self.options.is_auto)
        sequential = simplify(emitted.function)
        parallel, chosen = apply_strategy(sequential, self.options.strategy, nest.target.is_sparse)
        decisions = [*explain_nest(nest), *emitted.decisions, *chosen]
        part = Part(sequential, parallel, Stages(parallel, self.options.vectorize), decisions, nest)
        return CompiledNest(nest, part, emitted.parameters)

    def _check_indices(self) -> None:
        known = dict.fromkeys(index.name for sizer in self.sizers for index in sizer.indices)
        for option, indices in (("order", self.options.order), ("tile", dict(self.options.tile))):
            for index in indices:
                if index not in known:
                    hint = did_you_mean(index, known) or f"Its indices are {', '.join(known)}."
                    message = f"`{option}` names `{index}`, which is not an index of the kernel."
                    raise SparseError(message, hint=hint)
