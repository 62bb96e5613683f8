"""The Code view: each stage's text, how it differs from the stage before, and the drawn graph."""

import difflib
import re
from collections.abc import Iterator

from markupsafe import Markup

from sparsenb.compiler.compilation import Compilation
from sparsenb.views.figure import Figure
from sparsenb.views.flow_graph import flow_figure
from sparsenb.views.listings import REMOVED, listing
from sparsenb.views.markup import render

_MOST_BLOCKS = 80
_SUFFIXES = {"pseudocode": "txt", "llvm": "ll", "assembly": "s"}  # the other stages are MLIR
_NUMBERS = re.compile(r"(?<=%)\d+|_\d+\b")
_ABOUT = {
    "pseudocode": "The loops, for reading. Checks are left out, and housekeeping is a comment.",
    "linalg": "The statement on whole tensors, with no loops yet.",
    "scf": "Sequential loops over the stored entries.",
    "affine": "The function's loops, with scalars as `iter_args`.",
    "affine-parallel": "The loops that have no dependence are parallel.",
    "parallel": "The chosen loops are `scf.parallel`.",
    "lowered": "Each `scf.parallel` is a function that threads call, around an `scf.for`.",
    "vectorized": "The chosen loops work on vector lanes.",
    "cfg": "Loops are blocks that jump to each other.",
    "llvm": "What LLVM is given.",
    "assembly": "What runs on this processor.",
}


def code_view(compilation: Compilation, stage: str, diff: bool = False) -> Markup:
    """A stage's whole text, with Copy and Download. It needs the sheets `views` and `code`."""
    lines = compilation.text(stage).splitlines()
    previous = stage_before(compilation, stage) if diff else None
    marked = [(line, "") for line in lines]
    if previous:
        old = compilation.text(previous).splitlines()
        marked = list(_differences(old, lines))
    return render(
        "code.html",
        stage=stage,
        about=_ABOUT.get(stage, ""),
        previous=previous,
        is_changed=any(mark for _, mark in marked),
        listing=listing(marked, stage),
        count=len(lines),
        file=f"{stage}.{_SUFFIXES.get(stage, 'mlir')}",
        graphs=list(flow_figures(compilation)) if stage == "cfg" else [],
    )


def stage_before(compilation: Compilation, stage: str) -> str | None:
    """Only MLIR is compared with MLIR."""
    stages = [name for name in compilation.stages if name not in _SUFFIXES]
    return stages[stages.index(stage) - 1] if stage in stages[1:] else None


def flow_figures(compilation: Compilation) -> Iterator[Figure]:
    """Those of the functions that branch, with their first blocks if they have very many."""
    for function in (function for part in compilation.parts for function in part.stages.cfg):
        if function.blocks[1:]:
            yield flow_figure(function, function.blocks[:_MOST_BLOCKS], 3, longest=36)


def _differences(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    """Lines count as equal if they differ only in indentation and in the numbers of values."""
    before, after = ([_NUMBERS.sub("", line.strip()) for line in text] for text in (old, new))
    for change, *bounds in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if change != "equal":
            yield from ((line, REMOVED) for line in old[bounds[0] : bounds[1]])
        mark = "" if change == "equal" else "snb-good"
        yield from ((line, mark) for line in new[bounds[2] : bounds[3]])
