"""What `explore` and `timeline` call: opens a session, in the form that suits the front end."""

from collections.abc import Mapping, Sequence
from typing import Any

from sparsenb.explorer.kernel_session import KernelSession, Operands, kernel_session
from sparsenb.explorer.loops_session import loops_session
from sparsenb.explorer.measuring import ASKED_LIMIT, TimedCall, measure, record_threads
from sparsenb.explorer.pages import Page
from sparsenb.explorer.runner import ipython_shell
from sparsenb.explorer.session import Session
from sparsenb.support.errors import SparseError
from sparsenb.support.process import IMPORTING
from sparsenb.views.figure import Figure
from sparsenb.views.gallery import display_form
from sparsenb.views.timeline import timeline_figure


def explore_kernel(kernel: Any, inputs: Mapping[str, Any] | None) -> Any:
    """Opens an explorer on a kernel, with sample data if `inputs` is None."""
    return explorer_for(kernel_session(kernel, inputs))


def explore_loops(loops: Any, arguments: Sequence[Any] | None) -> Any:
    return explorer_for(loops_session(loops, arguments))


def explorer_for(session: Session, first: TimedCall | None = None, runs: bool = True) -> Any:
    """Opens the widget or a static page. If it `runs`, the session is timed and checked."""
    session.scene  # noqa: B018 - a kernel that does not compile is an error, not an explorer
    form = "text" if _is_terminal() else display_form()
    if form != "live":
        return Page(session, measure(session, first) if runs and session.can_run else None, form)
    with IMPORTING:
        from sparsenb.explorer.widget import Explorer  # ipywidgets is slow to import

    return Explorer(session, first, runs)


def _is_terminal() -> bool:
    shell = ipython_shell()
    return shell is not None and "text/html" not in shell.display_formatter.active_types


def kernel_timeline(kernel: Any, inputs: Mapping[str, Any]) -> Figure:
    return _timeline(KernelSession(kernel, Operands(inputs)))


def loops_timeline(loops: Any, arguments: Sequence[Any]) -> Figure:
    session = loops_session(loops, arguments)
    if not session.can_run:
        raise SparseError("A timeline runs on copies, so its arguments must not overlap.")
    return _timeline(session)


def _timeline(session: Session) -> Figure:
    activity = record_threads(session, ASKED_LIMIT)
    return timeline_figure(activity, session.scene.compilation)
