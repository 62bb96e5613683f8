"""The Loops view as one drawing, for slides and for notebooks that are not trusted."""

import textwrap
from collections.abc import Iterator, Sequence

from sparsenb.views.canvas import Canvas
from sparsenb.views.figure import Figure
from sparsenb.views.loops.boxes import Box, Code, Note
from sparsenb.views.loops.view import Section, other_decisions, sections
from sparsenb.views.palette import kind_class
from sparsenb.views.scene import Scene
from sparsenb.views.tokens import CHARACTER_WIDTH, Token, length

_LINE, _INDENT, _INSET, _BADGE = 19, 22, 7, 23
_LONGEST_LINE = 84  # characters
_NOTES_BESIDE = 520  # the widest nest that has its notes on its right


def loops_figure(scene: Scene) -> Figure:
    canvas, y = Canvas(), 0.0
    for section in sections(scene):
        width = _width(section.boxes.items)
        for sentence in _preamble(section):
            y = _paragraph(canvas, 0, y, sentence, 100) + 4
        bottom = _draw(canvas, section.boxes.items, 0, y, width)
        x, y, columns = (width + 26, y + 4, 50) if width < _NOTES_BESIDE else (0, bottom + 8, 90)
        for note, number in section.boxes.numbers.items():
            y = _note(canvas, x, y, note, number, columns) + 8
        y = max(bottom, _paragraph(canvas, x, y, section.assembly, columns, "snb-muted")) + 14
    for _, sentence in other_decisions(scene):
        y = _paragraph(canvas, 0, y, sentence, 100, "snb-muted") + 4
    return canvas.figure("The loop nest")


def _preamble(section: Section) -> Iterator[str]:
    for conversion in section.conversions:
        yield f"{conversion.reason} The copy is {conversion.name}."
    if section.title:
        yield section.title.replace("<sub>", "[").replace("</sub>", "]").striptags()


def _rows(code: Code) -> list[list[Token]]:
    """A long line goes on, indented, in further rows."""
    rows: list[list[Token]] = [[("▸ ", "snb-muted")] if code.hidden else []]
    for token in code.tokens:
        if rows[-1] and length([*rows[-1], token]) > _LONGEST_LINE:
            rows.append([("    ", "")])
        rows[-1].append(token)
    return rows


def _width(items: Sequence[Box | Code]) -> float:
    widths = [0.0]
    for item in items:
        code = item.head if isinstance(item, Box) else item
        own = max(map(length, _rows(code))) * CHARACTER_WIDTH
        if isinstance(item, Box):
            tag = len(" · ".join(item.note.runs_on)) * 6.4 + 16
            own = max(own + _BADGE + tag + _INSET, _width(item.body) + _INDENT) + _INSET
        widths.append(own + code.indent * _INDENT)
    return max(widths)


def _draw(canvas: Canvas, items: Sequence[Box | Code], x: float, y: float, right: float) -> float:
    """Returns how far down it reached."""
    for item in items:
        if isinstance(item, Box):
            y = _box(canvas, item, x + item.head.indent * _INDENT, y + 4, right) + 4
        else:
            y = _code(canvas, item, x + item.indent * _INDENT, y)
    return y


def _code(canvas: Canvas, code: Code, x: float, y: float) -> float:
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
    y = _paragraph(canvas, x, y, title, columns - 6, f"snb-keyword snb-hue {colour}")
    y = _paragraph(canvas, x, y, note.reason, columns)
    for remark in note.remarks:
        y = _paragraph(canvas, x, y, remark.reason, columns, "snb-muted")
    return y


def _paragraph(
    canvas: Canvas, x: float, y: float, text: str, columns: int, classes: str = ""
) -> float:
    for line in textwrap.wrap(text.replace("`", ""), columns):
        canvas.text(x, y + 9, line, classes)
        y += 18
    return y
