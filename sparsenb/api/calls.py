"""Calls a compiled program: by the general path, or by a replay of an earlier call."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

from sparsenb.api.results import named_results
from sparsenb.api.tensor import Tensor
from sparsenb.backend.records import MAX_THREADS
from sparsenb.compiler.kernels import KEPT_KERNELS, Compiler
from sparsenb.execution.binding import bind
from sparsenb.execution.execution import Done, run
from sparsenb.execution.operands.converting import export
from sparsenb.execution.replay import Replay, can_replay, write_replay
from sparsenb.execution.replay_inputs import Inputs
from sparsenb.planning.options import whole_number
from sparsenb.storage.memory import explaining_memory_errors
from sparsenb.storage.stored import Stored

_KEPT_REPLAYS = 4


@lru_cache(maxsize=KEPT_KERNELS)
def caller_for(compiler: Compiler, threads: int) -> "Caller":
    """A kernel that is made anew for every call, as in a magic, still finds its replays."""
    return Caller(compiler, threads)


class Caller:
    def __init__(self, compiler: Compiler, threads: int) -> None:
        self.compiler = compiler
        self.threads = threads
        self.replays: tuple[Replay, ...] = ()
        self.last_route: object = None
        self.repeats = 0

    @explaining_memory_errors
    def run(self, inputs: dict[str, Any]) -> Any:
        """The general path. When two calls in a row take it alike, the rest get a replay."""
        program, history = self.compiler.program, list[Done]()
        variables = bind(program, stored_inputs(inputs), self.threads)
        given = Inputs(inputs, dict(variables.stored), variables)
        results = run(self.compiler, variables, self.threads, history=history)
        pack = partial(named_results, program.results)
        if self._is_habit(history, inputs) and can_replay(history):
            replay = write_replay(self.compiler, history, given, self.threads, public, pack)
            self.replays = (replay, *self.replays[: _KEPT_REPLAYS - 1])
        values = [public(stored) for stored in results.values()]
        return values[0] if len(values) == 1 else pack(values)

    def _is_habit(self, history: list[Done], inputs: dict[str, Any]) -> bool:
        """True on the first repeat, the second, the fourth: a replay may keep missing."""
        route = [id(nest) for done in history for nest in done.nests], *map(type, inputs.values())
        self.repeats = self.repeats + 1 if route == self.last_route else 0
        self.last_route = route
        return self.repeats.bit_count() == 1


def stored_inputs(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: v.stored if isinstance(v, Tensor) else v for name, v in inputs.items()}


def public(stored: Stored) -> Any:
    """A result as NumPy, SciPy or `Tensor` holds it."""
    exported = export(stored)
    return Tensor.wrap(exported) if isinstance(exported, Stored) else exported


def checked_threads(threads: int | None) -> int | None:
    return None if threads is None else whole_number("`threads`", threads, 1, MAX_THREADS)
