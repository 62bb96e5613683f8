"""The Loops view: what loops a kernel becomes, which run in parallel, and why."""

from collections.abc import Iterator
from dataclasses import dataclass

from markupsafe import Markup

from sparsenb.compiler.compilation import Part
from sparsenb.ir.core import LoopLabel
from sparsenb.planning.plan import Conversion, Nest
from sparsenb.support.decisions import Decision
from sparsenb.support.operators import OPERATORS
from sparsenb.views.figure import Figure
from sparsenb.views.header import formula
from sparsenb.views.loops.boxes import Boxes
from sparsenb.views.loops.tiles import tile_figure
from sparsenb.views.markup import render
from sparsenb.views.scene import Scene

_STRATEGIES = {
    "auto": "`auto` chooses what it expects to be fastest",
    "none": "`none` considers no loop",
    "dense-outer-loop": "`dense-outer-loop` considers the outermost loop, if its level is dense",
    "any-storage-outer-loop": "`any-storage-outer-loop` considers the outermost loop",
    "dense-any-loop": "`dense-any-loop` considers every loop over a dense level",
    "any-storage-any-loop": "`any-storage-any-loop` considers every `for` loop",
}
_ASSEMBLIES = {
    "pattern": "`{name}` has the entries of `{like}`, so only its values are written.",
    "append": "The entries of `{name}` come in order: one pass counts them, another fills them in.",
    "workspace": "The entries of a row of `{name}` come out of order, so each row is summed in a"
    " dense workspace and then sorted. An earlier pass counts them.",
    "unordered": "The entries of `{name}` are listed as they come, then sorted and combined.",
}


@dataclass(frozen=True)
class Section:
    """One compiled function, with the conversions that come before it."""

    title: Markup
    conversions: list[Conversion]
    assembly: str
    boxes: Boxes
    tiles: Figure | None


def loops_view(scene: Scene, race: Markup | None = None) -> Markup:
    """`race` shows the colliding writes of a loop that MLIR would have run in parallel."""
    return render(
        "loops.html",
        verdict=verdict(scene),
        sections=list(sections(scene)),
        decisions=other_decisions(scene),
        race=race,
    )


def verdict(scene: Scene) -> str:
    """The answer in one sentence."""
    compilation = scene.compilation
    loops = compilation.loops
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


def sections(scene: Scene) -> Iterator[Section]:
    compilation = scene.compilation
    steps = [step for plan in compilation.plans for step in scene.steps(plan)]
    conversions: list[Conversion] = []
    for step in steps or compilation.parts:
        if isinstance(step, Conversion):
            conversions.append(step)
            continue
        title = nest_title(step.nest, scene) if step.nest and compilation.parts[1:] else Markup()
        yield Section(
            title, conversions, _assembly(step), Boxes(scene, step), tile_figure(scene, step)
        )
        conversions = []


def nest_title(nest: Nest, scene: Scene) -> Markup:
    assignment = (
        f"{OPERATORS[nest.assignment.combine].spelling}=" if nest.assignment.combine else "="
    )
    words = [formula(nest.target, scene), assignment, formula(nest.assignment.value, scene)]
    temporary = Markup('<span class="snb-muted">a temporary</span>')
    return Markup(" ").join(words + [temporary] * nest.is_temporary)


def _assembly(part: Part) -> str:
    if not part.nest:
        return ""
    like = part.nest.assembly.like
    sentence = _ASSEMBLIES.get(part.nest.assembly.mode, "")
    return sentence.format(name=part.nest.name, like=like and like.name)


def other_decisions(scene: Scene) -> list[tuple[str, str]]:
    """The topic and the sentence of each decision that is not about a listed loop."""
    return list(dict.fromkeys((d.topic, _with_subject(d)) for d in scene.decisions[None]))


def _with_subject(decision: Decision) -> str:
    subject = decision.subject
    name = ", ".join(subject.indices) if isinstance(subject, LoopLabel) else subject
    is_unsaid = isinstance(name, str) and name and f"`{name}" not in decision.reason
    return f"`{name}`: {decision.reason}" if is_unsaid else decision.reason
