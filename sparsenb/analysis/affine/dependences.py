"""Dependence analysis: finds two iterations that touch one element, or proves there are none.

For affine bounds, conditions and subscripts, isl solves the constraints exactly. Elsewhere its
solutions may be impossible, so the function is run on samples, and only a conflict that is seen
counts as a dependence. Different arguments are taken not to overlap.

Where isl is not installed, as on Windows, the quick test and the samples are all there is.
"""

import importlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from sparsenb.analysis.affine.constraints import Conflict
from sparsenb.analysis.affine.intervals import is_integer
from sparsenb.analysis.affine.nests import ArrayAccess, Nests, parameter_name, varying_in
from sparsenb.analysis.samples import Guess, Sampler
from sparsenb.analysis.slices import Slicer
from sparsenb.analysis.tracer import Arrow, Point
from sparsenb.ir.core import Function, Op, Value
from sparsenb.ir.structure import keeps_every_bit
from sparsenb.support.decisions import in_words
from sparsenb.support.process import IMPORTING

# Counts and not seconds, so that a verdict is the same on every machine.
_MAX_PAIRS = 100_000
_QUICK_TRIES = 1_000  # the budget for one function
_QUICK_STEPS, _RETRY_STEPS, _RETRY_COST = 30_000, 500_000, 100
_LARGE_NUMBER_STEPS = 12_000  # where the constraints hold large numbers
_WITNESS_BOXES = ((0, 4), (0, 16), (-64, 4096))
_FUEL, _BUDGET = 1_500, 4_000  # operations, for one sample and for all of them


@dataclass(frozen=True)
class Touch:
    """A read or a write in one iteration."""

    writes: bool
    point: Point

    @property
    def iteration(self) -> tuple[tuple[str, int], ...]:
        """Each loop's variable and its value, outermost first."""
        return tuple(zip((loop.indices[0] for loop in self.point.loops), self.point.values))


@dataclass(frozen=True)
class Dependence:
    """A conflict: with these `parameters`, `first` and then `second` touch `array[element]`.

    `depth` is the place, in both iterations, of the loop that carries it. `unknowns` quotes the
    data that it also depends on. `guess` gives arguments on which it shows.
    """

    array: str
    element: tuple[int, ...]
    first: Touch
    second: Touch
    depth: int
    parameters: dict[str, int]
    guess: Guess
    unknowns: tuple[str, ...] = ()

    @property
    def arrow(self) -> Arrow:
        kind = "anti" if not self.first.writes else "output" if self.second.writes else "flow"
        source, target = self.first.point, self.second.point
        return Arrow(source, target, kind, self.array, self.element, source.loops[self.depth])


@dataclass(frozen=True)
class PossibleDependence:
    """Accesses to `array` could not be proved apart, because of the values `unknowns`."""

    array: str
    unknowns: tuple[Value, ...]
    quotes: tuple[str, ...]


@dataclass(frozen=True)
class Undecided:
    """No dependence was found, but none could be ruled out."""

    reason: str


_TOO_HARD = Undecided("Its subscripts are too many or too intricate to prove independent.")
_NO_SOLVER = Undecided("Its subscripts take islpy to prove independent, and that is not installed.")


