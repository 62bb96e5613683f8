"""The Reduce view: a reduction's loop in four stages of the IR, and its partial results."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial
from itertools import takewhile
from typing import Any

from markupsafe import Markup

from sparsenb.analysis.samples import Sampler, best_sample, describe
from sparsenb.compiler.compilation import Loop, Part
from sparsenb.ir.core import Function, LoopLabel, Op, Value
from sparsenb.ir.interpreter.running import FAILURES, OutOfFuel
from sparsenb.ir.listing import Listing
from sparsenb.ir.mlir.printer import MlirPrinter
from sparsenb.ir.mlir.syntax import only_changes_sign
from sparsenb.ir.pseudocode.folding import without_checks
from sparsenb.lowering.control_flow import parallel_to_for, to_blocks
from sparsenb.support.errors import NotFormed, ProductOutOfRange
from sparsenb.views.code import flow_figure, is_combining, listing
from sparsenb.views.figure import Figure
from sparsenb.views.markup import render
from sparsenb.views.numerals import six_digits
from sparsenb.views.partial_results import SHARES, ReductionTree, find_trees, tree_figure
from sparsenb.views.scene import Arguments, Scene


@dataclass(frozen=True)
class FourStages:
    before: Markup
    lifted: Markup
    inlined: Markup
    graph: Figure


def stages_of(part: Part, label: LoopLabel) -> FourStages:
    """Prints one loop in four stages, in which each value has the same name.

    Passes keep the names of values, so a tag such as `sum#7` in each name tracks its value.
    """
    before, lifted = without_checks(part.sequential), without_checks(part.listed)
    _tag_alike(before, lifted)
    inlined = parallel_to_for(lifted)
    _tag_accumulators(before, inlined)
    printer = _TagPrinter()
    first, second, third = (
        _excerpt(printer.print_again(each), label) for each in (before, lifted, inlined)
    )
    blocks = to_blocks(inlined)
    return FourStages(first, second, third, _graph(blocks, printer.print_again(blocks), label))


def _definitions(function: Function) -> Iterator[tuple[Value, object]]:
    """Each value in program order, with what its counterpart in another stage would share."""
    yield from ((value, value.name) for value in function.arguments)
    for op in function.walk():
        what = op.label or op.name, op.origin, op.attrs.get("combines")
        arguments = [] if op.name == "reduce" else [v for b in op.blocks for v in b.arguments]
        if op.name != "constant":
            yield from ((v, (what, "result", v.name, v.type)) for v in op.results)
            yield from ((v, (what, "argument", v.name, v.type)) for v in arguments)


def _tag_alike(before: Function, lifted: Function) -> None:
    """Tags every value, and gives one that the rewrite only copied the same tag in both."""
    (olds, old_keys), (news, new_keys) = (zip(*_definitions(each)) for each in (before, lifted))
    for number, value in enumerate((*olds, *news)):
        value.name += f"#{number}"
    matcher = SequenceMatcher(None, old_keys, new_keys, autojunk=False)
    for old, new, size in matcher.get_matching_blocks():
        for offset in range(size):
            news[new + offset].name = olds[old + offset].name


def _tag_accumulators(before: Function, inlined: Function) -> None:
    """Gives the accumulators that inlining makes the names of the original ones."""
    firsts = {
        result.name: carried.name
        for loop in before.walk()
        if loop.name == "for"
        for result, carried in zip(loop.results, loop.blocks[0].arguments[1:])
    }
    for loop in (op for op in inlined.walk() if op.name == "for"):
        _, *accumulators = loop.blocks[0].arguments
        for result, carried in zip(loop.results, accumulators):
            carried.name = firsts.get(result.name, carried.name)


class _TagPrinter(MlirPrinter):
    """Prints several functions. A tag gets the same name in all, and no name is used for two."""

    def __init__(self) -> None:
        super().__init__()
        super().start_function()
        self.names_of_tags: dict[str, str] = {}

    def print_again(self, function: Function) -> Listing:
        self.lines, self.temporaries = [], Counter[str]()
        return self.print_module([function])

    def start_function(self) -> None:
        pass

    def name(self, value: Value) -> str:
        is_own = value.constant is None and not (value.op and only_changes_sign(value.op))
        return self.name_of(value.name) if is_own and "#" in value.name else super().name(value)

    def name_of(self, tag: str) -> str:
        if tag not in self.names_of_tags:
            self.names_of_tags[tag] = self.supply.fresh(tag.partition("#")[0])
        return self.names_of_tags[tag]

    def temporary(self, text: str, op: Op) -> str:
        owner = "".join(value.name for value in op.results)
        if "#" not in owner:
            return super().temporary(text, op)
        self.temporaries[owner] += 1
        name = self.name_of(f"#{owner} {self.temporaries[owner]}")
        self.line(f"{name} = {text}", op)
        return name


def _excerpt(printed: Listing, label: LoopLabel) -> Markup:
    """The loop's lines, with the operations that combine marked."""
    lines = printed.lines
    start = next(n for n, line in enumerate(lines) if line.op and line.op.label is label)
    depth = lines[start].depth
    body = list(takewhile(lambda line: line.depth > depth, lines[start + 1 :]))
    return listing(
        (line.text[2 * depth :].partition("  //")[0], "snb-reduce" * is_combining(line))
        for line in lines[start : start + len(body) + 2]
    )


