"""The statements with their sums written out, and what each operand is."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from markupsafe import Markup, escape

from sparsenb.compiler.compilation import Compilation
from sparsenb.notation.printing import pieces, show_subscript
from sparsenb.notation.tree import Access, Expr
from sparsenb.storage.spelling import format_name
from sparsenb.storage.stored import Stored
from sparsenb.support.promotion import dtype_name
from sparsenb.views import links
from sparsenb.views.markup import render
from sparsenb.views.numerals import roughly
from sparsenb.views.scene import Scene

_SIGNS = {"sum": "Σ", "prod": "Π"}
_NAMED = "the named strategies"


class WorkLine(NamedTuple):
    """A sentence on how much work there is, and a `warning` if that ignores the sparsity."""

    sentence: str
    warning: str
    is_avoidable: bool  # by choosing `auto`

    def __str__(self) -> str:
        return f"{self.sentence} {self.warning}".strip()


def header(
    scene: Scene, operands: dict[str, str], work: list[WorkLine], remarks: tuple[str, ...] = ()
) -> Markup:
    """Draws the statements and their tensors. `operands` describes each input in a few words."""
    points = _points_of_terms(scene)
    statements = [
        Markup(" ").join(
            [
                *["let"] * plan.statement.is_let,
                formula(plan.sides[0], scene),
                plan.assignment,
                formula(plan.sides[1], scene, points),
            ]
        )
        for plan in scene.compilation.plans
    ]
    temporaries = {p.result.name for p in scene.compilation.plans if p.statement.is_let}
    results = {
        plan.result.name: _type_of(plan.result)
        for plan in scene.compilation.plans
        if plan.result.name not in temporaries
    }
    return render(
        "header.html",
        statements=statements,
        signature=signature(scene),
        operands=operands,
        results=results,
        work=work,
        remarks=remarks,
        palette=scene.palette,
    )


def _type_of(result: Access) -> str:
    element = dtype_name(result.dtype)
    return f"{format_name(result.format)} {element}" if result.subscripts else element


def work_lines(*compilations: Compilation) -> list[WorkLine]:
    """The estimated work of a kernel, as compiled under `auto`, under a named strategy, or both."""
    figures = {
        "`auto`" if each.options.is_auto else _NAMED: (roughly(cost), _warning(each))
        for each in compilations
        if (cost := each.cost) is not None
    }
    if len(set(figures.values())) < len(figures):
        figures = {"every strategy": figures["`auto`"]}
    lines: list[WorkLine] = []
    for who, (count, warning) in figures.items():
        unit = "" if lines else f" innermost iteration{'s' * (count != '1')}"
        sentence = f"About {count}{unit} under {who}{':' if warning else '.'}"
        lines.append(WorkLine(sentence, warning, is_avoidable=who == _NAMED))
    return lines


def _warning(compilation: Compilation) -> str:
    """Names the first statement that visits all of a sparse tensor's coordinates, if any does."""
    for plan, estimate in zip(compilation.plans, compilation.estimates):
        read = *plan.expression.accesses, *plan.shortlist.winner.goal.value.accesses
        if indices := estimate.scanned((*read, plan.result)):
            who = f"`{plan.result.name}`" if compilation.plans[1:] else "it"
            space = ",".join(map(str, indices))
            return f"{who} must visit every coordinate `({space})`, stored or not."
    return ""


def describe(stored: Stored) -> str:
    if not stored.shape:
        return dtype_name(stored.values.dtype)
    text = f"{format_name(stored.format)} {'×'.join(map(str, stored.shape))}"
    text += "" if stored.values.dtype == float else f" {dtype_name(stored.values.dtype)}"
    return f"{text}, {stored.values.size:,} stored" if stored.format.is_sparse else text


def formula(node: Expr, scene: Scene, points: dict[str, list[str]] | None = None) -> Markup:
    """Draws an expression. Hovering a term lights its tensor, and `points` light their terms."""
    return Markup("").join(_parts(node, scene, points or {}))


def _parts(node: Expr, scene: Scene, points: dict[str, list[str]]) -> Iterator[Markup]:
    for text, access in pieces(node):
        if access:
            term, tensor = scene.term(access), scene.original(access.name)
            own = links.source(links.access(term), links.tensor(tensor))
            classes = f"{scene.palette.of(tensor)} {own} {links.follower(*points.get(term, ()))}"
            shown = _with_index_arrays(access, scene) if access.computed else text
            yield Markup('<span class="snb-term snb-hue {}">{}</span>').format(classes, shown)
        elif reduction := re.fullmatch(r"(\w+)\[(.*)\]\(", text):
            sign = _SIGNS.get(reduction[1], reduction[1])
            yield Markup("{}<sub>{}</sub>(").format(sign, reduction[2])
        else:
            yield escape(text)


def _with_index_arrays(access: Access, scene: Scene) -> Markup:
    """An access whose subscripts show the tensors that they read in their own colours."""
    subscripts = (
        formula(s.computed, scene) if s.computed else show_subscript(s) for s in access.subscripts
    )
    return Markup("{}({})").format(access.name, Markup(",").join(subscripts))


def _points_of_terms(scene: Scene) -> dict[str, list[str]]:
    found = defaultdict(list)
    for lattice in (lattice for lattices in scene.lattices.values() for lattice in lattices):
        for point in lattice.points:
            key = lattice.key(point)
            for access in dict.fromkeys((*point.present, *point.restricted.accesses)):
                found[scene.term(access)].append(key)
    return found


def signature(scene: Scene) -> str:
    """For a user's loops, the line that names the function."""
    if scene.compilation.plans or not scene.compilation.parts:
        return ""
    function = scene.compilation.parts[0].listed
    names = dict.fromkeys(value.name.partition(".")[0] for value in function.arguments)
    return f"{function.name}({', '.join(names)})"
