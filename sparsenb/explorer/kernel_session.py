"""A kernel in index notation, with its inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sparsenb.backend.processors import default_threads
from sparsenb.driver.compilation import Part
from sparsenb.driver.compiler import CompiledNest
from sparsenb.driver.operands.taking import canonical, take
from sparsenb.driver.running.binding import bind
from sparsenb.driver.running.execution import natively, run
from sparsenb.driver.samples.inputs import sample_inputs
from sparsenb.explorer.operands import Operands, format_menu
from sparsenb.explorer.session import Choice, Session
from sparsenb.explorer.snapshot import snapshot
from sparsenb.notation.program import Declaration
from sparsenb.planning.options import STRATEGIES, VECTORIZATIONS
from sparsenb.storage.spelling import format_name
from sparsenb.storage.stored import Stored
from sparsenb.support.caching import cached_property
from sparsenb.support.promotion import dtype_name
from sparsenb.views.header import describe
from sparsenb.views.scene import Scene

SAMPLE_REMARK = "This uses sample data, and assigns nothing."


def kernel_session(
    kernel: Any, inputs: Mapping[str, Any] | None, remarks: tuple[str, ...] = ()
) -> "KernelSession":
    """With None for inputs, it takes sample data."""
    if inputs is None:
        return KernelSession(kernel, Operands(sample_inputs(kernel.program)), (SAMPLE_REMARK,))
    kept, shared = snapshot(inputs)
    return KernelSession(kernel, Operands(kept), (*remarks, *shared))


@dataclass(eq=False)
class KernelSession(Session):
    """`kernel` is the public `Kernel`, so that what is timed is what users call."""

    kernel: Any
    data: Operands
    remarks: tuple[str, ...] = ()

    views = ("Loops", "Lattice", "Reduce", "Compare", "Step", "Storage", "Code")
    baseline = "none"
    can_run = True

    @cached_property
    def inputs(self) -> dict[str, Any]:
        return self.data.declared(self.kernel.program)

    @cached_property
    def stored(self) -> dict[str, Stored]:
        return bind(self.kernel.program, self.inputs).stored

    @cached_property
    def scene(self) -> Scene:
        shapes = {name: stored.shape for name, stored in self.stored.items()}
        return Scene(self.kernel.explain(**self.inputs), shapes)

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
                choice(f"format {name}", name, format_menu(stored), format_name(stored.format))
                for name, stored in self.stored.items()
                if stored.shape
            ),
            choice("threads", "threads", threads, self.threads),
        ]

    def choose(self, name: str, value: Any) -> "KernelSession":
        if name.startswith("format "):
            name, value = "formats", self.kernel.formats | {name.removeprefix("format "): value}
        return replace(self, kernel=self.kernel.replace(**{name: value}))

    def variants(self) -> dict[str, Session]:
        return {name: self.choose("strategy", name) for name in STRATEGIES}

    def reference(self) -> "KernelSession":
        plain = self.kernel.replace(strategy="none", vectorize="none", order=None, tile=None)
        return replace(self, kernel=plain)

    def cell(self) -> str:
        options = self.kernel.options
        given = {
            "strategy": options.strategy != "auto" and options.strategy,
            "vectorize": options.vectorize != "auto" and options.vectorize,
            "order": ",".join(options.order),
            "tile": ",".join(f"{index}={size}" for index, size in options.tile),
            "threads": self.threads != default_threads() and self.threads,
        }
        words = [f"--{name} {value}" for name, value in given.items() if value]
        alike: dict[str, list[str]] = {}
        for name, declaration in self.kernel.program.declarations.items():
            alike.setdefault(_spelled(declaration), []).append(name)
        declarations = [f"{', '.join(names)}: {spelled}" for spelled, names in alike.items()]
        return "\n".join([" ".join(["%%sparse", *words]), *declarations])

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

        try:
            run(self.kernel.compiler, bind(self.kernel.program, self.inputs), 1, until_part)
        except _Reached as reached:
            return reached.args[0]
        return None


def _spelled(declared: Declaration) -> str:
    words = (
        declared.is_integer and "int",
        declared.format and format_name(declared.format),
        declared.shape and "x".join(map(str, declared.shape)),
        declared.dtype is not None and dtype_name(declared.dtype),
    )
    return " ".join(word for word in words if isinstance(word, str))


class _Reached(Exception):
    """Carries a nest's arguments out of the run."""
