"""What stands in for a drawing that fails, so that the others can still be shown."""

from collections.abc import Callable, Iterable, Iterator

from markupsafe import Markup

from sparsenb.support.errors import SparseError
from sparsenb.views.canvas import Canvas
from sparsenb.views.figure import Figure
from sparsenb.views.markup import prose

_LONGEST_CAUSE = 200  # characters


def failure(what: str, error: BaseException) -> str:
    """One line that says what could not be drawn, and why."""
    message = error.message if isinstance(error, SparseError) else str(error)
    first = message.strip().partition("\n")[0][:_LONGEST_CAUSE]
    kind = "" if isinstance(error, SparseError) else type(error).__name__
    return f"{what} could not be drawn. {': '.join(filter(None, [kind, first]))}"


def failure_note(what: str, error: BaseException) -> Markup:
    note = Markup('<div class="snb-note snb-bad snb-error" role="alert">{}</div>')
    return note.format(prose(failure(what, error)))


def html_or_failure(what: str, draw: Callable[[], Markup]) -> Markup:
    try:
        return draw()
    except Exception as error:
        return failure_note(what, error)


def figures_or_failure(
    name: str, draw: Callable[[], Iterable[tuple[str, Figure]]]
) -> Iterator[tuple[str, Figure]]:
    """The named figures that `draw` makes. If it fails, a last one under `name` says why."""
    try:
        yield from draw()
    except Exception as error:
        yield name, sentence_figure(failure(f"The figure `{name}`", error).replace("`", ""))


def sentence_figure(sentence: str) -> Figure:
    canvas = Canvas()
    canvas.text(0, 0, sentence, "snb-mono")
    return canvas.figure(sentence)
