"""A kernel in index notation, with its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sparsenb.backend.processors import default_threads
from sparsenb.compiler.compilation import Part
from sparsenb.compiler.kernels import CompiledNest
from sparsenb.execution.binding import bind
from sparsenb.execution.executor import natively, run
from sparsenb.execution.operands.taking import canonical, take
from sparsenb.explorer.cell_text import cell_text
from sparsenb.explorer.operands import Operands, format_menu, layout_name
from sparsenb.explorer.session import Choice, Session, on_one_thread
from sparsenb.explorer.snapshot import snapshot
from sparsenb.planning.options import STRATEGIES, VECTORIZATIONS
from sparsenb.storage.spelling import fill_name
from sparsenb.storage.stored import Stored
from sparsenb.support.caching import cached_property
from sparsenb.views.header import describe
from sparsenb.views.samples.inputs import sample_inputs
from sparsenb.views.scene import Scene

SAMPLE_REMARK = "This uses sample data, and assigns nothing."


def kernel_session(
    kernel: Any,
    inputs: Mapping[str, Any] | None,
    remarks: tuple[str, ...] = (),
    flags: tuple[str, ...] = (),
) -> "KernelSession":
    """With None for inputs, it takes sample data."""
    if inputs is None:
        sample = Operands(sample_inputs(kernel.program))
        return KernelSession(kernel, sample, (SAMPLE_REMARK,), ("--sample", *flags))
    kept, shared = snapshot(inputs)
    return KernelSession(kernel, Operands(kept), (*remarks, *shared), flags)


@dataclass(eq=False)
class KernelSession(Session):
    """`kernel` is the public `Kernel`, so that what is timed is what users call.

    `flags` are the options of its cell that a kernel does not hold, such as `--no-run`.
    """

    kernel: Any
    data: Operands
    remarks: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    views = ("Loops", "Lattice", "Reduce", "Compare", "Step", "Storage", "Code")
    baseline = "none"
    can_run = True
    cell_caption = "For this state, run"

    @cached_property
    def inputs(self) -> dict[str, Any]:
        return self.data.declared(self.kernel.program)

    @cached_property
    def stored(self) -> dict[str, Stored]:
        return bind(self.kernel.program, self.inputs).stored

    @cached_property
    def scene(self) -> Scene:
        compilation = self.kernel.explain(**self.inputs)
        return Scene(on_one_thread(compilation) if self.threads == 1 else compilation)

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

    def choose(self, name: str, value: Any) -> "KernelSession":
        if name.startswith("format "):
            operand = name.removeprefix("format ")
            declared = self.kernel.program.declaration(operand)
            if declared.names_fill:
                value = f"{value} {fill_name(declared.format)}"
            name, value = "formats", self.kernel.formats | {operand: value}
        return replace(self, kernel=self.kernel.replace(**{name: value}))

    def variants(self) -> dict[str, Session]:
        return {name: self.choose("strategy", name) for name in STRATEGIES}

    def reference(self) -> "KernelSession":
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
        """Runs the nests before the part, whose results it may need."""

        def until_part(compiled: CompiledNest, threads: int, arguments: list[Any]) -> Sequence[Any]:
            if compiled.part is part:
                raise _Reached(arguments)
            return natively(compiled, threads, arguments)

        variables = bind(self.kernel.program, self.inputs)
        try:
            run(self.kernel.compiler, variables, self.threads, until_part)
        except _Reached as reached:
            return reached.args[0]
        return None


class _Reached(Exception):
    """Carries a nest's arguments out of the run."""
