"""The options of a kernel, checked once."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from sparsenb.support.errors import SparseError, did_you_mean
from sparsenb.support.records import record

MLIR_STRATEGIES = (
    "none",
    "dense-outer-loop",
    "any-storage-outer-loop",
    "dense-any-loop",
    "any-storage-any-loop",
)
STRATEGIES = ("auto", *MLIR_STRATEGIES)
VECTORIZATIONS = ("auto", "none", "dense-inner-loop", "any-storage-inner-loop")


@record
class Options:
    """The checked options that a plan depends on."""

    strategy: str = "auto"
    vectorize: str = "auto"
    order: tuple[str, ...] = ()
    tile: tuple[tuple[str, int], ...] = ()

    @property
    def is_auto(self) -> bool:
        return self.strategy == "auto"

    @property
    def is_free(self) -> bool:
        """Whether the loops are all the planner's to choose."""
        return self.is_auto and not self.order and not any(size for _, size in self.tile)


def read_options(
    strategy: str | int = "auto",
    vectorize: str = "auto",
    order: Sequence[str] | None = None,
    tile: Mapping[str, int] | None = None,
) -> Options:
    """Checks a user's options."""
    numbered = {str(number): name for number, name in enumerate(MLIR_STRATEGIES)}
    return Options(
        _one_of("strategy", numbered.get(str(strategy), strategy), STRATEGIES),
        _one_of("vectorization strategy", vectorize, VECTORIZATIONS),
        _order(order),
        _tile(tile),
    )


def whole_number(what: str, value: Any, least: int, most: int = 2**31) -> int:
    try:
        if not isinstance(value, bool) and least <= operator.index(value) <= most:
            return operator.index(value)
    except TypeError:
        pass
    raise SparseError(f"{what} must be a whole number from {least} to {most}, not {value!r}.")


def _one_of(what: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        hint = f"{did_you_mean(str(value), choices)} The choices are {', '.join(choices)}."
        raise SparseError(f"There is no {what} {value!r}.", hint=hint.strip())
    return value


def _order(order: Any) -> tuple[str, ...]:
    if isinstance(order, str) and "," in order:
        order = [index.strip() for index in order.split(",")]
    if order is None:
        return ()
    if not isinstance(order, Sequence) or not all(isinstance(index, str) for index in order):
        raise SparseError(f"`order` is a sequence of indices such as ('i', 'k'), not {order!r}.")
    if len(set(order)) < len(order):
        raise SparseError(f"`order` names an index twice: {', '.join(order)}.")
    return tuple(order)


def _tile(tile: Any) -> tuple[tuple[str, int], ...]:
    if tile is None:
        return ()
    if not isinstance(tile, Mapping):
        raise SparseError(f"`tile` maps indices to sizes, such as {{'i': 32}}, not {tile!r}.")
    return tuple((str(i), whole_number(f"The tile size of `{i}`", n, 0)) for i, n in tile.items())


@record
class LoopOptions:
    """Which of a user's own loops may run in parallel."""

    parallel_reductions: bool = False
    max_nested: int | None = None
