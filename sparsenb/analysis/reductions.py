"""The reduction recognizer, which the strategies, the affine pass and the vectorizer all ask.

A carried value `s` is a reduction by an operator if each iteration yields `s op x` for an `x`
that it could compute without knowing any carried value. The proof follows `s` forward through
the body. Every value that it reaches must be a *partial result*, again of the form `s op x`:

    s op x, x op s, s - x       a step; subtracting adds the negation
    x if x > s else s           a step of max, and likewise of min
    a select or an if           when both sides are partial results
    a nested loop's value       when it starts from one and each iteration yields one

Any other use would see a total that depends on the order of the iterations. The one
exception is the `argmax` that is carried just after a `max`: it may look at that running value.
"""

from sparsenb.ir.core import Op, Value, users
from sparsenb.ir.opcodes import COMPARISONS, REDUCTION_KINDS, WRITES
from sparsenb.ir.structure import carried_arguments, handovers, is_identity
from sparsenb.support.operators import OPERATORS, PLACES
from sparsenb.support.records import record


@record
class Reduction:
    """The carried value at `position` is a reduction by the operator `kind`.

    `steps` are the combining operations, in program order: none if the value never changes.
    `partials` are the values that hold a partial result, beginning with the carried one.
    """

    position: int
    kind: str
    steps: tuple[Op, ...]
    partials: tuple[Value, ...]

    @property
    def needs_order(self) -> bool:
        """Whether another grouping could change more than the rounding."""
        return needs_order(self.kind, self.partials[0])


@record
class NotAReduction:
    """The carried value at `position` is no reduction, because of `op`."""

    position: int
    reason: str
    op: Op


WHY_ORDER = "a part of a product of floats could overflow or vanish where the whole does not"


def needs_order(kind: str, total: Value) -> bool:
    """Whether this is a product of floats. 2 * 0.5 * 2 * 0.5 ... is 1, but its 2s alone are inf."""
    return kind == "mul" and total.type.element.kind in "fc"


def must_keep_order(loop: Op) -> bool:
    """Whether a loop carries a reduction that `needs_order`."""
    has_floats = any(needs_order("mul", result) for result in loop.results)
    verdicts = recognize(loop) if has_floats else ()
    return any(isinstance(verdict, Reduction) and verdict.needs_order for verdict in verdicts)


def recognize(loop: Op, *, nan_free: bool = False) -> list[Reduction | NotAReduction]:
    """A verdict on each value that a loop carries; with `nan_free`, for data that has no NaN."""
    if not loop.results:
        return []
    flow = _DataFlow(loop)
    return [_ReductionProof(flow, n, nan_free).verdict() for n in range(len(loop.results))]


def continued_totals(loop: Op, row: Op) -> list[Reduction]:
    """The loop's totals that an inner loop's go into, if those start afresh and only do that."""
    uses = users(loop.blocks[0])

    def continues(total: Reduction, inner: Reduction) -> bool:
        start, result = row.operands[3 + inner.position], row.results[inner.position]
        is_alike = [step.name for step in total.steps] == [inner.kind] and not inner.needs_order
        return is_alike and is_identity(start, inner.kind) and uses.get(result) == list(total.steps)

    outer, inner = ([v for v in recognize(op) if isinstance(v, Reduction)] for op in (loop, row))
    return [total for own in inner for total in outer if continues(total, own)]


class _DataFlow:
    """Who uses each value in a loop's body, and where control flow hands values on unchanged."""

    def __init__(self, loop: Op) -> None:
        self.body = loop.blocks[0]
        self.carried = carried_arguments(loop)
        self.uses: dict[Value, list[tuple[Op, int]]] = {}
        self.passes: dict[tuple[Op, int], list[Value]] = {}
        self.sources: dict[Value, list[tuple[Op, int]]] = {}
        self.parents = {block.terminator: op for op in loop.walk() for block in op.blocks}
        for op in self.body.walk():
            for index, operand in enumerate(op.operands):
                self.uses.setdefault(operand, []).append((op, index))
            sides = [(op, 1, op.result), (op, 2, op.result)] if op.name == "select" else []
            for user, index, receiver in (*sides, *handovers(op)):
                self.passes.setdefault((user, index), []).append(receiver)
                self.sources.setdefault(receiver, []).append((user, index))

    def dependents(self, source: Value) -> set[Value]:
        """Every value that depends on `source`, through data or through control flow."""
        found, pending = {source}, [source]
        while pending:
            for op, index in self.uses.get(pending.pop(), ()):
                if op is not self.body.terminator:
                    reached = self.passes.get((op, index)) or self.parents.get(op, op).results
                    pending += set(reached) - found
                    found.update(reached)
        return found


