"""From LLVM IR to assembly, and to machine code in this process."""

import ctypes
import itertools
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from sparsenb.backend.codegen.function import LlvmModule, write_program
from sparsenb.backend.target import Target, current_target
from sparsenb.ir.core import Function
from sparsenb.ir.opcodes import MATH
from sparsenb.support.process import USING_LLVM

# Loops arrive vectorized and tidy, so LLVM's full pipelines would mostly cost time.
_KERNEL_PASSES = ("sroa", "instruction_combine", "simplify_cfg", "loop_rotate")
_UNROLLING_PASSES = ("loop_unroll", "instruction_combine", "simplify_cfg")
KERNEL_EFFORT = 2  # of instruction selection and register allocation
_WINDOWS = sys.platform == "win32"
# A linker takes 170 KB, and keeps 10 KB for every library that it has held. So each one serves a
# batch of libraries, and goes with the last of them.
_LIBRARIES_PER_LINKER = 16
_library_numbers = itertools.count()


class Machine:
    """The functions of one kernel, main one first, as code for one target."""

    def __init__(self, functions: Sequence[Function], target: Target | None = None) -> None:
        self.target = target or current_target()
        self.program: LlvmModule = write_program(functions, self.target)
        self.llvm = self.program.text
        self._passes = _KERNEL_PASSES + (_UNROLLING_PASSES if self.program.unrolls else ())

    def assembly(self) -> str:
        with _optimized(self.llvm, self.target, self._passes, KERNEL_EFFORT) as (machine, module):
            return machine.emit_assembly(module)

    def object_code(self) -> bytes:
        return compile_object(self.llvm, self.target, self._passes, KERNEL_EFFORT)


class Library:
    """Machine code in this process, which is freed with this object."""

    def __init__(self, code: bytes, imports: Mapping[str, int], exports: Sequence[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in {**_math_library(), **imports}.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with USING_LLVM:
            number = next(_library_numbers)
            linker = _linker(batch=number // _LIBRARIES_PER_LINKER)
            tracker = builder.link(linker, f"sparsenb{number}")
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        # Not at exit, when a daemon thread may still be running the code.
        weakref.finalize(self, _unload, tracker, [linker]).atexit = False


@cache
def _math_library() -> dict[str, int]:
    """The addresses of C's mathematical functions, where the linker might find the wrong ones.

    A Windows process may hold several C runtimes, and the old `msvcrt` gives wrong answers.
    """
    if not _WINDOWS:
        return {}
    runtime = ctypes.CDLL("ucrtbase")
    stems = MATH | {"fmod", "exp2", "ldexp", "trunc"}  # LLVM itself brings in the last three
    names = [stem + suffix for stem in stems for suffix in ("", "f")]
    functions = {name: getattr(runtime, name) for name in names if hasattr(runtime, name)}
    return {name: ctypes.cast(f, ctypes.c_void_p).value or 0 for name, f in functions.items()}


def compile_object(text: str, target: Target, passes: Sequence[str], effort: int) -> bytes:
    with _optimized(text, target, passes, effort) as (machine, module):
        return machine.emit_object(module)


@contextmanager
def _optimized(
    text: str, target: Target, passes: Sequence[str], effort: int
) -> Iterator[tuple[llvm.TargetMachine, llvm.ModuleRef]]:
    # A context keeps every type and constant that it has seen, so each module gets its own.
    with USING_LLVM, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _target_machine(target, effort)
        module.triple = machine.triple
        with machine.target_data as layout:
            module.data_layout = str(layout)
        module.verify()
        _run_passes(module, machine, passes)
        yield machine, module


def _run_passes(module: llvm.ModuleRef, machine: llvm.TargetMachine, passes: Sequence[str]) -> None:
    manager = llvm.create_new_module_pass_manager()
    for name in passes:
        getattr(manager, f"add_{name}_pass")()
    with llvm.PipelineTuningOptions(2) as options, llvm.PassBuilder(machine, options) as builder:
        manager.run(module, builder)
    # llvmlite's `close` does not reach this method, and would leak the manager.
    NewPassManager._dispose(manager)
    manager.detach()


@cache
def _target_machine(target: Target, effort: int) -> llvm.TargetMachine:
    if target.is_native:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    # The linker that works on Windows may put code and constants far apart.
    model = {"codemodel": "jitdefault"} if _WINDOWS else {"codemodel": "small", "reloc": "pic"}
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, effort, **model
    )


@lru_cache(maxsize=1)
def _linker(batch: int) -> llvm.LLJIT:
    return llvm.create_lljit_compiler(use_jit_link=not _WINDOWS)


def _unload(tracker: llvm.ResourceTracker, linker: list[llvm.LLJIT]) -> None:
    with USING_LLVM:
        tracker.close()
        linker.clear()  # if this was its last user, it too is freed under the lock
