"""The errors for a nest whose target does not fit in memory, with a remedy that suits the target.

A user can declare a result, but not a temporary that the planner made.
"""

from collections.abc import Callable

from sparsenb.planning.absence import absence, same
from sparsenb.planning.plan import Nest, value_of
from sparsenb.storage.memory import size_text, sparsest_format, too_large
from sparsenb.support.errors import TooLargeError

_IN_PARTS = "compute a part at a time, or multiply by a sparse mask"


def refusal(nest: Nest) -> Callable[[int], Exception]:
    """Makes the error for an array of the target's that would take so many bytes."""
    return lambda size: too_large(_subject(nest), _smaller_format(nest), size)


def too_many_entries(nest: Nest, each: int, count: int) -> TooLargeError:
    """The error for a sparse target with `count` or more entries of `each` bytes."""
    declare = (
        "" if nest.is_temporary else " If most entries share a value, declare it with `fill=`."
    )
    return TooLargeError(
        f"{_subject(nest)} would store at least {count:,} entries in {size_text(count * each)},"
        " which does not fit in memory.",
        hint=f"{_IN_PARTS.capitalize()}.{declare}",
    )


def _subject(nest: Nest) -> str:
    if not nest.is_temporary:
        return f"`{nest.name}`"
    written = " ".join(nest.target.span.text.split())
    return f"The temporary for `{written}`" if written else f"The temporary `{nest.name}`"


def _smaller_format(nest: Nest) -> str:
    target = nest.target
    format = sparsest_format(len(target.subscripts))
    if nest.is_temporary:
        return (
            f"If most of its elements are 0, compute it in a statement of its own, declared "
            f"`{format}`. Otherwise {_IN_PARTS}."
        )
    fill = absence(value_of(nest.body)).fill
    if fill is None or nest.initial:
        declaration = f"`{nest.name}: {format}`"
        return f"If most of its elements are 0, declare {declaration}. Otherwise {_IN_PARTS}."
    option = "" if same(fill, 0) else f" fill={str(fill.item()).strip('()')}"
    return f"Declare `{nest.name}: {format}{option}`, which stores only the entries."