class _ReductionProof:
    """The partial results of one carried value."""

    def __init__(self, flow: _DataFlow, position: int, nan_free: bool) -> None:
        self.flow = flow
        self.nan_free = nan_free
        self.position = position
        self.accumulator = flow.carried[position]
        self.name = _name(self.accumulator)
        self.partials = {self.accumulator: None}  # ordered, so that reasons repeat
        self.steps: dict[Op, str] = {}

    def verdict(self) -> Reduction | NotAReduction:
        refusal = self._follow() or self._check_sources() or self._check_independence()
        if refusal:
            return refusal
        steps = tuple(op for op in self.flow.body.walk() if op in self.steps)
        kind = self.steps[steps[0]] if steps else "add"
        for step in steps:
            if self.steps[step] != kind:
                first, second = (OPERATORS[k].spelling for k in (kind, self.steps[step]))
                return self._refuse(step, f"is updated with both {first} and {second}")
        return Reduction(self.position, kind, steps, tuple(self.partials))

    def _refuse(self, op: Op, predicate: str) -> NotAReduction:
        return NotAReduction(
            self.position, f"{self.name} {predicate}, so it is not a reduction.", op
        )

    def _follow(self) -> NotAReduction | None:
        """Follows the accumulator forward, and refuses the first use that is no step."""
        pending = [self.accumulator]
        while pending:
            value = pending.pop()
            for op, index in self.flow.uses.get(value, ()):
                reached = self._through(op, index)
                if reached is None:
                    return self._refuse(op, self._misuse(op, index))
                pending += [new for new in reached if new not in self.partials]
                self.partials.update(dict.fromkeys(reached))
        return None

    def _through(self, op: Op, index: int) -> list[Value] | None:
        """The partial results that this use makes, or None if a reduction may not be used so."""
        value = op.operands[index]
        if op is self.flow.body.terminator:
            return [] if index == self.position else None
        if op.name in PLACES and index > 1:
            return [] if self._is_followed_by_place(op) else None
        if op.name in (*REDUCTION_KINDS, *PLACES) or (op.name == "sub" and index == 0):
            self.steps[op] = "add" if op.name == "sub" else op.name
            return op.results
        if op.name in COMPARISONS:
            selects = [user for user, _ in self.flow.uses.get(op.result, ())]
            return [] if all(_extremum(s, value, self.nan_free) for s in selects) else None
        if kind := _extremum(op, value, self.nan_free):
            self.steps[op] = kind
        passed = self.flow.passes.get((op, index))
        if passed and op.name == "parallel":
            reduce, which = op.blocks[0].terminator, op.results.index(passed[0])
            self.steps[reduce.blocks[which].ops[-2]] = reduce.attrs["kinds"][which]
        return passed

    def _is_followed_by_place(self, op: Op) -> bool:
        """Whether an `argmax` looks at this value only to keep up with a step that it takes."""
        uses = self.flow.uses[op.operands[2]]
        return any((u.name, u.operands) == (PLACES[op.name], op.operands[2:]) for u, _ in uses)

    def _misuse(self, op: Op, index: int) -> str:
        if op is self.flow.body.terminator:
            return f"also flows into {_name(self.flow.carried[index])}"
        if op.name in WRITES:
            return "has its running value stored in every iteration, as in a prefix sum"
        if op.name == "sub":
            return "is subtracted from another value, which flips its sign each time"
        uses = self.flow.uses.get(op.result, ()) if op.name in COMPARISONS else ()
        if all(_extremum(user, op.operands[index], True) for user, _ in uses) and uses:
            return "would start afresh at a NaN, unless it came first in the `min` or `max`"
        place = f"`{op.origin.span.text}`" if op.origin.span else f"a `{op.name}`"
        verb = "tested" if op.name in COMPARISONS else "used"
        return f"has its running value {verb} by {' '.join(place.split())}"

    def _check_sources(self) -> NotAReduction | None:
        """Checks that each partial result holds the accumulator exactly once, on every path."""
        for step in self.steps:
            if sum(operand in self.partials for operand in step.operands) > 1:
                return self._refuse(step, "is combined with itself")
        for value in self.partials:
            for op, index in self.flow.sources.get(value, ()):
                if op.operands[index] not in self.partials and op not in self.steps:
                    return self._refuse(op, "is overwritten on some paths")
        end = self.flow.body.terminator
        last = end.operands[self.position]
        if last not in self.partials:
            return self._refuse(last.op or end, "is overwritten, not combined with a contribution")
        return None

    def _check_independence(self) -> NotAReduction | None:
        """Checks that no other carried value affects this one."""
        last = self.flow.body.terminator.operands[self.position]
        is_place = any(kind in PLACES for kind in self.steps.values())
        own = self.flow.carried[self.position - is_place : self.position + 1]
        for other in self.flow.carried:
            if other not in own and last in self.flow.dependents(other):
                op = last.op or self.flow.body.terminator
                return self._refuse(op, f"depends on {_name(other)}, which the loop also carries")
        return None


def _extremum(op: Op, running: Value, nan_free: bool) -> str | None:
    """The kind of step that `op` is, if it is `x if x > running else running` or the like.

    A comparison with NaN is false. The form above then skips the NaN, in any order. But
    `running if running > x else x` takes it and forgets all that came before, so on floats it
    is no reduction.
    """
    test = op.operands[0].op if op.name == "select" else None
    if test is None or test.name not in ("lt", "le", "gt", "ge"):
        return None
    then, otherwise = op.operands[1:]
    if {then, otherwise} != set(test.operands) or running not in test.operands:
        return None
    if running.type.element.kind == "f" and running is not otherwise and not nan_free:
        return None
    larger = test.operands[test.name in ("lt", "le")]
    return "max" if then is larger else "min"


def _name(value: Value) -> str:
    return f"`{value.name}`" if value.name else "The carried value"
