"""MLIR functions of affine or scf loops, compiled."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sparsenb.api.calls import checked_threads
from sparsenb.api.compilation import DrawableCompilation
from sparsenb.api.loops import checked_loop_options
from sparsenb.api.results import public
from sparsenb.api.tensor import unwrapped
from sparsenb.backend.processors import default_threads
from sparsenb.compiler.compilation import Compilation
from sparsenb.compiler.loop_nests import compile_function
from sparsenb.compiler.pipeline import Settings
from sparsenb.execution.operands.loop_arguments import (
    call_on_copies,
    fingerprint,
    is_large,
    memref_type,
    needs_copy,
    overlapping,
)
from sparsenb.execution.operands.mlir_arguments import pieces_of, taken
from sparsenb.importer.loops.translate import Piece, declared_pieces, translate
from sparsenb.importer.loops.translator import own_name
from sparsenb.importer.tree import MlirFunction, MlirType, ShapedType
from sparsenb.planning.options import read_options
from sparsenb.pyloops.errors import CallError
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError
from sparsenb.support.process import IMPORTING

if TYPE_CHECKING:
    from sparsenb.views.figure import Figure

_KEPT_VARIANTS = 64


class Interface(NamedTuple):
    """The parameters' names, and the positions of the memrefs that are changed in place."""

    names: list[str]
    written: list[int]


class MlirLoops:
    """A `func.func` of loops. It is compiled on first use, for each layout of its arrays."""

    def __init__(
        self,
        function: MlirFunction,
        functions: Mapping[str, MlirFunction],
        *,
        parallel_reductions: bool = False,
        max_nested: int | None = None,
        threads: int | None = None,
        vectorize: str = "auto",
    ) -> None:
        self.options = checked_loop_options(parallel_reductions, max_nested)
        self.threads = checked_threads(threads)
        self.vectorize = read_options(vectorize=vectorize).vectorize
        self.function, self.functions = function, functions
        self.source, self.__name__ = function.span.source, function.name
        self.magic = f"%%mlir --function {function.name}"
        self._pieces = declared_pieces(function)
        self._translation = translate(function, functions, self._pieces)
        self._written_pieces = self._translation.written
        self._written = {self._pieces[number].position for number in self._written_pieces}
        types = function.type.inputs
        self.definition = Interface(
            [own_name(value, "arg") for value in function.blocks[0].arguments],
            [n for n in sorted(self._written) if _kind(types[n]) == "memref"],
        )
        self.declared_types = dict(zip(self.definition.names, map(str, types)))
        self._has_tensors = "tensor" in map(_kind, types)
        self._sized = [n for n, type in enumerate(types) if _has_a_fixed_size(type)]
        self._fast_entries: dict[Hashable, Callable[..., Any]] = {}
        self._compile = functools.lru_cache(_KEPT_VARIANTS)(self._compiled)

    @property
    def __signature__(self) -> Signature:
        """Its parameters are positional, since a name in MLIR need not be one in Python."""
        positions = range(len(self.definition.names))
        return Signature([Parameter(f"arg{n}", Parameter.POSITIONAL_ONLY) for n in positions])

    def __call__(self, /, *arguments: Any) -> Any:
        threads, key = self.threads or default_threads(), self._key(arguments)
        entry = self._fast_entries.get(key)
        if entry and (returned := entry(threads, *arguments)) is not NotImplemented:
            return self._results(arguments, returned)
        given = self._taken(arguments, threads)
        pieces = [piece for argument in given for piece in pieces_of(argument)]
        entry = self._compile_for(pieces).parts[0].stages.native.call
        if key and all(map(_is_passed_as_it_is, arguments, pieces)):
            if len(self._fast_entries) >= _KEPT_VARIANTS:
                self._fast_entries.clear()
            self._fast_entries[key] = entry
        returned = call_on_copies(functools.partial(entry, threads), pieces, self._written_pieces)
        assert returned is not NotImplemented
        return self._results(given, returned)

    def _key(self, arguments: Sequence[Any]) -> Hashable:
        """What decides the machine code for a call on memrefs and numbers, or else None."""
        if self._has_tensors or len(arguments) != len(self._pieces):
            return None
        shapes = (getattr(arguments[position], "shape", None) for position in self._sized)
        shared = overlapping(arguments, self._written_pieces)
        return *map(fingerprint, arguments), *shapes, *shared

    def _results(self, given: Sequence[Any], returned: Any) -> Any:
        made = returned if isinstance(returned, tuple) else (returned,)
        declared = zip(self._translation.results, self.function.type.results)
        results = tuple(
            _result(_kept(given[number], type) if is_argument else made[number], type)
            for (number, is_argument), type in declared
        )
        return results if results[1:] else results[0] if results else None

    def ir_arguments(self, arguments: Sequence[Any]) -> list[Any]:
        """The arguments as the IR takes them: a sparse tensor is its arrays and its sizes."""
        return [piece for argument in self._taken(arguments, 1) for piece in pieces_of(argument)]

    def _taken(self, arguments: Sequence[Any], threads: int) -> list[Any]:
        names, types = self.definition.names, self.function.type.inputs
        if len(arguments) != len(names):
            called = f"`{self.__name__}({', '.join(names)})`"
            raise CallError(f"{called} takes {len(names)} arguments, not {len(arguments)}.")
        values = map(unwrapped, arguments)
        return [
            taken(name, value, type, position in self._written, threads)
            for position, (name, value, type) in enumerate(zip(names, values, types))
        ]

    def _compile_for(self, values: Sequence[Any]) -> Compilation:
        shared = sorted(overlapping(values, self._written_pieces))
        if any(needs_copy(values[number]) for number in shared):
            raise SparseError("Arrays that overlap must be aligned and in native byte order.")
        large = [number for number, value in enumerate(values) if is_large(value)]
        return self._compile(tuple(map(_typed, self._pieces, values)), (*large,), (*shared,))

    def _compiled(
        self, pieces: Sequence[Piece], large: Sequence[int], shared: Sequence[int]
    ) -> Compilation:
        function = translate(self.function, self.functions, pieces).function
        settings = Settings(
            "mlir",
            self.vectorize,
            loop_options=self.options,
            large={function.arguments[number].name for number in large},
            overlapping=[function.arguments[number].name for number in shared],
        )
        return compile_function(self.source, function, settings)

    def explain(self, /, *arguments: Any) -> DrawableCompilation:
        """What the compiler makes of these arguments, or of the declared types."""
        if arguments:
            return DrawableCompilation.of(self._compile_for(self.ir_arguments(arguments)))
        return DrawableCompilation.of(self._compile(tuple(self._pieces), (), ()))

    def explore(self, /, *arguments: Any) -> Any:
        """The explorer widget. It runs on copies of the arguments, if there are any."""
        with IMPORTING:
            from sparsenb.explorer.opening import explore_loops  # views load only when wanted

        return explore_loops(self, list(map(unwrapped, arguments)) or None)

    def timeline(self, /, *arguments: Any) -> Figure:
        """Runs a few times on copies of the arguments, and draws what each thread did."""
        with IMPORTING:
            from sparsenb.explorer.opening import loops_timeline

        return loops_timeline(self, list(map(unwrapped, arguments)))

    def replace(self, **changes: Any) -> MlirLoops:
        """The same function with some options changed."""
        options: dict[str, Any] = {"threads": self.threads, "vectorize": self.vectorize}
        return MlirLoops(self.function, self.functions, **(vars(self.options) | options | changes))


