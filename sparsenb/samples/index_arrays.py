"""Keeps the subscripts that a small problem computes inside its arrays.

An index array that is a whole subscript, as in `x(head(e))`, takes values below that dimension's
size. For `x(3 * node(e) + k)` and the like, the dimension grows, or else the values shrink.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from sparsenb.execution.binding import Variables
from sparsenb.execution.subscripts import Subscripts
from sparsenb.notation.inference import typed_subscript
from sparsenb.notation.tree import Access, Computed
from sparsenb.samples.shapes import ShapeSolver
from sparsenb.samples.slicing import colliding_rows
from sparsenb.storage.packing import to_dense
from sparsenb.storage.stored import Stored
from sparsenb.support.errors import SparseError, SubscriptError

_USUAL, _ATTEMPTS, _LONGEST = 3, 12, 48

Root = Hashable  # stands for a set of equally long axes and indices
Ranges = Mapping[str, range]  # the values that each index array may hold


class Selection(NamedTuple):
    """A subscript of statement `number` that reads only inputs, and selects along `root`."""

    number: int
    computed: Computed
    root: Root

    @property
    def array(self) -> str:
        """The name of the index array, if the subscript is just that."""
        value = self.computed.value
        return value.name if isinstance(value, Access) and value.subscripts else ""


def selections(solver: ShapeSolver) -> Iterator[Selection]:
    for number, sizer in enumerate(solver.sizers):
        seen = solver.seen[number]
        for computed in sizer.statement.expression.computed:
            if all(seen.get(a.name) is solver.first.get(a.name) for a in computed.accesses):
                yield Selection(number, computed, solver.sets[number, computed.index])


def fit_subscripts(solver: ShapeSolver, make: Callable[[Ranges], Variables]) -> None:
    """Has `make` build inputs, again and again, until sizes and index arrays suit each other."""
    chosen, raised, lowered = list(selections(solver)), Counter[str](), Counter[str]()

    def allowed(name: str) -> range:
        size = min((solver.sizes[s.root] for s in chosen if s.array == name), default=_USUAL)
        return range(raised[name], max(raised[name] + 1, size - lowered[name]))

    for _ in range(_ATTEMPTS):
        inputs = make({name: allowed(name) for name in solver.program.index_arrays})
        needs = ((s, _needed(s, solver, inputs)) for s in chosen if not s.array)
        misfits = [(s, size) for s, size in needs if not 0 <= size <= solver.sizes[s.root]]
        if not misfits:
            return
        selection, size = misfits[0]
        if size > 0 and _may_grow(selection, size, solver):
            solver.resize(selection.root, size)
        else:
            (raised if size < 0 else lowered).update({a.name for a in selection.computed.accesses})


def _needed(selection: Selection, solver: ShapeSolver, inputs: Variables) -> int:
    """The size that a subscript needs, or -1 if it is negative. Other mistakes show in the call."""
    number, computed, _ = selection
    others = (index for index in solver.sizers[number].indices if index != computed.index)
    extents = {index: solver.sizes[solver.sets[number, index]] for index in others}
    try:
        return Subscripts(inputs.stored, extents).reach(typed_subscript(computed, inputs.types()))
    except SparseError as error:
        return -1 if isinstance(error, SubscriptError) else 0


def _may_grow(selection: Selection, size: int, solver: ShapeSolver) -> bool:
    """Whether the dimension is free, and growing it would not lengthen the subscript too."""
    number, computed, root = selection
    own = {solver.sets[number, index] for index in computed.indices}
    is_free = root not in {*own, *solver.fixed} and size <= solver.limits.get(root, size)
    return is_free and (size <= _LONGEST or not computed.accesses)


def followed(
    solver: ShapeSolver, stored: Mapping[str, Stored], settled: Collection[Root]
) -> dict[Root, set[int]]:
    """The coordinates that a window keeps for its index arrays, along roots that are not `settled`.

    Those are some elements, two of which collide if there is a scatter, and all that they select.
    """
    kept, closed = dict[Root, set[int]](), set[Root]()
    direct = [s for s in selections(solver) if s.array and stored[s.array].format.plain]
    scatters = [s for s in direct if s.computed in solver.sizers[s.number].scattered]
    for selection in (*(s for s in scatters if not s.computed.computed), *direct):
        array = to_dense(stored[selection.array])
        roots = [solver.sets[axis] for axis in solver.first[selection.array]]
        for axis, root in enumerate(roots):
            first = colliding_rows(array) if selection in scatters and not axis else []
            wanted = list(dict.fromkeys([*first, *range(solver.sizes[root])]))
            if root not in settled:
                kept.setdefault(root, set(wanted[: solver.sizes[root]]))
        closed.update(roots)
        part = array[np.ix_(*(sorted(kept.get(r, range(solver.sizes[r]))) for r in roots))]
        values = kept.get(selection.root, set()).union(part.ravel().tolist())
        if selection.root not in (*closed, *settled) and 0 < len(values) <= _LONGEST:
            kept[selection.root], solver.sizes[selection.root] = values, len(values)
    return kept


def folded(values: np.ndarray, allowed: range) -> np.ndarray:
    """Integers that lie in a range: these if they do, or else their ranks, wrapped round."""
    if np.isin(values, allowed).all():
        return values
    ranks = np.unique(values, return_inverse=True)[1] if values.ndim else len(allowed) - 1
    return np.asarray(allowed.start + ranks % len(allowed)).astype(values.dtype)
