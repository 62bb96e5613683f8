"""One reduction loop in four stages of the IR, in which each value keeps its name."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile

from markupsafe import Markup

from sparsenb.compiler.compilation import Part
from sparsenb.ir.core import Function, LoopLabel, Op, Value
from sparsenb.ir.listing import Line, Listing
from sparsenb.ir.mlir.printer import MlirPrinter
from sparsenb.ir.mlir.syntax import only_changes_sign
from sparsenb.ir.pseudocode.printer import without_checks
from sparsenb.lowering.control_flow import parallel_to_for, to_blocks
from sparsenb.views.figure import Figure
from sparsenb.views.flow_graph import flow_figure
from sparsenb.views.listings import listing


@dataclass(frozen=True)
class FourStages:
    before: Markup
    lifted: Markup
    inlined: Markup
    graph: Figure


def stages_of(part: Part, label: LoopLabel) -> FourStages:
    """Passes keep the names of values, so a tag such as `sum#7` in each name tracks its value."""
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
    """Inlining makes new accumulators, which take the names of the first ones."""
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
        (line.text[2 * depth :].partition("  //")[0], "snb-reduce" * _combines(line))
        for line in lines[start : start + len(body) + 2]
    )


def _combines(line: Line) -> bool:
    return line.op is not None and "combines" in line.op.attrs


def _graph(function: Function, printed: Listing, label: LoopLabel) -> Figure:
    """The loop's blocks, with the one before and the one after."""
    test = next(block for block in function.blocks if block.terminator.label is label)
    _, after = test.terminator.attrs["targets"]
    first, last = function.blocks.index(test), function.blocks.index(after)
    return flow_figure(function, function.blocks[first - 1 : last + 1], 4, printed=printed)
