"""The Loops view: a box for each loop, with a numbered note on whether it is parallel, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from sparsenb.compiler.compilation import Part
from sparsenb.ir.core import LoopLabel
from sparsenb.planning.laziness import usual
from sparsenb.planning.plan import Conversion, Nest
from sparsenb.support.decisions import Decision, in_words
from sparsenb.support.operators import OPERATORS
from sparsenb.views.boxes import Box, Boxes, CodeLine, Note
from sparsenb.views.canvas import Canvas
from sparsenb.views.figure import Figure
from sparsenb.views.header import formula
from sparsenb.views.markup import kind_class, render
from sparsenb.views.scene import Scene
from sparsenb.views.tiles import tile_figure
from sparsenb.views.tokens import CHARACTER_WIDTH, Token, length

_STRATEGIES = {
    "auto": "`auto` chooses what it expects to be fastest",
    "none": "`none` considers no loop",
    "dense-outer-loop": "`dense-outer-loop` considers the outermost loop, if its level is dense",
    "any-storage-outer-loop": "`any-storage-outer-loop` considers the outermost loop",
    "dense-any-loop": "`dense-any-loop` considers every loop over a dense level",
    "any-storage-any-loop": "`any-storage-any-loop` considers every `for` loop",
}
_CHECKED = "checked, and in rare cases computed again as written"
_ASSEMBLIES = {
    "pattern": "`{name}` has the entries of `{like}`, so only its values are written.",
    "append": "The entries of `{name}` come in order: one pass counts them, another fills them in.",
    "workspace": "The entries of a row of `{name}` come out of order, so each row is summed in a"
    " dense workspace and then sorted. An earlier pass counts them.",
    "unordered": "The entries of `{name}` are listed as they come, then sorted and combined.",
}
_TOP = (
    "Each row of `{name}` has a reservoir of the largest entries so far. When that is full, "
    "quickselect finds the least value to keep, which later entries must beat."
)


@dataclass(frozen=True)
class LoopsSection:
    """One compiled function, with the conversions that come before it."""

    title: Markup
    conversions: list[Conversion]
    assembly: str
    boxes: Boxes
    tiles: Figure | None


def loops_view(scene: Scene, race: Markup | None = None) -> Markup:
    """Draws the view. `race` shows the colliding writes of a loop that MLIR would parallelize."""
    return render(
        "loops.html",
        verdict=verdict(scene),
        sections=list(sections(scene)),
        decisions=other_decisions(scene),
        race=race,
    )


def verdict(scene: Scene) -> str:
    """Says which loops are parallel, and which the strategy considers."""
    compilation = scene.compilation
    shown = (part for part in compilation.parts if part.nest not in scene.on_demand)
    loops = [loop for part in shown for loop in scene.loops(part)]
    parallel = [loop for loop in loops if loop.kind.startswith("parallel")]
    indices = ", ".join(dict.fromkeys(f"`{i}`" for loop in parallel for i in loop.indices))
    if not loops:
        return "There are no loops."
    if not parallel:
        answer = "No loop is parallel."
    elif len(parallel) == len(loops):
        answer = f"{'Every' if loops[1:] else 'The'} loop is parallel: {indices}."
    else:
        verb = "are" if parallel[1:] else "is"
        answer = f"{len(parallel)} of {len(loops)} loops {verb} parallel: {indices}."
    if not compilation.plans or compilation.options.tile:
        return answer
    return f"{answer} The strategy {_STRATEGIES[compilation.options.strategy]}."


def sections(scene: Scene) -> Iterator[LoopsSection]:
    compilation = scene.compilation
    steps = [step for plan in compilation.plans for step in scene.steps(plan)]
    conversions: list[Conversion] = []
    for step in steps or compilation.parts:
        if isinstance(step, Conversion):
            conversions.append(step)
            continue
        title = nest_title(step.nest, scene) if step.nest and compilation.parts[1:] else Markup()
        yield LoopsSection(
            title, conversions, _assembly(step), Boxes(scene, step), tile_figure(scene, step)
        )
        conversions = []


def nest_title(nest: Nest, scene: Scene) -> Markup:
    assignment = (
        f"{OPERATORS[nest.assignment.combine].spelling}=" if nest.assignment.combine else "="
    )
    value = usual(nest.assignment.value)
    words = [formula(nest.written_target, scene), assignment, formula(value, scene)]
    remarks = ["a temporary"] * nest.is_temporary + [_CHECKED] * (value != nest.assignment.value)
    return Markup(" ").join(
        [*words, *map(Markup('<span class="snb-muted">{}</span>').format, remarks)]
    )


def _assembly(part: Part) -> str:
    if not part.nest:
        return ""
    like = part.nest.assembly.like
    sentence = _TOP if part.nest.assembly.keeps else _ASSEMBLIES.get(part.nest.assembly.mode, "")
    return sentence.format(name=part.nest.name, like=like and like.name)


def other_decisions(scene: Scene) -> list[tuple[str, str]]:
    """The topic and the sentence of each decision that is not about a listed loop."""
    found = list(dict.fromkeys((d.topic, with_subject(d)) for d in scene.decisions[None]))
    if names := [f"`{step.name}`" for step in scene.on_demand]:
        sentence = f"Only a failed check makes it form {in_words(names)}. Code shows their loops."
        found.append(("on demand", sentence))
    return found


def with_subject(decision: Decision) -> str:
    """A decision's reason, for a place where it does not stand beside what it is about."""
    subject = decision.subject
    name = ", ".join(subject.indices) if isinstance(subject, LoopLabel) else subject
    is_unsaid = isinstance(name, str) and name and f"`{name}" not in decision.reason
    return f"`{name}`: {decision.reason}" if is_unsaid else decision.reason


