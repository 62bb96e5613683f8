"""A function's pseudocode as a tree of boxes, one for each loop, with a note on each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from markupsafe import Markup

from sparsenb.compiler.compilation import Loop, Part
from sparsenb.ir.core import Op
from sparsenb.ir.listing import Line
from sparsenb.ir.pseudocode.folding import Fold
from sparsenb.ir.pseudocode.printer import outline
from sparsenb.views import links
from sparsenb.views.markup import render
from sparsenb.views.scene import PointKey, Scene, point_name
from sparsenb.views.tokens import Token, code_tokens, spans

_LONG = 30  # lines


@dataclass(frozen=True)
class Remark:
    topic: str
    outcome: str
    reason: str

    @property
    def label(self) -> str:
        """Its tag. Readers of a loop nest know "scalar" as a kind of variable."""
        if self.topic == "mlir":
            return "compare"
        return "no lanes" if self.outcome == "scalar" else self.outcome


_RARE = Remark("rare", "rarely", "It runs only for an element that the other loops leave in doubt.")


@dataclass(frozen=True)
class Note:
    """What there is to say about a loop. Loops of which the same is said share a note."""

    kind: str
    indices: str
    driver: str
    reason: str
    remarks: tuple[Remark, ...]

    @property
    def key(self) -> str:
        return links.key(self)

    @property
    def runs_on(self) -> list[str]:
        hardware = (r.outcome for r in self.remarks if r.topic in ("threads", "vector"))
        return [
            outcome for outcome in dict.fromkeys(hardware) if outcome not in ("scalar", "empty")
        ]


@dataclass(frozen=True)
class CodeLine:
    """One line. `indent` counts steps within its box. `hidden` lines are folded behind it."""

    tokens: list[Token]
    indent: int
    classes: str = ""
    hidden: Sequence[str] = ()
    case: str = ""  # the lattice point whose case it opens


@dataclass(frozen=True)
class Box:
    head: CodeLine
    note: Note
    number: int
    body: list[Box | CodeLine]


class Boxes:
    """One compiled function's pseudocode as a tree of boxes, one for each loop."""

    def __init__(self, scene: Scene, part: Part) -> None:
        self.scene = scene
        self.loops = {loop.label: loop for loop in scene.loops(part)}
        self.numbers: dict[Note, int] = {}
        asserts = (op for op in part.listed.walk() if op.name == "assert")
        self.checks = list(dict.fromkeys(map(_check, asserts)))
        _, *lines = outline(part.listed)
        self.length, self.has_cases = len(lines), False
        self.lattices = scene.lattices[part.nest] if part.nest else []
        self.items = list(self._items(lines, 1, None))

    def html(self) -> Markup:
        return render("boxes.html", items=self.items, checks=self.checks, noted=True, spans=spans)

    def beside_lattice(self) -> Markup:
        """The boxes without notes. A long nest keeps only its loops and cases."""
        is_cut = self.length > _LONG and self.has_cases
        items = list(_loops_and_cases(self.items)) if is_cut else self.items
        return render("boxes.html", items=items, checks=(), noted=False, spans=spans)

    def _items(
        self, lines: Sequence[Line | Fold], depth: int, around: Op | None
    ) -> Iterator[Box | CodeLine]:
        position = 0
        while position < len(lines):
            line, position = lines[position], position + 1
            if isinstance(line, Fold):
                hidden = ["    " * (each.depth - line.depth) + each.code for each in line.lines]
                yield CodeLine([(line.summary, "snb-muted")], line.depth - depth, hidden=hidden)
            elif loop := self._opened_by(line):
                start = position
                while position < len(lines) and lines[position].depth > line.depth:
                    position += 1
                yield self._box(loop, line, lines[start:position], depth)
            else:
                yield self._code(line, depth, around)

    def _opened_by(self, line: Line) -> Loop | None:
        is_header = line.code.startswith(("for ", "parallel for ", "while "))
        return self.loops.get(line.op.label) if is_header and line.op and line.op.label else None

    def _box(self, loop: Loop, head: Line, body: Sequence[Line | Fold], depth: int) -> Box:
        note = self._note(loop)
        number = self.numbers.setdefault(note, len(self.numbers) + 1)
        classes = links.follower(*map(links.loop, loop.indices))
        if point := loop.op.origin.point:
            classes += f" {links.source(links.point(*point))}"
            classes += f" {links.follower(*map(self._term, point[1]))}"
        if loop.op.attrs.get("guarded"):  # it serves every point of its lattice
            merged = (each for each in self.lattices if each.index in loop.indices)
            classes += f" {links.follower(*(each.key(p) for each in merged for p in each.points))}"
        code = CodeLine(code_tokens(head.code, self.scene), head.depth - depth, classes)
        return Box(code, note, number, list(self._items(body, head.depth + 1, loop.op)))

    def _term(self, access: str) -> str:
        name, parenthesis, rest = access.partition("(")
        return links.access(self.scene.original(name) + parenthesis + rest)

    def _note(self, loop: Loop) -> Note:
        decisions = (d for d in self.scene.decisions[loop.label] if d.topic != "parallel")
        remarks = dict.fromkeys(Remark(d.topic, d.outcome, d.reason) for d in decisions)
        if loop.op.origin.is_rare:
            remarks = {_RARE: None} | remarks
        tiled = {index for each in self.loops if each.tile for index in each.indices}
        is_in_tile = not loop.label.tile and tiled.issuperset(loop.indices)
        driver = loop.label.driver + " of its tile" * is_in_tile
        return Note(loop.kind, ", ".join(loop.indices), driver, loop.reason, tuple(remarks))

    def _code(self, line: Line, depth: int, around: Op | None) -> CodeLine:
        tokens, indent = code_tokens(line.code, self.scene), line.depth - depth
        if not (point := _case(line, around)):
            return CodeLine(tokens, indent)
        self.has_cases = True
        case = point_name(*point)
        classes = f"snb-case {links.source(links.point(*point))}"
        return CodeLine([*tokens, (f"  # {case}", "snb-muted")], indent, classes, case=case)


def _loops_and_cases(items: Sequence[Box | CodeLine]) -> Iterator[Box | CodeLine]:
    for item in items:
        if isinstance(item, Box):
            yield replace(item, body=list(_loops_and_cases(item.body)))
        elif item.case:
            yield replace(item, tokens=[("case ", "snb-keyword"), (item.case, "")])


def _case(line: Line, loop: Op | None) -> PointKey | None:
    """The lattice point whose case an `if` of a merge opens."""
    if not (line.op and line.op.name == "if" and line.code.endswith(":") and loop):
        return None
    merged = loop.origin.point
    if loop.name != "while" or loop.attrs.get("guarded") or not merged:
        return None
    side = line.op.blocks[line.code == "else:"]
    inner = (op.origin.point for op in side.walk() if op.name != "yield")
    found = next((point for point in inner if point and point[0] == merged[0]), None)
    return found if line.op.origin.point == merged else None


def _check(op: Op) -> str:
    owner = f"`{op.origin.tensor}`: " if op.origin.tensor else ""
    return owner + op.attrs["message"]
