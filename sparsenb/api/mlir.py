"""MLIR's text, as compiled functions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sparsenb.api.calls import checked_threads
from sparsenb.api.compilation import DrawableCompilation
from sparsenb.api.mlir_loops import MlirLoops
from sparsenb.api.mlir_tensors import MlirKernel
from sparsenb.importer.loops.translate import has_loops
from sparsenb.importer.reading.modules import read_module
from sparsenb.planning.options import read_options
from sparsenb.support.caching import cached_property
from sparsenb.support.errors import SparseError, did_you_mean

_FOR_KERNELS = ("formats", "strategy", "vectorize", "order", "tile", "threads")
_FOR_LOOPS = ("parallel_reductions", "max_nested", "vectorize", "threads")


class UnknownFunctionError(SparseError, KeyError, AttributeError):
    """A module has no function of that name."""


class MlirModule(Mapping[str, Any]):
    """The functions of an MLIR text, by name. They are its attributes too."""

    def __init__(self, source: str, options: Mapping[str, Any]) -> None:
        self._source, self._options = source, dict(options)
        self._read = read_module(source)
        self._functions = {name: CompiledFunction(self, name) for name in self._read}
        if not self._functions:
            raise SparseError("The text has no `func.func`.")

    def __getitem__(self, name: str) -> CompiledFunction:
        if name not in self._functions:
            names = ", ".join(f"`{each}`" for each in self)
            hint = did_you_mean(str(name)[:40], self) or f"Its functions are {names}."
            raise UnknownFunctionError(f"The text has no function `{name}`.", hint=hint)
        return self._functions[name]

    def __getattr__(self, name: str) -> CompiledFunction:
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __reduce__(self) -> tuple[Any, ...]:
        return MlirModule, (self._source, self._options)

    def __repr__(self) -> str:
        return f"<MlirModule {', '.join(f'@{name}' for name in self)}>"

    def _compile(self, name: str) -> Any:
        function = self._read[name]
        if function.refusal:
            raise function.refusal
        if has_loops(function, self._read):
            return MlirLoops(function, self._read, **self._options_among(_FOR_LOOPS))
        return MlirKernel(function, self._read, **self._options_among(_FOR_KERNELS))

    def _options_among(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: value for name, value in self._options.items() if name in names}


class CompiledFunction:
    """A `func.func`. It is translated when it is first used, and only then can it be refused."""

    def __init__(self, module: MlirModule, name: str) -> None:
        self.module = module
        self.__name__ = name
        self.is_public = module._read[name].is_public

    @cached_property
    def compiled(self) -> Any:
        try:
            return self.module._compile(self.__name__)
        except SparseError as error:
            message = f"Cannot compile `@{self.__name__}`. {error.message}"
            raise type(error)(message, error.span, error.hint) from None

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if keywords:
            raise SparseError(f"`@{self.__name__}` takes its arguments by position, not by name.")
        return self.compiled(*arguments)

    def explain(self, /, *arguments: Any) -> DrawableCompilation:
        """What the compiler makes of these arguments, or of the declared types. Nothing runs."""
        return self.compiled.explain(*arguments)

    def explore(self, /, *arguments: Any) -> Any:
        """The explorer widget, on these arguments or else on sample data."""
        return self.compiled.explore(*arguments)

    def timeline(self, /, *arguments: Any) -> Any:
        """Runs the function a few times, and draws what each thread did."""
        return self.compiled.timeline(*arguments)

    def replace(self, **changes: Any) -> CompiledFunction:
        """The same function with some options changed."""
        return mlir(self.module._source, **(self.module._options | changes))[self.__name__]

    @property
    def source(self) -> str:
        """For a function on tensors, its index notation. For any other, the text."""
        return self.compiled.source

    def __reduce__(self) -> tuple[Any, ...]:
        return MlirModule.__getitem__, (self.module, self.__name__)

    def __repr__(self) -> str:
        type = self.module._read[self.__name__].type
        inputs, results = (", ".join(map(str, types)) for types in type)
        return f"<func.func @{self.__name__}({inputs}) -> ({results})>"


def mlir(text: str, **options: Any) -> MlirModule:
    """Reads MLIR, and returns a mapping from each `func.func`'s name to a compiled function.

    A function on tensors takes the options of `kernel`, and one of loops takes those of `loops`.
    """
    for name in options.keys() - {*_FOR_KERNELS, *_FOR_LOOPS}:
        hint = did_you_mean(name, _FOR_KERNELS + _FOR_LOOPS)
        raise SparseError(f"`mlir` has no option `{name}`.", hint=hint)
    checked_threads(options.get("threads"))
    read_options(**{name: options[name] for name in _FOR_KERNELS[1:-1] if name in options})
    return MlirModule(text, options)
