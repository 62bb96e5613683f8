"""The session of a kernel in index notation."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sparsenb.backend.processors import default_threads
from sparsenb.compiler.compilation import Compilation, Part
from sparsenb.execution.binding import bind
from sparsenb.execution.explaining import planned
from sparsenb.execution.operands.converting import export
from sparsenb.execution.operands.taking import canonical, take
from sparsenb.explorer.cell_text import cell_text
from sparsenb.explorer.format_menu import format_menu, layout_name
from sparsenb.explorer.session import Choice, Session, snapshot
from sparsenb.notation.program import Program
from sparsenb.planning.options import STRATEGIES, VECTORIZATIONS
from sparsenb.samples.inputs import sample_inputs
from sparsenb.storage.spelling import fill_name
from sparsenb.storage.stored import Stored
from sparsenb.support.caching import cached_property
from sparsenb.support.errors import SparseError
from sparsenb.views.header import WorkLine, describe, work_lines
from sparsenb.views.running import run_until

SAMPLE_REMARK = "This uses sample data, and assigns nothing."


def kernel_session(
    kernel: Any,
    inputs: Mapping[str, Any] | None,
    remarks: tuple[str, ...] = (),
    flags: tuple[str, ...] = (),
) -> KernelSession:
    """Opens a session on copies of the inputs, or on sample data if they are None."""
    if inputs is None:
        sample = Operands(sample_inputs(kernel.program))
        return KernelSession(kernel, sample, (SAMPLE_REMARK,), ("--sample", *flags))
    kept, shared = snapshot(inputs)
    return KernelSession(kernel, Operands(kept), (*remarks, *shared), flags)


@dataclass(eq=False)
class KernelSession(Session):
    """A kernel with its inputs. `kernel` is the public `Kernel`, so users' calls are timed.

    `flags` are the options of its cell that a kernel does not hold, such as `--no-run`.
    """

    kernel: Any
    data: Operands
    remarks: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    views = ("Loops", "Plan", "Lattice", "Reduce", "Compare", "Step", "Storage", "Code")
    baseline = "none"
    can_run = True
    cell_caption = "For this state, run"

    @cached_property
    def inputs(self) -> dict[str, Any]:
        return self.data.declared(self.kernel.program)

    @cached_property
    def stored(self) -> dict[str, Stored]:
        return bind(self.kernel.program, self.inputs).stored

    def explain(self) -> Compilation:
        return self.kernel.explain(**self.inputs)

    @property
    def strategy(self) -> str:
        return self.kernel.options.strategy

    @property
    def threads(self) -> int:
        return self.kernel.threads or default_threads()

    @property
    def input_size(self) -> int:
        return sum(stored.values.size for stored in self.stored.values())

    def operands(self) -> dict[str, str]:
        return {name: describe(stored) for name, stored in self.stored.items()}

    @cached_property
    def work(self) -> list[WorkLine]:
        compilations = []
        for strategy in "auto", self.baseline:  # the named strategies all have one plan
            with suppress(SparseError):  # choosing that strategy shows why it is refused
                compiler = self.kernel.replace(strategy=strategy).compiler
                compilations.append(planned(compiler, self.inputs))
        return work_lines(*compilations)

    def choices(self) -> list[Choice]:
        def choice(name: str, label: str, values: Sequence[Any], value: Any) -> Choice:
            return Choice(name, label, {str(v): v for v in values}, value, name == "strategy")

        threads = sorted({*range(1, default_threads() + 1), self.threads})
        return [
            choice("strategy", "", STRATEGIES, self.strategy),
            choice("vectorize", "vectorize", VECTORIZATIONS, self.kernel.options.vectorize),
            *(
                choice(f"format {name}", name, format_menu(stored), layout_name(stored))
                for name, stored in self.stored.items()
                if stored.shape
            ),
            choice("threads", "threads", threads, self.threads),
        ]

    def choose(self, name: str, value: Any) -> KernelSession:
        if name.startswith("format "):
            operand = name.removeprefix("format ")
            declared = self.kernel.program.declaration(operand)
            if declared.names_fill:
                value = f"{value} {fill_name(declared.format)}"
            name, value = "formats", self.kernel.formats | {operand: value}
        return replace(self, kernel=self.kernel.replace(**{name: value}))

    def variants(self) -> dict[str, Session]:
        return {name: self.choose("strategy", name) for name in STRATEGIES}

    def reference(self) -> KernelSession:
        plain = self.kernel.replace(strategy="none", vectorize="none", order=None, tile=None)
        return replace(self, kernel=plain)

    def cell(self) -> str:
        return cell_text(self.kernel, self.flags)

    def ready(self) -> Callable[[], Any]:
        return partial(self.kernel, **self.inputs)

    def outputs(self, returned: Any) -> list[Stored]:
        values = returned if isinstance(returned, tuple) else [returned]
        taken = (take("result", getattr(value, "stored", value)) for value in values)
        return [canonical("result", stored) for stored in taken]

    def arguments(self, part: Part) -> Sequence[Any] | None:
        """The part's arguments, found by running the nests before it."""
        variables = bind(self.kernel.program, self.inputs)
        reached = run_until(
            lambda each: each is part, self.kernel.compiler, variables, self.threads
        )
        return reached[1] if reached else None


class Operands:
    """A kernel's inputs. Each is converted once for all strategies."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = dict(given)
        self._latest: dict[str, tuple[tuple[Any, ...], Any]] = {}

    def declared(self, program: Program) -> dict[str, Any]:
        """Each input in the format and type that the program declares."""
        return {name: self._converted(name, program) for name in self.given}

    def _converted(self, name: str, program: Program) -> Any:
        declared = program.declaration(name)
        is_declared = declared.format is not None or declared.dtype is not None
        if not is_declared or not program.rank(name):
            return self.given[name]
        key = declared.format, declared.dtype, declared.names_fill
        latest = self._latest.get(name)  # read once, since a job's thread may replace it
        if latest is None or latest[0] != key:
            stored = take(name, self.given[name], declared)
            # SciPy's arrays stay as they are, so that a timed call checks them like any other.
            is_borrowed = not stored.canonical
            latest = self._latest[name] = key, self.given[name] if is_borrowed else export(stored)
        return latest[1]
