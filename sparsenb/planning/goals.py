"""What the search is given, a *goal*, and what it gives back: the plans that won and lost."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

from sparsenb.notation.tree import Access, Expr
from sparsenb.planning.plan import Path, Scan, Sizes, Step
from sparsenb.support.records import record

Steps = dict[Step, float]  # in running order, each with its cost

_MOST_LOSERS, _MOST_OF_A_KIND = 8, 3


class Rewriting(NamedTuple):
    """One step of a derivation: the `rule` that was applied, why, and the `value` that it gave."""

    rule: str
    reason: str
    value: Expr
    before: Goal


@record
class Goal:
    """What a nest must compute: `target = value`, or `target combine= value` from `initial`."""

    target: Access
    value: Expr
    sizes: Sizes
    combine: str | None = None
    initial: Access | None = None
    is_temporary: bool = False
    needs: tuple[Goal, ...] = ()  # the temporaries that the value reads
    rows: Path = field(default=(), kw_only=True)  # the loops over these must be outermost
    keeps: Expr | None = field(default=None, kw_only=True)  # of each row's largest entries
    scan: Scan | None = field(default=None, kw_only=True)
    leading: Path = field(default=(), kw_only=True)  # the first loops, if their order is settled
    is_disjoint: bool = field(default=False, kw_only=True)  # no element gets two terms
    derivation: tuple[Rewriting, ...] = field(default=(), compare=False)

    def rewritten(self, value: Expr, rule: str, reason: str, **changes: Any) -> Goal:
        """The goal with another form of its value, any other `changes`, and a record of why."""
        if value == self.value and all(getattr(self, name) == to for name, to in changes.items()):
            return self
        step = Rewriting(rule, reason, value, self)
        return replace(self, value=value, derivation=(*self.derivation, step), **changes)


class Candidate(NamedTuple):
    """A goal, and one list of steps that reach it, each with its cost."""

    goal: Goal
    steps: Mapping[Step, float]

    @property
    def cost(self) -> float:
        return sum(self.steps.values())

    @property
    def rules(self) -> tuple[str, ...]:
        return tuple(rewriting.rule for rewriting in self.goal.derivation)


class Shortlist(NamedTuple):
    """The candidate that won, and the cheapest of the others.

    Loops are fused only after the search, so `searched` is the winner as the search found it.
    """

    winner: Candidate
    searched: Candidate
    losers: tuple[Candidate, ...]

    def with_steps(self, steps: Mapping[Step, float]) -> Shortlist:
        return self._replace(winner=self.winner._replace(steps=steps))

    def after(self, first: Mapping[Step, float]) -> Shortlist:
        """The same candidates, each of which starts with the steps `first`."""
        best, *others = (
            c._replace(steps={**first, **c.steps}) for c in (self.winner, *self.losers)
        )
        return Shortlist(best, best, tuple(others))


def shortlist(
    chosen: Mapping[Step, float], tried: Sequence[Candidate], first: Collection[Step]
) -> Shortlist:
    """Finds the `chosen` steps among those tried, and keeps a few losers of each derivation.

    The steps `first` run before any of them.
    """
    *_, last = chosen
    ranked = sorted(tried, key=lambda candidate: candidate.cost)
    makers = {c.goal.target.name: c for c in reversed(ranked) if c.goal.target.name != last.name}
    rivals = [_completed(c, makers) for c in ranked if c.goal.target.name == last.name]
    winner = next(rival for rival in rivals if last in rival.steps)
    kinds, losers = Counter[tuple[str, ...]](), []
    for rival in sorted(rivals, key=lambda rival: rival.cost):
        kinds[rival.rules] += rival is not winner
        if rival is not winner and kinds[rival.rules] <= _MOST_OF_A_KIND:
            losers.append(rival)
    steps = {step: winner.steps.get(step, cost) for step, cost in chosen.items()}
    winner = winner._replace(steps=steps)
    found = Shortlist(winner, winner, tuple(losers[:_MOST_LOSERS]))
    return found.after(dict.fromkeys(first, 0.0))


def _completed(candidate: Candidate, makers: Mapping[str, Candidate]) -> Candidate:
    """The candidate, after the steps that make what its goal reads, such as a transposed copy."""
    first = {
        step: cost
        for access in candidate.goal.value.accesses
        if access.name in makers
        for step, cost in _completed(makers[access.name], makers).steps.items()
    }
    return candidate._replace(steps=first | dict(candidate.steps)) if first else candidate
