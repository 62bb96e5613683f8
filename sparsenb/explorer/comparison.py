"""Lists the variants that the Compare view shows, and times them and SciPy for its chart."""

import copy
import operator
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from scipy import sparse

from sparsenb.backend.stopping import OutOfTime, checkpoint, time_limit
from sparsenb.execution.operands.converting import export
from sparsenb.execution.operands.taking import canonical, take
from sparsenb.explorer import measuring
from sparsenb.explorer.format_menu import format_menu
from sparsenb.explorer.kernel_session import KernelSession
from sparsenb.explorer.measuring import SLOW, CallFactory, compile_session, repeat
from sparsenb.explorer.session import Session
from sparsenb.notation.printing import show
from sparsenb.notation.program import Declaration
from sparsenb.storage.formats import CSR, dense_format
from sparsenb.storage.spelling import format_name
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError
from sparsenb.views.compare import Timing
from sparsenb.views.scene import Scene

_BUDGET = 0.1  # seconds for each bar


def variants(session: Session, operand: str | None) -> tuple[dict[str, Session], str]:
    """A session for each strategy, or each format of `operand`, and the baseline's name."""
    if operand is None or not isinstance(session, KernelSession):
        return session.variants(), session.baseline
    stored = session.stored[operand]
    formats = {
        f"{operand}: {f}": session.choose(f"format {operand}", f) for f in format_menu(stored)
    }
    return dict(formats), f"{operand}: {format_name(stored.format)}"


def scenes(sessions: Mapping[str, Session]) -> dict[str, Scene | str]:
    """Each session's scene, or the error's message if it does not compile."""
    found: dict[str, Scene | str] = {}
    for name, session in sessions.items():
        try:
            checkpoint()
            found[name] = copy.copy(session).scene  # its converted inputs go with the copy
        except SparseError as error:
            found[name] = error.message
    return found


def timings(session: Session, operand: str | None) -> Iterator[Timing]:
    """Times each variant, and then SciPy. It yields the chart's rows, as a job's work."""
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
    """A key that is equal for variants that do the very same work on the same inputs."""
    compilation = session.scene.compilation
    copies = [(step.source, step.format) for step in session.scene.conversions]
    return *compilation.statements, *copies, compilation.text("llvm")


def _timed(row: Timing, ready: CallFactory) -> Timing:
    """Fills in a row's times. The first call is left out if possible: it may compile checks."""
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
    """Times SciPy in its fastest format. It cannot be stopped, so a kernel must have finished."""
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


def _always(call: Callable[[], object]) -> CallFactory:
    return lambda: call


# SciPy's calls for the same computation. They depend on the user's data alone, and not on the
# formats picked for the kernel: SciPy is far slower in some, which nobody who uses it would choose.

_LONGEST = 2**26  # SciPy allocates for every row, so a longer dimension could fill the memory
_MOST_DENSITY = 0.25  # SciPy gets a dense matrix with fewer nonzeros as a sparse one
_COMPUTING_FORMATS = ("csr", "csc", "coo", "bsr", "dia")

# Statements with their tensors renamed a, b, c and their indices i, j, k, by first appearance.
_SCIPY: dict[str, Callable[..., Any]] = {
    "a(i) = sum[j](b(i,j) * c(j))": operator.matmul,
    "a(i) = sum[j](b(j) * c(i,j))": lambda x, A: A @ x,
    "a(i) = sum[j](b(j,i) * c(j))": lambda A, x: x @ A,
    "a(i) = sum[j](b(j) * c(j,i))": operator.matmul,
    "a(i,j) = sum[k](b(i,k) * c(k,j))": operator.matmul,
    "a(i,j) = sum[k](b(i,k) * b(k,j))": lambda A: A @ A,
    "a(i,j) = sum[k](b(i,k) * c(j,k))": lambda A, B: A @ B.T,
    "a(i,j) = sum[k](b(k,i) * c(k,j))": lambda A, B: A.T @ B,
    "a(i,j) = b(i,j) + c(i,j)": operator.add,
    "a(i,j) = b(i,j) - c(i,j)": operator.sub,
    "a(i,j) = b(i,j) * c(i,j)": operator.mul,
    "a(i,j) = b(i,j) + c(j,i)": lambda A, B: A + B.T,
    "a(i,j) = b(i,j) + c(i,j) + d(i,j)": lambda A, B, C: A + B + C,
    "a(i) = sum[j](b(i,j))": lambda A: A.sum(axis=1),
    "a(i) = sum[j](b(j,i))": lambda A: A.sum(axis=0),
    "a = sum[i,j](b(i,j))": lambda A: A.sum(),
}


