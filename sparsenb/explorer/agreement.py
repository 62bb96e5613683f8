"""Decides whether two runs computed the same results, but for rounding.

Each element is judged alone, so a large one hides no error in a small one. Most pass by being
close to their own size. A sum that cancels does not: it keeps the rounding of its terms, which
are not in the result. So, as in Monte Carlo arithmetic, the reference runs again on inputs that are
nudged at random, and an element may differ by about as much as that moves it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sparsenb.backend.stopping import checkpoint
from sparsenb.storage.memory import fill_value
from sparsenb.storage.packing import coordinates_of, to_dense
from sparsenb.storage.stored import Stored

Nudge = Callable[[np.ndarray], np.ndarray]
Places = np.ndarray  # a row for each axis, and a column for each element

_PROBES = 4  # by chance, one nudge may hardly move an element
_SLACK = 4
_FINER = 64  # a nudge so much smaller moves a smooth result less, but one at a jump as far
_BLOCK = 1 << 18  # elements between two checkpoints


@dataclass(frozen=True)
class Verdict:
    """Whether two runs agree. `agrees` is None if rounding may be the cause, as `note` says."""

    agrees: bool | None
    note: str = ""


@dataclass(frozen=True)
class Reference:
    """A run to compare with. `rerun(nudge)` repeats it with `nudge` applied to each input array."""

    results: Sequence[Stored]
    inputs: Sequence[np.ndarray] = ()
    rerun: Callable[[Nudge], Sequence[Stored]] | None = None


def compare(results: Sequence[Stored], reference: Reference) -> Verdict:
    """Compares each result with the reference's, and returns the worst verdict."""
    worst = Verdict(True)
    for number, (ours, theirs) in enumerate(zip(results, reference.results, strict=True)):
        if (ours.shape, ours.values.dtype) != (theirs.shape, theirs.values.dtype):
            return Verdict(False, "The results have different shapes or types.")
        with np.errstate(all="ignore"):
            verdict = _judge(ours, reference, number)
        if verdict.agrees is False:
            return verdict
        worst = worst if verdict.agrees else verdict
    return worst


def _judge(result: Stored, reference: Reference, number: int) -> Verdict:
    expected = reference.results[number]
    if _fills_differ(result, expected):
        return Verdict(False, "The results have different fills.")
    epsilon = _epsilon([result.values, *reference.inputs])
    places = _distant_places(result, expected, epsilon)
    if not places.shape[1]:
        return Verdict(True)
    ours, theirs = _values_at(result, places), _values_at(expected, places)
    gap = _distance(ours, theirs)
    smooth, moved = np.zeros(len(gap)), np.zeros(len(gap))
    for coarse, fine in _nudged_results(reference, number, epsilon):
        far, near = (_distance(_values_at(each, places), theirs) for each in (coarse, fine))
        is_smooth = np.isfinite(far) & (near < far / 2) & _is_inexact(ours)
        smooth, moved = np.fmax(smooth, np.where(is_smooth, far, 0)), np.fmax(moved, far)
        if (gap <= _SLACK * smooth).all():
            return Verdict(True)

    is_open = gap > _SLACK * smooth
    is_wrong = is_open & ~_could_be_rounding(gap, theirs, moved, reference.inputs, epsilon)
    at = np.argmax(is_wrong if is_wrong.any() else is_open)
    place = f"At {places[:, at].tolist()} the result" if result.shape else "The result"
    example = f"{place} is {ours[at]!s}, against {theirs[at]!s}"
    if is_wrong.any():
        return Verdict(False, f"{example}.")
    return Verdict(None, f"{example} in a sequential run. Rounding alone may explain that.")


def _could_be_rounding(
    gap: np.ndarray,
    theirs: np.ndarray,
    moved: np.ndarray,
    inputs: Sequence[np.ndarray],
    epsilon: float,
) -> np.ndarray:
    """Marks the gaps that are too large to call agreement, yet might come from rounding."""
    is_at_a_jump = gap <= _SLACK * moved
    if not _is_inexact(theirs):
        return is_at_a_jump
    terms = max((array.size for array in inputs), default=0)
    is_long_sum = gap <= terms * epsilon * _size(theirs)
    # No nudge reaches terms that are made from integers, so the integers give the scale.
    integers = [array for array in inputs if array.size and not _is_inexact(array)]
    largest = max((max(float(a.max()), -float(a.min())) for a in integers), default=1)
    is_from_integers = (moved == 0) & (gap <= math.sqrt(epsilon) * largest)
    return np.isfinite(gap) & (is_at_a_jump | is_long_sum | is_from_integers)


