"""One function's way from parallel loops to machine code. Each stage is built when first needed."""

from collections.abc import Callable, Sequence
from typing import Any

from sparsenb.backend.jit import Machine
from sparsenb.backend.native import Native, load
from sparsenb.backend.target import Target, current_target, host_target
from sparsenb.ir.core import Function
from sparsenb.lowering.blocks import to_blocks
from sparsenb.lowering.outline import outline
from sparsenb.lowering.sequential import parallel_to_for
from sparsenb.support.caching import cached_property
from sparsenb.support.decisions import Decision
from sparsenb.transforms.cleanup.simplify import simplify
from sparsenb.transforms.vector.interleave import interleave_entries
from sparsenb.transforms.vector.join_rows import join_rows
from sparsenb.transforms.vector.prefetch import prefetch_rows
from sparsenb.transforms.vector.vectorize import Hardware, vectorize

Explained = tuple[list[Function], list[Decision]]


class Stages:
    """From `lowered` on, a stage is the main function followed by its outlined loop bodies."""

    def __init__(
        self,
        parallel: Function,
        vectorization: str = "auto",
        arguments_overlap: bool = False,
        target: Target | None = None,
    ) -> None:
        self.target = target or current_target()
        self.parallel = parallel
        self.arguments_overlap = arguments_overlap
        self.vectorization = vectorization

    @cached_property
    def _outlined(self) -> Explained:
        return outline(self.parallel)

    @cached_property
    def lowered(self) -> list[Function]:
        return [simplify(parallel_to_for(f), self.arguments_overlap) for f in self._outlined[0]]

    @cached_property
    def _vectorized(self) -> Explained:
        hardware = Hardware(*(getattr(self.target, fact) for fact in Hardware._fields))
        functions, decisions = [], []
        for function in self.lowered:
            if self.vectorization == "auto":
                function, made = self._tuned(function, hardware)
                decisions += made
            function, widened = vectorize(function, self.vectorization, hardware)
            functions.append(function)
            decisions += widened
        return functions, decisions

    def _tuned(self, function: Function, hardware: Hardware) -> tuple[Function, list[Decision]]:
        """What `auto` does to loops before it puts them on lanes."""
        passes, decisions = [join_rows, prefetch_rows], []
        if hardware.vector_bits >= 512:  # older processors have too few registers
            passes.append(interleave_entries)
        for apply in passes:
            function, made = apply(function)
            decisions += made
        return simplify(function, self.arguments_overlap) if decisions else function, decisions

    @property
    def vectorized(self) -> list[Function]:
        return self._vectorized[0]

    @cached_property
    def cfg(self) -> list[Function]:
        return [to_blocks(function) for function in self.vectorized]

    @cached_property
    def machine(self) -> Machine:
        return Machine(self.cfg, self.target)

    @cached_property
    def native(self) -> Native:
        return load(self.cfg, self.machine)

    @property
    def decisions(self) -> Sequence[Decision]:
        """How each loop really runs: on threads, and on lanes."""
        return [*self._outlined[1], *self._vectorized[1]]


def compile_routine(function: Function, vectorization: str = "auto") -> Callable[..., Any]:
    """One of sparsenb's own, which must run here even when kernels are for another architecture."""
    target = current_target() if current_target().is_native else host_target()
    return Stages(function, vectorization, target=target).native.call
