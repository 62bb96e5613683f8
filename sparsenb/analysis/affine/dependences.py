"""Finds two iterations of a loop that touch one element, or proves that there are none.

The search is exact for affine bounds, conditions and subscripts, and cautious for the rest.
Different arguments are taken not to overlap.
"""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from sparsenb.analysis.affine.constraints import Conflict
from sparsenb.analysis.affine.nests import ArrayAccess, Nests, varying_in
from sparsenb.analysis.affine.witnesses import Dependence, Suspicion, observe, solve
from sparsenb.ir.core import Op, Value
from sparsenb.support.decisions import in_words
from sparsenb.support.process import IMPORTING

# Counts and not seconds, so that a verdict is the same on every machine.
_MAX_PAIRS = 100_000
_FUNDS = 1_000  # for one function, in quick tries
_QUICK_STEPS, _PATIENT_STEPS, _PATIENT_PRICE = 30_000, 500_000, 100
_WARY_STEPS = 12_000


@dataclass(frozen=True)
class Undecided:
    reason: str


_TOO_HARD = Undecided("Its subscripts are too many or too intricate to prove independent.")
_NO_SOLVER = Undecided(
    "It writes an array, and islpy, which would prove the iterations independent, is not installed."
)


class Dependences:
    """Answers for the loops of one function, within one budget."""

    def __init__(self, nests: Nests) -> None:
        self.nests = nests
        self._pairs, self._funds = 0, _FUNDS

    def find(self, loop: Op) -> Dependence | Undecided | None:
        """A dependence that the loop really carries, or None if it is proved to carry none."""
        inside = self.nests.inside(loop)
        if not any(access.writes for access in inside):
            return None
        try:
            with IMPORTING:
                isl = importlib.import_module("islpy")
        except ImportError:
            return _NO_SOLVER
        found = self._search(isl, loop, inside)
        if not isinstance(found, Suspicion):
            return found
        return observe(self.nests.function, loop, found) or Undecided(
            f"Depending on {in_words(found.quotes[:2])}, one iteration may touch an element of"
            f" `{found.array}` that another writes. That could not be ruled out."
        )

    def _search(
        self, isl: Any, loop: Op, inside: list[ArrayAccess]
    ) -> Dependence | Suspicion | Undecided | None:
        """A certain dependence if there is one, and otherwise the first suspicion."""
        varying, found = varying_in(loop), None
        for first, second in self._candidates(inside):
            self._pairs += 1
            if self._pairs > _MAX_PAIRS or self._funds <= 0:
                return found or _TOO_HARD
            if self._plainly_apart(loop, varying, first, second):
                continue
            conflict = Conflict(self.nests, loop, varying, first, second)
            if found and conflict.unknowns:
                continue
            try:
                outcome = self._try(isl, conflict, loop, first, second)
            except isl.Error:
                return found or _TOO_HARD
            if isinstance(outcome, Dependence):
                return outcome
            found = found or outcome
        return found

    def _try(
        self, isl: Any, conflict: Conflict, loop: Op, *pair: ArrayAccess
    ) -> Dependence | Suspicion | None:
        """Each step of the solver gets slower as its numbers grow, so only small ones get many."""
        self._funds -= 1
        small = conflict.has_small_numbers()
        try:
            return solve(isl, _QUICK_STEPS if small else _WARY_STEPS, conflict, loop, *pair)
        except isl.Error:
            self._funds -= _PATIENT_PRICE
            if not small:
                raise
        return solve(isl, _PATIENT_STEPS, conflict, loop, *pair)

    def _candidates(self, inside: list[ArrayAccess]) -> Iterator[tuple[ArrayAccess, ArrayAccess]]:
        """Pairs that include a write. Reads of earlier writes come first, as the easiest to see."""
        forms = self.nests.forms
        distinct = {
            (a.writes, a.array, a.path, *(forms[s] for s in a.subscripts)): a for a in inside
        }
        groups: dict[tuple[Value, bool], list[ArrayAccess]] = {}
        for access in distinct.values():
            groups.setdefault((access.array, access.writes), []).append(access)
        for first_writes, second_writes in ((True, False), (False, True), (True, True)):
            for array in (array for array, writes in groups if writes):
                firsts = groups.get((array, first_writes), [])
                yield from product(firsts, groups.get((array, second_writes), []))

    def _plainly_apart(
        self, loop: Op, varying: set[Value], first: ArrayAccess, second: ArrayAccess
    ) -> bool:
        """`a[2 * i]` never meets `a[2 * i + 1]`, or itself in another iteration."""
        counter, step = loop.blocks[0].arguments[0], int(loop.operands[2].constant or 1)
        for subscripts in zip(first.subscripts, second.subscripts):
            if subscripts[0] is subscripts[1]:
                core = self._without_offsets(subscripts[0], varying)
                subscripts = core, core
            one, other = (self.nests.forms[subscript] for subscript in subscripts)
            if one.terms == other.terms and varying.intersection(one.terms) <= {counter}:
                stride, gap = one.terms.get(counter, 0) * step, one.constant - other.constant
                if (gap == 0 or gap % stride != 0) if stride else gap != 0:
                    return True
        return False

    def _without_offsets(self, value: Value, varying: set[Value]) -> Value:
        """In `start + i`, NumPy's sum may wrap, but it still differs wherever `i` does."""
        while (op := value.op) and op.name in ("add", "sub", "cast"):
            changing = [operand for operand in op.operands if operand in varying]
            is_lossy = op.name == "cast" and value not in self.nests.intervals.exact
            if len(changing) != 1 or is_lossy:
                break
            value = changing[0]
        return value
