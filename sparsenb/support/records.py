"""Immutable dataclasses that are quick to define."""

from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: Any = None, /, *, eq: bool = True, kw_only: bool = False) -> Any:
    """As `dataclass(frozen=True)`, but it is the type checker that refuses an assignment.

    `dataclass` compiles each method anew for each class. Without those that freeze and print, it
    takes half as long, which matters for the classes that `import sparsenb` defines.
    """
    if cls is None:
        return partial(record, eq=eq, kw_only=kw_only)
    if cls.__repr__ is object.__repr__:
        cls.__repr__ = _repr
    needs_hash = eq and not vars(cls).get("__hash__")
    return dataclass(cls, repr=False, eq=eq, unsafe_hash=needs_hash, kw_only=kw_only)


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
