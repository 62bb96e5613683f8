"""Draws blocks and the jumps between them. Graphviz only places boxes, and sees no text."""

import re
from collections.abc import Mapping, Sequence

from sparsenb.ir.core import Block, Function
from sparsenb.ir.listing import Line
from sparsenb.ir.mlir.printer import print_mlir
from sparsenb.ir.structure import successors
from sparsenb.support.forks import IMPORTING
from sparsenb.views.canvas import Canvas, Position
from sparsenb.views.figure import Figure

_LINE, _CHARACTER, _PADDING = 15, 6.65, 8
_POINTS_PER_INCH = 72

Row = tuple[str, bool]  # a line's text, and whether it combines a reduction


def flow_figure(
    function: Function, shown: Sequence[Block], most_lines: int, longest: int = 56
) -> Figure:
    """A block of over `most_lines` keeps only its label, its last line and those that combine."""
    lines = _lines_of_blocks(function)
    rows = {block: _rows(lines[block], most_lines, longest) for block in shown}
    sizes = {
        block: (
            max(len(text) for text, _ in own) * _CHARACTER + 2 * _PADDING,
            len(own) * _LINE + _PADDING,
        )
        for block, own in rows.items()
    }
    jumps = [
        (block, target)
        for block in shown
        for target, _ in successors(block.terminator)
        if target in rows
    ]
    centres, curves = _layout(sizes, jumps)
    canvas = Canvas()
    for (source, target), curve in zip(jumps, curves):
        is_back = shown.index(target) <= shown.index(source)
        canvas.arrow(curve, "snb-for", "snb-dashed" if is_back else "")
    for block, (x, y) in centres.items():
        width, height = sizes[block]
        left, top = x - width / 2, y - height / 2
        canvas.box(left, top, width, height, "snb-node snb-block")
        for number, (text, combines) in enumerate(rows[block]):
            middle = top + _PADDING / 2 + (number + 0.5) * _LINE
            if combines:
                canvas.box(left + 1, middle - _LINE / 2, width - 2, _LINE, "snb-mark", 0)
            style = "snb-hue snb-reduce" if combines else "" if number else "snb-keyword"
            canvas.text(left + _PADDING, middle, text, f"snb-mono snb-small {style}")
    return canvas.figure(f"The control-flow graph of {function.name}")


def _lines_of_blocks(function: Function) -> dict[Block, list[Line]]:
    groups = [[Line("entry:")]]
    for line in print_mlir([function]).lines[1:]:
        if line.code.startswith("^"):
            groups.append([line])
        elif line.depth:
            groups[-1].append(line)
    return dict(zip(function.blocks, groups))


def _rows(lines: list[Line], most: int, longest: int) -> list[Row]:
    rows: list[Row] = []
    for line in lines:
        combines = line.op is not None and "combines" in line.op.attrs
        if len(lines) <= most or combines or line is lines[0] or line is lines[-1]:
            text = _without_types(line.code)
            rows.append((text if len(text) <= longest else f"{text[: longest - 1]}…", combines))
        elif rows[-1][0] != "…":
            rows.append(("…", False))
    return rows


def _without_types(code: str) -> str:
    code = re.sub(r"\w+<[^<>]*(<[^<>]*>[^<>]*)*>", "type", code)
    if code.startswith("^"):
        return re.sub(r": \w+", "", code)
    return re.sub(r" : [^)]*", "", code)


def _layout(
    sizes: Mapping[Block, tuple[float, float]], jumps: list[tuple[Block, Block]]
) -> tuple[dict[Block, Position], list[list[Position]]]:
    with IMPORTING:
        import pygraphviz

    graph = pygraphviz.AGraph(directed=True, strict=False, ranksep=0.3, nodesep=0.3)
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(arrowhead="none")
    numbers = {block: number for number, block in enumerate(sizes)}
    for block, (width, height) in sizes.items():
        inches = {"width": width / _POINTS_PER_INCH, "height": height / _POINTS_PER_INCH}
        graph.add_node(numbers[block], **inches)
    keyed = [(numbers[a], numbers[b], str(key)) for key, (a, b) in enumerate(jumps)]
    for edge in keyed:
        graph.add_edge(*edge)
    graph.layout(prog="dot")
    centres = {block: _points(graph.get_node(n).attr["pos"])[0] for block, n in numbers.items()}
    return centres, [_points(graph.get_edge(*edge).attr["pos"]) for edge in keyed]


def _points(text: str) -> list[Position]:
    """Graphviz's y axis points up."""
    pairs = (pair.split(",") for pair in text.replace("\\\n", "").split())
    return [(float(x), -float(y)) for x, y in pairs]
