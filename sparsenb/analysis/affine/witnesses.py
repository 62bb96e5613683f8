"""Two iterations that really conflict, in the source's terms.

Where the constraints are exact, isl gives them. Elsewhere its points may be impossible, so the
function is run on samples, and only a conflict that is seen to happen counts.
"""

from dataclasses import dataclass, replace
from typing import Any

from sparsenb.analysis.affine.constraints import Conflict
from sparsenb.analysis.affine.intervals import is_whole
from sparsenb.analysis.affine.nests import ArrayAccess, parameter_name
from sparsenb.analysis.samples import Guess, Sampler
from sparsenb.analysis.slices import Slicer
from sparsenb.analysis.tracer import Arrow, Point
from sparsenb.ir.core import Function, Op, Value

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
    """With these `parameters`, `first` and then `second` touch `array[element]`.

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
class Suspicion:
    """Accesses to `array` could not be proved apart, because of the values `unknowns`."""

    array: str
    unknowns: tuple[Value, ...]
    quotes: tuple[str, ...]


def solve(
    isl: Any, steps: int, conflict: Conflict, loop: Op, *pair: ArrayAccess
) -> Dependence | Suspicion | None:
    context = isl.Context()
    context.set_max_operations(steps)
    points = isl.Set(conflict.text(), context=context)
    if points.is_empty():
        return None
    if conflict.unknowns:
        hidden = {name for op, _ in pair[0].path for name in op.attrs.get("extra_slots", ())}
        quotes = dict.fromkeys(_quote(v) for v in conflict.unknowns if v.name not in hidden)
        quoted = tuple(quotes) or ("a variable's type",)
        return Suspicion(pair[0].array.name, tuple(conflict.unknowns), quoted)
    if conflict.strides:  # steps of one make the description exact
        unit_steps = (f"{step} = 1" for step in conflict.strides)
        points = isl.Set(conflict.text(*unit_steps), context=context)
        if points.is_empty():
            return Suspicion(pair[0].array.name, (), ("the step",))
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


def observe(function: Function, loop: Op, suspicion: Suspicion) -> Dependence | None:
    """A conflict on the suspected array that the loop carries in some small run."""
    sampler = Sampler(function)
    first, *others = sampler.guesses()
    guesses = [replace(first, subscripts="zeros"), first, *others]
    for sample in sampler.samples(guesses, _FUEL, _BUDGET):
        for arrow in sample.trace.arrows:
            if arrow.carrier is loop.label and arrow.variable == suspicion.array:
                sources = Slicer(function).slice(suspicion.unknowns)
                needs_data = not all(map(is_whole, sources))
                shown = (v for v in sampler.numbers if v in sampler.steering and is_whole(v))
                return Dependence(
                    array=arrow.variable,
                    element=arrow.element,
                    first=Touch(arrow.kind != "anti", arrow.source),
                    second=Touch(arrow.kind != "flow", arrow.target),
                    depth=arrow.source.loops.index(arrow.carrier),
                    parameters={n: sample.guess.numbers[n] for n in map(parameter_name, shown)},
                    unknowns=suspicion.quotes if needs_data else (),
                    guess=sample.guess,
                )
    return None


def _point(iteration: dict[Op, str], values: dict[str, int]) -> Point:
    labels = tuple(loop.attrs["label"] for loop in iteration)
    return Point(labels, tuple(values[name] for name in iteration.values()))


def _small_point(isl: Any, points: Any, conflict: Conflict) -> dict[str, int]:
    """Small sizes and iterations that are not negative make the most readable example."""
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
