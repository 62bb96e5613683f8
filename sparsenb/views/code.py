"""The Code view: each stage's highlighted text, its changes, and the control-flow graph."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice

from markupsafe import Markup, escape
from pygments import token
from pygments.lexer import Lexer, RegexLexer
from pygments.lexers import GasLexer, LlvmLexer, PythonLexer

from sparsenb.compiler.compilation import Compilation
from sparsenb.ir.core import Block, Function
from sparsenb.ir.listing import Line, Listing
from sparsenb.ir.mlir.printer import print_mlir
from sparsenb.ir.structure import successors
from sparsenb.views.figure import Figure
from sparsenb.views.graphs import Diagram, DiagramEdge, DiagramNode, NodeStyle, diagram_figure
from sparsenb.views.markup import render

_MOST_BLOCKS = 80
_SUFFIXES = {"pseudocode": "txt", "llvm": "ll", "assembly": "s", "c": "c"}  # the rest are MLIR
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
    "c": "The same loops as one C file, to take away. Its first comment says how to call it.",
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
        file=f"{'kernel' if stage == 'c' else stage}.{_SUFFIXES.get(stage, 'mlir')}",
        graphs=list(flow_figures(compilation)) if stage == "cfg" else [],
    )


def stage_before(compilation: Compilation, stage: str) -> str | None:
    """The MLIR stage that this one is compared with, or None if it is the first or not MLIR."""
    stages = [name for name in compilation.stages if name not in _SUFFIXES]
    return stages[stages.index(stage) - 1] if stage in stages[1:] else None


def flow_figures(compilation: Compilation) -> Iterator[Figure]:
    """The control-flow graph of each function that branches, cut short if it is very large."""
    for function in (function for part in compilation.parts for function in part.stages.cfg):
        if function.blocks[1:]:
            yield flow_figure(function, function.blocks[:_MOST_BLOCKS], 3, longest=36)


def _differences(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    """Marks added and removed lines. Indentation and the numbers of values are ignored."""
    before, after = ([_NUMBERS.sub("", line.strip()) for line in text] for text in (old, new))
    for change, *bounds in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if change != "equal":
            yield from ((line, REMOVED) for line in old[bounds[0] : bounds[1]])
        mark = "" if change == "equal" else "snb-good"
        yield from ((line, mark) for line in new[bounds[2] : bounds[3]])


# Highlighted listings


class MlirLexer(RegexLexer):
    tokens = {
        "root": [
            (r"//.*", token.Comment),
            (r'"(\\.|[^"\\])*"', token.String),
            (r"[%@#][\w.$#]+", token.Name),
            (r"\^\w+", token.Name.Label),
            (r"(memref|vector|tensor|complex)<.*?>+|\b(index|[if]\d+)\b", token.Keyword.Type),
            (r"\w+\.[\w.]+(?<!\d)|\breturn\b", token.Keyword),
            (r"\w+|\s+|.", token.Text),
        ]
    }


class _CLexer(RegexLexer):
    """Reads each line alone, as listings are highlighted. A ` *` continues a comment."""

    tokens = {
        "root": [
            (r"^ \*.*|/\*.*?(\*/|$)", token.Comment),
            (r'"(\\.|[^"\\])*"|#.*', token.String),
            (r"(u?int\d*(_t)?|size_t|float|double|complex|bool|char|void)\b", token.Keyword.Type),
            (r"(for|while|if|else|break|continue|goto|return)\b", token.Keyword),
            (r"\w+|\s+|.", token.Text),
        ]
    }


_LEXERS = {"pseudocode": PythonLexer, "llvm": LlvmLexer, "assembly": GasLexer, "c": _CLexer}
# The shortest tags there are, since a listing has thousands.
_TAGS = {
    token.Keyword.Type: "i",
    token.Comment: "i",
    token.Keyword: "b",
    token.Name.Function: "b",
    token.Name.Label: "u",
    token.String: "u",
}
REMOVED = "snb-bad"  # marks a line that is shown, but is no part of the text
_MOST_HIGHLIGHTED = 1500  # lines
_PAGE = 250  # lines


def listing(lines: Iterable[tuple[str, str]], stage: str = "mlir") -> Markup:
    """Highlights lines as HTML. Each comes with the class that marks it, if any.

    The element's text is exactly the lines that are not `REMOVED`, so any copy of it is valid.
    Past the first lines, there is no highlighting, and there are pages that a browser lays out
    only when they come into sight.
    """
    lexer, rest = _LEXERS.get(stage, MlirLexer)(), iter(lines)
    parts = [_marked_lines([text], mark, lexer) for text, mark in islice(rest, _MOST_HIGHLIGHTED)]
    while page := list(islice(rest, _PAGE)):
        runs = groupby(page, key=lambda line: line[1])
        rows = "".join(_marked_lines([text for text, _ in run], mark) for mark, run in runs)
        parts.append(f'<span class="snb-page" style="--lines:{len(page)}">{rows}</span>')
    return Markup(f'<pre class="snb-listing" tabindex="0">{"".join(parts)}</pre>')


def _marked_lines(texts: list[str], mark: str, lexer: Lexer | None = None) -> str:
    """One element for consecutive lines that have the same mark."""
    text = "\n".join(texts)
    if mark == REMOVED:
        return f'<span class="{mark}" data-removed="{escape(text)}"></span>'
    classes = f' class="{mark}"' if mark else ""
    return f"<span{classes}>{_highlighted(text, lexer) if lexer else escape(text)}\n</span>"


def _highlighted(text: str, lexer: Lexer) -> str:
    parts = []
    for _, kind, word in lexer.get_tokens_unprocessed(text + "\n"):
        tag = next((tag for parent, tag in _TAGS.items() if kind in parent), None)
        safe = escape(word.rstrip("\n"))
        parts.append(f"<{tag}>{safe}</{tag}>" if tag else safe)
    return "".join(parts)


# The control-flow graph

_LISTING = NodeStyle(font_size=11, line_height=15, padding=8, flush_left=True)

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
    nodes = {names[block]: _block_node(lines[block], most_lines, longest) for block in shown}
    jumps = [
        DiagramEdge(names[block], names[target], is_dashed=places[target] <= places[block])
        for block in shown
        for target, _ in successors(block.terminator)
        if target in places
    ]
    title = f"The control-flow graph of {function.name}"
    return diagram_figure(Diagram(title, nodes, jumps, {"ranksep": "0.35", "nodesep": "0.3"}))


def _block_node(code: list[Line], most_lines: int, longest: int) -> DiagramNode:
    rows = _block_rows(code, most_lines, longest)
    lines = [
        [(text, "snb-hue snb-reduce" if combines else "" if number else "snb-keyword")]
        for number, (text, combines) in enumerate(rows)
    ]
    marked = frozenset(number for number, (_, combines) in enumerate(rows) if combines)
    return DiagramNode(lines, _LISTING, "snb-block", marked=marked)


def _lines_of_blocks(function: Function, printed: Listing) -> dict[Block, list[Line]]:
    groups = [[Line("entry:")]]
    for line in printed.lines[1:]:
        if line.code.startswith("^"):
            groups.append([line])
        elif line.depth:
            groups[-1].append(line)
    return dict(zip(function.blocks, groups))


def _block_rows(lines: list[Line], most: int, longest: int) -> list[Row]:
    rows: list[Row] = []
    for line in lines:
        combines = is_combining(line)
        if len(lines) <= most or combines or line is lines[0] or line is lines[-1]:
            text = _without_types(line.code)
            rows.append((text if len(text) <= longest else f"{text[: longest - 1]}…", combines))
        elif rows[-1][0] != "…":
            rows.append(("…", False))
    return rows


def is_combining(line: Line) -> bool:
    """Whether the line's operation combines a term into a reduction."""
    return line.op is not None and "combines" in line.op.attrs


def _without_types(code: str) -> str:
    code = re.sub(r"\w+<[^<>]*(<[^<>]*>[^<>]*)*>", "type", code)
    if code.startswith("^"):
        return re.sub(r": \w+", "", code)
    return re.sub(r" : [^)]*", "", code)