def _kind(type: MlirType) -> str:
    return type.kind if isinstance(type, ShapedType) else "number"


def _has_a_fixed_size(type: MlirType) -> bool:
    return isinstance(type, ShapedType) and type.shape.count(None) < type.rank


def _is_passed_as_it_is(argument: Any, piece: Any) -> bool:
    """Whether machine code can take an argument directly. It checks a number for itself."""
    if isinstance(piece, np.ndarray):
        return piece is argument and not needs_copy(piece)
    return not isinstance(argument, np.ndarray)


def _typed(piece: Piece, value: Any) -> Piece:
    """The piece with an array's own layout, and a level array's own type of index."""
    return piece._replace(type=memref_type(value)) if isinstance(value, np.ndarray) else piece


def _kept(argument: Any, type: MlirType) -> Any:
    """An argument that is returned. A tensor is a value, so it shares nothing with the caller's."""
    if isinstance(argument, Stored):
        return Stored.from_arrays(argument.format, argument.shape, map(np.copy, argument.arrays))
    return argument if _kind(type) == "memref" else argument.copy()


def _result(value: Any, type: MlirType) -> Any:
    if isinstance(value, Stored):
        return public(value)
    if not isinstance(type, ShapedType):
        return type.dtype().type(value)
    if type.kind == "memref":
        return value if type.rank else value.reshape(())
    return value if type.rank else value.reshape(())[()]
