"""The control-flow graph: a function's blocks, and the jumps between them."""

import re
from collections.abc import Sequence

from sparsenb.ir.core import Block, Function
from sparsenb.ir.listing import Line, Listing
from sparsenb.ir.mlir.printer import print_mlir
from sparsenb.ir.structure import successors
from sparsenb.views.figure import Figure
from sparsenb.views.graphs.diagram import Diagram, Edge, Node, Style
from sparsenb.views.graphs.painting import diagram_figure

_LISTING = Style(font_size=11, line_height=15, padding=8, flush_left=True)

Row = tuple[str, bool]  # a line's text, and whether it combines a reduction


def flow_figure(
    function: Function,
    shown: Sequence[Block],
    most_lines: int,
    longest: int = 56,
    printed: Listing | None = None,
) -> Figure:
    """Draws the blocks in `shown`, with a dashed arrow for a jump back.

    A block of over `most_lines` keeps only its label, its last line and those that combine.
    `printed` is the function's text, if its values are to have particular names.
    """
    lines = _lines_of_blocks(function, printed or print_mlir([function]))
    places = {block: place for place, block in enumerate(shown)}
    names = {block: f"block{place}" for block, place in places.items()}
    nodes = {names[block]: _node(_rows(lines[block], most_lines, longest)) for block in shown}
    jumps = [
        Edge(names[block], names[target], is_dashed=places[target] <= places[block])
        for block in shown
        for target, _ in successors(block.terminator)
        if target in places
    ]
    title = f"The control-flow graph of {function.name}"
    return diagram_figure(Diagram(title, nodes, jumps, {"ranksep": "0.35", "nodesep": "0.3"}))


def _node(rows: list[Row]) -> Node:
    lines = [
        [(text, "snb-hue snb-reduce" if combines else "" if number else "snb-keyword")]
        for number, (text, combines) in enumerate(rows)
    ]
    marked = frozenset(number for number, (_, combines) in enumerate(rows) if combines)
    return Node(lines, _LISTING, "snb-block", marked=marked)


def _lines_of_blocks(function: Function, printed: Listing) -> dict[Block, list[Line]]:
    groups = [[Line("entry:")]]
    for line in printed.lines[1:]:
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
