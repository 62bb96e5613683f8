"""All of a kernel's operands, and how its parallel loops share them out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from sparsenb.backend.pool import chunk_bounds
from sparsenb.compiler.compilation import Loop
from sparsenb.notation.tree import Access
from sparsenb.storage.memory import size_text
from sparsenb.storage.spelling import level_map_text
from sparsenb.storage.stored import Stored
from sparsenb.views.figure import Figure
from sparsenb.views.markup import render
from sparsenb.views.scene import Scene
from sparsenb.views.storage.picture import Cuts, tensor_figure
from sparsenb.views.storage.provenance import is_in_order, provenance, reads_as_it_is


@dataclass(frozen=True)
class Operand:
    name: str
    figure: Figure
    remarks: list[str]


def storage_view(
    scene: Scene, inputs: Mapping[str, Stored], threads: int, given: Mapping[str, Any]
) -> Markup:
    """`inputs` are what the kernel gets, once those `given` have their declared formats.

    It needs the sheets `drawing` and `cells`.
    """
    tensors = {name: stored for name, stored in inputs.items() if stored.shape}
    shown = [_operand(scene, name, tensors[name], threads, given[name]) for name in tensors]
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
        for loop in compilation.loop_tree(part) if access else ():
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