def _graph(function: Function, printed: Listing, label: LoopLabel) -> Figure:
    """The loop's blocks, with the one before and the one after."""
    test = next(block for block in function.blocks if block.terminator.label is label)
    _, after = test.terminator.attrs["targets"]
    first, last = function.blocks.index(test), function.blocks.index(after)
    return flow_figure(function, function.blocks[first - 1 : last + 1], 4, printed=printed)


# The view

_MOST_STAGED = 4
_FUEL, _SAMPLE_FUEL = 400_000, 2_000  # operations, for all the trees and for trying one sample


@dataclass(frozen=True)
class ReductionReport:
    """What is shown of one reduction. `remark` says which data the `trees` show, if any."""

    loop: Loop
    stages: FourStages | None
    trees: list[ReductionTree]
    remark: str


def reduce_view(scene: Scene, arguments: Arguments, others: Callable[[], Sequence[str]]) -> Markup:
    """Draws each reduction. If there is none, `others` names the settings that make one."""
    count = len(list(_reductions(scene)))
    carrying = [loop for loop in scene.compilation.loops if _may_reduce(loop, scene)]
    return render(
        "reduce.html",
        reports=list(reports(scene, arguments)),
        tree_figure=tree_figure,
        six_digits=six_digits,
        sequential=list(dict.fromkeys((loop.kind, loop.indices, loop.reason) for loop in carrying)),
        on_lanes=any(
            d.outcome == "lanes" for loop in carrying for d in scene.decisions[loop.label]
        ),
        others=() if count else others(),
    )


def reports(scene: Scene, arguments: Arguments) -> Iterator[ReductionReport]:
    reductions = list(_reductions(scene))
    fuel = _FUEL / max(len(reductions) / 2, 1)
    for number, (part, loop) in enumerate(reductions):
        stages = stages_of(part, loop.label) if number < _MOST_STAGED else None
        yield ReductionReport(loop, stages, *_trees_and_remark(part, loop, arguments, fuel))


def _trees_and_remark(
    part: Part, loop: Loop, arguments: Arguments, fuel: float
) -> tuple[list[ReductionTree], str]:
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
) -> tuple[list[ReductionTree], str]:
    """The trees, or a clause that says why there are none. A second try needs `fresh` arguments."""
    try:
        try:
            trees = find_trees(part, loop.op, given, fuel)
        except OutOfFuel:
            trees = find_trees(part, loop.op, fresh(), fuel / 4, most=SHARES)
    except OutOfFuel:
        return [], "the run is too long to follow as far as a tree of partial results."
    except ProductOutOfRange:
        return [], "a regrouped product leaves its range, so the statement is computed another way."
    except NotFormed as missing:
        return [], f"the run starts again, because it turns out to need `{missing}` prepared."
    except FAILURES as error:
        cause = str(error).partition("\n")[0]
        return [], f"the run fails before there is a tree of partial results. {cause}"
    return trees, "" if trees else "the loop has no iterations."


def _reductions(scene: Scene) -> Iterator[tuple[Part, Loop]]:
    for part in scene.compilation.parts:
        yield from ((part, loop) for loop in scene.loops(part) if loop.kind == "parallel+reduce")


def _may_reduce(loop: Loop, scene: Scene) -> bool:
    """Whether a sequential loop carries anything but a kernel's own positions and counts."""
    carried = [result.type.element.name for result in loop.op.results]
    if scene.compilation.plans:
        carried = [name for name in carried if name != "index"]
    return not loop.kind.startswith("parallel") and bool(carried)
