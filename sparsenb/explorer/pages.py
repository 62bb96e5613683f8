"""The explorer without a kernel: HTML with switches made of CSS, or plain pictures."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from sparsenb.explorer import drawing
from sparsenb.explorer.drawing import EarlierResults
from sparsenb.explorer.measuring import LIMIT, Outcome
from sparsenb.explorer.session import Session
from sparsenb.support.caching import cached_property
from sparsenb.views import gallery, links
from sparsenb.views.code import code_view
from sparsenb.views.failures import html_or_failure
from sparsenb.views.figure import Figure
from sparsenb.views.markup import page, render
from sparsenb.views.storage import copies, reads_as_it_is

MOST_BYTES = 230_000  # of the views; the rest of a page takes far less than 70 KB
_SECONDS_ALONE, _SECONDS_BEHIND_A_WIDGET = 10.0, 1.0  # of processor time, for drawing the views
_NEED_EVERY_STRATEGY = ("Reduce", "Compare")
_NEEDS_A_KERNEL = Markup("<p>Run the cell to see this.</p>")
_LEFT_OUT = Markup("<p>This is too large for a saved page. Run the cell to see it.</p>")

# Views that were drawn, by their name and by what they depend on.
Drawings = dict[tuple[str, object], Markup]


@dataclass(eq=False, repr=False)
class Page:
    """What a cell shows in place of the widget. `form` is "static", "plain" or "text".

    A page that stands behind a widget opens at the view that the widget is `showing`, and skips
    strategies that compile slowly. It takes over the `drawings` of the page that it replaces.
    `seconds_to_wait` is how many seconds it waits for earlier statements, which Reduce may need.
    """

    session: Session
    outcome: Outcome | None
    form: str = "static"
    showing: tuple[str, Markup] | None = None
    drawings: Drawings = field(default_factory=dict)
    seconds_to_wait: float = LIMIT

    @property
    def figures(self) -> dict[str, Figure]:
        """Each drawing by name. `save(path)` writes one to a file."""
        return drawing.figures(self.session)

    def __repr__(self) -> str:
        return drawing.as_text(self.session, self.outcome)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        html = {} if self.form == "text" else {"text/html": str(self.html)}
        return {"text/plain": repr(self), **html}

    @cached_property
    def html(self) -> Markup:
        session = self.session
        facts = [" · ".join(f"`{name}` {words}" for name, words in session.operands().items())]
        facts += [*drawing.work_as_text(session), *session.remarks]
        facts += [drawing.draw_status(self.outcome).striptags()]
        if self.form == "plain":
            return gallery.plain(session.scene, facts, self.figures, drawing.draw_race(session))
        fallback = html_or_failure("Loops", lambda: gallery.plain(session.scene, facts))
        return gallery.with_fallback(page(self._switchable(fallback), *gallery.SHEETS), fallback)

    def _switchable(self, fallback: Markup) -> Markup:
        session = self.session
        opened = self.showing[0] if self.showing else session.views[0]
        variants = session.variants()
        views = [view for view in session.views if view in (*drawing.DRAW, "Code", opened)]
        if self.showing and _is_bulky(variants[session.baseline]):
            variants = {}
            views = [view for view in views if view not in _NEED_EVERY_STRATEGY or view == opened]
        variants[session.strategy] = session
        panels: dict[str, dict[Markup, list[str]]] = {view: {} for view in views}
        room = MOST_BYTES - len(fallback)
        for view, name, html in self._each_drawing(views, variants, opened):
            if html not in panels[view]:
                size = len(html.encode()) + len(links.rules(html))
                html, room = (html, room - size) if size <= room else (_LEFT_OUT, room)
            panels[view].setdefault(html, []).append(name)
        return render(
            "static.html",
            header=drawing.draw_header(session),
            status=drawing.draw_status(self.outcome),
            strategies=list(variants),
            chosen=session.strategy,
            opened=opened,
            panels=panels,
            cell=self.showing and drawing.draw_cell(session),
        )

    def _each_drawing(
        self, views: list[str], variants: dict[str, Session], opened: str
    ) -> Iterator[tuple[str, str, Markup]]:
        """Each view under each strategy, while there is time to draw it.

        What the page opens at comes first, then the chosen strategy's other pictures, then the
        other strategies', and listings last.
        """
        chosen = self.session.strategy
        first = opened, chosen
        pairs = itertools.product(views, variants)
        seconds = _SECONDS_BEHIND_A_WIDGET if self.showing else _SECONDS_ALONE
        deadline = time.thread_time() + seconds
        before, earlier = dict(self.drawings), EarlierResults(self.seconds_to_wait)
        self.drawings.clear()
        for view, name in sorted(pairs, key=lambda p: (p != first, p[0] == "Code", p[1] != chosen)):
            if self.showing and (view, name) == first:
                yield view, name, self.showing[1]
                continue
            key = view, _cache_key(view, variants[name], variants.get(self.session.baseline))
            html = self.drawings.get(key) or before.get(key)
            if html is None or (html is _LEFT_OUT and name == chosen):
                has_time = time.thread_time() < deadline
                html = _drawn(view, variants[name], earlier) if has_time else _LEFT_OUT
            self.drawings[key] = html
            yield view, name, html


def _is_bulky(session: Session) -> bool:
    try:
        return session.is_bulky
    except Exception:  # its views will say why
        return False


def _cache_key(view: str, session: Session, baseline: Session | None) -> object:
    """A cache key for a drawing: sessions with equal keys draw the view alike."""
    if view == "Plan" and baseline and session.strategy != "auto":
        return baseline.cell()
    if view not in ("Storage", "Compare") or baseline is None:
        return session.cell()
    if view == "Compare":
        return baseline.cell()
    try:
        scene = session.scene
        shared = [d for d in scene.compilation.decisions if d.outcome == "threads"]
        reads = tuple((reads_as_it_is(scene, n), *copies(scene, n)) for n in session.operands())
    except Exception:  # its views will say why
        return session.cell()
    return baseline.cell(), reads, *((getattr(d.subject, "indices", ()), d.reason) for d in shared)


def _drawn(view: str, session: Session, earlier: EarlierResults) -> Markup:
    if view == "Reduce":
        return html_or_failure(view, lambda: drawing.draw_reduce(session, earlier))
    if view == "Code":
        return html_or_failure(view, lambda: code_view(session.scene.compilation, "parallel"))
    if view in drawing.DRAW:
        return html_or_failure(view, lambda: drawing.DRAW[view](session))
    return _NEEDS_A_KERNEL
