"""Compiles the two parts of the runtime, each once, when it is first needed."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from sparsenb.backend import cpython
from sparsenb.backend.jit import Library, compile_object
from sparsenb.backend.runtime import entry, services, workers
from sparsenb.backend.runtime.words import Module
from sparsenb.backend.target import Target, host_target
from sparsenb.support.process import USING_LLVM

ENTRY = (
    *(entry.enter, entry.accept, entry.answer, entry.box),
    *(services.poll, services.allocate, services.launch, services.begin_event),
)
POOL = (
    *(
        workers.count_chunks,
        workers.cut,
        workers.weight,
        workers.run_chunks,
        workers.merge_outcomes,
    ),
    *(workers.run_job, workers.serve, workers.publish),
)


def entry_addresses() -> Mapping[str, int]:
    with USING_LLVM:
        return _entry_library().addresses


def pool_addresses() -> Mapping[str, int]:
    with USING_LLVM:
        return _pool_library().addresses


def compile_part(functions: Sequence[Callable], target: Target) -> tuple[Module, bytes]:
    module = Module(target.architecture)
    for function in functions:
        module.define(function)
    # The first kernel waits for this, and none of it is an inner loop, so speed of compiling wins.
    return module, compile_object(module.text, target, (), effort=0)


@cache
def _entry_library() -> Library:
    cpython.check_layouts()
    return _load(ENTRY, {})


@cache
def _pool_library() -> Library:
    return _load(POOL, entry_addresses())


def _load(functions: Sequence[Callable], known: Mapping[str, int]) -> Library:
    module, code = compile_part(functions, host_target())
    imports = {name: known.get(name) or cpython.address_of(name) for name in module.imports}
    library = Library(code, imports, [f"sparsenb.{function.__name__}" for function in functions])
    cpython.make_immortal(library)
    return library
