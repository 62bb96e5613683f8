"""Says what a long cell is doing, and keeps the report of an interrupt to one line."""

import contextvars
import itertools
import threading
from typing import Any

from IPython.display import DisplayHandle

_SECONDS_BETWEEN_REPORTS = 1


class Interrupted(KeyboardInterrupt):
    """The user stopped a cell. Frames inside the compiler would tell them nothing."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


# Front ends and nbclient tell an interrupted cell from a failed one by this name.
Interrupted.__name__ = KeyboardInterrupt.__name__


class Progress:
    """A context for a cell's work. Set `phase` to what it is doing, such as "running"."""

    def __init__(self, shell: Any) -> None:
        self.phase = "compiling"
        self.may_display = True  # a report that is already displayed is kept up to date regardless
        self._can_update = hasattr(shell, "kernel")  # a terminal would print every report
        self._ended = threading.Event()
        # The context tells the kernel which cell a thread's output belongs to.
        self._reporter = threading.Thread(
            target=contextvars.copy_context().run, args=[self._report], daemon=True
        )

    def __enter__(self) -> Progress:
        if self._can_update:
            self._reporter.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._ended.set()
        if self._can_update:
            self._reporter.join()
        if isinstance(error, KeyboardInterrupt):
            raise Interrupted(f"Interrupted while {self.phase}. Nothing was assigned.") from None

    def _report(self) -> None:
        output, has_reported = DisplayHandle(), False
        for seconds in itertools.count(_SECONDS_BETWEEN_REPORTS, _SECONDS_BETWEEN_REPORTS):
            if self._ended.wait(_SECONDS_BETWEEN_REPORTS):
                break
            line = f"{self.phase.capitalize()}… {seconds} s. Interrupt the kernel to stop."
            if has_reported:
                output.update({"text/plain": line}, raw=True)
            elif self.may_display:
                output.display({"text/plain": line}, raw=True)
                has_reported = True
        if has_reported:
            output.update({"text/plain": ""}, raw=True)
