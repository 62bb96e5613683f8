"""A program that is compiled but not run, as `explain` makes it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sparsenb.compiler.kernels import CompiledNest
from sparsenb.execution.steps import RunStep
from sparsenb.planning.program import SizedPlan
from sparsenb.storage.stored import Stored


class CompiledStep(NamedTuple):
    """A step, its nest if it has one, and an empty tensor of each type that it makes."""

    step: RunStep
    nest: CompiledNest | None
    made: Mapping[str, Stored]


class CompiledProgram(NamedTuple):
    plans: Sequence[SizedPlan]
    steps: Sequence[CompiledStep]
