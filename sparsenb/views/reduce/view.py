"""The Reduce view: from a carried accumulator, through a reduce block, to jumps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from markupsafe import Markup

from sparsenb.analysis.samples import Sampler, best_sample, describe
from sparsenb.compiler.compilation import Loop, Part
from sparsenb.ir.interpreter.bounded import FAILURES, OutOfFuel
from sparsenb.views.markup import render
from sparsenb.views.reduce.partial_results import SHARES, Tree, find_trees
from sparsenb.views.reduce.stages import FourStages, stages_of
from sparsenb.views.reduce.trees import spelled, tree_figure
from sparsenb.views.scene import Arguments, Scene

_MOST_STAGED = 4
_FUEL, _SAMPLE_FUEL = 400_000, 2_000  # operations, for all the trees and for trying one sample


@dataclass(frozen=True)
class Story:
    """`remark` says which data the `trees` show, or why there are none."""

    loop: Loop
    stages: FourStages | None
    trees: list[Tree]
    remark: str


def reduce_view(scene: Scene, arguments: Arguments, others: Callable[[], Sequence[str]]) -> Markup:
    """`others` names the settings under which there is a reduce block."""
    count = len(list(_reductions(scene)))
    carrying = [loop for loop in scene.compilation.loops if _may_reduce(loop)]
    return render(
        "reduce.html",
        stories=list(stories(scene, arguments)),
        tree_figure=tree_figure,
        spelled=spelled,
        sequential=list(dict.fromkeys((loop.kind, loop.indices, loop.reason) for loop in carrying)),
        on_lanes=any(
            d.outcome == "lanes" for loop in carrying for d in scene.decisions[loop.label]
        ),
        others=() if count else others(),
    )


def stories(scene: Scene, arguments: Arguments) -> Iterator[Story]:
    reductions = list(_reductions(scene))
    fuel = _FUEL / max(len(reductions) / 2, 1)
    for number, (part, loop) in enumerate(reductions):
        stages = stages_of(part, loop.label) if number < _MOST_STAGED else None
        yield Story(loop, stages, *_trees_and_remark(part, loop, arguments, fuel))


def _trees_and_remark(
    part: Part, loop: Loop, arguments: Arguments, fuel: float
) -> tuple[list[Tree], str]:
    """The loop's trees on the data, or for a user's loops without any, on a sample."""
    if (given := arguments(part)) is not None:
        trees, problem = _trees(part, loop, given, fuel, lambda: arguments(part) or ())
        return trees, problem and f"On this data, {problem}"
    if part.nest:
        return [], ""
    function = part.sequential
    sample = best_sample(function, (), (), _SAMPLE_FUEL)
    if not (sample and any(loop.label in point.loops for point in sample.trace.points)):
        return [], "No sample arguments were found on which this loop runs."
    sampler = Sampler(function)
    fresh = partial(sampler.arguments, sample.guess)
    trees, problem = _trees(part, loop, fresh(), fuel, fresh)
    words = describe(function, fresh(), {*function.arguments, *sampler.numbers})
    remark = f"Sample arguments: {', '.join(words)}." if words else ""
    return trees, f"{remark} On these, {problem}" if problem else remark


def _trees(
    part: Part, loop: Loop, given: Sequence[Any], fuel: float, fresh: Callable[[], Sequence[Any]]
) -> tuple[list[Tree], str]:
    """The trees, or a clause that says why there are none. A second try needs `fresh` arguments."""
    try:
        try:
            trees = find_trees(part, loop.op, given, fuel)
        except OutOfFuel:
            trees = find_trees(part, loop.op, fresh(), fuel / 4, most=SHARES)
    except OutOfFuel:
        return [], "the run is too long to follow as far as a tree of partial results."
    except FAILURES as error:
        cause = str(error).partition("\n")[0]
        return [], f"the run fails before there is a tree of partial results. {cause}"
    return trees, "" if trees else "the loop has no iterations."


def _reductions(scene: Scene) -> Iterator[tuple[Part, Loop]]:
    for part in scene.compilation.parts:
        loops = (loop for top in scene.compilation.loop_tree(part) for loop in top.walk())
        yield from ((part, loop) for loop in loops if loop.kind == "parallel+reduce")


def _may_reduce(loop: Loop) -> bool:
    """Does it carry anything but positions and counts?"""
    carried = (result.type.element.name for result in loop.op.results)
    return not loop.kind.startswith("parallel") and any(name != "index" for name in carried)
