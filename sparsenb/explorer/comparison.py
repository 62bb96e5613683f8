"""What the Compare view sets side by side, and the times that it charts."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from statistics import median

from sparsenb.backend.stopping import OutOfTime, checkpoint, time_limit
from sparsenb.execution.operands.taking import take
from sparsenb.explorer import measuring
from sparsenb.explorer.kernel_session import KernelSession
from sparsenb.explorer.measuring import SLOW, Ready, compile_session, repeat
from sparsenb.explorer.operands import format_menu
from sparsenb.explorer.scipy_rival import scipy_calls
from sparsenb.explorer.session import Session
from sparsenb.planning.plan import Conversion
from sparsenb.storage.spelling import format_name
from sparsenb.support.errors import SparseError
from sparsenb.views.compare import Timing
from sparsenb.views.scene import Scene

_BUDGET = 0.1  # seconds for each bar


def variants(session: Session, operand: str | None) -> tuple[dict[str, Session], str]:
    """Each strategy, or each format of an operand; and the one that differences are marked from."""
    if operand is None or not isinstance(session, KernelSession):
        return session.variants(), session.baseline
    stored = session.stored[operand]
    formats = {
        f"{operand}: {f}": session.choose(f"format {operand}", f) for f in format_menu(stored)
    }
    return dict(formats), f"{operand}: {format_name(stored.format)}"


def scenes(sessions: Mapping[str, Session]) -> dict[str, Scene | str]:
    """A refusal's message stands in for its scene."""
    found: dict[str, Scene | str] = {}
    for name, session in sessions.items():
        try:
            checkpoint()
            found[name] = copy.copy(session).scene  # its converted inputs go with the copy
        except SparseError as error:
            found[name] = error.message
    return found


def timings(session: Session, operand: str | None) -> Iterator[Timing]:
    """A job's work: the chart's rows, one by one. SciPy's is last."""
    first_with: dict[Hashable, Timing] = {}
    for name, each in variants(session, operand)[0].items():
        variant = copy.copy(each)
        try:
            code = name if operand else _code(variant)
            if earlier := first_with.get(code):
                yield replace(earlier, name=name, note=f"same code as `{earlier.name}`")
                continue
            compile_session(variant)
            first_with[code] = _timed(Timing(name), variant.ready)
            yield first_with[code]
        except (SparseError, MemoryError) as error:
            yield Timing(name, note=_reason(error))
        else:
            if operand and isinstance(variant, KernelSession):
                yield from _conversion(variant, operand)
    if isinstance(session, KernelSession):
        yield from _scipy(session, any(timing.is_finished for timing in first_with.values()))


def _code(session: Session) -> Hashable:
    """Variants that agree in this do the very same work on the same inputs."""
    compilation = session.scene.compilation
    steps = (step for plan in compilation.plans for step in plan.steps)
    copies = [(step.source, step.format) for step in steps if isinstance(step, Conversion)]
    return *compilation.statements, *copies, compilation.text("llvm")


def _timed(row: Timing, ready: Ready) -> Timing:
    """The row with its times, without the first call's if possible: that may compile checks."""
    limit = measuring.LIMIT
    try:
        call = ready()
        with time_limit(limit):
            first = measuring.timed(call)[1]
    except OutOfTime:
        return replace(row, seconds=[limit], is_over=True)
    if first > limit:  # Python code cannot be stopped
        return replace(row, seconds=[first])
    return replace(row, seconds=repeat(ready, _BUDGET, least=1 if first > SLOW else 5))


def _reason(error: Exception) -> str:
    return error.message if isinstance(error, SparseError) else "It needs too much memory."


def _conversion(session: KernelSession, operand: str) -> Iterator[Timing]:
    given, declared = session.data.given[operand], session.kernel.program.declaration(operand)
    if take(operand, given).format != session.stored[operand].format:
        convert = partial(take, operand, given, declared, session.threads)
        yield _timed(Timing("converting to it", role="conversion"), lambda: convert)


def _scipy(session: KernelSession, is_feasible: bool) -> Iterator[Timing]:
    """SciPy at its fastest. It cannot be stopped, so it gets only work that a kernel finished."""
    row, found = Timing("SciPy", role="peer"), list[Timing]()
    try:
        for formats, call in scipy_calls(session):
            if not is_feasible:
                yield replace(row, note="Not run, since it could not be stopped if it were slow.")
                return
            found.append(_timed(replace(row, note=f"on {formats}"), _always(call)))
            if median(found[-1].seconds) > measuring.LIMIT:
                break
    except (SparseError, MemoryError) as error:
        yield from [] if found else [replace(row, note=_reason(error))]
    if found:
        yield min(found, key=lambda timing: median(timing.seconds))


def _always(call: Callable[[], object]) -> Ready:
    return lambda: call
