"""Partial runs of a kernel: up to one of its nests, or for a bounded number of operations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from sparsenb.compiler.compilation import Part
from sparsenb.compiler.kernels import CompiledNest, Compiler
from sparsenb.execution.binding import Variables
from sparsenb.execution.executor import natively, run
from sparsenb.ir.core import Op
from sparsenb.ir.interpreter.running import Environment, Stop

MOST_OPERATIONS = 40_000  # that a view interprets


class BoundedObserver(ABC):
    """Watches the interpreter, and stops it once `budget` has been counted down past 0."""

    budget: int

    def __call__(self, op: Op, environment: Environment) -> None:
        self.budget -= 1
        if self.budget < 0:
            raise Stop
        self.observe(op, environment)

    @abstractmethod
    def observe(self, op: Op, environment: Environment) -> None: ...


def run_until(
    is_wanted: Callable[[Part], object],
    compiler: Compiler,
    variables: Variables,
    threads: int = 1,
    rehearse: bool = False,
) -> tuple[CompiledNest, list[Any]] | None:
    """Runs the nests before the first wanted one, and returns that one with its arguments.

    A nest may stop, and have the driver start again. To `rehearse` it is to pass over such tries.
    """

    def execute(compiled: CompiledNest, threads: int, arguments: list[Any]) -> Sequence[Any]:
        if is_wanted(compiled.part):
            if rehearse:
                natively(compiled, threads, arguments)
            raise _Reached(compiled, arguments)
        return natively(compiled, threads, arguments)

    try:
        run(compiler, variables, threads, execute)
    except _Reached as reached:
        return reached.args[0], reached.args[1]
    return None


class _Reached(Exception):
    """Carries a nest and its arguments out of the run."""
