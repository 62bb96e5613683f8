"""A session's views by name, its figures, and its text. Every form of the explorer uses these."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from markupsafe import Markup

from sparsenb.compiler.compilation import Part
from sparsenb.explorer import comparison, measuring, runner
from sparsenb.explorer.kernel_session import KernelSession
from sparsenb.explorer.measuring import LIMIT, Outcome
from sparsenb.explorer.session import Session
from sparsenb.views import gallery
from sparsenb.views.compare import compare_view
from sparsenb.views.declared_race import declared_race_view
from sparsenb.views.dependences import dependences_view
from sparsenb.views.failures import failure, figures_or_failure, html_or_failure, sentence_figure
from sparsenb.views.figure import Figure, figures_in
from sparsenb.views.header import header
from sparsenb.views.lattice import lattice_view
from sparsenb.views.loops import loops_view
from sparsenb.views.markup import render
from sparsenb.views.plan import plan_view
from sparsenb.views.race import race_view
from sparsenb.views.reduce import reduce_view
from sparsenb.views.storage import Operand, drawn_operands, storage_view
from sparsenb.views.timeline import timeline_view

_NEEDS_EARLIER = "A tree of partial results needs the results of earlier statements."


class EarlierResults:
    """Runs the statements whose results a view needs, and waits at most `seconds` in all."""

    def __init__(self, seconds: float = 0) -> None:
        self.seconds = seconds
        self.misses = 0

    def arguments(self, session: Session, part: Part) -> Sequence[Any] | None:
        """The part's arguments. If they take too long, it counts a miss and returns None."""
        if not session.needs_earlier_results(part):
            return session.arguments(part)
        if self.seconds > 0:
            start = time.monotonic()
            job = runner.finish(map(session.arguments, [part]), self.seconds)
            self.seconds -= time.monotonic() - start
            if job.results:
                return job.latest
        self.misses += 1
        return None


def draw_header(session: Session) -> Markup:
    return html_or_failure(
        "The header",
        lambda: header(session.scene, session.operands(), session.work, session.remarks),
    )


def draw_loops(session: Session) -> Markup:
    return loops_view(session.scene, draw_race(session))


def draw_race(session: Session) -> Markup:
    def draw() -> Markup | None:
        if isinstance(session, KernelSession):
            return race_view(session.scene, session.kernel.compiler, session.inputs)
        return declared_race_view(session.scene, session.arguments)

    return html_or_failure("The race", lambda: draw() or Markup())


def draw_storage(session: Session) -> Markup:
    return storage_view(_operands(session))


def _operands(session: Session) -> list[Operand]:
    if not isinstance(session, KernelSession):
        return []
    return drawn_operands(session.scene, session.stored, session.threads, session.data.given)


def draw_plan(session: Session) -> Markup:
    return plan_view(session.scene)


def draw_lattice(session: Session) -> Markup:
    return lattice_view(session.scene)


def draw_dependences(session: Session) -> Markup:
    return dependences_view(session.scene, session.arguments)


def draw_reduce(session: Session, earlier: EarlierResults | None = None) -> Markup:
    """The Reduce view, without any tree whose `earlier` statements do not end in time."""
    earlier = earlier or EarlierResults(LIMIT)
    misses = earlier.misses
    html = draw_trees(session, earlier)
    return draw_missing_trees("They were not run.") + html if earlier.misses > misses else html


def draw_missing_trees(reason: str) -> Markup:
    return Markup('<p class="snb-muted">{} {}</p>').format(_NEEDS_EARLIER, reason)


def draw_trees(session: Session, earlier: EarlierResults | None = None) -> Markup:
    """Draws the Reduce view. Without `earlier` it may run for long, so a job must call it."""

    def others() -> list[str]:
        scenes = comparison.scenes(session.variants()).items()
        compiled = ((name, s.compilation) for name, s in scenes if not isinstance(s, str))
        return [name for name, compilation in compiled if "+reduce" in compilation.skeleton]

    arguments = partial(earlier.arguments, session) if earlier else session.arguments
    return reduce_view(session.scene, arguments, others)


def draw_compare(session: Session, operand: str | None = None) -> Markup:
    sessions, baseline = comparison.variants(session, operand)
    return compare_view(comparison.scenes(sessions), baseline)


def draw_timeline(name: str, session: Session) -> Markup:
    """Records and draws the timeline of the variant `name`. A job must call it."""
    activity = measuring.record_threads(session, measuring.LIMIT)
    return timeline_view(activity, session.scene.compilation, name)


# The views that need no controls of their own.
DRAW = {
    "Loops": draw_loops,
    "Plan": draw_plan,
    "Lattice": draw_lattice,
    "Dependences": draw_dependences,
    "Reduce": draw_reduce,
    "Compare": draw_compare,
    "Storage": draw_storage,
}


def draw_status(outcome: Outcome | None, activity: str = "") -> Markup:
    return render("status.html", outcome=outcome, activity=activity)


def draw_error(error: BaseException) -> Markup:
    return render("error.html", kind=type(error).__name__, message=str(error))


def draw_cell(session: Session) -> Markup:
    return render("cell.html", cell=session.cell(), caption=session.cell_caption)


def figures(session: Session) -> dict[str, Figure]:
    earlier = EarlierResults(LIMIT)
    named = gallery.figures(session.scene, partial(earlier.arguments, session))
    if earlier.misses:
        missing = sentence_figure(f"{_NEEDS_EARLIER} They did not end in {LIMIT} s.")
        named.setdefault("partial results", missing)
    for figure in figures_in(draw_race(session), gallery.SHEETS):
        named["race"] = figure

    def storage() -> Iterator[tuple[str, Figure]]:
        return ((f"storage {each.name}", each.figure) for each in _operands(session))

    return named | dict(figures_or_failure("storage", storage))


def work_as_text(session: Session) -> list[str]:
    try:
        return [str(line) for line in session.work]
    except Exception as error:
        return [failure("The estimate", error)]


def as_text(session: Session, outcome: Outcome | None) -> str:
    try:
        loops = gallery.as_text(session.scene)
    except Exception as error:
        loops = failure("Loops", error)
    operands = " · ".join(f"{name} {words}" for name, words in session.operands().items())
    status = draw_status(outcome).striptags()
    lines: Iterator[str] = filter(
        None, [operands, *work_as_text(session), *session.remarks, status]
    )
    return "\n".join([loops, "", *lines]).rstrip()
