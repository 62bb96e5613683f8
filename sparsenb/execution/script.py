"""Writes a replay's function line by line. Only names of our own making enter its source."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from sparsenb.support.errors import CorruptOperand, OutOfRange, SparseError

_OURS = SparseError, CorruptOperand, OutOfRange, MemoryError


class Script:
    """The lines of a Python function, and the objects that they refer to."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {"is_mismatch": _is_mismatch}
        self.count = 0

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def fresh(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def assign(self, expression: str) -> str:
        name = self.fresh()
        self.lines.append(f"{name} = {expression}")
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        names = [self.fresh() for _ in range(count)]
        self.lines.append(f"[{', '.join(names)}] = {expression}")
        return names

    def require(self, condition: str) -> None:
        line = f"if not ({condition}): return NotImplemented"
        if line not in self.lines:
            self.lines.append(line)

    def finish(self, result: str) -> Callable[..., Any]:
        body = "".join(f"  {line}\n" for line in [*self.lines, f"return {result}"])
        handler = (
            " except Exception as error:\n  if is_mismatch(error): return NotImplemented\n  raise"
        )
        exec(_compiled(f"def replay(inputs):\n try:\n{body}{handler}"), self.constants)
        return self.constants.pop("replay")


@lru_cache(maxsize=256)
def _compiled(source: str) -> Any:
    return compile(source, "<sparsenb replay>", "exec")


def _is_mismatch(error: Exception) -> bool:
    """Whether an error, caught in a replay, is one that the general path should have a look at.

    Reading an input of another kind raises in the replay's own lines, as `inputs['A']` does. What
    it calls raises errors of our own. Anything else, such as a signal handler's, is the caller's.
    """
    is_own_line = error.__traceback__ is not None and error.__traceback__.tb_next is None
    return is_own_line or isinstance(error, _OURS)
