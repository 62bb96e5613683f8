"""Makes small seeded arguments for an MLIR function on tensors."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice
from random import Random
from typing import Any

from sparsenb.importer.tensors.draft import BoundsCheck, SizeCheck
from sparsenb.importer.tensors.formulas import Formula
from sparsenb.importer.tensors.source import KernelText
from sparsenb.notation.reader import read_program
from sparsenb.samples.inputs import sample_inputs
from sparsenb.storage.spelling import format_name
from sparsenb.support.errors import SparseError
from sparsenb.support.promotion import dtype_name

_TRIES = 300
_SIDES = (6, 7, 5, 4)  # they differ, so that a picture tells rows from columns


def sample_arguments(text: KernelText) -> tuple[Any, ...]:
    """Arguments of the declared types, with sizes that pass all of the function's checks."""
    for shapes, scalars in islice(_guesses(text), _TRIES):
        with suppress(SparseError):
            text.integers(shapes, scalars)
            break
    else:
        hint = "Pass arguments to `explore`."
        raise SparseError("No small sample data fits this function's sizes.", hint=hint)
    lines = []
    for n, (tensor, shape) in enumerate(zip(text.arguments, shapes)):
        layout = f"{format_name(tensor.format)} {'x'.join(map(str, shape))}" * bool(shape)
        place = ",".join(f"i{axis}" for axis in range(len(shape)))
        lines += [f"a{n}: {layout} {dtype_name(tensor.dtype)}", f"t{n}({place}) = a{n}({place})"]
    data = sample_inputs(read_program("\n".join(lines)))
    return tuple(scalars.get(each, data[f"a{n}"]) for n, each in enumerate(text.arguments))


def _guesses(text: KernelText) -> Iterator[tuple[list[list[int]], dict[Any, int]]]:
    """Shapes, and values for the scalars that are sizes. After the first, they are random."""
    random, leaders = Random(0), _leaders(text)
    # A dimension that a window slides along must be longer than the others.
    slid = {leaders.get(c.size) for c in text.checks if isinstance(c, BoundsCheck)}
    blocks = dict.fromkeys(leaders.values(), 1)
    for tensor in text.arguments:
        for size, block in zip(tensor.shape, tensor.format.block_shape):
            blocks[leaders[size]] = math.lcm(blocks[leaders[size]], block)
    is_small = any(len(tensor.shape) > 2 for tensor in text.arguments)
    sides = dict(zip(blocks, cycle((4, 3) if is_small else _SIDES)))
    scalars = dict.fromkeys(text.sizing_arguments(), 2)
    while True:
        chosen = {size: math.ceil(sides[size] / n) * n for size, n in blocks.items()}
        chosen |= {size: int(size.number) for size in blocks if size.number is not None}
        yield [[chosen[leaders[size]] for size in each.shape] for each in text.arguments], scalars
        sides = {s: random.randint(*(6, 12) if s in slid else (2, 6)) for s in sides}
        scalars = {each: random.randint(0, 4) for each in scalars}


def _leaders(text: KernelText) -> dict[Formula, Formula]:
    """For each argument's dimension, one that stands for all that must equal it."""
    leaders = {size: size for tensor in text.arguments for size in tensor.shape}
    for check in text.checks:
        is_equation = isinstance(check, SizeCheck) and check.relation == "eq"
        if is_equation and all(size.operator in ("size", "number") for size in check.formulas):
            pair = (leaders.setdefault(size, size) for size in check.formulas)
            kept, other = sorted(pair, key=lambda size: size.number is None)
            leaders = {s: kept if leader == other else leader for s, leader in leaders.items()}
    return leaders
