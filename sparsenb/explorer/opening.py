"""Opens an explorer, in the form that suits the place where it is shown."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from sparsenb.explorer.kernel_session import kernel_session
from sparsenb.explorer.loops_session import loops_session
from sparsenb.explorer.measuring import Outcome, first_call, measure
from sparsenb.explorer.pages import Page
from sparsenb.explorer.session import Session
from sparsenb.support.forks import IMPORTING
from sparsenb.views.gallery import display_form


def explore_kernel(
    kernel: Any, inputs: Mapping[str, Any] | None, remarks: tuple[str, ...] = (), runs: bool = True
) -> tuple[Any, Any]:
    """What the kernel returned, if it `runs`, and its explorer. No inputs means sample data."""
    session = kernel_session(kernel, inputs, remarks)
    if not runs:
        return None, _explorer_for(session, None)
    first = first_call(session)
    return first[0], _explorer_for(session, measure(session, first))


def explore_loops(loops: Any, arguments: Sequence[Any] | None) -> Any:
    session = loops_session(loops, arguments)
    return _explorer_for(session, measure(session) if session.can_run else None)


def _explorer_for(session: Session, outcome: Outcome | None) -> Any:
    form = "text" if _is_terminal() else display_form()
    if form != "live":
        return Page(session, outcome, form)
    with IMPORTING:
        from sparsenb.explorer.widget import Explorer  # ipywidgets is slow to import

    return Explorer(session, outcome)


def _is_terminal() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell is not None and "text/html" not in shell.display_formatter.active_types
