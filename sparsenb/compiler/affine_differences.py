"""Notes on the user's loops that are parallel here, but not after MLIR 22's affine pass.

A note says what `mlir-opt --affine-parallelize` does with the `affine` stage. That depends on which
operations the stage can put in the affine dialect, so those are read off its listing.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from sparsenb.analysis.reductions import Reduction, recognize
from sparsenb.compiler.compilation import Part
from sparsenb.ir.core import Op
from sparsenb.ir.listing import Listing
from sparsenb.ir.opcodes import LOOPS
from sparsenb.ir.types import INDEX
from sparsenb.support.decisions import Decision

_AFFINE = re.compile(r"(%[^=]*= )?affine\.")


def affine_notes(part: Part, listing: Listing) -> list[Decision]:
    """`listing` is the part's `affine` stage."""
    affine = {line.op for line in listing.lines if line.op and _AFFINE.match(line.code)}
    parallel = {op.label for op in part.listed.walk() if op.label and op.name == "parallel"}
    loops = (op for op in part.sequential.walk() if op.label in parallel)
    loops = (op for op in loops if not op.attrs.get("declared"))
    notes = ((loop, _difference(loop, affine)) for loop in loops)
    return [Decision("mlir", loop.label, "differs", note) for loop, note in notes if note]


def _difference(loop: Op, affine: Collection[Op]) -> str:
    reductions = [v for v in recognize(loop, nan_free=True) if isinstance(v, Reduction)]
    for obstacle in _obstacles(loop, reductions, affine):
        return f"MLIR 22 leaves this loop sequential, because {obstacle}."
    for reduction in reductions:
        type = loop.results[reduction.position].type
        if type == INDEX:
            return "For a reduction of indices, MLIR 22 emits IR that its own verifier rejects."
        if type.element.kind != "f" and (kind := reduction.kind) in ("min", "max", "xor"):
            return f"For an integer {kind}, MLIR 22 emits IR that its own verifier rejects."
    return ""


def _obstacles(loop: Op, reductions: Sequence[Reduction], affine: Collection[Op]) -> Iterator[str]:
    """Each reason for which MLIR does not make the loop parallel."""
    if loop not in affine:
        yield "its bounds or its step are not affine"
    yield from filter(None, (_unrecognized(loop, reduction) for reduction in reductions))
    for op in loop.blocks[0].walk():
        if op.name in ("load", "store") and op not in affine:
            yield "it gives up on a subscript that is not affine"
    for op in loop.blocks[0].walk():
        if op not in affine and any(inner.name in ("load", "store") for inner in op.walk()):
            where = "a loop that is not affine" if op.name in LOOPS else "a condition"
            yield f"it does not analyse the array accesses inside {where}"
        elif op.name == "assert":
            yield "the loop has a check that can stop it"


def _unrecognized(loop: Op, reduction: Reduction) -> str:
    """MLIR's reduction is one operation, from the carried value straight to the yield."""
    if not reduction.steps:
        return "it sees no reduction in a carried value that never changes"
    body, (first, *others) = loop.blocks[0], reduction.steps
    nested = {op for inner in body.walk() if inner.name in LOOPS for op in inner.walk()}
    element = first.result.type.element
    if nested.intersection(reduction.steps):
        return "it does not follow a reduction into an inner loop"
    if others:
        return "it does not see through a chain of combining steps"
    if first.name == "sub":
        return "it does not take a subtraction for a reduction"
    if first not in body.ops or first.result is not body.terminator.operands[reduction.position]:
        return "it does not see a reduction through a condition"
    if element.kind == "c":
        return "it knows no reduction of complex numbers"
    # On floats a front end could write `arith.maximumf` instead, which MLIR does reduce.
    if first.name == "select" and element.kind != "f":
        return (
            f"it sees no reduction in comparing and choosing, as Python's `{reduction.kind}` does"
        )
    return ""
