"""What the explorer asks of the thing that it explores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparsenb.compiler.compilation import Compilation, Part
from sparsenb.storage.stored import Stored
from sparsenb.support.decisions import Decision
from sparsenb.views.scene import Scene

_BULKY = 1500  # operations
_UNSHARED = "There is no other thread to share it with."


@dataclass(frozen=True)
class Choice:
    """A control. `options` maps labels to values, and `session.choose(name, value)` applies one."""

    name: str
    label: str
    options: dict[str, Any]
    value: Any
    as_buttons: bool = False


class Session(ABC):
    views: tuple[str, ...]
    baseline: str  # the variant that runs sequentially
    remarks: tuple[str, ...]
    can_run: bool
    cell_caption = "For this state, start the cell with"

    @property
    @abstractmethod
    def scene(self) -> Scene: ...

    @property
    @abstractmethod
    def strategy(self) -> str:
        """Its name among the `variants`."""

    @property
    @abstractmethod
    def threads(self) -> int:
        """How many a call asks for."""

    @property
    def is_bulky(self) -> bool:
        """Is there so much code that compiling it unasked would keep the user waiting?"""
        parts = self.scene.compilation.parts
        return sum(1 for part in parts for _ in part.listed.walk()) > _BULKY

    @property
    @abstractmethod
    def input_size(self) -> int:
        """How many values the inputs store."""

    @abstractmethod
    def operands(self) -> dict[str, str]:
        """A few words on each input."""

    @abstractmethod
    def choices(self) -> list[Choice]: ...

    @abstractmethod
    def choose(self, name: str, value: Any) -> "Session": ...

    @abstractmethod
    def variants(self) -> dict[str, "Session"]:
        """The same inputs under each strategy."""

    @abstractmethod
    def reference(self) -> "Session":
        """What results are checked against."""

    @abstractmethod
    def cell(self) -> str:
        """The lines that reproduce this state in a notebook."""

    @abstractmethod
    def ready(self) -> Callable[[], Any]:
        """One call, with everything done that should not be timed."""

    @abstractmethod
    def outputs(self, returned: Any) -> list[Stored]:
        """All that a call computed, from what it returned."""

    def needs_earlier_results(self, part: Part) -> bool:
        """Must other parts run before this one's `arguments` are known?"""
        return part is not self.scene.compilation.parts[0]

    @abstractmethod
    def arguments(self, part: Part) -> Sequence[Any] | None:
        """What the interpreter needs to run one compiled function on the inputs."""


def on_one_thread(compilation: Compilation) -> Compilation:
    """The same compilation, with decisions that share out no loop.

    Machine code takes the number of threads as an argument, so the compiler's own suppose many.
    """
    alone = replace(compilation)
    alone.decisions = [
        Decision("threads", d.subject, "one thread", _UNSHARED) if d.topic == "threads" else d
        for d in compilation.decisions
    ]
    return alone