class Dependences:
    """Tests the loops of one function for dependences, within one budget."""

    def __init__(self, nests: Nests) -> None:
        self.nests = nests
        self._pairs, self._tries_left = 0, _QUICK_TRIES

    def find(self, loop: Op) -> Dependence | Undecided | None:
        """A dependence that the loop really carries, or None if it is proved to carry none."""
        inside = self.nests.inside(loop)
        if not any(access.writes for access in inside):
            return None
        try:
            with IMPORTING:
                isl = importlib.import_module("islpy")
        except ImportError:
            isl = None
        found = self._search(isl, loop, inside)
        if not isinstance(found, PossibleDependence):
            return found
        if witness := observe(self.nests.function, loop, found):
            return witness
        if not found.quotes:
            return _NO_SOLVER
        return Undecided(
            f"Depending on {in_words(found.quotes[:2])}, one iteration may touch an element of"
            f" `{found.array}` that another writes. That could not be ruled out."
        )

    def _search(
        self, isl: Any, loop: Op, inside: list[ArrayAccess]
    ) -> Dependence | PossibleDependence | Undecided | None:
        """A certain dependence if there is one, and otherwise the first possible one."""
        varying, found = varying_in(loop), None
        for first, second in self._candidates(inside):
            self._pairs += 1
            if self._pairs > _MAX_PAIRS or self._tries_left <= 0:
                return found or _TOO_HARD
            if self._is_trivially_independent(loop, varying, first, second):
                continue
            conflict = Conflict(self.nests, loop, varying, first, second)
            if isl is None:
                return _unproved(conflict, first)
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
    ) -> Dependence | PossibleDependence | None:
        """Runs the solver with a limit on its steps, and once more with a higher one if need be.

        Each step gets slower as the numbers grow, so only small ones get a second try.
        """
        self._tries_left -= 1
        small = conflict.has_small_numbers()
        try:
            return solve(isl, _QUICK_STEPS if small else _LARGE_NUMBER_STEPS, conflict, loop, *pair)
        except isl.Error:
            self._tries_left -= _RETRY_COST
            if not small:
                raise
        return solve(isl, _RETRY_STEPS, conflict, loop, *pair)

    def _candidates(self, inside: list[ArrayAccess]) -> Iterator[tuple[ArrayAccess, ArrayAccess]]:
        """Pairs that include a write. Reads of earlier writes come first, as the easiest to see.

        A read that follows a write to its array in the body comes last, since it may see that one.
        """
        forms = self.nests.forms
        distinct = {
            (a.writes, a.array, a.path, *(forms[s] for s in a.subscripts)): a for a in inside
        }
        writes, early, late = (defaultdict[Value, list[ArrayAccess]](list) for _ in range(3))
        for access in distinct.values():
            group = writes if access.writes else late if access.array in writes else early
            group[access.array].append(access)
        order = (writes, early), (early, writes), (late, writes), (writes, writes), (writes, late)
        for (firsts, seconds), array in product(order, writes):
            yield from product(firsts[array], seconds[array])

    def _is_trivially_independent(
        self, loop: Op, varying: set[Value], first: ArrayAccess, second: ArrayAccess
    ) -> bool:
        """A quick test without the solver: `a[2 * i]` never meets `a[2 * i + 1]`, or itself."""
        counter, step = loop.blocks[0].arguments[0], int(loop.operands[2].constant or 1)
        for subscripts in zip(first.subscripts, second.subscripts):
            if subscripts[0] is subscripts[1]:
                core = self._without_offsets(subscripts[0], varying)
                if core.op and core.op.attrs.get("distinct") and core.op.operands[1] is counter:
                    return True
                subscripts = core, core
            one, other = (self.nests.forms[subscript] for subscript in subscripts)
            if one.terms == other.terms and varying.intersection(one.terms) <= {counter}:
                stride, gap = one.terms.get(counter, 0) * step, one.constant - other.constant
                if (gap == 0 or gap % stride != 0) if stride else gap != 0:
                    return True
        return False

    def _without_offsets(self, value: Value, varying: set[Value]) -> Value:
        """Strips invariant terms: `start + i` may wrap, but it differs wherever `i` does."""
        while (op := value.op) and op.name in ("add", "sub", "cast"):
            changing = [operand for operand in op.operands if operand in varying]
            is_kept = value in self.nests.intervals.exact or keeps_every_bit(op)
            is_lossy = op.name == "cast" and not is_kept
            if len(changing) != 1 or is_lossy:
                break
            value = changing[0]
        return value


