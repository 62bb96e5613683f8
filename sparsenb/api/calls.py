"""Dispatches a call to a kernel's fast or general entry."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

from sparsenb.api.results import named_results, public
from sparsenb.api.tensor import unwrapped
from sparsenb.backend.records import MAX_THREADS
from sparsenb.compiler.kernels import KEPT_KERNELS, Compiler
from sparsenb.execution.binding import Variables, bind
from sparsenb.execution.executor import Execution, Executor
from sparsenb.execution.fast_entry import FastEntry, can_specialize, specialize
from sparsenb.planning.options import whole_number
from sparsenb.storage.memory import explaining_memory_errors

_KEPT_ENTRIES = 4


@lru_cache(maxsize=KEPT_KERNELS)
def dispatcher_for(compiler: Compiler, threads: int) -> Dispatcher:
    """The shared dispatcher, so a kernel that is made anew for each call is still called fast."""
    return Dispatcher(compiler, threads)


class Dispatcher:
    """An inline cache: a call tries each of the `fast_entries`, and if all miss, goes to `run`."""

    def __init__(self, compiler: Compiler, threads: int) -> None:
        self.executor = Executor(compiler)
        self.threads = threads
        self.fast_entries: tuple[FastEntry, ...] = ()
        self.last_miss: object = None
        self.repeats = 0

    def call(self, inputs: dict[str, Any]) -> Any:
        for entry in self.fast_entries:
            if (result := entry(inputs)) is not NotImplemented:
                return result
        return self.run(inputs)

    @explaining_memory_errors
    def run(self, inputs: dict[str, Any]) -> Any:
        """Calls the general entry. Two such calls in a row that are alike earn a fast entry."""
        program = self.executor.compiler.program
        execution = Execution(self.executor, self._bind(inputs), self.threads)
        results = execution.run()
        pack = partial(named_results, program.results)
        if self._is_hot(execution, inputs) and can_specialize(execution):
            entry = specialize(execution, inputs, self._bind, public, pack)
            self.fast_entries = (entry, *self.fast_entries[: _KEPT_ENTRIES - 1])
        values = [public(stored) for stored in results.values()]
        return values[0] if len(values) == 1 else pack(values)

    def _bind(self, inputs: Mapping[str, Any]) -> Variables:
        return bind(self.executor.compiler.program, stored_inputs(inputs), self.threads)

    def _is_hot(self, execution: Execution, inputs: dict[str, Any]) -> bool:
        """Whether this kind of call has now been repeated once, twice, four times and so on.

        The gaps grow because a fast entry may keep missing, and each one takes time to generate.
        """
        code = [id(nest.part.stages) for nest in execution.nests.values()]
        miss = *code, *map(type, inputs.values())
        self.repeats = self.repeats + 1 if miss == self.last_miss else 0
        self.last_miss = miss
        return self.repeats.bit_count() == 1


def checked_threads(threads: int | None) -> int | None:
    return None if threads is None else whole_number("`threads`", threads, 1, MAX_THREADS)


def stored_inputs(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs, with each `Tensor` replaced by its level arrays."""
    return {name: unwrapped(value) for name, value in inputs.items()}
