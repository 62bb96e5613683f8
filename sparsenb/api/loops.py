"""Python functions of loops, compiled."""

import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sparsenb.api.calls import checked_threads
from sparsenb.api.compilation import DrawableCompilation
from sparsenb.backend.processors import default_threads
from sparsenb.compiler.loop_nests import CallSignature, compile_loops
from sparsenb.execution.operands.loop_arguments import (
    call_on_copies,
    describe,
    fingerprint,
    needs_copy,
    overlapping,
    usable,
)
from sparsenb.planning.options import LoopOptions, whole_number
from sparsenb.pyloops.definition import Definition, define, guess_parameters
from sparsenb.support.errors import SparseError
from sparsenb.support.process import IMPORTING

if TYPE_CHECKING:
    from sparsenb.views.figure import Figure

_KEPT_VARIANTS = 64


class _Specialization(NamedTuple):
    call: Callable[..., Any]
    read: Callable[[Any], Any]


def checked_loop_options(parallel_reductions: bool, max_nested: int | None) -> LoopOptions:
    if not isinstance(parallel_reductions, bool | np.bool_):
        raise SparseError(f"`parallel_reductions` is True or False, not {parallel_reductions!r}.")
    if max_nested is not None:
        max_nested = whole_number("`max_nested`", max_nested, 0)
    return LoopOptions(bool(parallel_reductions), max_nested)


class Loops:
    """A function of `for … in range(…)` loops, compiled on first use for each set of types.

    Source text takes the names that it does not define from `namespace`.
    """

    magic = "%%loops"
    declared_types = None  # a Python function's come from its arguments

    def __init__(
        self,
        function_or_source: Callable[..., Any] | str | Definition,
        *,
        parallel_reductions: bool = False,
        max_nested: int | None = None,
        threads: int | None = None,
        namespace: Mapping[str, Any] | None = None,
    ) -> None:
        self.options = checked_loop_options(parallel_reductions, max_nested)
        self.threads = checked_threads(threads)
        self._thread_limit = self.threads or default_threads()

        given = function_or_source
        given = given.definition if isinstance(given, Loops) else given
        self.definition: Definition = (
            given if isinstance(given, Definition) else define(given, namespace)
        )
        self.source = self.definition.source.text
        self.__name__, self.__doc__ = self.definition.name, self.definition.doc
        self.__signature__ = self.definition.signature
        self._scope, self._written = self.definition.scope, self.definition.written
        by_name_only = self.definition.source.definition.args.kwonlyargs
        self._positional_count = -1 if by_name_only else len(self.definition.names)
        self._clear_caches()

    def _clear_caches(self) -> None:
        """Drops all compiled code, in which the free variables' values are constants."""
        self._outside = self._scope.snapshot()
        self._compile = functools.lru_cache(_KEPT_VARIANTS)(
            functools.partial(compile_loops, self._scope, options=self.options)
        )
        self._fast_entries: dict[Hashable, _Specialization] = {}

    def _check_free_variables(self) -> None:
        """Clears the caches if a name from outside the function has changed its value."""
        current = self._scope.snapshot()
        if not all(map(operator.is_, current, self._outside)):
            if list(map(repr, current)) != list(map(repr, self._outside)):
                self._clear_caches()
            self._outside = current

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if keywords or len(arguments) != self._positional_count:
            arguments = self.definition.bind(arguments, keywords)
        self._check_free_variables()
        shared = overlapping(arguments, self._written)
        key = (*map(fingerprint, arguments), *shared)
        if entry := self._fast_entries.get(key):
            results = entry.call(self._thread_limit, *arguments)
            if results is not NotImplemented:
                return entry.read(results)
        return self._call_general(arguments, shared, key)

    def _call_general(self, arguments: Sequence[Any], shared: set[int], key: Hashable) -> Any:
        """Checks the arguments, compiles for them if need be, and caches that under `key`."""
        signature = self._signature(arguments, shared)
        if any(needs_copy(arguments[position]) for position in shared):
            names = ", ".join(f"`{name}`" for name in signature.overlapping)
            raise SparseError(
                f"Arrays that overlap must be aligned and in native byte order: {names}."
            )
        compilation, returns = self._compile(signature)
        entry = _Specialization(compilation.parts[0].stages.native.call, returns.read)
        if all(type(a) is np.ndarray and not needs_copy(a) for a in arguments if np.ndim(a)):
            if len(self._fast_entries) >= _KEPT_VARIANTS:
                self._fast_entries.clear()
            self._fast_entries[key] = entry
        call = functools.partial(entry.call, self._thread_limit)
        results = call_on_copies(call, arguments, self._written)
        assert results is not NotImplemented
        return entry.read(results)

    def _signature(self, arguments: Sequence[Any], shared: set[int]) -> CallSignature:
        names = self.definition.names
        parameters = (describe(names[n], a, n in self._written) for n, a in enumerate(arguments))
        return CallSignature(
            tuple(parameters), tuple(names[position] for position in sorted(shared))
        )

    def ir_arguments(self, arguments: Sequence[Any]) -> list[Any]:
        """The arguments as the IR takes them."""
        return list(map(usable, arguments))

    def explain(self, /, *arguments: Any, **keywords: Any) -> DrawableCompilation:
        """What the compiler makes of these arguments, or of f64 arrays and integer sizes."""
        self._check_free_variables()
        if arguments or keywords:
            bound = self.definition.bind(arguments, keywords)
            signature = self._signature(bound, overlapping(bound, self._written))
        else:
            signature = CallSignature(tuple(guess_parameters(self._scope)))
        return DrawableCompilation.of(self._compile(signature)[0])

    def explore(self, /, *arguments: Any, **keywords: Any) -> Any:
        """The explorer widget. It runs on copies of the arguments, if there are any."""
        with IMPORTING:
            from sparsenb.explorer.opening import explore_loops  # views load only when wanted

        given = self.definition.bind(arguments, keywords) if arguments or keywords else None
        return explore_loops(self, given)

    def timeline(self, /, *arguments: Any, **keywords: Any) -> Figure:
        """Runs a few times on copies of the arguments, and draws what each thread did."""
        with IMPORTING:
            from sparsenb.explorer.opening import loops_timeline

        return loops_timeline(self, self.definition.bind(arguments, keywords))

    def replace(self, **changes: Any) -> Loops:
        """The same function with some options changed."""
        return Loops(self, **(self._keywords() | changes))

    def _keywords(self) -> dict[str, Any]:
        return vars(self.options) | {"threads": self.threads}

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Loops, **self._keywords()), (self.definition,)

    def __repr__(self) -> str:
        return f"<Loops {self.__name__}{self.__signature__}>"


def loops(
    function_or_source: Callable[..., Any] | str | None = None,
    *,
    parallel_reductions: bool = False,
    max_nested: int | None = None,
    threads: int | None = None,
) -> Any:
    """A `Loops` for a function of `for … in range(…)` loops, or without one, a decorator.

    Loops whose iterations are independent run on threads and vector lanes. `parallel_reductions`
    adds those that carry sums and the like, whose rounding may then change. `max_nested` caps how
    many parallel loops nest. `threads` has the same default as a kernel's.
    """
    compile = functools.partial(
        Loops, parallel_reductions=parallel_reductions, max_nested=max_nested, threads=threads
    )
    return compile if function_or_source is None else compile(function_or_source)