def solve(
    isl: Any, steps: int, conflict: Conflict, loop: Op, *pair: ArrayAccess
) -> Dependence | PossibleDependence | None:
    """Asks isl whether the two accesses can conflict, within so many `steps`."""
    context = isl.Context()
    context.set_max_operations(steps)
    points = isl.Set(conflict.text(), context=context)
    if points.is_empty():
        return None
    if conflict.unknowns:
        return _unproved(conflict, pair[0])
    if conflict.strides:  # steps of one make the description exact
        unit_steps = (f"{step} = 1" for step in conflict.strides)
        points = isl.Set(conflict.text(*unit_steps), context=context)
        if points.is_empty():
            return PossibleDependence(pair[0].array.name, (), ("the step",))
    values = _small_point(isl, points, conflict)
    first, second = (
        Touch(access.writes, _point(iteration, values))
        for access, iteration in zip(pair, conflict.iterations)
    )
    parameters = {parameter_name(v): values[name] for v, name in conflict.parameters().items()}
    return Dependence(
        array=pair[0].array.name,
        element=tuple(values[name] for name in conflict.element),
        first=first,
        second=second,
        depth=list(conflict.iterations[0]).index(loop),
        parameters=parameters,
        guess=Guess(parameters),
    )


def _unproved(conflict: Conflict, access: ArrayAccess) -> PossibleDependence:
    """A conflict that may not be real, with quotes of the values that it depends on, if any."""
    hidden = {name for op, _ in access.path for name in op.attrs.get("extra_slots", ())}
    quotes = tuple(dict.fromkeys(_quote(v) for v in conflict.unknowns if v.name not in hidden))
    if conflict.unknowns and not quotes:
        quotes = ("a variable's type",)
    return PossibleDependence(access.array.name, tuple(conflict.unknowns), quotes)


def observe(function: Function, loop: Op, possible: PossibleDependence) -> Dependence | None:
    """A conflict on the suspected array that the loop carries in some small run."""
    sampler = Sampler(function)
    first, *others = sampler.guesses()
    guesses = [replace(first, subscripts="zeros"), first, *others]
    for sample in sampler.samples(guesses, _FUEL, _BUDGET):
        for arrow in sample.trace.arrows:
            if arrow.carrier is loop.label and arrow.variable == possible.array:
                sources = Slicer(function).slice(possible.unknowns)
                needs_data = not all(map(is_integer, sources))
                shown = (v for v in sampler.numbers if v in sampler.steering and is_integer(v))
                return Dependence(
                    array=arrow.variable,
                    element=arrow.element,
                    first=Touch(arrow.kind != "anti", arrow.source),
                    second=Touch(arrow.kind != "flow", arrow.target),
                    depth=arrow.source.loops.index(arrow.carrier),
                    parameters={n: sample.guess.numbers[n] for n in map(parameter_name, shown)},
                    unknowns=possible.quotes if needs_data else (),
                    guess=sample.guess,
                )
    return None


def _point(iteration: dict[Op, str], values: dict[str, int]) -> Point:
    labels = tuple(loop.attrs["label"] for loop in iteration)
    return Point(labels, tuple(values[name] for name in iteration.values()))


def _small_point(isl: Any, points: Any, conflict: Conflict) -> dict[str, int]:
    """A solution with small sizes and iterations that are not negative, if there is one."""
    names = list(conflict.variables.values())
    shown = [*conflict.parameters().values()]
    shown += [name for iteration in conflict.iterations for name in iteration.values()]
    for least, greatest in _WITNESS_BOXES:
        limits = " and ".join(f"{least} <= {name} <= {greatest}" for name in shown)
        box = isl.Set(f"{{ [{', '.join(names)}] : {limits} }}", context=points.get_ctx())
        if not (point := points.intersect(box).sample_point()).is_void():
            break
    else:
        point = points.sample_point()
    point.get_ctx().set_max_operations(0)  # no limit: past it, isl would read a number as None
    coordinates = (point.get_coordinate_val(isl.dim_type.set, n) for n in range(len(names)))
    return {name: coordinate.to_python() for name, coordinate in zip(names, coordinates)}


def _quote(value: Value) -> str:
    span = value.op.origin.span if value.op and not value.op.blocks else None
    text = " ".join(span.text.split()) if span else value.name
    return f"`{text}`" if text else "a condition"
