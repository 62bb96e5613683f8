"""A compilation as a whole: all its figures by name, its plain form, and its text."""

import os
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from markupsafe import Markup

from sparsenb.storage.spelling import format_name
from sparsenb.support.errors import SparseError
from sparsenb.views.boxes import Boxes
from sparsenb.views.code import flow_figures
from sparsenb.views.dependences import spaces
from sparsenb.views.failures import figures_or_failure
from sparsenb.views.figure import Figure, with_images
from sparsenb.views.header import header, signature, work_lines
from sparsenb.views.lattice import lattice_figures
from sparsenb.views.loops import loops_figure, loops_view, other_decisions, sections, verdict
from sparsenb.views.markup import page, render
from sparsenb.views.partial_results import tree_figure
from sparsenb.views.reduce import reports
from sparsenb.views.scene import Arguments, Scene

SHEETS = ("drawing", "cells", "loops", "views", "plan", "lattice", "step", "code")
FORMS = ("live", "static", "plain")
_MOST_PLAIN_BYTES = 200_000
_MOST_FALLBACK_BYTES = 40_000


def display_form() -> str:
    form = os.environ.get("SPARSENB_DISPLAY") or "live"
    if form not in FORMS:
        raise SparseError(f"SPARSENB_DISPLAY is {form!r}.", hint=f"Use one of {', '.join(FORMS)}.")
    return form


def figures(scene: Scene, arguments: Arguments = lambda part: None) -> dict[str, Figure]:
    """All of a compilation's figures by name. A name that comes again is numbered."""
    named: dict[str, Figure] = {}
    for name, figure in _figures(scene, arguments):
        names = (name if n == 1 else f"{name} {n}" for n in range(1, len(named) + 2))
        named[next(free for free in names if free not in named)] = figure
    return named


def _figures(scene: Scene, arguments: Arguments) -> Iterator[tuple[str, Figure]]:
    kinds: dict[str, Callable[[], Iterable[tuple[str, Figure]]]] = {
        "loops": lambda: [("loops", loops_figure(scene))],
        "tiles": lambda: (("tiles", each.tiles) for each in sections(scene) if each.tiles),
        "graph": lambda: lattice_figures(scene),
        "dependences": lambda: (
            ("dependences", s.figure) for s in spaces(scene, arguments) if s.figure
        ),
        "reduction": lambda: _reduce_figures(scene, arguments),
        "cfg": lambda: (("cfg", figure) for figure in flow_figures(scene.compilation)),
    }
    for name, draw in kinds.items():
        yield from figures_or_failure(name, draw)


def _reduce_figures(scene: Scene, arguments: Arguments) -> Iterator[tuple[str, Figure]]:
    for report in reports(scene, arguments):
        yield from [("reduction", report.stages.graph)] if report.stages else []
        yield from (("partial results", tree_figure(tree)) for tree in report.trees)


def picture(scene: Scene) -> Markup:
    """The header and the Loops view, for a compilation that is a cell's value."""
    if display_form() == "plain":
        return plain(scene, (), figures(scene))
    accesses = (access for plan in scene.compilation.plans for access in plan.expression.accesses)
    formats = {access.name: format_name(access.format) for access in accesses if access.subscripts}
    rich = page(header(scene, formats, work_lines(scene.compilation)) + loops_view(scene), *SHEETS)
    return with_fallback(rich, plain(scene, ()))


def framed(figure: Figure) -> Markup:
    """One figure as a cell's value."""
    if display_form() == "plain":
        return figure.img()
    return with_fallback(page(figure.inline(), *figure.sheets), figure.img())


def plain(
    scene: Scene,
    facts: Sequence[str],
    named: Mapping[str, Figure] | None = None,
    race: Markup | None = None,
) -> Markup:
    """HTML that survives an untrusted notebook: text, images and folds. By default, the loops."""
    room = _MOST_PLAIN_BYTES if named else _MOST_FALLBACK_BYTES
    images = {}
    for name, figure in (named or {"loops": loops_figure(scene)}).items():
        if not name.startswith(("cfg", "race")) and len(image := figure.img()) <= room:
            images[name], room = (figure.title, image), room - len(image)
    statements = scene.compilation.statements or [signature(scene)]
    return render(
        "plain.html",
        statements=statements,
        facts=facts,
        verdict=verdict(scene),
        images=images,
        race=race and with_images(race, SHEETS),
    )


def with_fallback(rich: Markup, fallback: Markup) -> Markup:
    """HTML that shows `rich`, or `fallback` where style sheets are dropped as untrusted."""
    return render("fallback.html", rich=rich, fallback=fallback)


def as_text(scene: Scene) -> str:
    compilation = scene.compilation
    lines = [
        *(compilation.statements or [signature(scene)]),
        "",
        compilation.text(),
        verdict(scene),
    ]
    for section in sections(scene):
        lines += [f"{conversion.name}: {conversion.reason}" for conversion in section.conversions]
        lines += _notes(section.boxes)
    lines += [textwrap.fill(sentence, 96) for _, sentence in other_decisions(scene)]
    return "\n".join(lines)


def _notes(boxes: Boxes) -> Iterator[str]:
    for note in boxes.numbers:
        sentences = " ".join([note.reason, *(remark.reason for remark in note.remarks)])
        yield textwrap.fill(
            f"{note.kind} {note.indices}: {sentences}", 96, subsequent_indent="    "
        )
