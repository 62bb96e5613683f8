"""The timeline of a call's threads, for the widget and for `timeline` in the Python interface."""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from sparsenb.explorer import measuring
from sparsenb.explorer.kernel_session import KernelSession
from sparsenb.explorer.loops_session import loops_session
from sparsenb.explorer.operands import Operands
from sparsenb.explorer.session import Session
from sparsenb.support.errors import SparseError
from sparsenb.views.figure import Figure
from sparsenb.views.timeline.view import timeline_figure, timeline_view


def draw_timeline(name: str, session: Session) -> Markup:
    """A job's work: the timeline of the variant `name`."""
    activity = measuring.record_threads(session, measuring.LIMIT)
    return timeline_view(activity, session.scene.compilation, name)


def kernel_timeline(kernel: Any, inputs: Mapping[str, Any]) -> Figure:
    return _figure(KernelSession(kernel, Operands(inputs)))


def loops_timeline(loops: Any, arguments: Sequence[Any]) -> Figure:
    session = loops_session(loops, arguments)
    if not session.can_run:
        raise SparseError("A timeline runs on copies, so its arguments must not overlap.")
    return _figure(session)


def _figure(session: Session) -> Figure:
    activity = measuring.record_threads(session, measuring.ASKED_LIMIT)
    return timeline_figure(activity, session.scene.compilation)
