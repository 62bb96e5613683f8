"""The Reduce view: from a carried accumulator, through a reduce block, to jumps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from sparsenb.analysis.samples import Sampler, best_sample, describe
from sparsenb.driver.compilation import Loop, Part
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
        yield Story(loop, stages, *_trees(part, loop, arguments, fuel))


def _trees(part: Part, loop: Loop, arguments: Arguments, fuel: float) -> tuple[list[Tree], str]:
    """The loop's trees on the data, or for a user's loops without any, on a sample."""
    given, data, remark = arguments(part), "this data", ""
    if given is None:
        if part.nest:
            return [], ""
        if not (sample := best_sample(part.sequential, (), (), _SAMPLE_FUEL)):
            return [], "No sample arguments were found on which this loop runs."
        sampler = Sampler(part.sequential)
        given, data = sampler.arguments(sample.guess), "the sample arguments"
        words = describe(part.sequential, given, {*part.sequential.arguments, *sampler.numbers})
        remark = f"Sample arguments: {', '.join(words)}." if words else ""

        def arguments(part: Part) -> Sequence[Any]:
            return sampler.arguments(sample.guess)

    try:
        try:
            trees = find_trees(part, loop.op, given, fuel)
        except OutOfFuel:
            trees = find_trees(part, loop.op, arguments(part) or (), fuel / 4, most=SHARES)
    except OutOfFuel:
        return [], f"On {data}, too much runs before a tree of partial results is complete."
    except FAILURES as error:
        cause = str(error).partition("\n")[0]
        return [], f"There is no tree of partial results, since the run fails on {data}. {cause}"
    return trees, remark if trees else f"On {data}, the loop has no iterations."


def _reductions(scene: Scene) -> Iterator[tuple[Part, Loop]]:
    for part in scene.compilation.parts:
        loops = (loop for top in scene.compilation.loop_tree(part) for loop in top.walk())
        yield from ((part, loop) for loop in loops if loop.kind == "parallel+reduce")


def _may_reduce(loop: Loop) -> bool:
    """Does it carry anything but positions and counts?"""
    carried = (result.type.element.name for result in loop.op.results)
    return not loop.kind.startswith("parallel") and any(name != "index" for name in carried)
