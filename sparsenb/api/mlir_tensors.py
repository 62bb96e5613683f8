"""An MLIR function on tensors, as a kernel that takes positional arguments."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from sparsenb.api.calls import stored_inputs
from sparsenb.api.compilation import DrawableCompilation
from sparsenb.api.kernel import Kernel
from sparsenb.api.tensor import unwrapped
from sparsenb.execution.explaining import explain
from sparsenb.execution.operands.taking import canonical, take
from sparsenb.importer.tensors.draft import NamedTensor
from sparsenb.importer.tensors.translate import translate
from sparsenb.importer.tree import MlirFunction
from sparsenb.notation.program import Declaration
from sparsenb.notation.types import astype
from sparsenb.pyloops.errors import CallError
from sparsenb.support.errors import SparseError
from sparsenb.support.process import IMPORTING

_KEPT_SHAPES = 64

type Shapes = tuple[tuple[int, ...], ...]


class MlirKernel:
    """Checks a call as MLIR's types demand, and hands it to the kernel that the function became."""

    def __init__(
        self, function: MlirFunction, functions: Mapping[str, MlirFunction], **options: Any
    ) -> None:
        self.function = function
        self.text = text = translate(function, functions)
        self.source = text.source
        self.kernel = self._citing_mlir(Kernel, text.source, **options)
        inputs = text.inputs.items()
        self._passed = {name: each for name, each in inputs if each.position is not None}
        self._constants = {name: each.data for name, each in inputs if each.data is not None}
        self._order = [self.kernel.program.results.index(name) for name in text.results]
        self._sizing = text.sizing_arguments()
        self._sizes = lru_cache(_KEPT_SHAPES)(self._checked_sizes)

    def __call__(self, /, *arguments: Any) -> Any:
        returned = self._citing_mlir(self.kernel, **self.inputs(arguments))
        if len(self.kernel.program.results) == 1:
            return returned
        results = tuple(returned[number] for number in self._order)
        return results if results[1:] else results[0]

    def _citing_mlir[T](self, call: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T:
        """Makes a call of the kernel's. An error cites the MLIR, and not the generated source."""
        try:
            return call(*arguments, **keywords)
        except SparseError as error:
            if not error.span or error.span.source != self.source:
                raise
            origin = self.text.origin(error.span) or self.function.span
            raise type(error)(error.message, origin, error.hint) from None

    def inputs(self, arguments: Sequence[Any]) -> dict[str, Any]:
        """The kernel's inputs for a call with these arguments."""
        declared = self.text.arguments
        if len(arguments) != len(declared):
            called = f"`{self.function.name}({', '.join(each.hint for each in declared)})`"
            raise CallError(f"{called} takes {len(declared)} arguments, not {len(arguments)}.")
        arguments = list(map(_signless, declared, arguments))
        scalars = tuple(_scalar(each, arguments[each.position or 0]) for each in self._sizing)
        inputs = {name: arguments[each.position or 0] for name, each in self._passed.items()}
        return inputs | self._sizes(tuple(map(_shape, declared, arguments)), scalars)

    def _checked_sizes(self, shapes: Shapes, scalars: tuple[Hashable, ...]) -> dict[str, Any]:
        """Checks the arguments' shapes, and returns the inputs that the caller does not give."""
        types = self.function.type.inputs
        for tensor, shape, type, value in zip(
            self.text.arguments, shapes, types, self.function.blocks[0].arguments
        ):
            fixed = [size.number for size in tensor.shape]
            if len(shape) != len(fixed) or any(n not in (None, m) for n, m in zip(fixed, shape)):
                actual = f"has shape {tuple(shape)}" if shape else "is a scalar"
                raise SparseError(f"`%{tensor.hint}` {actual}, but is `{type}`.", value.span)
        return self._constants | self.text.integers(shapes, dict(zip(self._sizing, scalars)))

    def explain(self, /, *arguments: Any) -> DrawableCompilation:
        if arguments:
            return self._citing_mlir(self.kernel.explain, **self.inputs(arguments))
        starts = [name for name in self.kernel.program.updated if name in self._passed]
        return DrawableCompilation.of(explain(self.kernel.compiler, {}, starts))

    def explore(self, /, *arguments: Any) -> Any:
        with IMPORTING:  # views load only when wanted
            from sparsenb.explorer.kernel_session import kernel_session
            from sparsenb.explorer.opening import explorer_for
            from sparsenb.samples.mlir_arguments import sample_arguments

        remark = f"This is `@{self.function.name}` in index notation"
        if not arguments and self.text.arguments:
            arguments, remark = sample_arguments(self.text), f"{remark}, on sample data"
        inputs = stored_inputs(self.inputs(arguments))
        return explorer_for(kernel_session(self.kernel, inputs, (f"{remark}.",)))

    def timeline(self, /, *arguments: Any) -> Any:
        return self._citing_mlir(self.kernel.timeline, **self.inputs(arguments))


def _signless(declared: NamedTensor, value: Any) -> Any:
    """An unsigned argument as the signed integers that have the same bits."""
    if declared.dtype.kind != "i":
        return value
    bits = 8 * declared.dtype.itemsize
    if type(value) is int and 2 ** (bits - 1) <= value < 2**bits:
        return value - 2**bits
    if type(value) is int or getattr(value, "dtype", None) is declared.dtype:
        return value
    stored = take(declared.hint, unwrapped(value))
    if stored.values.dtype.kind not in "iu" or np.can_cast(stored.values.dtype, declared.dtype):
        return value
    stored = canonical(declared.hint, stored)
    values, fill = stored.values, stored.format.fill
    if not all(0 <= n.real < 2**bits for n in (values.min(initial=0), values.max(initial=0), fill)):
        return value
    format = replace(stored.format, fill=astype(fill, declared.dtype))
    return replace(stored, format=format, values=values.astype(declared.dtype))


def _shape(declared: NamedTensor, value: Any) -> tuple[int, ...]:
    shape = () if type(value) in (int, float) else getattr(value, "shape", None)
    return shape if isinstance(shape, tuple) else take(declared.hint, value).shape


def _scalar(declared: NamedTensor, value: Any) -> Hashable:
    """A scalar argument's number, or None if it is not a scalar."""
    stored = take(declared.hint, unwrapped(value), Declaration(dtype=declared.dtype))
    return None if stored.shape else stored.values.item()
