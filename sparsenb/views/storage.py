"""The Storage view: each operand's arrays, and the chunks that a parallel loop cuts them into."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from sparsenb.backend.pool import chunk_bounds
from sparsenb.compiler.compilation import Loop
from sparsenb.execution.operands.taking import diagnose
from sparsenb.execution.operands.validation import Validity, validate
from sparsenb.notation.tree import Access
from sparsenb.storage.borrowing import borrow
from sparsenb.storage.faults import trimmed
from sparsenb.storage.memory import size_text
from sparsenb.storage.spelling import format_name, level_map_text
from sparsenb.storage.stored import Stored
from sparsenb.views.figure import Figure
from sparsenb.views.markup import render
from sparsenb.views.scene import Scene
from sparsenb.views.tensors import Cuts, tensor_figure


@dataclass(frozen=True)
class Operand:
    name: str
    figure: Figure
    remarks: list[str]


def drawn_operands(
    scene: Scene, inputs: Mapping[str, Stored], threads: int, given: Mapping[str, Any]
) -> list[Operand]:
    """Draws each operand. `inputs` are those `given`, in their declared formats."""
    tensors = {name: stored for name, stored in inputs.items() if stored.shape}
    return [_operand(scene, name, tensors[name], threads, given[name]) for name in tensors]


def storage_view(shown: list[Operand]) -> Markup:
    """Sets the operands' figures above their remarks. It needs the sheets `drawing` and `cells`."""
    is_linked = any("is-" in operand.figure.body for operand in shown)
    is_rounded = any("≈" in operand.figure.body for operand in shown)
    return render("storage.html", operands=shown, is_linked=is_linked, is_rounded=is_rounded)


def _operand(scene: Scene, name: str, stored: Stored, threads: int, given: Any) -> Operand:
    in_order = is_in_order(name, stored)
    cuts, remarks = None, list(provenance(scene, name, stored, given, in_order))
    if stored.format.is_sparse:
        size = size_text(sum(array.nbytes for array in stored.arrays))
        remarks.append(f"`{level_map_text(stored.format)}` takes {size}.")
        for loop, access, positions in _shared_loops(scene, name) if threads > 1 else ():
            # Bars mark ranges of coordinates, which unsorted entries are not cut into.
            if in_order or (stored.coordinates[0] is None and reads_as_it_is(scene, name)):
                cuts, remark = _shares(stored, loop, access, positions, threads)
                remarks.append(remark)
            break
    return Operand(name, tensor_figure(stored, name, scene.palette.of(name), cuts), remarks)


def _shared_loops(scene: Scene, name: str) -> Iterator[tuple[Loop, Access, object]]:
    """Outermost threaded loops over the tensor's first level, and what guides their cuts."""
    compilation = scene.compilation
    for part in compilation.parts:
        access = part.nest.operands.get(name) if part.nest else None
        tops = compilation.loop_tree(part)
        # A loop that follows a merge has only the entries that the merge left over.
        merged = {loop.indices for loop in tops if loop.kind == "while"}
        for loop in (loop for loop in tops if access and loop.indices not in merged):
            assert access
            level, subscript = access.levels[0]
            drives = bool(loop.op.origin.point and loop.op.origin.point[1])
            is_over = subscript.plain == loop.op.attrs.get("index") and drives == level.is_sparse
            for decision in scene.decisions[loop.label] if is_over and not loop.label.tile else ():
                if (decision.topic, decision.outcome) == ("threads", "threads"):
                    yield loop, access, decision.evidence


def _shares(
    stored: Stored, loop: Loop, access: Access, guide: object, threads: int
) -> tuple[Cuts | None, str]:
    """Where a parallel loop's chunks start, and a sentence on them."""
    level, listed, index = stored.format.levels[0], stored.coordinates[0], loop.indices[0]
    if guide not in (None, f"{access.name}.pos1"):
        return None, f"The loop over `{index}` is cut by the entries of `{guide}`."
    positions = stored.positions[1] if guide else None
    iterations = level.size(stored.shape) if listed is None else len(listed)
    is_fixed = bool(loop.op.attrs.get("shares"))
    bounds = sorted({*chunk_bounds(iterations, threads, positions, shares=threads * is_fixed)})
    if len(bounds) < 3:
        return None, f"The parallel loop over `{index}` has too few iterations here to be shared."
    starts = bounds[:-1] if listed is None else [0, *listed[bounds[1:-1]].tolist()]
    sizes = np.diff(bounds if positions is None else positions[bounds])
    spread = " to ".join(f"{size:,}" for size in sorted({sizes.min(), sizes.max()}))
    unit = "entries" if len(stored.format.levels) == 2 else "positions of the next level"
    iterations_each = "iteration" if spread == "1" else "iterations"
    takers = (
        "one for each thread" if is_fixed else f"and {threads} threads take them as they come free"
    )
    remark = (
        f"Bars: given enough work, the parallel loop over `{index}` is cut into {len(sizes)} "
        f"chunks of {spread} {iterations_each if positions is None else unit}, {takers}."
    )
    return Cuts(level.dimension, [at * level.divisor for at in starts]), remark


# How the drawn arrays relate to the user's own, and to those that the loops read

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
    for step in scene.conversions:
        if step.source == name:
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
