"""The rules for `func.call`, which both translations write out where it stands."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sparsenb.importer.tree import MlirFunction, Operation
from sparsenb.support.errors import SparseError, did_you_mean
from sparsenb.support.source import MAX_NESTING

_MAX_OPERATIONS = 10_000


class CallStack:
    """The functions that are being written out, and how many operations they have come to."""

    def __init__(self, functions: Mapping[str, MlirFunction]) -> None:
        self.functions = functions
        self.active: list[MlirFunction] = []
        self.operations = 0

    def callee(self, op: Operation) -> MlirFunction:
        """The function that an operation calls, if it can be written out here."""
        name = op.attribute("callee", str)
        if not (callee := self.functions.get(name)):
            hint = did_you_mean(name[:60], self.functions)
            raise op.error(f"calls `@{name[:60]}`, which is not defined", hint)
        op.check_types(op.operands, callee.type.inputs)
        op.check_types(op.results, callee.type.results)
        if callee in self.active:
            raise op.unsupported("of a function that calls itself")
        if len(self.active) > MAX_NESTING:
            raise SparseError(f"Calls nest more than {MAX_NESTING} deep.", op.span)
        return callee

    @contextmanager
    def inside(self, function: MlirFunction) -> Iterator[None]:
        if function.refusal:
            raise function.refusal
        self.active.append(function)
        yield
        self.active.pop()

    def count(self, op: Operation) -> None:
        """Counts one more operation, so that calls cannot multiply without end."""
        self.operations += 1
        if self.operations > _MAX_OPERATIONS:
            message = f"With its calls written out, this has over {_MAX_OPERATIONS:,} operations."
            raise SparseError(message, op.span)
