"""What compiled loops raise where Python would. Each is also the exception that Python raises."""

from collections.abc import Callable

from sparsenb.support.errors import SparseError, SubscriptError
from sparsenb.support.source import Span


class CallError(SparseError, TypeError):
    """The arguments do not match the function's parameters."""


class DivisionError(SparseError, ZeroDivisionError):
    """A Python number is divided by zero."""


class RangeError(SparseError, OverflowError):
    """A number does not fit the type that must hold it."""


class UnassignedError(SparseError, UnboundLocalError):
    """A variable is read before it has a value."""


def subscript_error(
    array: str, axis: int, span: Span | None
) -> tuple[str, Callable[[int, int], SubscriptError]]:
    """An assert's message, and what makes its exception from the subscript and the size."""

    def error(subscript: int, size: int) -> SubscriptError:
        message = f"The subscript {subscript} is outside axis {axis} of `{array}`, of size {size}."
        hint = f"To count from the end, add `{array}.shape[{axis}]`." if subscript < 0 else ""
        return SubscriptError(message, span, hint)

    return f"a subscript of {array} is out of range", error
