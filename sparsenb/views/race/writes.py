"""Finds the writes that would collide if a loop ran in parallel, and loses one on purpose."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from sparsenb.analysis.independence import Collision, independence
from sparsenb.compiler.compilation import Part
from sparsenb.compiler.kernels import CompiledNest
from sparsenb.execution.executor import natively, run
from sparsenb.ir.core import Op
from sparsenb.ir.interpreter.running import Environment, Stop, interpret
from sparsenb.support.decisions import Decision
from sparsenb.support.operators import OPERATORS
from sparsenb.transforms.parallel.strategies import is_refused_race
from sparsenb.views.samples.windows import Window

Place = tuple[int, ...]
_BUDGET = 40_000  # operations that are interpreted, at most


@dataclass(frozen=True)
class Update:
    """`element combine= term`, in one `iteration` of one `run` of the loop."""

    run: int
    iteration: int
    before: Any
    term: Any
    after: Any


@dataclass(frozen=True)
class LostUpdate:
    """`updates[lost]` and the next one overlap. `written` is what the second then stores."""

    place: Place
    updates: Sequence[Update]
    lost: int
    written: Any
    wrong: Any

    @property
    def right(self) -> Any:
        return self.updates[-1].after

    @property
    def shows(self) -> bool:
        return not np.array_equal(self.wrong, self.right, equal_nan=True)


def refused_race(part: Part) -> Decision | None:
    """The first loop that the strategy wanted in parallel, whose iterations share an element."""
    for decision in part.decisions:
        collision = decision.evidence
        is_wanted = is_refused_race(decision) or decision.outcome == "parallel"
        is_update = isinstance(collision, Collision) and collision.store.attrs.get("combine")
        if is_update and is_wanted:
            return decision
    return None


def find_writes(window: Window) -> "Writes | None":
    """Runs the nests up to the first with a refused race, and interprets that one."""
    found: list[Writes] = []

    def execute(compiled: CompiledNest, threads: int, arguments: list[Any]) -> Sequence[Any]:
        if not (decision := refused_race(compiled.part)):
            return natively(compiled, threads, arguments)
        found.append(Writes(compiled, decision))
        interpret([compiled.part.sequential], *arguments, observer=found[0])
        raise Stop

    with suppress(Stop):
        run(window.compiler, window.variables, 1, execute)
    return found[0] if found else None


class Writes:
    """An observer that lists a nest's `updates` by element. `index` tells the iterations apart."""

    def __init__(self, compiled: CompiledNest, decision: Decision) -> None:
        part, self.budget = compiled.part, _BUDGET
        self.loop = next(op for op in part.sequential.walk() if op.label is decision.subject)
        self.collision = independence(self.loop).collisions[0]
        body, self.inside = self.loop.blocks[0], set(self.loop.walk())
        values = [*body.arguments, *(result for op in body.ops for result in op.results)]
        # A loop over a list of entries may meet one coordinate again, so positions tell them apart.
        index = self.collision.index
        name = values[0].name if index in compiled.nest.target.indices else str(index)
        self.index = next((value for value in values if value.name == name), values[0])
        self.array = self.collision.store.operands[1]
        self.updates: dict[Place, list[Update]] = defaultdict(list)
        self.run, self.loaded = 0, self.index

    def __call__(self, op: Op, environment: Environment) -> None:
        self.budget -= 1
        if self.budget < 0:
            raise Stop
        if op is self.loop and not environment.entered:
            self.run += 1
        elif op.name == "load" and op.operands[0] is self.array:
            self.loaded = op.result
        elif op.name == "store" and op.operands[1] is self.array and op.attrs.get("combine"):
            value, _, *subscripts = op.operands
            # A complex minimum takes several operations, but its result can stand for its term.
            sides = value.op.operands if value.op and value.op.name != "select" else []
            term = next((side for side in sides if side is not self.loaded), value)
            iteration = int(environment.get(self.index, -1)) if op in self.inside else -1
            numbers = (environment[each] for each in (self.loaded, term, value))
            place = tuple(int(environment[subscript]) for subscript in subscripts)
            self.updates[place].append(Update(self.run, iteration, *numbers))


def collide(first: Update, second: Update) -> bool:
    is_inside = min(first.iteration, second.iteration) >= 0
    return is_inside and first.run == second.run and first.iteration != second.iteration


def lose_an_update(updates: dict[Place, list[Update]], combine: str) -> LostUpdate | None:
    """The first collision that changes the result, or else the first of all."""
    fold, found = OPERATORS[combine].fold, None
    for place, each in sorted(updates.items()):
        for number, (first, second) in enumerate(pairwise(each)):
            if collide(first, second):
                written = fold(first.before, second.term)
                wrong = reduce(fold, (later.term for later in each[number + 2 :]), written)
                if (loss := LostUpdate(place, each, number, written, wrong)).shows:
                    return loss
                found = found or loss
    return found
