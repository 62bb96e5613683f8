"""Says how the arrays in a picture relate to the user's own, and to those that the loops read."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sparsenb.execution.operands.taking import diagnose
from sparsenb.execution.operands.validation import Validity, validate
from sparsenb.planning.plan import Conversion
from sparsenb.storage.borrowing import borrow
from sparsenb.storage.faults import trimmed
from sparsenb.storage.spelling import format_name
from sparsenb.storage.stored import Stored
from sparsenb.views.scene import Scene

_WITHOUT_LEVELS = ("dia", "lil", "dok")  # SciPy's formats that are converted on the way in


def is_in_order(name: str, stored: Stored) -> bool:
    """Whether the entries are sorted, with no repeats. Malformed arrays are an error."""
    verdict = Validity.CANONICAL if stored.canonical else validate(stored, 1)
    if verdict is Validity.CORRUPT:
        raise diagnose(name, stored)
    return verdict is not Validity.UNSORTED


def reads_as_it_is(scene: Scene, name: str) -> bool:
    """Whether every step that reads the operand takes its entries in any order."""
    nests = (part.nest for part in scene.compilation.parts if part.nest)
    is_copied = name in scene.originals.values()
    return not is_copied and all(name in n.unordered for n in nests if name in n.operands)


def provenance(
    scene: Scene, name: str, stored: Stored, given: Any, in_order: bool
) -> Iterator[str]:
    """A sentence for each way in which `stored` is not simply the user's arrays, read in place."""
    if own := _converted_from(given, stored):
        yield f"This is a converted copy: your `{name}` is {own}."
    if not in_order:
        reading = "them as they are" if reads_as_it_is(scene, name) else "a sorted, merged copy"
        yield (
            "These entries are out of order or repeat a coordinate, and are drawn as they are "
            f"stored. The values of a repeated coordinate add up. The loops read {reading}."
        )
    if not stored.canonical and (spare := stored.values.size - trimmed(stored, False).values.size):
        yield f"The last {spare:,} of the values lie past the last position, and are never read."
    order = stored.format.dimension_order
    if stored.format.plain and list(order) != sorted(order):
        yield "It is held in Fortran order, in which the first subscript moves fastest."
    yield from copies(scene, name)


def copies(scene: Scene, name: str) -> Iterator[str]:
    """A sentence for each copy of the operand that the plan converts to another format."""
    for step in (step for plan in scene.compilation.plans for step in plan.steps):
        if isinstance(step, Conversion) and step.source == name:
            yield f"The loops read `{step.name}`, a copy as `{format_name(step.format)}`."


def _converted_from(given: Any, stored: Stored) -> str:
    """The format and type of what the user gave, in so far as they differ from those stored."""
    if getattr(given, "format", None) in _WITHOUT_LEVELS:
        return f"SciPy's `{given.format}`"
    own = borrow(given)
    is_alike = own.format == stored.format or (own.format.plain and stored.format.plain)
    dtype = given.dtype if isinstance(given, np.ndarray) else own.values.dtype
    words = [] if is_alike else [format_name(own.format)]
    words += [] if dtype == stored.values.dtype else [dtype.name]
    return f"`{' '.join(words)}`" if words else ""
