"""Kernels in index notation."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sparsenb.api.calls import checked_threads, dispatcher_for, stored_inputs
from sparsenb.api.compilation import DrawableCompilation
from sparsenb.api.results import check_out, fill_out
from sparsenb.backend.processors import default_threads
from sparsenb.compiler.kernels import compiler_for
from sparsenb.notation.parser import SOFT_CALLS
from sparsenb.notation.program import Program
from sparsenb.planning.options import read_options
from sparsenb.storage.spelling import FORMAT_NAMES, fill_option
from sparsenb.support.errors import SparseError
from sparsenb.support.process import IMPORTING

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

    from sparsenb.views.figure import Figure


class Kernel:
    """Statements in index notation, compiled on first use for each set of formats and types.

    Call it with its inputs by name. It returns the result, or a named tuple if it assigns several.

    `source` holds statements such as `y(i) = A(i,j) * x(j)`, and `formats` maps names to formats
    such as "csr". `strategy` and `vectorize` choose which loops run on threads and on vector lanes.
    `order` lists indices from the outermost loop in, and `tile` maps indices to tile sizes.
    `threads` defaults to the number of CPUs that the process may use.
    """

    def __init__(
        self,
        source: str,
        *,
        formats: Mapping[str, str] | None = None,
        strategy: str | int = "auto",
        vectorize: str = "auto",
        order: Sequence[str] | None = None,
        tile: Mapping[str, int] | None = None,
        threads: int | None = None,
    ) -> None:
        if not isinstance(source, str):
            raise SparseError(f"A kernel's source is a string, not {type(source).__name__}.")
        self.source = source
        self.formats = _checked_formats(formats)
        self.options = read_options(strategy, vectorize, order, tile)
        self.threads = checked_threads(threads)
        self.compiler = compiler_for(source, tuple(self.formats.items()), self.options)
        self._dispatcher = dispatcher_for(self.compiler, self.threads or default_threads())

    @property
    def program(self) -> Program:
        return self.compiler.program

    def __call__(self, /, *positional: Any, **inputs: Any) -> Any:
        """Takes the inputs by name, and `out=` to fill a dense array of the caller's."""
        if positional:
            example = ", ".join(f"{name}=…" for name in self.program.inputs)
            raise SparseError(f"A kernel takes its inputs by name: `kernel({example})`.")
        for entry in self._dispatcher.fast_entries:
            if (result := entry(inputs)) is not NotImplemented:
                return result
        if (meant := self.given(inputs)) is not self:
            return meant(**inputs)
        if "out" not in inputs:
            return self._dispatcher.run(inputs)
        if (out := inputs.pop("out")) is None:
            return self(**inputs)
        check_out(self.program, out, inputs)
        return fill_out(out, self(**inputs))

    def explain(self, /, **inputs: Any) -> DrawableCompilation:
        """What the compiler makes of these inputs, or of the declared formats. Nothing runs."""
        with IMPORTING:
            from sparsenb.execution.explaining import explain  # a call needs no printers

        return DrawableCompilation.of(explain(self.given(inputs).compiler, stored_inputs(inputs)))

    def explore(self, /, **inputs: Any) -> Any:
        """The explorer widget, on these inputs or else on sample data."""
        with IMPORTING:
            from sparsenb.explorer.opening import explore_kernel  # views load only when wanted

        is_sample = self.program.inputs and not inputs
        return explore_kernel(self.given(inputs), None if is_sample else stored_inputs(inputs))

    def timeline(self, /, **inputs: Any) -> Figure:
        """Runs the kernel a few times, and draws what each thread did in the fastest call."""
        with IMPORTING:
            from sparsenb.explorer.opening import kernel_timeline

        return kernel_timeline(self.given(inputs), stored_inputs(inputs))

    def operator(self, name: str, /, **inputs: Any) -> LinearOperator:
        """A SciPy `LinearOperator` in the input `name`. The others are copied and checked once.

        If they do not fix the shape of `name`, pass an array of that shape for it too.
        """
        with IMPORTING:
            from sparsenb.api.linear_operator import linear_operator  # SciPy's solvers load slowly

        return linear_operator(self.given({**inputs, name: None}), name, inputs)

    def given(self, variables: Mapping[str, Any]) -> Kernel:
        """This kernel, with `u8(i)` read as an access and not a cast if there is an array `u8`."""
        doubtful = (self.program.calls_on_indices & SOFT_CALLS) - self.formats.keys()
        names = [name for name in doubtful if name in variables and not callable(variables[name])]
        return self.replace(formats=dict.fromkeys(names, "") | self.formats) if names else self

    def replace(self, **changes: Any) -> Kernel:
        """The same source with some options changed. A fill stays until another is named."""
        if "formats" in changes:
            changes["formats"] = _with_fills_of(self.formats, _checked_formats(changes["formats"]))
        return Kernel(self.source, **(self._keywords() | changes))

    def _keywords(self) -> dict[str, Any]:
        tile = dict(self.options.tile)
        return vars(self.options) | {"formats": self.formats, "tile": tile, "threads": self.threads}

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.source, self._keywords())

    def __repr__(self) -> str:
        return f"<Kernel {self.source.strip()!r}, strategy {self.options.strategy}>"


kernel = Kernel


def _checked_formats(formats: Any) -> dict[str, str]:
    formats = {} if formats is None else formats
    if not isinstance(formats, Mapping) or not all(isinstance(f, str) for f in formats.values()):
        raise SparseError("`formats` maps names to format strings, as in {'A': 'csr'}.")
    return {str(name): format for name, format in formats.items()}


def _with_fills_of(old: Mapping[str, str], new: dict[str, str]) -> dict[str, str]:
    """The `new` formats, with each fill that only the `old` ones name."""
    for name, text in old.items():
        if (fill := fill_option(text)) and not fill_option(new.get(name, "")):
            given = new.get(name, "")
            has_levels = any(word in given for word in ("(", *FORMAT_NAMES))
            new[name] = f"{given} {fill}" if has_levels else f"{text} {given}".strip()
    return new


def _unpickled(source: str, keywords: dict[str, Any]) -> Kernel:
    return Kernel(source, **keywords)