def is_in_scipy(session: Session) -> bool:
    """Whether SciPy has the operation. It may still be unable to take the operands."""
    return isinstance(session, KernelSession) and _operation(session)[0] is not None


def scipy_calls(session: KernelSession) -> Iterator[tuple[str, Callable[[], Any]]]:
    """The call on csr, on csc and on the user's own formats, each with the formats' names.

    There are none if SciPy lacks the operation or cannot hold the operands, or no matrix is sparse.
    """
    operation, names = _operation(session)
    if operation is None:
        return
    given = {name: take(name, session.data.given[name]) for name in names}
    tensors = [*given.values(), *(session.stored[name] for name in names)]
    if any(each.format.fill != 0 or max(each.shape) > _LONGEST for each in tensors):
        return
    if not any(map(_is_sparse_matrix, given.values())):
        return
    plain = [_plain(name, given[name], session.stored[name].values.dtype) for name in names]
    own = [_own_format(session.data.given[name]) for name in names]
    tried = set()
    for formats in (["csr"] * len(names), ["csc"] * len(names), own):
        chosen = {n: f for n, f in enumerate(formats) if sparse.issparse(plain[n])}
        if (key := tuple(chosen.values())) not in tried:
            tried.add(key)
            operands = list(plain)
            for n, format in chosen.items():
                operands[n] = _in_format(plain[n], format, session.data.given[names[n]])
            yield ", ".join(dict.fromkeys(key)), partial(operation, *operands)


def _operation(session: KernelSession) -> tuple[Callable[..., Any] | None, list[str]]:
    """SciPy's function for the kernel, if there is one, and the names of its operands."""
    plan, *others = session.scene.compilation.plans
    text = f"{show(plan.result)} {plan.assignment} {show(plan.expression)}"
    tensors = list(dict.fromkeys(access.name for access in plan.expression.accesses))
    accesses = plan.result, *plan.expression.accesses
    indices = dict.fromkeys(index for access in accesses for index in access.indices)
    renamed = dict(zip([plan.result.name, *tensors], "abcd")) | dict(zip(indices, "ijk"))
    operation = _SCIPY.get(re.sub(r"\w+", lambda word: renamed.get(word[0], word[0]), text))
    return None if others else operation, tensors


def _is_sparse_matrix(stored: Stored) -> bool:
    if len(stored.shape) != 2:
        return False
    values = stored.values
    return stored.format.is_sparse or int(np.count_nonzero(values)) < _MOST_DENSITY * values.size


def _plain(name: str, stored: Stored, dtype: np.dtype) -> Any:
    """Converts a sparse matrix to a `csr_array`, and anything else to a NumPy array."""
    format = CSR if _is_sparse_matrix(stored) else dense_format(len(stored.shape))
    return export(canonical(name, take(name, stored, Declaration(format, dtype=dtype))))


def _own_format(given: Any) -> str:
    return given.format if sparse.issparse(given) and given.format in _COMPUTING_FORMATS else "csr"


def _in_format(matrix: Any, format: str, given: Any) -> Any:
    return matrix.tobsr(given.blocksize) if format == "bsr" else matrix.asformat(format)