def _nudged_results(
    reference: Reference, number: int, epsilon: float
) -> Iterator[tuple[Stored, Stored]]:
    """Reruns the reference in pairs, with the same random nudge at two sizes."""
    if reference.rerun is None or not any(map(_is_inexact, reference.inputs)):
        return
    for seed in range(_PROBES):
        sizes = math.sqrt(epsilon), math.sqrt(epsilon) / _FINER
        coarse, fine = (reference.rerun(_nudge(size, seed))[number] for size in sizes)
        yield coarse, fine


def _nudge(size: float, seed: int) -> Nudge:
    rng = np.random.default_rng(seed)

    def nudge(array: np.ndarray) -> np.ndarray:
        checkpoint()
        if not _is_inexact(array):
            return array
        nudged = array.copy(order="K")
        nudged += array * (size * (2 * rng.random(array.shape, np.float32) - 1))
        return np.where(np.isfinite(nudged), nudged, array)

    return nudge


def _distant_places(ours: Stored, theirs: Stored, epsilon: float) -> Places:
    """The places where two tensors are not close. An absent entry counts as the fill."""
    if not ours.format.is_sparse or not theirs.format.is_sparse:
        distant = _distant(to_dense(ours).ravel(), to_dense(theirs).ravel(), epsilon)
        return np.stack(np.unravel_index(distant, ours.shape or (1,)))
    is_alike = ours.format.levels == theirs.format.levels
    is_alike = is_alike and all(map(np.array_equal, ours.arrays[:-1], theirs.arrays[:-1]))
    if is_alike and not _distant(ours.values, theirs.values, epsilon).size:
        return np.empty((len(ours.shape), 0), np.int64)
    stored = [
        np.stack(coordinates_of(each)[0]) for each in ([ours] if is_alike else [ours, theirs])
    ]
    places = np.concatenate(stored, axis=1)
    return places[:, _distant(_values_at(ours, places), _values_at(theirs, places), epsilon)]


def _distant(ours: np.ndarray, theirs: np.ndarray, epsilon: float) -> np.ndarray:
    """The positions at which two flat arrays differ in more than the last half of their digits."""
    found = [np.empty(0, np.int64)]
    for start in range(0, len(ours), _BLOCK):
        checkpoint()
        left, right = ours[start : start + _BLOCK], theirs[start : start + _BLOCK]
        unequal = np.flatnonzero(left != right)
        if _is_inexact(ours):
            gap, size = _distance(left[unequal], right[unequal]), _size(right[unequal])
            unequal = unequal[np.isinf(gap) | (gap > math.sqrt(epsilon) * size)]
        found.append(start + unequal)
    return np.concatenate(found)


def _distance(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The absolute difference. Equal NaNs and infinities give 0, and unequal ones infinity."""
    if not _is_inexact(ours):
        return np.maximum(np.abs(ours.astype(float) - theirs.astype(float)), ours != theirs)
    gap = np.abs(ours - theirs).astype(float)
    is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    return np.where(is_same, 0, np.where(np.isnan(gap), np.inf, gap))


def _size(values: np.ndarray) -> np.ndarray:
    """The magnitude of each value's larger part, and at least the smallest normal number."""
    return np.maximum(abs(values.real), abs(values.imag)).clip(min=np.finfo(values.dtype).tiny)


def _values_at(stored: Stored, places: Places) -> np.ndarray:
    checkpoint()
    if not stored.format.is_sparse:
        return np.atleast_1d(to_dense(stored))[tuple(places)]
    coordinates, values = coordinates_of(stored)
    found = np.full(places.shape[1], _fill(stored))
    if len(values):
        keys, wanted = _keys(np.stack(coordinates), stored.shape), _keys(places, stored.shape)
        order = np.argsort(keys, kind="stable")
        checkpoint()
        nearest = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
        found = np.where(keys[nearest] == wanted, values[nearest], found)
    return found


def _keys(places: Places, shape: tuple[int, ...]) -> np.ndarray:
    """A sortable key for each place: its offset, or its bytes if offsets would overflow."""
    if math.prod(shape) < 2**63:
        return np.ravel_multi_index(tuple(places), shape)
    return np.ascontiguousarray(places.T, ">i8").view(f"S{8 * len(shape)}").ravel()


def _fills_differ(ours: Stored, theirs: Stored) -> bool:
    is_sparse = ours.format.is_sparse and theirs.format.is_sparse
    return is_sparse and bool(_distance(np.array(_fill(ours)), np.array(_fill(theirs))))


def _fill(stored: Stored) -> np.generic:
    return fill_value(stored.format.fill, stored.values.dtype)


def _epsilon(arrays: Sequence[np.ndarray]) -> float:
    """The machine epsilon of the narrowest floating-point type among the arrays."""
    return max((float(np.finfo(a.dtype).eps) for a in arrays if _is_inexact(a)), default=0)


def _is_inexact(array: np.ndarray) -> bool:
    return array.dtype.kind in "fc"
