"""SciPy's calls for what a kernel computes, to time beside it.

They depend on the user's data alone, and not on the formats picked for the kernel: SciPy is far
slower in some formats, which nobody who uses it would choose.
"""

import operator
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sparsenb.execution.operands.converting import export
from sparsenb.execution.operands.taking import canonical, take
from sparsenb.explorer.kernel_session import KernelSession
from sparsenb.explorer.session import Session
from sparsenb.notation.printing import show
from sparsenb.notation.program import Declaration
from sparsenb.storage.formats import CSR, dense_format
from sparsenb.storage.stored import Stored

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
    """Does SciPy have the operation? It may still be unable to take the operands."""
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
    """A `csr_array` for a sparse matrix, and a NumPy array for anything else."""
    format = CSR if _is_sparse_matrix(stored) else dense_format(len(stored.shape))
    return export(canonical(name, take(name, stored, Declaration(format, dtype=dtype))))


def _own_format(given: Any) -> str:
    return given.format if sparse.issparse(given) and given.format in _COMPUTING_FORMATS else "csr"


def _in_format(matrix: Any, format: str, given: Any) -> Any:
    return matrix.tobsr(given.blocksize) if format == "bsr" else matrix.asformat(format)
