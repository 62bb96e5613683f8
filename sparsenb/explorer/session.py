"""A session is what the explorer explores: a kernel or loop nest, its options and its inputs."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparsenb.compiler.compilation import Compilation, Part
from sparsenb.execution.operands.taking import take
from sparsenb.storage.neighbours import translator
from sparsenb.storage.stored import Stored
from sparsenb.support.caching import cached_property
from sparsenb.support.decisions import Decision
from sparsenb.views.header import WorkLine
from sparsenb.views.scene import Scene

_SMALL = 100_000  # values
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
    """What the explorer needs from a kernel or a loop nest. A control makes a new session."""

    views: tuple[str, ...]
    baseline: str  # the variant that runs sequentially
    remarks: tuple[str, ...]
    can_run: bool
    cell_caption = "For this state, start the cell with"

    @cached_property
    def scene(self) -> Scene:
        compilation = self.explain()
        return Scene(_on_one_thread(compilation) if self.threads == 1 else compilation)

    @abstractmethod
    def explain(self) -> Compilation:
        """Compiles it for the inputs' formats and types."""

    @property
    @abstractmethod
    def strategy(self) -> str:
        """This session's name among the `variants`."""

    @property
    @abstractmethod
    def threads(self) -> int:
        """How many threads a call asks for."""

    @property
    def is_bulky(self) -> bool:
        """Whether there is so much code that compiling it unasked would keep the user waiting."""
        parts = self.scene.compilation.parts
        return sum(1 for part in parts for _ in part.listed.walk()) > _BULKY

    @property
    def is_small(self) -> bool:
        """Whether a pass over the inputs is too quick to keep the user waiting."""
        return self.input_size < _SMALL

    @property
    @abstractmethod
    def input_size(self) -> int:
        """How many values the inputs store."""

    @abstractmethod
    def operands(self) -> dict[str, str]:
        """A few words on each input."""

    @cached_property
    def work(self) -> list[WorkLine]:
        """The estimated work under each strategy, if there is an estimate."""
        return []

    @abstractmethod
    def choices(self) -> list[Choice]: ...

    @abstractmethod
    def choose(self, name: str, value: Any) -> Session: ...

    @abstractmethod
    def variants(self) -> dict[str, Session]:
        """The same inputs under each strategy."""

    @abstractmethod
    def reference(self) -> Session:
        """The sequential session that results are checked against."""

    @abstractmethod
    def cell(self) -> str:
        """The lines that reproduce this state in a notebook."""

    @abstractmethod
    def ready(self) -> Callable[[], Any]:
        """Prepares one call, so that only the call itself is timed."""

    @abstractmethod
    def outputs(self, returned: Any) -> list[Stored]:
        """All that a call computed, from what it returned."""

    def needs_earlier_results(self, part: Part) -> bool:
        """Whether other parts must run before this one's `arguments` are known."""
        return part is not self.scene.compilation.parts[0]

    @abstractmethod
    def arguments(self, part: Part) -> Sequence[Any] | None:
        """What the interpreter needs to run one compiled function on the inputs."""


def _on_one_thread(compilation: Compilation) -> Compilation:
    """The same compilation, with decisions that share out no loop.

    Machine code takes the number of threads as an argument, so the compiler's own suppose many.
    """
    alone = replace(compilation)
    alone.decisions = [
        Decision("threads", d.subject, "one thread", _UNSHARED) if d.topic == "threads" else d
        for d in compilation.decisions
    ]
    return alone


MOST_COPIED = 256 * 2**20  # bytes, for each explorer


def snapshot(inputs: Mapping[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Copies the inputs, smallest first while there is room. A remark names the uncopied ones."""
    kept, room, shared = dict(inputs), MOST_COPIED, []
    sizes = {name: _bytes(name, value) for name, value in inputs.items() if _can_change(value)}
    for name in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[name]
        if room < 0:
            shared.append(f"`{name}`")
        else:
            kept[name] = _copy(name, inputs[name])
    remark = f"Too large to copy, so a later change in place shows here: {', '.join(shared)}."
    return kept, (remark,) if shared else ()


def _copy(name: str, value: Any) -> Any:
    """NumPy's and SciPy's arrays keep their class, so that timings include what it costs."""
    if translator(value.__class__):
        return copy.deepcopy(take(name, value))
    return copy.deepcopy(value) if hasattr(value, "nnz") else np.array(value)


def _can_change(value: Any) -> bool:
    return not isinstance(value, Stored) and not np.isscalar(value)


def _bytes(name: str, value: Any) -> int:
    if type(value) is np.ndarray:
        return value.nbytes
    return sum(array.nbytes for array in take(name, value).arrays)