# The view as one drawing, for slides and for notebooks that are not trusted

_LINE, _INDENT, _INSET, _BADGE = 19, 22, 7, 23
_LONGEST_LINE = 84  # characters
_NOTES_BESIDE = 520  # the widest nest that has its notes on its right


def loops_figure(scene: Scene) -> Figure:
    canvas, y = Canvas(), 0.0
    for section in sections(scene):
        width = _width(section.boxes.items)
        for sentence in _preamble(section):
            y = canvas.paragraph(0, y, sentence, 100) + 4
        bottom = _draw(canvas, section.boxes.items, 0, y, width)
        x, y, columns = (width + 26, y + 4, 50) if width < _NOTES_BESIDE else (0, bottom + 8, 90)
        for note, number in section.boxes.numbers.items():
            y = _note(canvas, x, y, note, number, columns) + 8
        y = max(bottom, canvas.paragraph(x, y, section.assembly, columns, "snb-muted")) + 14
    for _, sentence in other_decisions(scene):
        y = canvas.paragraph(0, y, sentence, 100, "snb-muted") + 4
    return canvas.figure("The loop nest")


def _preamble(section: LoopsSection) -> Iterator[str]:
    for conversion in section.conversions:
        yield f"{conversion.reason} The copy is {conversion.name}."
    if section.title:
        yield section.title.replace("<sub>", "[").replace("</sub>", "]").striptags()


def _rows(code: CodeLine) -> list[list[Token]]:
    """Wraps a long line of code into indented rows."""
    rows: list[list[Token]] = [[("▸ ", "snb-muted")] if code.hidden else []]
    for token in code.tokens:
        if rows[-1] and length([*rows[-1], token]) > _LONGEST_LINE:
            rows.append([("    ", "")])
        rows[-1].append(token)
    return rows


def _width(items: Sequence[Box | CodeLine]) -> float:
    widths = [0.0]
    for item in items:
        code = item.head if isinstance(item, Box) else item
        own = max(map(length, _rows(code))) * CHARACTER_WIDTH
        if isinstance(item, Box):
            tag = len(" · ".join(item.note.runs_on)) * 6.4 + 16
            own = max(own + _BADGE + tag + _INSET, _width(item.body) + _INDENT) + _INSET
        widths.append(own + code.indent * _INDENT)
    return max(widths)


def _draw(
    canvas: Canvas, items: Sequence[Box | CodeLine], x: float, y: float, right: float
) -> float:
    """Draws boxes and lines from `y` down, and returns the bottom edge."""
    for item in items:
        if isinstance(item, Box):
            y = _box(canvas, item, x + item.head.indent * _INDENT, y + 4, right) + 4
        else:
            y = _code(canvas, item, x + item.indent * _INDENT, y)
    return y


def _code(canvas: Canvas, code: CodeLine, x: float, y: float) -> float:
    for row in _rows(code):
        canvas.text(x, y + _LINE / 2, row, "snb-mono snb-pre")
        y += _LINE
    return y


def _box(canvas: Canvas, box: Box, x: float, top: float, right: float) -> float:
    colour, middle = kind_class(box.note.kind), top + 2 + _LINE / 2
    canvas.box(x, top, right - x, len(_rows(box.head)) * _LINE + 4, f"snb-band {colour}")
    _badge(canvas, x + _INSET + 8, middle, box.number, colour)
    if tag := " · ".join(box.note.runs_on):
        canvas.text(right - _INSET, middle, tag, f"snb-small snb-end snb-hue {colour}")
    y = _code(canvas, box.head, x + _INSET + _BADGE, top + 2) + 5
    bottom = _draw(canvas, box.body, x + _INDENT, y, right - _INSET) + 3
    line = {"while": "snb-dashed", "for": ""}.get(box.note.kind, "snb-thick")
    canvas.box(x, top, right - x, bottom - top, f"snb-outline {colour} {line}")
    return bottom


def _badge(canvas: Canvas, x: float, y: float, number: int, colour: str) -> None:
    canvas.circle(x, y, 8, f"snb-solid {colour}")
    canvas.text(x, y, str(number), "snb-inverse snb-middle")


def _note(canvas: Canvas, x: float, y: float, note: Note, number: int, columns: int) -> float:
    colour = kind_class(note.kind)
    _badge(canvas, x + 8, y + 9, number, colour)
    x += _BADGE
    title = f"{note.kind} {note.indices}" + (f", over {note.driver}" if note.driver else "")
    y = canvas.paragraph(x, y, title, columns - 6, f"snb-keyword snb-hue {colour}")
    y = canvas.paragraph(x, y, note.reason, columns)
    for remark in note.remarks:
        y = canvas.paragraph(x, y, remark.reason, columns, "snb-muted")
    return y
